//! Point-to-point messages between nodes: each rank is on a virtual node of its own.

use std::process::Command;

use crate::support::{Outcome, Run, job, scenarios, scratch};

fn apart(ranks: usize, program: &str, scenario: &str) -> Command {
    let mut job = job(ranks, &format!("messages/{program}"));
    job.arg(scenario).env("RMPI_VIRTUAL_NODES", ranks.to_string()).env("RMPI_COUNTERS", "1");
    job
}

fn play(ranks: usize, program: &str, scenario: &str) -> Outcome {
    apart(ranks, program, scenario).run()
}

scenarios! {
    play;
    order_and_wildcards_follow_the_model: matching model [3];
    a_matched_probe_hides_its_message_from_other_receives: matching probes [2];
    truncation_writes_nothing_past_the_buffer: protocols truncation [2];
    short_sends_return_while_the_target_is_outside_mpi: flow buffering [2];
    sleeping_ranks_are_woken: flow waking [2];
    an_unmatched_synchronous_send_is_cancelled: requests cancelling_sends [2];
    unmatched_sends_are_cancelled_while_their_receiver_is_outside_mpi: cancel unmatched [2];
    a_matched_send_that_is_cancelled_completes_alone_and_arrives: cancel matched [2];
    a_send_is_either_cancelled_or_received: cancel racing [2];
    freeing_and_finalizing_deliver_buffered_sends: buffered leaving [2];
    threads_exchange_on_shared_and_on_own_communicators: threads exchanges [2];
}

#[test]
fn sizes_around_each_protocol_switch_arrive_whole_and_long_ones_are_read() {
    assert!(play(2, "protocols", "sizes").counted("fetches") > 0);
}

#[test]
fn a_flood_is_held_back_in_order_and_never_fills_the_receive_buffers() {
    assert_eq!(play(4, "flow", "flood").counted("receives-exhausted"), 0);
}

#[test]
fn a_burst_and_a_long_message_arrive_while_their_sender_is_outside_mpi() {
    let folder = scratch();
    apart(2, "flow", "unattended").env("ARRIVED", folder.path().join("arrived")).run().succeeds();
}

#[test]
fn a_read_that_the_provider_drops_ends_the_job_though_the_peer_answers() {
    let outcome = apart(2, "protocols", "unreadable").env("RMPI_LINK_TIMEOUT", "2").run();
    outcome.fails().says("cannot reach rank");
}
