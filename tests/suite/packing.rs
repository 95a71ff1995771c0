//! `rmpirun pack`, and the files that it makes.

use std::fs;
use std::os::unix::fs::FileExt;
use std::{path::Path, process::Command};

use crate::support::*;

/// Packs `program` to `out` in `folder`.
fn pack(folder: &Path, program: impl AsRef<Path>) -> Command {
    let mut command = rmpirun();
    command.arg("pack").arg(program.as_ref()).args(["-o", "out"]).current_dir(folder);
    command
}

/// Runs `./out` with no home, no cache and no other variable.
fn out(folder: &Path, args: &[&str]) -> Command {
    let mut command = command("./out");
    command.args(args).env_clear().current_dir(folder);
    command
}

/// Builds a shared library in `folder`.
fn library(folder: &Path, name: &str, source: &str, flags: &[&str]) {
    let mut cc = command("cc");
    cc.args(["-shared", "-fPIC", "-xc", "-", "-o", name, &format!("-Wl,-soname,{name}")]).args(flags);
    cc.current_dir(folder).run_with_input(source.as_bytes()).succeeds();
}

#[test]
fn a_packed_file_keeps_arguments_stdio_and_status() {
    let scratch = scratch();
    let folder = &scratch.path().join("é x");
    fs::create_dir(folder).unwrap();
    fs::copy(program("packed"), folder.join("my äpp")).unwrap();
    pack(folder, "my äpp").args(["-n", "2"]).run().succeeds().prints("still needs glibc 2.");
    fs::remove_file(folder.join("my äpp")).unwrap();

    let outcome = out(folder, &["-n", "3", "--help", "a  b", ":", "", "-n"]).env("RMPI_NP", "5").run();
    assert_eq!(outcome.succeeds().stdout, "3 ranks of <./out> <--help> <a  b> <:> <> <-n>\n");
    out(folder, &["-n1", "--", "-n", "--"]).run().succeeds().prints("1 ranks of <./out> <-n> <-->\n");
    out(folder, &["cat"]).run_with_input(b"input\n").succeeds().prints("2 ranks").says("input\n");
    out(folder, &["exit", "7"]).run().exits_with(7).says("rank 1 (./out,");
    out(folder, &["-n", "0"]).run().exits_with(2).says("from 1 to");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1, "it writes nothing");
}

#[test]
fn with_passthrough_every_argument_is_the_programs() {
    let folder = scratch();
    pack(folder.path(), program("packed")).args(["-np", "2", "--passthrough"]).run().succeeds();
    let outcome = out(folder.path(), &["-n", "9", "--"]).env("RMPI_NP", "3").run();
    outcome.succeeds().prints("3 ranks of <./out> <-n> <9> <-->\n");
}

#[test]
fn a_static_program_needs_nothing_and_joins_a_launchers_job() {
    let folder = scratch();
    let program = build("tests/programs/packed.c", &["-static"]);
    pack(folder.path(), program).args(["-n", "5"]).run().succeeds().prints("needs no shared library");
    out(folder.path(), &["-n", "4"]).run().succeeds().prints("4 ranks of <./out>\n");
    let outcome = rmpirun().args(["-n", "2", "./out", "--", "x"]).current_dir(&folder).run();
    assert_eq!(outcome.succeeds().stdout, "2 ranks of <./out> <x>\n");
}

#[test]
fn a_packed_file_holds_only_the_shared_libraries_and_those_compressed() {
    let folder = scratch();
    pack(folder.path(), program("packed")).run().succeeds();
    rmpirun().args(["install", "tree"]).current_dir(&folder).run().succeeds();
    let size = |path: &str| fs::metadata(folder.path().join(path)).unwrap().len();
    let left_out = ["lib/libmpi.a", "lib/libmpifort.a", "include/mpi.h", "share/rmpi/mpi.F90"];
    let saved = left_out.map(|path| size(&format!("tree/{path}"))).iter().sum::<u64>();
    let limit = size("tree/bin/rmpirun") - saved - size("tree/lib/libmpi.so.12") / 3;
    assert!(size("out") < limit, "it has {} bytes, and {limit} are too many", size("out"));
}

