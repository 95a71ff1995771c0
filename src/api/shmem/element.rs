//! The types that a symmetric array can hold: those that the processor has atomics for.

/// A number of 32 or 64 bits. Only this crate implements it.
///
/// ```compile_fail,E0277
/// rmpi::init().unwrap().shmem().unwrap().array::<String>(1);
/// ```
pub trait Element: sealed::Sealed {}

/// An [`Element`] with atomic arithmetic.
///
/// ```compile_fail,E0599
/// rmpi::init().unwrap().shmem().unwrap().array::<f64>(1).unwrap().add(1.0, 0, 0);
/// ```
pub trait Integer: Element {}

pub(super) mod sealed {
    pub trait Sealed: bytemuck::Pod {
        /// The unsigned integer of the same size.
        type Word: crate::shmem::Word;
    }
}

macro_rules! elements {
    ($($type:ident $word:ident $($integer:ident)?,)*) => {$(
        impl sealed::Sealed for $type {
            type Word = $word;
        }

        impl Element for $type {}

        $(impl $integer for $type {})?
    )*};
}

elements! {
    i32 u32 Integer, u32 u32 Integer, f32 u32,
    i64 u64 Integer, u64 u64 Integer, isize u64 Integer, usize u64 Integer, f64 u64,
}
