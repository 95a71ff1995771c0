//! Puts, gets and atomics. Symmetric addresses and PEs are checked.
//!
//! On a node and outside a session each is done when it returns, also in its nonblocking form. Each has a fast path of
//! a few instructions, and leaves sessions, jobs on several nodes, unusual addresses and errors to a function out of line.

use super::context::Location::{Local, Remote};
use super::context::RemoteAddress;
use super::{Atomic, Call, Context, ContextRef, RawBytes, RawWord, Strides, Word, WordOp};
use super::{SymmetricAddress, address, remote};
use crate::base::copy::LINE;
use crate::runtime::{issue_deferred, may_be_deferred, note_read};
use crate::transport::ofi::Pace;
use crate::transport::rma::{self, Chain, Transfer};

/// The slow paths share their code among all ways to name a context.
type Ctx = &'static Context;

/// When a put must be done with its source. An update of the same PE must follow one that is signaled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PutMode {
    OnReturn,
    ByQuiet,
    OnReturnSignaled,
    ByQuietSignaled,
}

/// Puts one word.
#[inline(always)]
pub fn put_word<W: Word>(ctx: impl ContextRef, dest: SymmetricAddress, value: W, pe: i32, call: Call) {
    #[inline(never)]
    fn slow<W: Word>(ctx: impl ContextRef, dest: SymmetricAddress, value: W, pe: i32, call: Call) {
        let value = &mut [value];
        match (ctx.locate(dest, size_of::<W>(), pe, call), RawBytes::of_mut(value)) {
            (Local(target), source) => ctx.context().with_chain(|chain| match chain {
                Some(chain) => chain.put(target, source),
                None => target.put(source),
            }),
            (Remote(to), source) => remote::put(ctx.context(), to, source, Pace::Now),
        }
    }
    match ctx.direct_store(dest, 1, pe) {
        Some(target) => target.update(WordOp::Set, value),
        None => slow(ctx, dest, value, pe, call),
    }
}

/// Puts bytes.
#[inline(always)]
pub fn put(
    ctx: impl ContextRef,
    dest: SymmetricAddress,
    data: RawBytes<'static>,
    pe: i32,
    mode: PutMode,
    call: Call,
) {
    #[inline(never)]
    fn slow(ctx: Ctx, to: SymmetricAddress, data: RawBytes<'static>, pe: i32, mode: PutMode, call: Call) {
        use PutMode::*;
        let target = match ctx.locate(to, data.size(), pe, call) {
            Local(target) => target,
            Remote(to) if matches!(mode, OnReturn | ByQuiet) => return remote::put(ctx, to, data, Pace::Now),
            // It travels with its signal.
            Remote(to) => return remote::put(ctx, to, data, Pace::Soon),
        };
        let lends = matches!(mode, ByQuiet | ByQuietSignaled);
        let is_short = data.size() <= if lends { Chain::LENT } else { Chain::COPIED };
        let is_queued = ctx.with_chain(|chain| {
            let Some(chain) = chain else { return false };
            match is_short {
                true if data.size() <= Chain::COPIED => chain.put(target, data),
                true => chain.put_lent(target, data),
                false => chain.issue(),
            }
            is_short
        });
        // A long copy must not keep other threads from the context.
        if !is_queued {
            target.put(data);
        }
    }
    if data.size() == 0 {
        return;
    }
    match ctx.direct_store(dest, data.size(), pe) {
        Some(target) => target.put(data),
        None => slow(ctx.context(), dest, data, pe, mode, call),
    }
}

/// Puts words of 4 or 8 bytes, each atomically. So it may race with any atomic.
pub fn put_words<W: Word>(ctx: impl ContextRef, dest: SymmetricAddress, words: &[W], pe: i32, call: Call) {
    if words.is_empty() {
        return;
    }
    let target = match ctx.locate(dest, words.len(), pe, call) {
        Local(target) => target,
        Remote(to) => {
            return ctx.context().issue_remote(to.pe, Pace::Now, move |it| it.store_words(to.address, words));
        }
    };
    // The Rust interface, which calls it, has one thread. So the context may stay locked.
    ctx.context().with_chain(|chain| match chain {
        Some(chain) if size_of_val(words) <= LINE && !chain.is_empty() => {
            target.words().zip(words).for_each(|(to, &word)| chain.update(to, WordOp::Set, word))
        }
        chain => {
            chain.into_iter().for_each(Chain::issue);
            target.store_words(words);
        }
    });
}

