//! Puts, gets and atomics.
//!
//! On a node and outside a session each is done when it returns, also in its nonblocking form. Each has a
//! direct way of a few instructions, and leaves sessions, jobs on several nodes, unusual addresses and errors
//! to a function out of line.
//!
//! # Safety
//! Symmetric addresses and PEs are checked. Every other pointer must be valid for its length, and for a
//! nonblocking call stay so until the context is quiet. No other access may race with a put or a get.

use super::address::{self, LocalOffset, Location, RemoteOffset};
use super::chain::{COPIED, LENT};
use super::wait::wake_waiters;
use super::word::{copy_bytes, copy_words};
use super::{Atomic, Call, Context, ContextRef, Word, WordOp, remote, require};
use crate::base::copy::LINE;
use crate::runtime::{issue_deferred, may_be_deferred};
use crate::transport::ofi::Pace;

/// When a put must be done with its source. An update of the same PE must follow one that is signalled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PutMode {
    OnReturn,
    ByQuiet,
    OnReturnSignalled,
    ByQuietSignalled,
}

impl PutMode {
    fn lends(self) -> bool {
        matches!(self, Self::ByQuiet | Self::ByQuietSignalled)
    }

    /// A put travels with its signal.
    fn pace(self) -> Pace {
        if matches!(self, Self::OnReturn | Self::ByQuiet) { Pace::Now } else { Pace::Soon }
    }
}

/// Puts one word.
#[inline(always)]
pub unsafe fn put_word<W: Word>(via: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call) {
    #[inline(never)]
    unsafe fn indirectly<W: Word>(via: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call) {
        // SAFETY: the caller's promise, and the value is copied at once.
        unsafe {
            put_anyhow(via, dest, (&raw const value).cast(), size_of::<W>(), pe, PutMode::OnReturn, call)
        }
    }
    // SAFETY: the caller's promise, and the spot is an aligned word.
    unsafe {
        match via.direct_store(pe, || address::offset_of_word::<W>(dest)) {
            Some(spot) => update_now(spot, WordOp::Set, value),
            None => indirectly(via, dest, value, pe, call),
        }
    }
}

/// Puts `len` bytes.
#[inline(always)]
pub unsafe fn put(via: impl ContextRef, dest: *mut u8, source: *const u8, len: usize, pe: i32, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { put_bytes(via, dest, source, len, pe, PutMode::OnReturn, call) }
}

/// Starts to put `len` bytes.
#[inline(always)]
pub unsafe fn start_put(
    via: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    // SAFETY: the caller's promise.
    unsafe { put_bytes(via, dest, source, len, pe, PutMode::ByQuiet, call) }
}

/// Puts `len` bytes in any manner.
#[inline(always)]
pub unsafe fn put_bytes(
    via: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    done: PutMode,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly(
        via: &'static Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        done: PutMode,
        call: Call,
    ) {
        // SAFETY: the caller's promise.
        unsafe { put_anyhow(via, dest, source, len, pe, done, call) }
    }
    if len == 0 {
        return;
    }
    // SAFETY: the caller's promise, and the spot has room.
    unsafe {
        match via.direct_store(pe, || address::place(dest, len)).filter(|_| !source.is_null()) {
            Some(spot) => put_now(spot, source, len),
            None => indirectly(via.context(), dest, source, len, pe, done, call),
        }
    }
}

#[inline(always)]
unsafe fn put_anyhow(
    via: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    done: PutMode,
    call: Call,
) {
    let route = via.locate(dest, len, 1, pe, call);
    require!(call, !source.is_null(), "source is a null pointer");
    // SAFETY: the caller's promise, and the place has room.
    unsafe {
        let spot = match route {
            Location::Local(spot) => spot,
            Location::Remote(to) => return remote::put(via.context(), to, source, len, done.pace()),
        };
        match via.context().session().chain() {
            Some(chain) if len <= COPIED => return chain.put(spot, source, len),
            Some(chain) if len <= LENT && done.lends() => return chain.put_lent(spot, source, len),
            Some(chain) => chain.issue(),
            None => {}
        }
        put_now(spot, source, len);
    }
}

#[inline(always)]
unsafe fn put_now(spot: LocalOffset, source: *const u8, len: usize) {
    let at = spot.address();
    // SAFETY: the caller's promise.
    unsafe {
        // One word may be a flag.
        if len <= size_of::<u64>() { copy_words(at, source, len) } else { copy_bytes(at, source, len) }
    }
    wake_waiters(spot, len);
}

