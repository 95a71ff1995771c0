//! One copy of what the entry points of `table/fast.txt` inline, for all the others to call.
//!
//! A function that is named after a kind of parameter takes the place of that kind's converter.

use crate::abi::mpi::collective::form;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::DatatypeArgument;
use crate::coll::forms::Schedule;

pub use crate::abi::mpi::collective::form::persistent;

#[inline(never)]
pub fn comm(handle: MPI_Comm, name: &str) -> Result<&'static Comm> {
    comm::lookup(handle, name)
}

#[inline(never)]
pub fn datatype(handle: MPI_Datatype, name: &str) -> Result<&'static Datatype> {
    datatype::lookup(handle, name)
}

#[inline(never)]
pub fn op(handle: MPI_Op, name: &str) -> Result<op::ReduceOp> {
    op::lookup(handle, name)
}

#[inline(never)]
pub fn win(handle: MPI_Win, name: &str) -> Result<&'static WindowObject> {
    window::lookup(handle, name)
}

#[inline(never)]
pub fn dest(value: i32, tag: i32, comm: &Comm, name: &str) -> Result<Destination> {
    envelope::dest(value, tag, comm, name)
}

#[inline(never)]
pub fn source(value: i32, tag: Option<i32>, comm: &Comm, name: &str) -> Result<Option<Pattern>> {
    envelope::source(value, tag, comm, name)
}

/// # Safety
/// As for [`datatype::buffer`].
#[inline(never)]
pub unsafe fn buffer<'a>(
    start: *mut c_void,
    count: usize,
    ty: impl DatatypeArgument,
    name: &str,
) -> Result<Buffer<'a>> {
    // SAFETY: the caller's promise.
    unsafe { datatype::buffer(start, count, ty, name) }
}

#[inline(never)]
pub fn blocking(comm: &Comm, schedule: impl Schedule) -> Result<()> {
    form::blocking(comm, schedule)
}

#[inline(never)]
pub fn nonblocking(comm: &Comm, schedule: impl Schedule + 'static) -> Result<Operation> {
    form::nonblocking(comm, schedule)
}

#[inline(never)]
pub fn store<C>(value: impl Output<C>, to: &mut C, name: &str) -> Result<()> {
    value.store(to, name)
}

/// Stores an output, unless the program has declined it.
///
/// # Safety
/// `to` is null, or the address of a variable.
pub unsafe fn optional<C>(value: impl Output<C>, to: *mut C, name: &str) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { to.as_mut() }.map_or(Ok(()), |to| store(value, to, name))
}

/// Takes an output that only the large-count twin has. Only zero can be left out without loss.
pub fn absent(value: impl Output<i64>, name: &str) -> Result<()> {
    let mut number = 0;
    store(value, &mut number, name)?;
    ensure!(number == 0, Type, "{name} is {number}, which only the _c form of this function can report");
    Ok(())
}
