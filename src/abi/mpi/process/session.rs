//! Sessions, and the two process sets that each has.

use super::users;
use crate::abi::mpi::extension::polled;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::info::MEMORY_KINDS;
use crate::abi::support::handles::session::{CHANGING, SESSIONS, SessionObject, lookup};
use crate::abi::support::text::SizedText;
use crate::abi::support::thread_level::ThreadLevel;
use crate::coll::Group;
use crate::p2p::buffered::Attachment;

const WORLD: &str = "mpi://WORLD";
const SELF: &str = "mpi://SELF";
const PROCESS_SETS: [&str; 2] = [WORLD, SELF];

fn members(process_set: &str) -> Result<Group> {
    let engine = engine();
    match process_set {
        _ if process_set.eq_ignore_ascii_case(WORLD) => Ok(Group::range(engine.job().size)),
        _ if process_set.eq_ignore_ascii_case(SELF) => Ok(vec![engine.me()].into()),
        _ => Err(error!(Arg, "pset_name is {process_set:?}, but the process sets are {WORLD} and {SELF}")),
    }
}

pub fn session_init(hints: Arc<Info>, handler: ErrorHandler) -> Result<MPI_Session> {
    let level = hints.get("thread_level").map_or(Ok(ThreadLevel::MULTIPLE), ThreadLevel::named)?;
    let errhandler = HandlerSlot::default();
    errhandler::check(&handler, HandlerKind::Session)?;
    errhandler.set(handler);
    users::start(level)?;
    let _changing = lock(&CHANGING);
    let handle = SESSIONS
        .insert(SessionObject { level, errhandler, attachment: Attachment::new() })
        .inspect_err(|_| users::stop())?;
    lookup(handle, "session")?.errhandler.set_owner(handle);
    Ok(handle)
}

pub unsafe fn session_finalize(handle: &mut MPI_Session) -> Result<()> {
    lookup(*handle, "session")?;
    polled::finish();
    let changing = lock(&CHANGING);
    // SAFETY: the standard forbids using a session while it is finalised.
    unsafe { SESSIONS.remove(*handle, "session") }?;
    drop(changing);
    *handle = MPI_SESSION_NULL;
    users::stop();
    Ok(())
}

pub fn session_get_info(session: &SessionObject) -> Result<Info> {
    let mut info = Info::default();
    info.set("thread_level", session.level.name);
    info.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
    Ok(info)
}

pub fn session_get_num_psets(_session: &SessionObject, _hints: Arc<Info>) -> Result<usize> {
    Ok(PROCESS_SETS.len())
}

pub unsafe fn session_get_nth_pset(n: i32, room: &mut i32, name: SizedText) -> Result<()> {
    let found = usize::try_from(n).ok().and_then(|n| PROCESS_SETS.get(n));
    let found =
        found.ok_or_else(|| error!(Arg, "n is {n}, but there are {} process sets", PROCESS_SETS.len()))?;
    // SAFETY: the program states the room.
    unsafe { name.write(found, room) }
}

pub fn session_get_pset_info(process_set: String) -> Result<Info> {
    let mut info = Info::default();
    info.set("mpi_size", &members(&process_set)?.size().to_string());
    Ok(info)
}

pub fn group_from_session_pset(session: MPI_Session, process_set: String) -> Result<GroupObject> {
    lookup(session, "session")?;
    Ok(GroupObject { members: members(&process_set)?, session: Some(session) })
}
