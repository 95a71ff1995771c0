//! What a PE asks of one on another node, as it travels, and how that one carries it out.
//!
//! A request is any number of *orders* end to end, each a head of 8 bytes and then its operands in as many
//! more. So an update takes 16 bytes. The target uses the processor's atomics, as the PEs of its node do.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use bytemuck::cast_slice;

use super::word::{Atomic, Word, WordOp, copy_words};
use crate::base::copy::{copy, prefetch_for_write};

/// The most bytes that one order moves.
pub const LONGEST: usize = 1 << LEN_BITS;
/// The most words that one order takes.
pub const MOST_WORDS: usize = 1 + LONGEST / WORD;

const WORD: usize = size_of::<u64>();
/// From its low end a head holds the kind, whether words have 8 bytes, the length less one, and the place.
const KIND_BITS: u32 = 4;
const LEN_BITS: u32 = 12;
const LEN_SHIFT: u32 = KIND_BITS + 1;
const PLACE_SHIFT: u32 = LEN_SHIFT + LEN_BITS;
const _: () = assert!(2 * super::env::LARGEST_HEAP <= 1 << (u64::BITS - PLACE_SHIFT));

/// So many orders ahead the target fetches lines, so that their misses overlap.
const AHEAD: usize = 16;

/// What an order does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Changes a word by the operand.
    Update(WordOp),
    /// The same, and answers with the old value.
    Fetch(WordOp),
    /// Stores the second operand if the word is the first, and answers with the old value.
    CompareSwap,
    /// Answers with words, each read atomically.
    Load,
    /// Writes the words that follow, each atomically.
    Store,
    /// Writes the bytes that follow.
    Put,
}

/// By their numbers in a head.
#[rustfmt::skip]
const KINDS: [Kind; 14] = {
    use {Kind::*, WordOp::*};
    [
        Update(Set), Update(Add), Update(And), Update(Or), Update(Xor),
        Fetch(Set), Fetch(Add), Fetch(And), Fetch(Or), Fetch(Xor),
        CompareSwap, Load, Store, Put,
    ]
};

/// The first word of an order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head(u64);

impl Head {
    /// For 1 to [`LONGEST`] bytes. Unless it is a put, they are aligned words of `W`, of 4 or 8 bytes.
    #[inline(always)]
    pub fn new<W>(kind: Kind, place: usize, len: usize) -> Self {
        debug_assert!((1..=LONGEST).contains(&len));
        let kind = match kind {
            Kind::Update(op) => op as usize,
            Kind::Fetch(op) => 5 + op as usize,
            Kind::CompareSwap => 10,
            Kind::Load => 11,
            Kind::Store => 12,
            Kind::Put => 13,
        };
        let is_wide = usize::from(size_of::<W>() == WORD);
        Self((place << PLACE_SHIFT | (len - 1) << LEN_SHIFT | is_wide << KIND_BITS | kind) as u64)
    }

    #[inline(always)]
    fn kind(self) -> Option<Kind> {
        KINDS.get(self.0 as usize % (1 << KIND_BITS)).copied()
    }

    #[inline(always)]
    fn is_wide(self) -> bool {
        self.0 & 1 << KIND_BITS != 0
    }

    #[inline(always)]
    fn len(self) -> usize {
        (self.0 >> LEN_SHIFT) as usize % LONGEST + 1
    }

    #[inline(always)]
    fn place(self) -> usize {
        (self.0 >> PLACE_SHIFT) as usize
    }
}

/// An atomic that answers with the old value, and how many of the words it takes.
pub fn fetching<W: Word>(place: usize, atomic: Atomic<W>) -> ([u64; 3], usize) {
    let head = |kind| Head::new::<W>(kind, place, size_of::<W>()).0;
    match atomic.map(W::into) {
        Atomic::Load => ([head(Kind::Load), 0, 0], 1),
        Atomic::Update(op, value) => ([head(Kind::Fetch(op)), value, 0], 2),
        Atomic::CompareSwap(old, new) => ([head(Kind::CompareSwap), old, new], 3),
    }
}

/// A load of the words in `len` bytes.
pub fn loading<W: Word>(place: usize, len: usize) -> [u64; 1] {
    [Head::new::<W>(Kind::Load, place, len).0]
}

/// Orders without an answer, for one target.
#[derive(Default)]
pub struct Parcel {
    words: Vec<u64>,
    /// The head of the last, if that is an update.
    last: Option<Head>,
}

impl Parcel {
    /// Adds an update, or joins the last order if that is the same on the same word.
    #[inline(always)]
    pub fn update<W: Word>(&mut self, place: usize, op: WordOp, value: W) {
        let head = Head::new::<W>(Kind::Update(op), place, size_of::<W>());
        match self.words.last_mut() {
            Some(earlier) if self.last == Some(head) => *earlier = op.combine(*earlier, value.into()),
            _ => self.words.extend([head.0, value.into()]),
        }
        self.last = Some(head);
    }

    /// Adds a put or a store.
    ///
    /// # Safety
    /// `from` is valid for the head's length.
    #[inline(always)]
    pub unsafe fn write(&mut self, head: Head, from: *const u8) {
        self.words.push(head.0);
        let start = self.words.len();
        self.words.resize(start + head.len().div_ceil(WORD), 0);
        // SAFETY: the caller's promise, and the room was just made.
        unsafe { copy(self.words.as_mut_ptr().add(start).cast(), from, head.len()) };
        self.last = None;
    }

    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// Empties it, and keeps room for at most so many words.
    pub fn clear(&mut self, room: usize) {
        self.words.clear();
        self.words.shrink_to(room);
        self.last = None;
    }
}