#[test]
fn a_packed_program_can_load_each_of_the_libraries() {
    let scratch = scratch();
    let folder = scratch.path();
    let run = |program, args: &[&str]| {
        pack(folder, program).args(["-n", "2"]).run().succeeds();
        // The programs' own paths lead to the wrapper's cache, so success alone would prove nothing.
        out(folder, args).env("LD_DEBUG", "files").run()
    };
    let from_memory = |outcome: &Outcome, libraries: usize| {
        let mut files =
            Vec::from_iter(outcome.stderr.lines().filter_map(|line| line.split_once("calling init: ")));
        assert!(files.iter().all(|(_, file)| !file.contains("libmpi")), "{files:?}");
        files.sort_by_key(|(_, file)| *file);
        files.dedup_by_key(|(_, file)| *file);
        // The auditor is one more.
        assert!(files.iter().filter(|(_, file)| file.starts_with("/proc/")).count() > libraries, "{files:?}");
    };
    let standard = build("tests/programs/witness.c", &["--abi", "standard"]);
    from_memory(run(standard, &[]).succeeds().prints("rmpi with 2"), 2);
    let opener = build("tests/programs/dlopen_mpi.c", &["-Wl,--as-needed", "-ldl"]);
    from_memory(run(opener, &["libmpich.so.12"]).succeeds().prints("rmpi with 2"), 1);

    let source = "use mpi_f08\ninteger n\ncall MPI_Init()\ncall MPI_Comm_size(MPI_COMM_WORLD, n)\n\
                  print '(i0, a)', n, ' in Fortran'\ncall MPI_Finalize()\nend\n";
    fs::write(folder.join("size.f90"), source).unwrap();
    rmpirun().args(["fort", "size.f90"]).current_dir(folder).run().succeeds();
    from_memory(run(folder.join("a.out"), &[]).succeeds().prints("2 in Fortran"), 2);
}

#[test]
fn a_packed_program_spawns_itself_and_others() {
    let folder = scratch();
    pack(folder.path(), program("packed")).args(["-n", "2"]).run().succeeds();
    out(folder.path(), &["spawn", "./out"]).run().succeeds().prints("3 ranks of <");

    pack(folder.path(), build("tests/programs/packed.c", &["-static"])).args(["-n", "2"]).run().succeeds();
    out(folder.path(), &["spawn", program("witness").to_str().unwrap()])
        .run()
        .succeeds()
        .prints("rmpi with 3");
}

#[test]
fn a_packed_file_runs_on_several_nodes() {
    let folder = scratch();
    pack(folder.path(), program("packed")).run().succeeds();
    out(folder.path(), &["-n", "4"])
        .env("RMPI_VIRTUAL_NODES", "2")
        .run()
        .succeeds()
        .prints("4 ranks of <./out>\n");
}

#[test]
fn libraries_are_named_and_can_be_bundled() {
    let scratch = scratch();
    let (folder, built) = (scratch.path(), &scratch.path().join("bü ilt"));
    fs::create_dir(built).unwrap();
    library(built, "libinner.so.1", "int inner(void) { return 41; }", &[]);
    let flags = ["-L.", "-l:libinner.so.1", "-Wl,-rpath,$ORIGIN"];
    library(built, "libouter.so", "int inner(void); int outer(void) { return inner() + 1; }", &flags);
    let mut cc = rmpirun();
    cc.args(["cc", "-DWITH_LIBRARY"]).arg(project_file("tests/programs/packed.c"));
    cc.args(["-L.", "-louter", "-Wl,-rpath,$ORIGIN"]).current_dir(built).run().succeeds();
    let program = built.join("a.out");

    let outcome = pack(folder, &program).run();
    outcome.succeeds().prints("--bundle would carry").prints("  libouter.so (").prints("  libinner.so.1 (");
    assert_eq!(outcome.stdout.lines().count(), 3, "{}", outcome.stdout);
    out(folder, &["-n", "1"]).run().exits_with(127).says("libouter.so");

    pack(folder, &program).arg("--bundle").run().succeeds().prints("It carries:\n  libouter.so (");
    fs::remove_file(built.join("libinner.so.1")).unwrap();
    pack(folder, &program).arg("--bundle").run().exits_with(1).says("libinner.so.1, which is not found");
    fs::remove_dir_all(built).unwrap();
    out(folder, &["-n", "3"]).run().succeeds().prints("3 ranks of <./out> and 42\n");
    let outcome = rmpirun().args(["-n", "2", "./out"]).current_dir(folder).run();
    assert_eq!(outcome.succeeds().stdout, "2 ranks of <./out> and 42\n");
}

