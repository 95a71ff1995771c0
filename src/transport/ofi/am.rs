//! Requests that a far rank serves without its program's help, and their answers.
//!
//! The requests of one origin are served in the order in which it made them, one at a time in the target's process.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::frame::RecordHeader;
use super::network;
use crate::base::Peer;
use crate::base::copy::copy;
use crate::base::slab::{Id, NONE};
use crate::transport::handlers::{Am, Handler, ReplyTo, handler};

/// The longest request, and the longest answer.
pub const MAX_REQUEST: usize = 32 << 10;
/// The most bytes of answers that one peer owes. So much may wait in its memory.
const MOST_ASKED: usize = 1 << 20;

// The kinds of record that need no handler.
const PUT: u16 = Am::COUNT as u16;
const GET: u16 = PUT + 1;
const ANSWER: u16 = PUT + 2;

// TRANSITIONAL
pub type Service = Am;
// TRANSITIONAL
#[allow(non_upper_case_globals)]
impl Am {
    pub const Journals: Self = Self::CallLog;
}
// TRANSITIONAL
pub fn serve(am: Am, server: fn(ReplyTo, &[u8])) {
    crate::transport::register(am, Handler::Request(server));
}

/// When a request leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Before its call returns.
    Now,
    /// Together with those that follow: when their frame is full, with the next wait, test or [`flush`], or
    /// within a millisecond or two.
    Soon,
}

/// A count of answers that have yet to come. Clones share it. The rank's alarm rings after each answer.
#[derive(Clone, Default)]
pub struct Completion(Arc<AtomicUsize>);

impl Completion {
    /// Whether all have come, and are in their places.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

/// A request whose answer has yet to come.
pub struct PendingReply {
    /// The address of the room for that.
    into: usize,
    len: usize,
    tally: Completion,
}

impl PendingReply {
    fn new(into: *mut u8, len: usize, tally: &Completion) -> Self {
        assert!(len <= MAX_REQUEST);
        tally.0.fetch_add(1, Relaxed);
        Self { into: into.expose_provenance(), len, tally: tally.clone() }
    }

    fn cost(&self) -> usize {
        size_of::<RecordHeader>() + self.len
    }
}

impl ReplyTo {
    /// Answers the request, if it was an [`request_am`]. Any thread may, once. It never waits.
    pub fn reply(self, bytes: &[u8]) {
        assert!(bytes.len() <= MAX_REQUEST);
        // SAFETY: the place is as long as the bytes.
        self.answer_with(bytes.len(), |place| unsafe { copy(place, bytes.as_ptr(), bytes.len()) });
    }

