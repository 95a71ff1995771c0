//! `--check`: finds errors that happen to work. `docs/checking.md` has the rules.
//!
//! The checker sees each call begin and end, and as the engine's inspector it sees messages match. The engine
//! calls it under a lane's lock, so nothing that takes such a lock may be done with the [`State`] in hand.

mod action;
mod activity;
mod agreement;
mod collectives;
mod holds;
mod leaks;
mod ledger;
mod memory;
mod messages;
mod report;
mod requests;
mod site;
mod windows;

use std::mem::take;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use self::action::{Action, Form, Meaning};
use self::activity::{Activity, Plan};
use self::collectives::{Counts, Pattern, Role};
use self::leaks::Object;
use self::memory::Items;
use self::report::Reporter;
use self::requests::{Record, Watched};
use self::site::Site;
use super::c::{MPI_COMM_NULL, MPI_Request, MPI_SUCCESS, MPI_Win};
use super::observe::{Call, SIGNATURES};
use super::{comm, datatype, envelope};
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::job::control::codec;
use crate::p2p::piggyback::{self, Inspector, Notes, Piggyback};
use crate::runtime;
use crate::runtime::{Context, Envelope, Status};

/// At its end a rank takes in what has come for so many rounds at most: others may be in a later session.
const LAST_ROUNDS: usize = 1 << 16;

pub struct Checker {
    /// By the calls' numbers, less one.
    meanings: Vec<Meaning>,
    state: Mutex<State>,
}

struct State {
    reporter: Reporter,
    /// Notes to send once the state has been let go.
    outbox: Notes,
    claims: memory::Claims,
    messages: messages::Messages,
    holds: holds::Holds,
    requests: requests::Requests,
    agreement: agreement::Agreement,
    counts: FxHashMap<Context, Counts>,
    windows: windows::Windows,
    /// Where each datatype and communicator was made.
    objects: FxHashMap<(Object, i32), Site>,
    /// Whether MPI ends with all ranks waiting for each other, so that nothing is still on its way.
    ends_together: bool,
}

/// What the checker keeps from a call's beginning to its end.
pub struct Memo(Kept);

enum Kept {
    Nothing,
    /// A persistent one has no activity yet.
    Operation(Box<(Plan, Option<Activity>)>),
    Requests(Vec<Watched>),
    /// A handle, where it was made, and a communicator's context.
    Freed(i32, Option<Site>, Option<Context>),
    Window(MPI_Win, u64),
}

impl Checker {
    pub fn start() -> &'static Self {
        let (outbox, claims, messages, holds, requests, agreement, counts, windows, objects) =
            Default::default();
        let (reporter, ends_together) = (Reporter::new(), false);
        let state = State {
            reporter,
            outbox,
            claims,
            messages,
            holds,
            requests,
            agreement,
            counts,
            windows,
            objects,
            ends_together,
        };
        let meanings = SIGNATURES.iter().map(Meaning::of).collect();
        let checker = Box::leak(Box::new(Self { meanings, state: Mutex::new(state) }));
        ledger::Ledger::publish();
        piggyback::inspect(checker);
        checker
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does some work on the state, and gives the notes that came of it too.
    fn with_notes<T>(&self, work: impl FnOnce(&mut State) -> T) -> (T, Notes) {
        let mut state = self.state();
        (work(&mut state), take(&mut state.outbox))
    }

    /// Whether it has anything to do with a function. Loops may call the others, such as `MPI_Type_size`, very often.
    pub fn heeds(&self, number: u32) -> bool {
        let Meaning { action, form, makes } = &self.meanings[number as usize - 1];
        !matches!((action, form, makes), (Action::Nothing, Form::Blocking, None))
    }

    pub fn begin(&self, call: &Call) -> Memo {
        Memo(self.prepare(call).unwrap_or(Kept::Nothing))
    }

