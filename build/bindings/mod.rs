//! Turns the tables in `src/abi/table` into `mpi.h`, the entry points and the list of exports.
//!
//! `docs/c-interface.md` describes the tables.

mod entry;
mod faces;
mod fortran;
mod function;
mod header;
mod table;
mod types;

use std::path::Path;
use std::{fs, io};

use table::Tables;

/// What `src/abi/support/symbols.rs` exports besides the functions of the table.
const OTHER_SYMBOLS: [&str; 10] = [
    "MPIR_Dup_fn",
    "MPIR_fortran_false",
    "MPIR_fortran_true",
    "MPI_F08_STATUSES_IGNORE",
    "MPI_F08_STATUS_IGNORE",
    "MPI_F_STATUSES_IGNORE",
    "MPI_F_STATUS_IGNORE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_WEIGHTS_EMPTY",
];

/// Writes `include/mpi.h`, `exports.txt` and the Rust files that the library includes.
pub fn generate(out_dir: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/abi");
    // A build script runs in its package's folder.
    let tables = Tables::read(Path::new("src/abi"))?;
    let names: Vec<String> = tables.forms().map(|form| form.name()).collect();
    let mut exports: String = tables.native_forms().map(|form| format!("{0}\nP{0}\n", form.name())).collect();
    exports.extend(OTHER_SYMBOLS.map(|name| format!("{name}\n")));
    exports.extend(fortran::HOOKS.map(|name| format!("{name}\n")));

    fs::create_dir_all(out_dir.join("include"))?;
    fs::write(out_dir.join("include/mpi.h"), header::header(&tables))?;
    fortran::generate(&tables, out_dir)?;
    fs::write(out_dir.join("exports.txt"), exports)?;
    fs::write(out_dir.join("call_names.txt"), names.join("\n") + "\n")?;
    fs::write(out_dir.join("signatures.txt"), entry::signatures(&tables))?;
    faces::generate(&tables, Path::new("src/abi"), out_dir)?;
    fs::write(out_dir.join("declarations.rs"), types::declarations(&tables))?;
    fs::write(out_dir.join("error_classes.rs"), types::error_classes(&tables))?;
    fs::write(out_dir.join("entries.rs"), entry::entries(&tables))
}
