//! Compiles the engine for C programs, links shared libraries, and builds the loader's auditor.

use crate::tools::{cargo_variable, linker, run};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io, process::Command};

/// The result of the inner build, from which the libraries are linked.
pub struct Engine {
    pub out_dir: PathBuf,
    /// All of the package's code and of its dependencies', as a static library.
    pub archive: PathBuf,
}

impl Engine {
    pub fn build(out_dir: &Path) -> io::Result<Self> {
        let is_release = cargo_variable("PROFILE") == "release";
        let archive = compile(out_dir, if is_release { "library" } else { "library-dev" })?;
        fs::create_dir_all(out_dir.join("lib"))?;
        Ok(Self { out_dir: out_dir.to_owned(), archive })
    }

    /// Links `lib/SONAME`, which exports the symbols on the lines of the file `exports` and no others.
    /// `inputs` are sources, objects, libraries and flags for the C compiler, which runs in `OUT_DIR`.
    ///
    /// The link is by hand, because rustc's own for a `cdylib` hides the weak `MPI_*` aliases.
    pub fn link(&self, soname: &str, exports: &str, inputs: &[&OsStr]) -> io::Result<()> {
        let exports = fs::read_to_string(self.out_dir.join(exports))?;
        let each = |line: fn(&str) -> String| exports.lines().map(line).collect::<String>();
        let (map, script) = (format!("{soname}.map"), format!("{soname}.ld"));
        let globals = each(|symbol| format!("{symbol};\n"));
        fs::write(self.out_dir.join(&map), format!("{{\nglobal:\n{globals}local: *;\n}};\n"))?;
        // Asking for each symbol pulls in just the archive members that are needed.
        fs::write(self.out_dir.join(&script), each(|symbol| format!("EXTERN({symbol})\n")))?;

        let mut command = Command::new(linker());
        command.current_dir(&self.out_dir).args(["-shared", "-o", &format!("lib/{soname}"), &script]);
        command.args(inputs).args([
            &format!("-Wl,-soname,{soname},--version-script={map},--no-undefined"),
            "-Wl,-O1,--gc-sections,--as-needed,--hash-style=gnu,--build-id,-z,noexecstack",
            // Functions only: a program may hold its own copy of a variable, and then that is the one to use.
            "-Wl,-Bsymbolic-functions",
            // Threads and exit handlers of the library outlive a `dlclose`.
            "-Wl,-z,nodelete",
            // One shared object fewer for each rank to load.
            "-static-libgcc",
            "-lpthread",
            "-ldl",
            "-lrt",
            "-lm",
        ]);
        if cargo_variable("DEBUG") == "false" {
            // The symbol table stays, for profilers and backtraces.
            command.arg("-Wl,--strip-debug");
        }
        run(&mut command).map(drop)
    }
}

pub fn link_mpi(engine: &Engine) -> io::Result<()> {
    // Only the shared library has the standard ABI's entry points, and that of the self-test's ranks.
    let read = |list| fs::read_to_string(engine.out_dir.join(list));
    let exports = read("exports.txt")? + &read("standard/entries.txt")? + "rmpi_selftest\n";
    fs::write(engine.out_dir.join("shared.txt"), exports)?;
    engine.link("libmpi.so.12", "shared.txt", &[engine.archive.as_ref()])
}

pub fn link_standard(engine: &Engine) -> io::Result<()> {
    let inputs = ["standard/jumps.S", "lib/libmpi.so.12", "-Wl,-rpath,$ORIGIN"].map(OsStr::new);
    engine.link("libmpi_abi.so.1", "standard/exports.txt", &inputs)
}

pub fn link_selftest(out_dir: &Path) -> io::Result<PathBuf> {
    let program = out_dir.join("selftest");
    run(Command::new(linker())
        .args(["-Wall", "-Wextra", "-Werror", "-s", "build/selftest.c", "-o"])
        .args([&program, &out_dir.join("lib/libmpi.so.12")]))?;
    Ok(program)
}

/// Runs the inner build, in a target folder of its own because Cargo holds the lock on the outer one.
fn compile(out_dir: &Path, profile: &str) -> io::Result<PathBuf> {
    let (target, target_dir) = (cargo_variable("TARGET"), out_dir.join("target"));
    run(Command::new(cargo_variable("CARGO"))
        .args(["rustc", "--lib", "--crate-type=staticlib", "--locked", "--no-default-features"])
        .args(["--profile", profile, "--target"])
        .arg(&target)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // Replaces the outer flags, some of which (`+crt-static`) are wrong for a shared object.
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=rmpi_library")
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(target_dir.join(target).join(profile).join("librmpi.a"))
}

pub fn compile_audit(out_dir: &Path) -> io::Result<PathBuf> {
    let library = out_dir.join("audit.so");
    let mut use_linker = OsString::from("-Clinker=");
    use_linker.push(linker());
    run(Command::new(cargo_variable("RUSTC"))
        .args([
            "src/launch/preload/audit/mod.rs",
            "--crate-type=cdylib",
            "--edition=2024",
            "--cfg=rmpi_audit",
        ])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-Crelro-level=off"])
        // The auditor is loaded without libc, so a call that the compiler slips in must fail here.
        .args(["-Clink-args=-nostdlib -Wl,--no-undefined", "--target"])
        .args([cargo_variable("TARGET"), use_linker])
        .arg("-o")
        .arg(&library))?;
    Ok(library)
}
