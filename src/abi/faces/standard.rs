//! The binary interface of MPI 5.0, whose library is `libmpi_abi.so.1`.

use std::ops::Range;

use super::constants::Face;

#[derive(Clone, Copy)]
pub struct Standard;

impl Face for Standard {
    const NAME: &str = "standard";
    const VERSION: (i32, i32) = (1, 0);
    /// The tool interface's codes lie below, and `MPI_ERR_LASTCODE` is the last.
    const FREE_CODES: Range<i32> = 1024..16384;

    type File = usize;
    type Handle = usize;
    type StatusTail = [u32; 5];

    fn read_tail(tail: [u32; 5]) -> [u32; 2] {
        [tail[0], tail[1]]
    }

    #[inline(always)]
    unsafe fn write_tail(tail: *mut [u32; 5], private: [u32; 2]) {
        // SAFETY: the caller vouches for the array.
        unsafe { tail.cast::<[u32; 2]>().write(private) };
    }
}

entry_points!(super::Standard, "standard");

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::faces::code::{CLASSES, ErrorCode};
    use crate::abi::faces::constants::{Class, Constants};
    use crate::abi::faces::translate::Translate;
    use crate::abi::support::c::MPI_ERR_LASTCODE;
    use crate::abi::support::errcode::{self, CLASS_BITS};

    type Code = ErrorCode<Standard>;

    #[test]
    fn any_number_comes_back_as_it_went_in() {
        for code in (-300..70_000).chain([i32::MAX, 1 << 30, (1 << 30) - 250]) {
            assert_eq!(Code::outward(Code::inward(code)), code);
        }
    }

    #[test]
    fn every_code_stays_below_the_last_and_keeps_its_class() {
        for &(outer, inner) in Standard::CLASS.iter().filter(|(outer, _)| *outer < CLASSES) {
            for serial in [0, 1, Code::SLOTS - 1, Code::SLOTS, (1 << 22) - 1] {
                let code = Code::outward(serial << CLASS_BITS | inner);
                assert!((1..Class::<Standard>::outward(MPI_ERR_LASTCODE)).contains(&code));
                assert_eq!(Code::outward(errcode::class_of(Code::inward(code)).unwrap()), outer);
            }
        }
    }
}
