//! The few members of the classes `MPI::` that Open MPI 4.1's header leaves to a library.
//!
//! The header has all others, and so each program has the tables of virtual functions. Every `unsafe` function here
//! needs the arguments that the header's declaration of it asks for.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::{OpenMpi, Pointer, entries};
use crate::abi::faces::callback::interface;
use crate::abi::faces::code::{ErrorCode, refuse};
use crate::abi::faces::constants::{self, Handle};
use crate::abi::faces::status::FaceStatus;
use crate::abi::faces::translate::Translate;
use crate::abi::mpi::comm::keyval::{self, CopyFunction, DeleteFunction, KeyCallbacks, KeyKind};
use crate::abi::mpi::comm::value::AttributeValue;
use crate::abi::mpi::prelude::*;
use crate::abi::support::raise::RaiseOn;
use crate::base::loader::dlopen;
use crate::comm::topology::Topology;

const ABI: Interface<Pointer, Pointer> = interface::<OpenMpi>();

/// An object of any of the classes.
#[repr(C)]
struct Instance<T = Pointer> {
    vtable: *mut c_void,
    value: T,
}

/// A symbol as a function of the program's would find it, or null. Its library may have been loaded privately.
fn symbol_near(function: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: these calls only look things up. Zeroes are a valid `Dl_info`, and a null handle stands for the program.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut found);
        let library = dlopen().map(|open| open(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        libc::dlsym(library.unwrap_or(null_mut()), name.as_ptr())
    }
}

/// What the objects of a class point to, by the symbol of its table. The table opens with an offset and the type.
fn vtable(function: *mut c_void, symbol: &CStr) -> UserPointer {
    /// It is longer than that of any class.
    static MISSING: [extern "C" fn() -> !; 256] = [missing_member; _];
    let found = symbol_near(function, symbol);
    let is_hidden = found.is_null();
    UserPointer(if is_hidden {
        MISSING.as_ptr() as _
    } else {
        found.wrapping_byte_add(2 * size_of::<usize>())
    })
}

extern "C" fn missing_member() -> ! {
    let why = "a C++ callback has called a virtual member of an MPI:: class, whose table the program does not \
               export; link it with -rdynamic and without -fvisibility=hidden, or call MPI's C functions there";
    crate::job::bootstrap::abort(MPI_ERR_UNSUPPORTED_OPERATION, why)
}

/// Makes the objects that a callback gets, from MPICH's handles.
type Wrap = Box<dyn Fn(i32) -> Instance + Send + Sync>;

fn wrap(function: *mut c_void, symbol: &CStr, handle: fn(i32) -> Pointer) -> Wrap {
    let vtable = vtable(function, symbol);
    Box::new(move |inner| Instance { vtable: { vtable }.0, value: handle(inner) })
}

fn wrap_comm(function: *mut c_void) -> Wrap {
    let [intra, inter, grid, graph] =
        [c"_ZTVN3MPI9IntracommE", c"_ZTVN3MPI9IntercommE", c"_ZTVN3MPI8CartcommE", c"_ZTVN3MPI9GraphcommE"]
            .map(|symbol| wrap(function, symbol, ABI.comm));
    Box::new(move |handle| match comm::find(handle).map(|comm| (comm.require_intra(), comm.topology())) {
        Some((Err(_), _)) => inter(handle),
        Some((_, Some(Topology::Grid(_)))) => grid(handle),
        Some((_, Some(Topology::Graph(_)))) => graph(handle),
        _ => intra(handle),
    })
}

fn wrap_datatype(function: *mut c_void) -> Wrap {
    wrap(function, c"_ZTVN3MPI8DatatypeE", ABI.datatype)
}

fn wrap_file(function: *mut c_void) -> Wrap {
    wrap(function, c"_ZTVN3MPI4FileE", ABI.file)
}

fn wrap_win(function: *mut c_void) -> Wrap {
    wrap(function, c"_ZTVN3MPI3WinE", ABI.win)
}

