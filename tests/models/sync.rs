//! Loom's version of `src/shm/sync.rs`. Its fences promise what the shipping ones do, and no more.
//!
//! A light fence is only a compiler fence. It orders nothing against another light fence or a full one, and does not
//! strengthen the accesses around it. It pairs only with a heavy fence, or with a delay of [`STORE_DELAY`].

use std::panic::Location;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::hint::spin_loop;
use loom::sync::{Condvar, Mutex, atomic};
pub use loom::thread::yield_now;

use crate::weakening::is_weakened;

pub const STORE_DELAY: Duration = Duration::from_micros(250);

#[derive(Default)]
struct Machine {
    /// Each kind of fence releases one word and then acquires the other. So of a light and a heavy one, at least one
    /// sees all that came before the other.
    from_light: atomic::AtomicU32,
    from_heavy: atomic::AtomicU32,
    futex_queue: (Mutex<()>, Condvar),
}

loom::lazy_static! {
    static ref MACHINE: Machine = Machine::default();
}

/// Comes before any thread starts, since loom orders the first use of a static before all others.
pub fn boot() {
    let _: &Machine = &MACHINE;
}

#[track_caller]
pub fn light_fence() {
    if !is_weakened(Location::caller()) {
        MACHINE.from_light.fetch_add(1, Release);
        MACHINE.from_heavy.fetch_add(1, Acquire);
    }
}

#[track_caller]
pub fn heavy_fence() -> bool {
    if !is_weakened(Location::caller()) {
        MACHINE.from_heavy.fetch_add(1, Release);
        MACHINE.from_light.fetch_add(1, Acquire);
    }
    true
}

/// Lets [`STORE_DELAY`] pass, after which the stores before any earlier light fence have arrived.
#[track_caller]
pub fn delay() {
    heavy_fence();
}

#[track_caller]
pub fn fence(order: Ordering) {
    if !is_weakened(Location::caller()) {
        atomic::fence(order);
    }
}

/// A sleep of up to [`STORE_DELAY`] runs out. A longer one never does, so a lost wake-up shows as a deadlock.
#[track_caller]
pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Duration) {
    if limit <= STORE_DELAY {
        // Unless the word has changed, or the sleep is ended by that.
        if word.0.fetch_add(0, Relaxed) == expected {
            delay();
        }
        return;
    }
    let (queue, woken) = &MACHINE.futex_queue;
    let queue = queue.lock().unwrap();
    if word.0.load(Relaxed) == expected {
        drop(woken.wait(queue));
    }
}

pub fn futex_wake(_word: &AtomicU32) {
    let (queue, woken) = &MACHINE.futex_queue;
    let _queue = queue.lock().unwrap();
    woken.notify_all();
}

/// The ordering that an access gets.
#[track_caller]
fn given(order: Ordering) -> Ordering {
    if order != Relaxed && is_weakened(Location::caller()) { Relaxed } else { order }
}

/// Loom's atomics, with the orderings that they are [`given`].
macro_rules! atomics {
    ($($name:ident($int:ty)),*) => {$(
        #[derive(Default)]
        pub struct $name(atomic::$name);

        #[allow(dead_code, reason = "not each method is used at each width")]
        impl $name {
            pub fn new(value: $int) -> Self {
                Self(value.into())
            }

            atomics!(fn load() -> $int);
            atomics!(fn store(value: $int) -> ());
            atomics!(fn swap(value: $int) -> $int);
            atomics!(fn fetch_add(value: $int) -> $int);
            atomics!(fn fetch_sub(value: $int) -> $int);
            atomics!(fn fetch_or(value: $int) -> $int);
            atomics!(fn fetch_and(value: $int) -> $int);

            #[track_caller]
            pub fn compare_exchange(&self, old: $int, new: $int, set: Ordering, get: Ordering) -> Result<$int, $int> {
                self.0.compare_exchange(old, new, given(set), given(get))
            }

            #[track_caller]
            pub fn compare_exchange_weak(&self, old: $int, new: $int, set: Ordering, get: Ordering) -> Result<$int, $int> {
                self.compare_exchange(old, new, set, get)
            }

            #[track_caller]
            pub fn fetch_update(
                &self,
                set: Ordering,
                get: Ordering,
                change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                self.0.fetch_update(given(set), given(get), change)
            }
        }
    )*};
    (fn $method:ident($($value:ident: $int:ty)?) -> $result:ty) => {
        #[track_caller]
        pub fn $method(&self, $($value: $int,)? order: Ordering) -> $result {
            self.0.$method($($value,)? given(order))
        }
    };
}

atomics!(AtomicU32(u32), AtomicU64(u64));

const LINE: usize = 64;

/// The memory of a [`PayloadArea`]: its bytes, and for each line a cell on which loom reports any access that races.
pub struct Lines(std::cell::UnsafeCell<[u8; 4 * LINE]>, [UnsafeCell<()>; 4]);

impl Default for Lines {
    fn default() -> Self {
        Self([0; _].into(), Default::default())
    }
}

pub struct PayloadArea<'a>(pub &'a Lines);

impl PayloadArea<'_> {
    pub fn size(&self) -> u32 {
        4 * LINE as u32
    }

    pub fn address(&self, offset: usize) -> *mut u8 {
        self.0.0.get().cast::<u8>().wrapping_add(offset)
    }

    fn cells(&self, offset: usize, len: usize) -> &[UnsafeCell<()>] {
        &self.0.1[offset / LINE..(offset + len).div_ceil(LINE)]
    }

    pub fn for_reading(&self, offset: usize, len: usize) -> *const u8 {
        self.cells(offset, len).iter().for_each(|cell| cell.with(drop));
        self.address(offset)
    }

    pub fn for_writing(&self, offset: usize, len: usize) -> *mut u8 {
        self.cells(offset, len).iter().for_each(|cell| cell.with_mut(drop));
        self.address(offset)
    }
}
