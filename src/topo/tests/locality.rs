use proptest::prelude::*;

use crate::base::Peer;
use crate::topo::testing::{joined, localities, machine, placed, seeded};
use crate::topo::{CpuSet, Level, Locality, Machine};

fn on_four_cores(lists: &str, synthetic: bool, capacity: usize) -> Locality {
    let machine = Machine { synthetic, capacity, ..machine("core:4") };
    Locality::new(machine, lists.split(';').map(|list| list.parse().unwrap()))
}

fn row(locality: &Locality, rank: u32) -> String {
    locality.peers().map(|peer| locality.between(Peer(rank), peer).name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn locality_is_the_deepest_object_that_includes_both_bindings() {
    let locality =
        placed("pack:2 numa:2 l3:2 l2:2 core:2 pu:2", "--rank-cpus 0;1;2;4;8;16;32;0,32;0-63;0-7", 10);
    assert_eq!(row(&locality, 0), "pu core l2 l3 numa package node node node l3");
    assert_eq!(row(&locality, 7), "node node node node node node node node node node");
}

#[test]
fn a_union_of_every_cpu_is_the_node_even_under_one_cache() {
    let locality = placed("pack:1 l3:1 core:3", "--rank-cpus 0;2;1-2;0-2", 4);
    assert_eq!(row(&locality, 0), "pu l3 node node");
    assert_eq!([2, 3].map(|rank| locality.domain(Peer(rank), Level::L3)), [Some(0), None]);
}

#[test]
fn a_binding_outside_the_machine_and_a_foreign_peer_belong_to_the_node_alone() {
    let locality = Locality::new(machine("pack:2 core:2"), ["0", "0,9"].map(|list| list.parse().unwrap()));
    assert_eq!([0, 1, 2].map(|rank| locality.domain(Peer(rank), Level::Package)), [Some(0), None, None]);
}

#[test]
fn a_job_is_crowded_by_its_size_its_bindings_or_the_quota() {
    let crowded = |lists, synthetic, capacity| on_four_cores(lists, synthetic, capacity).crowded();
    assert!(!crowded("0;0-1;0-3;0-3", false, 4));
    assert!(crowded("0;0-1;0-3;0-3", false, 3));
    assert!(crowded("0;1;0-1", false, 4));
    assert!(crowded("0-1;1-2;0,2;0-1", false, 4));
    // Pretended bindings confine nobody.
    assert!(!crowded("0;0", true, 2));
    assert!(crowded("0;1;2", true, 2));
}

#[test]
fn the_surplus_leaves_as_many_ranks_as_the_narrowest_binding_has_cpus() {
    let cases = ["0;1;0-3", "0-3;0-3;0-3;0-3;0-3;0-3", "0-1;0-1;0-1;2-3;2-3", "0;0"];
    assert_eq!(cases.map(|lists| on_four_cores(lists, false, 4).surplus()), [0, 2, 3, 1]);
}

#[test]
fn ranks_on_different_nodes_share_only_the_network() {
    let nodes = ["pack:2 core:1", "l3:1 core:4"].map(|shape| placed(shape, "--bind-to core", 2));
    let locality = joined(nodes.into(), true);
    for locality in [locality.clone(), locality.seen_from(1)] {
        assert_eq!(row(&locality, 0), "pu network node network");
        assert_eq!(row(&locality, 1), "network pu network l3");
        assert_eq!([0, 1].map(|rank| locality.object(Peer(rank), Level::Core)), [Some((0, 0)), Some((1, 0))]);
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn locality_agrees_with_a_search_through_every_object(locality in localities(1..12usize)) {
        let machine = locality.machine();
        let all: Vec<_> = machine.levels().map(|level| (level, machine.cpus_of(level))).collect();
        let around = |cpus: &CpuSet, level: Level, objects: &[CpuSet]| {
            objects.iter().position(|object| object.includes(cpus)).filter(|_| level == Level::Node || *cpus != machine.cpus())
        };
        for a in locality.peers() {
            for (level, objects) in &all {
                prop_assert_eq!(locality.domain(a, *level), around(locality.binding(a), *level, objects));
            }
            for b in locality.peers() {
                let both = locality.binding(a).union(locality.binding(b));
                let deepest = all.iter().find(|(level, objects)| around(&both, *level, objects).is_some());
                prop_assert_eq!(locality.between(a, b), deepest.unwrap().0);
            }
        }
    }
}
