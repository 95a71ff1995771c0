//! `rmpirun install`. `.ci/check-install` tries the result with whole build systems.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::*;

fn install(folder: &Path) -> Outcome {
    rmpirun().arg("install").arg(folder).run()
}

#[test]
fn an_installation_can_be_moved_and_needs_no_cache() {
    let folder = scratch();
    let (first, prefix) = (folder.path().join("a/b"), folder.path().join("my ömpi"));
    let outcome = rmpirun().args(["install", "a/b"]).current_dir(&folder).run();
    outcome.succeeds().prints("Put \"/").prints("/a/b/bin\" on your PATH");
    fs::rename(first, &prefix).unwrap();
    let tool = |name: &str| {
        let mut command = command(prefix.join("bin").join(name));
        command.env("XDG_CACHE_HOME", folder.path().join("cache")).current_dir(&folder);
        command
    };

    tool("mpicc").arg(project_file("tests/programs/witness.c")).run().succeeds();
    command(folder.path().join("a.out")).env_clear().run().succeeds().prints("rmpi with 1\n");
    for launcher in ["mpiexec", "mpirun", "oshrun"] {
        tool(launcher).args(["-np", "2", "./a.out"]).run().succeeds().prints("rmpi with 2\n");
    }
    tool("mpiexec").arg("topo").run().exits_with(127).says("not found");
    for (name, compiler) in [("oshcc", "mycc"), ("mpicxx", "mycxx"), ("mpic++", "mycxx"), ("oshc++", "mycxx")]
    {
        let outcome = tool(name).arg("-show").env("MPICH_CC", "mycc").env("RMPI_CXX", "mycxx").run();
        outcome.succeeds().prints(&format!("{compiler} -I\"{}/include\" ", prefix.display()));
    }
    assert!(!folder.path().join("cache").exists());

    for name in ["libmpi.so", "libmpich.so.12", "libshmem.so"] {
        assert_eq!(prefix.join("lib").join(name).canonicalize().unwrap(), prefix.join("lib/libmpi.so.12"));
    }
    let texts = [
        ("lib/pkgconfig/mpi.pc", "prefix=${pcfiledir}/../.."),
        ("share/man/man1/mpiexec.1", r"\-\-bind\-to"),
        ("share/man/man1/mpicc.1", "MPICH_CC"),
        ("share/man/man1/rmpirun-pack.1", r"\-\-bundle"),
        ("share/zsh/site-functions/_rmpirun", "--bind-to"),
        ("share/fish/vendor_completions.d/rmpirun.fish", "bind-to"),
    ];
    for (path, text) in texts {
        assert!(fs::read_to_string(prefix.join(path)).unwrap().contains(text), "{path}");
    }
    let complete =
        r#". "$0"; COMP_WORDS=(rmpirun --bin) COMP_CWORD=1; _rmpirun rmpirun --bin rmpirun; echo $COMPREPLY"#;
    let completions = prefix.join("share/bash-completion/completions/rmpirun");
    command("bash").args(["-c", complete]).arg(completions).run().succeeds().prints("--bind-to\n");
}

#[test]
fn it_overwrites_nothing_that_it_did_not_write() {
    let scratch = scratch();
    let prefix = scratch.path();
    fs::create_dir(prefix.join("bin")).unwrap();
    fs::write(prefix.join("bin/mpicc"), "theirs").unwrap();
    symlink("nowhere", prefix.join("bin/mpirun")).unwrap();
    install(prefix).exits_with(1).says("did not write (bin/mpirun, bin/mpicc)");
    install(&prefix.join("bin/mpicc")).exits_with(1).says("not a folder");
    assert_eq!(fs::read(prefix.join("bin/mpicc")).unwrap(), b"theirs");
    assert_eq!([prefix, &prefix.join("bin")].map(|folder| fs::read_dir(folder).unwrap().count()), [1, 2]);
}

#[test]
fn it_replaces_an_earlier_release_but_not_what_was_edited_since() {
    let scratch = scratch();
    let prefix = scratch.path();
    let mut record = "rmpi installation, format 1\nbuild 0\n".to_owned();
    for path in ["include/mpi.h", "include/gone.h", "include/edited.h", "share/rmpi/installed.txt"] {
        fs::create_dir_all(prefix.join(path).parent().unwrap()).unwrap();
        fs::write(prefix.join(path), "old").unwrap();
        record += &format!("3:{:08x} {path}\n", crc32fast::hash(b"old"));
    }
    install(prefix).exits_with(1).says("did not write (share/rmpi/installed.txt)");
    let path = prefix.join("share/rmpi/installed.txt");
    fs::remove_file(&path).unwrap();
    symlink("nowhere", &path).unwrap();
    install(prefix).exits_with(1).says("did not write (share/rmpi/installed.txt)");
    fs::remove_file(&path).unwrap();
    fs::write(&path, record.replace("format 1", "format 2")).unwrap();
    install(prefix).exits_with(1).says("a later release");
    fs::write(&path, record).unwrap();
    fs::write(prefix.join("include/edited.h"), "new").unwrap();

    install(prefix).succeeds();
    assert!(fs::read_to_string(prefix.join("include/mpi.h")).unwrap().contains("MPI_Send"));
    assert!(!prefix.join("include/gone.h").exists() && prefix.join("include/edited.h").exists());

    fs::write(prefix.join("include/mpi.h"), "mine").unwrap();
    install(prefix).exits_with(1).says("did not write (include/mpi.h)");
    assert_eq!(fs::read(prefix.join("include/mpi.h")).unwrap(), b"mine");
}

#[test]
fn uninstalling_leaves_only_what_is_the_users() {
    let folder = scratch();
    let uninstall = || rmpirun().arg("uninstall").arg(folder.path()).run();
    install(folder.path()).succeeds();
    fs::write(folder.path().join("bin/mine"), "").unwrap();
    fs::write(folder.path().join("include/mpi.h"), "edited").unwrap();
    uninstall().succeeds().prints("Kept \"include/mpi.h\"");
    let left = command("find").args([".", "-mindepth", "1"]).current_dir(&folder).run();
    assert_eq!(left.sorted_lines(), ["./bin", "./bin/mine", "./include", "./include/mpi.h"]);
    uninstall().exits_with(1).says("not installed there");
}

#[test]
fn info_names_the_interfaces_and_tries_the_machine() {
    let outcome = rmpirun().arg("info").run();
    outcome.succeeds().prints("glibc 2.").prints("serves Open MPI's interface: libmpi.so.40 ");
    outcome.prints("the kernel's copy: works").prints("libfabric: tcp").prints("PMIx: ");
    let outcome = rmpirun().arg("info").env("RMPI_LIBFABRIC", "/none").env("RMPI_NO_KERNEL_COPY", "1").run();
    outcome.succeeds().prints("copy: is turned off").prints("libfabric: does not load");
}
