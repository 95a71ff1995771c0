use proptest::prelude::*;
use proptest::sample::select;

use super::lists;
use crate::topo::testing::{machine, machines, placement, seeded};
use crate::topo::{CpuSet, Level, Machine};

/// Eight cores of two threads: L3s 0-3, 4-7, 8-11 and 12-15.
const SERVER: &str = "pack:2 numa:1 l3:2 core:2 pu:2";

fn plan(machine: &Machine, options: &str, ranks: usize) -> String {
    placement(options).bindings(machine, ranks).map_or_else(|error| error.to_string(), |sets| lists(&sets))
}

fn check(topology: &str, cases: &[(&str, &str)]) {
    for (options, expected) in cases {
        assert_eq!(plan(&machine(topology), options, expected.split(';').count()), *expected, "{options}");
    }
}

#[test]
fn ranks_are_mapped_over_one_level_and_bound_to_another() {
    let cases = [
        ("--bind-to core", "0-1;2-3;4-5"),
        ("--bind-to hwthread", "0;1;2"),
        ("--bind-to socket", "0-7;8-15;0-7"),
        ("--bind-to none", "0-15;0-15;0-15;0-15;0-15;0-15;0-15;0-15"),
        ("--map-by none", "0-15;0-15;0-15;0-15;0-15;0-15;0-15;0-15"),
        ("--map-by L3cache", "0-3;4-7;8-11;12-15;0-3"),
        ("--map-by package --bind-to core", "0-1;8-9;2-3;10-11;4-5;12-13;6-7;14-15;0-1"),
        ("--map-by package --bind-to l3", "0-3;8-11;4-7;12-15;0-3"),
        ("--map-by core --bind-to l3", "0-3;0-3;4-7"),
        ("--map-by core --bind-to pu", "0;2;4;6;8;10;12;14;1"),
        ("--map-by slot --bind-to core:overload-allowed", "0-1;2-3"),
        ("--map-by :OVERSUBSCRIBE", "0-15;0-15"),
        ("--rank-cpus 0;1;4-7 --bind-to core", "0;1;4-7"),
    ];
    check(SERVER, &cases);
}

#[test]
fn other_launchers_spellings_give_ranks_several_cores() {
    let cases = [
        ("--cpus-per-rank 2", "0-3;4-7;8-11;12-15;0-3"),
        ("--cpus-per-rank 3", "0-5;6-11"),
        ("--cpus-per-rank 3 --bind-to l3", "0-7;4-11"),
        ("--cpus-per-rank 3 --bind-to hwthread", "0-2;3-5"),
        ("--map-by socket:PE=2", "0-3;8-11;4-7;12-15"),
        ("--map-by socket:PE=3", "0-5;8-13"),
        ("--map-by core:PE=2", "0-3;4-7"),
        ("--map-by :PE=2", "0-3;4-7"),
        ("--map-by node:PE=3:HWTCPUS", "0-2;3-5"),
        ("--map-by ppr:2:numa", "0-7;0-7;8-15;8-15;0-7"),
        ("--map-by ppr:2:numa --bind-to core", "0-1;2-3;8-9;10-11;4-5"),
        ("--map-by ppr:1:socket:pe=2", "0-3;8-11"),
        ("--bind-to core:4", "0-7;8-15"),
        ("--bind-to l3:2", "0-7;8-15"),
        ("--map-by core:4 --bind-to core", "0-1;8-9;2-3"),
    ];
    check(SERVER, &cases);
}

#[test]
fn the_manuals_examples_are_true() {
    let machine = machine("pack:2 numa:1 l3:2 core:2 pu:1");
    let manual = include_str!("../../../docs/placement.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| options |")).skip(2);
    let rows: Vec<_> = table.take_while(|line| !line.is_empty()).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let options = row.split('`').nth(1).unwrap();
        let ranks = placement(options).default_ranks(&machine);
        assert_eq!(row, format!("| `{options}` | {ranks} | `{}` |", plan(&machine, options, 4)));
    }
}

#[test]
fn a_missing_level_stands_for_the_next_larger() {
    check("pack:2 core:2", &[("--bind-to l3", "0-1;2-3")]);
    check("core:4", &[("--bind-to socket", "0-3;0-3"), ("--map-by numa --bind-to core", "0;1")]);
}

#[test]
fn by_default_only_a_job_that_fills_several_domains_is_bound() {
    let cases = [
        ("", "0-15;0-15;0-15;0-15;0-15;0-15;0-15"),
        ("", "0-3;0-3;4-7;4-7;8-11;8-11;12-15;12-15"),
        ("", "0-3;0-3;0-3;4-7;4-7;8-11;8-11;12-15;12-15"),
    ];
    check(SERVER, &cases);
    check("pack:1 l3:1 core:2", &[("", "0-1;0-1")]);
    // Some hypervisors show each core as a socket with its own cache.
    check("pack:2 l3:1 core:1 pu:2", &[("", "0-3;0-3")]);
}

