//! Long messages and collectives, straight between the buffers and while the program computes.

use crate::kernel_copy::kernel_copies;
use crate::support::*;

fn play(ranks: usize, scenario: &str, memory: &str, variables: &[(&str, &str)]) -> Outcome {
    let (folder, mut job) = (scratch(), job(ranks, "long_transfers"));
    job.env("RMPI_HOT_AFTER", "1").env("RMPI_COUNTERS", "1").envs(variables.iter().copied());
    job.args([scenario, memory]).current_dir(&folder).run()
}

#[test]
fn a_rank_finishes_a_mapped_transfer_while_its_partner_computes() {
    for memory in ["malloc", "alloc_mem", "mixed"] {
        assert!(play(2, "overlap", memory, &[]).counted("pulled-bytes") > 0, "{memory}");
    }
}

#[test]
fn a_receiver_reads_other_memory_with_the_kernels_copy() {
    assert_eq!(play(2, "overlap", "mmap", &[]).counted("kernel-bytes") > 0, kernel_copies());
}

#[test]
fn without_that_copy_the_helper_thread_goes_on() {
    for threads in [&[][..], &[("MULTIPLE", "1")]] {
        let outcome = play(2, "overlap", "mmap", &[threads, &[("RMPI_NO_KERNEL_COPY", "1")]].concat());
        assert!(outcome.counted("helped") > 0 && outcome.counted("kernel-bytes") == 0);
    }
}

#[test]
fn derived_types_are_copied_from_layout_to_layout() {
    for (ranks, memory) in [(1, "malloc"), (2, "malloc"), (2, "alloc_mem"), (3, "mixed")] {
        let outcome = play(ranks, "layouts", memory, &[]);
        assert!(outcome.counted("pushed-bytes") + outcome.counted("pulled-bytes") > 0);
    }
}

#[test]
fn many_truncated_and_cancelled_messages_lose_nothing() {
    for memory in ["malloc", "alloc_mem", "mixed", "mmap"] {
        play(2, "many", memory, &[]).succeeds();
    }
}

#[test]
fn a_single_copy_gives_every_collective_the_same_bits() {
    let sockets = [("RMPI_TOPOLOGY", "pack:2 core:3"), ("RMPI_BIND_TO", "core"), ("RMPI_MAP_BY", "socket")];
    let no_boards = [("RMPI_BANKS", "0")];
    let jobs: [(_, _, &[_]); 6] = [
        (2, "malloc", &[]),
        (3, "alloc_mem", &[]),
        (3, "mixed", &[]),
        (5, "malloc", &[]),
        (5, "malloc", &no_boards),
        (6, "malloc", &sockets),
    ];
    for (ranks, memory, variables) in jobs {
        let least = if memory == "mixed" { 1 } else { 30 * ranks as u64 };
        assert!(play(ranks, "collectives", memory, variables).counted("single-copy") >= least);
    }
}
