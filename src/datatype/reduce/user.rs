//! Users' operations: C functions and Rust closures. The former expect aligned items in the datatype's own layout, so
//! packed bytes that are anything else go through scratch memory, a batch of items at a time.

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};

use super::{Combine, Method, Reducer};
use crate::base::{Result, error};
use crate::datatype::Datatype;

/// About how much scratch memory one operand takes, unless a single item is larger.
const BATCH_BYTES: usize = 32 << 10;

/// The strictest alignment of any basic type.
const ALIGN: usize = 16;

/// Scratch memory of this size or more is mapped without reserving it: it may be nearly all gaps.
const SPARSE_BYTES: usize = 1 << 20;

struct User<F> {
    function: F,
    ty: Datatype,
    /// The offset of the data, if an array of items is its own packed form.
    dense: Option<isize>,
    batch: usize,
}

impl Reducer {
    /// Binds a user's operation to a type. `function(input, inout, count)` must set each of the `count`
    /// items at `inout` to `input op inout`. Both addresses are the origins of arrays of `ty`.
    pub fn user(
        ty: &Datatype,
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Result<Self> {
        let extent = ty.extent().unsigned_abs();
        let dense = ty.map().dataloop.as_dense().filter(|_| ty.extent() == ty.size as isize);
        // Items that may overlap each other cannot share scratch memory.
        let apart = extent >= ty.true_extent() as usize;
        let batch = if apart { (BATCH_BYTES / extent.max(1)).max(1) } else { 1 };
        let user = User { function, ty: ty.clone(), dense, batch };
        // Combining cannot fail, so find out now if a type spans more than can be mapped.
        if ty.true_extent() as usize >= SPARSE_BYTES {
            let (low, high) = user.span(batch);
            let bytes = high.abs_diff(low);
            let _both = (Scratch::new(bytes)?, Scratch::new(bytes)?);
        }
        Ok(Self { method: Method::Other(Arc::new(user)), unit: ty.size.max(1), commutative })
    }

    /// Binds an operation that need not commute to elements of `T`.
    ///
    /// # Safety
    /// The reducer and its clones are dropped while all that `function` borrows is still there.
    #[inline]
    pub unsafe fn from_closure<T: Pod>(function: impl Fn(T, T) -> T + Send + Sync) -> Self {
        let borrowing: Arc<dyn Combine + '_> = Arc::new(Closure(function, PhantomData));
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let method = unsafe { std::mem::transmute::<Arc<dyn Combine + '_>, Arc<dyn Combine>>(borrowing) };
        Self { method: Method::Other(method), unit: size_of::<T>().max(1), commutative: false }
    }
}

enum Scratch {
    Heap(Vec<u128>),
    Mapped(MmapMut),
}

impl Scratch {
    fn new(bytes: usize) -> Result<Self> {
        if bytes < SPARSE_BYTES {
            return Ok(Self::Heap(vec![0; bytes.div_ceil(size_of::<u128>())]));
        }
        let failed = |cause| error!(NoMem, "cannot map {bytes} bytes to lay out an operand: {cause}");
        MmapOptions::new().len(bytes).no_reserve_swap().map_anon().map(Self::Mapped).map_err(failed)
    }

    fn start(&mut self) -> *mut u8 {
        match self {
            Self::Heap(words) => words.as_mut_ptr().cast(),
            Self::Mapped(map) => map.as_mut_ptr(),
        }
    }
}

impl<F> User<F> {
    /// The offsets that `count` items of a batch cover. Padding is included where it is short, since a
    /// function may assign whole structs.
    fn span(&self, count: usize) -> (isize, isize) {
        let (data, bounds) = (self.ty.map().true_bounds(), self.ty.map().bounds());
        let near =
            |bound: isize, data: isize| if bound.abs_diff(data) <= SPARSE_BYTES { bound } else { data };
        let (low, high) =
            (data.start.min(near(bounds.start, data.start)), data.end.max(near(bounds.end, data.end)));
        let last = (count as isize - 1) * self.ty.extent();
        (low.saturating_add(last.min(0)) & -(ALIGN as isize), high.saturating_add(last.max(0)))
    }

    /// Memory for `count` items, and the origin of the array in it.
    fn scratch(&self, count: usize) -> (Scratch, *mut u8) {
        let ((low, high), layout) = (self.span(count), Layout::new::<u128>());
        let mut scratch = Scratch::new(high.abs_diff(low)).unwrap_or_else(|_| handle_alloc_error(layout));
        let origin = scratch.start().wrapping_offset(low.wrapping_neg());
        (scratch, origin)
    }

    /// The origin of the array, if the function can work on these packed bytes where they are.
    fn in_place(&self, packed: *const u8) -> Option<*mut u8> {
        let origin = packed.cast_mut().wrapping_offset(self.dense?.wrapping_neg());
        origin.addr().is_multiple_of(self.ty.map().align).then_some(origin)
    }
}

impl<F: Fn(*const u8, *mut u8, usize) + Send + Sync> Combine for User<F> {
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let (size, tiling) = (self.ty.size, &self.ty.compiled().tiling);
        if !ptr::eq(out, left)
            && let (Some(input), Some(inout)) = (self.in_place(left), self.in_place(out))
        {
            // SAFETY: both are valid for `bytes`.
            unsafe { ptr::copy(right, out, bytes) };
            return (self.function)(input, inout, bytes / size);
        }
        let batch = self.batch.min(bytes / size);
        let ((_first, input), (_second, inout)) = (self.scratch(batch), self.scratch(batch));
        for at in (0..bytes).step_by(batch * size) {
            let len = (batch * size).min(bytes - at);
            // SAFETY: the piece is within the operands, and each scratch holds a batch of items.
            unsafe {
                tiling.copy::<false>(input, 0, left.add(at).cast_mut(), len);
                tiling.copy::<false>(inout, 0, right.add(at).cast_mut(), len);
                (self.function)(input, inout, len / size);
                tiling.copy::<true>(inout, 0, out.add(at), len);
            }
        }
    }
}

/// The loop is compiled with the closure inside it.
struct Closure<T, F>(F, PhantomData<fn(T) -> T>);

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Combine for Closure<T, F> {
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        let (out, left, right) = (out.cast::<T>(), left.cast::<T>(), right.cast::<T>());
        for at in 0..bytes / size_of::<T>().max(1) {
            // SAFETY: each holds this element, any bytes are a `T`, and both are read before one is written.
            unsafe {
                let result = self.0(left.add(at).read_unaligned(), right.add(at).read_unaligned());
                out.add(at).write_unaligned(result);
            }
        }
    }
}
