//! Tells the code outside `abi` what it needs of the generated interfaces, since it is compiled without them.

use std::path::Path;
use std::{fs, io};

/// Writes `call_numbers.rs`, for `base::calls`, and sets `RMPI_MPI_VERSION`. Runs after `bindings` and `shmem`.
pub fn write(out_dir: &Path) -> io::Result<()> {
    let read = |name| fs::read_to_string(out_dir.join(name));
    let (mpi, shmem) = (read("call_names.txt")?, read("shmem_names.txt")?);
    let rows = |names: &str, first: u32| -> Vec<String> {
        names.lines().zip(first..).map(|(name, number)| format!("({name:?}, {number}),\n")).collect()
    };
    // A quote sorts before every character of a name, so the rows sort as their names do.
    let mut rows = [rows(&mpi, 1), rows(&shmem, 1 << 16)].concat();
    rows.sort_unstable();
    fs::write(out_dir.join("call_numbers.rs"), format!("&[\n{}]", rows.concat()))?;

    let header = read("include/mpi.h")?;
    let constant = |name: &str| {
        let value = header.lines().find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name));
        value.map(str::trim).ok_or_else(|| io::Error::other(format!("mpi.h does not define {name}")))
    };
    println!(
        "cargo::rustc-env=RMPI_MPI_VERSION={}.{}",
        constant("MPI_VERSION ")?,
        constant("MPI_SUBVERSION ")?
    );
    Ok(())
}
