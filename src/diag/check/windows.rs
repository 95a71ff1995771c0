//! One-sided operations: their bytes at the target go into its [`AccessLog`], and those at the origin are in use.

use super::access_log::{AccessKind, AccessLog, Effect, LoggedAccess};
use super::buffers::{self, BufferUse, Items};
use super::operations::{ActiveOperation, ObjectId, OperationSpec, Operations};
use super::prelude::*;
use super::report::PeerCall;
use crate::osc::Window;

/// The origin's buffers are watched for so many operations of a window at once.
const PENDING: usize = 4096;

/// The epochs that are no fence's. An exposure's accesses stay in the log until the target ends it.
const PASSIVE: u64 = 0;
const EXPOSURE: u64 = 1;
const FIRST_FENCE: u64 = 2;

/// A one-sided call whose target is not `MPI_PROC_NULL`.
pub struct RmaCall<'a> {
    pub id: ObjectId,
    pub window: &'a Window,
    pub kind: AccessKind,
    /// The target's rank, displacement, count and datatype.
    pub target: (Rank, usize, usize, &'a Datatype),
    pub origin: Option<Items>,
    pub compare: Option<Items>,
    pub result: Option<Items>,
}

/// What a call does to a window's epochs.
#[derive(Clone, Copy, PartialEq)]
pub enum WindowSync {
    Fence,
    Start,
    Complete,
    EndExposure,
    Lock,
    Unlock,
    Flush,
    FlushLocal,
    Free,
}

/// Such a call between its beginning and its end, with the window's number on all its ranks.
pub struct BegunSync(WindowSync, ObjectId, u64);

#[derive(Default)]
struct WindowEpochs {
    /// The same on all its ranks.
    number: u64,
    fences: u64,
    started: bool,
    locks: usize,
    /// Operations that are not complete here: the target, the request's serial number or zero, and the buffers.
    pending: Vec<(Peer, u64, ActiveOperation)>,
    /// The targets whose logs have accesses for this rank to remove.
    targets: FxHashSet<Peer>,
}

/// The logs that this rank has mapped. A target may have none.
#[derive(Default)]
struct AccessLogs(FxHashMap<Peer, Option<AccessLog>>);

impl AccessLogs {
    fn of(&mut self, peer: Peer) -> Option<&AccessLog> {
        self.0.entry(peer).or_insert_with(|| AccessLog::of(peer)).as_ref()
    }

    fn remove(&mut self, peer: Peer, is_over: impl Fn(&LoggedAccess) -> bool) {
        self.of(peer).inspect(|log| log.remove(&is_over));
    }
}

#[derive(Default)]
pub struct Windows {
    open: FxHashMap<ObjectId, WindowEpochs>,
    logs: AccessLogs,
}

impl Windows {
    pub fn add(&mut self, id: ObjectId, number: u64) {
        self.open.insert(id, WindowEpochs { number, ..WindowEpochs::default() });
    }

    /// Follows an operation that has been issued.
    pub fn access(
        &mut self,
        site: CallSite,
        call: RmaCall,
        request: u64,
        operations: &mut Operations,
    ) -> Option<()> {
        let RmaCall { id, window, kind, target: (rank, disp, count, datatype), origin, compare, result } =
            call;
        datatype.size_of(count).ok().filter(|&bytes| bytes > 0)?;
        let (epochs, peer) = (self.open.get_mut(&id)?, window.group().peer(rank));
        let effect = Effect::new(kind, datatype, kind == AccessKind::Get || result.is_some());

        let origin = origin.filter(|_| kind != AccessKind::Accumulate(Op::NoOp));
        // The standard lets the value to compare with be where the result goes.
        let compare =
            compare.filter(|compare| result.as_ref().is_none_or(|result| result.base != compare.base));
        let buffers = [(origin, kind == AccessKind::Get), (compare, false), (result, true)];
        let buffers =
            buffers.into_iter().filter_map(|(items, writes)| Some(BufferUse { items: items?, writes }));
        let mut active =
            operations.start(&OperationSpec { site, buffers: buffers.collect(), ..Default::default() });
        if epochs.pending.len() < PENDING {
            active.take_checksums();
            epochs.pending.push((peer, request, active));
        } else {
            operations.abandon(active);
        }

        let epoch = match epochs {
            WindowEpochs { started: true, .. } => EXPOSURE,
            WindowEpochs { locks: 1.., .. } => PASSIVE,
            _ => FIRST_FENCE + epochs.fences,
        };
        let request = if effect.fetches() { request } else { 0 };
        let access =
            LoggedAccess { window: epochs.number, epoch, request, site, origin: engine().me().0, effect };
        let runs = buffers::runs(disp.wrapping_mul(window.shape(rank).1), count, datatype);
        let log = self.logs.of(peer)?;
        epochs.targets.insert(peer);
        let (other, byte) = log.add(access, &runs)?;
        let calls = [PeerCall(Peer(other.origin), other.site), PeerCall::own(site)];
        let context = format!(", at byte {byte} of the window's rank {rank}");
        let words = |_: &_| (context, [other.effect, effect].map(Effect::words));
        operations.reporter.report(FindingKind::Conflict, calls, words);
        Some(())
    }

