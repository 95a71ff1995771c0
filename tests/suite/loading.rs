//! Under `rmpirun`, programs load its library, whatever they were linked against.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Links `witness.c` in `folder` against a stand-in with this soname, found by the strong kind of RPATH.
fn prebuilt(folder: &Path, soname: &str) -> PathBuf {
    let mut library = command("cc");
    library.args(["-shared", "-fPIC", "-o", soname, &format!("-Wl,-soname,{soname}")]).current_dir(folder);
    library.arg(project_file("tests/programs/other_mpi.c")).run().succeeds();
    let mut link = command("cc");
    link.arg(build("tests/programs/witness.c", &["-c"])).current_dir(folder);
    link.args([soname, "-Wl,--disable-new-dtags,-rpath,$ORIGIN"]).run().succeeds();
    folder.join("a.out")
}

fn on_two_ranks() -> std::process::Command {
    let mut command = rmpirun();
    command.args(["-n", "2"]);
    command
}

#[track_caller]
fn ran_on_rmpi(outcome: Outcome) {
    assert_eq!(outcome.succeeds().sorted_lines(), ["rmpi with 2"; 2]);
}

#[test]
fn a_program_linked_against_mpich_gets_rmpi_despite_its_rpath() {
    for soname in ["libmpi.so.12", "libmpich.so.12"] {
        let folder = scratch();
        let program = prebuilt(folder.path(), soname);
        command(&program).run().prints("the other library was loaded");
        ran_on_rmpi(on_two_ranks().arg(program).run());
    }
}

