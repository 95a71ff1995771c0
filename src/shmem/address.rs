//! Finds a program's address in symmetric memory, or says why it is not there.
//!
//! An address becomes an offset in a PE's area, which means the same on every PE.

use std::ops::Range;

use super::world::running;
use super::{Call, world};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::transport::rma::symmetric::SymmetricRange;

/// The offset of `len` bytes, which is not zero, in the usual cases. [`find`] knows all.
#[inline(always)]
pub(super) fn offset_of(address: *const u8, len: usize) -> Option<usize> {
    SymmetricRange::<u8>::find(address, len).map(SymmetricRange::offset)
}

/// The offset of `len` bytes, which is not zero, that are symmetric with a PE of the world.
pub fn find(address: *const u8, len: usize, pe: u32) -> Option<usize> {
    offset_of(address, len).or_else(|| {
        let world = running().ok().filter(|world| world.is_alike(pe))?;
        let (offset, run) = world.image.runs().find(|(_, run)| holds(&run.pages, address, len))?;
        Some(world.heap_size + offset + (address.addr() - run.pages.start))
    })
}

/// Whether they are constants of the executable, which a PE of the world has too.
pub fn is_constant(address: *const u8, len: usize, pe: u32) -> bool {
    let world = running().ok().filter(|world| world.is_alike(pe));
    world.is_some_and(|world| world.image.constants.iter().any(|range| holds(range, address, len)))
}

fn holds(range: &Range<usize>, address: *const u8, len: usize) -> bool {
    range.contains(&address.addr()) && len <= range.end - address.addr()
}

/// Like [`find`], and says what is wrong. `shown` is the PE as the program named it.
pub(super) fn explain(address: *const u8, len: usize, align: usize, pe: u32, shown: i32) -> Result<usize> {
    let world = running()?;
    let Some(offset) = find(address, len, pe) else {
        let why = if find(address, 1, pe).is_some() {
            "they reach past the end of symmetric memory"
        } else if is_constant(address, 1, pe) {
            "they are read-only"
        } else if find(address, 1, world.me()).is_some() {
            "that PE runs another executable, so only the heap is symmetric with it"
        } else if world.image.variables.is_empty() {
            "use shmem_malloc; a static program has symmetric globals only from `rmpirun cc -static`"
        } else {
            "use shmem_malloc, or a global or static variable of the executable"
        };
        return Err(error!(Buffer, "the {len} bytes at {address:p} are not symmetric on PE {shown}: {why}"));
    };
    let is_aligned = address.addr().is_multiple_of(align);
    ensure!(is_aligned, Buffer, "the address {address:p} on PE {shown} is not aligned to {align} bytes");
    Ok(offset)
}

/// The offset of this PE's own bytes.
#[inline(always)]
pub fn own_offset(address: *const u8, len: usize, align: usize, call: Call) -> usize {
    #[cold]
    fn otherwise(address: *const u8, len: usize, align: usize, call: Call) -> usize {
        let me = call.check(running()).me();
        call.check(explain(address, len, align, me, me as i32))
    }
    let usual = offset_of(address, len).filter(|_| address.addr().is_multiple_of(align));
    usual.unwrap_or_else(|| otherwise(address, len, align, call))
}

/// The address at which loads and stores reach a symmetric object on a PE of the world, if any does.
pub fn pointer(address: *const u8, pe: u32) -> Option<*mut u8> {
    let local_pe = world().home_of(pe).0?;
    let Some(offset) = find(address, 1, pe) else {
        return is_constant(address, 1, pe).then_some(address.cast_mut());
    };
    let area = world().areas.start().wrapping_add(local_pe as usize * world().areas.stride());
    // This PE's own variables are mapped twice.
    Some(if pe == world().me() { address.cast_mut() } else { area.wrapping_add(offset) })
}
