//! Tables from `int` handles to objects.
//!
//! A handle is, from its top bit: `11`, four bits for its kind as in MPICH's null handles, five of
//! generation and 21 of index. Predefined handles keep MPICH's values; their low bits are an index too,
//! below [`PREDEFINED`]. A slot holds its whole handle, so one comparison checks kind, generation and
//! life. A stale handle passes only once its slot has been reused a multiple of 32 times.
//!
//! Past 2^21 objects there is no room for a generation. Those *wide* handles are `01`, the kind, and 26 bits of index.
//!
//! Slots never move and are never unmapped, so a lookup takes no lock and writes nothing.

use std::alloc::{self, Layout};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::base::error::{ensure, error};
use crate::base::lock::{self, Lock};
use crate::base::{Error, ErrorClass, Result};

const INDEX_BITS: u32 = 21;
const INDEX: u32 = (1 << INDEX_BITS) - 1;
const GENERATION: u32 = 0x1f << INDEX_BITS;
const KIND: u32 = 0x3c00_0000;
const MADE_BY_PROGRAM: u32 = 0xc000_0000;
const WIDE: u32 = 0x4000_0000;
const WIDE_INDEX: u32 = GENERATION | INDEX;
/// Set in a slot's tag, above the handle, while the slot holds an object.
const LIVE: u64 = 1 << 32;

/// The number of slots that are kept for predefined handles.
const PREDEFINED: u32 = 16;
const CHUNK: usize = 1024;
const CHUNKS: usize = (1 << INDEX_BITS) / CHUNK;
const WIDE_CHUNKS: usize = (WIDE_INDEX as usize + 1) / CHUNK - CHUNKS;
/// Most programs touch one page of a table. So large a block gets fresh pages from `calloc`, which it need not clear. A
/// smaller one would come from the megabyte that glibc's heap starts with under an auditor.
const FIRST_ALLOCATION: usize = 1 << 20;
/// Threads spread over this many lists of free slots, so that they do not queue for one.
const SHARDS: usize = 16;

struct HandleSlot<T> {
    /// The handle that it holds or last held, and [`LIVE`].
    tag: AtomicU64,
    /// Once it has been freed, one more than the next free slot of its shard. Before that it is zero, and the slot
    /// after it comes next, so a chunk's pages are touched only as its slots are used.
    next: AtomicU32,
    /// The shard that it returns to, so that no shard drains into another.
    home: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

/// Text that lies in the table itself. A pointer to it would be relocated, which costs each rank a page for each table.
struct InlineText([u8; 24]);

impl InlineText {
    const fn new(text: &str) -> Self {
        let mut bytes = [b' '; 24];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self(bytes)
    }

    fn get(&self) -> &str {
        str::from_utf8(&self.0).expect("it was text").trim_end()
    }
}

/// The index of the first free slot, or zero.
#[repr(align(128))]
struct Shard(Lock<u32>);

/// The objects of one kind. It holds just under 2^26 at a time, or 2^21 without wide handles, which makes a lookup
/// a few instructions shorter.
pub struct HandleTable<T, const HAS_WIDE: bool = true> {
    null: i32,
    null_name: InlineText,
    noun: InlineText,
    class: ErrorClass,
    chunks: [AtomicPtr<HandleSlot<T>>; CHUNKS],
    wide_chunks: OnceLock<Box<[AtomicPtr<HandleSlot<T>>]>>,
    used_chunks: AtomicUsize,
    /// No slot from this index on has held an object, so their pages need not be touched.
    untouched: AtomicU32,
    shards: [Shard; SHARDS],
}

// SAFETY: the table lends `&T` to any thread, and gives a `T` to the one that removes it. A slot's value
// is written only by the thread that holds the slot while it is free, and is published by its tag.
unsafe impl<T: Send + Sync, const HAS_WIDE: bool> Sync for HandleTable<T, HAS_WIDE> {}

impl<T, const HAS_WIDE: bool> HandleTable<T, HAS_WIDE> {
    /// All its handles have the kind bits of `null`. Its errors have the `class`, and call an object by the `noun`.
    ///
    /// # Safety
    /// Two threads may insert or remove at once only after [`lock::allow_threads`]. The standard's thread
    /// levels ensure that, except for calls that work at any time.
    pub const unsafe fn new(null: i32, null_name: &str, noun: &str, class: ErrorClass) -> Self {
        Self {
            null,
            null_name: InlineText::new(null_name),
            noun: InlineText::new(noun),
            class,
            chunks: [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS],
            wide_chunks: OnceLock::new(),
            used_chunks: AtomicUsize::new(0),
            untouched: AtomicU32::new(PREDEFINED),
            // SAFETY: the caller vouches for the threads.
            shards: [const { Shard(unsafe { Lock::new(0) }) }; SHARDS],
        }
    }

