//! Atomics, by the size of their words.

use crate::shmem::{Atomic, Call, ContextRef, RawWord, SymmetricAddress, Word, WordOp, access};

macro_rules! updates {
    ($($name:ident = $op:ident),*) => {$(
        #[inline(never)]
        pub fn $name<W: Word>(ctx: impl ContextRef, dest: SymmetricAddress, value: W, pe: i32, call: Call) {
            access::update(ctx, dest, WordOp::$op, value, pe, call);
        }
    )*};
}

updates!(set = Set, add = Add, and = And, or = Or, xor = Xor);

macro_rules! fetches {
    ($($name:ident $nbi:ident($($operand:ident),*) = $atomic:expr;)*) => {$(
        #[inline(never)]
        pub fn $name<W: Word>(
            ctx: impl ContextRef, dest: SymmetricAddress, $($operand: W,)* pe: i32, call: Call,
        ) -> W {
            access::fetch(ctx, dest, $atomic, pe, call)
        }

        #[inline(never)]
        pub unsafe fn $nbi<W: Word>(
            ctx: impl ContextRef,
            old: *mut u8,
            dest: SymmetricAddress,
            $($operand: W,)*
            pe: i32,
            call: Call,
        ) {
            // SAFETY: the caller's promise.
            let old = RawWord::new(unsafe { super::private(old, size_of::<W>(), "fetch", call) });
            access::start_fetch::<W>(ctx, old, dest, $atomic, pe, call)
        }
    )*};
}

fetches! {
    fetch fetch_nbi() = Atomic::Load;
    swap swap_nbi(value) = Atomic::Update(WordOp::Set, value);
    compare_swap compare_swap_nbi(expected, value) = Atomic::CompareSwap(expected, value);
    fetch_add fetch_add_nbi(value) = Atomic::Update(WordOp::Add, value);
    fetch_and fetch_and_nbi(value) = Atomic::Update(WordOp::And, value);
    fetch_or fetch_or_nbi(value) = Atomic::Update(WordOp::Or, value);
    fetch_xor fetch_xor_nbi(value) = Atomic::Update(WordOp::Xor, value);
}
