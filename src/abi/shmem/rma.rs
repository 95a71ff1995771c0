//! Puts and gets, by the size of their elements.

use super::{bytes, constants};
use crate::base::error::error;
use crate::shmem::access::{self, PutMode};
use crate::shmem::{Call, ContextRef, Strides, Word, WordOp, strided};

#[inline(never)]
pub unsafe fn p<W: Word>(ctx: impl ContextRef, dest: *mut u8, value: W, pe: i32, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { access::put_word(ctx, dest, value, pe, call) }
}

#[inline(never)]
pub unsafe fn g<W: Word>(ctx: impl ContextRef, source: *const u8, pe: i32, call: Call) -> W {
    // SAFETY: the caller's promise.
    unsafe { access::get_word(ctx, source, pe, call) }
}

/// Rust has no `long double`, so for these two the entry point passes the value's address.
pub unsafe fn p_wide(ctx: impl ContextRef, dest: *mut u8, pe: i32, value: *mut u8, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { put::<16>(ctx, dest, value, 1, pe, call) }
}

pub unsafe fn g_wide(ctx: impl ContextRef, source: *const u8, pe: i32, value: *mut u8, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { get::<16>(ctx, value, source, 1, pe, call) }
}

macro_rules! transfers {
    ($($name:ident = $core:ident),*) => {$(
        #[inline(never)]
        pub unsafe fn $name<const SIZE: usize>(
            ctx: impl ContextRef,
            dest: *mut u8,
            source: *const u8,
            count: usize,
            pe: i32,
            call: Call,
        ) {
            // SAFETY: the caller's promise.
            unsafe { access::$core(ctx, dest, source, bytes(count, SIZE), pe, call) }
        }
    )*};
}

transfers!(put = put, put_nbi = start_put, get = get, get_nbi = start_get);

/// The bytes of an element, then in elements the two strides and a block, then the number of blocks.
pub struct StridedShape(pub usize, pub isize, pub isize, pub usize, pub usize);

impl StridedShape {
    pub(super) fn strides(self) -> Strides {
        let Self(size, to, from, block, count) = self;
        let [to, from] = [to, from].map(|stride| stride.saturating_mul(size as isize));
        Strides { to, from, size: bytes(block, size), count }
    }
}

#[inline(never)]
pub unsafe fn ibput(
    ctx: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    shape: StridedShape,
    pe: i32,
    call: Call,
) {
    // SAFETY: the caller's promise.
    unsafe { strided::put(ctx, dest, source, shape.strides(), pe, call) }
}

#[inline(never)]
pub unsafe fn ibget(
    ctx: impl ContextRef,
    dest: *mut u8,
    source: *const u8,
    shape: StridedShape,
    pe: i32,
    call: Call,
) {
    // SAFETY: the caller's promise.
    unsafe { strided::get(ctx, dest, source, shape.strides(), pe, call) }
}

/// The address, the operand and the operator of a signal.
pub struct Signal(pub *mut u8, pub u64, pub i32);

macro_rules! signaling {
    ($($name:ident = $done:ident),*) => {$(
        #[inline(never)]
        pub unsafe fn $name<const SIZE: usize>(
            ctx: impl ContextRef,
            dest: *mut u8,
            source: *const u8,
            count: usize,
            Signal(address, value, op): Signal,
            pe: i32,
            call: Call,
        ) {
            // SAFETY: the caller's promise.
            unsafe { access::put_bytes(ctx, dest, source, bytes(count, SIZE), pe, PutMode::$done, call) };
            match op {
                constants::SHMEM_SIGNAL_SET => access::update(ctx, address, WordOp::Set, value, pe, call),
                constants::SHMEM_SIGNAL_ADD => access::update(ctx, address, WordOp::Add, value, pe, call),
                _ => call.fail(error!(Op, "sig_op is {op}, not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")),
            }
        }
    )*};
}

signaling!(put_signal = OnReturnSignalled, put_signal_nbi = ByQuietSignalled);
