use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::base::seeded;
use crate::job::control::codec;
use crate::topo::testing::{joined, localities, placed};

fn world(locality: &Locality) -> Hierarchy {
    Hierarchy::new(locality, &locality.peers().collect::<Vec<_>>())
}

fn words(ranks: &[Rank]) -> String {
    ranks.iter().map(Rank::to_string).collect::<Vec<_>>().join(" ")
}

fn levels(hierarchy: &Hierarchy) -> Vec<String> {
    let groups =
        |groups: Vec<Vec<Rank>>| groups.iter().map(|group| words(group)).collect::<Vec<_>>().join(" | ");
    hierarchy.levels().map(|(level, all)| format!("{level}: {}", groups(all))).collect()
}

fn subgroups(hierarchy: &Hierarchy, me: u32, shape: Shape, radix: usize) -> Vec<String> {
    hierarchy.path(Rank(me), shape, radix).iter().map(|subgroup| words(&subgroup.members)).collect()
}

#[test]
fn ranks_mapped_over_sockets_group_by_cache_then_socket() {
    let hierarchy = world(&placed("pack:2 numa:1 l3:2 core:2 pu:2", "--map-by package --bind-to core", 8));
    assert_eq!(levels(&hierarchy), ["l3: 0 2 | 4 6 | 1 3 | 5 7", "numa: 0 4 | 1 5", "node: 0 1"]);
    assert_eq!(words(hierarchy.leaf_order()), "0 2 4 6 1 3 5 7");
    assert_eq!(subgroups(&hierarchy, 0, Shape::Full, 8), ["0 2", "0 4", "0 1"]);
    assert_eq!(subgroups(&hierarchy, 5, Shape::Full, 8), ["5 7", "1 5"]);
    assert_eq!(subgroups(&hierarchy, 0, Shape::NoSockets, 8), ["0 2", "0 4 1 5"]);
    assert_eq!(subgroups(&hierarchy, 7, Shape::Flat, 8), ["0 2 4 6 1 3 5 7"]);
}

#[test]
fn a_widely_bound_rank_stands_alone_until_an_object_includes_it() {
    let hierarchy = world(&placed("pack:2 l3:2 core:2", "--rank-cpus 0-7;0;3-4;1;0-3;6;7", 7));
    assert_eq!(
        levels(&hierarchy),
        ["l3: 0 | 1 3 | 4 | 2 | 5 6", "package: 0 | 1 4 | 2 | 5", "node: 0 1 2 5"]
    );
}

#[test]
fn unbound_ranks_and_a_team_of_one_make_one_group() {
    assert_eq!(levels(&world(&placed("pack:2 core:2", "--bind-to none", 3))), ["node: 0 1 2"]);
    let alone = Hierarchy::new(&placed("pack:2 core:2", "--bind-to core", 3), &[Peer(2)]);
    assert_eq!(levels(&alone), ["node: 0"]);
    assert_eq!(alone.path(Rank(0), Shape::Full, 8), []);
}

#[test]
fn a_wide_group_becomes_a_k_nomial_tree() {
    let hierarchy = Hierarchy::by_rank(22);
    assert_eq!(subgroups(&hierarchy, 0, Shape::Full, 4), ["0 1 2 3", "0 4 8 12", "0 16"]);
    assert_eq!(subgroups(&hierarchy, 20, Shape::Full, 4), ["20 21", "16 20"]);
}

#[test]
fn ranks_with_different_tables_get_different_fingerprints() {
    let fingerprint = |options| world(&placed("pack:2 core:3", options, 6)).fingerprint();
    let all = ["--bind-to none", "--bind-to core", "--bind-to package"].map(fingerprint);
    assert_eq!(HashSet::from(all).len(), 3);
}

#[test]
fn the_table_for_thousands_of_ranks_is_small() {
    let locality = placed("pack:2 numa:4 l3:2 core:8 pu:2", "--bind-to core", 4096);
    assert!(codec::encode(&locality).len() < 10 << 10);
}