    /// Ends what a call is about to complete, before any other rank can know of that.
    pub fn begin_sync(
        &mut self,
        call: u32,
        id: ObjectId,
        sync: WindowSync,
        target: Option<Peer>,
        operations: &mut Operations,
    ) -> Option<BegunSync> {
        let (epochs, is_meant) =
            (self.open.get_mut(&id)?, |peer: Peer| target.is_none_or(|only| only == peer));
        let own = (epochs.number, engine().me().0);
        if matches!(sync, WindowSync::Unlock | WindowSync::Flush | WindowSync::FlushLocal) {
            let is_local = sync == WindowSync::FlushLocal;
            for &peer in epochs.targets.iter().filter(|&&peer| is_meant(peer)) {
                self.logs.remove(peer, |it| {
                    (it.window, it.origin) == own
                        && it.epoch != EXPOSURE
                        && (!is_local || it.effect.fetches())
                });
            }
            epochs.targets.retain(|&peer| is_local || !is_meant(peer));
        }
        if !matches!(sync, WindowSync::Start | WindowSync::Lock | WindowSync::EndExposure) {
            let over = epochs.pending.extract_if(.., |pending| is_meant(pending.0));
            over.for_each(|(.., active)| operations.complete(active, call));
        }
        Some(BegunSync(sync, id, own.0))
    }

    pub fn end_sync(&mut self, BegunSync(sync, id, number): BegunSync) {
        let me = engine().me();
        match (sync, self.open.get_mut(&id)) {
            (WindowSync::Free, _) => {
                // Another thread may have been given the window's id by now.
                self.open.retain(|_, epochs| epochs.number != number);
                self.logs.remove(me, |it| it.window == number);
            }
            // Others may compare their accesses with this rank's until they are in the fence too.
            (WindowSync::Fence, Some(epochs)) => {
                epochs.fences += 1;
                for peer in epochs.targets.drain() {
                    self.logs
                        .remove(peer, |it| (it.window, it.origin) == (number, me.0) && it.epoch != EXPOSURE);
                }
            }
            (WindowSync::Start | WindowSync::Complete, Some(epochs)) => {
                epochs.started = sync == WindowSync::Start
            }
            (WindowSync::EndExposure, _) => {
                self.logs.remove(me, |it| (it.window, it.epoch) == (number, EXPOSURE))
            }
            (WindowSync::Lock, Some(epochs)) => epochs.locks += 1,
            (WindowSync::Unlock, Some(epochs)) => epochs.locks = epochs.locks.saturating_sub(1),
            _ => {}
        }
    }

    /// The request of an operation is complete: its buffers are free, and one that fetches is over.
    pub fn complete_request(&mut self, id: ObjectId, request: u64, call: u32, operations: &mut Operations) {
        let Some(epochs) = self.open.get_mut(&id) else { return };
        let pending = epochs.pending.iter().position(|pending| pending.1 == request);
        let pending = pending.map(|at| epochs.pending.swap_remove(at));
        let name = (epochs.number, engine().me().0, request);
        for &peer in epochs.targets.iter().filter(|&&peer| pending.as_ref().is_none_or(|it| it.0 == peer)) {
            self.logs.remove(peer, |it| (it.window, it.origin, it.request) == name);
        }
        pending.into_iter().for_each(|(.., active)| operations.complete(active, call));
    }
}
