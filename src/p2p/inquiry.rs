//! Asks a peer whether it has left a collective, so that nobody waits forever for a rank that met an error.
//!
//! An operation is named by its context and its number there, and a rank ends those of a context in order. A peer
//! answers only once it has left, and its answer follows all messages that it has sent in that operation. Only a rank
//! that has waited long asks, and only its partner, so operations that go well pay nothing.
//!
//! Ranks that disagree on a size may choose different algorithms, and then wait for each other with no error. So a peer
//! that waits in the same step with another size answers too, which makes the asker fail.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::lanes::send_control;
pub use super::protocol::{CollectiveId, Step};
use crate::base::Peer;
use crate::base::lock::lock;
use crate::runtime::Context;
use crate::transport::{Am, Handler, SendAm, register};

/// The most contexts whose last failure is remembered, and the most in which one peer's inquiry is.
const REMEMBERED: usize = 1024;

/// Keeps the latest item of each of the latest contexts.
fn remember<T>(latest: &mut VecDeque<T>, item: T, context: impl Fn(&T) -> Context) {
    latest.retain(|known| context(known) != context(&item));
    latest.truncate(REMEMBERED - 1);
    latest.push_front(item);
}

struct Inquiries {
    failed: VecDeque<CollectiveId>,
    /// By peer, the inquiries that have had no answer.
    unanswered: BTreeMap<u32, VecDeque<Step>>,
    /// This rank's own, by their contexts.
    open: FxHashMap<Context, Vec<(Peer, Step, Arc<AtomicBool>)>>,
}

/// No lane is taken under this lock.
static INQUIRIES: Mutex<Inquiries> = Mutex::new(Inquiries {
    failed: VecDeque::new(),
    unanswered: BTreeMap::new(),
    open: FxHashMap::with_hasher(FxBuildHasher),
});

/// The question whether a peer has left an operation.
pub struct Inquiry(Arc<AtomicBool>, Context);

impl Drop for Inquiry {
    #[cold]
    fn drop(&mut self) {
        let open = &mut lock(&INQUIRIES).open;
        let others = open.remove(&self.1).into_iter().flatten().filter(|it| !Arc::ptr_eq(&it.2, &self.0));
        open.extend(Some((self.1, Vec::from_iter(others))).filter(|(_, others)| !others.is_empty()));
    }
}

impl Inquiry {
    #[cold]
    pub fn send(to: Peer, step: Step) -> Self {
        let (answered, context) = (Arc::default(), step.operation.context);
        lock(&INQUIRIES).open.entry(context).or_default().push((to, step, Arc::clone(&answered)));
        send_control(context, to, Am::Inquiry, bytemuck::bytes_of(&step));
        answer_each(|asked| asked.contradicts(step));
        Self(answered, context)
    }

    /// Whether waiting is in vain. If the peer has left, its messages of that operation have met the posted receives.
    pub fn is_answered(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Notes that this rank leaves an operation after an error, for those who have asked and those who will.
#[cold]
pub fn note_failure(operation: CollectiveId) {
    remember(&mut lock(&INQUIRIES).failed, operation, |failed| failed.context);
    answer(operation);
}

/// The peers whose inquiries have had no answer.
pub fn askers() -> Vec<Peer> {
    lock(&INQUIRIES).unanswered.keys().copied().map(Peer).collect()
}

/// Answers the inquiries about an operation that this rank has left, and about earlier ones. False if there are none.
#[cold]
pub fn answer(left: CollectiveId) -> bool {
    answer_each(|asked| left.covers(asked.operation))
}

fn answer_each(is_due: impl Fn(Step) -> bool) -> bool {
    let mut due = Vec::new();
    lock(&INQUIRIES).unanswered.retain(|&peer, asked| {
        let at = asked.iter().position(|&step| is_due(step));
        due.extend(at.and_then(|at| asked.remove(at)).map(|step| (Peer(peer), step.operation)));
        !asked.is_empty()
    });
    due.iter()
        .for_each(|(asker, left)| send_control(left.context, *asker, Am::Left, bytemuck::bytes_of(left)));
    !due.is_empty()
}

pub(super) fn register_handlers() {
    register(Am::Inquiry, Handler::Packet(on_inquiry));
    register(Am::Left, Handler::Packet(on_left));
}

fn on_inquiry(from: Peer, payload: &[u8], send_am: SendAm<'_>) {
    let (asked, mut inquiries): (Step, _) = (bytemuck::pod_read_unaligned(payload), lock(&INQUIRIES));
    let has_failed = inquiries.failed.iter().any(|failed| failed.covers(asked.operation));
    let open = inquiries.open.get(&asked.operation.context).map_or(&[][..], Vec::as_slice);
    if has_failed || open.iter().any(|(_, own, _)| own.contradicts(asked)) {
        drop(inquiries);
        send_am(from, Am::Left, bytemuck::bytes_of(&asked.operation));
    } else {
        remember(inquiries.unanswered.entry(from.0).or_default(), asked, |step| step.operation.context);
    }
}

fn on_left(from: Peer, payload: &[u8], _: SendAm<'_>) {
    let left: CollectiveId = bytemuck::pod_read_unaligned(payload);
    for (peer, asked, answered) in lock(&INQUIRIES).open.get(&left.context).into_iter().flatten() {
        if *peer == from && left == asked.operation {
            answered.store(true, Relaxed);
        }
    }
}
