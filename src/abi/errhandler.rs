//! Error handlers: making them, and giving them to objects.
//!
//! Objects share a program's handler through an `Arc`. It has a handle only while the program holds
//! references to it, and gets a new one if the program asks an object for it after that.

use std::any::Any;
use std::ffi::c_void;
use std::sync::{Arc, LazyLock, Mutex};

use super::c::*;
use super::handle::{Kind, Table};
use super::references::{References, lock};
use super::{arg, convert, errcode, raise, window};
use crate::base::error::ensure;
use crate::base::{ErrorClass, ErrorHandler, HandlerSlot, Result};
use crate::comm::Comm;

type Shared = Arc<dyn Any + Send + Sync>;

// SAFETY: it changes only under `HELD`.
static HANDLERS: Table<Shared> = unsafe {
    Table::new(Kind {
        null: MPI_ERRHANDLER_NULL,
        null_name: "MPI_ERRHANDLER_NULL",
        noun: "an error handler",
        class: ErrorClass::Errhandler,
    })
};

/// The handles in [`HANDLERS`], by the address of the handler.
static HELD: Mutex<References<usize>> = Mutex::new(References::new());

/// The handler of `MPI_FILE_NULL`.
static FILES: LazyLock<HandlerSlot> = LazyLock::new(|| {
    let slot = HandlerSlot::default();
    slot.set(ErrorHandler::Return);
    slot
});

/// The kinds of object that have handlers.
#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Comm,
    File,
    Session,
    Win,
}

/// What a [`ErrorHandler::User`] holds.
struct Function {
    object: Object,
    /// It gets the object's handle as an `int`, and the error code.
    call: Box<dyn Fn(i32, i32) -> bool + Send + Sync>,
}

/// A function of the program's, by the type of its object's handle.
pub type Callback<Handle> = unsafe extern "C" fn(*mut Handle, *mut i32, ...);

fn function(shared: &Shared) -> &Function {
    shared.downcast_ref().expect("the C interface made the handlers of its objects")
}

fn object(handler: &ErrorHandler) -> Option<Object> {
    let ErrorHandler::User(shared) = handler else { return None };
    Some(function(shared).object)
}

pub fn lookup(handle: MPI_Errhandler, name: &str) -> Result<ErrorHandler> {
    let _held = lock(&HELD);
    Ok(match handle {
        MPI_ERRORS_ARE_FATAL => ErrorHandler::Fatal,
        MPI_ERRORS_ABORT => ErrorHandler::Abort,
        MPI_ERRORS_RETURN => ErrorHandler::Return,
        _ => ErrorHandler::User(HANDLERS.get(handle, name)?.clone()),
    })
}

/// Gives the program one more reference to a handler.
pub fn hand_out(handler: ErrorHandler) -> Result<MPI_Errhandler> {
    let shared = match handler {
        ErrorHandler::Fatal => return Ok(MPI_ERRORS_ARE_FATAL),
        ErrorHandler::Abort => return Ok(MPI_ERRORS_ABORT),
        ErrorHandler::Return => return Ok(MPI_ERRORS_RETURN),
        ErrorHandler::User(shared) => shared,
    };
    lock(&HELD).add(Arc::as_ptr(&shared).addr(), || HANDLERS.insert(shared.clone()))
}

/// Gives an object a handler, which must have been made for its kind.
pub fn assign(slot: &HandlerSlot, kind: Object, handler: ErrorHandler) -> Result<()> {
    check(&handler, kind)?;
    slot.set(handler);
    Ok(())
}

pub fn check(handler: &ErrorHandler, kind: Object) -> Result<()> {
    let suits = object(handler).is_none_or(|made_for| made_for == kind);
    ensure!(suits, Errhandler, "errhandler was made for another kind of object");
    Ok(())
}

/// The handle that a handler gets when its object could not be made.
pub fn null_owner(handler: &ErrorHandler) -> i32 {
    match object(handler) {
        Some(Object::Session) => MPI_SESSION_NULL,
        Some(Object::Win) => MPI_WIN_NULL,
        Some(Object::File) => convert::file_to_int(MPI_FILE_NULL),
        Some(Object::Comm) | None => MPI_COMM_NULL,
    }
}

/// Calls a function of the program's, and says whether that set the code to `MPI_SUCCESS`.
pub fn call(shared: &Shared, owner: i32, code: i32) -> bool {
    (function(shared).call)(owner, code)
}