fn fail(error: Error) -> i32 {
    refuse::<OpenMpi>(0, RaiseOn::Process, error)
}

/// The class is abstract, so another's constructor follows and sets the table.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_comm_new(this: *mut Instance) {
    // SAFETY: the caller vouches for the room.
    unsafe { (*this).value = (ABI.comm)(MPI_COMM_NULL) };
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_comm_copy(this: *mut Instance, other: &Instance) {
    // SAFETY: the caller vouches for the room.
    unsafe { (*this).value = other.value };
}

macro_rules! freeing {
    ($($name:ident = $entry:ident),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        extern "C" fn $name(this: &mut Instance) {
            // SAFETY: it is the address of a handle.
            unsafe { entries::$entry(&mut this.value) };
        }
    )*};
}

freeing!(
    rmpi_cxx_datatype_free = rmpi_openmpi_Type_free,
    rmpi_cxx_file_close = rmpi_openmpi_File_close,
    rmpi_cxx_win_free = rmpi_openmpi_Win_free
);

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_op_set_function(
    op: Pointer,
    function: unsafe extern "C" fn(*mut c_void, *mut c_void, i32, &Instance),
) {
    if let Ok(op::ReduceOp::User(op)) = op::lookup(constants::Op::<OpenMpi>::inward(op), "op") {
        let wrap = wrap_datatype(function as _);
        // SAFETY: it is for such arrays, whose count fits an `int` since `MPI_Op_create` made the operation.
        op.replace(move |input, inout, count, ty| unsafe { function(input, inout, count as i32, &wrap(ty)) });
    }
}

type HandlerFunction = unsafe extern "C" fn(&mut Instance, &mut i32, ...);

unsafe fn create_errhandler(kind: HandlerKind, wrap: Wrap, function: HandlerFunction) -> Instance {
    let made = errhandler::from_closure(kind, function as _, move |owner, code| {
        // SAFETY: the program gave this function for these arguments.
        unsafe { function(&mut wrap(owner), &mut (ABI.code)(code), null_mut::<c_void>()) };
        false
    });
    let handle = made.map_err(fail).unwrap_or(MPI_ERRHANDLER_NULL);
    Instance { vtable: vtable(function as _, c"_ZTVN3MPI10ErrhandlerE").0, value: Handle::made(handle) }
}

/// C++ returns an object of a class through a hidden argument. That is the first, but on AArch64 it is in `x8`.
macro_rules! errhandlers {
    ($($name:ident = $kind:ident $wrap:ident),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn create(result: *mut Instance, function: HandlerFunction) -> *mut Instance {
                // SAFETY: the caller vouches for the room and for the function.
                unsafe { result.write(create_errhandler(HandlerKind::$kind, $wrap(function as _), function)) };
                result
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym create);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x1, x0", "mov x0, x8", "b {}", sym create);
        }
    )*};
}

errhandlers!(
    rmpi_cxx_comm_errhandler = Comm wrap_comm,
    rmpi_cxx_file_errhandler = File wrap_file,
    rmpi_cxx_win_errhandler = Win wrap_win
);

/// A key's callbacks. Each is written in C or in C++, whose flag is the first byte of C's.
struct KeyFunctions {
    copy: (CopyFunction<Pointer>, CopyFunction<*mut Instance>),
    delete: (DeleteFunction<Pointer>, DeleteFunction<*mut Instance>),
    state: UserPointer,
    wrap: Wrap,
}

impl KeyCallbacks for KeyFunctions {
    fn copy(&self, object: i32, key: i32, value: AttributeValue) -> (i32, Option<AttributeValue>) {
        let (mut object, state) = ((self.wrap)(object), self.state.0);
        // SAFETY: the program gave these functions for these arguments.
        value.copied_by(|value, copy, flag| unsafe {
            ErrorCode::<OpenMpi>::inward(match self.copy {
                (Some(in_c), _) => in_c(object.value, key, state, value, copy, flag),
                (_, Some(in_cxx)) => in_cxx(&mut object, key, state, value, copy, flag),
                _ => MPI_SUCCESS,
            })
        })
    }

