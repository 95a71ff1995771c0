//! The file pointer that all ranks of an open file share. It counts etypes.
//!
//! It is one word in the memory of rank 0's job, which ranks of connected jobs map too. Those on other
//! nodes ask rank 0's process, whatever its program is doing. Collectives order every store against its
//! readers, so the word itself needs no ordering.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::base::{Peer, Result};
use crate::runtime;
use crate::runtime::engine;
use crate::shm::{Field, FileExtent, LayoutBuilder, Segment};
use crate::transport::ofi::{self, Completion, Pace, ReplyTo, Service};

/// One rank's way to the pointer.
pub enum SharedPointer {
    /// The file has only this rank.
    Private(AtomicU64),
    /// Its creator frees it by dropping it, which it does once all ranks have closed the file or failed to open it.
    Mapped { segment: Segment, field: Field<AtomicU64>, is_creator: bool },
    /// Its creator is on another node, and knows it by this address.
    Remote(Peer, u64),
}

/// The pointers that this process has made for several ranks, by address.
fn made() -> MutexGuard<'static, BTreeMap<u64, Weak<SharedPointer>>> {
    static MADE: Mutex<BTreeMap<u64, Weak<SharedPointer>>> = Mutex::new(BTreeMap::new());
    MADE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Advances a pointer for a far rank.
fn serve(caller: ReplyTo, request: &[u8]) {
    let [address, etypes]: [u64; 2] = bytemuck::pod_read_unaligned(request);
    let pointer = made().get(&address).and_then(Weak::upgrade).expect("all ranks close a file together");
    caller.reply(&pointer.advance(etypes).to_ne_bytes());
}

fn layout() -> (Field<AtomicU64>, usize) {
    let mut layout = LayoutBuilder::default();
    (layout.array(1), layout.size())
}

impl SharedPointer {
    /// Makes the pointer of a file of so many ranks, and an address by which the others join.
    pub fn create(ranks: usize) -> Result<(Arc<Self>, u64)> {
        if ranks == 1 {
            return Ok((Arc::new(Self::Private(AtomicU64::new(0))), 0));
        }
        let (field, bytes) = layout();
        let segment = engine().job().memory.allocate(bytes)?;
        let address = segment.extent().offset;
        let pointer = Arc::new(Self::Mapped { segment, field, is_creator: true });
        ofi::serve(Service::Files, serve);
        let mut made = made();
        made.retain(|_, pointer| pointer.strong_count() > 0);
        made.insert(address, Arc::downgrade(&pointer));
        Ok((pointer, address))
    }

    pub fn join(creator: Peer, address: u64) -> Result<Self> {
        if engine().is_remote(creator) {
            return Ok(Self::Remote(creator, address));
        }
        let (field, bytes) = layout();
        let segment = engine().memory_of(creator).memory().map(FileExtent::new(address, bytes))?;
        Ok(Self::Mapped { segment, field, is_creator: false })
    }

    fn word(&self) -> &AtomicU64 {
        match self {
            Self::Private(word) => word,
            Self::Mapped { segment, field, .. } => &segment.get(*field)[0],
            Self::Remote(..) => unreachable!("only its creator sets a pointer"),
        }
    }

    pub fn get(&self) -> u64 {
        self.advance(0)
    }

    /// Only its creator does so.
    pub fn set(&self, etype: u64) {
        self.word().store(etype, Relaxed);
    }

    /// Claims some etypes, and returns the first.
    pub fn advance(&self, etypes: u64) -> u64 {
        let &Self::Remote(creator, address) = self else { return self.word().fetch_add(etypes, Relaxed) };
        let (request, mut first, tally) = ([address, etypes], [0; 8], Completion::default());
        // SAFETY: `first` is left alone until the tally is clear.
        unsafe {
            ofi::request_am(
                creator,
                Service::Files,
                Pace::Now,
                bytemuck::bytes_of(&request),
                &[],
                first.as_mut_ptr(),
                first.len(),
                &tally,
            );
        }
        runtime::wait(|| tally.is_done());
        u64::from_ne_bytes(first)
    }
}

impl Drop for SharedPointer {
    fn drop(&mut self) {
        if let Self::Mapped { segment, is_creator: true, .. } = self {
            // SAFETY: the collective that ended the file came after every rank's last use.
            unsafe { engine().job().memory.free(segment.extent()) };
        }
    }
}
