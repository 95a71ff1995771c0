use proptest::prelude::*;

use super::lists;
use crate::topo::testing::{machine, machines, placement, seeded};
use crate::topo::{CpuSet, OpenMp};

/// Takes variables as `NAME=VALUE;NAME=VALUE`.
fn read(variables: &str) -> OpenMp {
    let value =
        |name: &str| variables.split(';').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    OpenMp::from_variables(|name| value(name).map(String::from))
}

/// The bindings on eight cores of two threads, of programs with these variables and numbers of ranks.
fn plan(options: &str, programs: &[(&str, usize)]) -> String {
    let mut placement = placement(options);
    placement.openmp = programs.iter().map(|(variables, _)| read(variables)).collect();
    let apps = Vec::from_iter((0..programs.len()).flat_map(|app| vec![app; programs[app].1]));
    lists(&placement.bindings_of(&machine("pack:2 core:4 pu:2"), &apps).unwrap())
}

#[test]
fn each_runtimes_variables_say_whether_it_binds() {
    for variables in
        ["OMP_PROC_BIND=Spread", "OMP_PLACES=cores", "GOMP_CPU_AFFINITY=0", "KMP_AFFINITY=verbose, compact,1"]
    {
        assert!(read(variables).binds, "{variables}");
    }
    for variables in ["OMP_PROC_BIND=", "OMP_PROC_BIND=FALSE;OMP_PLACES=cores", "KMP_AFFINITY=verbose,none"] {
        assert!(!read(variables).binds, "{variables}");
    }
}

#[test]
fn numbered_places_give_their_cpus() {
    for (variables, cpus) in [
        ("OMP_PLACES={0,1}, {4:2}:3:4", Some("0-1,4-5,8-9,12-13")),
        ("OMP_PLACES={7}:3:-2,!{5}", Some("3,7")),
        ("OMP_PLACES={0:4,!2},8:2", Some("0-1,3,8-9")),
        ("GOMP_CPU_AFFINITY=0 3,8-12:2", Some("0,3,8,10,12")),
        ("KMP_AFFINITY=proclist=[1,{4,5}],explicit", Some("1,4-5")),
        ("OMP_PLACES=cores(4)", None),
        ("OMP_PLACES={0", None),
    ] {
        assert_eq!(read(variables).cpus, cpus.map(|list| list.parse().unwrap()), "{variables}");
    }
}

#[test]
fn places_are_cut_down_to_a_share_and_keep_their_order() {
    for (variables, share, value) in [
        ("OMP_PLACES={6:2}:4:-2", "1-5", "{4,5},{2,3},{1}"),
        ("OMP_PLACES={0}:4,!{2}", "1-3", "{1},{3}"),
        ("GOMP_CPU_AFFINITY=7 0-6:2", "4-7", "7,4,6"),
        ("OMP_PLACES={0}:2", "0-3", "{0}:2"),
        ("OMP_PLACES={0}:2", "5", "{0}:2"),
    ] {
        assert_eq!(read(variables).places.unwrap().within(&share.parse().unwrap()), value, "{variables}");
    }
}

#[test]
fn ranks_whose_threads_are_bound_share_the_machine_out() {
    const BOUND: &str = "OMP_PROC_BIND=true";
    assert_eq!(plan("", &[(BOUND, 1)]), "0-15");
    assert_eq!(plan("", &[(BOUND, 3)]), "0-3;4-9;10-15");
    assert_eq!(plan("", &[("OMP_PLACES=cores;OMP_NUM_THREADS=1", 2)]), "0-7;8-15");
    assert_eq!(plan("", &[("OMP_PLACES=cores;OMP_NUM_THREADS=99", 2)]), "0-7;8-15");
    assert_eq!(plan("", &[("OMP_PLACES=cores;OMP_NUM_THREADS=6", 1), ("", 2)]), "0-11;12-13;14-15");
    assert_eq!(plan("", &[("GOMP_CPU_AFFINITY=4-5", 3)]), "4;4;5");
    assert_eq!(plan("", &[("OMP_PLACES={9}", 1), ("OMP_PLACES={0:4}", 2)]), "9;0-1;2-3");
    assert_eq!(plan("--map-by package", &[(BOUND, 4)]), "0-3;8-11;4-7;12-15");
}

#[test]
fn an_explicit_binding_wins() {
    for options in
        ["--bind-to none", "--bind-to package", "--map-by none", "--cpus-per-rank 1", "--rank-cpus 0;0;0"]
    {
        assert_eq!(plan(options, &[("OMP_PROC_BIND=true", 3)]), plan(options, &[("", 3)]), "{options}");
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn shares_use_every_cpu_and_overlap_only_where_they_must(machine in machines(), ranks in 1..80_usize, threads in 1..5) {
        let mut placement = placement("");
        placement.openmp.push(read(&format!("OMP_PROC_BIND=true;OMP_NUM_THREADS={threads}")));
        let (shares, all) = (placement.bindings(&machine, ranks).unwrap(), machine.cpus());
        prop_assert!(shares.iter().all(|share| !share.is_empty()));
        prop_assert_eq!(&CpuSet::from_iter(shares.iter().flat_map(CpuSet::iter)), &all);
        prop_assert_eq!(shares.iter().map(CpuSet::len).sum::<usize>(), all.len().max(ranks));
    }

    #[test]
    fn any_list_is_read_or_ignored(list in "[-{}:,!0-9 é]{0,24}") {
        for name in ["OMP_PLACES", "GOMP_CPU_AFFINITY"] {
            let binds = read(&format!("{name}={list}")).binds;
            prop_assert_eq!(binds, !list.trim().is_empty());
        }
    }
}
