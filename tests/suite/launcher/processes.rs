//! Spawning, ports and names: within one launcher, between two, and without any.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{all_die, heeding_signals, one_line, read_pids, read_until, send};
use crate::support::{RMPIRUN, Run, Running, command, job, program, rmpirun};

fn scenario(ranks: usize, words: &[&str]) -> Command {
    let mut command = job(ranks, "processes");
    command.args(words);
    heeding_signals(command)
}

/// The same without a launcher.
fn alone(words: &[&str]) -> Command {
    let mut command = command(program("processes"));
    command.args(words);
    command
}

/// A service name that no other test, and no other run of the tests, uses.
fn service() -> String {
    format!("{} {}", std::process::id(), std::thread::current().name().unwrap())
}

fn serving(mut server: Command) -> Running {
    let mut server = server.start();
    read_until(&mut server, "published\n");
    server
}

#[test]
fn parents_and_children_share_messages_and_collectives() {
    let mut command = rmpirun();
    command.args(["-n", "2", "-usize", "9", "--label", "--topology", "pack:2 core:2", "--bind-to", "core"]);
    let outcome = command.arg(program("processes")).arg("family").run();
    let children = (0..3).map(|rank| format!("[1.{rank}] child {rank} of 3 sees 2 in a universe of 9"));
    let parents = (0..2).map(|rank| format!("[{rank}] parent {rank} of 2 sees 3 in a universe of 9"));
    let mut expected: Vec<_> = children.chain(parents).collect();
    expected.sort();
    assert_eq!(outcome.succeeds().sorted_lines(), expected);
}

#[test]
fn hints_shape_each_spawned_program() {
    let outcome =
        rmpirun().args(["-n", "2", "-x", "GIVEN=kept"]).arg(program("processes")).arg("hints").run();
    let expected = ["0 app 0 /usr - kept 0", "1 app 0 /usr - kept 0", "2 app 7 / a b kept 100000"];
    assert_eq!(outcome.succeeds().sorted_lines(), expected);
}

#[test]
fn a_spawn_that_fails_is_an_error_for_all_parents_and_nothing_more() {
    assert_eq!(scenario(2, &["refusals"]).run().succeeds().stderr, "");
}

#[test]
fn jobs_that_never_connected_meet_through_others() {
    scenario(2, &["cousins"]).run().succeeds();
}

#[test]
fn ended_jobs_cost_no_descriptors_or_mappings() {
    scenario(1, &["many", "60"]).run().succeeds();
}

#[test]
fn a_disconnect_completes_freed_requests_that_have_a_partner() {
    scenario(1, &["unobserved"]).run().succeeds();
}

#[test]
fn persistent_requests_keep_an_ended_job_in_reach() {
    scenario(1, &["outlived"]).run().succeeds();
}

#[test]
fn freeing_the_last_window_or_file_disconnects() {
    for job in ["window", "file"].map(|link| scenario(1, &["last-link", link]).start()) {
        job.finish().exits_with(5).prints("the parent lives");
    }
}

#[test]
fn a_spawned_program_that_never_joins_is_pointed_out() {
    let outcome = scenario(1, &["no-init"]).env("RMPI_STALL_WARNING", "0.1").env("RMPI_TIMEOUT", "2").run();
    outcome.exits_with(124).says("spawned job 1 (sleep) still wait for all its ranks to call MPI_Init");
}

#[test]
fn names_are_limited_only_by_the_hard_limit_on_descriptors() {
    let limited = r#"ulimit -Sn 850 && ulimit -Hn 1000 && exec "$0" -n 1 "$1" many-names"#;
    command("sh").args(["-c", limited, RMPIRUN]).arg(program("processes")).run().succeeds();
}

#[test]
fn threads_spawn_at_the_same_time() {
    scenario(1, &["threads"]).run().succeeds();
}

#[test]
fn a_child_that_dies_ends_its_parents() {
    let outcome = scenario(2, &["fate", "child-dies"]).run();
    outcome.exits_with(137).says("rank 0 of spawned job 1 (").says("died of SIGKILL; stopped the other one");
    outcome.says("rmpirun: stopped the job: it is connected to a job that has failed (");
}

#[test]
fn a_parent_that_waits_for_a_finalized_child_is_deadlocked() {
    scenario(1, &["fate", "child-leaves"]).run().exits_with(1).says("deadlock").says("MPI_Recv");
}

#[test]
fn a_disconnected_child_fails_alone_but_shows_in_the_status() {
    let outcome = scenario(1, &["fate", "stranger-aborts"]).run();
    outcome
        .exits_with(5)
        .prints("the parent lives")
        .says("aborted with code 5")
        .says("spawned job 1 has failed");
}

