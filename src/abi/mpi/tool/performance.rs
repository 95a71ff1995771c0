//! Performance variables: the counters, and the levels of what a rank holds. All are `unsigned long long`.
//!
//! A handle keeps its own sum of what happened while it was started, so sessions do not disturb each other.

use std::sync::atomic::Ordering::Relaxed;

use super::common::{
    ToolHandles, ToolId, ToolText, at, index_of, locked, number_in, number_of, put, tool_error,
};
use super::enumeration;
use crate::abi::mpi::prelude::*;
use crate::abi::support::symbols::MPI_T_PVAR_ALL_HANDLES;
use crate::base::counters::{self, Counter, CountingGuard};
use crate::p2p;

#[derive(Clone, Copy)]
enum PvarSource {
    Counter(Counter),
    /// It runs all the time, and can only be read.
    Level(fn() -> u64),
}

#[derive(Clone, Copy)]
pub(super) struct Pvar {
    name: &'static str,
    about: &'static str,
    source: PvarSource,
}

const LEVELS: [Pvar; 3] = [
    Pvar {
        name: "unreceived",
        about: "Messages that have arrived and wait for a receive.",
        source: PvarSource::Level(|| p2p::unreceived() as u64),
    },
    Pvar {
        name: "budget-in-use",
        about: "Bytes of this rank's buffer budget that senders have borrowed.",
        source: PvarSource::Level(|| {
            runtime::joined().map_or(0, |job| job.memory.control_blocks()[job.rank].lent.load(Relaxed))
        }),
    },
    Pvar {
        name: "banks-in-use",
        about: "Boards for collectives that the whole job holds.",
        source: PvarSource::Level(|| {
            runtime::joined().map_or(0, |job| job.memory.state().banks.load(Relaxed).into())
        }),
    },
];

pub(super) fn all() -> impl Iterator<Item = Pvar> {
    let counters = counters::TABLE.iter();
    counters
        .map(|row| Pvar { name: row.name, about: row.about, source: PvarSource::Counter(row.counter) })
        .chain(LEVELS)
}

impl Pvar {
    fn class(self) -> i32 {
        match self.source {
            PvarSource::Counter(_) => MPI_T_PVAR_CLASS_COUNTER,
            PvarSource::Level(_) => MPI_T_PVAR_CLASS_LEVEL,
        }
    }
}

pub(super) struct PvarHandle {
    source: PvarSource,
    /// A counter's value when it was last stopped or written.
    sum: u64,
    /// While it is started, the process's total at the moment of `sum`.
    since: Option<(u64, CountingGuard)>,
}

impl PvarHandle {
    /// The counter, or else `refused`.
    fn counter(&self, refused: i32) -> Result<Counter> {
        match self.source {
            PvarSource::Counter(counter) => Ok(counter),
            PvarSource::Level(_) => Err(tool_error(refused)),
        }
    }

    fn read(&mut self) -> u64 {
        match (self.source, &mut self.since) {
            (PvarSource::Level(level), _) => return level(),
            (PvarSource::Counter(counter), Some((since, _))) => {
                let now = counters::total(counter);
                self.sum = self.sum.wrapping_add(now - std::mem::replace(since, now));
            }
            (PvarSource::Counter(_), None) => {}
        }
        self.sum
    }

    /// Gives a counter a new value, and returns the old one. No occurrence falls between the two.
    fn replace(&mut self, value: u64) -> Result<u64> {
        self.counter(MPI_T_ERR_PVAR_NO_WRITE)?;
        self.read();
        Ok(std::mem::replace(&mut self.sum, value))
    }

    fn start(&mut self) -> Result<()> {
        let counter = self.counter(MPI_T_ERR_PVAR_NO_STARTSTOP)?;
        self.since.get_or_insert_with(|| (counters::total(counter), CountingGuard::start()));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.counter(MPI_T_ERR_PVAR_NO_STARTSTOP)?;
        self.read();
        self.since = None;
        Ok(())
    }
}

pub(super) static SESSIONS: Mutex<ToolHandles<ToolHandles<PvarHandle>>> = Mutex::new(ToolHandles::NONE);

