//! MPICH's extensions, as far as they have a meaning here.

pub mod cxx;
pub mod polled;
pub mod stateful;

use super::collective::{form, reduce};
use crate::abi::mpi;
use crate::abi::mpi::prelude::*;
use crate::abi::support::raise::{RaiseOn, raise};

/// All of a call that the table marks as unsupported.
#[cold]
#[inline(never)]
pub fn unsupported(number: u32, on: RaiseOn, what: &str) -> i32 {
    raise(number, on, error!(UnsupportedOperation, "rmpi does not support {what}"))
}

/// Refuses any but the only stream that exists.
pub fn stream(handle: MPIX_Stream, name: &str) -> Result<MPIX_Stream> {
    ensure!(handle == MPIX_STREAM_NULL, Arg, "{name} is {handle:#x}, but rmpi has only MPIX_STREAM_NULL");
    Ok(handle)
}

pub fn mpix_gpu_query_support(kind: i32) -> Result<bool> {
    let kinds = [MPIX_GPU_SUPPORT_CUDA, MPIX_GPU_SUPPORT_HIP, MPIX_GPU_SUPPORT_ZE];
    ensure!(kinds.contains(&kind), Arg, "gpu_type is {kind}, which is none of MPIX_GPU_SUPPORT_*");
    Ok(false)
}

pub unsafe fn mpix_info_set_hex(info: &InfoObject, key: &[u8], value: *mut c_void, len: usize) -> Result<()> {
    // SAFETY: the program states the length.
    let bytes = unsafe { Array::new(value.cast::<u8>(), "value").read(len) }?;
    let digits: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
    mpi::info::info_set(info, key, digits.as_bytes())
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
    let (mut mine, op) = (*flag, op::lookup(MPI_BAND, "op")?);
    // SAFETY: both hold an `int` until the reduction has ended.
    let args =
        unsafe { reduce::operands((&raw mut mine).cast(), (&raw mut *flag).cast(), MPI_INT, op, "flag") }?;
    form::blocking(comm, reduce::allreduce(args, 1, comm)?)
}
