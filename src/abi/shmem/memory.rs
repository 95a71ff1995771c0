//! The symmetric heap, and pointers into other PEs' memory.

use std::ptr::null_mut;

use super::bytes;
use super::team::TeamHandle;
use crate::base::Result;
use crate::shmem::heap::BlockSpec;
use crate::shmem::{Call, World, address, require, runtime};

fn collectively<T>(call: Call, work: impl FnOnce(&World) -> Result<T>) -> T {
    let world = call.check(runtime::running());
    let _note = call.note();
    call.check(work(world))
}

fn allocate(spec: BlockSpec, call: Call) -> *mut u8 {
    collectively(call, |world| if spec.size == 0 { Ok(None) } else { world.allocate(spec) })
        .unwrap_or(null_mut())
}

#[inline(never)]
pub fn malloc(size: usize, call: Call) -> *mut u8 {
    allocate(BlockSpec { size, align: 1, zeroed: false }, call)
}

pub fn calloc(count: usize, size: usize, call: Call) -> *mut u8 {
    allocate(BlockSpec { size: bytes(count, size), align: 1, zeroed: true }, call)
}

#[inline(never)]
pub fn align(align: usize, size: usize, call: Call) -> *mut u8 {
    require!(call, size == 0 || align.is_power_of_two(), "alignment is {align}, which is no power of two");
    allocate(BlockSpec { size, align, zeroed: false }, call)
}

#[inline(never)]
pub fn realloc(block: *mut u8, size: usize, call: Call) -> *mut u8 {
    if block.is_null() {
        return malloc(size, call);
    }
    if size == 0 {
        free(block, call);
        return null_mut();
    }
    collectively(call, |world| world.reallocate(block, size)).unwrap_or(null_mut())
}

#[inline(never)]
pub fn free(block: *mut u8, call: Call) {
    if !block.is_null() {
        collectively(call, |world| world.free(block));
    }
}

pub fn addr_accessible(address: *const u8, pe: i32, call: Call) -> i32 {
    let pe = call.check(runtime::running()).team.members.get(pe);
    pe.is_some_and(|pe| address::find(address, 1, pe).is_some() || address::is_constant(address, 1, pe))
        .into()
}

#[inline(never)]
pub fn ptr(team: TeamHandle, address: *const u8, pe: i32, call: Call) -> *mut u8 {
    let pe = team.find(call).and_then(|team| team.members.get(pe));
    pe.and_then(|pe| address::pointer(address, pe)).unwrap_or(null_mut())
}
