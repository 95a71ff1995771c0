//! Puts, gets and atomics.
//!
//! On a node and outside a session each is done when it returns, also in its nonblocking form. Each has a
//! direct way of a few instructions, and leaves sessions, jobs on several nodes, unusual addresses and errors
//! to a function out of line.
//!
//! # Safety
//! Symmetric addresses and PEs are checked. Every other pointer must be valid for its length, and for a
//! nonblocking call stay so until the context is quiet. No other access may race with a put or a get.

use super::address::{self, LocalOffset, Location, RemoteAddress};
use super::chain::{COPIED, LENT};
use super::wait::wake_waiters;
use super::{Atomic, Call, Context, ContextRef, Word, WordOp, remote, require};
use crate::base::copy::LINE;
use crate::datatype::Buffer;
use crate::runtime::{issue_deferred, may_be_deferred};
use crate::transport::ofi::Pace;
use crate::transport::rma::{self, copy_bytes};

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
pub unsafe fn put_word<W: Word>(context: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call) {
    #[inline(never)]
    unsafe fn indirectly<W: Word>(context: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call) {
        // SAFETY: the caller's promise, and the value is copied at once.
        unsafe {
            put_general(context, dest, (&raw const value).cast(), size_of::<W>(), pe, PutMode::OnReturn, call)
        }
    }
    // SAFETY: the caller's promise, and the target is an aligned word.
    unsafe {
        match context.direct_store(pe, || address::offset_of_word::<W>(dest)) {
            Some(target) => update_now(target, WordOp::Set, value),
            None => indirectly(context, dest, value, pe, call),
        }
    }
}

/// Puts `len` bytes.
#[inline(always)]
pub unsafe fn put(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    // SAFETY: the caller's promise.
    unsafe { put_bytes(context, dest, source, len, pe, PutMode::OnReturn, call) }
}

/// Starts to put `len` bytes.
#[inline(always)]
pub unsafe fn start_put(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    // SAFETY: the caller's promise.
    unsafe { put_bytes(context, dest, source, len, pe, PutMode::ByQuiet, call) }
}

/// Puts `len` bytes in any manner.
#[inline(always)]
pub unsafe fn put_bytes(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    mode: PutMode,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly(
        context: &'static Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        mode: PutMode,
        call: Call,
    ) {
        // SAFETY: the caller's promise.
        unsafe { put_general(context, dest, source, len, pe, mode, call) }
    }
    if len == 0 {
        return;
    }
    // SAFETY: the caller's promise, and the target has room.
    unsafe {
        match context.direct_store(pe, || address::offset_of(dest, len)).filter(|_| !source.is_null()) {
            Some(target) => put_now(target, source, len),
            None => indirectly(context.context(), dest, source, len, pe, mode, call),
        }
    }
}

#[inline(always)]
unsafe fn put_general(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    mode: PutMode,
    call: Call,
) {
    let location = context.locate(dest, len, 1, pe, call);
    require!(call, !source.is_null(), "source is a null pointer");
    // SAFETY: the caller's promise, and the target has room.
    unsafe {
        let target = match location {
            Location::Local(target) => target,
            Location::Remote(to) => {
                return remote::put(
                    context.context(),
                    to,
                    &Buffer::bytes(source.cast_mut(), len),
                    mode.pace(),
                );
            }
        };
        match context.context().state().chain() {
            Some(chain) if len <= COPIED => return chain.put(target, source, len),
            Some(chain) if len <= LENT && mode.lends() => return chain.put_lent(target, source, len),
            Some(chain) => chain.issue(),
            None => {}
        }
        put_now(target, source, len);
    }
}

#[inline(always)]
unsafe fn put_now(target: LocalOffset, source: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        rma::put_bytes(target.address(), source, len);
        wake_waiters(target, len);
    }
}

/// Puts words of 4 or 8 bytes, each atomically. So it may race with any atomic.
pub fn put_words<W: Word>(context: impl ContextRef, dest: *mut u8, words: &[W], pe: i32, call: Call) {
    if words.is_empty() {
        return;
    }
    let (len, size) = (size_of_val(words), size_of::<W>());
    let target = match context.locate(dest, len, size, pe, call) {
        Location::Local(target) => target,
        Location::Remote(to) => return remote::put_words(context.context(), to, words),
    };
    let offsets = (0..len).step_by(size).zip(words);
    // SAFETY: the target is so many aligned words.
    unsafe {
        match context.context().state().chain() {
            Some(chain) if len <= LINE && !chain.is_empty() => {
                return offsets.for_each(|(at, &word)| {
                    chain.update(LocalOffset { offset: target.offset + at, ..target }, WordOp::Set, word)
                });
            }
            Some(chain) => chain.issue(),
            None => {}
        }
        let start = target.address();
        offsets.for_each(|(at, &word)| W::update(start.add(at), WordOp::Set, word));
        wake_waiters(target, len);
    }
}

