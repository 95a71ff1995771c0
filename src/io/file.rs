//! An open file: its view, its pointers, and the calls that all its ranks make together.
//!
//! Collective calls run in order on a team that only this file uses. Those that change the file's state
//! succeed on all ranks or on none.

use std::hash::{BuildHasher, Hash};
use std::path::{self, PathBuf};
use std::sync::{Arc, Mutex};

use rustc_hash::FxBuildHasher;

use super::agree::agree;
use super::hints::{self, FileHints};
use super::pointer::SharedPointer;
use super::posix::{self, PosixFile};
use super::transfer::{FileSettings, FileTransfer};
use super::{Access, AccessMode, Direction, Representation, View, two_phase};
use crate::base::caching::FileWriters;
use crate::base::{Error, ErrorClass, Info, Peer, Rank, Result, ensure, error, lock};
use crate::coll::{Group, Team, TeamGuard};
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::p2p::JobRefs;
use crate::runtime::engine;

/// The rank that does what is done once for all.
const FIRST: Rank = Rank(0);

/// Where in the view an access starts.
#[derive(Clone, Copy, PartialEq)]
pub enum StartAt {
    /// At this etype.
    At(i64),
    /// At this rank's pointer.
    Own,
    /// At the shared pointer. In a collective, the ranks follow each other in order.
    Shared,
}

#[derive(Clone, Copy, Hash)]
pub enum Whence {
    Start,
    Current,
    End,
}

/// A file, as one of the ranks that opened it holds it.
pub struct File {
    team: Arc<Team>,
    posix: Arc<PosixFile>,
    shared: Arc<SharedPointer>,
    mode: AccessMode,
    name: String,
    /// What this rank deletes on closing, whatever the working folder is by then.
    to_delete: Option<PathBuf>,
    state: Mutex<State>,
}

struct State {
    settings: FileSettings,
    /// This rank's pointer, in etypes.
    position: u64,
}

/// Fails on all ranks unless all have the same value. It also waits for all.
async fn same(guard: &mut TeamGuard<'_>, value: impl Hash, name: &str) -> Result<()> {
    let digests = guard.allgather_value(FxBuildHasher.hash_one(value)).await?;
    match digests.iter().position(|digest| *digest != digests[0]) {
        Some(rank) => Err(error!(NotSame, "ranks 0 and {rank} gave different values of {name}")),
        None => Ok(()),
    }
}

fn not_negative(value: i64, name: &str) -> Result<u64> {
    u64::try_from(value).map_err(|_| error!(Arg, "{name} is {value}, but must not be negative"))
}

/// Adds the likely cause if this rank does not find a file that one on another node has open.
fn explain_missing(error: Error, finder: Peer) -> Error {
    let locality = &engine().job().locality;
    if error.class() != ErrorClass::NoSuchFile || !locality.is_remote(finder) {
        return error;
    }
    let (here, there) = (locality.host(locality.here()), locality.host(locality.node(finder)));
    let rule = "must be on a file system that both have";
    error!(NoSuchFile, "{error}; it exists on {there} but not on {here}, and {rule}")
}

impl File {
    /// Opens a file on all ranks of a communicator. A rank whose `mode` is an error makes all fail.
    pub async fn open(comm: &Comm, name: &[u8], mode: Result<AccessMode>, info: &Info) -> Result<Self> {
        comm.require_intra()?;
        let (team, path) = (comm.team().private(), posix::path_of(name));
        let mut guard = team.enter(team.enqueue()).await;
        guard.avoid_board();
        let mode = agree(&mut guard, mode.and_then(AccessMode::check)).await?;
        same(&mut guard, mode, "amode").await?;
        let writers = match team.nodes() {
            1 if mode.unique => FileWriters::ThisNode,
            1 if engine().job().locality.nodes() == 1 => FileWriters::OtherJobs,
            _ => FileWriters::OtherNodes,
        };

        // The pointer's address, and where the pointers start.
        let mut start = [0_u64; 5];
        let created = (team.rank() == FIRST).then(|| {
            let (shared, address) = SharedPointer::create(team.size())?;
            let posix = PosixFile::open(path, mode, Some(hints::permissions(info)), writers)?;
            let to_delete = mode.delete_on_close.then(|| path::absolute(path)).transpose();
            let to_delete = to_delete.map_err(|cause| posix::failure("find", path, cause))?;
            start[..4].copy_from_slice(&address);
            start[4] = if mode.append { posix.size()? } else { 0 };
            Ok((posix, shared, to_delete))
        });
        let created = agree(&mut guard, created.transpose()).await?;
        guard.bcast_values(&mut start, FIRST).await?;
        let [address @ .., position] = start;
        let join = || {
            let first = team.group().peer(FIRST);
            let posix =
                PosixFile::open(path, mode, None, writers).map_err(|error| explain_missing(error, first))?;
            Ok((posix, Arc::new(SharedPointer::join(first, address)?), None))
        };
        let opened = created.map_or_else(join, Ok);
        let (posix, shared, to_delete) = agree(&mut guard, opened).await?;
        if mode.append {
            if team.rank() == FIRST {
                shared.set(position);
            }
            guard.barrier().await?;
        }
        drop(guard);

        let mut hints = FileHints::new(team.size(), team.nodes());
        hints.update(info);
        let settings = FileSettings { view: Arc::new(View::of_bytes()), hints, atomic: false };
        let (name, state) = (String::from_utf8_lossy(name).into_owned(), State { settings, position }.into());
        Ok(Self { team, posix: Arc::new(posix), shared, mode, name, to_delete, state })
    }

