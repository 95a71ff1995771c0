//! Explicit packing. The native form is just the packed bytes, with no header.

use std::slice;

use crate::abi::mpi::prelude::*;

/// Takes the next `len` of the `size` bytes of the program's packed buffer, and returns their address.
#[inline(always)]
fn advance(start: *mut c_void, size: usize, position: &mut i64, len: usize, name: &str) -> Result<*mut u8> {
    let at = arg::size(*position, "position")?;
    ensure!(at <= size, Arg, "position is {at}, but {name} has only {size} bytes");
    ensure!(len <= size - at, Truncate, "the data takes {len} bytes, but {name} has only {} left", size - at);
    if len == 0 {
        return Ok(std::ptr::dangling_mut());
    }
    ensure!(!start.is_null(), Buffer, "{name} is a null pointer");
    *position += len as i64;
    Ok(start.cast::<u8>().wrapping_add(at))
}

#[inline(always)]
pub unsafe fn pack(data: Buffer<'_>, outbuf: *mut c_void, outsize: usize, position: &mut i64) -> Result<()> {
    let to = advance(outbuf, outsize, position, data.len(), "outbuf")?;
    // SAFETY: the bytes are within `outbuf`, for which the program vouches.
    unsafe { data.pack(0, to, data.len()) };
    Ok(())
}

#[inline(always)]
pub unsafe fn unpack(inbuf: *mut c_void, insize: usize, position: &mut i64, data: Buffer<'_>) -> Result<()> {
    let from = advance(inbuf, insize, position, data.len(), "inbuf")?;
    // SAFETY: the bytes are within `inbuf`, for which the program vouches.
    unsafe { data.unpack(0, from, data.len()) };
    Ok(())
}

pub fn pack_external_size(datarep: String, incount: usize, datatype: &Datatype) -> Result<usize> {
    ensure!(datarep == "external32", Arg, "datarep is {datarep:?}, but must be \"external32\"");
    // No type is larger outside than in, so this rules out overflow.
    datatype.size_of(incount)?;
    Ok(incount * datatype.external_size())
}

fn external_len(datarep: String, data: &Buffer<'_>, datatype: &Datatype) -> Result<usize> {
    pack_external_size(datarep, datatype.items_in(data.len()).unwrap_or(0), datatype)
}

pub unsafe fn pack_external(
    datarep: String,
    data: Buffer<'_>,
    datatype: &Datatype,
    outbuf: *mut c_void,
    outsize: i64,
    position: &mut i64,
) -> Result<()> {
    let len = external_len(datarep, &data, datatype)?;
    let to = advance(outbuf, arg::size(outsize, "outsize")?, position, len, "outbuf")?;
    // SAFETY: the bytes are within `outbuf`, for which the program vouches.
    datatype.pack_external(&data, unsafe { slice::from_raw_parts_mut(to, len) })
}

pub unsafe fn unpack_external(
    datarep: String,
    inbuf: *mut c_void,
    insize: i64,
    position: &mut i64,
    data: Buffer<'_>,
    datatype: &Datatype,
) -> Result<()> {
    let len = external_len(datarep, &data, datatype)?;
    let from = advance(inbuf, arg::size(insize, "insize")?, position, len, "inbuf")?;
    // SAFETY: the bytes are within `inbuf`, for which the program vouches.
    datatype.unpack_external(&data, unsafe { slice::from_raw_parts(from, len) });
    Ok(())
}