    /// `None` if there is nothing to keep, as when the arguments are bad.
    fn prepare(&self, call: &Call) -> Option<Kept> {
        let Meaning { action, form, .. } = self.meanings[call.number as usize - 1];
        let operation = |plan: Plan| {
            let activity = (form != Form::Persistent).then(|| self.state().activate(&plan));
            Kept::Operation(Box::new((plan, activity)))
        };
        match action {
            Action::Message { standard } => return messages::plan(call, standard).map(operation),
            Action::Collective(pattern) => return self.enter_collective(call, pattern, form).map(operation),
            Action::Start => return Some(Kept::Requests(self.state().start(call))),
            Action::Complete(_) => return Some(Kept::Requests(self.state().requests.watch(call))),
            Action::Ready => self.state().ready(call)?,
            Action::Cancel => self.state().cancel(call),
            Action::FreeRequest => self.state().free_request(call),
            // Once it is freed, another thread may be given the same handle.
            Action::Free(object) => {
                let handle = call.int("comm").or(call.int("datatype"))?;
                let context = call.int("comm").and_then(comm::find).map(|comm| comm.context());
                return Some(Kept::Freed(handle, self.state().objects.remove(&(object, handle)), context));
            }
            Action::Turn(turn) => {
                let (mut state, handle) = (self.state(), call.int("win")?);
                state.before_turn(call, turn);
                return Some(Kept::Window(handle, state.window_id(handle)?));
            }
            Action::Finalize => self.state().ends_together = true,
            Action::Nothing | Action::Partitioned | Action::OpenWindow | Action::Access(_) => {}
        }
        None
    }

    /// A blocking call goes on only when its arguments have been compared, since a mismatch may end the job.
    fn enter_collective(&self, call: &Call, pattern: Pattern, form: Form) -> Option<Plan> {
        let comm = comm::find(call.int("comm")?)?;
        let (role, site) = (Role::of(call, pattern, comm)?, Site::of(call));
        let ((plan, ticket), notes) =
            self.with_notes(|state| state.declare(role, pattern, comm, site, form == Form::Blocking));
        piggyback::send_notes(notes);
        ticket.into_iter().for_each(|ticket| self.hold(ticket));
        Some(plan)
    }

    pub fn end(&self, call: &Call, Memo(kept): Memo, code: i32) {
        let Meaning { action, form, makes } = self.meanings[call.number as usize - 1];
        let succeeded = code == MPI_SUCCESS;
        let mut record = None;
        match (kept, action) {
            (Kept::Operation(operation), _) => record = self.end_operation(*operation, form, succeeded),
            (Kept::Requests(watched), Action::Complete(completion)) => {
                self.conclude(call, watched, completion, succeeded);
            }
            (Kept::Requests(watched), _) => {
                let mut state = self.state();
                state.messages.end_call();
                state.started(&watched, succeeded);
            }
            (Kept::Freed(handle, site, _), Action::Free(object)) if !succeeded => {
                self.state().objects.extend(site.map(|site| ((object, handle), site)));
            }
            (Kept::Freed(.., Some(context)), _) => {
                let mut state = self.state();
                state.counts.remove(&context);
                state.messages.note_freed(context);
            }
            _ if !succeeded => {}
            (Kept::Window(handle, id), Action::Turn(turn)) => {
                _ = self.state().after_turn(call, turn, handle, id)
            }
            // A call that has run must count, even if the checker could not read it.
            (_, Action::Collective(_)) => {
                _ = call.int("comm").and_then(comm::find).map(|comm| self.state().count_collective(comm));
            }
            (_, Action::Partitioned) => record = self.partitioned(call),
            (_, Action::OpenWindow) => _ = self.state().open_window(call),
            _ => {}
        }
        if succeeded {
            self.register(call, action, form, record);
            makes.and_then(|(object, name)| self.register_object(call, object, name));
        }
    }