fn in_session<T>(
    session: MPI_T_pvar_session,
    act: impl FnOnce(&mut ToolHandles<PvarHandle>) -> Result<T>,
) -> Result<T> {
    act(locked(&SESSIONS)?.get(session, MPI_T_ERR_INVALID_SESSION)?)
}

fn on_one<T>(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    act: impl FnOnce(&mut PvarHandle) -> Result<T>,
) -> Result<T> {
    in_session(session, |handles| act(handles.get(handle, MPI_T_ERR_INVALID_HANDLE)?))
}

/// Acts on one handle, or for `MPI_T_PVAR_ALL_HANDLES` on all of the session's that allow it.
fn on_each(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    act: fn(&mut PvarHandle) -> Result<()>,
) -> Result<()> {
    if !MPI_T_PVAR_ALL_HANDLES.is(handle) {
        return on_one(session, handle, act);
    }
    in_session(session, |handles| {
        handles
            .0
            .values_mut()
            .filter(|handle| matches!(handle.source, PvarSource::Counter(_)))
            .try_for_each(act)
    })
}

pub fn t_pvar_get_num() -> Result<usize> {
    number_of(all())
}

pub fn t_pvar_get_index(name: String, class: i32) -> Result<usize> {
    index_of(all(), |variable| variable.name == name && variable.class() == class)
}

/// Verbosity, class, datatype, enumeration and binding, and whether it is read-only, continuous and atomic.
type Description = (i32, i32, MPI_Datatype, ToolId, i32, bool, bool, bool);

pub fn t_pvar_get_info(index: i32, name: ToolText, description: ToolText) -> Result<Description> {
    let variable = at(all(), index)?;
    name.write(variable.name);
    description.write(variable.about);
    let (class, is_level) = (variable.class(), matches!(variable.source, PvarSource::Level(_)));
    let (verbosity, datatype) = (MPI_T_VERBOSITY_TUNER_BASIC, MPI_UNSIGNED_LONG_LONG);
    Ok((verbosity, class, datatype, enumeration::NONE, MPI_T_BIND_NO_OBJECT, is_level, is_level, !is_level))
}

pub fn t_pvar_session_create() -> Result<ToolId> {
    Ok(locked(&SESSIONS)?.insert(|_| ToolHandles::NONE))
}

pub fn t_pvar_session_free(session: &mut MPI_T_pvar_session) -> Result<()> {
    locked(&SESSIONS)?.remove(session, MPI_T_ERR_INVALID_SESSION).map(drop)
}

pub fn t_pvar_handle_alloc(
    session: MPI_T_pvar_session,
    index: i32,
    _object: *mut c_void,
) -> Result<(ToolId, usize)> {
    let source = at(all(), index)?.source;
    in_session(session, |handles| Ok((handles.insert(|_| PvarHandle { source, sum: 0, since: None }), 1)))
}

pub fn t_pvar_handle_free(session: MPI_T_pvar_session, handle: &mut MPI_T_pvar_handle) -> Result<()> {
    in_session(session, |handles| handles.remove(handle, MPI_T_ERR_INVALID_HANDLE).map(drop))
}

pub fn t_pvar_start(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result<()> {
    on_each(session, handle, PvarHandle::start)
}

pub fn t_pvar_stop(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result<()> {
    on_each(session, handle, PvarHandle::stop)
}

pub fn t_pvar_reset(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result<()> {
    on_each(session, handle, |handle| handle.replace(0).map(drop))
}

pub unsafe fn t_pvar_read(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    buffer: *mut c_void,
) -> Result<()> {
    // SAFETY: the standard asks for room for the value.
    on_one(session, handle, |handle| unsafe { put(buffer, &handle.read().to_ne_bytes()) })
}

pub unsafe fn t_pvar_readreset(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    buffer: *mut c_void,
) -> Result<()> {
    on_one(session, handle, |handle| {
        arg::not_null(buffer, "buf")?;
        // SAFETY: the standard asks for room for the value.
        unsafe { put(buffer, &handle.replace(0)?.to_ne_bytes()) }
    })
}

pub unsafe fn t_pvar_write(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    buffer: *mut c_void,
) -> Result<()> {
    // SAFETY: the standard asks for a value of the variable's type.
    on_one(session, handle, |handle| handle.replace(unsafe { number_in(buffer) }?).map(drop))
}
