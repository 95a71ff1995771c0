//! Programs that run on another MPI: they form one job through PMI, or the job fails.

use std::path::PathBuf;

use super::joining::places;
use super::scripts::on_one_node_and_two;
use super::{one_line, script, wrapper};
use crate::support::{Outcome, Run, build, command, job, program, project_file, rmpirun, scratch};

const NOTICE: &str = "on its own MPI and not on rmpi";

/// The linker takes nothing from `libmpi.a`, since the program has its own `MPI_Init`.
fn own_mpi() -> PathBuf {
    build("tests/programs/own_mpi.c", &["-static"])
}

fn scripted(text: &str) -> [Outcome; 2] {
    on_one_node_and_two(text).map(|mut job| job.env("OWN", own_mpi()).run())
}

#[test]
fn another_mpi_forms_one_job_and_the_user_is_told_once() {
    let outcome = rmpirun().args(["-n", "60"]).arg(own_mpi()).run();
    one_line(&outcome, 0, &[NOTICE]);
    assert_eq!(outcome.sorted_lines(), ["sum 1830 on (vector,(0,1,60))"; 60]);
    let outcome = rmpirun().args(["-n", "4", "--virtual-nodes", "2"]).arg(own_mpi()).run();
    one_line(&outcome, 0, &[NOTICE]);
    assert_eq!(outcome.sorted_lines(), ["sum 10 on (vector,(0,2,2))"; 4]);
}

#[test]
fn programs_of_both_kinds_run_in_turn() {
    for outcome in scripted(r#""$OWN" && "$0" ok && env -i "$OWN" && "$OWN""#) {
        one_line(&outcome, 0, &[NOTICE]);
        assert_eq!(outcome.stdout.matches("sum 6 ").count(), 9);
        assert_eq!(places(&outcome), ["0 of 3", "1 of 3", "2 of 3"]);
    }
}