    /// Gives the record for its request, if it has one.
    fn end_operation(
        &self,
        (plan, activity): (Plan, Option<Activity>),
        form: Form,
        succeeded: bool,
    ) -> Option<Record> {
        let site = plan.site;
        let Some(mut activity) = activity else {
            return Some(Record { site, plan: Some(plan), ..Record::default() });
        };
        if plan.send.is_some() {
            self.state().messages.end_call();
        }
        if succeeded && form == Form::Nonblocking {
            activity.seal();
            return Some(Record { site, activity: Some(activity), ..Record::default() });
        }
        let ticket = activity.ticket.take_if(|_| succeeded);
        self.state().abandon(activity);
        ticket.into_iter().for_each(|ticket| self.hold(ticket));
        None
    }

    /// Its buffer is not claimed, since the program may use the partitions that are not on their way.
    fn partitioned(&self, call: &Call) -> Option<Record> {
        let (comm, site, partitions) =
            (comm::find(call.int("comm")?)?, Site::of(call), call.word("partitions")?);
        let items = Items::new(
            call.word("buf")?,
            partitions.checked_mul(call.word("count")?)?,
            call.int("datatype")?,
        )?;
        let (sends, tag) = (call.int("dest").is_some(), call.int("tag")?);
        let partner = envelope::dest(call.int("dest").or(call.int("source"))?, comm, "").ok()?;
        if let Some(partner) = partner {
            let declare = |state: &mut State| {
                state.declare_partitioned(comm, partner, tag, site, items.digest(), sends)
            };
            piggyback::send_notes(self.with_notes(declare).1);
        }
        let partitions = (sends && partner.is_some()).then_some((items, partitions as usize));
        Some(Record { site, plan: Some(Plan { site, ..Plan::default() }), partitions, ..Record::default() })
    }

    /// Notes the request and the one-sided access that a call has made, if any.
    fn register(&self, call: &Call, action: Action, form: Form, record: Option<Record>) {
        let operation = if let Action::Access(operation) = action { Some(operation) } else { None };
        if form == Form::Blocking && operation.is_none() {
            return;
        }
        let record = record.unwrap_or_else(|| Record {
            site: Site::of(call),
            window: operation.and(call.int("win")),
            ..Record::default()
        });
        let (site, handle) = (record.site, (form != Form::Blocking).then(|| requests::new_handle(call)));
        let mut state = self.state();
        let request = handle.map_or(0, |handle| state.requests.add(handle, record));
        operation.and_then(|operation| state.access(call, operation, site, request));
    }

    fn register_object(&self, call: &Call, object: Object, name: &str) -> Option<()> {
        let handle = call.int(name).filter(|&handle| match object {
            Object::Datatype => datatype::check_freeable(handle, name).is_ok(),
            _ => handle != MPI_COMM_NULL,
        })?;
        let site = Site::of(call);
        self.state().objects.insert((object, handle), site);
        Some(())
    }

    pub fn replace_request(&self, old: MPI_Request, new: MPI_Request) {
        self.state().requests.replace(old, new);
    }

    /// Reports what is left as MPI ends.
    pub fn finish(&self) {
        (0..LAST_ROUNDS).take_while(|_| runtime::progress()).for_each(drop);
        piggyback::for_each_unreceived(|from, label, message| self.state().unreceived(from, label, message));
        let state = &mut *self.state();
        state.holds.finish(!take(&mut state.ends_together), &mut state.reporter);
        state.report_leaks();
    }
}

impl Inspector for Checker {
    fn label(&self, to: Peer, envelope: Envelope) -> Option<Piggyback> {
        self.state().messages.label(to, envelope)
    }

    fn matched(&self, from: Peer, label: &Piggyback, message: Status, into: &Buffer<'_>) -> Notes {
        self.with_notes(|state| state.matched(from, label, message, into)).1
    }

    fn noted(&self, from: Peer, note: &[u8]) -> Notes {
        self.with_notes(|state| codec::decode(note).map(|note| state.noted(from, note))).1
    }
}
