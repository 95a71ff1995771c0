use crate::topo::policy::CpuList;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::str::FromStr;

use proptest::collection::btree_set;
use proptest::prelude::*;

use super::lists;
use crate::base::Error;
use crate::topo::testing::{machine, seeded};
use crate::topo::{BindTo, CpuSet, Level, MapBy, RankCpus, Synthetic};

fn refuses<T: FromStr<Err = Error> + Debug>(cases: &[(&str, &str)]) {
    for (text, cause) in cases {
        let error = text.parse::<T>().unwrap_err().to_string();
        assert!(error.starts_with(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_cpu_list_takes_ranges_strides_and_spaces() {
    assert_eq!(" 8 , 0-3,2, 64 - 70:3\n".parse::<CpuSet>().unwrap().to_string(), "0-3,8,64,67,70");
    let given = "0; 1,3 ;4-7;".parse::<RankCpus>().unwrap().lists.into_iter();
    let sets = given.map(|list| if let CpuList::Cpus(set) = list { set } else { panic!("{list:?}") });
    assert_eq!(lists(&Vec::from_iter(sets)), "0;1,3;4-7");
}

#[test]
fn a_bad_cpu_list_is_refused_with_its_rank_and_cause() {
    refuses::<RankCpus>(&[
        (" ", "there is no CPU list"),
        ("0;;2", "rank 1: the CPU list is empty"),
        ("0;1;x", "rank 2: \"x\" is not a CPU number"),
        ("0 1", "rank 0: \"0 1\" is not a CPU number"),
        ("-1", "rank 0: \"-1\" is not a CPU number"),
        ("1,", "rank 0: a comma in \"1,\" has no CPU"),
        ("7-4", "rank 0: the range 7-4 runs backwards"),
        ("0-4:0", "rank 0: the range 0-4:0 has a stride of zero"),
        ("0-99999999999999999999", "rank 0: 99999999999999999999 is past the highest CPU number"),
    ]);
}

#[test]
fn a_synthetic_machine_is_numbered_depth_first() {
    let machine = machine("pack:2 numa:1 l3:2 core:2 pu:2");
    assert_eq!(lists(&machine.cpus_of(Level::Package)), "0-7;8-15");
    assert_eq!(lists(&machine.cpus_of(Level::Numa)), "0-7;8-15");
    assert_eq!(lists(&machine.cpus_of(Level::L3)), "0-3;4-7;8-11;12-15");
    assert_eq!([Level::L2, Level::Core, Level::Pu].map(|level| machine.count(level)), [0, 8, 16]);
}

#[test]
fn what_lstopo_prints_is_understood() {
    let printed = "Package:2 [NUMANode(memory=68719476736)] Die:2 L3Cache:1(size=33554432) L2Cache:4(size=524288) \
                   L1dCache:1(size=32768) L1iCache:1 Core:1 PU:2(indexes=2*16:1*2)";
    assert_eq!(machine(printed), machine("socket:2 node:1 l3:2 l2:4 core:1 hwthread:2"));
    assert_eq!(machine("pack:2 core:3"), machine("pack:2 core:3 pu:1"));
}

#[test]
fn a_bad_topology_is_refused_with_its_word_and_cause() {
    refuses::<Synthetic>(&[
        ("", "the topology is empty"),
        ("pack:2 core", "word 2 (core): expected a level and a count"),
        ("pack:2 kore:4", "word 2 (kore:4): \"kore\" is not a level"),
        ("pack:0", "word 1 (pack:0): \"0\" is not a count"),
        ("pack:2,core:4", "word 1 (pack:2,core:4): \"2,core:4\" is not a count"),
        ("core:2 core:2", "word 2 (core:2): the level core is given twice"),
        ("core:2 pack:2", "word 2 (pack:2): core cannot contain pack"),
        ("l2:2 numa:1 l3:2", "word 3 (l3:2): l2 cannot contain l3"),
        ("pack:999 core:999", "word 2 (core:999): the machine would have more than 16384 CPUs"),
        ("machine:2 core:2", "word 1 (machine:2): a topology describes one machine"),
        ("l3:2(size=1", "nothing closes"),
    ]);
}

#[test]
fn a_bad_policy_is_refused_with_its_cause() {
    refuses::<BindTo>(&[
        ("", "\"\" is not a level"),
        ("sock", "\"sock\" is not a level; the levels are pu, core, l2, l3, numa, package, node, or none"),
        ("core:0", "\"0\" is not a count"),
        ("core:PE=2", "\"pe=2\" cannot follow the level"),
    ]);
    refuses::<MapBy>(&[
        ("ppr:2", "ppr needs a count and a level"),
        ("ppr:numa:2", "\"numa\" is not a count"),
        ("socket:PE=", "\"\" is not a count"),
        ("socket:wide", "\"wide\" cannot follow the level"),
    ]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn cpu_sets_behave_as_sets(a in btree_set(0..200usize, 1..40), b in btree_set(0..200usize, 0..4)) {
        let set = |cpus: &BTreeSet<usize>| cpus.iter().copied().collect::<CpuSet>();
        prop_assert!(set(&a).iter().eq(a.iter().copied()));
        prop_assert_eq!(set(&a).len(), a.len());
        prop_assert_eq!(set(&a).to_string().parse::<CpuSet>().unwrap(), set(&a));
        prop_assert_eq!(set(&a).union(&set(&b)), set(&(&a | &b)));
        prop_assert_eq!(set(&a).intersection(&set(&b)), set(&(&a & &b)));
        prop_assert_eq!(set(&b).without(&set(&a)), set(&(&b - &a)));
        prop_assert_eq!(set(&a).includes(&set(&b)), a.is_superset(&b));
    }

    #[test]
    fn any_text_is_taken_or_refused_with_a_cause(text in "(pack|numa|l3|core|pu|ppr|PE=|[0-9]{1,2}|[-:;, ()é\\[\\]]){0,8}") {
        let errors = [
            text.parse::<Synthetic>().map(|shape| shape.machine()).err(),
            text.parse::<BindTo>().err(),
            text.parse::<MapBy>().err(),
            text.parse::<RankCpus>().err(),
        ];
        prop_assert!(errors.iter().flatten().all(|error| error.to_string().len() > 10));
    }
}
