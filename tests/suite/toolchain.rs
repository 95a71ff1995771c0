//! `rmpirun cc` and `rmpirun cxx`, and the cache that they unpack into.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::{path::Path, process::Command};

use crate::support::*;

/// Compiles `witness.c` to `a.out` in `folder`.
fn cc(folder: &Path) -> Command {
    let mut command = rmpirun();
    command.arg("cc").arg(project_file("tests/programs/witness.c")).current_dir(folder);
    command
}

#[track_caller]
fn runs_alone(folder: &Path) {
    command(folder.join("a.out")).env_clear().run().succeeds().prints("rmpi with 1\n");
}

fn entries(folder: &Path) -> Vec<std::path::PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn cxx_compiles_the_header_as_cxx() {
    let folder = scratch();
    fs::copy(project_file("tests/programs/witness.c"), folder.path().join("witness.cpp")).unwrap();
    let flags = ["cxx", "-Wall", "-Wextra", "-pedantic", "-Werror", "witness.cpp"];
    rmpirun().args(flags).current_dir(&folder).run().succeeds();
    runs_alone(folder.path());
}

#[test]
fn another_mpi_in_the_users_paths_is_not_loaded() {
    let (folder, other) = (scratch(), project_file("tests/programs/other_mpi.c"));
    command("cc")
        .args(["-shared", "-fPIC", "-o", "libmpi.so.12"])
        .arg(other)
        .current_dir(&folder)
        .run()
        .succeeds();
    cc(folder.path()).args(["-L.", "-Wl,-rpath,$ORIGIN"]).run().succeeds();
    runs_alone(folder.path());
    let program = folder.path().join("a.out");
    command(&program).env("LD_LIBRARY_PATH", folder.path()).run().succeeds().prints("rmpi with 1");

    // Here only a library calls MPI, and was linked with the other.
    let mut library = command("cc");
    library.args(["-shared", "-o", "libsolver.so", "-Wl,-rpath,$ORIGIN"]).current_dir(&folder);
    library.arg(build("tests/programs/witness.c", &["-c", "-fPIC"])).arg("libmpi.so.12").run().succeeds();
    rmpirun().args(["cc", "-L.", "-lsolver", "-Wl,-rpath,$ORIGIN"]).current_dir(&folder).run().succeeds();
    runs_alone(folder.path());
}

#[test]
fn link_flags_are_given_only_for_a_link() {
    let words =
        |args: &[&str]| rmpirun().arg("cc").args(args).env("RMPI_CC", "echo").run().succeeds().stdout.clone();
    assert!(words(&["a.c"]).ends_with(" -lmpi -Wl,--pop-state\n"));
    for flag in ["-c", "-E", "-S", "-MM", "-v"] {
        assert!(words(&[flag]).ends_with(&format!("/include {flag}\n")), "{flag}");
    }
    assert!(!words(&["-compile-info"]).contains("-lmpi"));
}