/// Puts words of 4 or 8 bytes, each atomically. So it may race with any atomic.
pub fn put_words<W: Word>(via: impl ContextRef, dest: *mut u8, words: &[W], pe: i32, call: Call) {
    if words.is_empty() {
        return;
    }
    let (len, size) = (size_of_val(words), size_of::<W>());
    let spot = match via.locate(dest, len, size, pe, call) {
        Location::Local(spot) => spot,
        Location::Remote(to) => return remote::put_words(via.context(), to, words),
    };
    let offsets = (0..len).step_by(size).zip(words);
    // SAFETY: the spot is so many aligned words.
    unsafe {
        match via.context().session().chain() {
            Some(chain) if len <= LINE && !chain.is_empty() => {
                return offsets.for_each(|(at, &word)| {
                    chain.update(LocalOffset { offset: spot.offset + at, ..spot }, WordOp::Set, word)
                });
            }
            Some(chain) => chain.issue(),
            None => {}
        }
        let start = spot.address();
        offsets.for_each(|(at, &word)| W::update(start.add(at), WordOp::Set, word));
    }
    wake_waiters(spot, len);
}

/// Gets words, each atomically.
pub fn get_words<W: Word>(via: impl ContextRef, words: &mut [W], source: *const u8, pe: i32, call: Call) {
    issue_deferred();
    if !words.is_empty() {
        let start = match via.locate(source, size_of_val(words), size_of::<W>(), pe, call) {
            Location::Local(spot) => spot.address(),
            Location::Remote(from) => return remote::get_words(words, from, call),
        };
        for (index, word) in words.iter_mut().enumerate() {
            // SAFETY: the spot is so many aligned words.
            *word = unsafe { W::fetch(start.add(index * size_of::<W>()), Atomic::Load) };
        }
    }
}

/// Gets one word.
#[inline(always)]
pub unsafe fn get_word<W: Word>(via: impl ContextRef, source: *const u8, pe: i32, call: Call) -> W {
    #[cold]
    #[inline(never)]
    unsafe fn indirectly<W: Word>(via: &'static Context, source: *const u8, pe: i32, call: Call) -> W {
        issue_deferred();
        let size = size_of::<W>();
        // SAFETY: `readable` gives the way to so many bytes.
        unsafe {
            match readable(via, source, size, pe, call) {
                Source::At(at) if at.cast::<W>().is_aligned() => at.cast::<W>().read_volatile(),
                Source::At(at) => at.cast::<W>().read_unaligned(),
                Source::Far(from) if size >= 4 && from.offset.is_multiple_of(size) => {
                    remote::fetch(from, Atomic::Load, call)
                }
                Source::Far(from) => {
                    let mut word = W::zeroed();
                    remote::get((&raw mut word).cast(), from, size, call);
                    word
                }
            }
        }
    }
    // SAFETY: the spot is an aligned word.
    unsafe {
        match via.direct(pe, || address::offset_of_word::<W>(source)).filter(|_| !may_be_deferred()) {
            Some(spot) => fetch_now(spot, Atomic::Load),
            None => indirectly(via.context(), source, pe, call),
        }
    }
}

/// Gets `len` bytes.
#[inline(always)]
pub unsafe fn get(via: impl ContextRef, dest: *mut u8, source: *const u8, len: usize, pe: i32, call: Call) {
    issue_deferred();
    if len > 0 {
        require!(call, !dest.is_null(), "dest is a null pointer");
        // SAFETY: the caller's promise, and `readable` gives the way to so many bytes.
        unsafe {
            match readable(via, source, len, pe, call) {
                Source::At(at) => copy_bytes(dest, at, len),
                Source::Far(from) => remote::get(dest, from, len, call),
            }
        }
    }
}

/// Starts to get `len` bytes.
#[inline(always)]
pub unsafe fn start_get(
    via: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly(
        via: &'static Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        call: Call,
    ) {
        // SAFETY: the caller's promise, and the place has room.
        unsafe {
            if !dest.is_null() && address::place(source, len).is_some() {
                match via.locate(source, len, 1, pe, call) {
                    Location::Local(spot)
                        if len <= LENT
                            && let Some(chain) = via.session().chain() =>
                    {
                        return chain.get(spot, dest, len);
                    }
                    Location::Local(_) => {}
                    Location::Remote(from) => return remote::start_get(via, dest, from, len),
                }
            }
            get(via, dest, source, len, pe, call);
        }
    }
    if len == 0 {
        return;
    }
    // SAFETY: the caller's promise, and the spot has room.
    unsafe {
        match via.direct(pe, || address::place(source, len)).filter(|_| !dest.is_null()) {
            Some(spot) => copy_bytes(dest, spot.address(), len),
            None => indirectly(via.context(), dest, source, len, pe, call),
        }
    }
}

pub(super) enum Source {
    At(*const u8),
    Far(RemoteOffset),
}