#[test]
fn nodes_are_the_top_level_whatever_their_machines() {
    let parts = [("pack:2 core:2", "--bind-to core", 4), ("core:2", "--bind-to none", 2), ("core:1", "", 1)];
    let locality =
        joined(parts.map(|(machine, options, ranks)| placed(machine, options, ranks)).into(), true);
    let hierarchy = world(&locality);
    assert_eq!(
        levels(&hierarchy),
        ["package: 0 3 | 5 6 | 1 | 4 | 2", "node: 0 5 | 1 4 | 2", "network: 0 1 2"]
    );
    assert_eq!(subgroups(&hierarchy, 0, Shape::Flat, 64), ["0 3 5 6"]);
    assert_eq!(subgroups(&hierarchy, 2, Shape::Flat, 64), [""; 0]);
    assert_eq!(hierarchy.node_leaders().unwrap().bounds, [0, 4, 6, 7]);
    assert_eq!(Hierarchy::new(&locality, &[Peer(4), Peer(1)]).node_leaders(), None);

    let in_order = Hierarchy::in_order(&locality, &locality.peers().collect::<Vec<_>>());
    assert_eq!(levels(&in_order), ["node: 0 | 1 | 2 | 3 | 4 | 5 6", "network: 0 1 2 3 4 5"]);
}

/// The rank from which `me` gets a broadcast: on exactly one of its subgroups, unless it is the root.
fn source(hierarchy: &Hierarchy, me: Rank, root: Rank, shape: Shape, radix: usize) -> Option<Rank> {
    let path = hierarchy.path(me, shape, radix);
    let sources = path.iter().map(|subgroup| subgroup.members[subgroup.toward(hierarchy.position(root))]);
    let sources: Vec<_> = sources.filter(|&source| source != me).collect();
    assert_eq!(sources.len(), usize::from(me != root));
    sources.first().copied()
}

#[test]
fn the_manuals_table_of_crossings_is_what_the_routes_give() {
    const RANKS: usize = 128;
    let mut table = String::new();
    for map_by in ["core", "package"] {
        let locality =
            placed("pack:2 numa:4 l3:2 core:8 pu:1", &format!("--bind-to core --map-by {map_by}"), RANKS);
        let known = world(&locality);
        for (name, hierarchy, shape, radix) in [
            ("binomial by rank, blind to the machine", &Hierarchy::by_rank(RANKS), Shape::Flat, 2),
            ("one flat group", &known, Shape::Flat, RANKS),
            ("flat, radix 64", &known, Shape::Flat, 64),
            ("no-sockets, radix 8", &known, Shape::NoSockets, 8),
            ("full, radix 8", &known, Shape::Full, 8),
        ] {
            let (mut counts, mut depth) = ([0; Level::ALL.len()], 0);
            let sources: Vec<_> =
                (0..RANKS).map(|me| source(hierarchy, Rank::at(me), Rank(0), shape, radix)).collect();
            for (me, from) in sources.iter().enumerate() {
                let Some(from) = from else { continue };
                counts[locality.between(Peer(me as u32), Peer(from.0)) as usize] += 1;
                depth = depth.max(std::iter::successors(Some(*from), |rank| sources[rank.index()]).count());
            }
            let [l3, numa, package, node] =
                [Level::L3, Level::Numa, Level::Package, Level::Node].map(|level| counts[level as usize]);
            table += &format!("| `{map_by}` | {name} | {l3} | {numa} | {package} | {node} | {depth} |\n");
        }
    }
    assert!(
        include_str!("../../../docs/placement.md").contains(&table),
        "docs/placement.md should have:\n{table}"
    );
}

/// A job on up to five nodes, each with a machine and bindings of its own.
fn clusters() -> impl Strategy<Value = Locality> {
    (prop::collection::vec(localities(1..12usize), 1..=5), any::<bool>())
        .prop_map(|(parts, cyclic)| joined(parts, cyclic))
}

/// A job, and some of its ranks in any order.
fn teams(jobs: impl Strategy<Value = Locality>) -> impl Strategy<Value = (Locality, Vec<Peer>)> {
    (jobs, any::<[bool; 2]>()).prop_perturb(|(locality, [whole, permuted]), mut rng| {
        let mut peers: Vec<_> =
            locality.peers().filter(|peer| whole || peer.0 == 0 || rng.next_u32() % 3 > 0).collect();
        if permuted {
            peers.sort_by_cached_key(|_| rng.next_u32());
        }
        (locality, peers)
    })
}

/// The brackets of some leaves that are joined pairwise.
pub fn joined_pairwise(leaves: Range<usize>) -> String {
    let middle = leaves.start + leaves.len().next_power_of_two() / 2;
    match leaves.len() {
        1 => leaves.start.to_string(),
        _ => joined_with(&joined_pairwise(leaves.start..middle), &joined_pairwise(middle..leaves.end), true),
    }
}

