//! The choices that hold where no rule says otherwise.

use super::{Algorithm, Choice, Collective, FRAGMENTS, RADIXES, Rule, Shape, Tuning};
use crate::topo::Locality;

/// From this size, reading every member's whole contribution costs more than a second round.
const SLICED_FROM: usize = 4 << 10;
/// Where ranks take turns on a CPU, that round costs each as much as reading so many bytes.
const TURN: usize = 64 << 10;
/// There, an all-to-all with so many bytes from each rank takes so many rounds that the kernel's copy is faster.
const PULLED_FROM: usize = 2 << 20;
const FRAGMENT: usize = 32 << 10;

#[inline(always)]
pub fn choose(locality: &Locality, collective: Collective, bytes: usize, ranks: usize) -> Choice {
    if locality.is_oversubscribed() {
        return in_turns(collective, bytes, ranks);
    }
    // Nothing of an all-to-all is shared between readers, so leaders would only copy it again.
    let (shape, radix) =
        if collective == Collective::Alltoall { (Shape::Flat, 64) } else { (Shape::Full, 8) };
    let is_sliced = collective.reduces() && bytes >= SLICED_FROM && ranks > 2;
    let algorithm = if is_sliced { Algorithm::Sliced } else { Algorithm::Direct };
    Choice { shape, algorithm, radix, fragment: FRAGMENT }
}

/// Ranks that take turns on a CPU pay a switch for each level and each round, and distance matters little.
#[inline(never)]
fn in_turns(collective: Collective, bytes: usize, ranks: usize) -> Choice {
    let (radix, fragment) = (*RADIXES.end(), *FRAGMENTS.end());
    let reaches = |total: usize, parts: usize| parts > 0 && bytes >= (total / parts).next_power_of_two();
    let algorithm = match collective {
        Collective::Alltoall if ranks <= radix && reaches(PULLED_FROM, ranks) => Algorithm::SingleCopy,
        _ if collective.reduces() && reaches(TURN, ranks.min(radix).saturating_sub(2)) => Algorithm::Sliced,
        _ => Algorithm::Direct,
    };
    Choice { shape: Shape::Flat, algorithm, radix, fragment }
}

/// One crew, as in a crowded job, since spawned ranks are not bound.
pub fn between_jobs() -> Tuning {
    let mut tuning = Tuning::default();
    for &collective in Collective::ALL {
        for (bytes, ranks, algorithm) in [(0, 0, Algorithm::Direct), (SLICED_FROM, 3, Algorithm::Sliced)] {
            let (bytes, ranks) = (bytes..=usize::MAX, ranks..=usize::MAX);
            let (shape, algorithm, radix, fragment) =
                (Some(Shape::Flat), Some(algorithm), Some(64), Some(FRAGMENT));
            tuning.add(collective, Rule { bytes, ranks, shape, algorithm, radix, fragment });
        }
    }
    tuning
}