/// Where to read a PE's `len` bytes, which is not zero.
#[inline(always)]
pub(super) fn readable(via: impl ContextRef, source: *const u8, len: usize, pe: i32, call: Call) -> Source {
    #[cold]
    fn is_constant(context: &'static Context, source: *const u8, len: usize, pe: i32) -> bool {
        context.check_pe(pe, source).is_ok_and(|pe| address::is_constant(source, len, pe))
    }
    if address::place(source, len).is_none() && is_constant(via.context(), source, len, pe) {
        return Source::At(source);
    }
    match via.locate(source, len, 1, pe, call) {
        Location::Local(spot) => Source::At(spot.address()),
        Location::Remote(from) => Source::Far(from),
    }
}

/// Updates a word of 4 or 8 bytes atomically. It comes after this context's earlier puts to that PE.
#[inline(always)]
pub fn update<W: Word>(via: impl ContextRef, dest: *mut u8, op: WordOp, value: W, pe: i32, call: Call) {
    #[inline(never)]
    fn indirectly<W: Word>(via: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call, op: WordOp) {
        let spot = match via.locate_word::<W>(dest, pe, call) {
            Location::Local(spot) => spot,
            Location::Remote(at) => return remote::update(via.context(), at, op, value),
        };
        // SAFETY: the spot is an aligned word.
        unsafe {
            match via.context().session().chain() {
                Some(chain) => chain.update(spot, op, value),
                None => update_now(spot, op, value),
            }
        }
    }
    let place = || address::offset_of_word::<W>(dest);
    match if op == WordOp::Set { via.direct_store(pe, place) } else { via.direct(pe, place) } {
        // SAFETY: the spot is an aligned word.
        Some(spot) => unsafe { update_now(spot, op, value) },
        None => indirectly(via, dest, value, pe, call, op),
    }
}

#[inline(always)]
unsafe fn update_now<W: Word>(spot: LocalOffset, op: WordOp, value: W) {
    // SAFETY: the caller's promise.
    unsafe { W::update(spot.address(), op, value) };
    wake_waiters(spot, size_of::<W>());
}

/// Runs an atomic on a word, and gives its old value.
#[inline(always)]
pub fn fetch<W: Word>(via: impl ContextRef, dest: *mut u8, atomic: Atomic<W>, pe: i32, call: Call) -> W {
    #[cold]
    #[inline(never)]
    fn indirectly<W: Word>(
        via: &'static Context,
        dest: *mut u8,
        atomic: Atomic<W>,
        pe: i32,
        call: Call,
    ) -> W {
        issue_deferred();
        match via.locate_word::<W>(dest, pe, call) {
            // SAFETY: the spot is an aligned word.
            Location::Local(spot) => unsafe { fetch_now(spot, atomic) },
            Location::Remote(at) => remote::fetch(at, atomic, call),
        }
    }
    match via.direct(pe, || address::offset_of_word::<W>(dest)).filter(|_| !may_be_deferred()) {
        // SAFETY: the spot is an aligned word.
        Some(spot) => unsafe { fetch_now(spot, atomic) },
        None => indirectly(via.context(), dest, atomic, pe, call),
    }
}

/// Starts an atomic on a word of 4 or 8 bytes, whose old value goes to `old`.
#[inline(always)]
pub unsafe fn start_fetch<W: Word>(
    via: impl ContextRef,
    old: *mut u8,
    dest: *mut u8,
    atomic: Atomic<W>,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly<W: Word>(
        via: &'static Context,
        old: *mut u8,
        dest: *mut u8,
        atomic: Atomic<W>,
        pe: i32,
        call: Call,
    ) {
        let route = via.locate_word::<W>(dest, pe, call);
        require!(call, !old.is_null(), "fetch is a null pointer");
        // SAFETY: the caller's promise, and the place is an aligned word.
        unsafe {
            let spot = match route {
                Location::Local(spot) => spot,
                Location::Remote(at) => return remote::start_fetch(via, old, at, atomic),
            };
            match via.session().chain() {
                Some(chain) => chain.fetch(spot, atomic, old),
                None => old.cast::<W>().write_unaligned(fetch_now(spot, atomic)),
            }
        }
    }
    // SAFETY: the caller's promise, and the spot is an aligned word.
    unsafe {
        match via.direct(pe, || address::offset_of_word::<W>(dest)).filter(|_| !old.is_null()) {
            Some(spot) => old.cast::<W>().write_unaligned(fetch_now(spot, atomic)),
            None => indirectly(via.context(), old, dest, atomic, pe, call),
        }
    }
}

#[inline(always)]
unsafe fn fetch_now<W: Word>(spot: LocalOffset, atomic: Atomic<W>) -> W {
    // SAFETY: the caller's promise.
    let old = unsafe { W::fetch(spot.address(), atomic) };
    if !matches!(atomic, Atomic::Load) {
        wake_waiters(spot, size_of::<W>());
    }
    old
}
