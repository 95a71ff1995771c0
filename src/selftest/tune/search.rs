//! The ranks' search for each point's best choice: from the built-in one, by coordinate descent.
//!
//! Every decision rests on times that all ranks share, so all take the same path.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::timing::{PointTimer, TuningPoint};
use crate::base::error::error;
use crate::base::{Rank, Result};
use crate::coll::hierarchy::Hierarchy;
use crate::coll::{Group, Team};
use crate::job::tuning::{Algorithm, Choice, Collective, FRAGMENTS, RADIXES, Shape};
use crate::runtime::Context;

/// Smaller fragments are allowed, but only ever lose.
const LEAST_FRAGMENT: usize = 4 << 10;

/// The fastest choice that the ranks have found at a point.
#[derive(Serialize, Deserialize)]
pub struct BestChoice {
    pub point: TuningPoint,
    pub choice: Choice,
    /// The time of one call with that choice, and with the built-in one.
    pub seconds: [f64; 2],
}

/// Joins the job and measures the points for its size. Rank 0 prints each result as a line of JSON.
pub fn run(points: impl FnOnce(usize) -> Vec<TuningPoint>) -> Result<()> {
    let job = crate::diag::acquire()?.job();
    let world = Team::new(Group::range(job.size), Context::WORLD);
    let hierarchy = Hierarchy::new(&job.locality, world.group().peers());
    for point in points(job.size) {
        let builtin = job.tuning.choose(&job.locality, point.collective, point.bytes, job.size);
        let best = search(&world, &hierarchy, point, builtin)?;
        if job.rank == 0 {
            let written = writeln!(io::stdout(), "{}", serde_json::json!(best));
            written.map_err(|cause| error!(Other, "cannot report to the launcher: {cause}"))?;
        }
    }
    drop(world);
    crate::p2p::release();
    Ok(())
}

fn search(world: &Team, hierarchy: &Hierarchy, point: TuningPoint, builtin: Choice) -> Result<BestChoice> {
    let mut timer = PointTimer::new(world, point, builtin)?;
    let (mut best, mut tried) = (builtin, vec![effect(builtin, point, hierarchy)]);
    for key in [shapes, algorithms, radixes, fragments] {
        for candidate in key(best) {
            let effect = effect(candidate, point, hierarchy);
            if !tried.contains(&effect) {
                tried.push(effect);
                if timer.compare(candidate, best)?.won {
                    best = candidate;
                }
            }
        }
    }
    // Of many candidates, one wins now and then by luck. It will hardly do so twice.
    let speedup = timer.compare(best, builtin)?;
    let [_, before] = speedup.seconds;
    Ok(if speedup.won && best != builtin {
        BestChoice { point, choice: best, seconds: speedup.seconds }
    } else {
        BestChoice { point, choice: builtin, seconds: [before; 2] }
    })
}

/// What a choice does at a point. Of choices with the same effect, only one is measured.
fn effect(choice: Choice, point: TuningPoint, hierarchy: &Hierarchy) -> impl PartialEq + use<> {
    let has_single_copy =
        matches!(point.collective, Collective::Bcast | Collective::Allgather | Collective::Alltoall);
    let algorithm = match choice.algorithm {
        Algorithm::Sliced if !point.collective.reduces() => Algorithm::Direct,
        Algorithm::SingleCopy if !has_single_copy => Algorithm::Direct,
        algorithm => algorithm,
    };
    let fragment = choice.fragment.min(point.buffer_bytes(hierarchy.leaf_order().len()));
    (hierarchy.path(Rank(0), choice.shape, choice.radix), algorithm, fragment)
}

fn shapes(from: Choice) -> Vec<Choice> {
    // Merging levels does nothing unless the radix leaves room for it.
    let variants = |&shape| [from.radix, *RADIXES.end()].map(|radix| Choice { shape, radix, ..from });
    Shape::ALL.iter().flat_map(variants).collect()
}

fn algorithms(from: Choice) -> Vec<Choice> {
    Algorithm::ALL.iter().map(|&algorithm| Choice { algorithm, ..from }).collect()
}

fn radixes(from: Choice) -> Vec<Choice> {
    RADIXES.filter(|radix| radix.is_power_of_two()).map(|radix| Choice { radix, ..from }).collect()
}

fn fragments(from: Choice) -> Vec<Choice> {
    (LEAST_FRAGMENT.ilog2()..=FRAGMENTS.end().ilog2())
        .map(|bits| Choice { fragment: 1 << bits, ..from })
        .collect()
}
