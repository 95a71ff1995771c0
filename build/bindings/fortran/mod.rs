//! Turns the same tables into `mpif.h`, the modules' source, and the entry points of the Fortran library.
//!
//! `docs/fortran.md` describes the result.

mod callbacks;
mod constants;
mod entry;
mod module;
mod routine;
mod sentinels;
mod symbols;

use std::path::Path;
use std::{fs, io};

use super::faces::Face;
use super::table::Tables;

/// What `libmpi.so.12` exports for the Fortran library alone.
pub const HOOKS: [&str; 7] = [
    "rmpi_fortran_attribute_get",
    "rmpi_fortran_attribute_set",
    "rmpi_fortran_is_root",
    "rmpi_fortran_keyval",
    "rmpi_fortran_section",
    "rmpi_fortran_sections_end",
    "rmpi_fortran_finish_transfers",
];

pub fn generate(tables: &Tables, out_dir: &Path) -> io::Result<()> {
    let routines = routine::all(tables, None).map_err(io::Error::other)?;
    let template = fs::read_to_string("src/abi/table/mpi.F90.in")?;
    fs::create_dir_all(out_dir.join("share/rmpi"))?;
    fs::write(out_dir.join("include/mpif.h"), constants::header(tables))?;
    fs::write(out_dir.join("share/rmpi/mpi.F90"), module::source(&template, tables, &routines))?;
    generate_library(tables, None, out_dir).map(drop)
}

/// Writes the folder `fortran` for a library that calls Open MPI's face, or else MPICH's interface. Gives its exports.
pub fn generate_library(tables: &Tables, open_mpi: Option<&Face>, out_dir: &Path) -> io::Result<String> {
    let routines = routine::all(tables, open_mpi).map_err(io::Error::other)?;
    let (entries, functions) = entry::entries(&routines, open_mpi);
    let (definitions, exports) = symbols::define(functions, open_mpi);
    let constants = constants::in_rust(tables, open_mpi) + &sentinels::in_rust(open_mpi);
    fs::create_dir_all(out_dir.join("fortran"))?;
    fs::write(out_dir.join("fortran/constants.rs"), constants)?;
    fs::write(out_dir.join("fortran/entries.rs"), entries + &definitions)?;
    fs::write(out_dir.join("fortran/exports.txt"), &exports)?;
    Ok(exports)
}
