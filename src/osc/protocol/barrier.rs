//! The barrier of a window's fences, and of its end: dissemination, three flags a round.
//!
//! A member is only ever written to before it passes, and reads only its own flags. So it may reuse
//! their memory as soon as it has passed the last episode.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::shm::sync::AtomicU64;

const RADIX: usize = 4;

/// The number of flags in a round.
pub const WIDTH: usize = RADIX - 1;

/// How far round the ring each of a member's flags comes from. Each [`WIDTH`] of them are a round.
pub fn distances(members: usize) -> impl Iterator<Item = usize> {
    let steps = std::iter::successors(Some(1), |step| Some(step * RADIX));
    let all = steps.flat_map(|step| (1..RADIX).map(move |times| times * step));
    all.take_while(move |&distance| distance < members)
}

/// Which episode of the barrier it is, counted from one, and whether it ends the window.
#[derive(Clone, Copy)]
pub struct Episode {
    pub number: u64,
    pub last: bool,
    /// Whether a member is known to object to that end. All come to know, so the window then stays.
    pub refused: bool,
}

impl Episode {
    #[inline(always)]
    pub fn stamp(self) -> u64 {
        self.number << 2 | u64::from(self.refused) << 1 | u64::from(self.last)
    }

    pub fn stamped(stamp: u64) -> Self {
        Self { number: stamp >> 2, last: stamp & 1 != 0, refused: stamp & 2 != 0 }
    }
}

/// Written by one member and read by another.
#[derive(Default)]
#[repr(transparent)]
pub struct BarrierFlag(AtomicU64);

impl BarrierFlag {
    #[inline(always)]
    pub fn set(&self, episode: Episode) {
        self.0.store(episode.stamp(), Release);
    }

    /// Once the writer has come this far: the episode as the writer knows it.
    #[inline(always)]
    pub fn poll(&self, episode: Episode) -> Option<Episode> {
        let theirs = Episode::stamped(self.0.load(Acquire));
        // A writer that is at the next episode has passed this one. So all agreed on its purpose, and it was no end.
        let passed = Episode { refused: episode.last, ..episode };
        let known = if theirs.number > episode.number { passed } else { theirs };
        (theirs.number >= episode.number).then_some(known)
    }
}