    /// Closes it, whether or not it reports a failure.
    pub async fn close(self) -> Result<()> {
        two_phase::free_spare_memory();
        let mut guard = self.enter().await;
        guard.avoid_board();
        let flushed = agree(&mut guard, self.posix.flush()).await;
        if !self.mode.delete_on_close {
            return flushed;
        }
        flushed.and(agree(&mut guard, self.to_delete.as_deref().map_or(Ok(()), posix::remove)).await)
    }

    /// Waits for the file's earlier collectives, and for this rank's transfers in the background.
    async fn enter(&self) -> TeamGuard<'_> {
        self.posix.backlog.wait();
        self.team.enter(self.team.enqueue()).await
    }

    /// Has one rank do something once all have come with the same argument, and gives all its outcome.
    async fn once(&self, argument: impl Hash, name: &str, act: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut guard = self.enter().await;
        same(&mut guard, argument, name).await?;
        agree(&mut guard, if self.team.rank() == FIRST { act() } else { Ok(()) }).await
    }

    /// Comes after a call from which on this rank must see what those on other nodes have done.
    fn refresh(&self) {
        // Those nodes may have opened the file by themselves.
        if self.team.nodes() > 1 || self.posix.may_be_stale() {
            self.posix.refresh();
        }
    }

    pub fn group(&self) -> &Group {
        self.team.group()
    }

    /// The other jobs that it connects this one to.
    pub fn others(&self) -> &JobRefs {
        self.team.foreign_jobs()
    }

    pub fn size(&self) -> Result<u64> {
        self.posix.backlog.wait();
        self.posix.size()
    }

    fn new_size(&self, size: i64) -> Result<u64> {
        self.mode.allow(Direction::Write).and(self.mode.allow_random_access()).and(not_negative(size, "size"))
    }

    pub async fn set_size(&self, size: i64) -> Result<()> {
        self.once(size, "size", || self.posix.set_size(self.new_size(size)?)).await.map(|()| self.refresh())
    }

    pub async fn preallocate(&self, size: i64) -> Result<()> {
        self.once(size, "size", || self.posix.allocate(self.new_size(size)?)).await.map(|()| self.refresh())
    }

    /// Moves what all ranks have written to the storage device, where all then read it.
    pub async fn sync(&self) -> Result<()> {
        let mut guard = self.enter().await;
        agree(&mut guard, self.posix.sync()).await.map(|()| self.refresh())
    }

    pub fn hints(&self) -> Info {
        let mut info = lock(&self.state).settings.hints.report();
        info.set("filename", &self.name);
        info
    }

    /// Takes up those hints that it knows. Ranks that give different ones still work together.
    pub fn set_hints(&self, info: &Info) {
        lock(&self.state).settings.hints.update(info);
    }

    pub fn is_atomic(&self) -> bool {
        lock(&self.state).settings.atomic
    }

    pub async fn set_atomic(&self, atomic: bool) -> Result<()> {
        let mut guard = self.enter().await;
        same(&mut guard, atomic, "flag").await?;
        if atomic && self.mode.write && self.team.nodes() > 1 {
            self.require_locks(&mut guard).await?;
        }
        lock(&self.state).settings.atomic = atomic;
        Ok(())
    }

    /// Fails on all ranks unless all see a lock of one's. Some mounts grant every lock without asking the server.
    async fn require_locks(&self, guard: &mut TeamGuard<'_>) -> Result<()> {
        let (is_first, is_probed) = (self.team.rank() == FIRST, self.posix.has_size());
        let hold = |hold| if is_first && is_probed { self.posix.hold_probe(hold) } else { Ok(()) };
        agree(guard, hold(true)).await?;
        let seen = if !is_first && is_probed { self.posix.require_probe() } else { Ok(()) };
        let seen = agree(guard, seen).await;
        seen.and(agree(guard, hold(false)).await)
    }

    pub fn view(&self) -> Arc<View> {
        Arc::clone(&lock(&self.state).settings.view)
    }

    /// Sets the view, and both pointers to its start. With no displacement it starts at the shared pointer.
    pub async fn set_view(
        &self,
        displacement: Option<i64>,
        types: (Datatype, Datatype),
        representation: &str,
        info: &Info,
    ) -> Result<()> {
        let mut guard = self.enter().await;
        if self.mode.sequential {
            guard.barrier().await?;
        }
        let displacement = match (displacement, self.mode.sequential) {
            (Some(displacement), false) => not_negative(displacement, "disp"),
            (None, true) => self.view().byte_offset(self.shared.get()),
            _ => Err(error!(Arg, "disp must be MPI_DISPLACEMENT_CURRENT just if the file is sequential")),
        };
        let view = displacement.and_then(|displacement| {
            View::new(displacement, types, Representation::named(representation)?, self.mode.write)
        });
        let view = Arc::new(agree(&mut guard, view).await?);
        if self.team.rank() == FIRST {
            self.shared.set(0);
        }
        guard.barrier().await?;
        let mut state = lock(&self.state);
        (state.settings.view, state.position) = (view, 0);
        state.settings.hints.update(info);
        Ok(())
    }

    pub fn position(&self) -> Result<u64> {
        self.mode.allow_random_access().map(|()| lock(&self.state).position)
    }

    pub fn shared_position(&self) -> u64 {
        self.shared.get()
    }

    fn seek_target(&self, view: &View, current: u64, offset: i64, whence: Whence) -> Result<u64> {
        self.mode.allow_random_access()?;
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => view.end_of_file(self.size()?)?,
        };
        let to = i128::from(from) + i128::from(offset);
        ensure!((0..=i64::MAX.into()).contains(&to), Arg, "offset {offset} would move the pointer to {to}");
        Ok(to as u64)
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let mut state = lock(&self.state);
        state.position = self.seek_target(&state.settings.view, state.position, offset, whence)?;
        Ok(())
    }

    /// A rank whose `whence` is an error makes all fail.
    pub async fn seek_shared(&self, offset: i64, whence: Result<Whence>) -> Result<()> {
        let whence = agree(&mut self.enter().await, whence).await?;
        let target = || self.seek_target(&self.view(), self.shared.get(), offset, whence);
        self.once((offset, whence), "offset or whence", || target().map(|to| self.shared.set(to))).await
    }

    fn convert(&self, access: Access<'_>) -> Result<FileTransfer> {
        self.mode.allow(access.direction)?;
        let settings = lock(&self.state).settings.clone();
        FileTransfer::new(Arc::clone(&self.posix), settings, access)
    }

    /// Readies an access of this rank's alone, and moves the pointer past all that it asks for.
    pub fn prepare(&self, access: Access<'_>, start: StartAt) -> Result<FileTransfer> {
        if start != StartAt::Shared {
            self.mode.allow_random_access()?;
        }
        let transfer = self.convert(access)?;
        let etypes = transfer.etypes;
        match start {
            StartAt::At(offset) => transfer.at(not_negative(offset, "offset")?),
            StartAt::Own => {
                let mut state = lock(&self.state);
                transfer.at(state.position).inspect(|_| state.position += etypes)
            }
            StartAt::Shared => transfer.at(self.shared.advance(etypes)),
        }
    }

    /// Carries out such an access, after those in the background.
    pub fn transfer(&self, access: Access<'_>, start: StartAt) -> Result<usize> {
        self.posix.backlog.wait();
        self.prepare(access, start)?.run()
    }

    /// An access that all ranks make together. It takes its place among the file's collectives now, and
    /// must be driven to its end. It gives what [`FileTransfer::run`] does.
    pub fn collective(
        &self,
        access: Access<'_>,
        start: StartAt,
    ) -> impl Future<Output = Result<usize>> + Send + use<> {
        // Programs count on a collective to come after all ranks' earlier accesses.
        self.posix.backlog.wait();
        let shared = (start == StartAt::Shared).then(|| Arc::clone(&self.shared));
        let mut transfer = if shared.is_some() { self.convert(access) } else { self.prepare(access, start) };
        let (team, number) = (Arc::clone(&self.team), self.team.enqueue());
        async move {
            let mut guard = team.enter(number).await;
            if let Some(shared) = shared {
                let etypes = transfer.as_ref().map_or(0, |transfer| transfer.etypes);
                let etype = claim_in_order(&mut guard, &shared, etypes).await?;
                transfer = transfer.and_then(|transfer| transfer.at(etype));
            }
            two_phase::run(&mut guard, transfer).await
        }
    }

    /// The same, which progress drives.
    pub fn start_collective(
        &self,
        access: Access<'_>,
        start: StartAt,
    ) -> crate::runtime::Task<Result<usize>> {
        crate::runtime::Task::spawn_on(self.collective(access, start), self.team.queue_for_latest())
    }
}

/// Moves the shared pointer past the etypes of all ranks, and returns the first of this rank's.
async fn claim_in_order(guard: &mut TeamGuard<'_>, shared: &SharedPointer, etypes: u64) -> Result<u64> {
    let (me, all) = (guard.team().rank(), guard.allgather_value(etypes).await?);
    let sum = |from: u64, counts: &[u64]| counts.iter().fold(from, |sum, count| sum.saturating_add(*count));
    let mut start = [if me == FIRST { shared.advance(sum(0, &all)) } else { 0 }];
    guard.bcast_values(&mut start, FIRST).await?;
    Ok(sum(start[0], &all[..me.index()]))
}
