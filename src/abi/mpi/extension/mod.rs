//! MPICH's extensions, as far as they have a meaning here.
//!
//! `polled` has work that MPI polls for the program, and `stateful` the callbacks that get a state.

pub mod polled;
pub mod stateful;

use super::collective::layout::address;
use super::collective::{form, reduce};
use crate::abi::mpi;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::{op, request};
use crate::abi::support::raise::{RaiseOn, raise};
use crate::runtime::{self, block_on};

/// All of a call that the table marks as unsupported.
#[cold]
#[inline(never)]
pub fn unsupported(number: u32, on: RaiseOn, what: &str) -> i32 {
    raise(number, on, error!(UnsupportedOperation, "rmpi does not support {what}"))
}

/// The only stream that exists.
pub struct NullStream;

pub fn stream(handle: MPIX_Stream, name: &str) -> Result<NullStream> {
    ensure!(handle == MPIX_STREAM_NULL, Arg, "{name} is {handle:#x}, but rmpi has only MPIX_STREAM_NULL");
    Ok(NullStream)
}

pub fn no_gpu() -> i32 {
    0
}

pub fn mpix_gpu_query_support(kind: i32) -> Result<bool> {
    let kinds = [MPIX_GPU_SUPPORT_CUDA, MPIX_GPU_SUPPORT_HIP, MPIX_GPU_SUPPORT_ZE];
    ensure!(kinds.contains(&kind), Arg, "gpu_type is {kind}, which is none of MPIX_GPU_SUPPORT_*");
    Ok(false)
}

pub unsafe fn mpix_info_set_hex(
    info: &info::Object,
    key: &[u8],
    value: *mut c_void,
    len: usize,
) -> Result<()> {
    // SAFETY: the program states the length.
    let bytes = unsafe { Array::new(value.cast::<u8>(), "value").read(len) }?;
    let digits: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
    mpi::info::info_set(info, key, digits.as_bytes())
}

/// It cannot report an error, so it leaves a bad handle to the call that completes it.
pub fn mpix_request_is_complete(handle: MPI_Request) -> i32 {
    (!request::is_pending(handle)).into()
}

/// Visits the contiguous runs of one item until `visit` says no, so that a short list of a long type is quick.
fn runs(datatype: &Datatype, mut visit: impl FnMut(isize, usize) -> bool) {
    const STRETCH: usize = 1 << 16;
    let (size, mut held, mut wanted) = (datatype.size(), None::<(isize, usize)>, true);
    for at in (0..size).step_by(STRETCH) {
        datatype.for_each_run(at, STRETCH.min(size - at), |offset, len| match &mut held {
            Some((start, held)) if start.wrapping_add_unsigned(*held) == offset => *held += len,
            _ => wanted = wanted && held.replace((offset, len)).is_none_or(|(start, len)| visit(start, len)),
        });
        if !wanted {
            return;
        }
    }
    held.map(|(start, len)| visit(start, len));
}

/// How many whole runs fit in `most` bytes, and their bytes. -1 sets no limit.
pub fn mpix_type_iov_len(datatype: &Datatype, most: MPI_Count) -> Result<(usize, usize)> {
    let most = if most == -1 { usize::MAX } else { arg::count(most, "max_iov_bytes")? };
    let (mut count, mut bytes) = (0, 0);
    runs(datatype, |_, len| {
        let fits = len <= most - bytes;
        if fits {
            (count, bytes) = (count + 1, bytes + len);
        }
        fits
    });
    Ok((count, bytes))
}

pub unsafe fn mpix_type_iov(
    datatype: &Datatype,
    mut skip: usize,
    iov: Array<MPIX_Iov>,
    room: usize,
) -> Result<usize> {
    // SAFETY: the program states the room.
    let (iov, mut count) = (unsafe { iov.write(room) }?, 0);
    runs(datatype, |offset, len| {
        if skip > 0 {
            skip -= 1;
        } else if let Some(entry) = iov.get_mut(count) {
            *entry = MPIX_Iov { iov_base: offset, iov_len: len };
            count += 1;
        }
        count < room
    });
    Ok(count)
}

pub fn mpix_comm_agree(comm: &Comm, flag: &mut i32) -> Result<()> {
    let mut mine = *flag;
    // SAFETY: both hold an `int` until the reduction has ended.
    let (mine, all) =
        unsafe { (address((&raw mut mine).cast(), "flag")?, address((&raw mut *flag).cast(), "flag")?) };
    form::blocking(comm, reduce::allreduce(mine, all, 1, MPI_INT, op::lookup(MPI_BAND, "op")?, comm)?)
}

pub fn mpix_comm_failure_ack(_comm: &Comm) -> Result<()> {
    Ok(())
}

pub fn mpix_comm_get_failed(_comm: &Comm) -> Result<MPI_Group> {
    Ok(MPI_GROUP_EMPTY)
}

pub fn mpix_comm_shrink(comm: &Comm) -> Result<Comm> {
    block_on(comm.dup())
}

pub fn mpix_comm_get_stream(_comm: &Comm, _index: i32) -> Result<MPIX_Stream> {
    Ok(MPIX_STREAM_NULL)
}

pub fn mpix_stream_comm_create(comm: &Comm, _stream: NullStream) -> Result<Comm> {
    block_on(comm.dup())
}

pub fn mpix_stream_progress(_stream: NullStream) -> Result<()> {
    runtime::poll();
    Ok(())
}

pub fn mpix_comm_test_threadcomm(_comm: &Comm) -> Result<bool> {
    Ok(false)
}
