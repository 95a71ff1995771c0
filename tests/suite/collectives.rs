//! Collectives: their results in every form, the paths that they take, and what they refuse.

use std::process::Command;

use crate::support::*;

/// Counts of ints: none, within a slot, within a bank, and several fragments.
const COUNTS: [&str; 4] = ["0", "3", "700", "20000"];

/// A job whose ranks are mapped round-robin to the sockets of a pretended machine.
fn on_two_sockets(ranks: usize, name: &str) -> Command {
    let mut job = job(ranks, name);
    job.env("RMPI_TOPOLOGY", "pack:2 l3:2 core:3 pu:1")
        .env("RMPI_BIND_TO", "core")
        .env("RMPI_MAP_BY", "package");
    job
}

/// Runs a job with one tuning for all collectives, and with counters.
fn tuned(job: &mut Command, hierarchy: &str, algorithm: &str, radix: usize, fragment: usize) -> Outcome {
    let folder = scratch();
    let file = folder.path().join("tuning.toml");
    let rule = format!(
        "hierarchy = {hierarchy:?}\nalgorithm = {algorithm:?}\nradix = {radix}\nfragment = {fragment}"
    );
    std::fs::write(&file, format!("version = 1\n[[rule]]\n{rule}\n")).unwrap();
    job.env("RMPI_TUNING", file).env("RMPI_COUNTERS", "1").run()
}

fn case(ranks: usize, name: &str) -> Command {
    let mut job = job(ranks, "collectives_cases");
    job.arg(name);
    job
}

#[test]
fn every_collective_gives_its_result_in_every_form() {
    for ranks in [1, 2, 3, 6] {
        job(ranks, "collectives").args(COUNTS).run().succeeds();
    }
}

#[test]
fn a_latecomer_holds_up_nobody_once_it_has_started_its_collectives() {
    case(2, "overlap").run().succeeds();
}

#[test]
fn a_team_wider_than_any_subgroup_works() {
    job(67, "collectives").arg("2").run().succeeds();
}

#[test]
fn two_sockets_take_the_hierarchical_path() {
    let outcome = on_two_sockets(11, "collectives").args(&COUNTS[..3]).env("RMPI_COUNTERS", "1").run();
    assert!(outcome.counted("hierarchical") > outcome.counted("flat"));
    assert!(outcome.counted("on-boards") > 0 && outcome.counted("sliced") > 0);
}

#[test]
fn short_fragments_pipeline_through_narrow_subgroups() {
    for algorithm in ["direct", "sliced", "messages"] {
        let outcome = tuned(on_two_sockets(7, "collectives").args(["5", "100"]), "full", algorithm, 2, 256);
        assert_eq!(outcome.counted("flat"), 0);
        assert_eq!(outcome.counted("on-boards") == 0, algorithm == "messages");
    }
}

#[test]
fn short_calls_on_one_subgroup_take_one_round() {
    for ranks in [2, 5] {
        let outcome = job(ranks, "collectives").args(&COUNTS[..2]).env("RMPI_COUNTERS", "1").run();
        assert!((1..outcome.counted("flat")).contains(&outcome.counted("one-round")));
    }
}

#[test]
fn ranks_that_take_different_ways_through_one_call_agree() {
    for ranks in [2, 3, 5] {
        job(ranks, "mixed_blocks").run().succeeds();
    }
}

#[test]
fn single_copies_give_the_same_results_or_fall_back() {
    let flat = tuned(job(4, "collectives").args(COUNTS), "flat", "single-copy", 64, 8192);
    assert_eq!(flat.counted("single-copy") > 0, crate::kernel_copy::kernel_copies());
    let deep = tuned(on_two_sockets(7, "collectives").args(&COUNTS[..3]), "full", "single-copy", 2, 8192);
    assert_eq!(deep.counted("single-copy") > 0, crate::kernel_copy::kernel_copies());
}

#[test]
fn a_pool_of_one_bank_serves_one_subgroup_and_the_rest_use_messages() {
    let mut job = on_two_sockets(7, "collectives");
    let outcome = job.args(["3", "9000"]).env("RMPI_BANKS", "1").env("RMPI_COUNTERS", "1").run();
    assert!((2..=7).contains(&outcome.counted("boards-joined")));
    assert!(outcome.counted("boards-refused") > 0 && outcome.counted("by-messages") > 0);
}

#[test]
fn a_freed_communicator_returns_its_board() {
    // The world keeps one of the two.
    let outcome = case(2, "succession").env("RMPI_BANKS", "2").env("RMPI_COUNTERS", "1").run();
    assert_eq!((outcome.counted("boards-joined"), outcome.counted("boards-refused")), (2 * 11, 0));
}

