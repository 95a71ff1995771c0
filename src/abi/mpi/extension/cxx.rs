//! MPICH's C++ library gives its callbacks to the C functions, and then names a *proxy* through which to call each.
//!
//! The `unsafe` functions here need proxies of that library, for an object that it has just made.

use std::mem::transmute;

use crate::abi::mpi::comm::keyval::{self, KeyCallbacks};
use crate::abi::mpi::comm::value::AttributeValue;
use crate::abi::mpi::prelude::*;

type Address = *mut c_void;
/// Both arrays, the count, the datatype, and the function.
type OpProxy = unsafe extern "C" fn(Address, Address, i32, MPI_Datatype, Address);
/// The kind of object, the object, the code, and the function.
type HandlerProxy = unsafe extern "C" fn(i32, Address, &mut i32, Address);
/// The function, the object, the key, its state, the value's language, the value, the copy, and the flag.
type CopyProxy = unsafe extern "C" fn(Address, i32, i32, Address, i32, Address, Address, *mut i32) -> i32;
/// The function, the object, the key, the value's language, the value, and the key's state.
type DeleteProxy = unsafe extern "C" fn(Address, i32, i32, i32, Address, Address) -> i32;

/// The language of a value that is a pointer.
const C: i32 = 0;

pub unsafe fn op_set_proxy(op: op::ReduceOp, proxy: Address) -> Result<()> {
    let op::ReduceOp::User(op) = op else { return Err(error!(Op, "op is predefined")) };
    // SAFETY: the caller's promise.
    let proxy = unsafe { transmute::<Address, Option<OpProxy>>(proxy) }.ok_or_else(|| arg::null("proxy"))?;
    let function = op.given;
    // SAFETY: it is for such arrays, whose count fits an `int` since `MPI_Op_create` made the operation.
    op.replace(move |input, inout, count, ty| unsafe {
        proxy(input, inout, count as i32, ty, { function }.0)
    });
    Ok(())
}

pub unsafe fn errhandler_set_proxy(handler: ErrorHandler, proxy: Address) -> Result<()> {
    // SAFETY: the caller's promise.
    let proxy = unsafe { transmute::<Address, Option<HandlerProxy>>(proxy) };
    let proxy = proxy.ok_or_else(|| arg::null("proxy"))?;
    errhandler::replace(&handler, move |kind, function, mut owner, mut code| {
        let mut file = file::from_int(owner);
        let (kind, object) = match kind {
            HandlerKind::File => (1, (&raw mut file).cast()),
            HandlerKind::Win => (2, (&raw mut owner).cast()),
            _ => (0, (&raw mut owner).cast()),
        };
        // SAFETY: it is for these arguments.
        unsafe { proxy(kind, object, &mut code, function.0) };
        // The library would throw an exception for an error that a handler has already had.
        true
    })
}

struct Proxies {
    copy: Option<CopyProxy>,
    delete: Option<DeleteProxy>,
    given: keyval::Given,
}

impl KeyCallbacks for Proxies {
    fn copy(&self, object: i32, key: i32, value: AttributeValue) -> (i32, Option<AttributeValue>) {
        let keyval::Given { copy: function, state, .. } = self.given;
        let Some(proxy) = self.copy.filter(|_| !function.0.is_null()) else { return (MPI_SUCCESS, None) };
        // SAFETY: it is for these arguments.
        value.copied_by(|value, copy, flag| unsafe {
            proxy(function.0, object, key, state.0, C, value, copy, flag)
        })
    }

    fn delete(&self, object: i32, key: i32, value: &AttributeValue) -> i32 {
        let keyval::Given { delete: function, state, .. } = self.given;
        let Some(proxy) = self.delete.filter(|_| !function.0.is_null()) else { return MPI_SUCCESS };
        // SAFETY: it is for these arguments.
        unsafe { proxy(function.0, object, key, C, value.in_c(), state.0) }
    }
}

pub unsafe fn keyval_set_proxy(number: i32, copy: Address, delete: Address) -> Result<()> {
    let key = keyval::find(number).ok_or_else(|| error!(Keyval, "the key {number} was never created"))?;
    // SAFETY: the caller's promise.
    let (copy, delete) = unsafe {
        (transmute::<Address, Option<CopyProxy>>(copy), transmute::<Address, Option<DeleteProxy>>(delete))
    };
    key.replacement.get_or_init(|| Box::new(Proxies { copy, delete, given: key.given }));
    Ok(())
}
