//! The processor's atomics on exposed words. Sign and floating point make no difference to them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::base::copy::copy;

/// A change to a word by an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordOp {
    Set,
    Add,
    And,
    Or,
    Xor,
}

impl WordOp {
    /// The one operand that does what two do in turn.
    #[inline(always)]
    pub fn combine(self, first: u64, second: u64) -> u64 {
        match self {
            Self::Set => second,
            Self::Add => first.wrapping_add(second),
            Self::And => first & second,
            Self::Or => first | second,
            Self::Xor => first ^ second,
        }
    }
}

/// An atomic operation that gives the word's old value.
#[derive(Clone, Copy)]
pub enum Atomic<W> {
    Load,
    Update(WordOp, W),
    /// Stores the second if the word is the first.
    CompareSwap(W, W),
}

impl<W> Atomic<W> {
    /// Its number in a request, and how many operands it has.
    #[inline(always)]
    pub(super) fn encode(&self) -> (u8, u8) {
        match self {
            Self::Update(op, _) => (*op as u8, 1),
            Self::Load => (5, 0),
            Self::CompareSwap(..) => (6, 2),
        }
    }

    /// The one with a number. `operand` gives those that it has, by their indices.
    #[inline(always)]
    pub(super) fn decode(number: u8, operand: impl Fn(usize) -> W) -> Option<Self> {
        use WordOp::*;
        match number {
            5 => Some(Self::Load),
            6 => Some(Self::CompareSwap(operand(0), operand(1))),
            _ => Some(Self::Update(*[Set, Add, And, Or, Xor].get(usize::from(number))?, operand(0))),
        }
    }

    #[inline(always)]
    pub fn map<V>(self, convert: impl Fn(W) -> V) -> Atomic<V> {
        match self {
            Self::Load => Atomic::Load,
            Self::Update(op, value) => Atomic::Update(op, convert(value)),
            Self::CompareSwap(old, new) => Atomic::CompareSwap(convert(old), convert(new)),
        }
    }
}

/// An unsigned integer. Each write releases and each read acquires, so any word can serve as a flag.
///
/// For every method `at` must be aligned and valid.
pub trait Word: Pod + Into<u64> {
    unsafe fn update(at: *mut u8, op: WordOp, value: Self);
    unsafe fn fetch(at: *mut u8, atomic: Atomic<Self>) -> Self;
}

macro_rules! words {
    ($($word:ident $atomic:ident),*) => {$(
        impl Word for $word {
            #[inline(always)]
            unsafe fn update(at: *mut u8, op: WordOp, value: Self) {
                match op {
                    // SAFETY: the caller's promise.
                    WordOp::Set => unsafe { $atomic::from_ptr(at.cast()) }.store(value, Release),
                    // SAFETY: as above.
                    _ => _ = unsafe { Self::fetch(at, Atomic::Update(op, value)) },
                }
            }

            #[inline(always)]
            unsafe fn fetch(at: *mut u8, atomic: Atomic<Self>) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { $atomic::from_ptr(at.cast()) };
                match atomic {
                    Atomic::Load => word.load(Acquire),
                    Atomic::Update(WordOp::Set, value) => word.swap(value, AcqRel),
                    Atomic::Update(WordOp::Add, value) => word.fetch_add(value, AcqRel),
                    Atomic::Update(WordOp::And, value) => word.fetch_and(value, AcqRel),
                    Atomic::Update(WordOp::Or, value) => word.fetch_or(value, AcqRel),
                    Atomic::Update(WordOp::Xor, value) => word.fetch_xor(value, AcqRel),
                    Atomic::CompareSwap(old, new) => {
                        word.compare_exchange(old, new, AcqRel, Acquire).unwrap_or_else(|found| found)
                    }
                }
            }
        }
    )*};
}

words!(u8 AtomicU8, u16 AtomicU16, u32 AtomicU32, u64 AtomicU64);

/// Copies bytes. In a loop over all processes, one often puts a block to its own source.
///
/// # Safety
/// Both are valid for `len` bytes, and are the same or do not overlap.
#[inline(always)]
pub unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    if from != to {
        // SAFETY: the caller's promise.
        unsafe { copy(to, from, len) }
    }
}

/// [`copy_bytes`] for a put. One word may be a flag, and is written once and whole.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn put_bytes(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { if len <= size_of::<u64>() { copy_words(to, from, len) } else { copy_bytes(to, from, len) } }
}

/// Copies a few bytes, and writes each aligned word among them once and whole.
///
/// A fast copy writes some bytes twice, which would undo the answer of a process that waits for one of them.
///
/// # Safety
/// As for [`copy_bytes`].
#[inline(always)]
pub unsafe fn copy_words(mut to: *mut u8, mut from: *const u8, mut len: usize) {
    #[inline(always)]
    unsafe fn one<W>(to: *mut u8, from: *const u8) -> usize {
        // SAFETY: `to` is aligned for it, and both have room. The bytes may be padding.
        unsafe {
            let word = from.cast::<std::mem::MaybeUninit<W>>().read_unaligned();
            to.cast::<std::mem::MaybeUninit<W>>().write_volatile(word);
        }
        size_of::<W>()
    }
    while len > 0 {
        let fits = |size: usize| len >= size && to.addr().is_multiple_of(size);
        // SAFETY: each piece lies within `len`.
        unsafe {
            let done = match () {
                () if fits(8) => one::<u64>(to, from),
                () if fits(4) => one::<u32>(to, from),
                () if fits(2) => one::<u16>(to, from),
                () => one::<u8>(to, from),
            };
            (to, from, len) = (to.add(done), from.add(done), len - done);
        }
    }
}
