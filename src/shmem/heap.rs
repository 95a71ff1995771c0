//! The collective calls of the symmetric heap. A page costs memory only once it is touched.

use std::ops::Range;
use std::sync::{MutexGuard, PoisonError};

use super::arena::Arena;
use super::world::GRAIN;
use super::{Call, World, env, space};
use crate::base::Result;
use crate::base::error::error;
use crate::shm::{fork, page_size};

/// Freeing so many bytes gives their pages back. Smaller blocks tend to be asked for again.
const RETURNED: usize = 32 << 20;
/// So many bytes are zeroed by giving their pages back, rather than by touching them.
const PUNCHED: usize = 1 << 20;

/// What a PE knows about the heap.
pub struct Heap {
    arena: Arena,
    /// How much of each heap this process can access.
    admitted: usize,
    has_warned: bool,
}

impl Heap {
    pub(super) fn new(size: usize) -> Self {
        Self { arena: Arena::new(size), admitted: 0, has_warned: false }
    }
}

/// A block that is asked for.
#[derive(Clone, Copy)]
pub struct Wish {
    /// Not zero.
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub zeroed: bool,
}

impl World {
    /// A new block, if there is room. It ends with a barrier.
    pub fn allocate(&self, wish: Wish) -> Result<Option<*mut u8>> {
        let dirty = space::heap_reach();
        let block = self.take(wish);
        if let Some(block) = block.as_ref().filter(|block| wish.zeroed && block.start < dirty) {
            self.zero(block.start..block.end.min(dirty));
        }
        let agreed = self.agree(block.as_ref().map_or(0, |block| block.start), wish.size);
        agreed.inspect_err(|_| block.clone().into_iter().for_each(|block| self.give_back(block)))?;
        Ok(block.map(|block| self.heap().wrapping_add(block.start)))
    }

    /// Frees a block, after a barrier.
    pub fn free(&self, address: *mut u8) -> Result<()> {
        let block = self.block(address)?;
        self.agree(block.start, 0)?;
        self.give_back(block);
        Ok(())
    }

    /// Gives a block another size, which is not zero, between two barriers. Without room it stays as it is.
    pub fn reallocate(&self, address: *mut u8, size: usize) -> Result<Option<*mut u8>> {
        let old = self.block(address)?;
        self.agree(old.start, size)?;
        let resized = self.books().arena.resize(old.start, size);
        let new = if let Some(new) = resized {
            self.reach(&mut self.books(), new.end);
            self.retire(new.end.min(old.end)..old.end);
            Some(new)
        } else {
            self.take(Wish { size, align: 1, zeroed: false }).inspect(|new| {
                // SAFETY: they are two blocks of this PE's heap, and the new one is the larger.
                unsafe { self.heap().add(new.start).copy_from_nonoverlapping(address, old.len()) };
                self.give_back(old);
            })
        };
        self.team.sync()?;
        Ok(new.map(|new| self.heap().wrapping_add(new.start)))
    }

    /// Frees all blocks and their pages. No PE uses them any more.
    pub(super) fn clear_heap(&self) {
        let mut books = self.books();
        (books.arena, books.admitted) = (Arena::new(self.heap_size), 0);
        fork::regions().remove(self.heap().addr());
        self.window.set_dumped(false);
        self.zero(0..space::heap_reach());
    }

    fn books(&self) -> MutexGuard<'_, Heap> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn block(&self, address: *mut u8) -> Result<Range<usize>> {
        let block = self.books().arena.block(address.addr().wrapping_sub(self.heap().addr()));
        let me = self.me();
        block.ok_or_else(|| {
            error!(Buffer, "{address:p} on PE {me} is no block of the symmetric heap, or was freed already")
        })
    }

    /// A barrier, in which PEs that disagree stop before their heaps drift apart.
    fn agree(&self, offset: usize, size: usize) -> Result<()> {
        self.settle();
        self.team.agree(size, offset, "blocks or alignments")
    }

    fn take(&self, Wish { size, align, .. }: Wish) -> Option<Range<usize>> {
        let mut books = self.books();
        let block = if align <= self.alignment { books.arena.allocate(size, align) } else { None };
        if let Some(block) = &block {
            self.reach(&mut books, block.end);
        } else if !std::mem::replace(&mut books.has_warned, true) && self.me() == 0 {
            let needed = books.arena.top().saturating_add(size).saturating_add(align).div_ceil(1 << 20);
            super::runtime::say(&if align > self.alignment {
                format!("the symmetric heap aligns blocks to at most {} bytes, not {align}", self.alignment)
            } else if size > env::LARGEST_HEAP {
                format!("no symmetric heap has room for {size} bytes; is the size right?")
            } else {
                format!(
                    "the symmetric heap of {} MiB has no room for {size} bytes more; set \
                     SHMEM_SYMMETRIC_SIZE={needed}M or more",
                    self.heap_size >> 20
                )
            });
        }
        block
    }

    /// Makes the heap symmetric up to an offset.
    fn reach(&self, books: &mut Heap, end: usize) {
        if end > books.admitted {
            // Each step takes a system call for each PE.
            let len = end.max(books.admitted / 4 * 5).next_multiple_of(GRAIN).min(self.heap_size);
            Call::UNNAMED.check(self.admit(books.admitted..len));
            books.admitted = len;
            // SAFETY: the first changes only what a core dump holds. The pages are mapped until `clear_heap`.
            unsafe {
                libc::madvise(self.heap().cast(), len, libc::MADV_DODUMP);
                fork::regions().insert(self.own_pages(self.heap().expose_provenance(), 0, len));
            }
        }
        space::set_heap_reach(space::heap_reach().max(end.next_multiple_of(page_size())));
    }

    fn give_back(&self, block: Range<usize>) {
        self.books().arena.free(block.start);
        self.retire(block);
    }

    fn retire(&self, range: Range<usize>) {
        if range.len() >= RETURNED {
            self.zero(range);
        }
    }

    /// Zeroes a range of this PE's heap that nobody uses.
    fn zero(&self, range: Range<usize>) {
        let (heap, page) = (self.heap(), page_size());
        let pages = range.start.next_multiple_of(page)..range.end / page * page;
        // SAFETY: the range is within the heap.
        unsafe {
            let fill = |range: Range<usize>| heap.add(range.start).write_bytes(0, range.len());
            if pages.len() >= PUNCHED
                && libc::madvise(heap.add(pages.start).cast(), pages.len(), libc::MADV_REMOVE) == 0
            {
                fill(range.start..pages.start);
                fill(pages.end..range.end);
            } else {
                fill(range);
            }
        }
    }
}
