//! The translators of values that are no `int`s: special addresses, files, and the start of a view.

use std::marker::PhantomData;
use std::ptr;

use super::constants::{Face, Handle};
use super::translate::Translate;
use crate::abi::support::handles::file;
use crate::abi::support::prelude::*;
use crate::abi::support::symbols;

/// The value of a constant that a face lacks.
const ABSENT: isize = isize::MIN;

/// Declares a translator of pointers by its sentinels: the name of each, and its address in MPICH's interface.
macro_rules! sentinels {
    ($name:ident, $target:ty, $($outer:ident => $inner:expr),+) => {
        pub struct $name<F>(PhantomData<F>);

        impl<F: Face> Translate for $name<F> {
            type Outer = *mut $target;
            type Inner = *mut $target;

            const UNSET: *mut $target = ptr::without_provenance_mut(isize::MAX as usize);

            #[inline(always)]
            fn inward(pointer: *mut $target) -> *mut $target {
                $(if F::$outer != ABSENT && pointer.addr().cast_signed() == F::$outer {
                    std::hint::cold_path();
                    return $inner;
                })+
                pointer
            }

            fn outward(pointer: *mut $target) -> *mut $target {
                let outer = [$(F::$outer.cast_unsigned()),+].map(ptr::without_provenance_mut);
                outer.into_iter().find(|&outer| Self::inward(outer) == pointer).unwrap_or(pointer)
            }
        }
    };
}

sentinels!(BufferAddress, c_void, MPI_IN_PLACE => MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC => MPI_BUFFER_AUTOMATIC);
sentinels!(PvarHandle, c_void, MPI_T_PVAR_ALL_HANDLES => symbols::MPI_T_PVAR_ALL_HANDLES.address());
sentinels!(Weights, i32,
    MPI_UNWEIGHTED => symbols::MPI_UNWEIGHTED.address(),
    MPI_WEIGHTS_EMPTY => symbols::MPI_WEIGHTS_EMPTY.address()
);

/// The handle of a file.
pub struct File<F>(PhantomData<F>);

impl<F: Face> Translate for File<F> {
    type Outer = F::File;
    type Inner = MPI_File;

    const UNSET: MPI_File = ptr::without_provenance_mut(1);

    fn inward(handle: F::File) -> MPI_File {
        match handle.inner(&[]) {
            _ if handle == Self::outward(MPI_FILE_NULL) => MPI_FILE_NULL,
            0 => Self::UNSET,
            inner => file::from_int(inner),
        }
    }

    fn outward(file: MPI_File) -> F::File {
        if file == MPI_FILE_NULL {
            Handle::predefined(F::MPI_FILE_NULL as i32)
        } else {
            Handle::made(file::to_int(file))
        }
    }
}

/// The displacement of a view, which may be `MPI_DISPLACEMENT_CURRENT`.
pub struct ViewStart<F>(PhantomData<F>);

impl<F: Face> Translate for ViewStart<F> {
    type Outer = MPI_Offset;
    type Inner = MPI_Offset;

    const UNSET: MPI_Offset = MPI_Offset::MIN;

    fn inward(start: MPI_Offset) -> MPI_Offset {
        if start as isize == F::MPI_DISPLACEMENT_CURRENT { MPI_DISPLACEMENT_CURRENT } else { start }
    }

    fn outward(start: MPI_Offset) -> MPI_Offset {
        start
    }

    fn check(start: MPI_Offset, name: &str) -> Result<()> {
        let is_own = start as isize == F::MPI_DISPLACEMENT_CURRENT;
        ensure!(
            is_own || start != MPI_DISPLACEMENT_CURRENT,
            Arg,
            "{name} is {start}, but must not be negative"
        );
        Ok(())
    }
}
