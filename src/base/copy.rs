//! Copy kernels for data that crosses between cores.
//!
//! The C library's `memcpy` is avoided on x86-64: from a few KiB on it always runs `rep movsb`, which on AMD
//! Zen is eight times slower when the target lies just past the source within a page. That is how a
//! buffer from `malloc` lies to a page-aligned segment.

use std::ops::RangeInclusive;
use std::time::Instant;

/// The size of a cache line.
pub const LINE: usize = 64;

/// A long copy is fastest if its two addresses are equal modulo this.
pub const ALIASING: usize = 4096;

/// Copies `len` bytes.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], but the pointers may be null if `len` is zero.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { any::<PLAIN>(to, from, len) }
}

/// Copies `len` bytes that another core has just written.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_prefetched(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { any::<PREFETCHED>(to, from, len) }
}

/// Copies `len` bytes that no other core is waiting for.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_bulk(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { any::<BULK>(to, from, len) }
}

/// The ways of a long copy.
const PLAIN: u8 = 0;
const PREFETCHED: u8 = 1;
const STREAMED: u8 = 2;
const BULK: u8 = 3;
const STRING: u8 = 4;
const VECTOR: u8 = 5;

#[inline(always)]
unsafe fn any<const WAY: u8>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm moves only bytes within `len`.
    unsafe {
        if len <= 16 {
            match len {
                8.. => ends::<8>(to, from, len),
                4.. => ends::<4>(to, from, len),
                2.. => ends::<2>(to, from, len),
                1 => ends::<1>(to, from, len),
                0 => {}
            }
        } else if len <= 32 {
            ends::<16>(to, from, len);
        } else if len <= LINE {
            ends::<32>(to, from, len);
        } else {
            arch::long::<WAY>(to, from, len);
        }
    }
}

/// Copies the last and the first `N` of `len >= N` bytes. A reader may be polling the line of the first.
#[inline(always)]
unsafe fn ends<const N: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: both pieces lie within `len`.
    unsafe {
        to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
        to.copy_from_nonoverlapping(from, N);
    }
}

/// Starts to fetch the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(at: *const T) {
    arch::prefetch(at.cast());
}

/// Starts to fetch the cache line at an address, which need not be valid, for this core alone.
#[inline(always)]
pub fn prefetch_for_write<T>(at: *const T) {
    arch::prefetch_for_write(at.cast());
}

/// How to write data that another core will read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stores {
    /// Ordinary stores: faster between cores that share a cache.
    #[default]
    Cached,
    /// Stores past the caches: faster between distant cores.
    Streamed,
    /// The processor's own copy. Some take whole lines with it, and do not first fetch them from their last reader.
    String,
}

impl Stores {
    const ALL: [Self; 3] = [Self::Cached, Self::Streamed, Self::String];

    /// Copies `len` bytes. A release store that follows publishes them.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn copy(self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Streamed if len > LINE => arch::long::<STREAMED>(to, from, len),
                Self::String if len > LINE => arch::long::<STRING>(to, from, len),
                _ => any::<VECTOR>(to, from, len),
            }
        }
    }
}

/// Keeps measuring which [`Stores`] are faster towards one reader.
///
/// Locality alone cannot tell: a virtual machine's CPUs move between near and far cores every few seconds.
#[derive(Default)]
pub struct StoreTuner {
    choice: Stores,
    /// The copies since the last one that was timed, and how many have been.
    copies: u32,
    samples: usize,
    /// The samples in a row that have confirmed the choice.
    settled: u32,
    /// The last few costs of each kind of store, in picoseconds a byte.
    costs: [[u32; Self::SAMPLES]; Stores::ALL.len()],
}

impl StoreTuner {
    /// Shorter copies are always cached: a streamed one pays a trip to memory on both sides.
    const SHORTEST: usize = 2048 + LINE;
    /// One in so many copies is timed, each kind in turn. That costs a few percent, so a settled choice has fewer.
    const PERIODS: RangeInclusive<u32> = 32..=256;
    const SAMPLES: usize = 3;
    /// The factor by which each kind must win. Streaming also slows the reader, which the writer cannot time.
    const HANDICAPS: [f32; Stores::ALL.len()] = [1.0, 1.5, 1.0];

    /// One for copies of many pages, at which the processor's own is seldom beaten.
    pub fn for_long_copies() -> Self {
        Self { choice: Stores::String, ..Self::default() }
    }

    /// What its choice has cost lately, in picoseconds a byte. Zero until it has two samples, since the first often
    /// has page faults.
    pub fn cost(&self) -> u32 {
        let samples = self.costs[self.choice as usize].into_iter().filter(|&cost| cost > 0);
        samples.clone().min().filter(|_| samples.count() > 1).unwrap_or(0)
    }

