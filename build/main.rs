//! Makes `rmpirun` one static file that carries its C library and headers.
//!
//! The package is compiled twice. The outer build, which Cargo starts, gives the Rust crate and the
//! binary. This script starts the inner one, with `cfg(rmpi_library)`, which gives `libmpi.so.12`.
//! `docs/building.md` tells the whole story.

mod archive;
mod bindings;
mod carried;
mod embed;
mod facts;
mod fortran;
mod library;
mod shmem;
mod static_link;
mod tools;

use std::{env, io, path::PathBuf};

fn main() {
    if let Err(error) = build() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn build() -> io::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(fuzzing, rmpi_library, rmpi_audit, rmpi_fortran)");
    println!("cargo::rerun-if-changed=build");
    let out_dir = PathBuf::from(tools::cargo_variable("OUT_DIR"));
    bindings::generate(&out_dir)?;
    shmem::generate(&out_dir)?;
    facts::write(&out_dir)?;
    if !wants_library() {
        return embed::write(&out_dir, None);
    }
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    embed::write(&out_dir, Some(&library::Engine::build(&out_dir)?))?;
    static_link::request(&out_dir)
}

/// Whether this build can end in an `rmpirun` that somebody will use.
fn wants_library() -> bool {
    println!("cargo::rerun-if-env-changed=RMPI_SKIP_LIBRARY");
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_inner = env::var_os("CARGO_CFG_RMPI_LIBRARY").is_some();
    let is_clippy = env::var_os("CLIPPY_ARGS").is_some();
    // Cargo tells this only to the compiler, not to the running script.
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none();
    is_set("CARGO_FEATURE_CLI")
        && !(is_inner || is_dependency || is_clippy || is_set("DOCS_RS") || is_set("RMPI_SKIP_LIBRARY"))
}
