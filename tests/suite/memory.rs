//! The job's memory under the limits that sites and kernels set.

use crate::support::*;

/// Plays a scenario where no file may exceed 256 MiB.
fn in_small_file(ranks: usize, scenario: &str) -> Outcome {
    let mut limited = command("bash");
    limited.args(["-c", r#"ulimit -f 262144 && exec "$@""#, "bash", RMPIRUN, "-n", &ranks.to_string()]);
    limited.arg(program("memory")).arg(scenario).env("RMPI_COUNTERS", "1").run()
}

scenarios! {
    in_small_file;
    freed_windows_make_room_for_any_rank_and_any_size: windows [3];
    files_that_fail_to_open_leave_no_memory_taken: files [2];
    ended_children_leave_no_memory_taken: spawns [1];
}

#[test]
fn freed_communicators_leave_no_memory_taken() {
    let outcome = in_small_file(2, "communicators");
    assert!(outcome.counted("boards-joined") >= 400);
}

#[test]
fn freed_blocks_are_used_again_until_they_have_been_idle() {
    let outcome = job(2, "memory").arg("churn").env("RMPI_COUNTERS", "1").run();
    assert!(outcome.succeeds().counted("window-segments") < 40);
}

#[test]
fn blocks_and_regions_may_outnumber_the_kernels_mappings() {
    job(2, "memory").arg("many_blocks").run().succeeds();
}

#[test]
#[ignore = "needs user namespaces"]
fn memory_that_the_control_group_cannot_hold_is_refused() {
    // Few users may make a control group, so files that describe one cover the real ones.
    const SCRIPT: &str = r#"
        for point in $(awk '$3 ~ /^cgroup/ { print $2 }' /proc/self/mounts); do
            mount -t tmpfs tmpfs $point && cd $point || exit
            echo $((256 << 20)) >memory.max; echo 0 >memory.swap.max
            printf 'anon %d\nfile %d\nshmem 0\n' $((20 << 20)) $((230 << 20)) >memory.stat
        done
        [ -n "$point" ] && exec "$@""#;
    let confined = || {
        let mut command = command("env");
        command.args(["unshare", "-rm", "sh", "-c", SCRIPT, "sh"]);
        command
    };
    let play = |options: &[&str], scenario| {
        confined().args([RMPIRUN, "-n", "4"]).args(options).arg(program("memory")).arg(scenario).run()
    };
    play(&[], "control_group").succeeds();
    play(&[], "sparse").fails().says("the control group allows 256 MiB").says("--overcommit");
    play(&["--overcommit"], "sparse").succeeds();

    let others = |ranks, name, scenario| {
        confined().args([RMPIRUN, "-n", ranks]).arg(program(name)).arg(scenario).run()
    };
    let heap = others("2", "shmem/cases", "control_group");
    heap.succeeds().says("bytes more of symmetric heap: the control group allows 256 MiB");
    assert_eq!(heap.stderr.lines().count(), 1);
    others("1", "forks", "no_room").succeeds().says("no memory for a forked child's copy");
}
