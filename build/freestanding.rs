//! Compiles the two small crates that have no `std` and nothing of the engine: the Fortran library and the auditor.

use crate::tools::{cargo_variable, linker, run, rust_flags};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fs, io, path::Path, process::Command};

/// One object, with all of `core` and `alloc` that it needs. It takes no Fortran compiler.
pub const FORTRAN: &str = "fortran/mpifort.o";
/// The same for Open MPI's programs.
pub const OPEN_MPI_FORTRAN: &str = "openmpi/fortran/mpifort.o";
/// The `LD_AUDIT` library.
pub const AUDITOR: &str = "libaudit.so";

/// The code that these options add calls a run-time library, which neither crate has.
const INSTRUMENTING: [&str; 3] = ["-Cinstrument-coverage", "-Cprofile-generate", "-Zstack-protector"];

pub fn compile(out_dir: &Path) -> io::Result<()> {
    // Without the archive, which nothing uses, the object would not take in the other crates.
    let fortran = ["src/fortran/mod.rs", "--cfg=rmpi_fortran", "--crate-type=staticlib", "--emit=obj"];
    for generated in [out_dir, &out_dir.join("openmpi")] {
        compile_crate("mpifort", generated, &generated.join("fortran"), &fortran)?;
    }
    let auditor = [
        "src/launch/preload/audit/mod.rs",
        "--cfg=rmpi_audit",
        "--crate-type=cdylib",
        "-Cstrip=symbols",
        "-Crelro-level=off",
        // It is loaded without libc, so a call that the compiler slips in must fail here.
        "-Clink-args=-nostdlib -Wl,--no-undefined",
        &format!("-Clinker={}", linker()),
    ];
    compile_crate("audit", out_dir, out_dir, &auditor)
}

/// Does nothing if the command and the sources are as they were. `generated` is the crate's `OUT_DIR`.
fn compile_crate(name: &str, generated: &Path, folder: &Path, args: &[&str]) -> io::Result<()> {
    let mut command = Command::new(cargo_variable("RUSTC"));
    command
        .args(rust_flags().iter().filter(|flag| !INSTRUMENTING.iter().any(|start| flag.starts_with(start))))
        .args(["--crate-name", name, "--edition=2024", "--emit=link,dep-info", "--target"])
        .arg(cargo_variable("TARGET"))
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cembed-bitcode=yes", "-Ccodegen-units=1"])
        .args(args)
        .env("OUT_DIR", generated)
        .arg("--out-dir")
        .arg(folder);

    let [sources, stamp] = ["d", "stamp"].map(|extension| folder.join(name).with_extension(extension));
    let command_line = format!("{command:?}");
    let fingerprint = || {
        let mut hasher = DefaultHasher::new();
        command_line.hash(&mut hasher);
        // The list has an empty rule for each source.
        for source in fs::read_to_string(&sources)?.lines().filter_map(|line| line.strip_suffix(':')) {
            fs::read(source.replace("\\ ", " "))?.hash(&mut hasher);
        }
        io::Result::Ok(hasher.finish().to_string())
    };
    if fs::read_to_string(&stamp).is_ok_and(|old| fingerprint().is_ok_and(|new| new == old)) {
        return Ok(());
    }
    fs::write(&stamp, "")?;
    run(&mut command)?;
    fs::write(&stamp, fingerprint()?)
}
