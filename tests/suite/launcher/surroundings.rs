//! Jobs in containers, behind wrappers, and beside each other.

use super::{shell, wrapper};
use crate::support::{Outcome, RMPIRUN, Run, Running, command, job, program, rmpirun};

#[track_caller]
fn soaked_in_silence(outcome: &Outcome) {
    assert_eq!(outcome.succeeds().prints("steps").stderr, "");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_stock_container_needs_no_flag_and_gets_no_warning() {
    let confine = "mount -t tmpfs -o size=4k none /dev/shm && mount -o remount,bind,ro / && exec \"$@\"";
    let contained = || {
        let mut command = command("unshare");
        command.args(["-rmn", "sh", "-c", confine, "sh", "env", "-i"]);
        command.arg(program("confined")).arg(RMPIRUN);
        command
    };
    soaked_in_silence(&contained().args(["-n", "4"]).arg(program("soak")).args(["1", "0"]).run());
    assert_eq!(contained().args(["smoke-test", "-n", "3"]).run().succeeds().stderr, "");
}

#[test]
fn a_limit_on_file_sizes_that_is_too_low_is_named() {
    let limited = |blocks| shell(r#"ulimit -f $2; "$0" -n 2 "$1" ok"#).arg(program("fate")).arg(blocks).run();
    limited("0").fails().says("`ulimit -f`");
    limited("1000").exits_with(127).says("`ulimit -f` is lower than the size of a library");
    assert_eq!(limited("1000000").succeeds().stderr, "");
}

#[test]
fn jobs_that_run_at_once_do_not_meet() {
    let jobs: Vec<_> = (0..6).map(|seed| job(3, "soak").args([&seed.to_string(), "0"]).start()).collect();
    jobs.into_iter().map(Running::finish).for_each(|outcome| soaked_in_silence(&outcome));
}

#[test]
fn a_wrapper_may_start_the_rank_as_its_grandchild() {
    let outcome = wrapper(2, r#"timeout 100 setsid --wait sh -c '"$0" ok; true' "$0""#).run();
    outcome.succeeds().prints("rank 0 of 2").prints("rank 1 of 2");
    rmpirun().args(["-n", "2", "nice"]).arg(program("fate")).arg("ok").run().succeeds().prints("rank 1 of 2");
}

#[test]
fn traded_chunks_leave_room_under_a_limit_on_file_size() {
    // 512 MiB, which the chunks of all pairs would fill.
    let mut job = shell(r#"ulimit -f 524288; "$0" -n 32 "$1" all_pairs"#);
    assert!(job.arg(program("messages/protocols")).env("RMPI_COUNTERS", "1").run().counted("traded") > 0);
}
