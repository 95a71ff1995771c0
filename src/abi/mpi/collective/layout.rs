//! The buffer arguments of collectives. Each stays unchecked until its body knows that it is significant.

use crate::abi::mpi::prelude::*;
use crate::abi::support::array::CountArray;
use crate::coll::Blocks;

/// The address of a buffer, or `MPI_IN_PLACE`.
#[derive(Clone, Copy)]
pub struct BufferAddress {
    address: *mut c_void,
    name: &'static str,
}

impl BufferAddress {
    /// # Safety
    /// Until the collective ends, the address is valid for whatever the call's other arguments say lies
    /// there, where the standard calls them significant. The same goes for the converters below.
    #[inline(always)]
    pub unsafe fn new(address: *mut c_void, name: &'static str) -> Self {
        Self { address, name }
    }

    #[inline(always)]
    pub fn in_place(self) -> bool {
        self.address == MPI_IN_PLACE
    }

    /// Whether both have one address, which is not `MPI_BOTTOM`.
    #[inline(always)]
    pub fn aliases(self, other: Self) -> bool {
        self.address == other.address && !self.address.is_null()
    }

    #[inline(always)]
    pub fn buffer(self, count: usize, datatype: &'static Datatype) -> Result<Buffer<'static>> {
        self.buffer_at(0, count, datatype)
    }

    #[inline(always)]
    fn buffer_at(self, offset: isize, count: usize, datatype: &'static Datatype) -> Result<Buffer<'static>> {
        ensure!(!self.in_place() || count == 0, Buffer, "{} must not be MPI_IN_PLACE here", self.name);
        // SAFETY: the promise made to `new`.
        let at = |offset| unsafe {
            datatype::buffer(self.address.wrapping_byte_offset(offset), count, datatype, self.name)
        };
        if self.address.is_null() && (1..LOWEST_ADDRESS).contains(&offset) {
            // A small displacement must not hide a null pointer.
            at(0)?;
        }
        at(offset)
    }

    /// The name of a parameter that belongs to this buffer, from its names on the sending and receiving sides.
    #[inline(always)]
    fn sibling(self, [sending, receiving, only]: [&'static str; 3]) -> &'static str {
        match self.name {
            "sendbuf" => sending,
            "recvbuf" => receiving,
            _ => only,
        }
    }

    #[inline(always)]
    fn count(self, count: i64) -> Result<usize> {
        arg::count(count, self.sibling(["sendcount", "recvcount", "count"]))
    }

    /// The datatype of `count` items. No items need none.
    #[inline(always)]
    fn datatype(self, handle: MPI_Datatype, count: usize) -> Result<Option<&'static Datatype>> {
        let name = self.sibling(["sendtype", "recvtype", "datatype"]);
        (count > 0 || handle != MPI_DATATYPE_NULL).then(|| datatype::lookup(handle, name)).transpose()
    }
}

/// No data lives below this address.
const LOWEST_ADDRESS: isize = 4096;

/// A buffer with a block for each of some ranks.
pub trait BlockLayout {
    /// Whether all blocks have one size, which every rank knows.
    const EVEN: bool;

    fn in_place(&self) -> bool;

    fn blocks(&self, ranks: usize) -> Result<Blocks<'static>>;
}

/// A buffer with a count and a datatype.
pub struct UniformBuffer {
    start: BufferAddress,
    count: i64,
    datatype: MPI_Datatype,
}

#[inline(always)]
pub unsafe fn uniform(
    address: *mut c_void,
    count: i64,
    datatype: MPI_Datatype,
    name: &'static str,
) -> Result<UniformBuffer> {
    Ok(UniformBuffer { start: BufferAddress { address, name }, count, datatype })
}

impl UniformBuffer {
    #[inline(always)]
    pub fn buffer(&self) -> Result<Buffer<'static>> {
        self.repeated(1)
    }

    /// The buffer, unless it is `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn unless_in_place(&self) -> Result<Option<Buffer<'static>>> {
        if self.in_place() { Ok(None) } else { self.buffer().map(Some) }
    }

    #[inline(always)]
    fn repeated(&self, times: usize) -> Result<Buffer<'static>> {
        let count = self.start.count(self.count)?;
        let (total, overflows) = count.overflowing_mul(times);
        ensure!(!overflows, Count, "{times} blocks of {count} items overflow");
        match self.start.datatype(self.datatype, count)? {
            Some(datatype) => self.start.buffer(total, datatype),
            None => Ok(Buffer::empty()),
        }
    }
}

