//! What an interface tells the checker.
//!
//! The engine calls the checker under a lane's lock, so nothing that takes such a lock may be done with the
//! [`CheckState`] in hand.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use super::access_log::AccessLog;
use super::buffers::Items;
use super::collectives::{CallCounts, CallPart, CollectiveArguments, CollectiveKind};
use super::comparison::{Comparisons, SendQueue};
use super::holds::HoldId;
use super::messages::OutgoingMessage;
use super::operations::{ActiveOperation, ObjectId, OperationSpec, Operations};
use super::prelude::*;
use super::report::{FindComm, Reporter};
use super::requests::{ObjectKind, RequestInfo, RequestList, RequestProgress, WatchedRequest};
use super::windows::{BegunSync, RmaCall, WindowSync, Windows};
use crate::base::lock::lock;
use crate::p2p::piggyback;
use crate::runtime;
use crate::transport::{Am, Handler, SendAm, register};

/// At its end a rank takes in what has come for so many rounds at most: others may be in a later session.
const LAST_ROUNDS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum CallForm {
    Blocking,
    Nonblocking,
    Persistent,
}

pub struct Checker(Mutex<CheckState>);

#[derive(Default)]
struct CheckState {
    operations: Operations,
    requests: RequestList,
    windows: Windows,
    counts: CallCounts,
    comparisons: Comparisons,
    queue: SendQueue,
    /// Where each datatype and communicator was made.
    objects: FxHashMap<(ObjectKind, ObjectId), CallSite>,
    /// Whether MPI ends with all ranks waiting for each other, so that nothing is still on its way.
    ends_together: bool,
}

/// A message or a collective between the beginning and the end of its call. A persistent one is not active yet.
pub struct BegunOperation(Box<(OperationSpec, Option<ActiveOperation>)>);

static CHECKER: OnceLock<Checker> = OnceLock::new();