    fn answer_with(self, len: usize, fill: impl FnOnce(*mut u8)) {
        if self.ticket != NONE {
            let mut turn = network().lock_links();
            fill(turn.write(self.peer, head(ANSWER, len, self.ticket, 0, 0)).as_mut_ptr());
            if !turn.serving {
                turn.push(self.peer);
                turn.finish();
            }
        }
    }
}

fn head(kind: u16, len: usize, ticket: Id, wanted: usize, address: usize) -> RecordHeader {
    RecordHeader {
        len: len as u32,
        lane: RecordHeader::CALL,
        kind,
        words: [(wanted as u64) << 32 | u64::from(ticket), address as u64],
    }
}

/// A request of `len` bytes, without them.
struct Call {
    to: Peer,
    kind: u16,
    pace: Pace,
    len: usize,
    address: usize,
}

impl Call {
    /// Waits for room, and has `fill` write the request. Meanwhile it serves other ranks' requests.
    fn make(self, question: Option<PendingReply>, fill: impl FnOnce(&mut [u8])) {
        let Self { to, kind, pace, len, address } = self;
        assert!(len <= MAX_REQUEST);
        let mut turn = network().wait_until(|wire| {
            let link = wire.link(to);
            let is_stuck = pace == Pace::Now && !link.window.is_open();
            link.awaited |= is_stuck;
            !is_stuck && (question.is_none() || link.asked < MOST_ASKED) && wire.has_room(to)
        });
        let (ticket, wanted) = question.map_or((NONE, 0), |question| {
            turn.link(to).asked += question.cost();
            let wanted = question.len;
            (turn.questions.insert(question), wanted)
        });
        fill(turn.write(to, head(kind, len, ticket, wanted, address)));
        match pace {
            Pace::Now => turn.send(to),
            Pace::Soon => turn.finish(),
        }
    }
}

fn request(to: Peer, service: Service, pace: Pace, [head, data]: [&[u8]; 2], question: Option<PendingReply>) {
    Call { to, kind: service as u16, pace, len: head.len() + data.len(), address: 0 }.make(
        question,
        |place| {
            let (front, back) = place.split_at_mut(head.len());
            front.copy_from_slice(head);
            back.copy_from_slice(data);
        },
    );
}

/// Makes a request of `head` and then `data`, which gets no answer. It waits while too much is on its way to that
/// peer, and meanwhile runs servers but neither lanes nor tasks.
pub fn send_am(to: Peer, service: Service, pace: Pace, head: &[u8], data: &[u8]) {
    request(to, service, pace, [head, data], None);
}

/// Like [`send_am`], for a request whose answer has at most `len` bytes.
///
/// # Safety
/// `len` bytes at `into` are the answer's to write until the tally is clear.
#[expect(clippy::too_many_arguments, reason = "those of `tell`, and where the answer goes")]
pub unsafe fn request_am(
    to: Peer,
    service: Service,
    pace: Pace,
    head: &[u8],
    data: &[u8],
    into: *mut u8,
    len: usize,
    tally: &Completion,
) {
    request(to, service, pace, [head, data], Some(PendingReply::new(into, len, tally)));
}

/// The parts of a transfer: where each starts, its length, and its pace.
fn parts(len: usize, pace: Pace) -> impl Iterator<Item = (usize, usize, Pace)> {
    (0..len).step_by(MAX_REQUEST).map(move |at| {
        (at, MAX_REQUEST.min(len - at), if len - at > MAX_REQUEST { Pace::Soon } else { pace })
    })
}

/// Writes to a far rank's memory. The source may be used again at once.
///
/// # Safety
/// `len` bytes at `from` can be read, and that rank has offered as many at `address` to be written.
pub unsafe fn put(to: Peer, pace: Pace, address: usize, from: *const u8, len: usize) {
    for (at, len, pace) in parts(len, pace) {
        // SAFETY: the caller's promise.
        let fill = |place: &mut [u8]| unsafe { copy(place.as_mut_ptr(), from.add(at), len) };
        Call { to, kind: PUT, pace, len, address: address + at }.make(None, fill);
    }
}

/// Starts to read a far rank's memory.
///
/// # Safety
/// That rank has offered `len` bytes at `address` to be read, and as many at `into` are this call's to write until
/// the tally is clear.
pub unsafe fn get(to: Peer, pace: Pace, address: usize, into: *mut u8, len: usize, tally: &Completion) {
    for (at, len, pace) in parts(len, pace) {
        let question = PendingReply::new(into.wrapping_add(at), len, tally);
        Call { to, kind: GET, pace, len: 0, address: address + at }.make(Some(question), |_| {});
    }
}

/// Asks for an answer that comes once all earlier requests to a peer have been served.
pub fn confirm(to: Peer, tally: &Completion) {
    let question = PendingReply::new(std::ptr::null_mut(), 0, tally);
    Call { to, kind: GET, pace: Pace::Now, len: 0, address: 0 }.make(Some(question), |_| {});
}

/// Sends all that is held back.
pub fn flush() {
    let mut turn = network().lock_links();
    turn.push_all();
    turn.finish();
}

/// Deals with a record that is a request or an answer.
pub(super) fn take(
    from: Peer,
    RecordHeader { kind, words: [word, address], .. }: RecordHeader,
    payload: &[u8],
) {
    let (caller, wanted) = (ReplyTo { peer: from, ticket: word as Id }, (word >> 32) as usize);
    let address = std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
    // SAFETY: the callers of `put`, `get` and `ask` have vouched for these ranges, and only the job's own frames
    // come here.
    unsafe {
        match kind {
            PUT => {
                // Whoever sees these bytes is to see those of earlier requests too.
                std::sync::atomic::fence(Release);
                copy(address, payload.as_ptr(), payload.len());
            }
            GET => caller.answer_with(wanted, |place| copy(place, address, wanted)),
            ANSWER => {
                let mut turn = network().lock_links();
                let question = turn.questions.remove(caller.ticket);
                turn.link(from).asked -= question.cost();
                drop(turn);
                assert!(payload.len() <= question.len);
                copy(std::ptr::with_exposed_provenance_mut(question.into), payload.as_ptr(), payload.len());
                question.tally.0.fetch_sub(1, Release);
            }
            service => match handler(service.into()) {
                Some(Handler::Request(serve)) => serve(caller, payload),
                _ => caller.reply(&[]),
            },
        }
    }
}
