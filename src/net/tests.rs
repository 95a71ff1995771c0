//! Two endpoints on loopback, with the libfabric that `RMPI_LIBFABRIC` names or else the system's.

use std::fmt::Write;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::poll::{PollFd, PollFlags, poll};

use super::OfiOperation::{Read, Receive, Send};
use super::*;

const LONG: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(20);

struct TestEndpoint {
    endpoint: OfiEndpoint,
    other: FabricAddress,
    events: Vec<CompletionEvent>,
    region: MemoryRegion,
    // Dropped after the endpoint.
    memory: Vec<u8>,
}

fn offers() -> Offers {
    Offers::find(env::var_os("RMPI_LIBFABRIC").as_deref(), &Reach::default()).unwrap()
}

fn pair(len: usize) -> [TestEndpoint; 2] {
    let endpoints = [(); 2].map(|()| offers().open(|_| true, Ok).unwrap());
    let mut names: Vec<_> = endpoints.iter().map(|endpoint| endpoint.name().unwrap()).collect();
    endpoints.map(|mut endpoint| {
        let other = endpoint.insert(&names.pop().unwrap()).unwrap();
        let mut memory: Vec<_> = (0..len).map(|index| (index % 251 * names.len()) as u8).collect();
        // SAFETY: the memory outlives the endpoint.
        let region = unsafe { endpoint.register(memory.as_mut_ptr(), len, true) }.unwrap();
        TestEndpoint { endpoint, other, events: Vec::new(), region, memory }
    })
}

impl TestEndpoint {
    /// Its id is `at`.
    fn post(&mut self, operation: OfiOperation, at: usize, len: usize) -> bool {
        // SAFETY: the tests leave the memory alone meanwhile.
        unsafe { self.endpoint.post(operation, &mut self.memory[at..at + len], &self.region, at as u32) }
            .unwrap()
    }

    /// Polls only when the descriptor says so.
    fn sleep_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            if self.endpoint.may_sleep() {
                // SAFETY: the endpoint keeps it open.
                let descriptor = unsafe { BorrowedFd::borrow_raw(self.endpoint.descriptor().unwrap()) };
                poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PATIENCE.as_millis() as u16).unwrap();
            }
            assert!(start.elapsed() < PATIENCE, "nothing woke the endpoint");
            self.endpoint.poll(&mut self.events);
        }
    }
}

fn poll_until(sides: &mut [TestEndpoint; 2], mut done: impl FnMut(&mut [TestEndpoint; 2]) -> bool) {
    let start = Instant::now();
    while !done(sides) {
        assert!(start.elapsed() < PATIENCE, "{:?} and {:?}", sides[0].events, sides[1].events);
        sides.iter_mut().for_each(|side| _ = side.endpoint.poll(&mut side.events));
    }
}

#[test]
fn messages_wait_for_buffers_that_come_late() {
    const COUNT: usize = 8;
    let mut sides = pair(COUNT * LONG);
    for index in 0..COUNT {
        poll_until(&mut sides, |[a, _]| a.post(Send(a.other), 0, LONG - index));
    }
    let mut rounds = 0..1000;
    poll_until(&mut sides, |_| rounds.next().is_none());
    for index in 0..COUNT {
        poll_until(&mut sides, |[_, b]| b.post(Receive, index * LONG, LONG));
    }
    poll_until(&mut sides, |sides| sides.iter().all(|side| side.events.len() == COUNT));
    let [a, b] = &sides;
    assert!(a.events.iter().all(|event| *event == (Some(0), Ok(0))), "{:?}", a.events);
    let mut missing: Vec<_> = (0..COUNT).map(|index| LONG - index).collect();
    for event in &b.events {
        let &(Some(at), Ok(len)) = event else { panic!("{event:?}") };
        assert!(b.memory[at as usize..][..len] == a.memory[..len]);
        missing.retain(|&sent| sent != len);
    }
    assert_eq!(missing, [0; 0]);
}