#[test]
fn build_systems_get_the_flags_alone() {
    let answer = |question| rmpirun().args(["cc", question]).run().succeeds().stdout.clone();
    let (compile, link) = (answer("--showme:compile"), answer("-showme:link"));
    assert!(compile.starts_with("-I") && compile.ends_with("/include\n"), "{compile}");
    // Build systems reorder flags, so these two are only in a whole command.
    let kept = link.replace("-lmpi", "-Wl,--push-state,--no-as-needed -lmpi -Wl,--pop-state");
    assert_eq!(answer("-show"), format!("cc {} {kept}", compile.trim_end()));
    assert_eq!((answer("-show-compile-info"), answer("-show-link-info")), (compile, link));
    assert_eq!(answer("--showme:version"), concat!("MPI 5.0.0 from rmpi ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn a_static_program_links_in_silence_and_keeps_its_profiler() {
    let folder = scratch();
    let mut link = rmpirun();
    link.args(["cc", "-static", "-Wl,--fatal-warnings"]).arg(project_file("tests/programs/profiled.c"));
    link.current_dir(&folder).run().succeeds();
    rmpirun().args(["-n", "2", "./a.out", "file"]).current_dir(&folder).run().succeeds();

    let symbols = command("nm").arg("a.out").current_dir(&folder).run();
    let address = |name: &str| {
        let line = symbols.stdout.lines().find(|line| line.ends_with(&format!(" {name}"))).expect(name);
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let private = address("__rmpi_private_start")..address("__rmpi_private_end");
    assert_eq!((private.start % 4096, private.end % 4096), (0, 0));
    for name in ["main_arena", "__environ", "_IO_2_1_stdout_", "MPI_F_STATUS_IGNORE"] {
        assert!(private.contains(&address(name)), "{name}");
    }
    assert!(!private.contains(&address("__data_start")));
}

#[test]
fn the_archive_has_only_the_librarys_symbols_so_other_rust_links_beside_it() {
    let flags = rmpirun().args(["cc", "-showme:compile"]).run();
    let include = shlex::split(&flags.succeeds().stdout).unwrap().remove(0);
    let lib = Path::new(&include["-I".len()..]).with_file_name("lib");
    let symbols = |kind, file| {
        let outcome = command("nm").args([kind, "--defined-only"]).arg(lib.join(file)).run();
        let names = outcome.succeeds().stdout.lines().filter_map(|line| line.split(' ').nth(2));
        names.map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let mut exports = symbols("-D", "libmpi.so.12");
    // These serve `libmpi_abi.so.1`, which has no archive, and `rmpirun` itself.
    exports.retain(|name| !name.starts_with("rmpi_standard_") && name != "rmpi_selftest");
    assert!(exports.contains("PMPI_Send"));
    assert_eq!(symbols("-g", "libmpi.a"), exports);
}

#[test]
fn every_word_after_the_wrapper_is_the_compilers() {
    let outcome = rmpirun().args(["cc", "-n", "--", "-h", "a  b", "--help"]).env("RMPI_CC", "echo").run();
    outcome.succeeds().prints(" -n -- -h a  b --help ");
}

#[test]
fn variables_choose_the_compiler() {
    let show = |wrapper, variables: &[(&str, &str)]| {
        let outcome = rmpirun().args([wrapper, "-show"]).envs(variables.iter().copied()).run();
        outcome.succeeds().stdout.split(" -I").next().unwrap().to_owned()
    };
    assert_eq!(show("cc", &[("CC", "mpicc")]), "cc");
    assert_eq!(show("cc", &[("MPICH_CC", "clang"), ("RMPI_CC", "")]), "clang");
    assert_eq!(show("cc", &[("MPICH_CC", "clang"), ("RMPI_CC", "ccache  gcc")]), "ccache gcc");
    assert_eq!(show("cc", &[("RMPI_CC", "'/my tööls/gcc' -m64")]), "\"/my tööls/gcc\" -m64");
    assert_eq!(show("cxx", &[("RMPI_CC", "gcc")]), "c++");
    assert_eq!(show("cxx", &[("RMPI_CXX", "clang++")]), "clang++");
}

#[test]
fn a_missing_compiler_is_named() {
    let outcome = rmpirun().args(["cxx", "a.cpp"]).env("RMPI_CXX", "no-such-compiler").run();
    outcome.exits_with(1).says("`no-such-compiler`").says("RMPI_CXX");
}

#[test]
fn a_wrapper_that_is_its_own_compiler_says_so() {
    for (wrapper, variable) in [("cc", "MPICH_CC"), ("fort", "RMPI_FC")] {
        let itself = shlex::try_join(["env", RMPIRUN, wrapper]).unwrap();
        let outcome = rmpirun().args([wrapper, "--version"]).env(variable, itself).run();
        outcome.exits_with(1).says(&format!("is itself an MPI wrapper; set {variable} to"));
    }
}

#[test]
fn a_compile_error_is_the_wrappers_error() {
    rmpirun().args(["cc", "no-such-file.c"]).run().exits_with(1).says("no-such-file.c");
}

#[test]
fn odd_paths_work_and_show_quotes_them_for_a_shell() {
    for name in ["my cache", "é, \"x\" `y` $z 'w'"] {
        let folder = scratch();
        let cache = folder.path().join(name);
        cc(folder.path()).env("XDG_CACHE_HOME", &cache).run().succeeds();
        runs_alone(folder.path());

        fs::remove_file(folder.path().join("a.out")).unwrap();
        let shown = cc(folder.path()).arg("-show").env("XDG_CACHE_HOME", &cache).run();
        command("sh").args(["-c", &shown.succeeds().stdout]).current_dir(&folder).run().succeeds();
        runs_alone(folder.path());
    }
}

#[test]
fn compilers_that_start_together_share_one_private_cache() {
    let folder = scratch();
    let start = |_| cc(folder.path()).arg("-fsyntax-only").env("XDG_CACHE_HOME", folder.path()).start();
    for compiler in Vec::from_iter((0..8).map(start)) {
        compiler.finish().succeeds();
    }
    let cache = folder.path().join("rmpi");
    assert_eq!(entries(&cache).len(), 1);
    assert_eq!(fs::metadata(cache).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn unused_folders_of_other_builds_go_and_their_programs_still_run() {
    let folder = scratch();
    let cache = folder.path().join("rmpi");
    let compile = |flags: &[&str]| {
        cc(folder.path()).args(flags).env("XDG_CACHE_HOME", folder.path()).run().succeeds();
    };
    let shell = |text: &str| {
        command("sh").args(["-ec", text]).current_dir(&cache).run().succeeds();
    };
    compile(&[]);
    let own = entries(&cache).remove(0);
    let [unused, read, fresh, earlier] = ["a", "b", "c", "d"].map(|digit| digit.repeat(16));
    shell(&format!(
        "own=$(echo *); for name in {unused} {read} {fresh} notes; do cp -a $own $name; done
         mkdir {unused}/forward; ln -s {unused}/forward {earlier}
         cc -o ../a.out '{}' -I{unused}/include -L{unused}/lib -Xlinker -rpath -Xlinker \"$PWD/{unused}/lib\" -lmpi
         find {unused} {read} notes -depth -exec touch -h -d '40 days ago' {{}} +; touch -a {read}/lib/libmpi.so.12",
        project_file("tests/programs/witness.c").display()
    ));
    compile(&["-fsyntax-only"]);
    let mut folders = entries(&cache);
    folders.retain(|entry| !entry.is_symlink() && *entry != own);
    folders.sort();
    assert_eq!(folders, [&read[..], &fresh, "notes"].map(|name| cache.join(name)));
    assert!(!own.join("trash").exists() && cache.join(earlier).join("include/mpi.h").is_file());
    runs_alone(folder.path());

    // This build's folder is retired in its turn, and the build is then used again.
    shell(&format!(
        "own='{}'; mv \"$own/forward\" {fresh}; rm -r \"$own\"; ln -s {fresh}/forward \"$own\"",
        own.display()
    ));
    compile(&["-fsyntax-only"]);
    assert!(!own.is_symlink());
    runs_alone(folder.path());
}

#[test]
fn a_damaged_cache_is_mended() {
    let folder = scratch();
    let compile = || cc(folder.path()).env("XDG_CACHE_HOME", folder.path()).run();
    compile().succeeds();
    let prefix = &entries(&folder.path().join("rmpi"))[0];
    fs::remove_dir_all(prefix.join("include")).unwrap();
    fs::write(prefix.join("lib/libmpi.so.12"), "").unwrap();
    compile().succeeds();
    runs_alone(folder.path());
}

#[test]
fn with_no_home_the_cache_is_in_the_temporary_folder() {
    let folder = scratch();
    let home = folder.path().join("nonexistent");
    cc(folder.path())
        .env_remove("XDG_CACHE_HOME")
        .env("HOME", &home)
        .env("TMPDIR", folder.path())
        .run()
        .succeeds();
    runs_alone(folder.path());
    assert!(folder.path().join(format!("rmpi-{}", nix::unistd::geteuid())).is_dir() && !home.exists());
}

#[test]
fn a_cache_that_others_can_write_to_is_refused() {
    let folder = scratch();
    let cache = folder.path().join(format!("rmpi-{}", nix::unistd::geteuid()));
    fs::create_dir(&cache).unwrap();
    fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
    let outcome =
        cc(folder.path()).env_remove("XDG_CACHE_HOME").env_remove("HOME").env("TMPDIR", folder.path()).run();
    outcome.exits_with(1).says("another user can write to it").says("XDG_CACHE_HOME");
    assert!(entries(&cache).is_empty());
}

#[test]
fn under_the_launcher_a_program_needs_no_cache() {
    let folder = scratch();
    cc(folder.path()).env("XDG_CACHE_HOME", folder.path()).run().succeeds();
    fs::remove_dir_all(folder.path().join("rmpi")).unwrap();
    let mut job = rmpirun();
    job.args(["-n", "2", "./a.out"]).current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
    job.run().succeeds().prints("rmpi with 2\n");
    assert_eq!(entries(folder.path()).len(), 1, "running a job writes nothing");
}
