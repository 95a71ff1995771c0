//! Open MPI's binary interface, as far as it can be tried without Open MPI. `.ci/check-prebuilt` has the rest.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::*;

/// Installs rmpi in `folder`, and links a program for Open MPI there, which has no path to any library.
fn prebuilt(folder: &Path) -> PathBuf {
    rmpirun().arg("install").arg(folder).run().succeeds();
    let mut cc = command("cc");
    cc.arg(project_file("tests/programs/prebuilt/stand_in.c")).arg("lib/openmpi/libmpi.so.40");
    cc.current_dir(folder).run().succeeds();
    folder.join("a.out")
}

/// A library in `folder` that needs one of that installation's.
fn plugin(folder: &Path, needed: &str) -> PathBuf {
    let mut cc = command("cc");
    cc.args(["-shared", "-o", "plugin.so", "-Wl,--no-as-needed", needed, "-xc", "/dev/null"]);
    cc.current_dir(folder).run().succeeds();
    folder.join("plugin.so")
}

#[test]
fn a_job_mixes_programs_of_all_three_interfaces() {
    let folder = scratch();
    let standard = crate::standard_abi::standard_program("witness");
    for option in ["--label", "--check"] {
        let mut job = rmpirun();
        job.args([option, "-n", "2"]).arg(prebuilt(folder.path())).arg(":").arg(program("witness"));
        let outcome = job.arg(":").arg(&standard).run();
        assert_eq!(outcome.succeeds().stdout.matches("rmpi with 4\n").count(), 4);
    }
}

#[test]
fn such_a_program_can_be_profiled_and_packed() {
    let folder = scratch();
    let (program, packed) = (prebuilt(folder.path()), folder.path().join("packed"));
    let trace = folder.path().join("trace.json");
    rmpirun().args(["-n", "2", "--trace"]).args([&trace, &program]).run().succeeds();
    assert!(fs::read_to_string(trace).unwrap().contains("MPI_Allreduce"));
    rmpirun().arg("pack").arg(program).arg("-o").arg(&packed).run().succeeds();
    command(packed).args(["-n", "3"]).run().succeeds().prints("rmpi with 3\n");
}

#[test]
fn a_process_that_asks_for_two_interfaces_is_told_both_libraries() {
    let folder = scratch();
    let open_mpi = prebuilt(folder.path());
    let standard = crate::standard_abi::standard_program("witness");
    for (program, first, second) in [
        (&open_mpi, "libmpi.so.40", "lib/libmpi.so.12"),
        (&program("witness"), "libmpi.so.12", "lib/openmpi/libmpi.so.40"),
        (&standard, "libmpi_abi.so.1", "lib/libmpi.so.12"),
    ] {
        let preload = format!("LD_PRELOAD={}", plugin(folder.path(), second).display());
        let outcome = rmpirun().args(["-n", "1", "-x", &preload]).arg(program).run();
        let second = second.rsplit('/').next().unwrap();
        outcome
            .exits_with(127)
            .says(&format!("has {first} ("))
            .says(&format!("plugin.so asks for {second} ("));
    }
}

#[test]
fn the_bare_name_means_the_library_beside_it_or_else_the_one_that_is_loaded() {
    let folder = scratch();
    for name in ["libmpi.so.12", "libmpi.so.40"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    symlink("libmpi.so.40", folder.path().join("libmpi.so")).unwrap();
    let script =
        "import ctypes, sys\nprint(hasattr([*map(ctypes.CDLL, sys.argv[1:])][-1], 'ompi_mpi_comm_world'))";
    for (names, path, is_open_mpis) in [
        (&["libmpi.so"][..], "/nowhere", "False"),
        (&["libmpi.so"], "/nowhere:.", "True"),
        (&["./libmpi.so"], "/nowhere", "True"),
        (&["libmpi_mpifh.so.40", "libmpi.so"], "/nowhere", "True"),
    ] {
        let mut job = rmpirun();
        job.args(["-n", "1", "python3", "-c", script])
            .args(names)
            .current_dir(&folder)
            .env("LD_LIBRARY_PATH", path);
        job.run().succeeds().prints(is_open_mpis);
    }
}

#[test]
fn after_env_a_program_that_is_started_alone_and_mpiexec_are_rmpis() {
    let folder = scratch();
    let prefix = folder.path().join("it's $HOME");
    let program = prebuilt(&prefix);
    let script = r#"eval "$("$0" env)"; "$1"; mpiexec -n 2 "$1"; test -z "$("$0" env)""#;
    for launcher in [&prefix.join("bin/rmpirun"), Path::new(RMPIRUN)] {
        let outcome = command("sh").args(["-ec", script]).args([launcher, &program]).run();
        assert_eq!(outcome.succeeds().stdout, "rmpi with 1\nrmpi with 2\nrmpi with 2\n");
        assert_eq!(outcome.stderr, "");
    }
    let script = r#"cp "$0" copy; eval "$(./copy env)"; rm copy; mpiexec -n 1 printenv GLIBC_TUNABLES"#;
    let mut shell = command("sh");
    shell.args(["-ec", script, RMPIRUN]).current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
    assert_eq!(shell.run().succeeds().stdout.matches("optional_static_tls").count(), 1);
    command(program).run().exits_with(127);
    rmpirun().args(["env", "A=1", "printenv", "A"]).run().succeeds().prints("1\n");
}
