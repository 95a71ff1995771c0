//! The file pointer that all ranks of an open file share. It counts etypes.
//!
//! It is one word in the memory of rank 0's job, which ranks of connected jobs map too. Those on other
//! nodes have rank 0's process run the atomic, whatever its program is doing. Collectives order every store against its
//! readers, so the word itself needs no ordering.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::{Peer, Result};
use crate::runtime::engine;
use crate::shm::LINE_PAIR;
use crate::shm::heap::{HeapBlock, Mapped, MappedAs, SharedAddress};
use crate::transport::rma::{self, Atomic, Registration, WordOp};

/// One rank's way to the pointer.
pub enum SharedPointer {
    /// The file has only this rank.
    Private(AtomicU64),
    /// Its creator frees it by dropping it, which it does once all ranks have closed the file or failed to open it.
    Mapped { word: MappedAs<AtomicU64>, _owned: Option<(Registration, HeapBlock)> },
    /// Its creator is on another node, and has it at this address.
    Remote(Peer, usize),
}

/// By this the other ranks join a pointer: its address in its creator's process, and then its [`SharedAddress`].
type PointerAddress = [u64; 4];

impl SharedPointer {
    pub fn create(ranks: usize) -> Result<(Arc<Self>, PointerAddress)> {
        if ranks == 1 {
            return Ok((Arc::new(Self::Private(AtomicU64::new(0))), [0; 4]));
        }
        let block = engine().job().heap().zeroed(size_of::<u64>(), LINE_PAIR)?;
        let registration = Registration::of_mapped(block.view(), size_of::<u64>());
        let [segment, len, at] = bytemuck::cast(block.view().shared_address());
        let (address, word) = (registration.address() as u64, MappedAs::new(block.view().clone()));
        let pointer = Self::Mapped { word, _owned: Some((registration, block)) };
        Ok((Arc::new(pointer), [address, segment, len, at]))
    }

    pub fn join(creator: Peer, [address, shared @ ..]: PointerAddress) -> Result<Self> {
        if engine().is_remote(creator) {
            return Ok(Self::Remote(creator, address as usize));
        }
        let shared: SharedAddress = bytemuck::cast(shared);
        let word = MappedAs::new(Mapped::open(engine().memory_of(creator).memory(), shared)?);
        Ok(Self::Mapped { word, _owned: None })
    }

    fn word(&self) -> &AtomicU64 {
        match self {
            Self::Private(word) => word,
            Self::Mapped { word, .. } => word,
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
        rma::fetch(creator, address, Atomic::Update(WordOp::Add, etypes))
            .expect("all ranks close a file together")
    }
}
