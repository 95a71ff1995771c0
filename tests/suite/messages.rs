//! Point-to-point messages and requests, as C programs see them.

use crate::support::{Outcome, Run, job, scenarios};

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
fn a_bad_rank_ends_the_job_naming_the_call_and_the_argument() {
    play(1, "requests", "fatal_rank").fails().says("MPI_Send").says("dest").says("rank 0");
}

#[test]
fn truncation_ends_the_job_naming_both_lengths() {
    play(2, "protocols", "fatal_truncation").fails().says("MPI_Wait").says("12").says("8").says("rank 1");
}