#[test]
fn its_failures_end_the_job_whatever_its_wrapper_does_next() {
    for (text, status, words) in [
        (r#"exec "$OWN" abort"#, 7, "aborted with code 7"),
        (r#"exec "$OWN" exit"#, 1, "without calling MPI_Finalize"),
        (r#"exec "$OWN" kill"#, 137, "died of SIGKILL"),
        (r#"exec "$OWN" spawn"#, 1, "does not serve: \"mcmd=spawn"),
        (r#""$OWN" kill; sleep 600"#, 1, "without calling MPI_Finalize"),
        (r#""$OWN" exit; "$OWN""#, 1, "without calling MPI_Finalize"),
        (r#"[ $RMPI_RANK = 2 ] || "$OWN""#, 1, "without calling MPI_Init"),
    ] {
        for outcome in scripted(text) {
            outcome.exits_with(status).says("rank 2 ").says(words);
        }
    }
}

#[test]
fn ranks_on_different_mpis_end_the_job() {
    for outcome in scripted(r#"if [ $RMPI_RANK = 2 ]; then "$OWN"; else "$0" ok; fi"#) {
        one_line(&outcome, 1, &["others on another MPI"]);
    }
}

#[test]
fn a_release_of_rmpi_that_takes_up_pmi_is_told_to_rebuild() {
    for outcome in scripted(r#""$OWN" release"#) {
        one_line(&outcome, 1, &["carries rmpi 0/9", "rebuild"]);
    }
}

#[test]
fn what_a_running_program_of_either_kind_starts_is_a_job_of_one() {
    let outcome = wrapper(2, r#""$0" run "$OWN""#).env("OWN", own_mpi()).run();
    outcome.succeeds().prints("alone\n");
    job(2, "fate").arg("run").arg(own_mpi()).run().succeeds().prints("alone\n");
    let outcome = wrapper(2, r#""$OWN" run "$0 ok""#).env("OWN", own_mpi()).run();
    assert_eq!(places(&outcome), ["0 of 1"]);
}

#[test]
fn an_mpi_that_cannot_join_ends_the_job() {
    let without_pmi = build("tests/programs/own_mpi.c", &["-static", "-DNO_PMI"]);
    let starter = build("tests/programs/starter.c", &["-static"]);
    let words = ["own_mpi) that cannot join the job"];
    one_line(&rmpirun().args(["-n", "2"]).arg(&without_pmi).run(), 1, &words);
    one_line(&wrapper(2, r#""$OWN" wait; true"#).env("OWN", &without_pmi).run(), 1, &words);
    one_line(
        &rmpirun().args(["-n", "2"]).arg(starter).arg("execv").arg(own_mpi()).arg("wait").run(),
        1,
        &words,
    );
    rmpirun().args(["-n", "1"]).arg(&without_pmi).run().succeeds().prints("alone");
}

#[test]
fn a_serial_tool_with_stubs_may_run_on_one_rank_or_after_a_program() {
    let without_pmi = build("tests/programs/own_mpi.c", &["-static", "-DNO_PMI"]);
    for text in [r#"[ $RMPI_RANK != 0 ] || "$OWN" linger; "$0" ok"#, r#""$0" ok; "$OWN" linger"#] {
        for mut job in on_one_node_and_two(text) {
            assert_eq!(places(job.env("OWN", &without_pmi).run().prints("alone")).len(), 3);
        }
    }
}

#[test]
fn shared_stubs_end_the_job_only_if_the_program_runs_on_them() {
    let folder = scratch();
    let cc = |source: &str, flags: &str| {
        let mut cc = command("cc");
        cc.arg(project_file(&format!("tests/programs/{source}.c"))).args(flags.split(' '));
        cc.current_dir(folder.path()).run().succeeds();
    };
    cc("other_mpi", "-shared -fPIC -o libmpiseq.so");
    cc("other_mpi", "-shared -fPIC -o libmpi.so.12 -Wl,-soname,libmpi.so.12");
    let run = |flags: &str, seconds: &str| {
        cc("stub_user", &format!("-Wl,--no-as-needed,-rpath,$ORIGIN {flags} -L. -lmpiseq"));
        script(2, &format!("./a.out {seconds}; true")).current_dir(folder.path()).run()
    };
    one_line(&run("-DCALLS_MPI", "600"), 1, &["libmpiseq.so) that cannot join the job"]);
    run("-UCALLS_MPI", "1").succeeds();
    run("-DCALLS_MPI libmpi.so.12", "1").succeeds();
}

#[test]
fn an_empty_ticket_detaches_another_mpi() {
    for outcome in scripted(r#""$0" ok; [ $RMPI_RANK != 0 ] || RMPI_TICKET= "$OWN""#) {
        assert_eq!(places(outcome.prints("alone")).len(), 3);
    }
    let outcome = wrapper(2, "RMPI_TICKET= env").run();
    assert!(
        !outcome
            .succeeds()
            .stdout
            .lines()
            .any(|line| line.starts_with("PMI_") || line.starts_with("OMPI_MCA_pml"))
    );
    let outcome = wrapper(2, "RMPI_TICKET= PMI_FD=3 OMPI_MCA_pml=ucx env").run();
    outcome.succeeds().prints("PMI_FD=3\n").prints("\nPMI_SIZE=2").prints("\nOMPI_MCA_pml=ucx");
}

#[test]
fn another_mpis_child_on_another_mpi_is_told_how_to_run_alone() {
    let remedy = "env -u PMI_FD -u PMI_RANK -u PMI_SIZE RMPI_TICKET=";
    let run = |child: &str| {
        rmpirun().args(["-n", "2"]).arg(own_mpi()).args(["run", child]).env("OWN", own_mpi()).run()
    };
    run(r#""$OWN""#).exits_with(1).says(remedy);
    run(&format!(r#"{remedy} "$OWN""#)).succeeds().prints("alone");
}

#[test]
fn open_mpis_own_launcher_is_not_stopped() {
    let outcome =
        rmpirun().args(["-n", "2", "bash", "-c", "exec -a /opt/bin/mpirun cat /proc/self/environ"]).run();
    assert!(!outcome.succeeds().prints("RMPI_TICKET=").stdout.contains("\0OMPI_MCA_pml"));
}

#[test]
fn open_mpi_is_given_a_component_that_it_lacks() {
    let outcome = wrapper(2, "echo $OMPI_MCA_pml").env("OMPI_MCA_pml", "ucx").run();
    assert_eq!(outcome.succeeds().sorted_lines(), ["rebuild_this_Open_MPI_program_with_rmpirun_cc"; 2]);
}

#[test]
fn a_program_that_is_sure_to_load_rmpi_inherits_nothing() {
    let outcome =
        rmpirun().args(["-n", "2"]).arg(program("fate")).args(["run", "env; ls -l /proc/self/fd"]).run();
    assert!(
        !["PMI_FD", "APPTAINERENV_", "memfd:"].iter().any(|word| outcome.succeeds().stdout.contains(word))
    );
}
