//! One error type for every layer: a class from the MPI standard, and a sentence on the cause.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{BoundHandler, HandlerSlot};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($name:ident => $text:literal,)*) => {
        /// The kind of an [`Error`]. Each is one of the MPI standard's error classes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum ErrorClass {
            $(#[doc = $text] $name,)*
        }

        impl fmt::Display for ErrorClass {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $text,)* })
            }
        }
    };
}

classes! {
    Buffer => "invalid buffer pointer",
    Count => "invalid count",
    Type => "invalid datatype",
    Tag => "invalid tag",
    Comm => "invalid communicator",
    Rank => "invalid rank",
    Root => "invalid root",
    Group => "invalid group",
    Op => "invalid reduction operation",
    Topology => "invalid topology",
    Dims => "invalid dimensions",
    Arg => "invalid argument",
    Unknown => "unknown error",
    Truncate => "message truncated",
    Other => "other error",
    Intern => "internal error",
    InStatus => "the error is in a status",
    Pending => "the request is still pending",
    Request => "invalid request",
    Info => "invalid info object",
    InfoKey => "invalid info key",
    InfoValue => "invalid info value",
    InfoNokey => "no such info key",
    NoMem => "out of memory",
    NotSame => "the ranks disagree on a collective call",
    UnsupportedOperation => "unsupported operation",
    Keyval => "invalid attribute key",
    Session => "invalid session",
    Errhandler => "invalid error handler",
    ValueTooLarge => "value too large for its variable",
    Access => "permission denied",
    Amode => "invalid access mode",
    Assert => "invalid assertion",
    BadFile => "invalid file name",
    Base => "invalid base address",
    Conversion => "a data conversion failed",
    Disp => "invalid displacement",
    DupDatarep => "the data representation exists already",
    File => "invalid file",
    FileExists => "the file exists",
    FileInUse => "the file is in use",
    Io => "input or output failed",
    Locktype => "invalid lock type",
    Name => "unknown service name",
    NoSpace => "no space left",
    NoSuchFile => "no such file",
    Port => "invalid port",
    ProcAborted => "a peer has aborted",
    Quota => "quota exceeded",
    ReadOnly => "the file is read-only",
    RmaAttach => "the memory cannot be attached",
    RmaConflict => "conflicting accesses to a window",
    RmaFlavor => "the window has the wrong flavour",
    RmaRange => "the target is outside the window",
    RmaShared => "the memory cannot be shared",
    RmaSync => "one-sided calls are wrongly synchronised",
    Service => "invalid service",
    Size => "invalid size",
    Spawn => "the processes could not be spawned",
    UnsupportedDatarep => "unsupported data representation",
    Win => "invalid window",
    Abi => "the call does not suit this binary interface",
}

/// Why a call failed. It is a serde value, so a rank can send it or return it.
// Boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, Serialize, Deserialize)]
pub struct Error(Box<ErrorData>);

#[derive(Clone, Serialize, Deserialize)]
struct ErrorData {
    class: ErrorClass,
    message: String,
    rank: Option<usize>,
    /// The object whose handler gets the error, where the call's arguments do not tell.
    #[serde(skip)]
    handler: Option<BoundHandler>,
    /// What a function of the program's returned, if that is the cause.
    #[serde(skip)]
    code: Option<i32>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: ErrorClass, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new(ErrorData {
            class,
            message: message.to_string(),
            rank: None,
            handler: None,
            code: None,
        }))
    }

    /// The kind of error.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// The rank that ended the job, for an error of [`launch`](crate::launch()) that has one.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    pub(crate) fn caused_by(mut self, rank: Option<usize>) -> Self {
        self.0.rank = rank;
        self
    }

    /// Directs the error to an object's handler: for a request, that of its communicator.
    #[cold]
    pub(crate) fn raised_on(mut self, slot: &HandlerSlot) -> Self {
        self.0.handler = Some(slot.bound());
        self
    }

    /// Directs the error to the handler that another goes to.
    pub(crate) fn raised_as(mut self, other: &Self) -> Self {
        self.0.handler = other.0.handler.clone();
        self
    }

    pub(crate) fn handler(&self) -> Option<&BoundHandler> {
        self.0.handler.as_ref()
    }

    /// Keeps the code that a callback returned, so that the program gets it back unchanged.
    pub(crate) fn with_code(mut self, code: i32) -> Self {
        self.0.code = Some(code);
        self
    }

    pub(crate) fn code(&self) -> Option<i32> {
        self.0.code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    /// This is what `unwrap` shows, and a `main` that fails.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.message, self.0.class)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(Rank, "dest is {dest}, but ...")`.
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::base::Error::new($crate::base::ErrorClass::$class, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless a condition holds: `ensure!(count >= 0, Count, "count is {count}")`.
macro_rules! ensure {
    ($holds:expr, $class:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::base::error::aside(move || $crate::base::error::error!($class, $($message)+)));
        }
    };
}

/// Makes an error out of line. A message borrows its values, so the caller would store them all before it checks.
#[cold]
#[inline(never)]
pub(crate) fn aside(make: impl FnOnce() -> Error) -> Error {
    make()
}

pub(crate) use {ensure, error};