/// Gets words, each atomically.
pub fn get_words<W: Word>(context: impl ContextRef, words: &mut [W], source: *const u8, pe: i32, call: Call) {
    issue_deferred();
    if !words.is_empty() {
        let start = match context.locate(source, size_of_val(words), size_of::<W>(), pe, call) {
            Location::Local(target) => target.address(),
            Location::Remote(from) => return remote::get_words(words, from, call),
        };
        for (index, word) in words.iter_mut().enumerate() {
            // SAFETY: the target is so many aligned words.
            *word = unsafe { W::fetch(start.add(index * size_of::<W>()), Atomic::Load) };
        }
    }
}

/// Gets one word.
#[inline(always)]
pub unsafe fn get_word<W: Word>(context: impl ContextRef, source: *const u8, pe: i32, call: Call) -> W {
    #[cold]
    #[inline(never)]
    unsafe fn indirectly<W: Word>(context: &'static Context, source: *const u8, pe: i32, call: Call) -> W {
        issue_deferred();
        let size = size_of::<W>();
        // SAFETY: `readable` gives the way to so many bytes.
        unsafe {
            match readable(context, source, size, pe, call) {
                Source::At(at) if at.cast::<W>().is_aligned() => at.cast::<W>().read_volatile(),
                Source::At(at) => at.cast::<W>().read_unaligned(),
                Source::Remote(from) if size >= 4 && from.address.is_multiple_of(size) => {
                    remote::fetch(from, Atomic::Load, call)
                }
                Source::Remote(from) => {
                    let mut word = W::zeroed();
                    remote::get(from, [(0, Buffer::bytes((&raw mut word).cast(), size))], call);
                    word
                }
            }
        }
    }
    // SAFETY: the target is an aligned word.
    unsafe {
        match context.direct(pe, || address::offset_of_word::<W>(source)).filter(|_| !may_be_deferred()) {
            Some(target) => fetch_now(target, Atomic::Load),
            None => indirectly(context.context(), source, pe, call),
        }
    }
}

/// Gets `len` bytes.
#[inline(always)]
pub unsafe fn get(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    issue_deferred();
    if len > 0 {
        require!(call, !dest.is_null(), "dest is a null pointer");
        // SAFETY: the caller's promise, and `readable` gives the way to so many bytes.
        unsafe {
            match readable(context, source, len, pe, call) {
                Source::At(at) => copy_bytes(dest, at, len),
                Source::Remote(from) => remote::get(from, [(0, Buffer::bytes(dest, len))], call),
            }
        }
    }
}

/// Starts to get `len` bytes.
#[inline(always)]
pub unsafe fn start_get(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly(
        context: &'static Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        call: Call,
    ) {
        // SAFETY: the caller's promise, and the target has room.
        unsafe {
            if !dest.is_null() && address::offset_of(source, len).is_some() {
                match context.locate(source, len, 1, pe, call) {
                    Location::Local(target)
                        if len <= LENT
                            && let Some(chain) = context.state().chain() =>
                    {
                        return chain.get(target, dest, len);
                    }
                    Location::Local(_) => {}
                    Location::Remote(from) => {
                        return remote::start_get(context, &Buffer::bytes(dest, len), from);
                    }
                }
            }
            get(context, dest, source, len, pe, call);
        }
    }
    if len == 0 {
        return;
    }
    // SAFETY: the caller's promise, and the target has room.
    unsafe {
        match context.direct(pe, || address::offset_of(source, len)).filter(|_| !dest.is_null()) {
            Some(target) => copy_bytes(dest, target.address(), len),
            None => indirectly(context.context(), dest, source, len, pe, call),
        }
    }
}

pub(super) enum Source {
    At(*const u8),
    Remote(RemoteAddress),
}

/// Where to read a PE's `len` bytes, which is not zero.
#[inline(always)]
pub(super) fn readable(
    context: impl ContextRef,
    source: *const u8,
    len: usize,
    pe: i32,
    call: Call,
) -> Source {
    #[cold]
    fn is_constant(context: &'static Context, source: *const u8, len: usize, pe: i32) -> bool {
        context.check_pe(pe, source).is_ok_and(|pe| address::is_constant(source, len, pe))
    }
    if address::offset_of(source, len).is_none() && is_constant(context.context(), source, len, pe) {
        return Source::At(source);
    }
    match context.locate(source, len, 1, pe, call) {
        Location::Local(target) => Source::At(target.address()),
        Location::Remote(from) => Source::Remote(from),
    }
}