pub fn joined_with(ours: &str, theirs: &str, ours_first: bool) -> String {
    if ours_first { format!("({ours} {theirs})") } else { format!("({theirs} {ours})") }
}

/// Combines neighbors, lowest join first, and writes down the brackets.
fn combine(values: &[String], joins: &[u32]) -> String {
    let Some(top) = (0..joins.len()).max_by_key(|&index| joins[index]) else { return values[0].clone() };
    let left = combine(&values[..=top], &joins[..top]);
    joined_with(&left, &combine(&values[top + 1..], &joins[top + 1..]), true)
}

/// The brackets of a reduction that goes up `path`, and gets the other members' parts likewise.
fn ascend(me: Rank, path: &[Subgroup], paths: &[Vec<Subgroup>]) -> String {
    let Some((top, below)) = path.split_last() else { return me.to_string() };
    let others = top.members[1..].iter().map(|&member| {
        let own = &paths[member.index()];
        ascend(member, &own[..own.len() - 1], paths)
    });
    combine(&std::iter::once(ascend(me, below, paths)).chain(others).collect::<Vec<_>>(), &top.joins)
}

/// The brackets that the manual promises: pairwise within each group, level by level.
fn pairwise(hierarchy: &Hierarchy) -> String {
    let mut values: Vec<_> = (0..hierarchy.leaf_order().len()).map(|rank| rank.to_string()).collect();
    for group in hierarchy.levels().flat_map(|(_, groups)| groups) {
        let mut round: Vec<_> = group.iter().map(|rank| values[rank.index()].clone()).collect();
        while round.len() > 1 {
            round = round.chunks(2).map(|pair| combine(pair, &[0][..pair.len() - 1])).collect();
        }
        values[group[0].index()] = round.remove(0);
    }
    values.remove(0)
}

/// Checks the groups against their definition.
fn check_levels(locality: &Locality, peers: &[Peer], hierarchy: &Hierarchy) {
    let mut remaining: Vec<_> = (0..peers.len()).map(Rank::at).collect();
    for (level, groups) in hierarchy.levels() {
        let mut members = groups.concat();
        members.sort();
        assert_eq!(members, remaining, "each leader from below stands in one group");
        assert!(groups.len() < remaining.len() || peers.len() == 1, "the level adds nothing");
        let mut seen = HashSet::new();
        for group in &groups {
            let domain = |rank: &Rank| locality.object(peers[rank.index()], level);
            assert!(group.is_sorted() && group.iter().all(|rank| domain(rank) == domain(&group[0])));
            assert!(domain(&group[0]).map_or(group.len() == 1, |object| seen.insert(object)));
        }
        remaining = groups.iter().map(|group| group[0]).collect();
        remaining.sort();
    }
    assert_eq!(remaining, [Rank(0)]);
}

/// Checks that all ranks see the same subgroups, and that these make the one reduction tree.
fn check_paths(hierarchy: &Hierarchy, shape: Shape, radix: usize) -> Vec<Vec<Subgroup>> {
    let size = hierarchy.leaf_order().len();
    let network = hierarchy.node_leaders();
    let path = |me: Rank| {
        let top = network.clone().filter(|leaders| leaders.members.contains(&me));
        hierarchy.path(me, shape, radix).into_iter().chain(top).collect::<Vec<_>>()
    };
    let paths: Vec<_> = (0..size).map(Rank::at).map(path).collect();
    let mut views = HashMap::<_, Vec<Rank>>::new();
    for &me in hierarchy.leaf_order() {
        let path = &paths[me.index()];
        assert!(path.iter().rev().skip(1).all(|subgroup| subgroup.members[0] == me));
        path.iter().for_each(|subgroup| views.entry(subgroup).or_default().push(me));
    }
    for (subgroup, viewers) in views {
        assert_eq!(subgroup.members, viewers);
        assert!((2..=radix).contains(&viewers.len()) || Some(subgroup) == network.as_ref());
        assert!(
            viewers.iter().zip(&subgroup.bounds).all(|(&rank, &bound)| hierarchy.leaf_order()[bound] == rank)
        );
    }
    assert!(paths[0].last().is_none_or(|top| top.bounds.last() == Some(&size)));
    assert_eq!(ascend(Rank(0), &paths[0], &paths), pairwise(hierarchy));
    paths
}

