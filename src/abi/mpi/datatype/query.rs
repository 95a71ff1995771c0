//! Setting the elements of a status, and the search for predefined types.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::handle_of;
use crate::datatype::{Named, TypeClass};

pub fn status_set_elements(status: &mut MPI_Status, datatype: &Datatype, count: usize) -> Result<()> {
    let bytes = datatype.bytes_of_elements(count).filter(|&bytes| isize::try_from(bytes).is_ok());
    status.set_bytes(bytes.ok_or_else(|| error!(Count, "no message of this datatype has {count} elements"))?);
    Ok(())
}

pub fn type_match_size(typeclass: i32, size: i32) -> Result<Datatype> {
    let class = match typeclass {
        MPI_TYPECLASS_INTEGER => TypeClass::Integer,
        MPI_TYPECLASS_REAL => TypeClass::Real,
        MPI_TYPECLASS_COMPLEX => TypeClass::Complex,
        _ => return Err(error!(Arg, "typeclass is {typeclass}, which is no MPI_TYPECLASS constant")),
    };
    Ok(class.with_size(arg::length(size, "size")?)?.datatype().clone())
}

/// As in MPICH, only the named pairs exist. mpi4py cannot decode or pickle an unnamed one.
pub fn type_get_value_index(value_type: &Datatype, index_type: &Datatype) -> Result<MPI_Datatype> {
    let pair =
        value_type.named().zip(index_type.named()).and_then(|(value, index)| Named::pair(value, index));
    pair.map_or(Ok(MPI_DATATYPE_NULL), |named| handle_of(named.datatype().clone()))
}
