//! The origin's side towards a rank on another node.
//!
//! The part of a lock on all ranks is asked for with the first records of its epoch. Any lock is given back with the
//! last. Nothing follows a letter that asks for the lock until that has been granted.

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::batch::{Answer, Batch, Piece, in_turn, pass_turn};
use super::message::{AGAIN, Address, Mode, ROOM, Subject, Then};
use super::record::Header;
use super::timer::{Age, Batcher, Found, try_turn};
use crate::base::Result;
use crate::base::lock::Lock;
use crate::datatype::{Buffer, Datatype};
use crate::osc::epoch::{lock_words, noting};
use crate::osc::update::Update;
use crate::runtime;
use crate::runtime::Task;
use crate::shm::kernel_copy::CopyDirection;
use crate::transport::ofi::{self, Completion, Pace};

/// The most data in one record. A longer run of a contiguous buffer travels by itself.
const LONGEST_RECORD: usize = ROOM - size_of::<Header>();

pub struct Envoy(Lock<Satchel>);

struct Satchel {
    envoy: Weak<Envoy>,
    to: Address,
    batch: Batch,
    age: Age,
    /// The bytes of the answers to the batch.
    answered: usize,
    /// The lock of this epoch, and whether it has been asked for.
    lock: Option<Mode>,
    is_asked: bool,
    /// Whether anything was sent after the last letter that gets a reply.
    unconfirmed: bool,
    /// Oldest first.
    flights: VecDeque<Flight>,
    /// How many have ended.
    landed: u64,
}

/// What has been sent and awaits its reply.
#[derive(Default)]
struct Flight {
    tally: Completion,
    /// Empty for a long get, which fills its buffer itself.
    reply: Vec<u8>,
    answers: Vec<Answer>,
    /// The contents of a letter that asks for the lock, in case they are wanted again.
    spare: Option<(Vec<MaybeUninit<u8>>, Then)>,
}

impl Envoy {
    pub fn new(to: Address) -> Arc<Self> {
        let (batch, age, answered, lock, is_asked, unconfirmed, flights, landed) = Default::default();
        Arc::new_cyclic(|envoy| {
            let envoy = envoy.clone();
            let satchel =
                Satchel { envoy, to, batch, age, answered, lock, is_asked, unconfirmed, flights, landed };
            // SAFETY: it is only taken atomically.
            Self(unsafe { Lock::new(satchel) })
        })
    }

    fn with<R>(&self, work: impl FnOnce(&mut Satchel) -> R) -> R {
        in_turn(&self.0, work)
    }

    /// Puts all operations under the target's part of a lock on all ranks. It is taken with the first.
    pub fn lock_late(&self) {
        self.with(|satchel| satchel.lock = Some(Mode::Late));
    }

    /// Waits for a lock, and puts all operations under it.
    pub fn lock(&self, exclusive: bool) {
        self.with(|satchel| {
            satchel.lock = Some(if exclusive { Mode::Exclusive } else { Mode::Shared });
            satchel.acquire();
        });
    }

    /// Moves the first `len` packed bytes between a buffer and an array at an address of the target's.
    ///
    /// # Safety
    /// The array is in a window, and a buffer that is filled stays until the operation is complete.
    pub unsafe fn transfer(
        &self,
        way: CopyDirection,
        buffer: &Buffer<'_>,
        address: usize,
        ty: &Datatype,
        len: usize,
    ) {
        self.with(|satchel| {
            let mut at = 0;
            ty.for_each_run(0, len, |offset, run| {
                let address = address.wrapping_add_signed(offset);
                match buffer.as_contiguous().filter(|_| run > LONGEST_RECORD) {
                    // SAFETY: the run is within both.
                    Some(start) => unsafe { satchel.move_run(way, start.add(at), address, run) },
                    None => (0..run).step_by(LONGEST_RECORD).for_each(|done| {
                        let len = LONGEST_RECORD.min(run - done);
                        satchel.add(Piece::transfer(way, (buffer, at + done), address + done, len));
                    }),
                }
                at += run;
            });
        });
    }

