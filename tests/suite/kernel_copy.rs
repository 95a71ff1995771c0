//! The kernel's copy under Yama, for which `tests/programs/yama.c` stands in.

use std::process::Command;

use crate::support::*;

/// Runs a job under a `ptrace_scope`, with all collectives tuned to take the single copy where they can.
fn under_yama(scope: &str, job: &mut Command) -> Outcome {
    let folder = scratch();
    let tuning = folder.path().join("tuning.toml");
    std::fs::write(&tuning, "version = 1\n[[rule]]\nhierarchy = \"flat\"\nalgorithm = \"single-copy\"\n")
        .unwrap();
    job.env("LD_PRELOAD", build("tests/programs/yama.c", &["-shared", "-fPIC"]));
    job.env("YAMA_SCOPE", scope).env("YAMA_FOLDER", folder.path());
    job.env("RMPI_TUNING", tuning).env("RMPI_COUNTERS", "1").run()
}

fn times(outcome: &Outcome, event: &str) -> usize {
    outcome.succeeds().stderr.matches(&format!("yama: {event}")).count()
}

fn collectives() -> Command {
    let mut job = job(3, "collectives");
    job.arg("20000");
    job
}

#[test]
fn each_rank_names_the_launcher_once_before_a_peer_tries() {
    let outcome = under_yama("1", &mut collectives());
    assert_eq!(
        ["names its parent", "names another", "refuses"].map(|event| times(&outcome, event)),
        [3, 0, 0]
    );
    assert_eq!(outcome.counted("single-copy") > 0, kernel_copies());

    let outcome = under_yama("1", job(2, "windows").arg("passive"));
    assert!(times(&outcome, "names its parent") > 0 && times(&outcome, "refuses") == 0);
    assert_eq!(outcome.counted("window-kernel") > 0, kernel_copies());
}

#[test]
fn a_process_that_was_refused_is_not_tried_again() {
    let outcome = under_yama("3", &mut collectives());
    assert!((1..=3 * 2).contains(&times(&outcome, "refuses")));
    assert_eq!(outcome.counted("single-copy"), 0);
}

#[test]
fn a_job_without_use_for_the_copy_admits_nobody() {
    assert_eq!(times(&under_yama("1", collectives().env("RMPI_NO_KERNEL_COPY", "1")), ""), 0);
    assert_eq!(times(&under_yama("1", job(2, "windows").arg("pool")), ""), 0);
}

/// Whether the real Yama, if there is one, lets a job's ranks reach each other.
pub fn kernel_copies() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().is_none_or(|scope| scope.trim() <= "1")
}
