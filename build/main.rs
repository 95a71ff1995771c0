//! Generates the C and Fortran interfaces, and makes `rmpirun` one static file that carries their libraries.
//!
//! The *outer* build, which Cargo starts, gives the Rust crate and the binary. This script starts the *inner* one,
//! with `cfg(rmpi_library)`, which gives `libmpi.so.12`. `docs/building.md` lists the steps.

mod background;
mod bindings;
mod carried;
#[expect(dead_code, reason = "it is shared with rmpirun, which reads what this script writes")]
#[path = "../src/launch/preload/embedded.rs"]
mod embedded;
mod facts;
mod freestanding;
mod library;
mod prelink;
mod shmem;
mod static_link;
mod tools;

use std::{env, fs, io, path::PathBuf};

fn main() {
    if let Err(error) = build() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn build() -> io::Result<()> {
    let out_dir = PathBuf::from(tools::cargo_variable("OUT_DIR"));
    let make_libraries = || carried::embed(&out_dir, carried::make(&out_dir)?);
    if background::is_this_process() {
        return background::run(&out_dir, make_libraries);
    }
    let lock = background::lock(&out_dir)?;
    println!("cargo::rustc-check-cfg=cfg(fuzzing, rmpi_library, rmpi_audit, rmpi_fortran)");
    println!("cargo::rerun-if-changed=build");
    bindings::generate(&out_dir)?;
    shmem::generate(&out_dir)?;
    facts::write(&out_dir)?;

    let assembly = out_dir.join(carried::ASSEMBLY);
    println!("cargo::rustc-link-arg-bins={}", assembly.display());
    if !wants_libraries() {
        return fs::write(assembly, carried::embed(&out_dir, Default::default())?);
    }
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    for variable in tools::compiler_variables() {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    static_link::request(&out_dir)?;
    // A debug build often ends without linking the binary, and should then leave nothing running.
    if tools::is_release() && tools::cargo_variable("NUM_JOBS") != "1" {
        background::start(&out_dir, lock)
    } else {
        fs::write(assembly, make_libraries()?)
    }
}

/// Whether this build can end in an `rmpirun` that somebody will use.
fn wants_libraries() -> bool {
    println!("cargo::rerun-if-env-changed=RMPI_SKIP_LIBRARY");
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_inner = env::var_os("CARGO_CFG_RMPI_LIBRARY").is_some();
    let is_clippy = env::var_os("CLIPPY_ARGS").is_some();
    // Cargo tells this only to the compiler, not to the running script.
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none();
    let is_skipped = is_set("DOCS_RS") || is_set("RMPI_SKIP_LIBRARY");
    cfg!(feature = "cli") && !(is_inner || is_dependency || is_clippy || is_skipped)
}
