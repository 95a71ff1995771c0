//! Attribute keys and their callbacks.
//!
//! A key's number stays good while the program or an attribute holds the key. It is used again only after all
//! 600 million others.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockWriteGuard, Weak};

use super::value::Value;
use crate::abi::c::*;
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::comm::attribute::{Key, Owner};

// The handles of all three kinds of object are an `int`, so their callbacks have the same types.
type CopyFunction = Option<MPI_Comm_copy_attr_function>;
type DeleteFunction = Option<MPI_Comm_delete_attr_function>;

/// The kinds of object that have attributes.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Comm,
    Datatype,
    Win,
}

impl Holder {
    fn plural(self) -> &'static str {
        match self {
            Self::Comm => "communicators",
            Self::Datatype => "datatypes",
            Self::Win => "windows",
        }
    }
}

/// A pointer of the program's, which is only ever handed back to it.
#[derive(Clone, Copy)]
pub struct Opaque(pub *mut c_void);

// SAFETY: rmpi never follows it.
unsafe impl Send for Opaque {}
// SAFETY: as above.
unsafe impl Sync for Opaque {}

/// What a key calls, in the convention of the interface that made it. Each gives an error code.
pub trait Callbacks: Send + Sync {
    /// Also gives the value for the duplicate, if it is to have one.
    fn copy(&self, object: i32, key: i32, value: Value) -> (i32, Option<Value>);

    fn delete(&self, object: i32, key: i32, value: &Value) -> i32;
}

struct Functions {
    copy: CopyFunction,
    delete: DeleteFunction,
    state: Opaque,
}

impl Callbacks for Functions {
    fn copy(&self, object: i32, key: i32, value: Value) -> (i32, Option<Value>) {
        let Some(callback) = self.copy else { return (MPI_SUCCESS, None) };
        let (mut copy, mut flag) = (ptr::null_mut::<c_void>(), 0);
        // SAFETY: the program gave this function for these arguments.
        let code =
            unsafe { callback(object, key, self.state.0, value.in_c(), (&raw mut copy).cast(), &mut flag) };
        (code, (flag != 0).then(|| value.copied_as(copy)))
    }

    fn delete(&self, object: i32, key: i32, value: &Value) -> i32 {
        // SAFETY: the program gave this function for these arguments.
        self.delete
            .map_or(MPI_SUCCESS, |callback| unsafe { callback(object, key, value.in_c(), self.state.0) })
    }
}

pub struct Keyval {
    number: i32,
    holder: Holder,
    callbacks: Box<dyn Callbacks>,
    /// Fortran makes a key through C, and then puts these in the place of its callbacks.
    pub(super) fortran: OnceLock<Box<dyn Callbacks>>,
}

struct Keys {
    /// The number of the newest key.
    last: i32,
    alive: BTreeMap<i32, Weak<Keyval>>,
    /// Those that the program has not freed.
    held: BTreeMap<i32, Arc<Keyval>>,
}

/// The standard ABI keeps the numbers up to this for its predefined keys.
const RESERVED: i32 = 4095;

/// No key may be dropped under this lock, since that takes it.
static KEYS: RwLock<Keys> =
    RwLock::new(Keys { last: RESERVED, alive: BTreeMap::new(), held: BTreeMap::new() });

fn keys() -> RwLockWriteGuard<'static, Keys> {
    KEYS.write().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Keyval {
    fn drop(&mut self) {
        keys().alive.remove(&self.number);
    }
}

impl Keyval {
    fn callbacks(&self) -> &dyn Callbacks {
        &**self.fortran.get().unwrap_or(&self.callbacks)
    }

    fn check(&self, code: i32, callback: &str) -> Result<()> {
        if code == MPI_SUCCESS {
            return Ok(());
        }
        Err(error!(Other, "the {callback} callback of key {} returned {code}", self.number).with_code(code))
    }
}

impl Key for Keyval {
    type Value = Value;

    fn copy(&self, owner: Owner, value: Value) -> Result<Option<Value>> {
        let (code, copy) = self.callbacks().copy(owner.cast_signed(), self.number, value);
        self.check(code, "copy").map(|()| copy)
    }

    fn delete(&self, owner: Owner, value: Value) -> Result<()> {
        self.check(self.callbacks().delete(owner.cast_signed(), self.number, &value), "delete")
    }
}

pub(super) fn find(number: i32) -> Option<Arc<Keyval>> {
    KEYS.read().unwrap_or_else(PoisonError::into_inner).alive.get(&number).and_then(Weak::upgrade)
}

/// A key that the program made for this kind of object.
pub(super) fn lookup(number: i32, holder: Holder) -> Result<Arc<Keyval>> {
    let key = find(number).ok_or_else(|| match number {
        MPI_KEYVAL_INVALID => error!(Keyval, "the key is MPI_KEYVAL_INVALID"),
        MPI_TAG_UB..=MPI_APPNUM => {
            error!(Keyval, "the key is predefined, and can only be read on a communicator")
        }
        MPI_WIN_BASE..=MPI_WIN_MODEL => {
            error!(Keyval, "the key is predefined, and can only be read on a window")
        }
        _ => error!(Keyval, "the key is {number}, which was never created or has been freed"),
    })?;
    ensure!(key.holder == holder, Keyval, "the key is for {}, not {}", key.holder.plural(), holder.plural());
    Ok(key)
}

/// # Safety
/// The callbacks can be called as the standard describes.
unsafe fn create(
    holder: Holder,
    copy: CopyFunction,
    delete: DeleteFunction,
    state: *mut c_void,
) -> Result<i32> {
    with_callbacks(holder, Box::new(Functions { copy, delete, state: Opaque(state) }))
}

/// Makes a key, and gives its number.
pub fn with_callbacks(holder: Holder, callbacks: Box<dyn Callbacks>) -> Result<i32> {
    let mut keys = keys();
    // The predefined keys lie above the invalid one.
    let mut numbers = (keys.last + 1..MPI_KEYVAL_INVALID).chain(RESERVED + 1..=keys.last);
    let number = numbers.find(|number| !keys.alive.contains_key(number));
    let number = number.ok_or_else(|| error!(NoMem, "all {} attribute keys are in use", keys.alive.len()))?;
    let key = Arc::new(Keyval { number, holder, callbacks, fortran: OnceLock::new() });
    keys.last = number;
    keys.alive.insert(number, Arc::downgrade(&key));
    keys.held.insert(number, key);
    Ok(number)
}

fn free(holder: Holder, number: &mut i32) -> Result<()> {
    // This reference outlives the lock, so the key is not dropped under it.
    let key = lookup(*number, holder)?;
    keys().held.remove(&key.number);
    *number = MPI_KEYVAL_INVALID;
    Ok(())
}

pub unsafe fn comm_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    state: *mut c_void,
) -> Result<i32> {
    // SAFETY: the standard asks that of the program.
    unsafe { create(Holder::Comm, copy, delete, state) }
}

pub unsafe fn type_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    state: *mut c_void,
) -> Result<i32> {
    // SAFETY: the standard asks that of the program.
    unsafe { create(Holder::Datatype, copy, delete, state) }
}

pub unsafe fn win_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    state: *mut c_void,
) -> Result<i32> {
    // SAFETY: the standard asks that of the program.
    unsafe { create(Holder::Win, copy, delete, state) }
}

pub fn comm_free_keyval(number: &mut i32) -> Result<()> {
    free(Holder::Comm, number)
}

pub fn type_free_keyval(number: &mut i32) -> Result<()> {
    free(Holder::Datatype, number)
}

pub fn win_free_keyval(number: &mut i32) -> Result<()> {
    free(Holder::Win, number)
}
