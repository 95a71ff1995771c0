//! Files, as C programs see them.

use std::fs;
use std::process::Command;

use crate::support::{Outcome, RMPIRUN, Run, command, job, program, scenarios, scratch};

/// Runs a command in an empty folder, which it must leave empty.
fn in_a_folder(command: &mut Command) -> Outcome {
    let folder = scratch();
    let outcome = command.current_dir(&folder).run();
    if outcome.status.success() {
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{command:?} left a file");
    }
    outcome
}

fn play(ranks: usize, program: &str, scenario: &str) -> Outcome {
    in_a_folder(job(ranks, &format!("files/{program}")).arg(scenario).env("RMPI_COUNTERS", "1"))
}

scenarios! {
    play;
    random_views_in_every_form_follow_the_model: views model [1, 3];
    merged_writes_keep_what_others_put_in_the_gaps: views gaps [3];
    vast_views_cost_neither_memory_nor_rounds: views vast [2];
    tiles_may_interleave: views columns [2];
    atomic_accesses_never_mix: views atomic [3];

    nonblocking_transfers_go_on_outside_mpi_and_keep_their_order: calls background [1, 3];
    the_shared_pointer_gives_each_etype_out_once: calls shared [1, 3];
    external32_is_big_endian_and_scales_the_view: calls external32 [1, 2];
    a_program_defines_its_own_representation: calls representation [2];
    prefixes_are_dropped_and_hints_are_reported: calls names_and_hints [2];
    threads_use_their_own_files_and_share_one: calls threads [2];
    a_file_may_span_a_job_and_one_that_it_spawned: calls two_jobs [1];

    a_failed_open_gives_its_class_on_every_rank: failures opens [2];
    bad_arguments_give_their_class: failures arguments [2];
    a_full_device_fails_every_form_on_every_rank: failures full_device [1, 3];
    a_file_that_is_cut_during_a_write_raises_no_signal: failures truncated [2];
    the_size_limit_is_an_error_and_no_signal: failures size_limit [1, 2];
    errors_reach_the_handler_of_their_file: failures handlers [1];
}

// In the next two, four ranks write and read 32,768 pieces each.

#[test]
fn interleaved_collectives_take_one_system_call_for_each_aggregator() {
    let outcome = play(4, "views", "pieces_together");
    assert_eq!(["file-writes", "file-reads", "file-exchanges"].map(|name| outcome.counted(name)), [4, 4, 8]);
}

#[test]
fn a_strided_access_alone_merges_its_pieces() {
    let outcome = play(4, "views", "pieces_alone");
    assert_eq!(["file-writes", "file-reads"].map(|name| outcome.counted(name)), [4 * (1 + 32), 4 * 4]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_disk_that_fills_up_fails_the_write() {
    let script = r#"mount -t tmpfs -o size=256k none "$PWD" && cd "$PWD" && exec "$@""#;
    let mut command = command("unshare");
    command.args(["-rm", "sh", "-c", script, "sh", RMPIRUN, "-n", "2"]).arg(program("files/failures"));
    in_a_folder(command.arg("full_disk")).succeeds();
}

#[test]
fn an_aggregators_failure_ends_the_job_naming_the_file_and_the_cause() {
    play(2, "failures", "fatal")
        .fails()
        .says("rank 1 (")
        .says(r#"MPI_File_write_all: no space left: on rank 0 of the file: cannot write "/dev/full""#);
}

#[test]
fn ranks_on_several_nodes_share_a_file_and_its_pointer() {
    for (program, scenario) in [("calls", "shared"), ("views", "atomic"), ("views", "pieces_together")] {
        let mut job = job(if scenario == "pieces_together" { 4 } else { 3 }, &format!("files/{program}"));
        in_a_folder(job.arg(scenario).env("RMPI_VIRTUAL_NODES", "2")).succeeds();
    }
}

#[test]
fn ranks_stay_in_step_when_only_some_take_a_step_in_one_round() {
    let folder = scratch();
    let rules = [("allgather", "min_bytes = 9\nradix = 4")]
        .into_iter()
        .chain(["alltoall", "allreduce"].map(|name| (name, "algorithm = \"messages\"")))
        .map(|(name, choice)| format!("[[rule]]\ncollective = \"{name}\"\n{choice}\n"));
    let tuning = folder.path().join("tuning.toml");
    fs::write(&tuning, format!("version = 1\n{}", String::from_iter(rules))).unwrap();
    in_a_folder(job(3, "files/views").arg("reopened").env("RMPI_TUNING", tuning)).succeeds();
}

/// Plays a scenario of a program that imitates the clients of a network file system.
fn on_clients(scenario: &str, variables: &[(&str, &str)]) {
    in_a_folder(job(2, "files/clients").arg(scenario).envs(variables.iter().copied())).succeeds();
}

const NFS: (&str, &str) = ("MAGIC", "6969");
const FUSE: (&str, &str) = ("MAGIC", "65735546");
const TWO_NODES: (&str, &str) = ("RMPI_VIRTUAL_NODES", "2");

#[test]
fn clients_that_write_back_whole_pages_do_not_undo_each_others_writes() {
    on_clients("disjoint", &[NFS]);
    for system in [NFS, FUSE, ("MAGIC", "fe534d42")] {
        on_clients("disjoint", &[system, TWO_NODES, ("NOLOCK", "1")]);
    }
}

#[test]
fn writes_stay_cached_where_no_other_client_can_suffer() {
    const LUSTRE: (&str, &str) = ("MAGIC", "bd00bd0");
    on_clients("cached", &[NFS, ("UNIQUE", "1")]);
    on_clients("cached", &[FUSE]);
    on_clients("cached", &[LUSTRE, TWO_NODES]);
}

#[test]
fn atomic_mode_is_refused_where_locks_do_not_reach_other_nodes() {
    on_clients("atomic", &[NFS, TWO_NODES]);
    on_clients("atomic", &[NFS, TWO_NODES, ("NOLOCK", "1")]);
}
