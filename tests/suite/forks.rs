//! A rank that forks.

use crate::support::*;

fn play(ranks: usize, scenario: &str) -> Outcome {
    let folder = scratch();
    job(ranks, "forks").arg(scenario).current_dir(&folder).run()
}

scenarios! {
    play;
    a_child_has_its_own_copy_of_blocks_and_shares_allocated_windows: snapshot [1, 2];
    a_freed_window_is_not_reused_until_the_child_has_gone: freed_windows [1, 2];
    a_fork_survives_more_blocks_than_mappings: many_blocks [1];
    a_fork_copies_only_touched_pages_and_system_none: cost [1];
    a_childs_exit_handlers_leave_its_parent_alone: exit_handlers [1, 3];
    a_thread_may_allocate_during_a_fork: threads [1];
    a_child_has_its_copy_after_all_descriptors_were_closed: closed [1];
}
