//! One-sided operations: their bytes at the target go into its [`Ledger`], and those at the origin are claimed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::State;
use super::activity::{Activity, Plan};
use super::ledger::{Access, Effect, Ledger};
use super::memory::{self, Items, Use};
use super::report::Actor;
use super::requests::Serial;
use super::site::Site;
use crate::abi::c::MPI_Win;
use crate::abi::datatype::Given;
use crate::abi::observe::Call;
use crate::abi::{comm, op, window};
use crate::base::{Peer, Rank};
use crate::datatype::{Named, Op};
use crate::job::control::finding::FindingKind;
use crate::runtime::engine;

/// The origin's buffers are watched for so many operations of a window at once.
const PENDING: usize = 4096;

/// The epochs that are no fence's. An exposure's accesses stay in the ledger until the target ends it.
const PASSIVE: u64 = 0;
const EXPOSURE: u64 = 1;
const FIRST_FENCE: u64 = 2;

/// What a call does to a window's epochs.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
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

#[derive(Default)]
struct Epochs {
    /// The same on all its ranks.
    id: u64,
    fences: u64,
    started: bool,
    locks: usize,
    /// Operations that are not complete here: the target, the request or zero, and the buffers.
    pending: Vec<(Peer, Serial, Activity)>,
    /// The targets whose ledgers have accesses for this rank to strike out.
    touched: FxHashSet<Peer>,
}

#[derive(Default)]
pub struct Windows {
    open: FxHashMap<MPI_Win, Epochs>,
    ledgers: FxHashMap<Peer, Option<Ledger>>,
}

fn ledger(ledgers: &mut FxHashMap<Peer, Option<Ledger>>, peer: Peer) -> Option<&Ledger> {
    ledgers.entry(peer).or_insert_with(|| Ledger::of(peer)).as_ref()
}

/// The process and the displacement unit of a window's rank, unless that is `MPI_PROC_NULL`.
fn target(handle: MPI_Win, rank: i32) -> Option<(Peer, Rank, usize)> {
    let window = &window::lookup(handle, "").ok()?.window;
    let rank = window.rank_at(rank as usize)?;
    Some((window.group().peer(rank), rank, window.shape(rank).1))
}

fn words(effect: Effect) -> String {
    let basis = Named::ALL[usize::from(effect.basis)].name();
    match effect.operation {
        Effect::PUT => "writes it".into(),
        Effect::GET => "reads it".into(),
        Effect::SWAP => format!("swaps it, as {basis}"),
        at => format!("applies {} to it, as {basis}", Op::ALL[usize::from(at)].name()),
    }
}

/// What an operation does with the origin's memory.
fn uses(call: &Call, operation: u8) -> Vec<Use> {
    let buffer = |[base, count, datatype]: [&str; 3], writes| {
        let datatype = call.int(datatype).or(call.int("datatype"))?;
        Some(Use { items: Items::new(call.word(base)?, call.word(count).unwrap_or(1), datatype)?, writes })
    };
    let origin = ["origin_addr", "origin_count", "origin_datatype"];
    let origin = (operation != Op::NoOp as u8).then(|| buffer(origin, operation == Effect::GET)).flatten();
    let result = buffer(["result_addr", "result_count", "result_datatype"], true);
    // The standard lets the value to compare with be where the result goes.
    let compared = buffer(["compare_addr", "", ""], false)
        .filter(|_| call.word("compare_addr") != call.word("result_addr"));
    [origin, compared, result].into_iter().flatten().collect()
}

impl State {
    pub fn open_window(&mut self, call: &Call) -> Option<()> {
        let comm = comm::find(call.int("comm")?)?;
        let made = &mut self.counts.entry(comm.context()).or_default().windows;
        *made += 1;
        let id = bytemuck::cast(comm.context().derive(*made));
        self.windows.open.insert(call.int("win")?, Epochs { id, ..Epochs::default() });
        Some(())
    }

    /// Follows an operation that has been issued. `operation` is a constant of [`Effect`], unless the call has one.
    pub fn access(&mut self, call: &Call, operation: u8, site: Site, request: Serial) -> Option<()> {
        let handle = call.int("win")?;
        let (peer, rank, unit) = target(handle, call.int("target_rank")?)?;
        let operation = call.int("op").and_then(op::predefined).map_or(operation, |op| op as u8);
        let count = call.word("target_count").unwrap_or(1) as usize;
        let datatype = call.int("target_datatype").or(call.int("datatype"))?.of(count).ok()?;
        datatype.size_of(count).ok().filter(|&bytes| bytes > 0)?;

        let has_room = self.windows.open.get(&handle)?.pending.len() < PENDING;
        let mut activity = self.activate(&Plan { site, uses: uses(call, operation), ..Plan::default() });
        if has_room {
            activity.seal();
            self.windows.open.get_mut(&handle)?.pending.push((peer, request, activity));
        } else {
            self.abandon(activity);
        }

        let epochs = self.windows.open.get_mut(&handle)?;
        let epoch = match epochs {
            Epochs { started: true, .. } => EXPOSURE,
            Epochs { locks: 1.., .. } => PASSIVE,
            _ => FIRST_FENCE + epochs.fences,
        };
        let effect = Effect {
            operation,
            basis: datatype.element_type().map_or(0, |basis| basis.0 as u8),
            fetches: (operation == Effect::GET || call.word("result_addr").is_some()).into(),
        };
        let request = if effect.fetches != 0 { request } else { 0 };
        let access = Access { window: epochs.id, epoch, request, site, origin: engine().me().0, effect };
        let runs = memory::runs((call.word("target_disp")? as usize).wrapping_mul(unit), count, datatype);
        let ledger = ledger(&mut self.windows.ledgers, peer)?;
        epochs.touched.insert(peer);
        let (other, byte) = ledger.enter(access, &runs)?;
        self.reporter.report(
            FindingKind::Conflict,
            [Actor(Peer(other.origin), other.site), Actor::here(site)],
            || (format!(", at byte {byte} of the window's rank {rank}"), [other.effect, effect].map(words)),
        );
        Some(())
    }