#[test]
fn a_sleeper_wakes_for_a_connection_a_message_and_a_long_read() {
    const LEN: usize = 8 << 20;
    let [mut a, mut b] = pair(LEN);
    let mut key = a.region.key;
    key.address += 5;
    thread::scope(|scope| {
        scope.spawn(|| {
            assert!(a.post(Receive, 0, 5));
            a.sleep_until(|a| !a.events.is_empty());
        });
        b.sleep_until(|b| b.post(Read(b.other, key), 0, LEN - 5));
        b.sleep_until(|b| !b.events.is_empty());
        b.sleep_until(|b| b.endpoint.inject(b.other, b"done").unwrap());
    });
    assert_eq!([a.events, b.events], [[(Some(0), Ok(4))], [(Some(0), Ok(0))]]);
    assert_eq!(&a.memory[..4], b"done");
    assert!(b.memory[..LEN - 5] == a.memory[5..]);
}

#[test]
fn reading_a_released_region_fails() {
    let mut sides = pair(LONG);
    let a = &mut sides[0];
    // SAFETY: the memory outlives the endpoint.
    let region = unsafe { a.endpoint.register(a.memory.as_mut_ptr(), LONG, true) }.unwrap();
    let key = region.key;
    a.endpoint.release(region);
    poll_until(&mut sides, |[_, b]| b.post(Read(b.other, key), 0, LONG));
    poll_until(&mut sides, |[_, b]| !b.events.is_empty());
    assert!(matches!(sides[1].events[0], (Some(0), Err(_))), "{:?}", sides[1].events);
}

#[test]
fn a_wrong_library_or_address_is_named() {
    let refusal =
        |file: &str| Offers::find(Some(file.as_ref()), &Reach::default()).err().unwrap().to_string();
    let missing = refusal("/no/such/libfabric.so");
    assert!(missing.contains("/no/such/libfabric.so") && missing.contains("--libfabric"), "{missing}");
    assert!(refusal("libc.so.6").contains("libc.so.6 is not libfabric"));
    let [mut a, _] = pair(1);
    assert!(a.endpoint.insert(b"abc").unwrap_err().to_string().contains("FI_PROVIDER"));
}

#[test]
fn an_offer_that_fails_gives_way_to_the_next_and_the_last_names_all_causes() {
    let (mut offers, tried) = (offers(), std::cell::Cell::new(0));
    let refuse = || Err(crate::base::error!(Other, "no room"));
    let second = |endpoint| if tried.replace(tried.get() + 1) == 0 { refuse() } else { Ok(endpoint) };
    assert!(offers.open(|_| true, second).is_ok() && offers.failures.len() == 1);
    let error = offers.open(|_| true, |_| refuse()).err().unwrap().to_string();
    assert!(error.contains("fails on lo (no room)") && offers.providers().is_empty(), "{error}");
}

#[test]
fn loopback_is_chosen_only_within_a_host() {
    let best = |loopback| {
        let addresses = ["", "::1", "127.0.0.1", "fe80::1", "169.254.0.1", "2001:db8::1", "192.0.2.1"];
        addresses.into_iter().min_by_key(|address| offers::address_order(address.parse().ok(), loopback))
    };
    assert_eq!((best(true), best(false)), (Some("127.0.0.1"), Some("192.0.2.1")));
}

#[test]
fn declarations_agree_with_the_c_headers() {
    let mut source = String::new();
    for header in ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"] {
        writeln!(source, "#include <rdma/{header}.h>").unwrap();
    }
    let mut holds = |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    for (name, value) in sys::CONSTANTS {
        holds(format!("{name} == {value}ULL"));
    }
    for (name, field, offset, size) in sys::FIELDS.iter().filter(|(_, field, ..)| !field.starts_with('_')) {
        let field = field.trim_start_matches("r#");
        holds(format!("offsetof(struct {name}, {field}) == {offset}"));
        holds(format!("sizeof(((struct {name} *) 0)->{field}) == {size}"));
    }
    holds(format!("sizeof(struct fi_av_attr) == {}", size_of::<sys::AvAttr>()));
    holds(format!("sizeof(struct fi_cq_attr) == {}", size_of::<sys::CqAttr>()));
    holds(format!("sizeof(struct fi_cq_msg_entry) == {}", size_of::<sys::CqEntry>()));
    holds(format!("sizeof(struct fi_cq_err_entry) <= {}", size_of::<sys::CqErrEntry>()));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("layout.c");
    fs::write(&file, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
