//! Decoding a datatype: the arguments of its constructor, in the standard's arrays.

use crate::abi::mpi;
use crate::abi::mpi::prelude::*;
use crate::datatype::{ArrayOrder, Block, Distribution, TypeClass, TypeContents, Unit};

#[derive(Default)]
struct ConstructorArguments {
    /// Whether counts and displacements go to `large_counts`.
    large: bool,
    integers: Vec<i32>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    datatypes: Vec<Datatype>,
}

// Every value came from a C parameter of the type that it is cast back to.
impl ConstructorArguments {
    fn integers(&mut self, values: impl IntoIterator<Item = i32>) {
        self.integers.extend(values);
    }

    fn counts(&mut self, values: impl IntoIterator<Item = usize>) {
        self.displacements(Unit::Extents, values.into_iter().map(usize::cast_signed));
    }

    fn displacements(&mut self, unit: Unit, values: impl IntoIterator<Item = isize>) {
        let values = values.into_iter().map(|value| value as i64);
        match unit {
            _ if self.large => self.large_counts.extend(values),
            Unit::Bytes => self.addresses.extend(values),
            Unit::Extents => self.integers(values.map(|value| value as i32)),
        }
    }

    fn blocks(&mut self, unit: Unit, blocks: &[Block]) {
        self.counts([blocks.len()]);
        self.counts(blocks.iter().map(|block| block.len));
        self.displacements(unit, blocks.iter().map(|block| block.displacement));
    }

    fn order(&mut self, order: ArrayOrder) {
        self.integers([if order == ArrayOrder::C { MPI_ORDER_C } else { MPI_ORDER_FORTRAN }]);
    }

    /// Adds a constructor's arguments, and returns its combiner.
    fn add(&mut self, contents: &TypeContents) -> i32 {
        let by_unit = |unit: &Unit, extents, bytes| if *unit == Unit::Bytes { bytes } else { extents };
        self.datatypes.extend_from_slice(contents.inputs());
        match contents {
            TypeContents::Dup(_) => MPI_COMBINER_DUP,
            TypeContents::Contiguous { count, .. } => {
                self.counts([*count]);
                MPI_COMBINER_CONTIGUOUS
            }
            TypeContents::Vector { count, len, stride, unit, .. } => {
                self.counts([*count, *len]);
                self.displacements(*unit, [*stride]);
                by_unit(unit, MPI_COMBINER_VECTOR, MPI_COMBINER_HVECTOR)
            }
            TypeContents::Indexed { blocks, unit, .. } => {
                self.blocks(*unit, blocks);
                by_unit(unit, MPI_COMBINER_INDEXED, MPI_COMBINER_HINDEXED)
            }
            TypeContents::IndexedBlock { len, displacements, unit, .. } => {
                self.counts([displacements.len(), *len]);
                self.displacements(*unit, displacements.iter().copied());
                by_unit(unit, MPI_COMBINER_INDEXED_BLOCK, MPI_COMBINER_HINDEXED_BLOCK)
            }
            TypeContents::Struct { blocks, .. } => {
                self.blocks(Unit::Bytes, blocks);
                MPI_COMBINER_STRUCT
            }
            TypeContents::Subarray { dims, order, .. } => {
                self.integers([dims.len() as i32]);
                self.counts(dims.iter().map(|dim| dim.size));
                self.counts(dims.iter().map(|dim| dim.len));
                self.counts(dims.iter().map(|dim| dim.start));
                self.order(*order);
                MPI_COMBINER_SUBARRAY
            }
            TypeContents::Darray { size, rank, dims, order, .. } => {
                self.integers([*size as i32, *rank as i32, dims.len() as i32]);
                self.counts(dims.iter().map(|dim| dim.size));
                self.integers(dims.iter().map(|dim| match dim.distribution {
                    Distribution::Block => MPI_DISTRIBUTE_BLOCK,
                    Distribution::Cyclic => MPI_DISTRIBUTE_CYCLIC,
                    Distribution::None => MPI_DISTRIBUTE_NONE,
                }));
                self.integers(
                    dims.iter().map(|dim| dim.block.map_or(MPI_DISTRIBUTE_DFLT_DARG, |len| len as i32)),
                );
                self.integers(dims.iter().map(|dim| dim.processes as i32));
                self.order(*order);
                MPI_COMBINER_DARRAY
            }
            TypeContents::Resized { lower_bound, extent, .. } => {
                self.displacements(Unit::Bytes, [*lower_bound, *extent]);
                MPI_COMBINER_RESIZED
            }
            TypeContents::Fortran { class: TypeClass::Integer, range, .. } => {
                self.integers(*range);
                MPI_COMBINER_F90_INTEGER
            }
            TypeContents::Fortran { class, precision, range } => {
                self.integers([precision, range].map(|value| value.unwrap_or(MPI_UNDEFINED)));
                if *class == TypeClass::Real { MPI_COMBINER_F90_REAL } else { MPI_COMBINER_F90_COMPLEX }
            }
        }
    }
}

fn decode(datatype: &Datatype) -> (i32, ConstructorArguments) {
    let mut arguments = ConstructorArguments { large: datatype.has_large_counts(), ..Default::default() };
    (datatype.contents().map_or(MPI_COMBINER_NAMED, |contents| arguments.add(contents)), arguments)
}

pub fn type_get_envelope(datatype: &Datatype) -> Result<(usize, usize, usize, usize, i32)> {
    let (combiner, ConstructorArguments { integers, addresses, large_counts, datatypes, .. }) =
        decode(datatype);
    Ok((integers.len(), addresses.len(), large_counts.len(), datatypes.len(), combiner))
}

/// The start of one of the program's arrays, for `len` values.
fn room<'a, T>(array: &'a mut [T], len: usize, name: &str) -> Result<&'a mut [T]> {
    ensure!(len <= array.len(), Arg, "{name} is {}, but the datatype has {len}", array.len());
    Ok(&mut array[..len])
}

pub fn type_get_contents(
    datatype: &Datatype,
    integers: &mut [i32],
    addresses: &mut [i64],
    large_counts: &mut [i64],
    datatypes: &mut [MPI_Datatype],
    large: bool,
) -> Result<()> {
    let (combiner, contents) = decode(datatype);
    ensure!(combiner != MPI_COMBINER_NAMED, Type, "datatype is {datatype:?}, which has no constructor");
    ensure!(large || !contents.large, Type, "datatype has large counts, which need MPI_Type_get_contents_c");
    let integers = room(integers, contents.integers.len(), "max_integers")?;
    let addresses = room(addresses, contents.addresses.len(), "max_addresses")?;
    let large_counts = room(large_counts, contents.large_counts.len(), "max_large_counts")?;
    let datatypes = room(datatypes, contents.datatypes.len(), "max_datatypes")?;
    integers.copy_from_slice(&contents.integers);
    addresses.copy_from_slice(&contents.addresses);
    large_counts.copy_from_slice(&contents.large_counts);
    for (i, input) in contents.datatypes.into_iter().enumerate() {
        datatypes[i] = datatype::decoded(input).inspect_err(|_| {
            // Those that are predefined are refused.
            datatypes[..i].iter_mut().for_each(|made| _ = mpi::datatype::type_free(made));
        })?;
    }
    Ok(())
}
