//! Hot buffers: each way in which a program might tell that its memory has been moved.

use std::process::Command;

use crate::support::*;

/// The scenarios that any allocator can run.
const HAZARDS: [&str; 7] = ["kinds", "forks", "frees", "advice", "protection", "neighbors", "windows"];

fn at_first_use(mut job: Command) -> Command {
    job.env("RMPI_HOT_AFTER", "1").env("RMPI_COUNTERS", "1");
    job
}

fn play(ranks: usize, scenario: &str) -> Outcome {
    at_first_use(job(ranks, "hot_buffers")).arg(scenario).run()
}

scenarios! {
    play;
    blocks_and_variables_move_but_stacks_and_mappings_do_not: kinds [2];
    a_child_has_its_own_copy_however_it_is_forked: forks [2];
    a_child_sees_one_moment_of_what_another_thread_stores: threaded_forks [2];
    a_child_on_a_new_stack_has_its_own_copy_too: clones [2];
    freeing_and_growing_keep_the_contents_and_leave_nothing_behind: frees [2];
    a_free_that_is_not_seen_does_no_harm: unseen_frees [2];
    advice_has_its_usual_effect: advice [2];
    protections_last_and_are_inherited: protection [2];
    nothing_moves_that_may_be_bound_locked_or_pinned: placement [2];
    no_store_of_another_thread_is_lost: neighbors [2];
    a_window_is_whole_across_the_ends_of_its_mapped_pages: windows [2];
    openshmem_can_start_after_variables_have_moved: late_shmem [2];
    a_block_outlasts_the_jobs_descriptors: closed [2];
    a_coroutine_can_fork_where_its_array_was_moved: coroutines [2];
    a_sparse_mapping_is_not_searched: sparse [2];
    a_limit_on_files_can_be_set_afterwards: late_file_limit [2];
}

#[test]
fn the_same_holds_for_blocks_within_the_heap() {
    for scenario in
        ["kinds", "forks", "frees", "unseen_frees", "advice", "protection", "windows", "two_blocks"]
    {
        let mut job = at_first_use(job(2, "hot_buffers"));
        assert!(job.arg(scenario).env("MALLOC_MMAP_THRESHOLD_", "33000000").run().counted("hot-moves") > 0);
    }
}

#[test]
fn a_buffer_moves_once_that_pays_and_a_persistent_one_at_once() {
    for scenario in ["waiting", "persistent"] {
        job(2, "hot_buffers").arg(scenario).env("RMPI_HOT_AFTER", "5").run().succeeds();
    }
}

#[test]
fn the_total_is_bounded_and_counted() {
    let outcome = at_first_use(job(2, "hot_buffers")).arg("limit").env("RMPI_HOT_BUFFERS", "7M").run();
    assert_eq!(["hot-moves", "hot-releases", "hot-refusals"].map(|name| outcome.counted(name)), [6, 6, 2]);
    assert_eq!(outcome.counted("hot-bytes").div_ceil(1 << 20), 6 * 3);
}

/// Runs the hazards in a job in which nothing may move.
fn stays_unmoved(scenarios: &[&str], job: impl Fn() -> Command) {
    for scenario in scenarios {
        assert_eq!(
            at_first_use(job()).args([scenario, "unmoved"]).run().counted("hot-moves"),
            0,
            "{scenario}"
        );
    }
}

fn launch(words: &[&str], program: std::path::PathBuf) -> Command {
    let mut job = rmpirun();
    job.args(["-n", "2"]).args(words).arg(program);
    job
}

#[test]
fn nothing_moves_if_that_is_turned_off_or_limits_leave_no_room() {
    let limited = |limit| ["sh", "-c", limit, "sh"];
    stays_unmoved(&HAZARDS, || launch(&["--hot-buffers", "0"], program("hot_buffers")));
    stays_unmoved(&["frees"], || launch(&limited("ulimit -f 4000000; exec \"$@\""), program("hot_buffers")));
    stays_unmoved(&["frees"], || launch(&limited("ulimit -v 4000000; exec \"$@\""), program("hot_buffers")));
}

#[test]
fn nothing_moves_under_another_allocator() {
    for allocator in ["libjemalloc.so.2", "libmimalloc.so.2"] {
        let preload = format!("LD_PRELOAD={allocator}");
        stays_unmoved(&HAZARDS, || launch(&["env", &preload], program("hot_buffers")));
    }
}

#[test]
fn nothing_moves_under_a_sanitizer_or_valgrind() {
    let sanitized = build("tests/programs/hot_buffers.c", &["-fsanitize=address"]);
    stays_unmoved(&["frees", "windows"], || launch(&[], sanitized.clone()));
    stays_unmoved(&["forks"], || launch(&["valgrind", "-q", "--error-exitcode=9"], program("hot_buffers")));
}