#[test]
fn the_default_binding_leaves_room_for_openmp_threads() {
    let cases = [
        ("threads 2", "0-3;4-7;8-11;12-15"),
        ("threads 4", "0-7;8-15"),
        ("threads 3", "0-15;0-15;0-15"),
        ("threads 5", "0-7;0-7;0-7;0-7;8-15;8-15;8-15;8-15"),
        ("threads 1 threads 5", "0-7;0-7;0-7;0-7;8-15;8-15;8-15;8-15"),
        ("threads 3,3", "0-15;0-15;0-15;0-15;0-15;0-15;0-15;0-15"),
        ("threads many", "0-3;0-3;4-7;4-7;8-11;8-11;12-15;12-15"),
    ];
    check(SERVER, &cases);
}

#[test]
fn the_default_number_of_ranks_fills_the_slots_within_the_quota() {
    let pretended = machine(SERVER);
    let mut limited = pretended.clone();
    (limited.synthetic, limited.capacity) = (false, 6);
    for (options, unlimited, with_quota) in [
        ("", 8, 6),
        ("--bind-to hwthread", 16, 6),
        ("--cpus-per-rank 2", 4, 3),
        ("--cpus-per-rank 2 --bind-to none", 4, 3),
        ("--cpus-per-rank 99", 1, 1),
        ("--map-by socket:PE=3", 2, 2),
        ("--map-by ppr:3:l3", 12, 12),
        ("--rank-cpus 0;0;1", 3, 3),
    ] {
        let ranks = |machine| placement(options).default_ranks(machine);
        assert_eq!((ranks(&pretended), ranks(&limited)), (unlimited, with_quota), "{options}");
    }
}

#[test]
fn what_the_machine_cannot_give_is_refused() {
    for (options, cause) in [
        ("--rank-cpus 0;15-17", "--rank-cpus: rank 1: CPU 16-17 is not available; the job may use 0-15"),
        ("--rank-cpus 0,1", "--rank-cpus: there is no list for rank 1 of 2"),
        ("--cpus-per-rank 9", "each rank is to have 9 cores, of 8 available; --bind-to hwthread"),
        ("--cpus-per-rank 17", "each rank is to have 17 cores, of 8 available; --bind-to none"),
        ("--cpus-per-rank 2 --map-by socket:PE=4", "the options ask for both 2 and 4 CPUs"),
    ] {
        let error = plan(&machine(SERVER), options, 2);
        assert!(error.starts_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn no_core_is_shared_until_all_slots_are_taken(machine in machines(), map in select(&Level::ALL[1..]), width in 1..4usize) {
        prop_assume!(width <= machine.count(Level::Core));
        let placement = placement(&format!("--map-by {map}:PE={width}"));
        let bindings = placement.bindings(&machine, placement.default_ranks(&machine)).unwrap();
        let used: CpuSet = bindings.iter().flat_map(CpuSet::iter).collect();
        prop_assert_eq!(used.len(), bindings.iter().map(CpuSet::len).sum::<usize>());
        let cores = machine.cpus_of(Level::Core).into_iter().filter(|core| used.includes(core)).count();
        prop_assert_eq!(cores, bindings.len() * width);
        prop_assert!(width > 1 || used == machine.cpus());
    }

    #[test]
    fn a_full_job_loads_uneven_objects_by_their_size(
        machine in machines(), map in select(&Level::ALL[1..]), bind in select(&Level::ALL[1..]),
    ) {
        prop_assume!(machine.count(bind) > 0);
        let cores = machine.cpus_of(Level::Core);
        let bindings = placement(&format!("--map-by {map} --bind-to {bind}")).bindings(&machine, cores.len()).unwrap();
        for object in machine.cpus_of(bind) {
            let ranks = bindings.iter().filter(|&binding| *binding == object).count();
            prop_assert_eq!(ranks, cores.iter().filter(|core| object.includes(core)).count());
        }
    }

    #[test]
    fn the_default_never_pins_to_a_core_or_starves_threads(machine in machines(), ranks in 1..300usize, threads in 1..20usize) {
        let cores = machine.cpus_of(Level::Core);
        let bindings = placement(&format!("threads {threads}")).bindings(&machine, ranks).unwrap();
        prop_assert_eq!(bindings.len(), ranks);
        let all = machine.cpus();
        prop_assert!(bindings.iter().all(|binding| *binding == all || (binding.len() >= threads && !cores.contains(binding))));
    }
}
