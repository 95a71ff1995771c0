//! Teams of PEs, and their collectives.
//!
//! Short data goes through the engine's collectives. So does all data of a team that spans nodes. Within a
//! node long data is mapped, so between two barriers each PE copies it straight from where it lies.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::{Call, Main, Members, Strides, access, address, strided};
use crate::base::error::ensure;
use crate::base::{Peer, Rank, Result};
use crate::coll::{self, Blocks, Prefix, Role, forms};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::runtime;

/// From so many bytes for each pair, one copy saves more than a second barrier costs.
const DIRECT: usize = 4096;

/// A team that this PE is in.
pub struct Team {
    pub members: Members,
    /// Whether they are all on this node.
    is_local: bool,
    collectives: Arc<coll::Team>,
    /// The splits so far, which all members count alike.
    splits: AtomicU64,
}

impl Team {
    /// Reports call it by its `name`.
    pub(super) fn new(members: Members, context: runtime::Context, name: &str) -> Self {
        let collectives = coll::Team::new(members.iter().map(Peer).collect(), context);
        collectives.set_name(name.as_bytes());
        let is_near = !members.iter().any(|pe| runtime::engine().is_remote(Peer(pe)));
        Self { members, is_local: is_near, collectives, splits: AtomicU64::new(0) }
    }

    /// This PE's number in it.
    #[inline(always)]
    pub fn me(&self) -> i32 {
        self.collectives.rank().index() as i32
    }

    /// The team of some members, if this PE is one. All call it, and name sets that are equal or disjoint.
    pub fn split(&self, members: Members) -> Option<Self> {
        let context = self.collectives.context().derive(self.splits.fetch_add(1, Relaxed));
        members.number_of(super::world().me())?;
        Some(Self::new(members, context, &format!("the team of {members}")))
    }

    /// The team of some members, of which this PE is one. Only they call it, and once for each `salt`.
    pub fn active_set(&self, members: Members, salt: u64) -> Self {
        let words = [u64::MAX, members.start.into(), members.stride as u64, members.size.into(), salt];
        let context = words.into_iter().fold(self.collectives.context(), runtime::Context::derive);
        Self::new(members, context, &format!("the active set of {members}"))
    }

    /// Returns once all members have called it. Then each sees what the others on its node stored or queued.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.collectives.run(&forms::Barrier {})
    }

    /// Each member's value.
    pub fn all_gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![mine; self.members.size as usize];
        let blocks = Blocks::split(&Buffer::of_mut(&mut all), self.members.size as usize);
        self.collectives.run_internal(&forms::Allgather { mine: None, blocks })?;
        Ok(all)
    }

    /// The greatest of all members' values, element by element.
    pub fn all_max<T: AsMut<[usize]>>(&self, mut values: T) -> Result<T> {
        let result = Buffer::of_mut(values.as_mut());
        let reducer = Reducer::new(Op::Max, Named::UnsignedLong.datatype())?;
        self.collectives.run_internal(&forms::Allreduce { mine: None, result, reducer })?;
        Ok(values)
    }

    /// A barrier that fails unless all members bring the same `size`, and the same `choice` of `what`.
    pub(super) fn agree(&self, size: usize, choice: usize, what: &str) -> Result<()> {
        self.agree_and_vote(size, choice, what, true).map(drop)
    }

    /// The same, and says whether all members have voted yes.
    pub(super) fn agree_and_vote(&self, size: usize, choice: usize, what: &str, vote: bool) -> Result<bool> {
        let [most, not_least, last, not_first, veto] =
            self.all_max([size, !size, choice, !choice, usize::from(!vote)])?;
        let least = !not_least;
        ensure!(least == most, NotSame, "the PEs ask for different sizes, from {least} to {most} bytes");
        ensure!(last == !not_first, NotSame, "the PEs name different {what}");
        Ok(veto == 0)
    }

    /// Every member, starting with this one, so that not all read from the same at once. Each has its
    /// number in the team and in the world.
    fn rotated(&self) -> impl Iterator<Item = (usize, i32)> {
        let (me, members) = (self.me(), self.members);
        (me..members.size as i32)
            .chain(0..me)
            .filter_map(move |pe| Some((pe as usize, members.get(pe)? as i32)))
    }

    /// Runs `copy` once all members are ready, and returns once all are done. They must agree on what it moves.
    fn between_barriers(&self, len: usize, root: i32, copy: impl FnOnce()) -> Result<()> {
        self.agree(len, root as usize, "roots")?;
        copy();
        self.sync()
    }
}

/// For each of these, `dest` and `source` are symmetric and have room for what the call moves, and the
/// program leaves them alone meanwhile. Lengths are in bytes.
impl Team {
    /// Copies a valid root's `source` to the `dest` of every other member.
    pub unsafe fn broadcast(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: i32,
        call: Call,
    ) -> Result<()> {
        let is_root = root == self.me();
        // SAFETY: the caller's promise. The root's buffer is only read.
        unsafe {
            if len >= DIRECT && self.is_local {
                let from = self.members.get(root).filter(|_| !is_root);
                let copy = |from| access::get(Main, dest, source, len, from as i32, call);
                return self.between_barriers(len, root, || from.into_iter().for_each(copy));
            }
            let role = match is_root {
                true => Role::Root(Buffer::bytes(source.cast_mut(), len), None),
                false => Role::Member(Rank(root as u32), Buffer::bytes(dest, len)),
            };
            self.collectives.run(&forms::Bcast { role })
        }
    }