    /// Ends what a call is about to complete, before any other rank can know of that.
    pub fn before_turn(&mut self, call: &Call, turn: Turn) -> Option<()> {
        if matches!(turn, Turn::Start | Turn::Lock | Turn::EndExposure) {
            return None;
        }
        let handle = call.int("win")?;
        let only = match call.int("rank") {
            Some(rank) => Some(target(handle, rank)?.0),
            None => None,
        };
        let is_meant = |peer: Peer| only.is_none_or(|only| only == peer);
        let epochs = self.windows.open.get_mut(&handle)?;
        let (id, me) = (epochs.id, engine().me().0);
        if matches!(turn, Turn::Unlock | Turn::Flush | Turn::FlushLocal) {
            epochs.touched.retain(|&peer| {
                if let Some(ledger) =
                    is_meant(peer).then(|| ledger(&mut self.windows.ledgers, peer)).flatten()
                {
                    ledger.strike(|it| {
                        (it.window, it.origin) == (id, me)
                            && it.epoch != EXPOSURE
                            && (turn != Turn::FlushLocal || it.effect.fetches != 0)
                    });
                }
                !is_meant(peer) || turn == Turn::FlushLocal
            });
        }
        let over: Vec<_> = epochs.pending.extract_if(.., |pending| is_meant(pending.0)).collect();
        over.into_iter().for_each(|(.., activity)| self.complete(activity, call));
        Some(())
    }

    /// Follows a call that has succeeded. `id` is what [`Self::window_id`] gave before it.
    pub fn after_turn(&mut self, call: &Call, turn: Turn, handle: MPI_Win, id: u64) -> Option<()> {
        let Windows { open, ledgers } = &mut self.windows;
        let me = engine().me();
        if turn == Turn::Free {
            // Another thread may have been given the handle by now.
            open.retain(|_, epochs| epochs.id != id);
            ledger(ledgers, me)?.strike(|it| it.window == id);
            return None;
        }
        let epochs = open.get_mut(&handle)?;
        let is_real = || call.int("rank").is_none_or(|rank| target(handle, rank).is_some());
        match turn {
            // Others may compare their accesses with this rank's until they are in the fence too.
            Turn::Fence => {
                epochs.fences += 1;
                for peer in epochs.touched.drain() {
                    ledger(ledgers, peer)?
                        .strike(|it| (it.window, it.origin) == (id, me.0) && it.epoch != EXPOSURE);
                }
            }
            Turn::Start | Turn::Complete => epochs.started = turn == Turn::Start,
            Turn::EndExposure if call.int("flag") != Some(0) => {
                ledger(ledgers, me)?.strike(|it| (it.window, it.epoch) == (id, EXPOSURE));
            }
            Turn::Lock if is_real() => epochs.locks += 1,
            Turn::Unlock if is_real() => epochs.locks = epochs.locks.saturating_sub(1),
            _ => {}
        }
        Some(())
    }

    pub fn window_id(&self, handle: MPI_Win) -> Option<u64> {
        self.windows.open.get(&handle).map(|epochs| epochs.id)
    }

    /// The request of an operation is complete: its buffers are free, and one that fetches is over.
    pub fn complete_access(&mut self, handle: MPI_Win, request: Serial, by: &Call) {
        let Windows { open, ledgers } = &mut self.windows;
        let Some(epochs) = open.get_mut(&handle) else { return };
        let pending = epochs.pending.iter().position(|pending| pending.1 == request);
        let pending = pending.map(|at| epochs.pending.swap_remove(at));
        let name = (epochs.id, engine().me().0, request);
        for &peer in epochs.touched.iter().filter(|&&peer| pending.as_ref().is_none_or(|it| it.0 == peer)) {
            ledger(ledgers, peer)
                .inspect(|ledger| ledger.strike(|it| (it.window, it.origin, it.request) == name));
        }
        pending.into_iter().for_each(|(.., activity)| self.complete(activity, by));
    }
}
