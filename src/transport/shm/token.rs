//! Decides between the match of a rendezvous and its cancellation, with no help from the other rank.
//!
//! Each RTS that waits for a CTS has a *token*. The receiver takes it to match the message and the sender to cancel it,
//! and only the first succeeds. It is a word in the channel's memory, so a match touches only the receiver's own cache.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::base::Result;
use crate::base::slab::{Id, NONE, Slab};
use crate::job::JobMemory;
use crate::shm::{Field, FileExtent, LayoutBuilder, Segment, Shared};

/// The words in a channel's first page.
const OWN_WORDS: usize = 320;
/// Those in its first further table. Each later one has twice as many, and all suffice for a lane's requests.
const TABLE_WORDS: usize = 1024;
const TABLES: usize = 16;

/// A word, and its value until the token is taken. Taking adds one, which readies the word for its next token. So the two are
/// an id and its generation in a [`Slab`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    pub word: u32,
    value: u32,
}

impl Token {
    /// That of an RTS which waits for no CTS.
    pub const NONE: Self = Self { word: NONE, value: 0 };

    /// A new one for a holder. The sender removes that from `holders` only once the token has been taken.
    #[inline]
    pub fn issue<T>(holders: &mut Slab<T>, holder: T) -> Self {
        let word = holders.insert(holder);
        Self { word, value: holders.get(word).expect("just inserted").1 }
    }

    /// Says whether the caller is the first to take it. Nothing is published by that, so it needs no order.
    #[inline]
    pub fn take(self, word: &AtomicU32) -> bool {
        word.compare_exchange(self.value, self.value.wrapping_add(1), Relaxed, Relaxed).is_ok()
    }

    pub fn is_taken(self, word: &AtomicU32) -> bool {
        word.load(Relaxed) != self.value
    }
}

/// The tokens' part of a channel's first page.
#[repr(C, align(128))]
pub struct TokenPage {
    /// Where the further tables lie, or zero. The sender makes one before it sends the RTS that first needs it.
    tables: [AtomicU64; TABLES],
    words: [AtomicU32; OWN_WORDS],
}

// SAFETY: only atomics.
unsafe impl Shared for TokenPage {}

/// One end's mappings of a channel's further tables.
#[derive(Default)]
pub struct TokenTables(Vec<Segment>);

/// The layout of a further table, and its bytes.
fn layout(table: usize) -> (Field<AtomicU32>, usize) {
    let mut layout = LayoutBuilder::default();
    (layout.array(TABLE_WORDS << table), layout.size())
}

impl TokenTables {
    /// A token's word. The sender asks for it before the token travels, which makes its table if there is none.
    #[inline]
    pub fn word<'a>(&'a mut self, page: &'a TokenPage, memory: &JobMemory, at: Id) -> Result<&'a AtomicU32> {
        match page.words.get(at as usize) {
            Some(word) => Ok(word),
            None => self.further_word(page, memory, at as usize - OWN_WORDS),
        }
    }

    #[cold]
    fn further_word(&mut self, page: &TokenPage, memory: &JobMemory, index: usize) -> Result<&AtomicU32> {
        let table = (index / TABLE_WORDS + 1).ilog2() as usize;
        for next in self.0.len()..=table {
            let (offset, bytes) = (&page.tables[next], layout(next).1);
            self.0.push(match offset.load(Relaxed) {
                0 => memory.allocate(bytes).inspect(|made| offset.store(made.extent().offset, Relaxed))?,
                known => memory.memory().map(FileExtent::new(known, bytes))?,
            });
        }
        Ok(&self.0[table].get(layout(table).0)[index + TABLE_WORDS - (TABLE_WORDS << table)])
    }
}

impl TokenPage {
    /// Where the further tables lie.
    pub fn tables(&self) -> impl Iterator<Item = FileExtent> {
        let offsets = self.tables.iter().map(|offset| offset.load(Relaxed)).take_while(|&offset| offset != 0);
        offsets.enumerate().map(|(table, offset)| FileExtent::new(offset, layout(table).1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::shm::channel::{RingSegment, RingSize};

    #[test]
    fn each_token_is_taken_once_by_either_end_also_after_its_word_is_reused() {
        let memory = JobMemory::create(1).unwrap();
        let channel = RingSegment::create(&memory, RingSize::FIRST).unwrap();
        let (mut holders, mut ends) = (Slab::default(), <[TokenTables; 2]>::default());
        let mut take = |end: usize, token: Token| {
            token.take(ends[end].word(channel.tokens(), &memory, token.word).unwrap())
        };
        let mut stale = Vec::new();
        for round in 0..3 {
            let tokens: Vec<_> = (0..10_000).map(|_| Token::issue(&mut holders, ())).collect();
            assert!(!stale.iter().any(|&token| take(1, token)));
            for &token in &tokens {
                assert_eq!([take(round % 2, token), take(0, token), take(1, token)], [true, false, false]);
                holders.remove(token.word);
            }
            stale.extend(tokens);
        }
        assert_eq!(channel.tokens().tables().count(), 4);
    }
}
