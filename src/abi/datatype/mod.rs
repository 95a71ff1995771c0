//! Datatypes: their handles, their life, and queries on them.

pub mod contents;
mod handles;
pub mod query;

use std::ffi::c_void;

pub use handles::{Pin, check_freeable, flat, handle_of, lookup};

use super::attribute;
use super::c::*;
use crate::base::Result;
use crate::base::error::ensure;
use crate::datatype::{Datatype, Named};

/// A buffer of the program's. The standard says how long that stays valid, and no Rust borrow does.
pub type Buffer = crate::datatype::Buffer<'static>;

/// A datatype argument, looked up already or not.
pub trait Given {
    /// The type of `count` items.
    fn of(self, count: usize) -> Result<&'static Datatype>;
}

impl Given for &'static Datatype {
    #[inline(always)]
    fn of(self, _count: usize) -> Result<&'static Datatype> {
        Ok(self)
    }
}

/// Programs written for MPICH pass `MPI_DATATYPE_NULL` with a count of zero.
impl Given for MPI_Datatype {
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
pub unsafe fn buffer(start: *mut c_void, count: usize, datatype: impl Given, name: &str) -> Result<Buffer> {
    ensure!(start != MPI_IN_PLACE || count == 0, Buffer, "{name} is MPI_IN_PLACE, which is not allowed here");
    // SAFETY: the caller vouches for the memory.
    unsafe { Buffer::new(start.cast(), count, datatype.of(count)?) }
}

pub fn type_commit(datatype: &mut MPI_Datatype) -> Result<()> {
    lookup(*datatype, "datatype").map(Datatype::commit)
}

pub fn type_free(datatype: &mut MPI_Datatype) -> Result<()> {
    check_freeable(*datatype, "datatype")?;
    if handles::drop_reference(*datatype) {
        attribute::clear(*datatype)?;
        handles::free(*datatype);
    }
    *datatype = MPI_DATATYPE_NULL;
    Ok(())
}

pub fn type_set_name(datatype: MPI_Datatype, type_name: &[u8]) -> Result<()> {
    lookup(datatype, "datatype")?;
    let kept = &type_name[..type_name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
    // The standard makes trailing spaces insignificant, for Fortran's sake.
    let len = kept.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    handles::names().insert(datatype, kept[..len].into());
    Ok(())
}

pub unsafe fn type_get_name(datatype: MPI_Datatype, type_name: super::text::Text) -> Result<usize> {
    let default = match datatype {
        MPI_DATATYPE_NULL => "MPI_DATATYPE_NULL",
        _ => lookup(datatype, "datatype")?.named().map_or("", Named::name),
    };
    let names = handles::names();
    let name = names.get(&datatype).map_or(default.as_bytes(), |name| name);
    // SAFETY: the standard asks for this much room.
    Ok(unsafe { type_name.write(name, MPI_MAX_OBJECT_NAME as usize) })
}
