//! Puts and gets of blocks at even distances. On a node they are never chained.
//!
//! # Safety
//! As in [`access`](super::access).

use super::access::{Source, readable};
use super::address::Location;
use super::wait::wake_waiters;
use super::{Call, ContextRef, remote, require};
use crate::datatype::Buffer;
use crate::runtime::issue_deferred;
use crate::transport::ofi::Pace;
use crate::transport::rma::copy_bytes;

/// Blocks at even distances, all in bytes.
#[derive(Clone, Copy)]
pub struct Strides {
    /// From one block to the next, where they are written and where they are read.
    pub to: isize,
    pub from: isize,
    pub size: usize,
    pub count: usize,
}

impl Strides {
    pub(super) fn is_dense(self) -> bool {
        self.to == self.size as isize && self.from == self.to
    }

    /// The offsets of each block where it is written and read, and its bytes. Dense ones are joined.
    fn blocks(self) -> impl Iterator<Item = (isize, isize, usize)> {
        let (size, count) =
            if self.is_dense() { (self.size * self.count, 1) } else { (self.size, self.count) };
        (0..count as isize).map(move |n| (n * self.to, n * self.from, size))
    }

    /// The offset of the lowest byte of one side, and the bytes from there to the highest. There are some.
    pub fn span(self, stride: isize, call: Call) -> (isize, usize) {
        let last = isize::try_from(self.count - 1).ok().and_then(|steps| steps.checked_mul(stride));
        let span = last.and_then(|last| Some((last.min(0), last.unsigned_abs().checked_add(self.size)?)));
        require!(call, span.is_some(), "{} blocks {stride} bytes apart exceed the address space", self.count);
        span.unwrap_or_default()
    }

    pub(super) unsafe fn copy(self, to: *mut u8, from: *const u8) {
        // SAFETY: the caller vouches for every block.
        unsafe {
            let blocks =
                (0..self.count as isize).map(|n| (to.offset(n * self.to), from.offset(n * self.from)));
            match self.size {
                size if self.is_dense() => copy_bytes(to, from, size * self.count),
                1 => blocks.for_each(|(to, from)| to.copy_from(from, 1)),
                2 => blocks.for_each(|(to, from)| to.copy_from(from, 2)),
                4 => blocks.for_each(|(to, from)| to.copy_from(from, 4)),
                8 => blocks.for_each(|(to, from)| to.copy_from(from, 8)),
                size => blocks.for_each(|(to, from)| copy_bytes(to, from, size)),
            }
        }
    }
}

/// Puts strided blocks.
pub unsafe fn put(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    if strides.size > 0 && strides.count > 0 {
        let (lowest, len) = strides.span(strides.to, call);
        let location = context.locate(dest.wrapping_offset(lowest), len, 1, pe, call);
        require!(call, !source.is_null(), "source is a null pointer");
        // SAFETY: the caller's promise, and the target has room for all blocks.
        unsafe {
            match location {
                Location::Local(target) => {
                    context.context().issue(Pace::Soon);
                    strides.copy(target.address().offset(-lowest), source);
                    wake_waiters(target, len);
                }
                Location::Remote(first) => {
                    let mut blocks = strides.blocks().peekable();
                    while let Some((to, from, len)) = blocks.next() {
                        let data = Buffer::bytes(source.offset(from).cast_mut(), len);
                        let pace = if blocks.peek().is_some() { Pace::Soon } else { Pace::Now };
                        remote::put(context.context(), first.moved(to - lowest), &data, pace);
                    }
                }
            }
        }
    }
}

/// Gets strided blocks.
pub unsafe fn get(
    context: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    issue_deferred();
    if strides.size > 0 && strides.count > 0 {
        let (lowest, len) = strides.span(strides.from, call);
        let from = readable(context, source.wrapping_offset(lowest), len, pe, call);
        require!(call, !dest.is_null(), "dest is a null pointer");
        // SAFETY: the caller's promise, and all blocks lie in what `readable` gave.
        unsafe {
            match from {
                Source::At(at) => strides.copy(dest, at.offset(-lowest)),
                Source::Remote(first) => {
                    let block = |(to, from, len)| (from - lowest, Buffer::bytes(dest.offset(to), len));
                    remote::get(first, strides.blocks().map(block), call)
                }
            }
        }
    }
}