    /// Updates packed bytes `range` of an array at an address of the target's.
    ///
    /// # Safety
    /// The array is in a window, and a result stays until the operation is complete.
    pub unsafe fn update(
        &self,
        update: &Update,
        buffers: (&Buffer<'_>, Option<&Buffer<'_>>),
        address: usize,
        ty: &Datatype,
        range: Range<usize>,
    ) {
        self.with(|satchel| {
            Piece::of_update(update, buffers, address, ty, range, |piece| satchel.add(piece))
        });
    }

    /// Sends what [`Self::land`] needs to complete all operations: at the target too if `remotely`.
    pub fn dispatch(&self, remotely: bool) {
        self.with(|satchel| {
            let has_records = !satchel.batch.records.is_empty();
            if remotely && (has_records || satchel.unconfirmed || satchel.owed_lock().is_some()) {
                satchel.send(Then::Stay, Pace::Now, true);
            } else if has_records {
                satchel.send(Then::Stay, Pace::Soon, false);
            }
        });
    }

    /// The same at the end of a fence's or a lock's epoch. A lock is given back.
    pub fn close(&self) {
        self.with(|satchel| {
            let has_work = !satchel.batch.records.is_empty() || satchel.unconfirmed;
            match satchel.lock {
                // With all done, nothing rests on when the target hears of it.
                Some(mode) => {
                    satchel.send(Then::Unlock { exclusive: mode == Mode::Exclusive }, Pace::Now, has_work)
                }
                None if has_work => satchel.send(Then::Stay, Pace::Now, true),
                None => {}
            }
            (satchel.lock, satchel.is_asked) = (None, false);
            satchel.batch.rest();
        });
    }

    /// The same at the end of the epoch of a start.
    pub fn complete(&self) {
        self.with(|satchel| {
            satchel.send(Then::Complete, Pace::Now, false);
            // The target waits for this letter before it goes on.
            satchel.unconfirmed = false;
            satchel.batch.rest();
        });
    }

    /// Waits for all replies.
    pub fn land(&self) {
        self.with(Satchel::land);
    }

    /// [`Self::land`] in the background.
    pub fn landing(self: &Arc<Self>) -> Task<Result<()>> {
        let (to, last) = self.with(|satchel| (satchel.to, satchel.landed + satchel.flights.len() as u64));
        let envoy = Arc::clone(self);
        let look = move || {
            let mut satchel = try_turn(&envoy.0)?;
            satchel.sweep();
            let next = satchel.flights.front().filter(|_| satchel.landed < last);
            Some(next.map(|flight| (flight.tally.clone(), flight.spare.is_some())))
        };
        Task::spawn(async move {
            loop {
                let next = runtime::when(&look).await;
                pass_turn();
                let Some((tally, asks_for_lock)) = next else { return Ok(()) };
                runtime::until(|| is_back(&to, &tally, asks_for_lock)).await;
            }
        })
    }
}

impl Batcher for Envoy {
    fn look(&self) -> Found {
        let Some(mut satchel) = self.0.try_lock_atomically() else { return Found::Blocked };
        // That hands results over, and sends again what a busy lock has turned away.
        let landed = satchel.landed;
        satchel.sweep();
        let len = satchel.batch.records.len();
        if len > 0 && !satchel.lacks_grant() {
            if !satchel.age.is_due(len) {
                return Found::Young;
            }
            satchel.send(Then::Stay, Pace::Now, false);
            Found::Moved
        } else if satchel.landed > landed {
            Found::Moved
        } else if satchel.flights.is_empty() {
            satchel.age.unlist()
        } else {
            Found::Blocked
        }
    }
}

fn is_back(to: &Address, tally: &Completion, asks_for_lock: bool) -> bool {
    if asks_for_lock {
        noting(tally.is_done().then_some(()), None, || lock_words(to.rank)).is_some()
    } else {
        to.has_replied(tally)
    }
}

fn bytes(records: &[MaybeUninit<u8>]) -> &[u8] {
    // SAFETY: headers have no padding, and here nothing lies between them but data.
    unsafe { std::slice::from_raw_parts(records.as_ptr().cast(), records.len()) }
}

