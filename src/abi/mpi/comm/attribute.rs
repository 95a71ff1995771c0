//! Attributes. One store holds those of every object, under its handle.

use std::ptr;
use std::sync::OnceLock;

use super::keyval::{self, KeyKind, Keyval};
use super::value::AttributeValue;
use crate::abi::mpi::prelude::*;
use crate::comm::attribute::Store;

pub static STORE: Store<Keyval> = Store::new();

/// Runs the copy callbacks for a duplicate. If one fails, [`discard`] what the others made.
pub fn copy(original: i32, duplicate: i32) -> Result<()> {
    STORE.copy(original.cast_unsigned(), duplicate.cast_unsigned())
}

/// Deletes an object's attributes before it is freed. If this fails the object must stay.
pub fn clear(handle: i32) -> Result<()> {
    STORE.clear(handle.cast_unsigned())
}

/// Deletes the attributes of an object that goes whatever the callbacks answer.
pub fn discard(handle: i32) {
    STORE.discard(handle.cast_unsigned());
}

/// The key with a number, for an object of this kind that exists.
fn key_for(handle: i32, number: i32, kind: KeyKind) -> Result<Arc<Keyval>> {
    match kind {
        KeyKind::Comm => comm::lookup(handle, "comm").map(drop),
        KeyKind::Datatype => datatype::lookup(handle, "datatype").map(drop),
        KeyKind::Win => window::lookup(handle, "win").map(drop),
    }?;
    keyval::lookup(number, kind)
}

pub fn get_attr(handle: i32, key: i32, value: &mut *mut c_void, kind: KeyKind) -> Result<bool> {
    let found = STORE.get(handle.cast_unsigned(), &key_for(handle, key, kind)?);
    Ok(found.inspect(|found| *value = found.in_c()).is_some())
}

pub fn set_attr(handle: i32, key: i32, value: *mut c_void, kind: KeyKind) -> Result<()> {
    STORE.set(
        handle.cast_unsigned(),
        key_for(handle, key, kind)?,
        AttributeValue::Address(UserPointer(value)),
    )
}

pub fn delete_attr(handle: i32, key: i32, kind: KeyKind) -> Result<()> {
    STORE.delete(handle.cast_unsigned(), &key_for(handle, key, kind)?)
}

/// The address of a predefined attribute's `int`.
#[inline(always)]
fn predefined(key: i32) -> Option<*const i32> {
    static APP: OnceLock<i32> = OnceLock::new();
    static UNIVERSE: OnceLock<i32> = OnceLock::new();
    let job = engine().job();
    let value: &'static i32 = match key {
        MPI_TAG_UB => &i32::MAX,
        MPI_HOST => &MPI_PROC_NULL,
        MPI_IO => &MPI_ANY_SOURCE,
        MPI_WTIME_IS_GLOBAL if job.spans_nodes() && job.settings.virtual_nodes.is_none() => &0,
        MPI_WTIME_IS_GLOBAL => &1,
        MPI_APPNUM => APP.get_or_init(|| job.app as i32),
        MPI_UNIVERSE_SIZE => UNIVERSE.get_or_init(|| job.universe as i32),
        MPI_LASTUSEDCODE => return Some(errcode::LAST_USED_CODE.as_ptr()),
        _ => return None,
    };
    Some(ptr::from_ref(value))
}

#[inline(always)]
pub fn comm_get_attr(comm: MPI_Comm, key: i32, value: &mut *mut c_void) -> Result<bool> {
    comm::lookup(comm, "comm")?;
    let Some(address) = predefined(key) else { return get_attr(comm, key, value, KeyKind::Comm) };
    *value = address.cast_mut().cast();
    Ok(true)
}

pub fn win_get_attr(win: MPI_Win, key: i32, value: &mut *mut c_void) -> Result<bool> {
    let Some(found) = window::lookup(win, "win")?.predefined(key) else {
        return get_attr(win, key, value, KeyKind::Win);
    };
    *value = found;
    Ok(true)
}
