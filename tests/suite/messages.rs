//! Point-to-point messages and requests, as C programs see them.

use crate::support::{Outcome, Run, Running, command, job, program, scenarios, scratch};

fn play(ranks: usize, program: &str, scenario: &str) -> Outcome {
    job(ranks, &format!("messages/{program}")).arg(scenario).run()
}

scenarios! {
    play;
    order_and_wildcards_follow_the_model: matching model [1, 4];
    deep_backlogs_of_messages_and_of_receives_drain: matching backlog [2];
    a_matched_probe_hides_its_message_from_other_receives: matching probes [2];
    the_null_process_answers_at_once: matching null_process [1];

    sizes_around_each_protocol_switch_arrive_whole: protocols sizes [1, 2];
    truncation_writes_nothing_past_the_buffer: protocols truncation [1, 2];
    a_synchronous_send_waits_for_its_receive: protocols synchronous [2];
    every_form_of_sendrecv_shifts_a_ring: protocols shifts [1, 3];
    long_messages_that_cross_arrive_whole: protocols exchanges [2, 3];
    a_message_over_2_gib_arrives_whole: protocols huge [2];

    short_sends_return_while_the_target_is_outside_mpi: flow buffering [2];
    both_sides_may_send_before_they_receive: flow head_to_head [2];
    a_flood_is_held_back_in_order_with_flat_memory: flow flood [4];
    no_message_hides_behind_those_past_the_budget: flow overtaking [2];
    sleeping_ranks_are_woken: flow waking [2];

    ranks_that_all_talk_stay_within_their_budgets: footprint bounded [160];
    a_pair_keeps_a_few_pages: footprint pairs [48];
    idle_rings_and_chunks_are_given_back: footprint idle [2, 4];
    what_late_receivers_have_cost_is_given_back: footprint late [16];
    a_burst_leaves_at_once_in_a_wide_job: footprint burst [40];
    receivers_outside_mpi_hold_up_no_other: footprint crowded_out [200];

    unmatched_sends_are_cancelled_while_their_receiver_is_outside_mpi: cancel unmatched [2];
    a_matched_send_that_is_cancelled_completes_alone_and_arrives: cancel matched [2];
    a_send_is_either_cancelled_or_received: cancel racing [2];

    wait_test_and_get_status_agree_on_what_is_complete: requests families [1];
    failures_reach_their_status_and_their_communicators_handler: requests failures [1];
    persistent_requests_restart_in_every_mode: requests persistent [1];
    only_an_unmatched_receive_is_cancelled: requests cancelling [1];
    an_unmatched_synchronous_send_is_cancelled: requests cancelling_sends [1, 2];
    a_freed_send_is_still_delivered: requests freeing [1];
    generalized_requests_call_back_in_order: requests generalized [1];
    bad_arguments_and_stale_handles_give_their_class: requests bad_input [1];

    an_attached_buffer_holds_what_fits_and_is_reused: buffered space [1];
    a_flush_waits_for_earlier_sends_only: buffered flushing [1];
    the_innermost_attached_buffer_is_used: buffered owners [1];
    freeing_and_finalizing_deliver_buffered_sends: buffered leaving [2];

    the_two_sides_may_partition_differently: partitioned cuts [2];
    a_partition_arrives_before_the_rest_is_ready: partitioned arrival [2];
    partitioned_requests_pair_in_the_order_of_their_creation: partitioned pairing [2];
    an_empty_partition_waits_for_its_sender: partitioned empty [2];
    bad_partitions_give_their_class: partitioned bad_input [2];

    threads_exchange_on_shared_and_on_own_communicators: threads exchanges [1, 2];
    each_message_is_claimed_by_one_thread: threads claims [2];
    a_thread_wakes_others_of_its_process: threads waking [1];
    threads_work_on_partitions_of_one_request: threads partitions [2];
}

#[test]
fn messages_in_both_directions_trade_their_chunks() {
    for (ranks, scenario) in
        [1, 2, 5].into_iter().flat_map(|ranks| [(ranks, "rallies"), (ranks, "short_rallies")])
    {
        let outcome = job(ranks, "messages/protocols").arg(scenario).env("RMPI_COUNTERS", "1").run();
        assert!(outcome.counted("traded") > 100 * ranks as u64);
    }
}

#[test]
fn the_buffering_budget_grows_where_nothing_else_blocks_the_job_and_that_is_said_once() {
    let folder = scratch();
    let mut jobs = [(3, "ring"), (2, "ring"), (2, "polling"), (3, "bystander"), (4, "chatter")].map(
        |(ranks, scenario)| {
            let mut job = job(ranks, "messages/unsafe");
            job.arg(scenario).env("THROUGH", folder.path().join(scenario));
            job
        },
    );
    jobs[1].env("RMPI_VIRTUAL_NODES", "2");
    let mut alone = command(program("messages/unsafe"));
    alone.arg("ring");
    let running: Vec<_> = jobs.into_iter().chain([alone]).map(|mut job| job.start()).collect();
    for outcome in running.into_iter().map(Running::finish) {
        assert_eq!(outcome.succeeds().says("--buffer-budget").stderr.lines().count(), 1);
    }
}

#[test]
fn the_budget_stays_while_the_receiver_waits_for_a_rank_that_computes() {
    assert_eq!(play(3, "unsafe", "held_back").succeeds().stderr, "");
}

#[test]
fn a_bad_rank_ends_the_job_naming_the_call_and_the_argument() {
    play(1, "requests", "fatal_rank").fails().says("MPI_Send").says("dest").says("rank 0");
}

#[test]
fn truncation_ends_the_job_naming_both_lengths() {
    play(2, "protocols", "fatal_truncation").fails().says("MPI_Wait").says("12").says("8").says("rank 1");
}

#[test]
fn a_probe_sees_past_a_backlog_and_waitany_takes_each_of_many_once() {
    job(2, "long_lists").run().succeeds();
}

#[test]
fn every_call_that_programs_poll_gives_way_to_a_rank_on_the_same_cpu() {
    job(2, "polling").run().succeeds();
}

#[test]
fn tens_of_thousands_of_each_kind_of_object_can_be_alive_at_once() {
    let objects = crate::support::build("bench/objects.c", &[]);
    crate::support::rmpirun()
        .args(["-n", "2"])
        .arg(objects)
        .arg("20000")
        .run()
        .succeeds()
        .prints("partitions");
}