/// Puts the blocks in the span `data`. On a node they are never chained.
pub fn put_blocks(
    ctx: impl ContextRef,
    to: SymmetricAddress,
    data: RawBytes,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    let (first, len @ 1..) = call.check(strides.span(strides.to)) else { return };
    match ctx.locate(to.offset(first.wrapping_neg() as isize), len, pe, call) {
        Local(target) => {
            ctx.context().issue(Pace::Soon);
            target.put_blocks(data, strides);
        }
        Remote(lowest) => {
            let mut blocks = strides.blocks().peekable();
            while let Some((to, from, len)) = blocks.next() {
                let pace = if blocks.peek().is_some() { Pace::Soon } else { Pace::Now };
                let to = RemoteAddress { address: lowest.address + to, ..lowest };
                remote::put(ctx.context(), to, data.slice(from, len), pace);
            }
        }
    }
}

/// Gets one word.
#[inline(always)]
pub fn get_word<W: Word>(ctx: impl ContextRef, source: SymmetricAddress, pe: i32, call: Call) -> W {
    #[cold]
    #[inline(never)]
    fn slow<W: Word>(ctx: Ctx, source: SymmetricAddress, pe: i32, call: Call) -> W {
        let (size, mut word) = (size_of::<W>(), [W::zeroed()]);
        if size >= 4 && source.as_ptr().cast::<W>().is_aligned() && constant(ctx, source, size, pe).is_none()
        {
            return fetch_slow(ctx, source, Atomic::Load, pe, call);
        }
        get(ctx, RawBytes::of_mut(&mut word), source, pe, call);
        word[0]
    }
    note_read(source.as_ptr().addr() ^ pe as usize);
    match ctx.direct(source, 1, pe).filter(|_| !may_be_deferred()) {
        Some(target) => target.fetch(Atomic::Load),
        None => slow(ctx.context(), source, pe, call),
    }
}

/// Gets bytes.
#[inline(always)]
pub fn get(ctx: impl ContextRef, dest: RawBytes, source: SymmetricAddress, pe: i32, call: Call) {
    issue_deferred();
    note_read(source.as_ptr().addr() ^ pe as usize);
    let len = dest.size();
    if len > 0 {
        if let Some(constant) = constant(ctx, source, len, pe) {
            return Strides { to: 0, from: 0, size: len, count: 1 }.copy(dest, constant);
        }
        match ctx.locate(source, len, pe, call) {
            Local(target) => target.get(dest),
            Remote(from) => remote::get(from, dest, std::iter::once((0, 0, len)), call),
        }
    }
}

/// Starts to get bytes.
#[inline(always)]
pub fn start_get(
    ctx: impl ContextRef,
    dest: RawBytes<'static>,
    source: SymmetricAddress,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    fn slow(ctx: Ctx, dest: RawBytes<'static>, source: SymmetricAddress, pe: i32, call: Call) {
        let len = dest.size();
        match address::offset_of(source.as_ptr(), len).map(|_| ctx.locate(source, len, pe, call)) {
            Some(Local(target)) if len <= Chain::LENT => ctx.with_chain(|chain| match chain {
                Some(chain) => chain.get(target, dest),
                None => target.get(dest),
            }),
            Some(Remote(from)) => ctx.issue_remote(from.pe, Pace::Now, move |batcher| {
                batcher.copy(Transfer::Get(&dest.buffer()), 0..len, from.address)
            }),
            _ => get(ctx, dest, source, pe, call),
        }
    }
    if dest.size() == 0 {
        return;
    }
    match ctx.direct(source, dest.size(), pe) {
        Some(target) => target.get(dest),
        None => slow(ctx.context(), dest, source, pe, call),
    }
}

/// Gets words of 4 or 8 bytes, each atomically.
pub fn get_words<W: Word>(
    ctx: impl ContextRef,
    words: &mut [W],
    source: SymmetricAddress,
    pe: i32,
    call: Call,
) {
    issue_deferred();
    note_read(source.as_ptr().addr() ^ pe as usize);
    if !words.is_empty() {
        match ctx.locate(source, words.len(), pe, call) {
            Local(target) => target.load_words(words),
            Remote(from) => call.wait_for_remote(|| rma::load_words(from.pe, from.address, words)),
        }
    }
}