#[test]
fn a_sum_has_the_same_bits_under_every_tuning() {
    let job = || on_two_sockets(10, "collectives_repeatable");
    let usual = job().run();
    let digest = usual.succeeds().sorted_lines()[0];
    assert_eq!(usual.sorted_lines(), [digest; 10]);
    assert_eq!(job().env("RMPI_BANKS", "1").run().succeeds().sorted_lines(), [digest; 10]);
    for hierarchy in ["full", "no-sockets", "flat"] {
        for algorithm in ["direct", "sliced", "single-copy", "messages"] {
            for (radix, fragment) in [(2, 65536), (4, 1024), (64, 8192)] {
                let outcome = tuned(&mut job(), hierarchy, algorithm, radix, fragment);
                assert_eq!(
                    outcome.succeeds().sorted_lines(),
                    [digest; 10],
                    "{hierarchy} {algorithm} {radix}"
                );
                assert_eq!(outcome.counted("hierarchical") == 0, (hierarchy, radix) == ("flat", 64));
                assert_eq!(outcome.counted("sliced") > 0, algorithm == "sliced");
            }
        }
    }
}

/// Few of its members reduce.
#[test]
fn a_wide_subgroup_slices_to_the_same_bits_and_finds_mismatches() {
    let sliced = |mut job: Command, fragment| tuned(&mut job, "flat", "sliced", 64, fragment);
    let repeatable = || job(19, "collectives_repeatable");
    let direct = tuned(&mut repeatable(), "flat", "direct", 64, 65536);
    for fragment in [8192, 65536] {
        assert_eq!(
            sliced(repeatable(), fragment).succeeds().sorted_lines(),
            direct.succeeds().sorted_lines()
        );
    }
    sliced(case(19, "mismatched_sums"), 65536).succeeds();
}

#[test]
fn two_groups_exchange_data() {
    for ranks in [2, 7] {
        job(ranks, "collectives_inter").run().succeeds();
    }
    on_two_sockets(8, "collectives_inter").run().succeeds();
}

#[test]
fn neighbors_on_short_periodic_dimensions_get_the_right_blocks() {
    job(6, "collectives_neighbors").run().succeeds();
}

/// Runs a case on a pair, on one subgroup and on a hierarchy.
fn passes_on_every_path(name: &str) {
    case(2, name).run().succeeds();
    case(4, name).run().succeeds();
    on_two_sockets(9, "collectives_cases").arg(name).run().succeeds();
}

#[test]
fn many_collectives_may_be_outstanding() {
    passes_on_every_path("outstanding");
}

#[test]
fn a_root_may_be_far_ahead_or_behind() {
    passes_on_every_path("uneven");
}

#[test]
fn a_sleeper_is_not_woken_by_each_that_comes() {
    case(48, "latecomers").run().succeeds();
}

