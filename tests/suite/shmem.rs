//! OpenSHMEM, through C and through Rust.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};
use rmpi::ErrorClass;

use crate::support::*;

/// The functions in the specification's synopses, the deprecated ones in its text, and those that 1.5 removed.
const FUNCTIONS: usize = 1_782 + 6 + 6;

fn case(pes: usize, name: &str) -> Command {
    let mut command = job(pes, "shmem/cases");
    command.arg(name);
    command
}

pub fn is_shmem(name: &str) -> bool {
    name.starts_with("shmem")
        || ["start_pes", "_my_pe", "_num_pes", "shmalloc", "shrealloc", "shfree"].contains(&name)
}

/// The dynamic symbols that a file defines, or else those that it needs.
fn symbols(path: &Path, defined: bool) -> BTreeSet<String> {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let chosen = file.dynamic_symbols().filter(|symbol| symbol.is_undefined() != defined);
    chosen.map(|symbol| symbol.name().unwrap().to_owned()).collect()
}

#[test]
fn every_function_is_declared_exported_and_exercised() {
    job(3, "shmem/every").run().exits_with(42).prints("all were called");
    let mut called = symbols(&program("shmem/every"), false);
    called.retain(|name| is_shmem(name));
    assert_eq!(called.len(), FUNCTIONS);

    let flags = rmpirun().args(["cc", "-show"]).run().succeeds().stdout.clone();
    let include = flags.split_whitespace().find_map(|word| word.strip_prefix("-I")).map(Path::new).unwrap();
    let exported = symbols(&include.join("../lib/libmpi.so.12"), true);
    for (header, prefix) in [("shmem.h", ""), ("pshmem.h", "p")] {
        let text = std::fs::read_to_string(include.join(header)).unwrap();
        let prototypes = text.lines().filter(|line| line.starts_with("RMPI_SHMEM "));
        let declared =
            prototypes.map(|line| line.split('(').next()?.rsplit([' ', '*']).next()?.strip_prefix(prefix));
        assert_eq!(declared.map(|name| name.unwrap().to_owned()).collect::<BTreeSet<_>>(), called);
        let exported =
            exported.iter().filter_map(|name| name.strip_prefix(prefix)).filter(|name| is_shmem(name));
        assert!(exported.eq(&called));
    }
}

#[test]
fn the_generic_forms_pick_the_right_function() {
    let program = build("tests/programs/shmem/every.c", &["-DGENERIC"]);
    rmpirun().args(["-n", "3"]).arg(program).run().exits_with(42).prints("all were called");
}

#[test]
fn the_headers_are_clean_in_c_and_cxx() {
    let source = b"#include <pshmem.h>\n#include <shmemx.h>\nshmem_team_t team = SHMEM_TEAM_WORLD;\n";
    for (tool, language, standard) in [("cc", "c", "c99"), ("cc", "c", "c11"), ("cxx", "c++", "c++11")] {
        let flags = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", "-x", language, "-"];
        rmpirun().args([tool, &format!("-std={standard}")]).args(flags).run_with_input(source).succeeds();
    }
}

fn play(pes: usize, name: &str) -> Outcome {
    case(pes, name).run()
}

scenarios! {
    play;
    random_programs_leave_the_same_memory_with_and_without_sessions: random_programs [3];
    fences_keep_their_order_in_sessions: fence_order [2, 3];
    whatever_polls_or_waits_issues_the_chains: chains [2];
    a_session_is_issued_while_its_pe_spins: handover [2];
    the_heap_reuses_blocks_and_touches_nothing: heap [1, 2];
    globals_are_symmetric_and_keep_their_values: globals [2];
    a_forked_child_has_its_own_copy: forks [2];
    teams_split_in_any_direction: teams [2, 5];
    long_collectives_copy_directly: long_collectives [1, 3];
    locks_exclude: locks [1, 4];
    a_wait_sleeps_and_still_sees_a_plain_store: waits [2];
    threads_share_contexts_locks_and_active_sets: threads [2];
    a_second_start_can_allow_threads: late_threads [2];
    a_block_can_be_copied_onto_itself: onto_itself [1];
    it_starts_again_after_the_last_finalize: again [3];
    mpi_works_in_the_same_program: with_mpi [3];
    start_pes_needs_no_finalize: old_style [3];
    a_profiler_can_replace_a_function: profiled [1];
}

fn across(nodes: usize, mut job: Command) -> Outcome {
    job.envs([("RMPI_VIRTUAL_NODES", &*nodes.to_string()), ("RMPI_COUNTERS", "1")]).run()
}

#[test]
fn every_function_works_across_nodes() {
    across(2, job(3, "shmem/every")).exits_with(42).prints("all were called");
}

#[test]
fn transfers_atomics_and_their_order_hold_across_nodes() {
    let names = "neighbors,globals,completion,contention,long_transfers,fence_order,random_programs";
    across(2, case(4, names)).succeeds();
}

