//! Waits and tests on a PE's own words, and locks.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;

use super::bytes;
use super::constants::*;
use crate::base::error::error;
use crate::runtime;
use crate::shmem::lock::Lock;
use crate::shmem::wait::{self, Comparison};
use crate::shmem::{Atomic, Call, SymmetricAddress, Word, address, require};

/// An integer that can be waited for.
pub trait WaitWord: Copy + PartialOrd + Display {
    /// `at` is valid and aligned.
    unsafe fn load(at: *const u8) -> Self;
}

macro_rules! wait_words {
    ($($integer:ident $word:ident),*) => {$(
        impl WaitWord for $integer {
            #[inline(always)]
            unsafe fn load(at: *const u8) -> Self {
                // SAFETY: the caller's promise.
                unsafe { $word::fetch(at.cast_mut(), Atomic::Load) as Self }
            }
        }
    )*};
}

wait_words!(i16 u16, u16 u16, i32 u32, u32 u32, i64 u64, u64 u64);

#[inline(always)]
fn comparison(cmp: i32, call: Call) -> Comparison {
    match cmp {
        SHMEM_CMP_EQ => Comparison::Equal,
        SHMEM_CMP_NE => Comparison::NotEqual,
        SHMEM_CMP_GT => Comparison::Greater,
        SHMEM_CMP_GE => Comparison::AtLeast,
        SHMEM_CMP_LT => Comparison::Less,
        SHMEM_CMP_LE => Comparison::AtMost,
        _ => call.fail(error!(Arg, "cmp is {cmp}, which is none of the SHMEM_CMP_ constants")),
    }
}

/// The places of `count` words. If they are not symmetric, nobody could change them, and the job ends.
#[inline(always)]
fn offsets<T>(words: *const u8, count: usize, call: Call) -> Range<usize> {
    let len = bytes(count, size_of::<T>());
    let start = if len == 0 { 0 } else { address::own_offset(words, len, size_of::<T>(), call) };
    start..start + len
}

/// Gives the value that met the condition.
#[inline(never)]
pub fn until<T: WaitWord>(word: *mut u8, cmp: i32, value: T, call: Call) -> T {
    let (offsets, cmp) = (offsets::<T>(word, 1, call), comparison(cmp, call));
    // SAFETY: the word is symmetric and aligned.
    let load = move || unsafe { T::load(word) };
    let about = move || format!("the word at {word:p}, which is {}, to be {} {value}", load(), cmp.sign());
    wait::wait(offsets, call, about, || Some(load()).filter(|&found| cmp.holds(found, value)))
}

#[inline(never)]
pub fn test<T: WaitWord>(word: *mut u8, cmp: i32, value: T, call: Call) -> i32 {
    let (_, cmp) = (offsets::<T>(word, 1, call), comparison(cmp, call));
    // SAFETY: the word is symmetric and aligned.
    wait::test(call, || cmp.holds(unsafe { T::load(word) }, value).then_some(1)).unwrap_or(0)
}

pub fn signal_fetch(word: *const u8, call: Call) -> u64 {
    offsets::<u64>(word, 1, call);
    // Programs call it in a loop.
    wait::poll(call, runtime::poll_amid_work);
    // SAFETY: the word is symmetric and aligned.
    unsafe { u64::load(word) }
}

#[derive(Clone, Copy)]
pub enum WaitOrTest {
    Wait,
    Test,
}

/// What words are compared with.
#[derive(Clone, Copy)]
pub enum Comparands<T> {
    One(T),
    Each(*const u8),
}

/// Words, their number, the mask of those that are left out, the comparison and the values.
pub struct WordSet<T>(pub *mut u8, pub usize, pub *const i32, pub i32, pub Comparands<T>);

/// A [`WordSet`] that has been checked.
struct Conditions<T> {
    set: WordSet<T>,
    cmp: Comparison,
    offsets: Range<usize>,
    call: Call,
}

