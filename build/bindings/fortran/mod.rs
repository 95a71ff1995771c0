//! Turns the same tables into `mpif.h`, the modules' source, and the entry points of the Fortran library.
//!
//! `docs/fortran.md` describes the result.

mod callbacks;
mod constants;
mod entry;
mod module;
mod routine;

use std::path::Path;
use std::{fs, io};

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
    let routines = routine::all(tables).map_err(io::Error::other)?;
    let (entries, exports) = entry::entries(&routines);
    let template = fs::read_to_string("src/abi/table/mpi.F90.in")?;
    for folder in ["fortran", "share/rmpi"] {
        fs::create_dir_all(out_dir.join(folder))?;
    }
    fs::write(out_dir.join("include/mpif.h"), constants::header(tables))?;
    fs::write(out_dir.join("share/rmpi/mpi.F90"), module::source(&template, tables, &routines))?;
    fs::write(out_dir.join("fortran/constants.rs"), constants::in_rust(tables))?;
    fs::write(out_dir.join("fortran/entries.rs"), entries)?;
    fs::write(out_dir.join("fortran/exports.txt"), exports.join("\n") + "\n")
}
