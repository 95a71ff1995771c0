//! Array sections: where their elements are, as a datatype and as a copy.

use std::slice;

use crate::abi::mpi::prelude::*;
use crate::datatype::{Block, Named, TypeContents, Unit};

/// How gfortran has described an array since its version 8. A scalar has the rank 0.
#[repr(C)]
pub struct ArrayDescriptor {
    pub start: *mut u8,
    pub _offset: isize,
    pub element_bytes: usize,
    pub _version: i32,
    pub rank: u8,
    pub class: u8,
    pub _attribute: i16,
    /// The bytes that strides count in. They are more than an element's for a component of an array.
    pub span: isize,
    /// One for each rank.
    pub dimensions: [Dimension; 0],
}

/// The `class` of a `CLASS(*)` array, whose `element_bytes` are those of a pointer, whatever it holds.
const UNLIMITED: u8 = 10;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Dimension {
    pub stride: isize,
    pub lower: isize,
    pub upper: isize,
}

#[derive(Clone, Copy)]
struct SectionAxis {
    len: usize,
    /// In bytes.
    stride: isize,
}

/// Runs of contiguous bytes, repeated along axes. The first axis varies fastest. Without axes the size
/// does not matter, and may be given as zero.
pub struct ArraySection {
    start: *mut u8,
    run: usize,
    axes: Vec<SectionAxis>,
}

impl ArraySection {
    /// # Safety
    /// The descriptor is whole, with its dimensions.
    #[inline]
    pub unsafe fn new(descriptor: *const ArrayDescriptor) -> Self {
        // SAFETY: the caller vouches for it. That of a scalar may end before `span`.
        let (start, rank) = unsafe { ((*descriptor).start, (*descriptor).rank) };
        // Where a buffer is not significant, programs pass arrays that are not allocated. Those have stale bounds.
        if rank == 0 || start.is_null() {
            return Self { start, run: 0, axes: Vec::new() };
        }
        // SAFETY: as above.
        let (head, dimensions) = unsafe {
            let first = (&raw const (*descriptor).dimensions).cast::<Dimension>();
            (&*descriptor, slice::from_raw_parts(first, rank.into()))
        };
        let span = if head.span > 0 { head.span } else { head.element_bytes as isize };
        let run = if head.class == UNLIMITED { span as usize } else { head.element_bytes };
        let mut section = Self { start, run, axes: Vec::new() };
        for dimension in dimensions {
            let stride = dimension.stride.wrapping_mul(span);
            match dimension.upper - dimension.lower + 1 {
                // It is empty, or of assumed size and so contiguous.
                ..=0 => return Self { start, run: 0, axes: Vec::new() },
                1 => {}
                len if section.axes.is_empty() && stride == section.run as isize => {
                    section.run *= len as usize
                }
                len => section.axes.push(SectionAxis { len: len as usize, stride }),
            }
        }
        section
    }

    pub fn start(&self) -> *mut c_void {
        self.start.cast()
    }

    pub fn is_contiguous(&self) -> bool {
        self.axes.is_empty() || self.run == 0
    }

    /// The bytes before the first gap.
    pub fn run(&self) -> usize {
        self.run
    }

    pub fn bytes(&self) -> usize {
        self.axes.iter().fold(self.run, |bytes, axis| bytes * axis.len)
    }

    /// A committed type for the section's first `count` items, which it must have. `None` if gaps would
    /// cut through items.
    pub fn datatype(&self, item: &Datatype, count: usize) -> Result<Option<Datatype>> {
        let (extent, data) = (item.extent(), item.span(1)?);
        if extent <= 0 || !self.run.is_multiple_of(extent as usize) || data.start < 0 || data.end > extent {
            return Ok(None);
        }
        let repeat = |old: &Datatype, count, stride| {
            Datatype::new(TypeContents::Vector { count, len: 1, stride, unit: Unit::Bytes, old: old.clone() })
        };
        // `count` has a digit for each axis, which says how many whole slabs of the lower axes it takes.
        let in_run = SectionAxis { len: self.run / extent as usize, stride: extent };
        let (mut slab, mut rest, mut pieces) = (item.clone(), count, Vec::new());
        for (at, SectionAxis { len, stride }) in
            [in_run].into_iter().chain(self.axes.iter().copied()).enumerate()
        {
            let digit = if at == self.axes.len() { rest } else { rest % len };
            if digit > 0 {
                pieces.push((repeat(&slab, digit, stride)?, digit as isize * stride));
            }
            rest = (rest - digit) / len;
            if rest == 0 {
                break;
            }
            slab = repeat(&slab, len, stride)?;
        }
        let (mut blocks, mut types, mut displacement) = (Vec::new(), Vec::new(), 0);
        for (piece, reach) in pieces.into_iter().rev() {
            blocks.push(Block { len: 1, displacement });
            types.push(piece);
            displacement += reach;
        }
        let whole = if types.len() == 1 {
            types.remove(0)
        } else {
            Datatype::new(TypeContents::Struct { blocks, types })?
        };
        whole.commit();
        Ok(Some(whole))
    }
}

/// A contiguous copy of a section.
pub struct SectionCopy {
    section: Buffer<'static>,
    copy: Buffer<'static>,
    written: bool,
    /// What `copy` points to, with the strictest alignment of any type.
    _memory: Vec<u128>,
}

impl SectionCopy {
    /// # Safety
    /// The section has gaps. Its memory outlasts every use of the result, and can be changed if it is `written`.
    pub unsafe fn new(section: &ArraySection, written: bool) -> Result<Self> {
        let (bytes, mut memory) = (section.bytes(), Vec::<u128>::new());
        let no_room = |_| error!(NoMem, "an array section of {bytes} bytes cannot be copied");
        memory.try_reserve_exact(bytes.div_ceil(size_of::<u128>())).map_err(no_room)?;
        let ty = section.datatype(Named::Byte.datatype(), bytes)?.expect("no gap cuts through a byte");
        // SAFETY: the caller vouches for the section, and `memory` stays with the copy.
        let (section, copy) = unsafe {
            (Buffer::new(section.start, 1, &ty)?, Buffer::bytes(memory.as_mut_ptr().cast(), bytes))
        };
        let both = Self { section, copy, written, _memory: memory };
        // Also for an output, since a call may leave parts of that alone.
        both.refresh();
        Ok(both)
    }

    pub fn start(&self) -> *mut c_void {
        self.copy.as_contiguous().unwrap_or_default().cast()
    }

    pub fn refresh(&self) {
        self.copy.copy_from(&self.section);
    }

    pub fn copy_back(&self) {
        if self.written {
            self.section.copy_from(&self.copy);
        }
    }
}