    /// Copies `len` bytes with the faster stores. A release store that follows publishes them.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn copy(&mut self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if len < Self::SHORTEST {
                return copy(to, from, len);
            }
            if self.is_due() {
                self.sample(to, from, len);
            } else {
                self.copies += 1;
                self.choice.copy(to, from, len);
            }
        }
    }

    /// What it has found faster.
    #[inline(always)]
    pub fn choice(&self) -> Stores {
        self.choice
    }

    #[inline(always)]
    fn is_due(&self) -> bool {
        self.copies >= Self::PERIODS.start() + self.settled
    }

    /// Says whether `len` bytes that do not exist yet should be made in place, with ordinary stores.
    /// If not, they should be made elsewhere and go through [`Self::copy`].
    #[inline]
    pub fn admits_in_place(&mut self, len: usize) -> bool {
        if len < Self::SHORTEST {
            return true;
        }
        let admitted = self.choice == Stores::Cached && !self.is_due();
        self.copies += u32::from(admitted);
        admitted
    }

    #[inline(never)]
    unsafe fn sample(&mut self, to: *mut u8, from: *const u8, len: usize) {
        (self.copies, self.samples) = (0, self.samples.wrapping_add(1));
        let turn = self.samples;
        let stores = Stores::ALL[turn % Stores::ALL.len()];
        let start = Instant::now();
        // SAFETY: the caller's promise.
        unsafe { stores.copy(to, from, len) };
        // Stores still on their way belong to the cost.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let cost = (start.elapsed().as_nanos() as u64 * 1000 / len as u64).min(u32::MAX.into());
        self.costs[stores as usize][turn / Stores::ALL.len() % Self::SAMPLES] = cost as u32;
        // An interrupt or a page fault only ever adds to a sample. A kind has no cost until it has all of them.
        let cost = |stores: Stores| {
            let least = self.costs[stores as usize].into_iter().fold(u32::MAX, u32::min);
            (least as f32 * Self::HANDICAPS[stores as usize]) as u64
        };
        if Stores::ALL.into_iter().all(|stores| cost(stores) > 0) {
            let best = Stores::ALL.into_iter().min_by_key(|&stores| cost(stores)).unwrap_or_default();
            let most = Self::PERIODS.end() - Self::PERIODS.start();
            self.settled = if best == self.choice { most.min(self.settled + 1) } else { 0 };
            self.choice = best;
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_zeroupper};
    use std::sync::LazyLock;

    use super::{ALIASING, BULK, LINE, PLAIN, PREFETCHED, STREAMED, STRING, VECTOR, ends};

    /// Up to this length a copy asks for all its lines at once. Beyond it the processor's own guesses do better.
    const MOST_PREFETCHED: usize = 1024;
    /// From this length on the processor's own copy is the faster, if both sides lie alike within their lines.
    const LEAST_STRING: usize = 4096;
    /// A bulk copy goes backwards in blocks of this size, unless it is huge.
    const BLOCK: usize = 16 << 10;
    /// The same with the processor's own copy, which is faster beyond the first-level cache, but slow to start.
    const STRING_BLOCK: usize = 128 << 10;
    const HUGE: usize = 4 << 20;

    /// Intel's own copy is the faster however the two sides lie.
    static IS_INTEL: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Genu");

    #[inline(always)]
    pub fn prefetch(at: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
    }

    #[inline(always)]
    pub fn prefetch_for_write(at: *const u8) {
        // SAFETY: a prefetch never faults, and processors that lack this one skip it.
        unsafe { asm!("prefetchw [{}]", in(reg) at, options(nostack, readonly, preserves_flags)) }
    }

    /// Copies more than a line.
    #[inline(never)]
    pub unsafe fn long<const WAY: u8>(to: *mut u8, from: *const u8, len: usize) {
        let past = to.addr().wrapping_sub(from.addr()) % ALIASING;
        let suits_any = WAY != VECTOR && len >= LEAST_STRING && *IS_INTEL;
        let suits_string = suits_any || !(1..512).contains(&past);
        let is_string = match WAY {
            PLAIN | PREFETCHED => suits_any || (len >= LEAST_STRING && past.is_multiple_of(LINE)),
            way => way == STRING,
        };
        // SAFETY: the caller's promise, and the processor has what `lines` needs. Later stores do not pass a string's.
        unsafe {
            if is_string && suits_string {
                asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _,
                    options(nostack, preserves_flags));
            // The C library knows from which size on to go past all caches.
            } else if (WAY == BULK && len >= HUGE && suits_string) || !is_x86_feature_detected!("avx") {
                to.copy_from_nonoverlapping(from, len);
            } else if WAY == BULK {
                // A program that has just written the data has its end in the cache, and reads a result from the start.
                let is_string = suits_string && len > 2 * BLOCK;
                let copy = if is_string { long::<STRING> } else { long::<VECTOR> };
                let (block, mut end) = (if is_string { STRING_BLOCK } else { BLOCK }, len);
                while end > 2 * block {
                    end -= block;
                    copy(to.add(end), from.add(end), block);
                }
                copy(to, from, end);
            } else {
                lines::<WAY>(to, from, len);
            }
        }
    }

    /// Writes whole lines of the target, and then its ragged ends.
    #[target_feature(enable = "avx")]
    unsafe fn lines<const WAY: u8>(to: *mut u8, from: *const u8, len: usize) {
        // In assembly, because the compiler turns a plain loop back into `memcpy`, and because the
        // bytes may be uninitialised padding.
        macro_rules! line {
            ($store:literal, $at:expr) => {
                asm!(
                    "vmovdqu {low}, [{from} + {at}]",
                    "vmovdqu {high}, [{from} + {at} + 32]",
                    concat!($store, " [{to} + {at}], {low}"),
                    concat!($store, " [{to} + {at} + 32], {high}"),
                    from = in(reg) from, to = in(reg) to, at = in(reg) $at,
                    low = out(ymm_reg) _, high = out(ymm_reg) _,
                    options(nostack, preserves_flags),
                )
            };
        }
        if WAY == PREFETCHED && len <= MOST_PREFETCHED {
            (0..len).step_by(LINE).for_each(|at| prefetch(from.wrapping_add(at)));
        }
        let mut at = to.addr().wrapping_neg() % LINE;
        // SAFETY: `len` exceeds a line, every access lies within it, and `to + at` is aligned to a line.
        unsafe {
            if at != 0 {
                ends::<32>(to, from, LINE);
            }
            while at + LINE <= len {
                if WAY == STREAMED {
                    line!("vmovntdq", at);
                } else {
                    line!("vmovdqa", at);
                }
                at += LINE;
            }
            if WAY == STREAMED {
                // Streamed stores are not ordered by a release store.
                _mm_sfence();
            }
            if at != len {
                ends::<32>(to.add(len - LINE), from.add(len - LINE), LINE);
            }
        }
        _mm256_zeroupper();
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    #[inline(always)]
    pub fn prefetch(_at: *const u8) {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _at, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    pub fn prefetch_for_write(_at: *const u8) {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) _at, options(nostack, readonly, preserves_flags));
        }
    }

    /// Arm cores notice a run of whole lines by themselves and stream it.
    #[inline]
    pub unsafe fn long<const WAY: u8>(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bulk_copy_moves_exactly_its_bytes_around_each_block() {
        let from: Vec<u8> = (0..400_000).map(|n| (n % 251 + 1) as u8).collect();
        let lens = [2, 3, 4, 16, 24].map(|blocks| [0, 1, 63, 65, 200].map(|more| (blocks << 14) - 1 + more));
        // How far the target lies past the source within a page selects the way.
        for (&len, past) in lens.as_flattened().iter().flat_map(|len| [(len, 5), (len, 2053)]) {
            let mut to = vec![0; len + 4101];
            let at = (from.as_ptr().addr() + past).wrapping_sub(to.as_ptr().addr()) % 4096;
            let mut expected = to.clone();
            expected[at..][..len].copy_from_slice(&from[..len]);
            // SAFETY: both have so many bytes.
            unsafe { copy_bulk(to[at..].as_mut_ptr(), from.as_ptr(), len) };
            assert!(to == expected, "{len} bytes, {past} past");
        }
    }

    #[test]
    fn every_length_and_alignment_moves_exactly_its_bytes() {
        let from: Vec<u8> = (0..2400).map(|n| (n % 251 + 1) as u8).collect();
        // SAFETY: the same promise as that of the other two.
        let streamed = |to, from, len| unsafe { Stores::Streamed.copy(to, from, len) };
        // SAFETY: likewise.
        let string = |to, from, len| unsafe { Stores::String.copy(to, from, len) };
        let ways: [unsafe fn(*mut u8, *const u8, usize); 4] = [copy, copy_prefetched, streamed, string];
        for (way, copy) in ways.into_iter().enumerate() {
            let lens = (0..200).chain(1000..1100);
            for (len, shift) in lens.flat_map(|len| (0..LINE).map(move |shift| (len, shift))) {
                let (mut to, mut expected) = ([0; 2400], [0; 2400]);
                expected[shift..][..len].copy_from_slice(&from[3..][..len]);
                // SAFETY: both ranges were just indexed.
                unsafe { copy(to[shift..].as_mut_ptr(), from[3..].as_ptr(), len) };
                assert!(to == expected, "way {way}, {len} bytes at {shift}");
            }
        }
    }
}
