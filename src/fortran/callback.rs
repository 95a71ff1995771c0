//! The callbacks that Fortran writes otherwise than C: all by reference, with the error code last.
//!
//! Those of operations and of error handlers are alike in both languages, and C gets them as they are.

use super::alloc::boxed::Box;
use core::mem::transmute;
use core::ptr::null_mut;

use super::Address;
use super::constants::MPI_SUCCESS;
use super::text::Characters;

unsafe extern "C" {
    // By their exported names, which may stand for stubs in the program.
    fn mpi_conversion_fn_null_();
    fn mpi_conversion_fn_null_c_();
    fn __mpi_f08_callbacks_MOD_mpi_conversion_fn_null();
    fn __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c();
}

/// The error code that a subroutine stores.
fn code_of(call: impl FnOnce(&mut i32)) -> i32 {
    let mut code = MPI_SUCCESS;
    call(&mut code);
    code
}

type Query = unsafe extern "C" fn(*mut i64, Address, &mut i32);
type Free = unsafe extern "C" fn(*mut i64, &mut i32);
type Cancel = unsafe extern "C" fn(*mut i64, &mut i32, &mut i32);

struct RequestSubroutines {
    query: Query,
    free: Free,
    cancel: Cancel,
    /// The program's own variable, as in other implementations: programs read what their callbacks store.
    state: *mut i64,
}

unsafe extern "C" fn query(request: &RequestSubroutines, status: Address) -> i32 {
    // SAFETY: the program gave this subroutine for these arguments.
    code_of(|code| unsafe { (request.query)(request.state, status, code) })
}

unsafe extern "C" fn free(request: Box<RequestSubroutines>) -> i32 {
    // SAFETY: the program gave this subroutine for these arguments.
    code_of(|code| unsafe { (request.free)(request.state, code) })
}

unsafe extern "C" fn cancel(request: &RequestSubroutines, complete: i32) -> i32 {
    // SAFETY: the program gave this subroutine for these arguments.
    code_of(|code| unsafe { (request.cancel)(request.state, &mut (complete != 0).into(), code) })
}

pub unsafe fn grequest_start(
    start: unsafe extern "C" fn(Address, Address, Address, Address, *mut i32) -> i32,
    query_fn: Address,
    free_fn: Address,
    cancel_fn: Address,
    state: *mut i64,
    handle: *mut i32,
) -> i32 {
    // SAFETY: the caller vouches for the subroutines. MPI calls `free` last, and only if it made a request.
    unsafe {
        let request = Box::into_raw(Box::new(RequestSubroutines {
            query: transmute::<Address, Query>(query_fn),
            free: transmute::<Address, Free>(free_fn),
            cancel: transmute::<Address, Cancel>(cancel_fn),
            state,
        }));
        let code = start(query as Address, free as Address, cancel as Address, request.cast(), handle);
        if code != MPI_SUCCESS {
            drop(Box::from_raw(request));
        }
        code
    }
}

type Conversion = unsafe extern "C" fn(Address, &mut i32, &mut i64, Address, &mut i64, &mut i64, &mut i32);
type Extent = unsafe extern "C" fn(&mut i32, *mut i64, &mut i64, &mut i32);

struct DatarepSubroutines {
    /// For reading and for writing.
    conversions: [Conversion; 2],
    extent: Extent,
    state: i64,
}

/// It serves both widths of count: on these processors an `int` travels, and is stored, as the low half.
unsafe extern "C" fn convert<const WAY: usize>(
    memory: Address,
    mut datatype: i32,
    mut count: i64,
    file: Address,
    mut position: i64,
    own: &DatarepSubroutines,
) -> i32 {
    let (subroutine, mut state) = (own.conversions[WAY], own.state);
    // SAFETY: the program gave this subroutine for these arguments.
    code_of(|code| unsafe {
        subroutine(memory, &mut datatype, &mut count, file, &mut position, &mut state, code)
    })
}

unsafe extern "C" fn extent(mut datatype: i32, extent: *mut i64, own: &DatarepSubroutines) -> i32 {
    // SAFETY: the program gave this subroutine for these arguments.
    code_of(|code| unsafe { (own.extent)(&mut datatype, extent, &mut { own.state }, code) })
}

pub unsafe fn register_datarep(
    register: unsafe extern "C" fn(Address, Address, Address, Address, Address) -> i32,
    name: Characters,
    read_fn: Address,
    write_fn: Address,
    extent_fn: Address,
    state: *mut i64,
) -> i32 {
    let none = [
        mpi_conversion_fn_null_ as Address,
        mpi_conversion_fn_null_c_ as Address,
        __mpi_f08_callbacks_MOD_mpi_conversion_fn_null as Address,
        __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c as Address,
    ];
    let unless_null = |given, ours| if none.contains(&given) { null_mut() } else { ours };
    let (read, write) =
        (unless_null(read_fn, convert::<0> as Address), unless_null(write_fn, convert::<1> as Address));
    // SAFETY: the caller vouches for the subroutines. A representation that is registered stays for good.
    unsafe {
        let own = Box::into_raw(Box::new(DatarepSubroutines {
            conversions: [read_fn, write_fn].map(|given| transmute::<Address, Conversion>(given)),
            extent: transmute::<Address, Extent>(extent_fn),
            state: *state,
        }));
        let code = register(name.stripped().address(), read, write, extent as Address, own.cast());
        if code != MPI_SUCCESS {
            drop(Box::from_raw(own));
        }
        code
    }
}