    #[inline(always)]
    fn chunk(&self, number: usize) -> Option<&AtomicPtr<HandleSlot<T>>> {
        self.chunks.get(number).or_else(|| self.wide_chunks.get()?.get(number - CHUNKS))
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&HandleSlot<T>> {
        let index = index as usize;
        let chunk = self.chunk(index / CHUNK)?.load(Acquire);
        // SAFETY: a chunk has `CHUNK` slots, is never freed, and `grow` released it after zeroing it.
        (!chunk.is_null()).then(|| unsafe { &*chunk.add(index % CHUNK) })
    }

    #[inline(always)]
    fn live(&self, handle: i32) -> Option<&HandleSlot<T>> {
        let handle = handle.cast_unsigned();
        self.holding(handle, handle & INDEX)
            .or_else(|| if HAS_WIDE { self.live_if_wide(handle) } else { None })
    }

    #[cold]
    #[inline(never)]
    fn live_if_wide(&self, handle: u32) -> Option<&HandleSlot<T>> {
        self.holding(handle, index_of(handle))
    }

    #[inline(always)]
    fn holding(&self, handle: u32, index: u32) -> Option<&HandleSlot<T>> {
        self.slot(index).filter(|slot| slot.tag.load(Acquire) == LIVE | u64::from(handle))
    }

    /// The object of a handle, if it has one.
    #[inline(always)]
    pub fn find(&self, handle: i32) -> Option<&T> {
        // SAFETY: `fill` released the tag after it wrote the value, and `remove` ends all borrows.
        self.live(handle).map(|slot| unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// The object of the handle in the parameter `name`.
    #[inline(always)]
    pub fn get(&self, handle: i32, name: &str) -> Result<&T> {
        self.find(handle).ok_or_else(|| self.invalid(handle, name))
    }

    /// Stores an object under a new handle.
    #[inline(always)]
    pub fn insert(&self, value: T) -> Result<i32> {
        let home = shard();
        let mut free = self.shards[home].0.lock();
        if *free == 0 {
            *free = self.grow()?;
        }
        let index = *free;
        let slot = self.slot(index).expect("a free slot exists");
        let following = if (index as usize + 1).is_multiple_of(CHUNK) { 0 } else { index + 1 };
        *free = slot.next.load(Relaxed).checked_sub(1).unwrap_or(following);
        drop(free);
        if index >= self.untouched.load(Relaxed) {
            self.untouched.fetch_max(index + 1, Relaxed);
        }
        slot.home.store(home as u32, Relaxed);
        let generation = (slot.tag.load(Relaxed) as u32).wrapping_add(1 << INDEX_BITS) & GENERATION;
        let marks = if index <= INDEX { MADE_BY_PROGRAM | generation } else { WIDE };
        let handle = marks | self.null.cast_unsigned() & KIND | index;
        // SAFETY: the slot was free, and this thread took it off its list.
        unsafe { slot.fill(handle, value) };
        Ok(handle.cast_signed())
    }

    /// Stores the object of a predefined handle, which has none yet.
    pub fn define(&self, handle: i32, value: T) -> Result<()> {
        let handle = handle.cast_unsigned();
        assert!(handle & INDEX < PREDEFINED, "{handle:#x} is not predefined");
        let mut free = self.shards[0].0.lock();
        if self.slot(handle & INDEX).is_none() {
            assert!(self.used_chunks.load(Relaxed) == 0, "another thread is making the first objects");
            *free = self.grow()?;
        }
        let slot = self.slot(handle & INDEX).expect("the first chunk exists");
        assert!(slot.tag.load(Acquire) & LIVE == 0, "{handle:#x} is defined already");
        // SAFETY: the slot is empty and on no list, and the lock keeps other definitions out.
        unsafe { slot.fill(handle, value) };
        Ok(())
    }

    /// Takes an object out. Its handle is stale from then on.
    ///
    /// # Safety
    /// No reference to the object is used afterwards, and no other thread removes it at the same time.
    #[inline(always)]
    pub unsafe fn remove(&self, handle: i32, name: &str) -> Result<T> {
        let slot = self.live(handle).ok_or_else(|| self.invalid(handle, name))?;
        // SAFETY: the slot is live, and the caller vouches that nobody else uses its value.
        let value = unsafe { (*slot.value.get()).assume_init_read() };
        slot.tag.store(handle.cast_unsigned().into(), Release);
        let index = index_of(handle.cast_unsigned());
        if index >= PREDEFINED {
            let mut free = self.shards[slot.home.load(Relaxed) as usize % SHARDS].0.lock();
            slot.next.store(*free + 1, Relaxed);
            *free = index;
        }
        Ok(value)
    }

    /// Every live handle. It visits every slot ever used, so it is for slow paths.
    pub fn handles(&self) -> impl Iterator<Item = i32> {
        let tags = (0..self.untouched.load(Relaxed))
            .filter_map(|index| self.slot(index))
            .map(|slot| slot.tag.load(Acquire));
        tags.filter(|tag| tag & LIVE != 0).map(|tag| tag as i32)
    }

    /// Makes a chunk of free slots, and returns the first.
    #[cold]
    fn grow(&self) -> Result<u32> {
        let number = self.used_chunks.fetch_add(1, Relaxed);
        let noun = self.noun.get();
        if HAS_WIDE && number >= CHUNKS {
            self.wide_chunks.get_or_init(|| (0..WIDE_CHUNKS).map(|_| AtomicPtr::default()).collect());
        }
        let most = if HAS_WIDE { "67" } else { "two" };
        let refusal = || error!(NoMem, "no handle is left for {noun}: {most} million are in use");
        let place = self.chunk(number).ok_or_else(refusal)?;
        let layout = Layout::new::<[HandleSlot<T>; CHUNK]>();
        let size = if number == 0 { layout.size().max(FIRST_ALLOCATION) } else { layout.size() };
        let layout = Layout::from_size_align(size, layout.align()).expect("a chunk is small");
        // SAFETY: the layout has a size.
        let chunk = unsafe { alloc::alloc_zeroed(layout) }.cast::<HandleSlot<T>>();
        ensure!(!chunk.is_null(), NoMem, "no memory is left for {noun}");
        place.store(chunk, Release);
        Ok(PREDEFINED.max((number * CHUNK) as u32))
    }

    #[cold]
    #[inline(never)]
    fn invalid(&self, handle: i32, name: &str) -> Error {
        let (null, null_name, noun, class) = (self.null, self.null_name.get(), self.noun.get(), self.class);
        let same_kind = (handle ^ null).cast_unsigned() & KIND == 0;
        let problem = match self.slot(index_of(handle.cast_unsigned())) {
            _ if handle == null => format!("is {null_name}"),
            Some(_) if same_kind && !is_predefined(handle) => format!("is {noun} that has been freed"),
            _ if same_kind && handle >> 30 == 1 && handle.cast_unsigned() & WIDE_INDEX < PREDEFINED => {
                "is predefined, but exists only between MPI_Init and MPI_Finalize".to_owned()
            }
            _ => format!("is {handle:#x}, which is not {noun}"),
        };
        Error::new(class, format_args!("{name} {problem}"))
    }
}

impl<T> HandleSlot<T> {
    /// # Safety
    /// The slot is empty, and no other thread can fill it.
    #[inline(always)]
    unsafe fn fill(&self, handle: u32, value: T) {
        // SAFETY: nobody reads the value until the tag says that it is there.
        unsafe { (*self.value.get()).write(value) };
        self.tag.store(LIVE | u64::from(handle), Release);
    }
}

/// Whether a handle is not one that [`HandleTable::insert`] makes.
#[inline(always)]
pub fn is_predefined(handle: i32) -> bool {
    handle.cast_unsigned() & MADE_BY_PROGRAM != MADE_BY_PROGRAM && index_of(handle.cast_unsigned()) <= INDEX
}

#[inline(always)]
fn index_of(handle: u32) -> u32 {
    handle & if handle & MADE_BY_PROGRAM == WIDE { WIDE_INDEX } else { INDEX }
}

/// The shard that this thread takes its slots from.
#[inline(always)]
fn shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHARD: Cell<Option<usize>> = const { Cell::new(None) });
    if !lock::threaded() {
        return 0;
    }
    let shard = SHARD.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed));
    SHARD.set(Some(shard));
    shard % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    const NULL: i32 = 0x0400_0000;