/// Checks that a broadcast reaches everyone, and enters each object once, or never if the root is in it.
fn check_bcast(locality: &Locality, peers: &[Peer], sources: &[Option<Rank>], root: Rank, levels: &[Level]) {
    for me in (0..peers.len()).map(Rank::at) {
        assert_eq!(std::iter::successors(Some(me), |rank| sources[rank.index()]).take(64).last(), Some(root));
    }
    for &level in levels {
        let domain = |rank: Rank| locality.domain(peers[rank.index()], level);
        let mut entered: HashSet<_> = domain(root).into_iter().collect();
        for (me, from) in sources.iter().enumerate() {
            if let (Some(object), Some(from)) = (domain(Rank::at(me)), *from) {
                let is_once = domain(from) == Some(object) || entered.insert(object);
                assert!(is_once, "{level} {object} is entered twice");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn all_ranks_derive_one_hierarchy((locality, peers) in teams(localities(1..=4096usize))) {
        let hierarchy = Hierarchy::new(&locality, &peers);
        check_levels(&locality, &peers, &hierarchy);
        let received: Locality = codec::decode(&codec::encode(&locality)).unwrap();
        prop_assert_eq!(Hierarchy::new(&received, &peers), hierarchy);
    }

    #[test]
    fn every_shape_and_radix_keeps_the_reduction_tree((locality, peers) in teams(localities(1..100usize)), shape in select(Shape::ALL), bits in 1..=6) {
        let (hierarchy, radix) = (Hierarchy::new(&locality, &peers), 1usize << bits);
        let paths = check_paths(&hierarchy, shape, radix);
        prop_assert!(shape != Shape::Flat || peers.len() > radix || paths[0].len() <= 1);
    }

    #[test]
    fn all_nodes_derive_one_tree_and_no_subgroup_leaves_its_node((locality, peers) in teams(clusters()), shape in select(Shape::ALL), bits in 1..=6) {
        check_levels(&locality, &peers, &Hierarchy::new(&locality, &peers));
        prop_assert!(Hierarchy::in_order(&locality, &peers).leaf_order().is_sorted());
        for derive in [Hierarchy::new, Hierarchy::in_order] {
            let hierarchy = derive(&locality, &peers);
            prop_assert_eq!(&derive(&locality.clone().seen_from(locality.nodes() - 1), &peers), &hierarchy);
            check_paths(&hierarchy, shape, 1usize << bits);
            for (me, &peer) in peers.iter().enumerate() {
                let mut mates = hierarchy.path(Rank::at(me), shape, 1usize << bits).into_iter().flat_map(|subgroup| subgroup.members);
                prop_assert!(mates.all(|mate| locality.node(peers[mate.index()]) == locality.node(peer)));
            }
        }
    }

    #[test]
    fn a_broadcast_from_any_root_enters_each_object_once(
        (locality, peers) in teams(localities(1..100usize)), shape in select(Shape::ALL), bits in 1..=6, root: Index,
    ) {
        let (hierarchy, root) = (Hierarchy::new(&locality, &peers), Rank::at(root.index(peers.len())));
        let sources: Vec<_> = (0..peers.len()).map(|me| source(&hierarchy, Rank::at(me), root, shape, 1usize << bits)).collect();
        check_bcast(&locality, &peers, &sources, root, if shape == Shape::Full { &Level::ALL } else { &[] });
    }
}

// Each rank's path takes time linear in the team, so all of them together take long.
proptest! {
    #![proptest_config(seeded(3))]

    #[test]
    fn thousands_of_ranks_agree_and_a_broadcast_enters_each_package_once((locality, peers) in teams(localities(Just(4096))), root: Index) {
        let (hierarchy, root) = (Hierarchy::new(&locality, &peers), Rank::at(root.index(peers.len())));
        let paths = check_paths(&hierarchy, Shape::Full, 16);
        let sources = paths.iter().enumerate().map(|(me, path)| {
            let sources = path.iter().map(|subgroup| subgroup.members[subgroup.toward(hierarchy.position(root))]);
            sources.into_iter().find(|source| source.index() != me)
        });
        check_bcast(&locality, &peers, &sources.collect::<Vec<_>>(), root, &Level::ALL);
    }
}