/// Takes the first order off a request.
#[inline(always)]
fn next<'a>(request: &mut &'a [u64]) -> Option<(Head, Kind, &'a [u64])> {
    let (&head, rest) = request.split_first()?;
    let (head, kind) = (Head(head), Head(head).kind()?);
    let operands;
    (operands, *request) = rest.split_at_checked(match kind {
        Kind::Update(_) | Kind::Fetch(_) => 1,
        Kind::CompareSwap => 2,
        Kind::Load => 0,
        Kind::Store | Kind::Put => head.len().div_ceil(WORD),
    })?;
    Some((head, kind, operands))
}

/// Carries out a request, and appends what it answers. It stops at an order that does not fit, and says
/// whether all did.
///
/// # Safety
/// `area` is valid for `len` bytes and aligned to 8.
pub unsafe fn carry_out(mut request: &[u64], area: *mut u8, len: usize, answer: &mut Vec<u8>) -> bool {
    let mut ahead = request;
    let mut warm =
        || next(&mut ahead).inspect(|(head, ..)| prefetch_for_write(area.wrapping_add(head.place())));
    (0..AHEAD).map_while(|_| warm()).for_each(drop);
    while let Some((head, kind, operands)) = next(&mut request) {
        warm();
        // SAFETY: the caller's promise, and the order lies within the area.
        let is_done = head.place() + head.len() <= len
            && unsafe {
                let at = area.add(head.place());
                match head.is_wide() {
                    true => apply::<u64>(kind, at, head.len(), operands, answer),
                    false => apply::<u32>(kind, at, head.len(), operands, answer),
                }
            };
        if !is_done {
            return false;
        }
    }
    request.is_empty()
}

/// `at` is valid for `len` bytes. Says whether those are whole words, if they must be.
#[inline(always)]
unsafe fn apply<W: Word>(
    kind: Kind,
    at: *mut u8,
    len: usize,
    operands: &[u64],
    answer: &mut Vec<u8>,
) -> bool {
    let (size, data) = (size_of::<W>(), cast_slice::<u64, u8>(operands));
    if kind != Kind::Put && !(at.addr() | len).is_multiple_of(size) {
        return false;
    }
    let operand = |index: usize| W::narrow(operands[index]);
    let mut give = |old: W| answer.extend_from_slice(bytemuck::bytes_of(&old));
    let offsets = (0..len).step_by(size);
    // SAFETY: the caller's promise. The words are aligned, and an order that writes has `len` bytes of data.
    unsafe {
        match kind {
            Kind::Update(op) => W::update(at, op, operand(0)),
            Kind::Fetch(op) => give(W::fetch(at, Atomic::Update(op, operand(0)))),
            Kind::CompareSwap => give(W::fetch(at, Atomic::CompareSwap(operand(0), operand(1)))),
            Kind::Load => offsets.for_each(|n| give(W::fetch(at.add(n), Atomic::Load))),
            Kind::Store => offsets
                .for_each(|n| W::update(at.add(n), WordOp::Set, data.as_ptr().add(n).cast::<W>().read())),
            Kind::Put => {
                // Its origin may have called for a fence before it.
                fence(Release);
                copy_words(at, data.as_ptr(), len);
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn run(request: &[u64], area: &mut [u64]) -> bool {
        // SAFETY: it is the slice's own memory.
        unsafe { carry_out(request, area.as_mut_ptr().cast(), size_of_val(area), &mut Vec::new()) }
    }

    #[test]
    fn a_head_gives_back_what_went_in() {
        let last = 2 * crate::shmem::env::LARGEST_HEAP - 1;
        for (kind, (place, len)) in KINDS.into_iter().zip([(0, LONGEST), (last, 1)].into_iter().cycle()) {
            for (head, is_wide) in
                [(Head::new::<u64>(kind, place, len), true), (Head::new::<u32>(kind, place, len), false)]
            {
                assert_eq!((head.kind(), head.place(), head.len()), (Some(kind), place, len));
                assert_eq!(head.is_wide(), is_wide);
            }
        }
    }

    #[test]
    fn only_neighbouring_updates_of_one_word_are_joined() {
        let (mut parcel, mut area) = (Parcel::default(), [0; 2]);
        for (place, op, value) in
            [(8, WordOp::Add, 5_u64), (8, WordOp::Add, 2), (8, WordOp::Xor, 1), (8, WordOp::Add, 10)]
        {
            parcel.update(place, op, value);
        }
        assert!(run(parcel.words(), &mut area));
        assert_eq!((parcel.words().len(), area), (6, [0, 16]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn no_request_writes_past_the_area(words in prop::collection::vec((0_u64..80, 0_u64..24, 0_u64..32), 0..9)) {
            let request: Vec<_> =
                words.iter().map(|(place, len, kind)| place << PLACE_SHIFT | len << LEN_SHIFT | kind).collect();
            let mut memory = [u64::MAX; 16];
            run(&request, &mut memory[..8]);
            prop_assert_eq!(&memory[8..], [u64::MAX; 8]);
        }
    }
}
