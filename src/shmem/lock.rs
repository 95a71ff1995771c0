//! The distributed lock, in a symmetric `long`.

use super::queue_lock::{self, IN_USE, Words};
use super::{Atomic, Call, Context, Main, SymmetricAddress, WordOp, access, address, require, wait, world};
use crate::base::lock::threaded;

pub struct Lock {
    /// The tail, on `home`. This PE's node is the next word.
    tail: SymmetricAddress,
    node_offset: usize,
    home: i32,
    me: i32,
    call: Call,
}

const WORD: usize = size_of::<u32>();

impl Lock {
    /// The lock at an address. If that is not symmetric, the job ends.
    #[inline(always)]
    pub fn at(address: SymmetricAddress, call: Call) -> Self {
        let (offset, world) = (address::own_offset(address.as_ptr(), 2 * WORD, 2 * WORD, call), world());
        // An array of locks is spread over the PEs.
        let home = (offset / (2 * WORD)) as u32 % world.team.members.size;
        Self { tail: address, node_offset: offset + WORD, home: home as i32, me: world.me() as i32, call }
    }

    pub fn set(&self) {
        // Threads of one PE take turns at its one node.
        while !self.claim_node() {
            let (why, me, tail) = ("already, or the lock did not start as zero", self.me, self.tail.as_ptr());
            require!(self.call, threaded(), "PE {me} holds the lock at {tail:p} {why}");
            self.await_node(|node| node == 0);
        }
        queue_lock::acquire(self);
    }

    /// Takes it if it is free, and says whether it was.
    pub fn try_set(&self) -> bool {
        wait::test(self.call, || (self.claim_node() && queue_lock::try_acquire(self)).then_some(())).is_some()
    }

    pub fn clear(&self) {
        let (me, tail, call) = (self.me, self.tail.as_ptr(), self.call);
        Context::main().quiet(call);
        require!(call, self.node() & IN_USE != 0, "PE {} does not hold the lock at {:p}", { me }, { tail });
        queue_lock::release(self);
    }

    fn claim_node(&self) -> bool {
        self.on_node(self.me, Atomic::CompareSwap(0, IN_USE)) == 0
    }

    /// Every step fetches, so none is ever chained.
    #[inline(always)]
    fn on_node(&self, pe: i32, atomic: Atomic<u32>) -> u32 {
        access::fetch(Main, self.tail.offset(WORD as isize), atomic, pe, self.call)
    }

    fn await_node(&self, is_ready: impl Fn(u32) -> bool) -> u32 {
        let about = || format!("the lock at {:p}", self.tail.as_ptr());
        wait::wait(self.node_offset..self.node_offset + WORD, self.call, about, || {
            Some(self.node()).filter(|&node| is_ready(node))
        })
    }
}

impl Words for Lock {
    fn me(&self) -> u32 {
        self.me as u32 + 1
    }

    fn swap_tail(&self, new: u32) -> u32 {
        access::fetch(Main, self.tail, Atomic::Update(WordOp::Set, new), self.home, self.call)
    }

    fn replace_tail(&self, old: u32, new: u32) -> bool {
        access::fetch(Main, self.tail, Atomic::CompareSwap(old, new), self.home, self.call) == old
    }

    fn mark(&self, name: u32, bits: u32) {
        self.on_node(name as i32 - 1, Atomic::Update(WordOp::Or, bits));
    }

    fn await_any(&self, bits: u32) -> u32 {
        self.await_node(|node| node & bits != 0)
    }

    fn node(&self) -> u32 {
        self.on_node(self.me, Atomic::Load)
    }

    fn clear_node(&self) {
        self.on_node(self.me, Atomic::Update(WordOp::Set, 0));
    }
}
