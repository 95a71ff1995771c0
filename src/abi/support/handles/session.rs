//! The handles of sessions.

use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::abi::support::thread_level::ThreadLevel;
use crate::p2p::buffered::Attachment;

pub struct SessionObject {
    pub level: ThreadLevel,
    pub errhandler: HandlerSlot,
    pub attachment: Attachment,
}

// SAFETY: it changes only under `CHANGING`.
pub static SESSIONS: HandleTable<SessionObject> =
    unsafe { HandleTable::new(MPI_SESSION_NULL, "MPI_SESSION_NULL", "a session", ErrorClass::Session) };
pub static CHANGING: Mutex<()> = Mutex::new(());

pub fn lookup(handle: MPI_Session, name: &str) -> Result<&'static SessionObject> {
    SESSIONS.get(handle, name)
}
