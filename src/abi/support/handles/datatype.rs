//! The handles of datatypes. Named types have constants, and the rest are in a table.
//!
//! Pending operations and derived types hold a [`Datatype`] of their own, so freeing a handle does
//! not disturb them. Only a user's reduction needs the handle itself to last: it holds a [`PinnedHandle`].

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::references::RefCounts;
use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::datatype::{Named, TypeContents, named_type_constants};

struct DatatypeObject {
    datatype: Datatype,
    /// The pins, and one more until the program frees the handle.
    holders: AtomicUsize,
    freed: AtomicBool,
    /// Whether the handle is in [`DECODED`].
    is_decoded: bool,
}

// SAFETY: no call on datatypes works outside the thread level.
static TYPES: HandleTable<DatatypeObject> =
    unsafe { HandleTable::new(MPI_DATATYPE_NULL, "MPI_DATATYPE_NULL", "a datatype", ErrorClass::Type) };

/// The handles that `MPI_Type_get_contents` has given, by the address of the type's contents, which clones share.
static DECODED: Mutex<RefCounts<usize>> = Mutex::new(RefCounts::new());

const HANDLES: [MPI_Datatype; Named::ALL.len()] = named_type_constants!();

/// A number that differs for each named type: the constant's low bits, and its top bit for the pairs.
const fn slot(handle: MPI_Datatype) -> usize {
    (handle & 0x7f | (handle >> 24) & 0x80) as usize
}

/// A spare slot repeats an entry that belongs elsewhere, and so matches no handle.
static NAMED: [(MPI_Datatype, Named); 256] = {
    let mut table = [(HANDLES[0], Named::ALL[0]); 256];
    let mut i = 0;
    while i < HANDLES.len() {
        assert!(table[slot(HANDLES[i])].0 == HANDLES[0], "two named types share a slot");
        table[slot(HANDLES[i])] = (HANDLES[i], Named::ALL[i]);
        i += 1;
    }
    table
};

#[inline(always)]
pub fn lookup(handle: MPI_Datatype, name: &str) -> Result<&'static Datatype> {
    match NAMED[slot(handle)] {
        (known, named) if known == handle => Ok(named.datatype()),
        _ => TYPES.get(handle, name).map(|object| &object.datatype),
    }
}

/// The type of a handle, if it is a flat one.
#[inline(always)]
pub fn flat(handle: MPI_Datatype) -> Option<&'static Datatype> {
    let (known, named) = NAMED[slot(handle)];
    Some(named.datatype()).filter(|ty| known == handle && ty.is_flat())
}

/// The names that the program has set.
pub fn names() -> MutexGuard<'static, BTreeMap<MPI_Datatype, Box<[u8]>>> {
    static NAMES: Mutex<BTreeMap<MPI_Datatype, Box<[u8]>>> = Mutex::new(BTreeMap::new());
    lock(&NAMES)
}

/// A handle for a type: its only one if it is predefined, or else a new one that the program must free.
pub fn handle_of(datatype: Datatype) -> Result<MPI_Datatype> {
    static UNNAMED: Mutex<BTreeMap<[Option<i32>; 3], MPI_Datatype>> = Mutex::new(BTreeMap::new());
    let key = match (datatype.named(), datatype.contents()) {
        (Some(named), _) => return Ok(HANDLES[named as usize]),
        (_, Some(&TypeContents::Fortran { class, precision, range })) => {
            [Some(class as i32), precision, range]
        }
        _ => return insert(datatype, false),
    };
    let mut unnamed = lock(&UNNAMED);
    let handle = unnamed.get(&key).copied().map_or_else(|| insert(datatype, false), Ok)?;
    unnamed.insert(key, handle);
    Ok(handle)
}

fn insert(datatype: Datatype, is_decoded: bool) -> Result<MPI_Datatype> {
    TYPES.insert(DatatypeObject { datatype, holders: 1.into(), freed: false.into(), is_decoded })
}

/// The key in [`DECODED`] of a type that is not predefined.
fn identity(datatype: &Datatype) -> Option<usize> {
    datatype
        .contents()
        .filter(|contents| !contents.is_predefined())
        .map(|contents| std::ptr::from_ref(contents).addr())
}