#[test]
fn a_truncated_or_altered_file_says_so() {
    let folder = scratch();
    pack(folder.path(), program("packed")).run().succeeds();
    pack(folder.path(), "out").run().exits_with(1).says("packed already");
    let path = folder.path().join("out");
    let length = fs::metadata(&path).unwrap().len();
    let mut launcher = [0; 8];
    fs::File::open(&path).unwrap().read_exact_at(&mut launcher, length - 32).unwrap();
    let launcher = u64::from_le_bytes(launcher);
    // In another process, since one that this test forks meanwhile would keep the file open for writing.
    let edit = |script: String| {
        command("sh").args(["-c", &script]).current_dir(&folder).run().succeeds();
        out(folder.path(), &[]).run()
    };
    let mut byte = [0];
    fs::File::open(&path).unwrap().read_exact_at(&mut byte, length - 100).unwrap();
    let change = format!(r"printf '\{:o}' | dd of=out bs=1 seek={} conv=notrunc", !byte[0], length - 100);
    edit(change).exits_with(126).says("was altered: its checksum");
    edit("echo >>out".into()).exits_with(126).says("was altered: it has");
    let cut = |left: u64| edit(format!("truncate -s {left} out"));
    for left in [length - 1, launcher] {
        cut(left).exits_with(126).says("is truncated").says(&format!("{left} of its {length} bytes"));
    }
    for left in [launcher - 1, launcher - 70_000, launcher / 2, launcher / 10, 70_000] {
        cut(left).exits_with(126).says("this packed file is truncated");
    }
}

#[test]
fn what_is_no_program_for_this_machine_is_refused_with_the_cause() {
    let scratch = scratch();
    let folder = scratch.path();
    let program = fs::read(program("packed")).unwrap();
    let changed = |at: usize, byte: u8| [&program[..at], &[byte], &program[at + 1..]].concat();
    let cases = [
        (vec![], "empty"),
        (b"int main;\n".to_vec(), "not a program"),
        (b"#!/bin/sh\n".to_vec(), "a script"),
        (program[..10].to_vec(), "truncated"),
        (program[..2000].to_vec(), "truncated"),
        (changed(4, 1), "another architecture, 32-bit"),
        (changed(18, 243), "another architecture, RISC-V"),
        (changed(16, 1), "an object file"),
    ];
    for (bytes, cause) in cases {
        fs::write(folder.join("in"), bytes).unwrap();
        pack(folder, "in").run().exits_with(1).says(r#"cannot pack "in""#).says(cause);
    }
    library(folder, "libmpi.so.20", "int theirs(void) { return 0; }", &[]);
    let mut cc = command("cc");
    cc.args(["-xc", "-", "-L.", "-l:libmpi.so.20", "-Wl,-rpath,$ORIGIN"]).current_dir(folder);
    cc.run_with_input(b"int theirs(void); int main(void) { return theirs(); }").succeeds();
    let others = [
        ("libmpi.so.20", "a shared library"),
        ("a.out", "an Open MPI before 3.0"),
        (".", "a folder"),
        ("/dev/null", "not a regular file"),
        ("missing", "No such file"),
    ];
    for (name, cause) in others {
        pack(folder, name).run().exits_with(1).says(cause);
    }
    assert!(!folder.join("out").exists());
}

#[test]
fn a_bad_output_is_refused_and_nothing_is_lost() {
    let folder = scratch();
    fs::copy(program("packed"), folder.path().join("app")).unwrap();
    for (output, cause) in
        [("./app", "one of the inputs"), (".", "not a regular file"), ("no/out", "does not exist")]
    {
        rmpirun().args(["pack", "app", "-o", output]).current_dir(&folder).run().exits_with(1).says(cause);
    }
    pack(folder.path(), "app").args(["-n", "0"]).run().exits_with(2);
    assert_eq!(fs::read(folder.path().join("app")).unwrap(), fs::read(program("packed")).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