impl Satchel {
    fn owed_lock(&self) -> Option<Mode> {
        self.lock.filter(|_| !self.is_asked)
    }

    fn add(&mut self, piece: Piece<'_>) {
        let (size, answered) = (size_of::<Header>() + piece.header.sent(), piece.header.answered());
        if self.batch.records.len() + size > ROOM || self.answered + answered > ROOM {
            self.send(Then::Stay, Pace::Soon, false);
        }
        self.batch.add(piece, size, 1 + self.answered);
        self.answered += answered;
        self.age.list(&self.envoy);
    }

    /// # Safety
    /// As for [`Envoy::transfer`], on `len` bytes at both addresses.
    unsafe fn move_run(&mut self, way: CopyDirection, here: *mut u8, there: usize, len: usize) {
        self.acquire();
        if way == CopyDirection::Write {
            // SAFETY: the caller's promise.
            unsafe { ofi::put(self.to.peer, Pace::Now, there, here, len) };
            self.unconfirmed = true;
        } else {
            self.sweep();
            let flight = Flight::default();
            // SAFETY: the caller's promise, and no epoch ends before its flights.
            unsafe { ofi::get(self.to.peer, Pace::Now, there, here, len, &flight.tally) };
            self.flights.push_back(flight);
        }
    }

    /// Waits until the epoch's lock is held, if it has one.
    fn acquire(&mut self) {
        if self.owed_lock().is_some() {
            self.send(Then::Stay, Pace::Now, true);
        }
        self.await_grant();
    }

    fn await_grant(&mut self) {
        if self.lacks_grant() {
            self.land();
        }
    }

    fn lacks_grant(&self) -> bool {
        self.flights.back().is_some_and(|flight| flight.spare.is_some())
    }

    /// Sends the batch. It gets a reply if it needs one, or is to be `confirmed`.
    fn send(&mut self, then: Then, pace: Pace, confirmed: bool) {
        self.await_grant();
        self.sweep();
        let (lock, records) = (self.owed_lock(), bytes(&self.batch.records));
        let subject = Subject::Work { lock, then };
        self.is_asked |= lock.is_some();
        self.unconfirmed = !confirmed && lock.is_none() && self.answered == 0;
        if self.unconfirmed {
            self.to.tell(subject, pace, records);
        } else {
            let (reply, answers) =
                (vec![0; 1 + mem::take(&mut self.answered)], mem::take(&mut self.batch.answers));
            let mut flight = Flight { reply, answers, ..Flight::default() };
            // SAFETY: the flight keeps the reply, and is not dropped before its tally is clear.
            unsafe { self.to.ask(subject, pace, records, &raw mut *flight.reply, &flight.tally) };
            flight.spare = lock.map(|_| (mem::take(&mut self.batch.records), then));
            self.flights.push_back(flight);
        }
        self.batch.records.clear();
        self.age.reset();
    }

    /// Ends the oldest flights, as far as their replies have come.
    fn sweep(&mut self) {
        while let Some(flight) = self.flights.front_mut().filter(|flight| flight.tally.is_done()) {
            if let Some((records, then)) = flight.spare.take().filter(|_| flight.reply[0] == AGAIN) {
                let subject = Subject::Work { lock: None, then };
                // SAFETY: as in `send`.
                unsafe {
                    self.to.ask(subject, Pace::Now, bytes(&records), &raw mut *flight.reply, &flight.tally)
                };
                continue;
            }
            for answer in &flight.answers {
                // SAFETY: the reply has all answers, and the operations were not complete until now.
                unsafe { answer.take(flight.reply.as_ptr().add(answer.from)) };
            }
            self.flights.pop_front();
            self.landed += 1;
        }
    }

    fn land(&mut self) {
        while let Some(flight) = self.flights.front() {
            runtime::wait(|| is_back(&self.to, &flight.tally, flight.spare.is_some()));
            self.sweep();
        }
        self.flights.shrink_to(4);
    }
}