/// Updates a word of 4 or 8 bytes atomically. It comes after this context's earlier puts to that PE.
#[inline(always)]
pub fn update<W: Word>(context: impl ContextRef, dest: *mut u8, op: WordOp, value: W, pe: i32, call: Call) {
    #[inline(never)]
    fn indirectly<W: Word>(
        context: impl ContextRef,
        dest: *mut u8,
        value: W,
        pe: i32,
        call: Call,
        op: WordOp,
    ) {
        let target = match context.locate_word::<W>(dest, pe, call) {
            Location::Local(target) => target,
            Location::Remote(at) => return remote::update(context.context(), at, op, value),
        };
        // SAFETY: the target is an aligned word.
        unsafe {
            match context.context().state().chain() {
                Some(chain) => chain.update(target, op, value),
                None => update_now(target, op, value),
            }
        }
    }
    let offset = || address::offset_of_word::<W>(dest);
    match if op == WordOp::Set { context.direct_store(pe, offset) } else { context.direct(pe, offset) } {
        // SAFETY: the target is an aligned word.
        Some(target) => unsafe { update_now(target, op, value) },
        None => indirectly(context, dest, value, pe, call, op),
    }
}

#[inline(always)]
unsafe fn update_now<W: Word>(target: LocalOffset, op: WordOp, value: W) {
    // SAFETY: the caller's promise.
    unsafe {
        W::update(target.address(), op, value);
        wake_waiters(target, size_of::<W>());
    }
}

/// Runs an atomic on a word, and gives its old value.
#[inline(always)]
pub fn fetch<W: Word>(context: impl ContextRef, dest: *mut u8, atomic: Atomic<W>, pe: i32, call: Call) -> W {
    #[cold]
    #[inline(never)]
    fn indirectly<W: Word>(
        context: &'static Context,
        dest: *mut u8,
        atomic: Atomic<W>,
        pe: i32,
        call: Call,
    ) -> W {
        issue_deferred();
        match context.locate_word::<W>(dest, pe, call) {
            // SAFETY: the target is an aligned word.
            Location::Local(target) => unsafe { fetch_now(target, atomic) },
            Location::Remote(at) => remote::fetch(at, atomic, call),
        }
    }
    match context.direct(pe, || address::offset_of_word::<W>(dest)).filter(|_| !may_be_deferred()) {
        // SAFETY: the target is an aligned word.
        Some(target) => unsafe { fetch_now(target, atomic) },
        None => indirectly(context.context(), dest, atomic, pe, call),
    }
}

/// Starts an atomic on a word of 4 or 8 bytes, whose old value goes to `old`.
#[inline(always)]
pub unsafe fn start_fetch<W: Word>(
    context: impl ContextRef,
    old: *mut u8,
    dest: *mut u8,
    atomic: Atomic<W>,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    unsafe fn indirectly<W: Word>(
        context: &'static Context,
        old: *mut u8,
        dest: *mut u8,
        atomic: Atomic<W>,
        pe: i32,
        call: Call,
    ) {
        let location = context.locate_word::<W>(dest, pe, call);
        require!(call, !old.is_null(), "fetch is a null pointer");
        // SAFETY: the caller's promise, and the target is an aligned word.
        unsafe {
            let target = match location {
                Location::Local(target) => target,
                Location::Remote(at) => {
                    return remote::start_fetch(context, &Buffer::bytes(old, size_of::<W>()), at, atomic);
                }
            };
            match context.state().chain() {
                Some(chain) => chain.fetch(target, atomic, old),
                None => old.cast::<W>().write_unaligned(fetch_now(target, atomic)),
            }
        }
    }
    // SAFETY: the caller's promise, and the target is an aligned word.
    unsafe {
        match context.direct(pe, || address::offset_of_word::<W>(dest)).filter(|_| !old.is_null()) {
            Some(target) => old.cast::<W>().write_unaligned(fetch_now(target, atomic)),
            None => indirectly(context.context(), old, dest, atomic, pe, call),
        }
    }
}

#[inline(always)]
unsafe fn fetch_now<W: Word>(target: LocalOffset, atomic: Atomic<W>) -> W {
    // SAFETY: the caller's promise.
    unsafe {
        let old = W::fetch(target.address(), atomic);
        if !matches!(atomic, Atomic::Load) {
            wake_waiters(target, size_of::<W>());
        }
        old
    }
}