/// Gets blocks into the span `to`.
pub fn get_blocks(
    ctx: impl ContextRef,
    to: RawBytes,
    at: SymmetricAddress,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    issue_deferred();
    let (first, len @ 1..) = call.check(strides.span(strides.from)) else { return };
    if let Some(constant) = constant(ctx, at.offset(first.wrapping_neg() as isize), len, pe) {
        return strides.copy(to, constant);
    }
    match ctx.locate(at.offset(first.wrapping_neg() as isize), len, pe, call) {
        Local(target) => target.get_blocks(to, strides),
        Remote(lowest) => remote::get(lowest, to, strides.blocks(), call),
    }
}

/// This PE's own copy of some bytes, if they are constants that another PE has too.
#[inline(always)]
fn constant(
    ctx: impl ContextRef,
    source: SymmetricAddress,
    len: usize,
    pe: i32,
) -> Option<RawBytes<'static>> {
    #[cold]
    fn is_constant(ctx: Ctx, source: *const u8, len: usize, pe: i32) -> bool {
        ctx.check_pe(pe, source).is_ok_and(|pe| address::is_constant(source, len, pe))
    }
    let source = source.as_ptr();
    let is_constant =
        address::offset_of(source, len).is_none() && is_constant(ctx.context(), source, len, pe);
    // SAFETY: the executable's constants are mapped for good, and the callers only read them.
    is_constant.then(|| unsafe { RawBytes::new(source, len) })
}

/// Updates a word of 4 or 8 bytes atomically. It comes after this context's earlier puts to that PE.
#[inline(always)]
pub fn update<W: Word>(
    ctx: impl ContextRef,
    dest: SymmetricAddress,
    op: WordOp,
    value: W,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    fn slow<W: Word>(
        ctx: impl ContextRef,
        dest: SymmetricAddress,
        value: W,
        pe: i32,
        call: Call,
        op: WordOp,
    ) {
        match ctx.locate(dest, 1, pe, call) {
            Local(target) => ctx.context().with_chain(|chain| match chain {
                Some(chain) => chain.update(target, op, value),
                None => target.update(op, value),
            }),
            Remote(at) => remote::update(ctx.context(), at, op, value),
        }
    }
    match if op == WordOp::Set { ctx.direct_store(dest, 1, pe) } else { ctx.direct(dest, 1, pe) } {
        Some(target) => target.update(op, value),
        None => slow(ctx, dest, value, pe, call, op),
    }
}

/// Runs an atomic on a word, and gives its old value.
#[inline(always)]
pub fn fetch<W: Word>(
    ctx: impl ContextRef,
    dest: SymmetricAddress,
    atomic: Atomic<W>,
    pe: i32,
    call: Call,
) -> W {
    if !matches!(atomic, Atomic::Update(WordOp::Add, _)) {
        note_read(dest.as_ptr().addr() ^ pe as usize);
    }
    match ctx.direct(dest, 1, pe).filter(|_| !may_be_deferred()) {
        Some(target) => target.fetch(atomic),
        None => fetch_slow(ctx.context(), dest, atomic, pe, call),
    }
}

#[cold]
#[inline(never)]
fn fetch_slow<W: Word>(ctx: Ctx, dest: SymmetricAddress, atomic: Atomic<W>, pe: i32, call: Call) -> W {
    issue_deferred();
    match ctx.locate(dest, 1, pe, call) {
        Local(target) => target.fetch(atomic),
        Remote(at) => remote::fetch(at, atomic, call),
    }
}

/// Starts an atomic on a word of 4 or 8 bytes.
#[inline(always)]
pub fn start_fetch<W: Word>(
    ctx: impl ContextRef,
    old: RawWord<W>,
    dest: SymmetricAddress,
    atomic: Atomic<W>,
    pe: i32,
    call: Call,
) {
    #[inline(never)]
    fn slow<W: Word>(ctx: Ctx, old: RawWord<W>, at: SymmetricAddress, op: Atomic<W>, pe: i32, call: Call) {
        match ctx.locate(at, 1, pe, call) {
            Local(target) => ctx.with_chain(|chain| match chain {
                Some(chain) => chain.fetch(target, op, old),
                None => old.write(target.fetch(op)),
            }),
            Remote(at) => remote::start_fetch(ctx, old, at, op),
        }
    }
    match ctx.direct(dest, 1, pe) {
        Some(target) => old.write(target.fetch(atomic)),
        None => slow(ctx.context(), old, dest, atomic, pe, call),
    }
}