    /// Lays each member's `source` end to end in every `dest`. All have the same `len`.
    pub unsafe fn collect_evenly(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        call: Call,
    ) -> Result<()> {
        // SAFETY: the caller's promise. `source` is only read.
        unsafe {
            if len >= DIRECT && self.is_local {
                let copy =
                    |(at, pe): (usize, i32)| access::get(Main, dest.add(at * len), source, len, pe, call);
                return self.between_barriers(len, 0, || self.rotated().for_each(copy));
            }
            let blocks =
                Blocks::Even { all: Buffer::bytes(dest, len * self.members.size as usize), each: len };
            self.collectives
                .run(&forms::Allgather { mine: Some(Buffer::bytes(source.cast_mut(), len)), blocks })
        }
    }

    /// The same where each has a `len` of its own. It checks `dest` itself, once it knows the length.
    pub unsafe fn collect(&self, dest: *mut u8, source: *const u8, len: usize, call: Call) -> Result<()> {
        let lens = self.all_gather(len)?;
        if !self.is_local {
            let total = lens.iter().sum();
            if total > 0 {
                address::own_offset(dest, total, 1, call);
            }
            // SAFETY: the caller's promise, and `dest` was just checked. `source` is only read.
            let (mine, all) = unsafe { (Buffer::bytes(source.cast_mut(), len), Buffer::bytes(dest, total)) };
            let blocks =
                lens.iter().scan(0, |at, &len| Some(all.slice(std::mem::replace(at, *at + len), len)));
            let blocks = Blocks::Listed(blocks.collect());
            return self.collectives.run(&forms::Allgather { mine: Some(mine), blocks });
        }
        let before: usize = lens[..self.me() as usize].iter().sum();
        for (_, pe) in self.rotated() {
            // SAFETY: the caller's promise.
            unsafe { access::put(Main, dest.wrapping_add(before), source, len, pe, call) };
        }
        self.sync()
    }

    /// Gives each member its block of `source`, and takes one from each. `strides` describes one block.
    pub unsafe fn all_to_all(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        call: Call,
    ) -> Result<()> {
        let Strides { to, from, size, count } = strides;
        // SAFETY: the caller's promise. `source` is only read.
        unsafe {
            let (each, all) = (size * count, count * self.members.size as usize);
            let exchange = |dest, source: *const u8| {
                let blocks = |at| Blocks::Even { all: Buffer::bytes(at, size * all), each };
                let (send, receive) = (Some(blocks(source.cast_mut())), blocks(dest));
                self.collectives.run(&forms::Alltoall { send, receive })
            };
            if strides.is_dense() && (each < DIRECT || !self.is_local) {
                return exchange(dest, source);
            }
            if !self.is_local {
                let (mut sent, mut received) = (vec![0; size * all], vec![0; size * all]);
                Strides { to: size as isize, from, size, count: all }.copy(sent.as_mut_ptr(), source);
                exchange(received.as_mut_ptr(), sent.as_ptr())?;
                Strides { to, from: size as isize, size, count: all }.copy(dest, received.as_ptr());
                return Ok(());
            }
            let mine = source.wrapping_offset(from * (count * self.me() as usize) as isize);
            self.between_barriers(each, 0, || {
                for (at, pe) in self.rotated() {
                    let block = dest.wrapping_offset(to * (count * at) as isize);
                    strided::get(Main, block, mine, strides, pe, call);
                }
            })
        }
    }

    /// Sets every `dest` to the reduction of all `source`s. The two may be the same.
    pub unsafe fn reduce(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        op: Op,
        of: Named,
    ) -> Result<()> {
        // SAFETY: the caller's promise. `source` is only read.
        let (mine, result) = unsafe { (Buffer::bytes(source.cast_mut(), len), Buffer::bytes(dest, len)) };
        let (mine, reducer) = ((source != dest).then_some(mine), Reducer::new(op, of.datatype())?);
        self.collectives.run(&forms::Allreduce { mine, result, reducer })
    }

    /// Sets each `dest` to the sum of the `source`s up to its member. The two may be the same.
    pub unsafe fn scan(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        prefix: Prefix,
        of: Named,
    ) -> Result<()> {
        let reducer = Reducer::new(Op::Sum, of.datatype())?;
        // SAFETY: the caller's promise. `source` is only read, and zero bytes are a zero of every type.
        unsafe {
            let (mine, result) = (Buffer::bytes(source.cast_mut(), len), Buffer::bytes(dest, len));
            self.collectives.run(&forms::Scan { prefix, mine, result, reducer })?;
            if prefix == Prefix::Exclusive && self.me() == 0 {
                dest.write_bytes(0, len);
            }
        }
        Ok(())
    }
}
