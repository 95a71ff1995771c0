//! The ranks' search for each case's best choice: from the built-in one, a key at a time.
//!
//! Every decision rests on times that all ranks share, so all take the same path.

use std::io::{self, Write};
use std::sync::Arc;

use super::timing::PointTimer;
use super::{BestChoice, TuningPoint};
use crate::base::error::error;
use crate::base::{Rank, Result};
use crate::coll::hierarchy::Hierarchy;
use crate::coll::{Group, Team};
use crate::job::tuning::{Algorithm, Choice, Collective, FRAGMENTS, RADIXES, Shape};
use crate::runtime;
use crate::runtime::Context;

/// Smaller fragments are allowed, but only ever lose.
const LEAST_FRAGMENT: usize = 4 << 10;

/// Joins the job and measures the cases for its size. Rank 0 prints each finding as a line of JSON.
pub fn run(cases: impl FnOnce(usize) -> Vec<TuningPoint>) -> Result<()> {
    let job = runtime::acquire()?.job();
    let world = Team::new(Group::range(job.size), Context::WORLD);
    let hierarchy = Hierarchy::new(&job.locality, world.group().peers());
    for case in cases(job.size) {
        let builtin = job.tuning.choose(&job.locality, case.collective, case.bytes, job.size);
        let finding = search(&world, &hierarchy, case, builtin)?;
        if job.rank == 0 {
            let said = writeln!(io::stdout(), "{}", serde_json::json!(finding));
            said.map_err(|cause| error!(Other, "cannot report to the launcher: {cause}"))?;
        }
    }
    drop(world);
    runtime::release();
    Ok(())
}

fn search(
    world: &Arc<Team>,
    hierarchy: &Hierarchy,
    case: TuningPoint,
    builtin: Choice,
) -> Result<BestChoice> {
    let mut trial = PointTimer::new(world, case, builtin)?;
    let (mut best, mut tried) = (builtin, vec![effect(builtin, case, hierarchy)]);
    for key in [shapes, algorithms, radixes, fragments] {
        for rival in key(best) {
            let effect = effect(rival, case, hierarchy);
            if !tried.contains(&effect) {
                tried.push(effect);
                if trial.compare(rival, best)?.won {
                    best = rival;
                }
            }
        }
    }
    // Of many rivals, one wins now and then by luck. It will hardly do so twice.
    let contest = trial.compare(best, builtin)?;
    let [_, before] = contest.seconds;
    Ok(if contest.won && best != builtin {
        BestChoice { case, choice: best, seconds: contest.seconds }
    } else {
        BestChoice { case, choice: builtin, seconds: [before; 2] }
    })
}

/// What a choice comes to in a case. Choices that come to the same are not measured apart.
fn effect(choice: Choice, case: TuningPoint, hierarchy: &Hierarchy) -> impl PartialEq + use<> {
    let pulls = matches!(case.collective, Collective::Bcast | Collective::Allgather | Collective::Alltoall);
    let algorithm = match choice.algorithm {
        Algorithm::Sliced if !case.collective.reduces() => Algorithm::Direct,
        Algorithm::SingleCopy if !pulls => Algorithm::Direct,
        algorithm => algorithm,
    };
    let fragment = choice.fragment.min(case.buffer_bytes(hierarchy.leaf_order().len()));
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
