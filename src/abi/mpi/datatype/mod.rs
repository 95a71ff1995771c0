//! Committing, freeing and naming datatypes.
//!
//! `constructor` makes them, `contents` decodes them, `query` has their sizes and bounds, and `pack` explicit packing.

pub mod constructor;
pub mod contents;
pub mod pack;
pub mod query;

use super::comm::attribute;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::{check_freeable, lookup};
use crate::abi::support::text;
use crate::datatype::Named;

pub fn type_commit(datatype: &mut MPI_Datatype) -> Result<()> {
    lookup(*datatype, "datatype").map(Datatype::commit)
}

pub fn type_free(datatype: &mut MPI_Datatype) -> Result<()> {
    check_freeable(*datatype, "datatype")?;
    if datatype::drop_reference(*datatype) {
        attribute::clear(*datatype)?;
        datatype::free(*datatype);
    }
    *datatype = MPI_DATATYPE_NULL;
    Ok(())
}

pub fn type_set_name(datatype: MPI_Datatype, type_name: &[u8]) -> Result<()> {
    lookup(datatype, "datatype")?;
    let kept = &type_name[..type_name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
    // The standard makes trailing spaces insignificant, for Fortran's sake.
    let len = kept.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    datatype::names().insert(datatype, kept[..len].into());
    Ok(())
}

pub unsafe fn type_get_name(datatype: MPI_Datatype, type_name: text::TextBuffer) -> Result<usize> {
    let default = match datatype {
        MPI_DATATYPE_NULL => "MPI_DATATYPE_NULL",
        _ => lookup(datatype, "datatype")?.named().map_or("", Named::name),
    };
    let names = datatype::names();
    let name = names.get(&datatype).map_or(default.as_bytes(), |name| name);
    // SAFETY: the standard asks for this much room.
    Ok(unsafe { type_name.write(name, MPI_MAX_OBJECT_NAME as usize) })
}