/// Calls an object's handler because the program asks for it.
pub fn call_on(slot: &HandlerSlot, code: i32) -> Result<()> {
    let message = format!("the program called an error handler: {}", errcode::describe(code));
    raise::invoke(&slot.bound(), code, &message);
    Ok(())
}

/// The handler of `MPI_FILE_NULL`, which new files start with.
pub fn of_files() -> &'static HandlerSlot {
    &FILES
}

/// Makes a handler, and gives the program a reference to it.
pub fn from_closure(
    object: Object,
    call: impl Fn(i32, i32) + Send + Sync + 'static,
) -> Result<MPI_Errhandler> {
    from_function(object, move |owner, code| {
        call(owner, code);
        false
    })
}

fn from_function(
    object: Object,
    call: impl Fn(i32, i32) -> bool + Send + Sync + 'static,
) -> Result<MPI_Errhandler> {
    hand_out(ErrorHandler::User(Arc::new(Function { object, call: Box::new(call) })))
}

/// The same for a function that gets its object and its code as `spell` gives them.
///
/// # Safety
/// For all that take a function here: it can be called as the standard describes.
pub unsafe fn create<Handle: 'static>(
    object: Object,
    function: Option<Callback<Handle>>,
    spell: fn(i32, i32) -> (Handle, i32),
) -> Result<MPI_Errhandler> {
    let function = function.ok_or_else(|| arg::null("the handler's function"))?;
    from_function(object, move |owner, code| {
        let (mut owner, mut code) = spell(owner, code);
        // SAFETY: the caller's promise. Handlers written for MPICH may read further arguments, up to a null pointer.
        unsafe { function(&mut owner, &mut code, std::ptr::null_mut::<c_void>()) };
        code == MPI_SUCCESS
    })
}

pub unsafe fn comm_create_errhandler(
    function: Option<MPI_Comm_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(Object::Comm, function, |owner, code| (owner, code)) }
}

pub unsafe fn session_create_errhandler(
    function: Option<MPI_Session_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(Object::Session, function, |owner, code| (owner, code)) }
}

pub unsafe fn win_create_errhandler(function: Option<MPI_Win_errhandler_function>) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(Object::Win, function, |owner, code| (owner, code)) }
}

pub unsafe fn file_create_errhandler(
    function: Option<MPI_File_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(Object::File, function, |owner, code| (convert::file_from_int(owner), code)) }
}

pub fn errhandler_free(handle: &mut MPI_Errhandler) -> Result<()> {
    // This reference outlives the lock, since a handler's destructor may call MPI.
    if let ErrorHandler::User(shared) = &lookup(*handle, "errhandler")? {
        let mut held = lock(&HELD);
        if held.release(Arc::as_ptr(shared).addr(), *handle) {
            // SAFETY: references into the table live only under `HELD`.
            unsafe { HANDLERS.remove(*handle, "errhandler") }?;
        }
    }
    *handle = MPI_ERRHANDLER_NULL;
    Ok(())
}

pub fn comm_get_errhandler(comm: &Comm) -> Result<MPI_Errhandler> {
    hand_out(comm.errhandler().get())
}

pub fn comm_set_errhandler(comm: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    check(&handler, Object::Comm)?;
    super::comm::set_handler(comm, handler)
}

pub fn comm_call_errhandler(comm: &Comm, code: i32) -> Result<()> {
    call_on(comm.errhandler(), code)
}

pub fn win_get_errhandler(win: &window::Object) -> Result<MPI_Errhandler> {
    hand_out(win.errhandler.get())
}

pub fn win_set_errhandler(win: &window::Object, handler: ErrorHandler) -> Result<()> {
    assign(&win.errhandler, Object::Win, handler)
}

pub fn win_call_errhandler(win: &window::Object, code: i32) -> Result<()> {
    call_on(&win.errhandler, code)
}

pub fn of_file(file: MPI_File) -> Result<&'static HandlerSlot> {
    Ok(if file == MPI_FILE_NULL { &FILES } else { &super::file::lookup(file, "file")?.errhandler })
}

pub fn file_get_errhandler(file: MPI_File) -> Result<MPI_Errhandler> {
    hand_out(of_file(file)?.get())
}

pub fn file_set_errhandler(file: MPI_File, handler: ErrorHandler) -> Result<()> {
    assign(of_file(file)?, Object::File, handler)
}

pub fn file_call_errhandler(file: MPI_File, code: i32) -> Result<()> {
    call_on(of_file(file)?, code)
}
