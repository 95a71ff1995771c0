//! The C number of each error class.

use super::c;
use crate::base::ErrorClass;

macro_rules! numbers {
    ($($class:ident => $number:ident,)*) => {
        pub fn number(class: ErrorClass) -> i32 {
            match class {
                $(ErrorClass::$class => c::$number,)*
            }
        }

        pub fn from_number(number: i32) -> Option<ErrorClass> {
            match number {
                $(c::$number => Some(ErrorClass::$class),)*
                _ => None,
            }
        }
    };
}

numbers! {
    Buffer => MPI_ERR_BUFFER,
    Count => MPI_ERR_COUNT,
    Type => MPI_ERR_TYPE,
    Tag => MPI_ERR_TAG,
    Comm => MPI_ERR_COMM,
    Rank => MPI_ERR_RANK,
    Root => MPI_ERR_ROOT,
    Group => MPI_ERR_GROUP,
    Op => MPI_ERR_OP,
    Topology => MPI_ERR_TOPOLOGY,
    Dims => MPI_ERR_DIMS,
    Arg => MPI_ERR_ARG,
    Unknown => MPI_ERR_UNKNOWN,
    Truncate => MPI_ERR_TRUNCATE,
    Other => MPI_ERR_OTHER,
    Intern => MPI_ERR_INTERN,
    InStatus => MPI_ERR_IN_STATUS,
    Pending => MPI_ERR_PENDING,
    Request => MPI_ERR_REQUEST,
    Info => MPI_ERR_INFO,
    InfoKey => MPI_ERR_INFO_KEY,
    InfoValue => MPI_ERR_INFO_VALUE,
    InfoNokey => MPI_ERR_INFO_NOKEY,
    NoMem => MPI_ERR_NO_MEM,
    NotSame => MPI_ERR_NOT_SAME,
    UnsupportedOperation => MPI_ERR_UNSUPPORTED_OPERATION,
    Keyval => MPI_ERR_KEYVAL,
    Session => MPI_ERR_SESSION,
    Errhandler => MPI_ERR_ERRHANDLER,
    ValueTooLarge => MPI_ERR_VALUE_TOO_LARGE,
    Access => MPI_ERR_ACCESS,
    Amode => MPI_ERR_AMODE,
    Assert => MPI_ERR_ASSERT,
    BadFile => MPI_ERR_BAD_FILE,
    Base => MPI_ERR_BASE,
    Conversion => MPI_ERR_CONVERSION,
    Disp => MPI_ERR_DISP,
    DupDatarep => MPI_ERR_DUP_DATAREP,
    File => MPI_ERR_FILE,
    FileExists => MPI_ERR_FILE_EXISTS,
    FileInUse => MPI_ERR_FILE_IN_USE,
    Io => MPI_ERR_IO,
    Locktype => MPI_ERR_LOCKTYPE,
    Name => MPI_ERR_NAME,
    NoSpace => MPI_ERR_NO_SPACE,
    NoSuchFile => MPI_ERR_NO_SUCH_FILE,
    Port => MPI_ERR_PORT,
    ProcAborted => MPI_ERR_PROC_ABORTED,
    Quota => MPI_ERR_QUOTA,
    ReadOnly => MPI_ERR_READ_ONLY,
    RmaAttach => MPI_ERR_RMA_ATTACH,
    RmaConflict => MPI_ERR_RMA_CONFLICT,
    RmaFlavor => MPI_ERR_RMA_FLAVOR,
    RmaRange => MPI_ERR_RMA_RANGE,
    RmaShared => MPI_ERR_RMA_SHARED,
    RmaSync => MPI_ERR_RMA_SYNC,
    Service => MPI_ERR_SERVICE,
    Size => MPI_ERR_SIZE,
    Spawn => MPI_ERR_SPAWN,
    UnsupportedDatarep => MPI_ERR_UNSUPPORTED_DATAREP,
    Win => MPI_ERR_WIN,
    Abi => MPI_ERR_ABI,
}
