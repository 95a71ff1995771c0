//! Attributes. One store holds those of every object, under its handle.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use super::keyval::{self, KeyKind, Keyval};
use super::value::AttributeValue;
use crate::abi::support::arg::UserPointer;
use crate::abi::support::c::*;
use crate::abi::support::errcode;
use crate::abi::support::handles::{comm, datatype, window};
use crate::base::Result;
use crate::comm::attribute::Store;
use crate::runtime::engine;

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

fn get(holder: KeyKind, handle: i32, key: i32, value: &mut *mut c_void) -> Result<bool> {
    let found = STORE.get(handle.cast_unsigned(), &keyval::lookup(key, holder)?);
    Ok(found.inspect(|found| *value = found.in_c()).is_some())
}

fn set(holder: KeyKind, handle: i32, key: i32, value: *mut c_void) -> Result<()> {
    STORE.set(
        handle.cast_unsigned(),
        keyval::lookup(key, holder)?,
        AttributeValue::Address(UserPointer(value)),
    )
}

fn delete(holder: KeyKind, handle: i32, key: i32) -> Result<()> {
    STORE.delete(handle.cast_unsigned(), &keyval::lookup(key, holder)?)
}

/// The address of a predefined attribute's `int`.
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

pub fn comm_get_attr(comm: MPI_Comm, key: i32, value: &mut *mut c_void) -> Result<bool> {
    comm::lookup(comm, "comm")?;
    let Some(address) = predefined(key) else { return get(KeyKind::Comm, comm, key, value) };
    *value = address.cast_mut().cast();
    Ok(true)
}

pub fn comm_set_attr(comm: MPI_Comm, key: i32, value: *mut c_void) -> Result<()> {
    comm::lookup(comm, "comm")?;
    set(KeyKind::Comm, comm, key, value)
}

pub fn comm_delete_attr(comm: MPI_Comm, key: i32) -> Result<()> {
    comm::lookup(comm, "comm")?;
    delete(KeyKind::Comm, comm, key)
}

pub fn type_get_attr(datatype: MPI_Datatype, key: i32, value: &mut *mut c_void) -> Result<bool> {
    datatype::lookup(datatype, "datatype")?;
    get(KeyKind::Datatype, datatype, key, value)
}

pub fn type_set_attr(datatype: MPI_Datatype, key: i32, value: *mut c_void) -> Result<()> {
    datatype::lookup(datatype, "datatype")?;
    set(KeyKind::Datatype, datatype, key, value)
}

pub fn type_delete_attr(datatype: MPI_Datatype, key: i32) -> Result<()> {
    datatype::lookup(datatype, "datatype")?;
    delete(KeyKind::Datatype, datatype, key)
}

pub fn win_get_attr(win: MPI_Win, key: i32, value: &mut *mut c_void) -> Result<bool> {
    let Some(found) = window::lookup(win, "win")?.predefined(key) else {
        return get(KeyKind::Win, win, key, value);
    };
    *value = found;
    Ok(true)
}

pub fn win_set_attr(win: MPI_Win, key: i32, value: *mut c_void) -> Result<()> {
    window::lookup(win, "win")?;
    set(KeyKind::Win, win, key, value)
}

pub fn win_delete_attr(win: MPI_Win, key: i32) -> Result<()> {
    window::lookup(win, "win")?;
    delete(KeyKind::Win, win, key)
}
