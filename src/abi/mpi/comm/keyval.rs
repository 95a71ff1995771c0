//! Attribute keys and their callbacks.
//!
//! A key's number stays good while the program or an attribute holds the key. It is used again only after all
//! 600 million others.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockWriteGuard, Weak};

use super::value::AttributeValue;
use crate::abi::mpi::prelude::*;
use crate::abi::support::symbols::copy_as_is;
use crate::comm::attribute::{AttributeKey, Owner};

/// The callbacks of all three kinds of object, by the type of a handle.
pub type CopyFunction<Handle> =
    Option<unsafe extern "C" fn(Handle, i32, *mut c_void, *mut c_void, *mut c_void, *mut i32) -> i32>;
pub type DeleteFunction<Handle> = Option<unsafe extern "C" fn(Handle, i32, *mut c_void, *mut c_void) -> i32>;

/// The kinds of object that have attributes.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyKind {
    Comm,
    Datatype,
    Win,
}

impl KeyKind {
    /// What turns such an object's handle into that of an interface.
    pub fn translator<Handle, File>(self, abi: &Interface<Handle, File>) -> fn(i32) -> Handle {
        match self {
            Self::Comm => abi.comm,
            Self::Datatype => abi.datatype,
            Self::Win => abi.win,
        }
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Comm => "communicators",
            Self::Datatype => "datatypes",
            Self::Win => "windows",
        }
    }
}

/// What a key calls, in the convention of the interface that made it. Each gives an error code.
pub trait KeyCallbacks: Send + Sync {
    /// Also gives the value for the duplicate, if it is to have one.
    fn copy(&self, object: i32, key: i32, value: AttributeValue) -> (i32, Option<AttributeValue>);

    fn delete(&self, object: i32, key: i32, value: &AttributeValue) -> i32;
}

struct CFunctions<Handle> {
    copy: CopyFunction<Handle>,
    delete: DeleteFunction<Handle>,
    state: UserPointer,
    handle: fn(i32) -> Handle,
    code: fn(i32) -> i32,
}

impl<Handle> KeyCallbacks for CFunctions<Handle> {
    fn copy(&self, object: i32, key: i32, value: AttributeValue) -> (i32, Option<AttributeValue>) {
        let Some(callback) = self.copy else { return (MPI_SUCCESS, None) };
        let object = (self.handle)(object);
        // SAFETY: the program gave this function for these arguments.
        let call = |value, copy, flag| unsafe { callback(object, key, self.state.0, value, copy, flag) };
        let (code, copy) = value.copied_by(call);
        ((self.code)(code), copy)
    }

    fn delete(&self, object: i32, key: i32, value: &AttributeValue) -> i32 {
        let Some(callback) = self.delete else { return MPI_SUCCESS };
        // SAFETY: the program gave this function for these arguments.
        (self.code)(unsafe { callback((self.handle)(object), key, value.in_c(), self.state.0) })
    }
}

/// The addresses with which a key was made.
#[derive(Clone, Copy)]
pub struct Given {
    pub copy: UserPointer,
    pub delete: UserPointer,
    pub state: UserPointer,
}

pub struct Keyval {
    number: i32,
    pub kind: KeyKind,
    callbacks: Box<dyn KeyCallbacks>,
    pub given: Given,
    /// Other languages make a key through C, and then put these in the place of its callbacks.
    pub replacement: OnceLock<Box<dyn KeyCallbacks>>,
}

struct KeyRegistry {
    /// The number of the newest key.
    last: i32,
    alive: BTreeMap<i32, Weak<Keyval>>,
    /// Those that the program has not freed.
    held: BTreeMap<i32, Arc<Keyval>>,
}

/// The standard ABI keeps the numbers up to this for its predefined keys.
const RESERVED: i32 = 4095;

/// No key may be dropped under this lock, since that takes it.
static KEYS: RwLock<KeyRegistry> =
    RwLock::new(KeyRegistry { last: RESERVED, alive: BTreeMap::new(), held: BTreeMap::new() });

fn keys() -> RwLockWriteGuard<'static, KeyRegistry> {
    KEYS.write().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Keyval {
    fn drop(&mut self) {
        keys().alive.remove(&self.number);
    }
}

impl Keyval {
    fn callbacks(&self) -> &dyn KeyCallbacks {
        &**self.replacement.get().unwrap_or(&self.callbacks)
    }

    fn check(&self, code: i32, callback: &str) -> Result<()> {
        if code == MPI_SUCCESS {
            return Ok(());
        }
        Err(error!(Other, "the {callback} callback of key {} returned {code}", self.number).with_code(code))
    }
}

impl AttributeKey for Keyval {
    type Value = AttributeValue;

    fn copy(&self, owner: Owner, value: AttributeValue) -> Result<Option<AttributeValue>> {
        let (code, copy) = self.callbacks().copy(owner.cast_signed(), self.number, value);
        self.check(code, "copy").map(|()| copy)
    }

    fn delete(&self, owner: Owner, value: AttributeValue) -> Result<()> {
        self.check(self.callbacks().delete(owner.cast_signed(), self.number, &value), "delete")
    }
}

pub fn find(number: i32) -> Option<Arc<Keyval>> {
    KEYS.read().unwrap_or_else(PoisonError::into_inner).alive.get(&number).and_then(Weak::upgrade)
}

/// A key that the program made for this kind of object.
pub fn lookup(number: i32, kind: KeyKind) -> Result<Arc<Keyval>> {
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
    ensure!(key.kind == kind, Keyval, "the key is for {}, not {}", key.kind.plural(), kind.plural());
    Ok(key)
}

/// # Safety
/// The callbacks can be called as the standard describes.
pub unsafe fn create_keyval<Handle: 'static, File>(
    copy: CopyFunction<Handle>,
    delete: DeleteFunction<Handle>,
    state: *mut c_void,
    kind: KeyKind,
    abi: &Interface<Handle, File>,
) -> Result<i32> {
    let address = |function: Option<*mut c_void>| UserPointer(function.unwrap_or(ptr::null_mut()));
    let (handle, state) = (kind.translator(abi), UserPointer(state));
    let given =
        Given { copy: address(copy.map(|it| it as _)), delete: address(delete.map(|it| it as _)), state };
    let copy =
        copy.map(|copy| if Some((copy as usize).cast_signed()) == abi.dup_fn { copy_as_is } else { copy });
    insert(kind, given, Box::new(CFunctions { copy, delete, state, handle, code: abi.code_inward }))
}

fn insert(kind: KeyKind, given: Given, callbacks: Box<dyn KeyCallbacks>) -> Result<i32> {
    let mut keys = keys();
    // The predefined keys lie above the invalid one.
    let mut numbers = (keys.last + 1..MPI_KEYVAL_INVALID).chain(RESERVED + 1..=keys.last);
    let number = numbers.find(|number| !keys.alive.contains_key(number));
    let number = number.ok_or_else(|| error!(NoMem, "all {} attribute keys are in use", keys.alive.len()))?;
    let key = Arc::new(Keyval { number, kind, callbacks, given, replacement: OnceLock::new() });
    keys.last = number;
    keys.alive.insert(number, Arc::downgrade(&key));
    keys.held.insert(number, key);
    Ok(number)
}

pub fn free_keyval(number: &mut i32, kind: KeyKind) -> Result<()> {
    // This reference outlives the lock, so the key is not dropped under it.
    let key = lookup(*number, kind)?;
    keys().held.remove(&key.number);
    *number = MPI_KEYVAL_INVALID;
    Ok(())
}