impl BlockLayout for UniformBuffer {
    const EVEN: bool = true;

    #[inline(always)]
    fn in_place(&self) -> bool {
        self.start.in_place()
    }

    #[inline(always)]
    fn blocks(&self, ranks: usize) -> Result<Blocks<'static>> {
        Ok(Blocks::split(&self.repeated(ranks)?, ranks))
    }
}

/// A buffer with a count and a displacement for each block.
pub struct VectorBuffer {
    start: BufferAddress,
    counts: CountArray,
    displacements: CountArray,
    datatypes: Datatypes,
}

enum Datatypes {
    /// Displacements count its extents.
    One(MPI_Datatype),
    /// Displacements count bytes.
    Each(Array<MPI_Datatype>),
}

#[inline(always)]
pub unsafe fn vector(
    address: *mut c_void,
    counts: CountArray,
    displacements: CountArray,
    datatype: MPI_Datatype,
    name: &'static str,
) -> Result<VectorBuffer> {
    let start = BufferAddress { address, name };
    Ok(VectorBuffer { start, counts, displacements, datatypes: Datatypes::One(datatype) })
}

pub unsafe fn typed_vector(
    address: *mut c_void,
    counts: CountArray,
    displacements: impl Into<CountArray>,
    datatypes: Array<MPI_Datatype>,
    name: &'static str,
) -> Result<VectorBuffer> {
    let (start, displacements) = (BufferAddress { address, name }, displacements.into());
    Ok(VectorBuffer { start, counts, displacements, datatypes: Datatypes::Each(datatypes) })
}

impl BlockLayout for VectorBuffer {
    const EVEN: bool = false;

    fn in_place(&self) -> bool {
        self.start.in_place()
    }

    #[inline(always)]
    fn blocks(&self, ranks: usize) -> Result<Blocks<'static>> {
        self.flat_blocks(ranks).map_or_else(|| self.any_blocks(ranks), |blocks| Ok(Blocks::Listed(blocks)))
    }
}

impl VectorBuffer {
    /// The blocks of the usual call: a predefined type, counts of `int`, and no error.
    #[inline(always)]
    fn flat_blocks(&self, ranks: usize) -> Option<Vec<Buffer<'static>>> {
        let (CountArray::Int(counts), CountArray::Int(places), &Datatypes::One(handle)) =
            (self.counts, self.displacements, &self.datatypes)
        else {
            return None;
        };
        let size = datatype::lookup(handle, "").ok().filter(|datatype| datatype.is_flat())?.size();
        // SAFETY: the promise made to the converter covers the arrays.
        let (counts, places) = unsafe { (counts.read(ranks).ok()?, places.read(ranks).ok()?) };
        let start = self.start.address.cast::<u8>();
        // SAFETY: it also covers the blocks. No product of an `int` and a flat type's size overflows.
        let block = |(&count, &place): (&i32, &i32)| unsafe {
            Buffer::bytes(start.wrapping_offset(place as isize * size as isize), count as usize * size)
        };
        let is_usual = !start.is_null() && !self.start.in_place() && counts.iter().all(|&count| count >= 0);
        is_usual.then(|| counts.iter().zip(places).map(block).collect())
    }

    #[inline(never)]
    fn any_blocks(&self, ranks: usize) -> Result<Blocks<'static>> {
        let block = |index: usize| {
            // SAFETY: the promise made to the converter covers the arrays.
            let (count, displacement) = unsafe { (self.counts.get(index)?, self.displacements.get(index)?) };
            let (count, displacement) = (self.start.count(count)?, displacement as isize);
            let (handle, in_bytes) = match self.datatypes {
                Datatypes::One(handle) => (handle, false),
                // SAFETY: as above.
                Datatypes::Each(handles) => (unsafe { handles.read(ranks) }?[index], true),
            };
            // The displacement of an empty block may be anything.
            let Some(datatype) = self.start.datatype(handle, count)?.filter(|_| count > 0) else {
                return Ok(Buffer::empty());
            };
            let offset = displacement.checked_mul(if in_bytes { 1 } else { datatype.extent() });
            let offset =
                offset.ok_or_else(|| error!(Arg, "the displacement {displacement} overflows an address"))?;
            self.start.buffer_at(offset, count, datatype)
        };
        let mut blocks = Vec::with_capacity(ranks);
        for index in 0..ranks {
            blocks.push(block(index)?);
        }
        Ok(Blocks::Listed(blocks))
    }
}