impl Checker {
    pub fn start(find_comm: FindComm) -> &'static Self {
        let mut state = CheckState::default();
        state.operations.reporter = Reporter::new(find_comm);
        let checker = CHECKER.get_or_init(|| Self(Mutex::new(state)));
        AccessLog::publish();
        register(Am::Piggyback, Handler::Packet(on_match));
        register(Am::Check, Handler::Packet(on_message));
        piggyback::enable();
        checker
    }

    fn state(&self) -> MutexGuard<'_, CheckState> {
        lock(&self.0)
    }

    /// Does some work on the state, and gives what that has for other checkers too.
    fn with_queue<T>(&self, work: impl FnOnce(&mut CheckState) -> T) -> (T, SendQueue) {
        let mut state = self.state();
        (work(&mut state), take(&mut state.queue))
    }

    /// Waits for the partner's answer, for the launcher's release, or until the time is up.
    fn hold(&self, id: HoldId) {
        let probe = &engine().control.probe;
        let (began, before) = (Instant::now(), probe.last_release());
        runtime::wait(|| {
            let release = Some(probe.last_release()).filter(|&release| release != before);
            let hold = self.state().operations.holds.poll(id, release, began);
            hold.inspect(|hold| runtime::awaiting(|| hold.awaited())).is_none()
        });
    }

    fn begin(&self, spec: OperationSpec, form: CallForm) -> BegunOperation {
        let active = (form != CallForm::Persistent).then(|| self.state().operations.start(&spec));
        BegunOperation(Box::new((spec, active)))
    }

    /// Begins a call that sends, receives or does both.
    pub fn begin_message(
        &self,
        site: CallSite,
        form: CallForm,
        send: Option<OutgoingMessage>,
        receive: Option<Items>,
    ) -> BegunOperation {
        self.begin(OperationSpec::of_message(site, send, receive), form)
    }

    /// Begins a collective, unless it will fail. A blocking one goes on only when its arguments have been compared,
    /// since a mismatch may end the job.
    pub fn begin_collective(
        &self,
        site: CallSite,
        form: CallForm,
        comm: &Comm,
        kind: CollectiveKind,
        arguments: &dyn CollectiveArguments,
    ) -> Option<BegunOperation> {
        let own = CallPart::of(kind, comm, arguments)?;
        let (hold, queue) = self.with_queue(|CheckState { operations, counts, queue, .. }| {
            let holds = (form == CallForm::Blocking).then_some(&mut operations.holds);
            counts.declare(&own, comm, site, holds, queue)
        });
        queue.flush();
        hold.into_iter().for_each(|hold| self.hold(hold));
        Some(self.begin(OperationSpec { site, buffers: own.buffers, ..OperationSpec::default() }, form))
    }

    /// Counts a collective that has run although it was not begun here.
    pub fn count_collective(&self, comm: &Comm) {
        self.state().counts.next_collective(comm);
    }

    /// Ends the call that began an operation. `request` is the one that it has made, if any.
    pub fn end_operation(&self, begun: BegunOperation, succeeded: bool, request: Option<ObjectId>) {
        let ((spec, active), mut state) = (*begun.0, self.state());
        let mut info = RequestInfo { site: spec.site, ..RequestInfo::default() };
        if active.is_some() && spec.send.is_some() {
            piggyback::clear();
        }
        match (active, request) {
            (None, _) => info.persistent = Some(spec),
            (Some(mut active), Some(_)) => {
                active.take_checksums();
                info.active = Some(active);
            }
            (Some(mut active), None) => {
                let hold = active.hold.take_if(|_| succeeded);
                state.operations.abandon(active);
                drop(state);
                return hold.into_iter().for_each(|hold| self.hold(hold));
            }
        }
        request.map(|request| state.requests.add(request, info));
    }

    /// Follows a call that has made a request, of which only its completion is checked.
    pub fn add_request(&self, site: CallSite, request: ObjectId) {
        self.state().requests.add(request, RequestInfo { site, ..RequestInfo::default() });
    }

    /// Follows a call that has made a partitioned request, with a partner and a tag unless that is `MPI_PROC_NULL`.
    /// A send has the number of its `partitions`.
    ///
    /// Its buffer is not marked as in use, since the program may use the partitions that are not on their way.
    pub fn add_partitioned(
        &self,
        site: CallSite,
        request: ObjectId,
        partner: Option<(&Comm, Rank, i32)>,
        items: Items,
        partitions: Option<usize>,
    ) {
        let ((), queue) = self.with_queue(|CheckState { counts, queue, requests, .. }| {
            partner.inspect(|&to| {
                counts.declare_partitioned(to, site, items.digest(), partitions.is_some(), queue)
            });
            let persistent = Some(OperationSpec { site, ..OperationSpec::default() });
            let partitions = partner.and(partitions).map(|partitions| (items, partitions));
            requests.add(request, RequestInfo { site, persistent, partitions, ..RequestInfo::default() });
        });
        queue.flush();
    }

    /// Precedes a call that marks partitions as ready.
    pub fn ready(&self, request: ObjectId, partitions: &[RangeInclusive<usize>]) {
        self.state().requests.ready(request, partitions);
    }

    /// The program gets another number for a request than the call that made it gave.
    pub fn replace_request(&self, old: ObjectId, new: ObjectId) {
        self.state().requests.replace(old, new);
    }

    /// Precedes a call that starts persistent requests, and gives those that it starts.
    pub fn begin_start(&self, ids: &[ObjectId]) -> Vec<WatchedRequest> {
        let CheckState { requests, operations, .. } = &mut *self.state();
        requests.start(ids, operations)
    }

    pub fn end_start(&self, watched: &[WatchedRequest], succeeded: bool) {
        let CheckState { requests, operations, .. } = &mut *self.state();
        piggyback::clear();
        requests.started(watched, succeeded, operations);
    }

    /// Precedes a call that may complete some of its requests.
    pub fn begin_completion(&self, ids: &[ObjectId]) -> Vec<WatchedRequest> {
        self.state().requests.watch(ids)
    }

    /// Follows that call, whose number is `call`. With `waited_for_all` it may as well wait for the receivers too.
    ///
    /// `progress` gets a request's index among the call's, and its number. It may look into the engine.
    pub fn end_completion(
        &self,
        call: u32,
        watched: Vec<WatchedRequest>,
        waited_for_all: bool,
        progress: &dyn Fn(usize, ObjectId) -> RequestProgress,
    ) {
        let watched = Vec::from_iter(watched.into_iter().map(|it| (it, progress(it.index, it.id))));
        let (mut state, mut holds) = (self.state(), Vec::new());
        let CheckState { requests, operations, windows, .. } = &mut *state;
        for (watched, progress) in watched.into_iter().filter(|it| it.1 != RequestProgress::Pending) {
            let (active, window) = requests.complete(watched, progress == RequestProgress::Freed);
            if let Some(mut active) = active {
                holds.extend(active.hold.take_if(|_| waited_for_all));
                operations.complete(active, call);
            }
            window.inspect(|&window| windows.complete_request(window, watched.serial, call, operations));
        }
        drop(state);
        holds.into_iter().for_each(|hold| self.hold(hold));
    }

    /// Precedes an attempt to cancel a request. A send must then not wait for its receiver.
    pub fn cancel(&self, request: ObjectId) {
        let CheckState { requests, operations, .. } = &mut *self.state();
        requests.take_hold(request).into_iter().for_each(|hold| operations.holds.discard(hold));
    }

    /// Precedes a call that frees a request. From then on only the program knows when its operation is over.
    pub fn free_request(&self, request: ObjectId) {
        let CheckState { requests, operations, .. } = &mut *self.state();
        let active = requests.watch(&[request]).pop().and_then(|watched| requests.complete(watched, true).0);
        active.into_iter().for_each(|active| operations.abandon(active));
    }

    /// Follows a call that has made a datatype or a communicator, or has failed to free one.
    pub fn add_object(&self, kind: ObjectKind, id: ObjectId, site: CallSite) {
        self.state().objects.insert((kind, id), site);
    }

    /// Precedes a call that frees one, since another thread may be given the same number at once. Gives where it
    /// was made.
    pub fn remove_object(&self, kind: ObjectKind, id: ObjectId) -> Option<CallSite> {
        self.state().objects.remove(&(kind, id))
    }

    /// Follows a call that has freed a communicator.
    pub fn comm_freed(&self, context: Context) {
        let mut state = self.state();
        state.counts.forget(context);
        state.operations.messages.comm_freed(context);
    }

    /// Follows a call that has made a window.
    pub fn add_window(&self, window: ObjectId, comm: &Comm) {
        let CheckState { windows, counts, .. } = &mut *self.state();
        windows.add(window, counts.next_window(comm));
    }

    /// Follows a one-sided call that has succeeded.
    pub fn access(&self, site: CallSite, call: RmaCall<'_>, request: Option<ObjectId>) {
        let CheckState { requests, operations, windows, .. } = &mut *self.state();
        let info = RequestInfo { site, window: Some(call.id), ..RequestInfo::default() };
        let request = request.map_or(0, |request| requests.add(request, info));
        windows.access(site, call, request, operations);
    }

    /// Precedes the call with the number `call`, which synchronizes a window with one `target` or with all.
    pub fn begin_sync(
        &self,
        call: u32,
        window: ObjectId,
        sync: WindowSync,
        target: Option<Peer>,
    ) -> Option<BegunSync> {
        let CheckState { operations, windows, .. } = &mut *self.state();
        windows.begin_sync(call, window, sync, target, operations)
    }

    /// Follows that call, if it has done its work.
    pub fn end_sync(&self, begun: BegunSync) {
        self.state().windows.end_sync(begun);
    }

    /// Precedes an end of MPI in which all ranks wait for each other.
    pub fn begin_finalize(&self) {
        self.state().ends_together = true;
    }

    /// Reports what is left as MPI ends.
    pub fn finish(&self) {
        (0..LAST_ROUNDS).take_while(|_| runtime::progress()).for_each(drop);
        piggyback::for_each_unreceived(|from, piggyback, message| {
            let Operations { messages, reporter, .. } = &mut self.state().operations;
            messages.unreceived(from, piggyback, message, reporter);
        });
        let CheckState { operations, requests, objects, ends_together, .. } = &mut *self.state();
        operations.holds.finish(!take(ends_together), &mut operations.reporter);
        let objects = take(objects).into_iter().map(|((kind, _), site)| (kind, site));
        let mut leaks = BTreeMap::<_, usize>::new();
        objects.chain(requests.take_all(operations)).for_each(|leak| *leaks.entry(leak).or_default() += 1);
        for ((kind, site), count) in leaks {
            operations.reporter.report_own(FindingKind::Leak, site, kind.describe_leak(count), None);
        }
    }
}

/// Runs a handler's work on the state, and sends what comes of it.
fn serve(send_am: SendAm<'_>, work: impl FnOnce(&mut CheckState)) {
    let (_, queue) = CHECKER.get().expect("the checker has registered its handlers").with_queue(work);
    queue.0.into_iter().for_each(|(to, message)| send_am(to, Am::Check, &message));
}

fn on_match(from: Peer, payload: &[u8], send_am: SendAm<'_>) {
    serve(send_am, |CheckState { operations: Operations { messages, reporter, .. }, queue, .. }| {
        messages.matched(from, payload, reporter, queue);
    });
}

fn on_message(from: Peer, payload: &[u8], send_am: SendAm<'_>) {
    let Some(message) = codec::decode(payload) else { return };
    serve(send_am, |CheckState { operations, comparisons, queue, .. }| {
        comparisons.receive(from, message, &mut operations.holds, &mut operations.reporter, queue);
    });
}