#[test]
fn teams_locks_and_threads_work_across_nodes() {
    across(3, case(4, "teams,long_collectives,locks,with_mpi")).succeeds();
    across(2, case(2, "threads")).succeeds();
    across(2, case(2, "again")).succeeds();
}

#[test]
fn a_session_reaches_another_node_while_its_pe_spins() {
    across(2, case(2, "handover")).succeeds();
}

#[test]
fn a_session_sends_far_fewer_network_messages() {
    let [single, chained] =
        ["scatter", "scatter_in_session"].map(|name| across(2, case(2, name)).counted("frames-sent"));
    assert!(single >= 4000 && chained < single / 20, "{chained} in a session, and {single} without");
}

#[test]
fn a_flood_of_session_atomics_waits_at_its_origins() {
    assert_eq!(across(8, case(8, "flood")).counted("receives-exhausted"), 0);
}

#[test]
fn rust_arrays_work_across_nodes() {
    rust_job_with(2, &["--virtual-nodes=2".as_ref()], || {
        let world = rmpi::init()?;
        let (shmem, other) = (world.shmem()?, 1 - world.rank());
        let (narrow, wide) = (shmem.array::<u32>(20_002)?, shmem.array::<i64>(1)?);
        let (data, mut found) = (Vec::from_iter(1..20_002), vec![0; 20_001]);
        narrow.put(&data, other, 1)?;
        shmem.quiet();
        narrow.get(&mut found, other, 1)?;
        assert_eq!((found, narrow.load(other, 0)?), (data, 0));
        let _session = shmem.session();
        wide.add(-3, other, 0)?;
        assert_eq!(wide.compare_and_swap(-3, 4, other, 0)?, -3);
        wide.xor(1, other, 0)?;
        wide.wait_until(0, |word| word == 5)?;
        shmem.barrier()
    })
    .succeeds();
}

#[test]
fn globals_are_symmetric_in_a_static_program() {
    let program = build("tests/programs/shmem/cases.c", &["-static"]);
    for name in ["globals", "forks"] {
        rmpirun().args(["-n", "2"]).arg(&program).arg(name).run().succeeds();
    }
}

#[test]
fn other_threads_lose_no_store_and_no_system_call() {
    for link in ["-pie", "-static"] {
        let program = build("tests/programs/shmem/other_threads.c", &[link]);
        rmpirun().args(["-n", "2"]).arg(program).run().succeeds();
    }
}

#[test]
fn transfers_that_span_the_start_are_complete() {
    for link in ["-pie", "-static"] {
        let program = build("tests/programs/shmem/in_flight.c", &[link]);
        rmpirun().args(["-n", "2"]).arg(program).run().succeeds();
    }
}

#[test]
fn a_thread_that_cannot_be_paused_must_sleep() {
    job(1, "shmem/other_threads").arg("deaf").run().succeeds();
    job(1, "shmem/other_threads").args(["deaf", "busy"]).run().fails().says("a thread that cannot be paused");
}

#[test]
fn a_leak_checker_allocates_no_untouched_page() {
    job(2, "shmem/untouched").run().succeeds().prints("sum 6 in little memory\nsum 6 in little memory");
    command(program("shmem/untouched")).arg("unfinalized").run().prints("sum 7 in little memory");
}

#[test]
fn an_exhausted_heap_says_once_what_it_needs() {
    let outcome = case(3, "exhausted").env("SMA_SYMMETRIC_SIZE", "3.5M").run();
    outcome.succeeds().says("heap of 4 MiB has no room for 8388608 bytes more; set SHMEM_SYMMETRIC_SIZE=12M");
    assert_eq!(outcome.stderr.lines().count(), 1);
}

#[test]
fn the_default_heap_shrinks_to_fit_limits() {
    let limited = |limit: &str| {
        let mut command = rmpirun();
        command.args(["-n", "2", "sh", "-c", &format!("ulimit {limit} && exec \"$0\" small_job")]);
        command.arg(program("shmem/cases"));
        command
    };
    limited("-v 2500000").run().succeeds();
    limited("-f 4000000").run().succeeds();
    limited("-v 2500000").env("SHMEM_SYMMETRIC_SIZE", "2g").run().fails().says("lower SHMEM_SYMMETRIC_SIZE");
}

#[test]
fn the_variables_are_read() {
    let outcome = case(2, "profiled")
        .envs([("SHMEM_INFO", ""), ("SHMEM_DEBUG", "1"), ("SHMEM_SYMMETRIC_SIZE", "1g")])
        .run();
    outcome.succeeds().says("OpenSHMEM 1.6").says("SHMEM_VERSION").says("PE 1 has a heap of 1024 MiB");
    case(2, "profiled")
        .env("SHMEM_SYMMETRIC_SIZE", "lots")
        .run()
        .fails()
        .says("SHMEM_SYMMETRIC_SIZE is \"lots\"");
}

