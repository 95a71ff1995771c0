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
fn blocks_and_regions_may_outnumber_the_kernels_mappings() {
    job(2, "memory").arg("many_blocks").run().succeeds();
}
