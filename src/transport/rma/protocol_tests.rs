//! Runs an origin against a target in one process, over a kernel and a network that fail when they are told to.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use libc::iovec;
use proptest::collection::vec;
use proptest::prelude::*;

use super::batch::{Batcher, Path, Transfer};
use super::control::RmaControl;
use super::execute::{Exposed, fuzz};
use super::kernel::PrivateMemory;
use super::local::{LocalPath, LocalTarget, Waiting};
use super::remote::{Bracket, Client, ClientHeader, FlushScope, Network, RemotePath};
use super::request::{RequestHeader, Requests, Verb};
use super::timer::Found;
use super::{Accumulate, Atomic, WordOp};
use crate::base::lock::lock;
use crate::datatype::{Buffer, Named, Op};
use crate::runtime::ProcessName;
use crate::shm::kernel_copy::CopyDirection;
use crate::transport::Am;
use crate::transport::completion::{AmFailure, PendingReply};
use crate::transport::ofi::Pace;

/// More than a batch holds, so that long operations are cut.
const WORDS: usize = 20_000;

/// Words that live as long as the process, so that any buffer may name them.
fn leak(words: Vec<u64>) -> Buffer<'static> {
    // It stays reachable, so that a leak checker reports only what the transport loses.
    static ALL: Mutex<Vec<Buffer<'static>>> = Mutex::new(Vec::new());
    let buffer = Buffer::of_mut(words.leak());
    ALL.lock().unwrap().push(buffer.clone());
    buffer
}

fn read(buffer: &Buffer<'_>) -> Vec<u64> {
    let mut words = vec![0; buffer.len() / 8];
    Buffer::of_mut(&mut words).copy_from(buffer);
    words
}

type Message = (ClientHeader, Vec<u8>, Option<PendingReply>);

struct Target {
    memory: Buffer<'static>,
    address: usize,
    exposed: Exposed,
    control: Box<RmaControl>,
    /// The system calls that the kernel allows before it refuses all.
    copies: AtomicUsize,
    is_lost: AtomicBool,
    /// Whether it has no room to put aside the message that opens a bracket.
    is_full: AtomicBool,
    inbox: Mutex<VecDeque<Message>>,
    /// The codes of brackets, as it has acted on them.
    codes: Mutex<Vec<u8>>,
}

impl Target {
    fn new(copies: usize) -> Arc<Self> {
        let (memory, mut exposed) = (leak(vec![0; WORDS]), Exposed::default());
        let (address, control) = (exposed.insert(&memory).start, RmaControl::boxed());
        let (copies, (is_lost, is_full, inbox, codes)) = (copies.into(), Default::default());
        Arc::new(Self { memory, address, exposed, control, copies, is_lost, is_full, inbox, codes })
    }

    fn local(self: &Arc<Self>) -> Batcher<LocalPath<Arc<Self>>> {
        Batcher::new(LocalPath::new(self.clone()))
    }

    fn remote(self: &Arc<Self>, has_client: bool) -> Batcher<RemotePath<Arc<Self>>> {
        let client = Client { am: Am::Windows, header: ClientHeader::default(), note_wait: Arc::new(drop) };
        Batcher::new(RemotePath::new(self.clone(), has_client.then_some(client)))
    }

    fn take_message(&self) {
        let (header, requests, reply) =
            lock(&self.inbox).pop_front().expect("the origin waits for a message");
        if self.is_lost.load(Relaxed) {
            return;
        }
        lock(&self.codes).extend([header.before].iter().filter(|&&code| code != 0));
        if header.before != 0 && self.is_full.load(Relaxed) {
            assert!(lock(&self.inbox).is_empty(), "nothing follows the message that opens a bracket");
            return reply.expect("it gets a reply").complete(Err(AmFailure::Again));
        }
        let mut bytes = vec![0; reply.as_ref().map_or(0, PendingReply::bytes_expected)];
        let outcome = self.exposed.execute(Some(&self.control), &requests, &mut bytes);
        lock(&self.codes).extend([header.after].iter().filter(|&&code| code != 0));
        match reply {
            Some(reply) => reply.complete(outcome.map(|()| &bytes[..])),
            None => outcome.expect("a request without a reply is valid"),
        }
    }
}

impl Network for Arc<Target> {
    fn send(&self, am: Am, _: Pace, parts: [&[u8]; 2], reply: Option<PendingReply>) {
        let message = match am {
            Am::Rma => (ClientHeader::default(), parts.concat(), reply),
            _ => (bytemuck::pod_read_unaligned(parts[0]), parts[1].to_vec(), reply),
        };
        lock(&self.inbox).push_back(message);
    }

