//! Machines and placements for the tests of this layer and of those above it.

use proptest::prelude::*;

use super::{Level, Locality, Machine, OpenMp, Placement, Synthetic};
pub use crate::base::seeded;

pub fn machine(topology: &str) -> Machine {
    topology.parse::<Synthetic>().unwrap().machine()
}

/// Takes options as on a command line, and `threads N` for `OMP_NUM_THREADS`.
pub fn placement(options: &str) -> Placement {
    let with_threads = |n: &str| OpenMp::from_variables(|name| (name == "OMP_NUM_THREADS").then(|| n.into()));
    let mut placement = Placement::default();
    for option in options.split_whitespace().collect::<Vec<_>>().chunks(2) {
        match *option {
            ["--bind-to", value] => placement.bind_to = Some(value.parse().unwrap()),
            ["--map-by", value] => placement.map_by = Some(value.parse().unwrap()),
            ["--rank-cpus", value] => placement.rank_cpus = Some(value.parse().unwrap()),
            ["--cpus-per-rank", value] => placement.cpus_per_rank = Some(value.parse().unwrap()),
            ["threads", value] => placement.openmp.push(with_threads(value)),
            _ => panic!("unknown option {option:?}"),
        }
    }
    placement
}

pub fn placed(topology: &str, options: &str, ranks: usize) -> Locality {
    let machine = machine(topology);
    let bindings = placement(options).bindings(&machine, ranks).unwrap();
    Locality::new(machine, bindings)
}

/// A job on the nodes of `parts`. Its ranks are given their nodes in blocks, or if `cyclic` in turn.
pub fn joined(parts: Vec<Locality>, cyclic: bool) -> Locality {
    let ranks = parts.iter().zip(0..).flat_map(|(part, node)| part.peers().map(move |rank| (rank, node)));
    let mut ranks: Vec<_> = ranks.collect();
    ranks.sort_by_key(|&(rank, node)| (cyclic.then_some(rank.0), node));
    let node_of: Vec<_> = ranks.into_iter().map(|(_, node)| node).collect();
    Locality::across(parts.into_iter().map(|part| ("host".into(), part)), &node_of).unwrap()
}

/// Machines of up to 576 CPUs, with missing levels, missing CPUs and scrambled, sparse numbering.
pub fn machines() -> impl Strategy<Value = Machine> {
    let widths = (1..=2usize, 1..=3usize, 1..=4usize, 1..=3usize, 1..=2usize, 1..=4usize);
    (widths, any::<[bool; 6]>(), 0..4u32).prop_perturb(
        |(widths, [l2, l3, numa, package, swap, scramble], holes), mut rng| {
            let (inner, outer) = if swap { (Level::Numa, Level::L3) } else { (Level::L3, Level::Numa) };
            let levels = [
                (Level::Core, widths.0, true),
                (Level::L2, widths.1, l2),
                (inner, widths.2, l3),
                (outer, widths.3, numa),
                (Level::Package, widths.4, package || numa),
            ];
            let total = widths.5 * levels.iter().map(|&(_, width, _)| width).product::<usize>();
            let present = (0..total).filter(|&position| position == 0 || rng.next_u32() % 8 >= holes);
            let number = |position| if scramble { position * 37 % 577 } else { position };
            let mut cpus = Vec::from_iter(present.map(|position| (number(position), position)));
            cpus.sort();
            let (mut size, mut described) = (1, Vec::new());
            for (level, width, shown) in levels {
                size *= width;
                let labels = || cpus.iter().map(|(_, position)| position / size).collect();
                described.extend(shown.then(|| (level, labels())));
            }
            let cpus = cpus.iter().map(|&(cpu, _)| cpu).collect();
            Machine { synthetic: true, ..Machine::assemble(&cpus, described) }
        },
    )
}

/// Jobs whose ranks are bound to cores, to other objects, to two objects at once, or not at all.
pub fn localities(ranks: impl Strategy<Value = usize>) -> impl Strategy<Value = Locality> {
    (machines(), ranks, 0..8u32).prop_perturb(|(machine, ranks, oddness), mut rng| {
        let choices: Vec<_> = machine.levels().map(|level| machine.cpus_of(level)).collect();
        let mut below = |bound: usize| rng.next_u32() as usize % bound;
        let binding = |_| {
            let odd = below(8) < oddness as usize;
            let objects = &choices[if odd { below(choices.len()) } else { 1 }];
            let first = &objects[below(objects.len())];
            if odd && below(3) == 0 { first.union(&objects[below(objects.len())]) } else { first.clone() }
        };
        Locality::new(machine, (0..ranks).map(binding))
    })
}