    fn delete(&self, object: i32, key: i32, value: &AttributeValue) -> i32 {
        let (mut object, state) = ((self.wrap)(object), self.state.0);
        // SAFETY: the program gave these functions for these arguments.
        ErrorCode::<OpenMpi>::inward(unsafe {
            match self.delete {
                (Some(in_c), _) => in_c(object.value, key, value.in_c(), state),
                (_, Some(in_cxx)) => in_cxx(&mut object, key, value.in_c(), state),
                _ => MPI_SUCCESS,
            }
        })
    }
}

macro_rules! keyvals {
    ($($name:ident = $kind:ident $wrap:ident),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        unsafe extern "C" fn $name(
            c_copy: CopyFunction<Pointer>,
            c_delete: DeleteFunction<Pointer>,
            copy: CopyFunction<*mut Instance>,
            delete: DeleteFunction<*mut Instance>,
            state: *mut c_void,
            key: &mut i32,
        ) -> i32 {
            let wrap = $wrap(copy.map(|it| it as _).or(delete.map(|it| it as _)).unwrap_or(null_mut()));
            let (copy, delete, state) = ((c_copy, copy), (c_delete, delete), UserPointer(state));
            create_keyval(KeyKind::$kind, KeyFunctions { copy, delete, state, wrap }, key)
        }
    )*};
}

keyvals!(
    rmpi_cxx_comm_keyval = Comm wrap_comm,
    rmpi_cxx_datatype_keyval = Datatype wrap_datatype,
    rmpi_cxx_win_keyval = Win wrap_win
);

fn create_keyval(kind: KeyKind, functions: KeyFunctions, key: &mut i32) -> i32 {
    // SAFETY: it has no callbacks.
    let made = unsafe { keyval::create_keyval(None, None, null_mut(), kind, &ABI) };
    made.map_or_else(fail, |number| {
        keyval::find(number).inspect(|made| _ = made.replacement.set(Box::new(functions)));
        *key = number;
        MPI_SUCCESS
    })
}

/// What `MPI::Grequest::Start` makes with `new`, as the state of a request.
#[repr(C)]
struct RequestFunctions {
    state: *mut c_void,
    query: unsafe extern "C" fn(*mut c_void, &mut Instance<FaceStatus<OpenMpi>>) -> i32,
    free: unsafe extern "C" fn(*mut c_void) -> i32,
    cancel: unsafe extern "C" fn(*mut c_void, bool) -> i32,
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_request_query(
    this: &RequestFunctions,
    status: &mut FaceStatus<OpenMpi>,
) -> i32 {
    let mut object = Instance { vtable: vtable(this.query as _, c"_ZTVN3MPI6StatusE").0, value: *status };
    // SAFETY: the program gave this function for these arguments.
    let code = unsafe { (this.query)(this.state, &mut object) };
    *status = object.value;
    code
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_request_cancel(this: &RequestFunctions, is_complete: i32) -> i32 {
    // SAFETY: the program gave this function for these arguments.
    unsafe { (this.cancel)(this.state, is_complete != 0) }
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_cxx_request_free(this: *mut RequestFunctions) -> i32 {
    // SAFETY: the program gave this function for this state, and the symbol is that of its `operator delete`.
    unsafe {
        let RequestFunctions { state, free, .. } = this.read();
        let delete: Option<unsafe extern "C" fn(*mut RequestFunctions)> =
            std::mem::transmute(symbol_near(free as _, c"_ZdlPv"));
        delete.inspect(|delete| delete(this));
        free(state)
    }
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_cxx_register_datarep() {
    fail(error!(
        UnsupportedOperation,
        "rmpi does not support MPI::Register_datarep; call MPI_Register_datarep"
    ));
}