#[test]
fn a_sleeper_is_not_woken_by_each_that_leaves() {
    case(48, "stragglers").run().succeeds();
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_come() {
    passes_on_every_path("barrier");
}

#[test]
fn persistent_collectives_start_in_any_order() {
    passes_on_every_path("persistent");
}

#[test]
fn an_element_may_be_longer_than_a_bank() {
    passes_on_every_path("long_elements");
}

#[test]
fn an_exchange_in_place_copies_few_long_blocks_at_a_time() {
    case(12, "long_in_place").run().succeeds();
}

#[test]
fn mismatched_lengths_are_errors_and_the_job_goes_on() {
    passes_on_every_path("mismatched_lengths");
    passes_on_every_path("mismatched_sums");
}

#[test]
fn twenty_thousand_communicators_share_the_pool() {
    let outcome = case(2, "many").env("RMPI_COUNTERS", "1").run();
    assert_eq!(outcome.counted("boards-joined"), 2 * 256);
}

#[test]
fn large_count_forms_read_wide_arrays() {
    case(3, "large_counts").run().succeeds();
}

#[test]
fn bad_arguments_give_their_error_classes() {
    case(2, "bad_arguments").run().succeeds();
}

#[test]
fn a_mismatch_names_both_calls() {
    let expected = "rank 0 called MPI_Bcast of 4 bytes with root 0 where rank 1 called MPI_Barrier";
    case(2, "mismatched_calls").run().fails().says(expected);
}

fn on_nodes(nodes: usize, mut job: Command) -> Command {
    job.env("RMPI_VIRTUAL_NODES", nodes.to_string()).env("RMPI_COUNTERS", "1");
    job
}

#[test]
fn every_collective_works_across_uneven_nodes() {
    on_nodes(2, job(2, "collectives")).args(["0", "20000"]).run().succeeds();
    let outcome = on_nodes(3, job(4, "collectives")).arg("300").run();
    assert!(outcome.counted("on-boards") > 0 && outcome.counted("on-network") > 0);
    on_nodes(2, job(5, "collectives_inter")).run().succeeds();
}

/// The program's second communicator has the world's ranks 1, 4, 0, 3 and 2.
#[test]
fn ranks_that_are_mapped_to_nodes_round_robin_keep_their_order() {
    on_nodes(2, job(5, "collectives")).arg("3").run().succeeds();
}

#[test]
fn leaders_slice_long_vectors_and_the_bits_stay_the_same() {
    assert!(on_nodes(5, case(5, "long_vectors")).run().counted("sliced") > 0);
    let outcome = on_nodes(3, job(5, "collectives_repeatable")).arg("13200").run();
    assert_eq!(outcome.succeeds().sorted_lines(), [outcome.sorted_lines()[0]; 5]);
}

/// Pairs of a usual count and one rank's wrong one: none, short ones, and some that take another algorithm or medium.
const WRONG_COUNTS: [&str; 12] = ["3", "0", "0", "3", "3", "5", "100", "3", "20000", "100", "300", "20000"];

fn sizes(ranks: usize, name: &str) -> Command {
    let mut job = job(ranks, "collectives_sizes");
    job.arg(name);
    job
}

#[test]
fn no_wrong_size_gives_success_on_one_subgroup() {
    sizes(2, "intra").arg("1").args(WRONG_COUNTS).run().succeeds();
    sizes(4, "intra").arg("2").args(WRONG_COUNTS).run().succeeds();
    tuned(sizes(3, "intra").arg("3").args(WRONG_COUNTS), "flat", "single-copy", 64, 8192).succeeds();
}

#[test]
fn no_wrong_size_gives_success_in_a_hierarchy() {
    on_two_sockets(7, "collectives_sizes").args(["intra", "4"]).args(WRONG_COUNTS).run().succeeds();
}

#[test]
fn no_wrong_size_gives_success_between_nodes() {
    on_nodes(3, sizes(5, "intra")).arg("5").args(WRONG_COUNTS).run().succeeds();
}

/// Without the launcher's questions, too.
#[test]
fn leaders_that_disagree_on_slicing_do_not_wait_for_each_other() {
    let mut job = on_nodes(3, sizes(3, "intra"));
    job.env("RMPI_DEADLOCK", "off").args(["6", "140000", "3", "3", "140000"]).run().succeeds();
}

#[test]
fn no_wrong_size_gives_success_between_groups() {
    sizes(4, "inter").arg("7").args(WRONG_COUNTS).run().succeeds();
    on_nodes(2, sizes(6, "inter")).arg("8").args(&WRONG_COUNTS[6..]).run().succeeds();
}

#[test]
fn ranks_that_list_different_counts_with_one_sum_get_errors() {
    sizes(4, "lists").run().succeeds();
    on_nodes(2, sizes(4, "lists")).run().succeeds();
}

#[test]
fn a_block_that_only_one_of_its_ranks_takes_for_empty_is_an_error() {
    for ranks in [4, 34] {
        sizes(ranks, "sparse").run().succeeds();
    }
    on_nodes(2, sizes(9, "sparse")).run().succeeds();
}

#[test]
fn a_short_block_ends_the_job_unless_it_is_allowed() {
    sizes(3, "short_block").env("RMPI_SHORT_BLOCKS", "1").run().succeeds();
    sizes(3, "short_block").run().fails().says("rank 2 sent 4 bytes where this rank expects 8");
}

#[test]
fn a_latecomer_never_reads_the_buffer_of_a_failed_collective() {
    for mut job in [sizes(3, "latecomer"), on_nodes(3, sizes(3, "latecomer"))] {
        job.run().exits_with(7).prints("all returned");
    }
}

#[test]
fn banks_stay_within_a_budget_and_come_back_when_idle_or_freed() {
    for (ranks, name) in [(2, "banks"), (3, "banks"), (2, "threads")] {
        job(ranks, "collectives_memory").arg(name).run().succeeds();
    }
}

#[test]
fn empty_blocks_of_a_wide_exchange_take_no_memory() {
    job(48, "collectives_memory").arg("sparse").run().succeeds();
}

#[test]
fn threads_that_race_for_one_communicator_each_get_a_sequence_number() {
    for ranks in [1, 2] {
        job(ranks, "collectives_threads").arg("race").run().succeeds();
    }
}