    fn table() -> Box<HandleTable<usize>> {
        lock::allow_threads();
        // SAFETY: threads are allowed.
        Box::new(unsafe { HandleTable::new(NULL, "NO_THING", "a thing", ErrorClass::Comm) })
    }

    fn problem(table: &HandleTable<usize>, handle: i32) -> String {
        let error = table.get(handle, "it").unwrap_err();
        assert_eq!(error.class(), ErrorClass::Comm);
        error.to_string()
    }

    #[test]
    fn bad_handles_say_what_is_wrong_with_them() {
        let table = table();
        table.define(0x4400_0000, 7).unwrap();
        let old = table.insert(1).unwrap();
        // SAFETY: no reference is held.
        assert_eq!(unsafe { table.remove(old, "it") }.unwrap(), 1);
        let new = table.insert(2).unwrap();
        assert_eq!((table.find(0x4400_0000), table.find(new)), (Some(&7), Some(&2)));
        assert_eq!(table.handles().collect::<Vec<_>>(), [0x4400_0000, new]);
        assert_eq!(problem(&table, old), "it is a thing that has been freed");
        assert_eq!(problem(&table, NULL), "it is NO_THING");
        assert_eq!(problem(&table, 0), "it is 0x0, which is not a thing");
        assert!(problem(&table, new ^ 0x0800_0000).ends_with("which is not a thing"));
        assert!(problem(&table, 0x4400_0001).contains("predefined"));
    }