#[test]
fn a_failure_of_the_first_job_ends_all_others() {
    let mut job = scenario(1, &["fate", "parent-aborts"]).start();
    let children = read_pids(&mut job, 2);
    one_line(&job.finish(), 7, &["rank 0 (", "aborted with code 7"]);
    all_die(&children);
}

#[test]
fn the_launcher_waits_for_children_that_outlive_their_parents() {
    assert_eq!(scenario(1, &["fate", "child-is-late"]).run().succeeds().stdout, "late\nlate\n");
}

#[test]
fn signals_to_the_launcher_reach_spawned_jobs() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut job = scenario(1, &["fate", "stay"]).start();
        let pids = read_pids(&mut job, 3);
        send(&job, signal);
        let outcome = job.finish();
        if signal == Signal::SIGTERM {
            one_line(&outcome, 143, &["the job was ended by SIGTERM"]);
        }
        all_die(&pids);
    }
}

#[test]
fn jobs_of_two_launchers_meet_by_name_and_the_name_ends_with_its_job() {
    let server = serving(scenario(2, &["server", &service(), "part"]));
    // The two jobs would choose differently among the collectives.
    let mut client = scenario(3, &["client", &service(), "part"]);
    client.env("RMPI_TOPOLOGY", "pack:2 core:2").env("RMPI_BIND_TO", "core").env("RMPI_BANKS", "0");
    client.run().succeeds().prints("met 2\nmet 2\n");
    server.finish().succeeds().prints("met 3\nmet 3\n");
    client.run().fails().says("no running job of this user has published");
}

#[test]
fn a_name_that_two_other_launchers_have_is_not_guessed() {
    let _servers = [(); 2].map(|()| serving(scenario(1, &["server", &service(), "part"])));
    scenario(1, &["client", &service(), "part"]).run().fails().says("2 other launchers have each published");
}

#[test]
fn a_job_ends_when_its_partner_under_another_launcher_dies() {
    for words in ["a job that has failed", "a job whose launcher has died"] {
        let mut server = serving(scenario(1, &["server", &service(), "stay"]));
        let mut client = scenario(1, &["client", &service(), "stay"]).start();
        let (waiting, rank) = (read_pids(&mut server, 1), read_pids(&mut client, 1)[0]);
        let victim = if words.contains("launcher") { client.child.id() as i32 } else { rank };
        kill(Pid::from_raw(victim), Signal::SIGKILL).unwrap();
        one_line(&server.finish(), 1, &["stopped the job: it is connected to", words]);
        client.finish().fails();
        all_die(&waiting);
    }
}

#[test]
fn wrong_ports_and_names_give_errors_that_say_why() {
    scenario(2, &["bad-ports"]).run().succeeds();
}

#[test]
fn two_jobs_join_over_a_socket_and_leave_it_empty() {
    let ends = <[_; 2]>::from(UnixStream::pair().unwrap());
    let jobs = ends.map(|end| {
        let mut limited = command("timeout");
        limited.args(["120", RMPIRUN, "-n", "1"]).arg(program("processes")).arg("join");
        limited.stdin(OwnedFd::from(end)).spawn().unwrap()
    });
    assert_eq!(jobs.map(|mut job| job.wait().unwrap().code()), [Some(0); 2]);
}

#[test]
fn a_program_that_was_started_alone_spawns_and_serves() {
    alone(&["family"]).run().succeeds().prints("child 2 of 3 sees 1").prints("parent 0 of 1 sees 3");
    assert_eq!(alone(&["fate", "child-is-late"]).run().succeeds().stdout, "late\nlate\n");
    let server = serving(alone(&["server", &service(), "part"]));
    alone(&["client", &service(), "part"]).run().succeeds();
    server.finish().succeeds();
}

#[test]
fn a_program_that_was_started_alone_and_its_children_end_together() {
    alone(&["fate", "child-dies"]).run().fails().says("died of SIGKILL").says("stopped the job");
    // The launcher's end races the program's own.
    for _ in 0..20 {
        one_line(&alone(&["fate", "parent-aborts"]).run(), 7, &["aborted with code 7"]);
    }
    let mut parent = alone(&["fate", "stay"]).start();
    let pids = read_pids(&mut parent, 3);
    send(&parent, Signal::SIGKILL);
    assert_eq!(parent.finish().stderr, "");
    all_die(&pids);
}

#[test]
fn a_spawned_job_is_smaller_than_its_universe() {
    let mut command = scenario(1, &["family"]);
    command.env("RMPI_TOPOLOGY", "core:2").run().succeeds().prints("child 0 of 3 sees 1 in a universe of 4");
}