/// Like [`handle_of`], for a constructor's input. It is the same each time, so that never freeing it costs nothing.
pub fn decoded(datatype: Datatype) -> Result<MPI_Datatype> {
    match identity(&datatype) {
        Some(key) => lock(&DECODED).add(key, || insert(datatype, true)),
        None => handle_of(datatype),
    }
}

/// Takes one of the program's references to a handle, and says whether it has no other.
pub fn drop_reference(handle: MPI_Datatype) -> bool {
    let key = TYPES.find(handle).filter(|object| object.is_decoded).and_then(|it| identity(&it.datatype));
    key.is_none_or(|key| lock(&DECODED).release(key, handle))
}

impl Output<MPI_Datatype> for Datatype {
    fn store(self, to: &mut MPI_Datatype, _name: &str) -> Result<()> {
        handle_of(self).map(|handle| *to = handle)
    }
}

pub fn check_freeable(handle: MPI_Datatype, name: &str) -> Result<()> {
    let derived = lookup(handle, name)?.contents().is_some_and(|contents| !contents.is_predefined());
    ensure!(derived, Type, "{name} is predefined, and cannot be freed");
    ensure!(!TYPES.get(handle, name)?.freed.load(Relaxed), Type, "{name} is a datatype that has been freed");
    Ok(())
}

/// Gives up the program's hold on a handle.
pub fn free(handle: MPI_Datatype) {
    if TYPES.find(handle).is_some_and(|object| !object.freed.swap(true, Relaxed)) {
        release(handle);
    }
}

fn release(handle: MPI_Datatype) {
    if TYPES.find(handle).is_some_and(|object| object.holders.fetch_sub(1, AcqRel) == 1) {
        names().remove(&handle);
        // SAFETY: this was the last holder, and the standard forbids the program to use a freed handle.
        drop(unsafe { TYPES.remove(handle, "datatype") });
    }
}

/// Keeps a handle valid after the program frees it.
pub struct PinnedHandle(MPI_Datatype);

impl PinnedHandle {
    pub fn new(handle: MPI_Datatype) -> Self {
        if let Some(object) = TYPES.find(handle) {
            object.holders.fetch_add(1, Relaxed);
        }
        Self(handle)
    }

    /// A handle for a type, which lasts only as long as the pin.
    pub fn lent(datatype: Datatype) -> Result<Self> {
        let pin = Self::new(handle_of(datatype)?);
        if check_freeable(pin.0, "datatype").is_ok() {
            free(pin.0);
        }
        Ok(pin)
    }

    pub fn handle(&self) -> MPI_Datatype {
        self.0
    }
}

impl Drop for PinnedHandle {
    fn drop(&mut self) {
        release(self.0);
    }
}

/// A datatype argument, looked up already or not.
pub trait DatatypeArgument {
    /// The type of `count` items.
    fn of(self, count: usize) -> Result<&'static Datatype>;
}

impl DatatypeArgument for &'static Datatype {
    #[inline(always)]
    fn of(self, _count: usize) -> Result<&'static Datatype> {
        Ok(self)
    }
}

/// Programs written for MPICH pass `MPI_DATATYPE_NULL` with a count of zero.
impl DatatypeArgument for MPI_Datatype {
    #[inline(always)]
    fn of(self, count: usize) -> Result<&'static Datatype> {
        if count == 0 && self == MPI_DATATYPE_NULL {
            Ok(Named::Byte.datatype())
        } else {
            lookup(self, "datatype")
        }
    }
}

/// The program's data.
///
/// # Safety
/// As for [`Buffer::new`]; the standard asks that of the program.
#[inline(always)]
pub unsafe fn buffer<'a>(
    start: *mut c_void,
    count: usize,
    datatype: impl DatatypeArgument,
    name: &str,
) -> Result<Buffer<'a>> {
    ensure!(start != MPI_IN_PLACE || count == 0, Buffer, "{name} is MPI_IN_PLACE, which is not allowed here");
    // SAFETY: the caller vouches for the memory.
    unsafe { Buffer::new(start.cast(), count, datatype.of(count)?) }
}
