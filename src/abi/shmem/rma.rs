//! Puts and gets, by the size of their elements.

use super::{bytes, constants, private};
use crate::base::error::error;
use crate::shmem::access::{self, PutMode};
use crate::shmem::{Call, ContextRef, RawBytes, Strides, SymmetricAddress, Word, WordOp};

#[inline(never)]
pub fn p<W: Word>(ctx: impl ContextRef, dest: SymmetricAddress, value: W, pe: i32, call: Call) {
    access::put_word(ctx, dest, value, pe, call)
}

#[inline(never)]
pub fn g<W: Word>(ctx: impl ContextRef, source: SymmetricAddress, pe: i32, call: Call) -> W {
    access::get_word(ctx, source, pe, call)
}

/// Rust has no `long double`, so for these two the entry point passes the value's address.
pub unsafe fn p_wide(ctx: impl ContextRef, dest: SymmetricAddress, pe: i32, value: *mut u8, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { put::<16>(ctx, dest, value, 1, pe, call) }
}

pub unsafe fn g_wide(ctx: impl ContextRef, source: SymmetricAddress, pe: i32, value: *mut u8, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { get::<16>(ctx, value, source, 1, pe, call) }
}

macro_rules! transfers {
    ($($name:ident($dest:ident: $to:ty, $source:ident: $from:ty): $own:ident => $core:ident($($mode:expr)?);)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<const SIZE: usize>(
            ctx: impl ContextRef,
            $dest: $to,
            $source: $from,
            count: usize,
            pe: i32,
            call: Call,
        ) {
            // SAFETY: the caller's promise.
            let $own = unsafe { private($own, bytes(count, SIZE), stringify!($own), call) };
            access::$core(ctx, $dest, $source, pe, $($mode,)? call)
        }
    )*};
}

// Before the arrow stands the argument that is not symmetric.
transfers! {
    put(dest: SymmetricAddress, source: *const u8): source => put(PutMode::OnReturn);
    put_nbi(dest: SymmetricAddress, source: *const u8): source => put(PutMode::ByQuiet);
    get(dest: *mut u8, source: SymmetricAddress): dest => get();
    get_nbi(dest: *mut u8, source: SymmetricAddress): dest => start_get();
}

/// The bytes of an element, then in elements the two strides and a block, then the number of blocks.
pub struct StridedShape(pub usize, pub isize, pub isize, pub usize, pub usize);

impl StridedShape {
    pub(super) fn strides(self) -> Strides {
        let Self(size, to, from, block, count) = self;
        let [to, from] = [to, from].map(|stride| stride.saturating_mul(size as isize));
        Strides { to, from, size: bytes(block, size), count }
    }
}

/// The span of the program's side of strided blocks, given its first block and its stride.
unsafe fn span(at: *const u8, strides: Strides, stride: isize, name: &str, call: Call) -> RawBytes<'static> {
    let (first, len) = call.check(strides.span(stride));
    // SAFETY: the caller's promise for the blocks, and nothing between them is touched.
    unsafe { private(if at.is_null() { at } else { at.wrapping_sub(first) }, len, name, call) }
}

#[inline(never)]
pub unsafe fn ibput(
    ctx: impl ContextRef,
    dest: SymmetricAddress,
    source: *const u8,
    shape: StridedShape,
    pe: i32,
    call: Call,
) {
    let strides = shape.strides();
    // SAFETY: the caller's promise.
    let source = unsafe { span(source, strides, strides.from, "source", call) };
    access::put_blocks(ctx, dest, source, strides, pe, call)
}

#[inline(never)]
pub unsafe fn ibget(
    ctx: impl ContextRef,
    dest: *mut u8,
    source: SymmetricAddress,
    shape: StridedShape,
    pe: i32,
    call: Call,
) {
    let strides = shape.strides();
    // SAFETY: the caller's promise.
    let dest = unsafe { span(dest, strides, strides.to, "dest", call) };
    access::get_blocks(ctx, dest, source, strides, pe, call)
}

/// The address, the operand and the operator of a signal.
pub struct Signal(pub SymmetricAddress, pub u64, pub i32);

macro_rules! signaling {
    ($($name:ident = $done:ident),*) => {$(
        #[inline(never)]
        pub unsafe fn $name<const SIZE: usize>(
            ctx: impl ContextRef,
            dest: SymmetricAddress,
            source: *const u8,
            count: usize,
            Signal(address, value, op): Signal,
            pe: i32,
            call: Call,
        ) {
            // SAFETY: the caller's promise.
            let source = unsafe { private(source, bytes(count, SIZE), "source", call) };
            access::put(ctx, dest, source, pe, PutMode::$done, call);
            match op {
                constants::SHMEM_SIGNAL_SET => access::update(ctx, address, WordOp::Set, value, pe, call),
                constants::SHMEM_SIGNAL_ADD => access::update(ctx, address, WordOp::Add, value, pe, call),
                _ => call.fail(error!(Op, "sig_op is {op}, not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")),
            }
        }
    )*};
}

signaling!(put_signal = OnReturnSignaled, put_signal_nbi = ByQuietSignaled);
