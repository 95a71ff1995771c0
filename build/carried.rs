//! The table of the files that `rmpirun` carries, and the assembly that puts them into it.
//!
//! `rmpirun cc` unpacks them, `rmpirun install` lays them out, and a job's programs load the shared
//! libraries among them straight from the launcher.

use crate::embedded::{Carried, Embedded};
use crate::freestanding::{AUDITOR, FORTRAN};
use crate::library::{ENGINE, NO_LOCALS, Objects};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// The file under `OUT_DIR` that the link of `rmpirun` assembles.
pub const ASSEMBLY: &str = "embedded.s";

/// A file, or a folder with all that is in it.
struct Row {
    /// Where it is, both under `OUT_DIR` and in an installed tree.
    path: &'static str,
    /// For a shared library, every soname that it answers to, its own first. Each also stands for its
    /// longer versions and for the name that `-l` looks for.
    sonames: &'static [&'static str],
    /// Makes it, unless `bindings` has. The rows are made in order.
    make: fn(&Objects) -> io::Result<()>,
}

const CARRIED: &[Row] = &[
    Row { path: "include", sonames: &[], make: |_| Ok(()) },
    Row { path: "lib/libmpi.so.12", sonames: &["libmpi.so.12", "libmpich.so.12"], make: Objects::link_mpi },
    Row {
        path: "lib/libmpi_abi.so.1",
        sonames: &["libmpi_abi.so.1"],
        make: |objects| {
            let inputs = ["standard/jumps.S", "lib/libmpi.so.12", "-Wl,-rpath,$ORIGIN"];
            objects.link("libmpi_abi.so.1", "standard/exports.txt", &inputs)
        },
    },
    Row {
        path: "lib/libmpi.a",
        sonames: &[],
        make: |objects| objects.prelink("mpi", "exports.txt", &[ENGINE]),
    },
    Row {
        path: "lib/rmpi-static.ld",
        sonames: &[],
        make: |objects| {
            fs::copy("build/rmpi-static.ld", objects.out_dir.join("lib/rmpi-static.ld")).map(drop)
        },
    },
    Row {
        path: "lib/libmpifort.so.12",
        sonames: &["libmpifort.so.12", "libmpichfort.so.12"],
        make: |objects| {
            let inputs = [FORTRAN, "lib/libmpi.so.12", "-Wl,-rpath,$ORIGIN,--enable-new-dtags", NO_LOCALS];
            objects.link("libmpifort.so.12", "fortran/exports.txt", &inputs)
        },
    },
    Row {
        path: "lib/libmpifort.a",
        sonames: &[],
        make: |objects| objects.prelink("mpifort", "fortran/exports.txt", &[FORTRAN, NO_LOCALS]),
    },
    Row {
        path: "lib/openmpi/libmpi.so.40",
        sonames: &[
            "libmpi.so.40",
            "libmpi_mpifh.so.40",
            "libmpi_usempi_ignore_tkr.so.40",
            "libmpi_usempif08.so.40",
        ],
        make: Objects::link_open_mpi,
    },
    // It is apart, so that it is loaded with the code that has the classes' tables of virtual functions.
    Row {
        path: "lib/openmpi/libmpi_cxx.so.40",
        sonames: &["libmpi_cxx.so.40"],
        make: |objects| {
            let inputs = ["openmpi/classes.s", "lib/openmpi/libmpi.so.40", "-Wl,-rpath,$ORIGIN"];
            objects.link("openmpi/libmpi_cxx.so.40", "openmpi/classes.txt", &inputs)
        },
    },
    Row { path: "share/rmpi/mpi.F90", sonames: &[], make: |_| Ok(()) },
];

/// Compiles and links all that `rmpirun` carries.
pub fn make(out_dir: &Path) -> io::Result<Embedded> {
    let objects = Objects::compile(out_dir)?;
    let read = |path: &str| fs::read(out_dir.join(path)).map(|bytes| &*bytes.leak());
    let (mut files, mut hasher) = (Vec::new(), DefaultHasher::new());
    for &Row { path, sonames, make } in CARRIED {
        make(&objects)?;
        for path in files_at(out_dir, path.into())? {
            let bytes = read(&path)?;
            (&path, sonames, bytes).hash(&mut hasher);
            files.push(Carried { path: path.leak(), bytes, len: bytes.len(), sonames });
        }
    }
    let (audit, selftest) = (read(AUDITOR)?, read(objects.link_selftest()?)?);
    audit.hash(&mut hasher);
    Ok(Embedded { files: files.leak(), audit, selftest, hash: hasher.finish(), ..Embedded::default() })
}

/// Writes the files into one, and returns the assembly that makes it the symbol `rmpi_embedded`.
///
/// `rmpirun pack` cuts a segment in two there, and takes the program header for that from the note. Linkers give
/// it a header of its own because its alignment is not that of the other notes.
pub fn embed(out_dir: &Path, embedded: Embedded) -> io::Result<String> {
    let file = out_dir.join("embedded.bin");
    fs::write(&file, embedded.encode())?;
    Ok(format!(
        r#".section .rodata.rmpi_embedded, "a"
           .globl rmpi_embedded
           .hidden rmpi_embedded
           rmpi_embedded: .incbin {}

           .section .note.rmpi, "a", %note
           .balign 8
           .long 4, 0, 0
           .asciz "MPI"

           .section .note.GNU-stack, "", %progbits
        "#,
        quoted(file.display())
    ))
}

/// A string of the assembler's.
pub fn quoted(text: impl Display) -> String {
    format!("\"{}\"", text.to_string().replace('\\', r"\\").replace('"', "\\\""))
}

/// `path`, or if that is a folder the files under it, in order. All are relative to `root`.
fn files_at(root: &Path, path: String) -> io::Result<Vec<String>> {
    if !root.join(&path).is_dir() {
        return Ok(vec![path]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join(&path))? {
        files.extend(files_at(root, format!("{path}/{}", entry?.file_name().display()))?);
    }
    files.sort();
    Ok(files)
}