#[test]
fn misuse_stops_the_job_with_the_call_the_address_and_the_pe() {
    for (name, message) in [
        ("address", "shmem_long_p: the 8 bytes at LOCAL are not symmetric on PE 0"),
        ("pe", "shmem_double_atomic_swap: there is no PE 2, for the address BLOCK"),
        ("chained", "shmem_long_atomic_inc: there is no PE -1, for the address BLOCK"),
        ("length", "bytes at BLOCK are not symmetric on PE 0: they reach past the end"),
        ("stride", "shmem_long_iput: the 16 bytes at"),
        ("alignment", "on PE 0 is not aligned to 4 bytes"),
        ("constant", "they are read-only"),
        ("wait", "shmem_long_wait_until: the 8 bytes at LOCAL are not symmetric on PE 1"),
        ("context", "shmem_ctx_long_p: the context is SHMEM_CTX_INVALID, or has been destroyed"),
        ("free", "is no block of the symmetric heap"),
        ("lock", "shmem_clear_lock: PE 1 does not hold the lock"),
        ("set", "shmem_barrier: PE 1 is not in the active set"),
        ("sizes", "shmem_malloc: the PEs ask for different sizes, from 100 to 101"),
        ("lonely", "rank 0 called shmem_finalize where rank 1 called shmem_malloc"),
        ("roots", "shmem_broadcastmem: the PEs name different roots"),
        ("lengths", "shmem_fcollectmem: the PEs ask for different sizes, from 8000 to 8001 bytes"),
        ("early", "shmem_long_p: it was called before shmem_init"),
        ("crash", "died of SIGALRM in shmem_long_wait_until"),
    ] {
        let outcome = case(2, name).run();
        let (local, block) = outcome.stdout.trim().split_once(' ').unwrap_or_default();
        outcome.fails().says(&message.replace("LOCAL", local).replace("BLOCK", block));
    }
}

#[test]
fn a_deadlock_names_the_call_and_the_condition() {
    let outcome = command(program("shmem/cases")).arg("stuck").run();
    outcome.fails().says("shmem_long_wait_until, for the word at").says("which is 5, to be > 7");
    let outcome = case(2, "stuck_threads").run();
    outcome.fails().says("shmem_team_sync on the team of PEs 1 to 0");
    outcome.says("shmem_set_lock, for the lock at").says("shmem_long_wait_until, for the word at");
}

#[test]
fn a_global_exit_is_reported_unless_its_status_is_zero() {
    let mut alone = command(program("shmem/cases"));
    alone.arg("done_early");
    for mut command in [case(3, "done_early"), alone] {
        assert_eq!(command.run().succeeds().prints("found it").stderr, "");
    }
    case(2, "exit").run().exits_with(3).says("rank 1").says("it called shmem_global_exit");
}

#[test]
fn different_executables_share_only_the_heap() {
    let other = build("tests/programs/shmem/cases.c", &["-static"]);
    let both = |name: &str| case(1, name).args([":", "-n", "1"]).arg(&other).arg(name).run();
    both("small_job").succeeds();
    both("globals").fails().says("that PE runs another executable");
}

#[test]
fn rust_arrays_are_checked_and_their_memory_is_reused() {
    rust_job(3, || {
        let world = rmpi::init()?;
        let (shmem, me) = (world.shmem()?, world.rank());
        assert_eq!(world.split(0, 3 - me)?.shmem().unwrap_err().class(), ErrorClass::Comm);
        assert_eq!(shmem.array::<u32>(me + 1).unwrap_err().class(), ErrorClass::NotSame);
        // Together these are far more than any heap.
        for _ in 0..1 << 10 {
            let array = shmem.array::<u64>(1 << 27)?;
            assert_eq!(array.swap(7, (me + 1) % 3, (1 << 27) - 1)?, 0);
        }
        // One that another PE has dropped is still there.
        let kept = Some(shmem.array::<i64>(100)?).filter(|_| me == 0);
        let array = shmem.array::<i64>(100)?;
        kept.iter().try_for_each(|kept| kept.put(&[-1; 100], 1, 0))?;
        assert_eq!(array.put(&[0; 2], 0, 99).unwrap_err().class(), ErrorClass::RmaRange);
        assert_eq!(array.add(1, 3, 0).unwrap_err().class(), ErrorClass::Rank);

        let _session = shmem.session();
        array.put(&[1, 2, 3], (me + 1) % 3, 1)?;
        shmem.fence();
        (0..3).try_for_each(|pe| array.add(1, pe, 0))?;
        array.wait_until(0, |count| count == 3)?;
        world.barrier()?;
        assert_eq!(array.to_vec()[..5], [3, 1, 2, 3, 0]);
        Ok(())
    })
    .succeeds();
}
