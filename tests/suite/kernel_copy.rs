//! The kernel's copy under Yama, for which `tests/programs/yama.c` stands in.

use std::process::Command;

use crate::support::*;

/// Runs a job under a `ptrace_scope`.
fn under_yama(scope: &str, job: &mut Command) -> Outcome {
    let folder = scratch();
    job.env("LD_PRELOAD", build("tests/programs/yama.c", &["-shared", "-fPIC"]));
    job.env("YAMA_SCOPE", scope).env("YAMA_FOLDER", folder.path()).env("RMPI_COUNTERS", "1").run()
}

fn times(outcome: &Outcome, event: &str) -> usize {
    outcome.succeeds().stderr.matches(&format!("yama: {event}")).count()
}

/// Runs collectives that are tuned to take the single copy, on three ranks that map no buffer.
fn collectives(scope: &str, no_kernel_copy: &str) -> Outcome {
    let folder = scratch();
    let (tuning, rule) = (folder.path().join("tuning.toml"), "hierarchy = 'flat'\nalgorithm = 'single-copy'");
    std::fs::write(&tuning, format!("version = 1\n[[rule]]\n{rule}\n")).unwrap();
    let mut job = job(3, "collectives");
    job.env("RMPI_HOT_BUFFERS", "0");
    under_yama(scope, job.arg("20000").env("RMPI_TUNING", tuning).env("RMPI_NO_KERNEL_COPY", no_kernel_copy))
}

#[test]
fn each_rank_names_the_launcher_once_before_a_peer_tries() {
    let outcome = collectives("1", "0");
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
    let outcome = collectives("3", "0");
    assert!((1..=3 * 2).contains(&times(&outcome, "refuses")));
    assert_eq!(outcome.counted("single-copy"), 0);
}

#[test]
fn a_job_without_use_for_the_copy_admits_nobody() {
    assert_eq!(times(&collectives("1", "1"), ""), 0);
    assert_eq!(times(&under_yama("1", job(2, "windows").arg("pool")), ""), 0);
}

/// Whether the real Yama, if there is one, lets a job's ranks reach each other.
pub fn kernel_copies() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().is_none_or(|scope| scope.trim() <= "1")
}
