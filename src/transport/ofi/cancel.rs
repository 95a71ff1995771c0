//! Keeps the [tokens](crate::transport::shm::token) of offers from other nodes, and takes one for a sender that asks.
//!
//! The helper thread can answer, so a cancellation does not wait for the target's program.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use super::{Completion, Pace, ReplyTo, Service, lock, network, request_am};
use crate::base::Peer;
use crate::transport::shm::token::Token;

/// Calls `visit` with the word of a token from a far peer.
pub fn with_word<R>(from: Peer, lane: usize, token: Token, visit: impl FnOnce(&AtomicU32) -> R) -> R {
    static WORDS: Mutex<BTreeMap<(u32, usize, u32), AtomicU32>> = Mutex::new(BTreeMap::new());
    visit(lock(&WORDS).entry((from.0, lane, token.word)).or_default())
}

/// Takes the token of an offer to a far peer, and says whether that came before a match.
pub(super) fn retract(to: Peer, lane: usize, token: Token) -> bool {
    let (tally, mut is_first) = (Completion::default(), 0);
    let (lane, token) = ([lane as u8], bytemuck::bytes_of(&token));
    // SAFETY: the byte is left alone until the tally is clear.
    unsafe { request_am(to, Service::Cancel, Pace::Now, &lane, token, &raw mut is_first, 1, &tally) };
    network().wait_until(|_| tally.is_done()).finish();
    is_first != 0
}

/// Serves [`retract`].
pub(super) fn on_retraction(caller: ReplyTo, request: &[u8]) {
    let token: Token = bytemuck::pod_read_unaligned(&request[1..]);
    let is_first = with_word(caller.peer, request[0].into(), token, |word| token.take(word));
    caller.reply(&[is_first.into()]);
}
