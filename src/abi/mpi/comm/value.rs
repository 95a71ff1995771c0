//! The value of an attribute. C stores addresses and Fortran integers, and each can read the other's.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::support::arg::UserPointer;

const _: () = assert!(cfg!(target_endian = "little"), "an `int` is read from the start of an `MPI_Aint`");

#[derive(Clone)]
pub enum AttributeValue {
    Address(UserPointer),
    /// C gets its address, as that of an `MPI_Aint`, or of an `int` if `MPI_ATTR_PUT` stored it.
    Integer(Arc<AtomicI64>),
}

impl AttributeValue {
    pub fn integer(value: i64) -> Self {
        Self::Integer(Arc::new(value.into()))
    }

    pub fn in_c(&self) -> *mut c_void {
        match self {
            Self::Address(address) => address.0,
            Self::Integer(integer) => integer.as_ptr().cast(),
        }
    }

    /// The code of a C callback, and the value for a duplicate if it gives one. It gets this value, and variables for
    /// the copy and for the flag.
    pub fn copied_by(
        self,
        callback: impl FnOnce(*mut c_void, *mut c_void, *mut i32) -> i32,
    ) -> (i32, Option<Self>) {
        let (mut copy, mut flag) = (std::ptr::null_mut::<c_void>(), 0);
        let code = callback(self.in_c(), (&raw mut copy).cast(), &mut flag);
        // The address of an integer lasts only as long as some attribute holds the integer.
        (code, (flag != 0).then(|| if copy == self.in_c() { self } else { Self::Address(UserPointer(copy)) }))
    }

    pub fn in_fortran(&self) -> i64 {
        match self {
            Self::Address(address) => address.0.expose_provenance() as i64,
            Self::Integer(integer) => integer.load(Relaxed),
        }
    }
}
