//! Compiles the engine and the C interface, and links the shared libraries.

use crate::freestanding;
use crate::tools::{c_compiler, cargo_variable, is_release, link_flags, run, rust_flags};
use std::path::{Path, PathBuf};
use std::{fs, io, os::unix::fs::symlink, process::Command, thread};

/// The result of the inner build: the package's code and its dependencies', as a static library.
pub const ENGINE: &str = "engine.a";

/// The exported names of the Fortran library tell a profiler enough.
pub const NO_LOCALS: &str = "-Wl,--discard-all";

/// A folder that holds [`ENGINE`] and the results of [`freestanding`]. All paths of links are relative to it.
pub struct Objects {
    pub out_dir: PathBuf,
}

impl Objects {
    pub fn compile(out_dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(out_dir.join("lib/openmpi"))?;
        thread::scope(|threads| {
            let small_crates = threads.spawn(|| freestanding::compile(out_dir));
            compile_engine(out_dir).and(small_crates.join().expect("it only runs commands"))
        })?;
        Ok(Self { out_dir: out_dir.to_owned() })
    }

    /// Links `lib/PATH`, whose soname is its file name, and which exports the symbols on the lines of the file `exports` and no others.
    /// `inputs` are sources, objects, libraries and flags for the C compiler.
    ///
    /// The link is by hand, because rustc's own for a `cdylib` hides the weak `MPI_*` aliases.
    pub fn link(&self, path: &str, exports: &str, inputs: &[&str]) -> io::Result<()> {
        let (exports, soname) =
            (fs::read_to_string(self.out_dir.join(exports))?, path.rsplit('/').next().unwrap_or(path));
        let each = |line: fn(&str) -> String| exports.lines().map(line).collect::<String>();
        let (map, script) = (format!("{soname}.map"), format!("{soname}.ld"));
        let globals = each(|symbol| format!("{symbol};\n"));
        fs::write(self.out_dir.join(&map), format!("{{\nglobal:\n{globals}local: *;\n}};\n"))?;
        // Asking for each symbol pulls in just the archive members that are needed.
        fs::write(self.out_dir.join(&script), each(|symbol| format!("EXTERN({symbol})\n")))?;

        let mut command = c_compiler();
        command.current_dir(&self.out_dir).args(["-shared", "-o", &format!("lib/{path}"), &script]);
        command.args(inputs).args(link_flags()).args([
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

    pub fn link_mpi(&self) -> io::Result<()> {
        // Only the shared library has the standard ABI's entry points, and that of the self-test's ranks.
        let read = |list| fs::read_to_string(self.out_dir.join(list));
        let exports = read("exports.txt")? + &read("standard/entries.txt")? + "rmpi_selftest\n";
        fs::write(self.out_dir.join("shared.txt"), exports)?;
        self.link("libmpi.so.12", "shared.txt", &[ENGINE])
    }

    /// Links `libmpi.so.40`, with C and Fortran. The engine's own names must be local first, since it gets the same.
    pub fn link_open_mpi(&self) -> io::Result<()> {
        let engine = self.join("openmpi/engine", "openmpi/engine.txt", &[ENGINE])?;
        let fortran = [freestanding::OPEN_MPI_FORTRAN, NO_LOCALS];
        let fortran = self.join("openmpi/mpifort", "openmpi/fortran/exports.txt", &fortran)?;
        let inputs = [&engine, &fortran, "openmpi/aliases.ld", "-Wl,-init=rmpi_openmpi_loaded"];
        self.link("openmpi/libmpi.so.40", "openmpi/exports.txt", &inputs)
    }

    /// Links the program that is a rank of `smoke-test` or `bench` across nodes, and returns its path.
    pub fn link_selftest(&self) -> io::Result<&'static str> {
        run(c_compiler()
            .args(["-Wall", "-Wextra", "-Werror", "-s", "build/selftest.c", "-o"])
            .args(["selftest", "lib/libmpi.so.12"].map(|name| self.out_dir.join(name))))?;
        Ok("selftest")
    }
}

/// Runs the inner build, in a target folder of its own because Cargo holds the lock on the outer one.
fn compile_engine(out_dir: &Path) -> io::Result<()> {
    let (target, target_dir) = (cargo_variable("TARGET"), out_dir.join("target"));
    let profile = if is_release() { "library" } else { "library-dev" };
    run(Command::new(cargo_variable("CARGO"))
        .args(["rustc", "--lib", "--crate-type=staticlib", "--locked", "--no-default-features"])
        .args(["--profile", profile, "--target", &target])
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            [rust_flags(), vec!["--cfg=rmpi_library".into()]].concat().join("\x1f"),
        )
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    let _ = fs::remove_file(out_dir.join(ENGINE));
    symlink(format!("target/{target}/{profile}/librmpi.a"), out_dir.join(ENGINE))
}
