//! Data representations that the program defines, and the calls to its functions.

use crate::abi::mpi::prelude::*;
use crate::datatype::Named;
use crate::io::{Converter, Direction, Representation};

/// A conversion function, by the types of its datatype and its count.
pub type ConversionFunction<Handle, Count> =
    unsafe extern "C" fn(*mut c_void, Handle, Count, *mut c_void, MPI_Offset, *mut c_void) -> i32;
pub type ExtentFunction<Handle> = unsafe extern "C" fn(Handle, *mut MPI_Aint, *mut c_void) -> i32;

struct UserDatarep<Handle, Count> {
    name: String,
    /// For reading, and for writing.
    conversions: [Option<ConversionFunction<Handle, Count>>; 2],
    extent: ExtentFunction<Handle>,
    translate: fn(MPI_Datatype) -> Handle,
    state: UserPointer,
}

impl<Handle, Count: TryFrom<usize>> Converter for UserDatarep<Handle, Count> {
    fn name(&self) -> &str {
        &self.name
    }

    fn width(&self, element: Named) -> Result<usize> {
        let (handle, mut extent) = (datatype::handle_of(element.datatype().clone())?, 0_i64);
        // SAFETY: the program gave the function for this purpose, with this signature.
        let code = unsafe { (self.extent)((self.translate)(handle), &mut extent, self.state.0) };
        let (name, element) = (&self.name, element.name());
        ensure!(
            code == MPI_SUCCESS,
            Conversion,
            "the extent function of {name:?} returned {code} for {element}"
        );
        ensure!(
            extent != i64::from(MPI_UNDEFINED),
            ValueTooLarge,
            "{name:?} cannot give the extent of {element}"
        );
        ensure!(extent > 0, Conversion, "the extent function of {name:?} gives {element} {extent} bytes");
        Ok(extent as usize)
    }

    fn converts(&self, direction: Direction) -> bool {
        self.conversions[direction as usize].is_some()
    }

    fn convert(
        &self,
        direction: Direction,
        (data, ty): (&Buffer<'_>, &Datatype),
        elements: usize,
        (bytes, item): (&mut [u8], usize),
    ) -> Result<()> {
        let Some(function) = self.conversions[direction as usize] else { return Ok(()) };
        let (name, each) = (&self.name, ty.elements_in(ty.size()).unwrap_or(1));
        // What a count cannot hold goes in several calls, each of whole items.
        let most = if Count::try_from(elements).is_ok() { elements } else { i32::MAX as usize / each * each };
        ensure!(
            most > 0 || elements == 0,
            Conversion,
            "this datatype needs MPI_Register_datarep_c for {name:?}"
        );
        // The program may have freed its own handle by the time that a nonblocking read ends.
        let pinned = datatype::PinnedHandle::lent(ty.clone())?;
        for position in (0..elements).step_by(most.max(1)) {
            let count =
                Count::try_from(most.min(elements - position)).ok().expect("the count was made to fit");
            let ty_handle = (self.translate)(pinned.handle());
            let (memory, file) =
                (data.origin(ty).cast(), bytes[position / each * item..].as_mut_ptr().cast());
            // SAFETY: the program gave the function for this purpose, and both buffers hold these elements.
            let code = unsafe { function(memory, ty_handle, count, file, position as i64, self.state.0) };
            ensure!(code == MPI_SUCCESS, Conversion, "a conversion function of {name:?} returned {code}");
        }
        Ok(())
    }
}

/// Defines a representation whose functions get their datatypes as `translate` gives them.
///
/// # Safety
/// The functions can be called as the standard describes.
pub unsafe fn register_datarep<Handle: 'static, Count: TryFrom<usize> + 'static>(
    name: String,
    conversions: [Option<ConversionFunction<Handle, Count>>; 2],
    extent: Option<ExtentFunction<Handle>>,
    state: *mut c_void,
    translate: fn(MPI_Datatype) -> Handle,
) -> Result<()> {
    let (len, longest) = (name.len(), MPI_MAX_DATAREP_STRING as usize - 1);
    ensure!((1..=longest).contains(&len), Arg, "datarep has {len} characters, but may have 1 to {longest}");
    let extent = extent.ok_or_else(|| arg::null("dtype_file_extent_fn"))?;
    let state = UserPointer(state);
    Representation::register(Arc::new(UserDatarep { name, conversions, extent, translate, state }))
}
