//! The handles of error handlers, and calling the program's.
//!
//! Objects share a program's handler through an `Arc`. It has a handle only while the program holds
//! references to it, and gets a new one if the program asks an object for it after that.

use std::any::Any;
use std::sync::{LazyLock, OnceLock};

use super::file;
use super::references::RefCounts;
use super::table::HandleTable;
use crate::abi::support::prelude::*;

type SharedHandler = Arc<dyn Any + Send + Sync>;

// SAFETY: it changes only under `HELD`.
static HANDLERS: HandleTable<SharedHandler> = unsafe {
    HandleTable::new(MPI_ERRHANDLER_NULL, "MPI_ERRHANDLER_NULL", "an error handler", ErrorClass::Errhandler)
};

/// The handles in [`HANDLERS`], by the address of the handler.
static HELD: Mutex<RefCounts<usize>> = Mutex::new(RefCounts::new());

/// The handler of `MPI_FILE_NULL`.
static FILES: LazyLock<HandlerSlot> = LazyLock::new(|| {
    let slot = HandlerSlot::default();
    slot.set(ErrorHandler::Return);
    slot
});

/// The kinds of object that have handlers.
#[derive(Clone, Copy, PartialEq)]
pub enum HandlerKind {
    Comm,
    File,
    Session,
    Win,
}

/// What a [`ErrorHandler::User`] holds.
struct UserHandler {
    object: HandlerKind,
    call: HandlerClosure,
    /// The function's address, as C gave it.
    given: UserPointer,
    /// C++ makes a handler through C, and then puts this in the place of its function.
    replacement: OnceLock<HandlerClosure>,
}

/// It gets the object's handle as an `int`, and the error code. It says whether it withdraws the error.
type HandlerClosure = Box<dyn Fn(i32, i32) -> bool + Send + Sync>;

/// A function of the program's, by the type of its object's handle.
pub type HandlerFunction<Handle> = unsafe extern "C" fn(*mut Handle, *mut i32, ...);

fn function(shared: &SharedHandler) -> &UserHandler {
    shared.downcast_ref().expect("the C interface made the handlers of its objects")
}

fn object(handler: &ErrorHandler) -> Option<HandlerKind> {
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
pub fn new_reference(handler: ErrorHandler) -> Result<MPI_Errhandler> {
    let shared = match handler {
        ErrorHandler::Fatal => return Ok(MPI_ERRORS_ARE_FATAL),
        ErrorHandler::Abort => return Ok(MPI_ERRORS_ABORT),
        ErrorHandler::Return => return Ok(MPI_ERRORS_RETURN),
        ErrorHandler::User(shared) => shared,
    };
    lock(&HELD).add(Arc::as_ptr(&shared).addr(), || HANDLERS.insert(shared.clone()))
}

/// Takes such a reference back.
pub fn release(handle: MPI_Errhandler) -> Result<()> {
    // This reference outlives the lock, since a handler's destructor may call MPI.
    if let ErrorHandler::User(shared) = &lookup(handle, "errhandler")? {
        let mut held = lock(&HELD);
        if held.release(Arc::as_ptr(shared).addr(), handle) {
            // SAFETY: references into the table live only under `HELD`.
            unsafe { HANDLERS.remove(handle, "errhandler") }?;
        }
    }
    Ok(())
}

pub fn check(handler: &ErrorHandler, kind: HandlerKind) -> Result<()> {
    let suits = object(handler).is_none_or(|made_for| made_for == kind);
    ensure!(suits, Errhandler, "errhandler was made for another kind of object");
    Ok(())
}

/// The handle that a handler gets when its object could not be made.
pub fn null_owner(handler: &ErrorHandler) -> i32 {
    match object(handler) {
        Some(HandlerKind::Session) => MPI_SESSION_NULL,
        Some(HandlerKind::Win) => MPI_WIN_NULL,
        Some(HandlerKind::File) => file::to_int(MPI_FILE_NULL),
        Some(HandlerKind::Comm) | None => MPI_COMM_NULL,
    }
}

/// Calls a function of the program's, and says whether that set the code to `MPI_SUCCESS`.
pub fn call(shared: &SharedHandler, owner: i32, code: i32) -> bool {
    let UserHandler { call, replacement, .. } = function(shared);
    replacement.get().unwrap_or(call)(owner, code)
}

/// Has a handler of the program's call a `proxy`, which also gets the kind of object and the function. It works once.
pub fn replace(
    handler: &ErrorHandler,
    proxy: impl Fn(HandlerKind, UserPointer, i32, i32) -> bool + Send + Sync + 'static,
) -> Result<()> {
    let ErrorHandler::User(shared) = handler else {
        return Err(error!(Errhandler, "errhandler is predefined"));
    };
    let &UserHandler { object, given, ref replacement, .. } = function(shared);
    replacement.get_or_init(|| Box::new(move |owner, code| proxy(object, given, owner, code)));
    Ok(())
}

/// The handler of `MPI_FILE_NULL`, which new files start with.
pub fn of_files() -> &'static HandlerSlot {
    &FILES
}

/// Makes a handler, and gives the program a reference to it. `call` calls the `given` function, and says whether that
/// withdraws the error.
pub fn from_closure(
    object: HandlerKind,
    given: *mut c_void,
    call: impl Fn(i32, i32) -> bool + Send + Sync + 'static,
) -> Result<MPI_Errhandler> {
    let (call, given, replacement) = (Box::new(call), UserPointer(given), OnceLock::new());
    new_reference(ErrorHandler::User(Arc::new(UserHandler { object, call, given, replacement })))
}

/// The same for a function that gets its object and its code as `handle` and `translate` give them.
///
/// # Safety
/// The function can be called as the standard describes.
pub unsafe fn create<Handle: 'static>(
    object: HandlerKind,
    function: Option<HandlerFunction<Handle>>,
    handle: fn(i32) -> Handle,
    translate: fn(i32) -> i32,
) -> Result<MPI_Errhandler> {
    let function = function.ok_or_else(|| arg::null("the handler's function"))?;
    from_closure(object, function as _, move |owner, code| {
        let (mut owner, mut code) = (handle(owner), translate(code));
        // SAFETY: the caller's promise. Handlers written for MPICH may read further arguments, up to a null pointer.
        unsafe { function(&mut owner, &mut code, std::ptr::null_mut::<c_void>()) };
        code == MPI_SUCCESS
    })
}

pub fn of_file(file: MPI_File) -> Result<&'static HandlerSlot> {
    Ok(if file == MPI_FILE_NULL { &FILES } else { &file::lookup(file, "file")?.errhandler })
}