    fn wait(&self, mut ready: impl FnMut() -> bool) {
        while !ready() {
            self.take_message();
        }
    }
}

impl PrivateMemory for Arc<Target> {
    unsafe fn copy(&self, direction: CopyDirection, here: &[iovec], there: &[iovec]) -> usize {
        if self.copies.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return 0;
        }
        let bytes = |ranges: &[iovec]| -> Vec<*mut u8> {
            let each =
                |&iovec { iov_base, iov_len }| (0..iov_len).map(move |at| iov_base.wrapping_add(at).cast());
            ranges.iter().flat_map(each).collect()
        };
        let (to, from) = if direction == CopyDirection::Read { (here, there) } else { (there, here) };
        // SAFETY: the caller's promise, and the tests name only the target's memory.
        bytes(to).into_iter().zip(bytes(from)).map(|(to, from)| unsafe { to.copy_from(from, 1) }).count()
    }

    fn writing<T>(&self, write: impl FnOnce() -> T) -> T {
        write()
    }
}

impl LocalTarget for Arc<Target> {
    type Memory = Self;

    fn control(&self) -> &RmaControl {
        &self.control
    }

    fn origin(&self) -> ProcessName {
        ProcessName { job: 1, rank: 3 }
    }

    fn open_memory(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn is_oversubscribed(&self) -> bool {
        false
    }

    /// The target's helper thread runs while the origin waits.
    fn wait(&self, _: Waiting, ready: &mut dyn FnMut() -> bool) -> Result<(), AmFailure> {
        if self.is_lost.load(Relaxed) {
            return Err(AmFailure::Lost);
        }
        let Target { control, exposed, .. } = &**self;
        control.serve(|_, requests, reply| exposed.execute(Some(control), requests, reply).unwrap(), drop);
        assert!(ready());
        Ok(())
    }
}

/// A kind, the first word, the number of words, and a value.
type PlannedOp = (u8, usize, usize, u64);

fn steps() -> impl Strategy<Value = Vec<PlannedOp>> {
    let len = prop_oneof![6 => 1..4_usize, 2 => 1..600_usize, 1 => 4000..9000_usize];
    vec((0..5_u8, prop_oneof![0..8_usize, 0..WORDS - 9000], len, any::<u64>()), 0..16)
}

/// Issues the steps, and checks all results and the memory against running them one by one.
fn play<P: Path>(
    target: &Target,
    mut origin: Batcher<P>,
    steps: &[PlannedOp],
    flush: impl Fn(&mut Batcher<P>),
) {
    let (ty, mut model, mut results) = (Named::Uint64.datatype(), vec![0_u64; WORDS], Vec::new());
    for &(kind, first, len, value) in steps {
        let (address, bytes, words) = (target.address + 8 * first, 8 * len, &mut model[first..first + len]);
        let (operands, result) = (leak(vec![value; len]), leak(vec![!0; len]));
        if kind % 2 == 1 {
            results.push((result.clone(), words.to_vec()));
        }
        match kind {
            // Only a flush orders puts and gets.
            0 | 1 => {
                flush(&mut origin);
                let transfer = if kind == 0 { Transfer::Put(&operands) } else { Transfer::Get(&result) };
                origin.transfer(transfer, bytes, address, ty);
                words.iter_mut().filter(|_| kind == 0).for_each(|word| *word = value);
                flush(&mut origin);
            }
            2 | 3 => {
                let sum = Accumulate::new(Op::Sum, ty).unwrap();
                origin.accumulate((&sum, &operands, (kind == 3).then_some(&result)), 0..bytes, address, ty);
                words.iter_mut().for_each(|word| *word = word.wrapping_add(value));
            }
            _ => {
                origin.update(address, WordOp::Xor, value);
                words[0] ^= value;
            }
        }
    }
    flush(&mut origin);
    assert!(results.iter().all(|(result, expected)| read(result) == *expected));
    assert!(read(&target.memory) == model);
}

fn flush_remote(origin: &mut Batcher<RemotePath<Arc<Target>>>, scope: FlushScope) -> Result<(), AmFailure> {
    origin.start_flush(scope);
    origin.wait()
}

proptest! {
    #![proptest_config(crate::base::seeded(48))]

    #[test]
    fn each_operation_happens_once_whenever_the_kernel_begins_to_refuse(steps in steps(), copies in 0..24_usize) {
        let target = Target::new(copies);
        play(&target, target.local(), &steps, |origin| origin.flush().unwrap());
    }

    #[test]
    fn each_operation_happens_once_within_its_bracket_also_if_it_is_sent_again(steps in steps(), is_full: bool) {
        let target = Target::new(0);
        let mut origin = target.remote(true);
        target.is_full.store(is_full, Relaxed);
        origin.enclose(Bracket { before: 1, after: 2 });
        play(&target, origin, &steps, |origin| {
            flush_remote(origin, FlushScope::End).unwrap();
            origin.enclose(Bracket { before: 1, after: 2 });
        });
        let codes = lock(&target.codes);
        prop_assert!(codes.len() >= 2 && codes.chunks(2).all(|pair| pair == [1, 2]));
    }

    #[test]
    fn each_operation_happens_once_without_a_client(steps in steps()) {
        let target = Target::new(0);
        play(&target, target.remote(false), &steps, |origin| flush_remote(origin, FlushScope::Target).unwrap());
    }

    #[test]
    fn no_bytes_make_a_target_touch_what_it_has_not_exposed(bytes in vec(any::<u8>(), 0..1800)) {
        let _ = fuzz(&bytes);
    }

    #[test]
    fn a_header_reads_as_it_was_written(
        (verb, operands, fetches) in (0..3_usize, 0..3_u8, any::<bool>()), op in 0..7_u8, len in 1..12_usize,
        address in prop_oneof![0..1_usize << 56, any::<usize>()],
    ) {
        let verb = [Verb::Copy, Verb::Accumulate, Verb::Atomic][verb];
        let code = if verb == Verb::Copy { [0; 3] } else { [op, 8, 0] };
        let header = RequestHeader { verb, code, operands, fetches, address, len };
        for words in [Some(header.encode().to_vec()), header.encode_short().map(|word| vec![word])].iter().flatten() {
            let bytes = [bytemuck::cast_slice(words), &vec![7; header.operand_bytes()][..]].concat();
            prop_assert_eq!(Vec::from_iter(Requests(&bytes)), [(header, &bytes[8 * words.len()..])]);
            prop_assert!(Requests(&bytes[..bytes.len() - 1]).next().is_none());
        }
    }
}

#[test]
fn a_flush_fails_if_its_target_is_lost_and_leaves_the_result_alone() {
    let (target, result) = (Target::new(0), leak(vec![9]));
    let (mut local, mut remote) = (target.local(), target.remote(true));
    target.is_lost.store(true, Relaxed);
    local.copy(Transfer::Get(&result), 0..8, target.address);
    remote.enclose(Bracket { before: 1, after: 2 });
    remote.copy(Transfer::Get(&result), 0..8, target.address);
    assert_eq!([local.flush(), flush_remote(&mut remote, FlushScope::End)], [Err(AmFailure::Lost); 2]);
    assert_eq!(read(&result), [9]);
}

#[test]
fn a_target_refuses_the_first_request_beyond_its_memory_and_all_after_it() {
    let target = Target::new(0);
    let mut origin = target.remote(false);
    _ = [WORDS - 1, WORDS, 0].map(|at| origin.update(target.address + 8 * at, WordOp::Add, 5_u64));
    assert_eq!(flush_remote(&mut origin, FlushScope::Target), Err(AmFailure::Refused));
    assert_eq!([0, WORDS - 1].map(|at| read(&target.memory)[at]), [0, 5]);
}

#[test]
fn only_neighboring_updates_of_one_word_are_joined() {
    let (target, old) = (Target::new(0), leak(vec![0]));
    let mut origin = target.remote(false);
    for (op, value) in [(WordOp::Add, 5_u64), (WordOp::Add, 2), (WordOp::Xor, 1), (WordOp::Add, 10)] {
        origin.update(target.address, op, value);
    }
    assert_eq!(origin.batch.requests().len(), 3 * 16);
    origin.fetch(target.address, Atomic::CompareSwap(16_u64, 3), &old);
    flush_remote(&mut origin, FlushScope::Target).unwrap();
    assert_eq!([read(&old)[0], read(&target.memory)[0]], [16, 3]);
}

#[test]
fn the_timer_delivers_a_batch_once_it_has_stopped_growing() {
    let target = Target::new(usize::MAX);
    let mut origin = target.local();
    origin.copy(Transfer::Put(&leak(vec![4])), 0..8, target.address);
    let looks = [(); 3].map(|()| origin.path.look(&mut origin.batch));
    assert_eq!((looks, read(&target.memory)[0]), ([Found::Young, Found::Moved, Found::Nothing], 4));
}
