//! What `rmpirun fort` adds to a compiler's run: the Fortran library, and modules made by that compiler.
//!
//! A compiled module suits only the compiler that wrote it. So each compiler gets a folder in the cache,
//! which appears whole or not at all.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs, io};

use super::cache;
use super::compilation::Compilation;

const SOURCE: &str = "share/rmpi/mpi.F90";

/// Holds what a compiler emits for the modules' types and constants. The routines are all in the library.
const ARCHIVE: &str = "librmpi_modules.a";

/// Once a program has threads, libgfortran calls these. It names them weakly, so a static link leaves them out.
const THREAD_FUNCTIONS: &str = "cond_broadcast cond_destroy cond_init cond_wait create getspecific join key_create \
    key_delete mutex_destroy mutex_init mutex_lock mutex_trylock mutex_unlock rwlock_destroy rwlock_rdlock \
    rwlock_tryrdlock rwlock_trywrlock rwlock_unlock rwlock_wrlock self setspecific";

pub fn prepare(compilation: &mut Compilation) -> io::Result<()> {
    let version = run(command(compilation)?.arg("--version")).map_err(|cause| {
        io::Error::new(cause.kind(), format!("{cause}; install it, or set RMPI_FC to another compiler"))
    })?;
    let mut identity = DefaultHasher::new();
    (&compilation.compiler, &version.stdout, &version.stderr).hash(&mut identity);
    let cache = cache::unpack(compilation.embedded)?;
    let folder = cache.join(format!("{}{:016x}", cache::MODULES, identity.finish()));
    if !is_whole(&folder) {
        compile_modules(compilation, &cache, &folder)?;
    }

    // As MPICH's wrapper does: without modules, each file passes one routine buffers of several types.
    const LENIENT: &str = "-fallow-argument-mismatch";
    let is_f77 = env::args_os().next().is_some_and(|own| Path::new(&own).ends_with("mpif77"));
    if is_f77 && version.stdout.starts_with(b"GNU Fortran") {
        // Before version 10 it has no such flag, and needs none.
        let probe = run(command(compilation)?.args([LENIENT, "-fsyntax-only", "-xf95", "/dev/null"]))?;
        compilation.compiler.extend(probe.status.success().then(|| LENIENT.into()));
    }
    if compilation.is_static() && compilation.links() {
        let wanted: String = THREAD_FUNCTIONS.split(' ').map(|name| format!(",-u,pthread_{name}")).collect();
        compilation.args.push(format!("-Wl{wanted}").into());
    }
    compilation.include.push(folder.clone());
    compilation.library_folders.push(folder);
    compilation.libraries.splice(..0, ["rmpi_modules", "mpifort"]);
    Ok(())
}

/// A cleaner of old files may have taken some.
fn is_whole(folder: &Path) -> bool {
    ["mpi.mod", "mpi_f08.mod", "rmpi_shared.mod", ARCHIVE].iter().all(|name| folder.join(name).exists())
}

fn compile_modules(compilation: &Compilation, cache: &Path, folder: &Path) -> io::Result<()> {
    // Under `make -j` one run does the work and the others wait. Without locks each does it, which is safe too.
    let lock = fs::File::open(cache)?;
    if lock.lock().is_ok() && is_whole(folder) {
        return Ok(());
    }
    let temporary = tempfile::tempdir_in(cache)?;
    let mut compile = command(compilation)?;
    compile.args(["-c", "-fPIC", "-o", "modules.o"]).arg(cache.join(SOURCE));
    for step in [&mut compile, Command::new("ar").args(["rc", ARCHIVE, "modules.o"])] {
        let output = run(step.current_dir(&temporary))?;
        if !output.status.success() {
            let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let start: Vec<&str> = printed.lines().take(20).collect();
            let (program, status) = (step.get_program().display(), output.status);
            let cause = format!("`{program}` ended with {status}\n{}", start.join("\n"));
            return Err(refusal!("cannot compile the Fortran modules, which need Fortran 2018: {cause}"));
        }
    }
    if !is_whole(temporary.path()) {
        return Err(refusal!("the Fortran compiler did not write mpi.mod into the folder that it ran in"));
    }
    if fs::rename(&temporary, folder).is_err() && !is_whole(folder) {
        for file in fs::read_dir(&temporary)? {
            let name = file?.file_name();
            fs::rename(temporary.path().join(&name), folder.join(&name))?;
        }
    }
    Ok(())
}

/// The compiler, in a form that can be run in another folder.
fn command(compilation: &Compilation) -> io::Result<Command> {
    let is_path = |word: &OsStr| word.as_encoded_bytes().contains(&b'/') && Path::new(word).exists();
    let absolute =
        |word: &OsString| if is_path(word) { path::absolute(word) } else { Ok(PathBuf::from(word)) };
    let words = compilation.compiler.iter().map(absolute).collect::<io::Result<Vec<_>>>()?;
    Ok(compilation.process(&words))
}

fn run(command: &mut Command) -> io::Result<Output> {
    command.stdin(Stdio::null()).env("LC_ALL", "C").output().map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot run `{}`: {cause}", command.get_program().display()))
    })
}
