//! Follows a broadcast along the algorithms' own routes, and keeps the manual's table of it true.

use super::Hierarchy;
use crate::base::{Peer, Rank};
use crate::job::tuning::Shape;
use crate::topo::Level;
use crate::topo::testing::placed;

/// The rank from which `me` gets a broadcast: on exactly one of its subgroups, unless it is the root.
pub fn source(hierarchy: &Hierarchy, me: Rank, root: Rank, shape: Shape, radix: usize) -> Option<Rank> {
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
        let known = Hierarchy::new(&locality, &locality.peers().collect::<Vec<_>>());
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
