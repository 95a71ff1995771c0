//! The constructors of datatypes. Each turns its arguments into a [`TypeContents`].

use crate::abi::mpi;
use crate::abi::mpi::comm::attribute;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::{handle_of, lookup};
use crate::datatype::{
    ArrayOrder, Block, DarrayDim, Distribution, SubarrayDim, TypeClass, TypeContents, Unit,
};

/// `large` says that the large-count twin was called, which decoding the type must show.
pub fn build(contents: TypeContents, large: bool) -> Result<Datatype> {
    if large { Datatype::with_large_counts(contents) } else { Datatype::new(contents) }
}

/// An element of an array, which must not be negative.
fn element(array: &[impl Copy + Into<i64>], i: usize, name: &str) -> Result<usize> {
    let value = array[i].into();
    usize::try_from(value).map_err(|_| error!(Arg, "{name}[{i}] is {value}, but must not be negative"))
}

fn blocks(lens: &[i64], displacements: &[i64]) -> Result<Vec<Block>> {
    let block = |(i, &at): (usize, &i64)| {
        Ok(Block { len: element(lens, i, "array_of_blocklengths")?, displacement: at as isize })
    };
    displacements.iter().enumerate().map(block).collect()
}

fn order_of(order: i32) -> Result<ArrayOrder> {
    match order {
        MPI_ORDER_C => Ok(ArrayOrder::C),
        MPI_ORDER_FORTRAN => Ok(ArrayOrder::Fortran),
        _ => Err(error!(Arg, "order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN")),
    }
}

pub fn type_dup(oldtype: MPI_Datatype) -> Result<MPI_Datatype> {
    let mut newtype = handle_of(Datatype::new(TypeContents::Dup(lookup(oldtype, "oldtype")?.clone()))?)?;
    if let Err(error) = attribute::copy(oldtype, newtype) {
        attribute::discard(newtype);
        return mpi::datatype::type_free(&mut newtype).and(Err(error));
    }
    Ok(newtype)
}

pub fn contiguous(count: usize, old: &Datatype) -> Result<TypeContents> {
    Ok(TypeContents::Contiguous { count, old: old.clone() })
}

pub fn vector(count: usize, len: usize, stride: i64, old: &Datatype, unit: Unit) -> Result<TypeContents> {
    Ok(TypeContents::Vector { count, len, stride: stride as isize, unit, old: old.clone() })
}

pub fn indexed(lens: &[i64], at: &[i64], old: &Datatype, unit: Unit) -> Result<TypeContents> {
    Ok(TypeContents::Indexed { blocks: blocks(lens, at)?, unit, old: old.clone() })
}

pub fn indexed_block(len: usize, at: &[i64], old: &Datatype, unit: Unit) -> Result<TypeContents> {
    let displacements = at.iter().map(|&at| at as isize).collect();
    Ok(TypeContents::IndexedBlock { len, displacements, unit, old: old.clone() })
}

pub fn structure(lens: &[i64], at: &[i64], types: &[MPI_Datatype]) -> Result<TypeContents> {
    // The name is spelt out only for an error, since there may be millions of blocks.
    let field = |(i, &handle)| {
        lookup(handle, "").or_else(|_| lookup(handle, &format!("array_of_types[{i}]"))).cloned()
    };
    let types = types.iter().enumerate().map(field).collect::<Result<_>>()?;
    Ok(TypeContents::Struct { blocks: blocks(lens, at)?, types })
}

pub fn resized(old: &Datatype, lb: i64, extent: i64) -> Result<TypeContents> {
    Ok(TypeContents::Resized { lower_bound: lb as isize, extent: extent as isize, old: old.clone() })
}

pub fn subarray(
    sizes: &[i64],
    subsizes: &[i64],
    starts: &[i64],
    order: i32,
    old: &Datatype,
) -> Result<TypeContents> {
    let dimension = |i| {
        Ok(SubarrayDim {
            size: element(sizes, i, "array_of_sizes")?,
            len: element(subsizes, i, "array_of_subsizes")?,
            start: element(starts, i, "array_of_starts")?,
        })
    };
    let dims = (0..sizes.len()).map(dimension).collect::<Result<_>>()?;
    Ok(TypeContents::Subarray { dims, order: order_of(order)?, old: old.clone() })
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn darray(
    size: i32,
    rank: i32,
    gsizes: &[i64],
    distribs: &[i32],
    dargs: &[i32],
    psizes: &[i32],
    order: i32,
    old: &Datatype,
) -> Result<TypeContents> {
    ensure!(rank >= 0, Rank, "rank is {rank}, but must not be negative");
    let dimension = |i: usize| {
        let distribution = match distribs[i] {
            MPI_DISTRIBUTE_BLOCK => Distribution::Block,
            MPI_DISTRIBUTE_CYCLIC => Distribution::Cyclic,
            MPI_DISTRIBUTE_NONE => Distribution::None,
            other => return Err(error!(Arg, "array_of_distribs[{i}] is {other}, which is no distribution")),
        };
        Ok(DarrayDim {
            size: element(gsizes, i, "array_of_gsizes")?,
            distribution,
            block: (dargs[i] != MPI_DISTRIBUTE_DFLT_DARG).then_some(dargs[i] as isize),
            processes: element(psizes, i, "array_of_psizes")?,
        })
    };
    let (size, dims) = (arg::length(size, "size")?, (0..gsizes.len()).map(dimension).collect::<Result<_>>()?);
    Ok(TypeContents::Darray { size, rank: rank as usize, dims, order: order_of(order)?, old: old.clone() })
}

pub fn fortran(class: TypeClass, precision: i32, range: i32) -> Result<Datatype> {
    let [precision, range] = [precision, range].map(|value| (value != MPI_UNDEFINED).then_some(value));
    Datatype::new(TypeContents::Fortran { class, precision, range })
}
