//! Freeing and naming datatypes.

pub mod constructor;
pub mod contents;
pub mod pack;
pub mod query;

use super::comm::attribute;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::{check_freeable, lookup};
use crate::datatype::Named;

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
    datatype::names().insert(datatype, text::object_name(type_name).into());
    Ok(())
}

pub unsafe fn type_get_name(datatype: MPI_Datatype, type_name: TextBuffer, room: usize) -> Result<usize> {
    let default = match datatype {
        MPI_DATATYPE_NULL => "MPI_DATATYPE_NULL",
        _ => lookup(datatype, "datatype")?.named().map_or("", Named::name),
    };
    let names = datatype::names();
    let name = names.get(&datatype).map_or(default.as_bytes(), |name| name);
    // SAFETY: the standard asks for this much room.
    Ok(unsafe { type_name.write(name, room) })
}