    #[test]
    fn a_full_table_refuses_and_then_goes_on() {
        let table = table();
        let mut handles: Vec<i32> =
            (0..1 << INDEX_BITS).map(|number| table.insert(number).unwrap()).collect();
        // All wide handles would take gigabytes, so only the first and the last chunk of them are filled.
        table.used_chunks.store(CHUNKS + WIDE_CHUNKS - 1, Relaxed);
        handles.extend((handles.len()..).map_while(|number| table.insert(number).ok()));
        assert_eq!(handles.len(), (1 << INDEX_BITS) + 2 * CHUNK - PREDEFINED as usize);
        assert!(!handles.iter().any(|&handle| is_predefined(handle)));
        assert!(handles.iter().enumerate().all(|(number, &handle)| table.find(handle) == Some(&number)));
        assert_eq!(table.insert(0).unwrap_err().class(), ErrorClass::NoMem);
        for handle in [handles[5], handles[1 << INDEX_BITS]] {
            // SAFETY: no reference is held.
            unsafe { table.remove(handle, "it") }.unwrap();
            assert_eq!(problem(&table, handle), "it is a thing that has been freed");
            assert_eq!(table.find(table.insert(7).unwrap()), Some(&7));
        }
    }

    #[test]
    fn slots_that_another_thread_frees_are_used_again() {
        let table = &*table();
        let (sender, receiver) = std::sync::mpsc::sync_channel(8);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                let sender = sender.clone();
                scope.spawn(move || {
                    (0..5000).for_each(|n| sender.send((table.insert(n).unwrap(), n)).unwrap())
                });
            }
            drop(sender);
            for (handle, number) in receiver {
                // SAFETY: each handle is sent once.
                assert_eq!(unsafe { table.remove(handle, "it") }.unwrap(), number);
            }
        });
        assert!(table.used_chunks.load(Relaxed) <= 4);
    }
}