impl<T: WaitWord> Conditions<T> {
    /// The mask and the values must be valid while it lives.
    unsafe fn new(set: WordSet<T>, call: Call) -> Self {
        let WordSet(words, count, _, cmp, values) = set;
        let lacks_values = count > 0 && matches!(values, Comparands::Each(each) if each.is_null());
        require!(call, !lacks_values, "cmp_values is a null pointer");
        runtime::issue_deferred();
        Self { cmp: comparison(cmp, call), offsets: offsets::<T>(words, count, call), set, call }
    }

    /// The indices in the set, starting at `first` and going round.
    fn indices(&self, first: usize) -> impl Iterator<Item = usize> {
        let WordSet(_, count, mask, ..) = self.set;
        // SAFETY: a mask has an entry for each word.
        (first..count)
            .chain(0..first)
            .filter(move |&index| mask.is_null() || unsafe { *mask.add(index) } == 0)
    }

    fn holds(&self, index: usize) -> bool {
        let WordSet(words, .., values) = self.set;
        // SAFETY: the index is one of the set's, and the words are symmetric and aligned.
        unsafe {
            let value = match values {
                Comparands::One(value) => value,
                Comparands::Each(each) => each.cast::<T>().add(index).read_unaligned(),
            };
            self.cmp.holds(T::load(words.add(index * size_of::<T>())), value)
        }
    }

    /// Gives nothing at once for an empty set.
    fn run<R>(&self, mode: WaitOrTest, poll: impl FnMut() -> Option<R>) -> Option<R> {
        self.indices(0).next()?;
        let about = || format!("the {} words at {:p}", self.set.1, self.set.0);
        match mode {
            WaitOrTest::Wait => Some(wait::wait(self.offsets.clone(), self.call, about, poll)),
            WaitOrTest::Test => wait::test(self.call, poll),
        }
    }
}

#[inline(never)]
pub unsafe fn all<T: WaitWord>(set: WordSet<T>, mode: WaitOrTest, call: Call) -> i32 {
    // SAFETY: the caller's promise.
    let conditions = unsafe { Conditions::new(set, call) };
    let mut left = conditions.indices(0).peekable();
    conditions.run(mode, || {
        while left.next_if(|&index| conditions.holds(index)).is_some() {}
        left.peek().is_none().then_some(())
    });
    left.peek().is_none().into()
}

#[inline(never)]
pub unsafe fn any<T: WaitWord>(set: WordSet<T>, mode: WaitOrTest, call: Call) -> usize {
    thread_local! {
        static ROTATION: Cell<u64> = const { Cell::new(0) };
    }
    // Every word that meets its condition must be returned some time. Multiples of the golden ratio reach
    // every start, however the calls on several sets alternate.
    ROTATION.set(ROTATION.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let first = ((u128::from(ROTATION.get()) * set.1 as u128) >> 64) as usize;
    // SAFETY: the caller's promise.
    let conditions = unsafe { Conditions::new(set, call) };
    conditions
        .run(mode, || conditions.indices(first).find(|&index| conditions.holds(index)))
        .unwrap_or(usize::MAX)
}

#[inline(never)]
pub unsafe fn some<T: WaitWord>(set: WordSet<T>, indices: *mut usize, mode: WaitOrTest, call: Call) -> usize {
    require!(call, set.1 == 0 || !indices.is_null(), "indices is a null pointer");
    // SAFETY: the caller's promise.
    let conditions = unsafe { Conditions::new(set, call) };
    let poll = || {
        let mut found = 0;
        for index in conditions.indices(0).filter(|&index| conditions.holds(index)) {
            // SAFETY: it has room for every index.
            unsafe { indices.add(found).write(index) };
            found += 1;
        }
        (found > 0).then_some(found)
    };
    conditions.run(mode, poll).unwrap_or(0)
}

pub fn set_lock(lock: SymmetricAddress, call: Call) {
    Lock::at(lock, call).set();
}

pub fn test_lock(lock: SymmetricAddress, call: Call) -> i32 {
    (!Lock::at(lock, call).try_set()).into()
}

pub fn clear_lock(lock: SymmetricAddress, call: Call) {
    Lock::at(lock, call).clear();
}