#[test]
fn a_program_linked_against_an_old_open_mpi_is_told_how_to_rebuild() {
    let folder = scratch();
    let outcome = on_two_ranks().arg(prebuilt(folder.path(), "libmpi.so.20")).run();
    outcome.exits_with(127).says("an Open MPI before 3.0").says("rmpirun cc");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn every_name_and_path_opens_the_one_library() {
    let program = build("tests/programs/dlopen_mpi.c", &["-Wl,--as-needed", "-ldl"]);
    ran_on_rmpi(
        on_two_ranks().arg(program).args(["/env/lib/libmpi.so", "libmpi.so.12", "libmpich.so.12"]).run(),
    );
}

#[test]
fn it_works_behind_a_wrapper_that_closes_descriptors() {
    let folder = scratch();
    let script = r#"for ((fd = 3; fd < 256; fd++)); do exec {fd}>&-; done; "$0"; true"#;
    ran_on_rmpi(
        on_two_ranks().args(["bash", "-c", script]).arg(prebuilt(folder.path(), "libmpi.so.12")).run(),
    );
}

#[test]
fn it_works_behind_a_wrapper_that_cleans_the_environment() {
    let folder = scratch();
    let program = prebuilt(folder.path(), "libmpi.so.12");
    ran_on_rmpi(on_two_ranks().args(["env", "-i", "sh", "-c", "env -i $0; true"]).arg(&program).run());
    let starter = folder.path().join("starter");
    command("cc").arg(project_file("tests/programs/starter.c")).arg("-o").arg(&starter).run().succeeds();
    let functions =
        "execv execvp execve execvpe execl execlp execle fexecve posix_spawn posix_spawnp vfork system popen";
    for function in functions.split(' ') {
        ran_on_rmpi(on_two_ranks().arg(&starter).arg(function).arg(&program).run());
    }
    let mut quoting = on_two_ranks();
    quoting.arg(&starter).args(["system", "echo \"$GLIBC_TUNABLES\""]).env("GLIBC_TUNABLES", "a'; b $c");
    quoting.run().succeeds().prints(":a'; b $c\n");
}

#[test]
fn a_cleaned_environment_gets_back_only_what_joining_needs() {
    let outcome = on_two_ranks().args(["env", "-i", "PMI_SIZE=9", "env"]).env("OTHER", "1").run();
    outcome.succeeds().prints("RMPI_TICKET=").prints("PMI_SIZE=9");
    assert!(!outcome.stdout.contains("OTHER") && !outcome.stdout.contains("PMI_SIZE=2"));
}

#[test]
#[ignore = "needs user namespaces"]
fn it_works_in_a_container_with_its_own_users_and_processes() {
    let container = ["unshare", "-Urpf", "--mount-proc"];
    let folder = scratch();
    let program = prebuilt(folder.path(), "libmpi.so.12");
    let closing =
        r#"(for ((fd = 3; fd < 256; fd++)); do exec {fd}>&-; done; exec sh -c '"$0"; true' "$0"); true"#;
    for inside in [&[][..], &["env", "-i"], &["bash", "-c", closing]] {
        let outcome = on_two_ranks().args(container).args(inside).arg(&program).run();
        assert_eq!(outcome.stderr, "");
        ran_on_rmpi(outcome);
    }
}

#[test]
fn what_apptainer_passes_into_a_container_is_enough() {
    let folder = scratch();
    let script = r#"env -i $(env | sed -n s/^APPTAINERENV_//p) "$0""#;
    ran_on_rmpi(on_two_ranks().args(["sh", "-c", script]).arg(prebuilt(folder.path(), "libmpi.so.12")).run());
}

#[test]
fn a_launcher_within_a_job_serves_its_own_ranks() {
    ran_on_rmpi(rmpirun().args(["-n", "1", RMPIRUN, "-n", "2"]).arg(program("witness")).run());
}

#[test]
fn the_users_loader_variables_are_kept() {
    let mut job = rmpirun();
    job.args(["-n", "1", "-x", "LD_AUDIT=theirs.so", "env"])
        .env("LD_LIBRARY_PATH", "/a b")
        .env("LD_PRELOAD", "libm.so.6");
    job.run()
        .succeeds()
        .prints(":theirs.so\n")
        .prints("LD_LIBRARY_PATH=/a b\n")
        .prints("LD_PRELOAD=libm.so.6\n");
}

#[test]
fn a_program_that_asks_for_no_mpi_gets_none() {
    let outcome = rmpirun().args(["-n", "1", "cat", "/proc/self/maps"]).run();
    assert!(!outcome.succeeds().prints("rmpi-audit").stdout.contains("libmpi"));
}

#[test]
fn a_library_takes_memory_only_once_a_program_asks_for_it() {
    let size = r#"stat -Lc %s "$(find /proc/$PPID/fd -lname '/memfd:libmpi.so.12*')""#;
    let script = format!(r#"{size}; "$0" >/dev/null; {size}"#);
    let outcome = rmpirun().args(["-n", "1", "sh", "-c", &script]).arg(program("witness")).run();
    let sizes: Vec<u64> = outcome.succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert!(matches!(sizes[..], [0, size] if size > 0), "{sizes:?}");
}

#[test]
fn a_program_started_alone_is_a_job_of_one() {
    command(program("witness")).env_clear().run().succeeds().prints("rmpi with 1\n");
}

#[test]
fn a_ranks_heap_is_the_one_that_can_shrink() {
    on_two_ranks().args(["grep", "-qF", "[heap]", "/proc/self/maps"]).run().succeeds();
}

#[test]
fn sanitized_programs_run() {
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=thread", "-fsanitize=undefined"] {
        ran_on_rmpi(on_two_ranks().arg(build("tests/programs/witness.c", &[sanitizer])).run());
    }
}

#[test]
fn a_library_with_fixed_thread_storage_loads() {
    let folder = scratch();
    // About what jemalloc has, and twice what glibc leaves room for once it is audited.
    let source = br#"__attribute__((tls_model("initial-exec"))) __thread char own[3500]; char *get(void) { return own; }"#;
    let mut library = command("cc");
    library.args(["-shared", "-fPIC", "-xc", "-", "-o", "own.so"]).current_dir(&folder);
    library.run_with_input(source).succeeds();
    ran_on_rmpi(
        on_two_ranks().args(["-x", "LD_PRELOAD=./own.so"]).arg(program("witness")).current_dir(&folder).run(),
    );
}

#[test]
fn the_launcher_needs_no_loader_and_no_library() {
    let outcome = command("readelf").args(["--dynamic", "--program-headers", RMPIRUN]).run();
    outcome.succeeds().prints("LOAD");
    assert!(!outcome.stdout.contains("NEEDED") && !outcome.stdout.contains("INTERP"), "{}", outcome.stdout);
}
