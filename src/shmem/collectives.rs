//! The collectives that move a program's data. Each `dest` and `source` is symmetric, and has just what the call moves.
//!
//! Short data goes through the engine's collectives. So does all data of a team that spans nodes. Within a node long
//! data is mapped, so between two barriers each PE copies it straight from where it lies.

use super::access::{self, PutMode};
use super::{Call, Main, RawBytes, Strides, SymmetricAddress, Team};
use crate::base::{Rank, Result};
use crate::coll::{Blocks, Prefix, Role, forms};
use crate::datatype::{Named, Op, Reducer};

/// From so many bytes for each pair, one copy saves more than a second barrier costs.
const DIRECT: usize = 4096;

impl Team {
    /// Every member, starting with this one, so that not all read from the same at once. Each has its number in the
    /// team and in the world.
    fn rotated(&self) -> impl Iterator<Item = (usize, i32)> {
        let (me, members) = (self.me(), self.members);
        let numbers = (me..members.size as i32).chain(0..me);
        numbers.filter_map(move |pe| Some((pe as usize, members.get(pe)? as i32)))
    }

    /// Runs `copy` once all members are ready, and returns once all are done. They must agree on what it moves.
    fn between_barriers(&self, len: usize, root: i32, copy: impl FnOnce()) -> Result<()> {
        self.agree(len, root as usize, "roots", true)?;
        copy();
        self.sync()
    }

    /// Copies a valid root's `data`, which is at `source`, to the `data` of every other member.
    pub fn broadcast(&self, data: RawBytes, source: SymmetricAddress, root: i32, call: Call) -> Result<()> {
        let is_root = root == self.me();
        if data.size() >= DIRECT && self.is_local {
            let from = self.members.get(root).filter(|_| !is_root);
            let copy = |from| access::get(Main, data, source, from as i32, call);
            return self.between_barriers(data.size(), root, || from.into_iter().for_each(copy));
        }
        let data = data.buffer();
        let role = if is_root { Role::Root(data, None) } else { Role::Member(Rank(root as u32), data) };
        self.collectives.run(&forms::Bcast { role })
    }

    /// Lays each member's `source` end to end in every `dest`. All have the same length, and are at `from`.
    pub fn collect_evenly(
        &self,
        dest: RawBytes,
        source: RawBytes,
        from: SymmetricAddress,
        call: Call,
    ) -> Result<()> {
        let each = source.size();
        if each >= DIRECT && self.is_local {
            let copy = |(at, pe)| access::get(Main, dest.slice(at * each, each), from, pe, call);
            return self.between_barriers(each, 0, || self.rotated().for_each(copy));
        }
        let blocks = Blocks::Even { all: dest.buffer(), each };
        self.collectives.run(&forms::Allgather { mine: Some(source.buffer()), blocks })
    }

    /// The same where each has a length of its own. `dest` gives the bytes at `to` for their sum.
    pub fn collect<'a>(
        &self,
        dest: impl FnOnce(usize) -> RawBytes<'a>,
        to: SymmetricAddress,
        source: RawBytes<'static>,
        call: Call,
    ) -> Result<()> {
        let lens = self.all_gather(source.size())?;
        let dest = dest(lens.iter().sum());
        let blocks = lens.iter().scan(0, |at, &len| Some(dest.slice(std::mem::replace(at, *at + len), len)));
        if !self.is_local {
            let blocks = Blocks::Listed(blocks.map(RawBytes::buffer).collect());
            return self.collectives.run(&forms::Allgather { mine: Some(source.buffer()), blocks });
        }
        let mine = to.offset(lens[..self.me() as usize].iter().sum::<usize>() as isize);
        self.rotated().for_each(|(_, pe)| access::put(Main, mine, source, pe, PutMode::OnReturn, call));
        self.sync()
    }

    /// Gives each member its part of `source`, which is at `from`, and takes one from each. All strides are positive.
    pub fn all_to_all(
        &self,
        dest: RawBytes,
        source: RawBytes,
        from: SymmetricAddress,
        all: Strides,
        call: Call,
    ) -> Result<()> {
        let part = Strides { count: all.count / self.members.size as usize, ..all };
        let each = part.size * part.count;
        let exchange = |dest: RawBytes, source: RawBytes| {
            let [receive, send] = [dest, source].map(|bytes| Blocks::Even { all: bytes.buffer(), each });
            self.collectives.run(&forms::Alltoall { send: Some(send), receive })
        };
        if all.is_dense() && (each < DIRECT || !self.is_local) {
            return exchange(dest, source);
        }
        if !self.is_local {
            let mut packed = [(); 2].map(|()| vec![0_u8; all.size * all.count]);
            let [received, sent] = packed.each_mut().map(|bytes| RawBytes::of_mut(bytes));
            Strides { to: all.size as isize, ..all }.copy(sent, source);
            exchange(received, sent)?;
            Strides { from: all.size as isize, ..all }.copy(dest, received);
            return Ok(());
        }
        let mine = from.offset(all.from * part.count as isize * self.me() as isize);
        let (step, (_, len)) = (all.to as usize * part.count, part.span(all.to)?);
        let copy = |(at, pe)| access::get_blocks(Main, dest.slice(at * step, len), mine, part, pe, call);
        self.between_barriers(each, 0, || self.rotated().for_each(copy))
    }

    /// Sets every `dest` to the reduction of all `source`s. The two may be the same.
    pub fn reduce(&self, [dest, source]: [RawBytes; 2], op: Op, of: Named) -> Result<()> {
        let mine = (source.start() != dest.start()).then(|| source.buffer());
        let (result, reducer) = (dest.buffer(), Reducer::new(op, of.datatype())?);
        self.collectives.run(&forms::Allreduce { mine, result, reducer })
    }

    /// Sets each `dest` to the sum of the `source`s up to its member. The two may be the same.
    pub fn scan(&self, [dest, source]: [RawBytes; 2], prefix: Prefix, of: Named) -> Result<()> {
        let (mine, result, reducer) = (source.buffer(), dest.buffer(), Reducer::new(Op::Sum, of.datatype())?);
        self.collectives.run(&forms::Scan { prefix, mine, result, reducer })?;
        if prefix == Prefix::Exclusive && self.me() == 0 {
            // Zero bytes are a zero of every type.
            dest.zero();
        }
        Ok(())
    }
}
