//! The table of collectives on slices. A row gives the blocking method, the nonblocking one, and their schedule.
//!
//! No schedule writes to an `Input`.

use std::ptr::NonNull;

use bytemuck::Pod;

use super::op::Reduction;
use super::slices::{Slice, neighbor_exchange, role};
use super::{Communicator, Request, Scope, note};
use crate::base::Result;
use crate::coll::Prefix::{Exclusive, Inclusive};
use crate::coll::forms::*;
use crate::coll::{Blocks, SizeCheck};
use crate::comm::Comm;
use crate::datatype::{Buffer, Reducer};

/// The type of each kind of parameter. What the engine keeps is borrowed for the lifetime, if one is given.
macro_rules! parameter {
    (Input $($life:lifetime)?) => { &$($life)? [T] };
    (Output $($life:lifetime)?) => { &$($life)? mut [T] };
    (Op $($life:lifetime)?) => { impl Reduction<T> $(+ $life)? };
    (Counts $($life:lifetime)?) => { &[usize] };
    (Root $($life:lifetime)?) => { usize };
    // Without `T`, so that each schedule is compiled once.
    (erased Input $life:lifetime) => { Slice<$life> };
    (erased Output $life:lifetime) => { Slice<$life> };
    (erased Op $life:lifetime) => { Reducer };
    (erased $kind:ident $life:lifetime) => { parameter!($kind) };
}

/// Each kind of parameter as a schedule takes it. With `detach`, a slice's borrow is left to the caller.
macro_rules! argument {
    (Input $slice:ident $($detach:ident)?) => { Slice::new::<T>($slice.len(), Buffer::of($slice)$(.$detach().clone())?) };
    (Output $slice:ident $($detach:ident)?) => { Slice::new::<T>($slice.len(), Buffer::of_mut($slice)$(.$detach().clone())?) };
    (Op $op:ident $($detach:ident)?) => { $op.reducer()? };
    ($kind:ident $other:ident $($detach:ident)?) => { $other };
}

/// After the arrow stands the slice that a request gives back, the two forms' names in MPI, and the schedule.
macro_rules! collectives {
    ($(
        $(#[$about:meta])* $name:ident($($parameter:ident: $kind:ident),*) -> $result:ident,
        $blocking:ident $nonblocking:ident: $(#[$inline:meta])? |$comm:pat_param| $schedule:expr;
    )*) => {
        $($(#[$inline])?
        fn $name<'a>($comm: &Comm, $($parameter: parameter!(erased $kind 'a)),*) -> Result<impl Schedule + use<'a>> {
            Ok($schedule)
        })*

        /// # Collectives
        ///
        /// All ranks call these in the same order, with the same root and operation, and with lengths that
        /// agree. A rank whose root does not exist, or whose slices do not fit each other, gets an error and
        /// takes no part. [`Scope`] has the nonblocking form of each.
        ///
        /// Where parts vary in length they lie one after another, and `counts` has the length of each.
        impl Communicator {
            /// Returns once all ranks have called it.
            #[doc(alias = "MPI_Barrier")]
            #[inline]
            pub fn barrier(&self) -> Result<()> {
                let _call = note!(self, MPI_Barrier);
                self.comm.team().run(&Barrier {})
            }

            $($(#[$about])*
            #[inline]
            pub fn $name<T: Pod>(&self, $($parameter: parameter!($kind)),*) -> Result<()> {
                let _call = note!(self, $blocking);
                // SAFETY: the schedule only reads its inputs, and is dropped here with its operation.
                #[allow(unused_unsafe, reason = "a broadcast has neither")]
                let schedule = unsafe { $name(&self.comm, $(argument!($kind $parameter)),*) }?;
                self.comm.team().run(&schedule)
            })*
        }

        /// # Collectives
        ///
        /// Each takes its place in the communicator's order when it is started, and goes on during any
        /// call that waits. All ranks use the same form.
        impl<'scope> Scope<'scope, '_> {
            /// Starts a [`Communicator::barrier`].
            pub fn barrier(&'scope self) -> Result<Request<'scope>> {
                let _call = note!(self.communicator(), MPI_Ibarrier);
                Ok(self.pending.barrier(self.communicator().comm.team().start(Barrier {})))
            }

            $(#[doc = concat!(
                "Starts a [`Communicator::", stringify!($name), "`]. Its request gives `", stringify!($result), "` back."
            )]
            pub fn $name<T: Pod>(
                &'scope self,
                $($parameter: parameter!($kind 'scope)),*
            ) -> Result<Request<'scope, &'scope mut [T]>> {
                let communicator = self.communicator();
                let _call = note!(communicator, $nonblocking);
                let mut result = NonNull::from($result);
                // SAFETY: the slices and the operation are borrowed for `'scope`, and `pending` completes the schedule
                // before that ends. It only reads its inputs, and until then nothing else uses the result.
                unsafe {
                    let $result = result.as_mut();
                    let schedule = $name(&communicator.comm, $(argument!($kind $parameter detach)),*)?;
                    Ok(self.pending.collective(communicator.comm.team().start(schedule), result))
                }
            })*
        }
    };
}

collectives! {
    /// Copies the root's `data` to every other rank's.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut seed = [if world.rank() == 0 { 42 } else { 0 }];
    /// world.broadcast(&mut seed, 0)?;
    /// assert_eq!(seed, [42]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Bcast")]
    broadcast(data: Output, root: Root) -> data, MPI_Bcast MPI_Ibcast:
    #[inline(always)] |comm| Bcast { role: role(comm, root, &data, || Ok(data.bytes.clone()))? };

    /// Fills the root's `all` with each rank's `part`, in the order of the ranks.
    ///
    /// On other ranks `all` is left alone, and may be empty.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut ranks = vec![usize::MAX; if world.rank() == 0 { world.size() } else { 0 }];
    /// world.gather(&[world.rank()], &mut ranks, 0)?;
    /// assert!(ranks.iter().copied().eq(0..ranks.len()));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Gather")]
    gather(part: Input, all: Output, root: Root) -> all, MPI_Gather MPI_Igather:
    |comm| Gather { role: role(comm, root, &part, || all.blocks_like("all", &part, comm.size()))?, even: true };

    /// A [`gather`](Self::gather) of parts that vary in length. Only the root's `counts` is read.
    #[doc(alias = "MPI_Gatherv")]
    gather_varying(part: Input, all: Output, counts: Counts, root: Root) -> all, MPI_Gatherv MPI_Igatherv:
    |comm| Gather { role: role(comm, root, &part, || all.cut_by_rank(counts, comm, &part))?, even: false };

    /// Fills each rank's `part` with its share of the root's `all`, in the order of the ranks.
    ///
    /// On other ranks `all` is not read, and may be empty.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut mine = [usize::MAX; 2];
    /// world.scatter(&Vec::from_iter(0..2 * world.size()), &mut mine, 0)?;
    /// assert_eq!(mine, [2 * world.rank(), 2 * world.rank() + 1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Scatter")]
    scatter(all: Input, part: Output, root: Root) -> part, MPI_Scatter MPI_Iscatter: |comm| {
        let role = role(comm, root, &part, || all.blocks_like("all", &part, comm.size()))?;
        Scatter { role, check: SizeCheck::Exact }
    };

    /// A [`scatter`](Self::scatter) of parts that vary in length. Only the root's `counts` is read.
    #[doc(alias = "MPI_Scatterv")]
    scatter_varying(all: Input, counts: Counts, part: Output, root: Root) -> part, MPI_Scatterv MPI_Iscatterv:
    |comm| {
        let role = role(comm, root, &part, || all.cut_by_rank(counts, comm, &part))?;
        Scatter { role, check: SizeCheck::Listed }
    };

    /// Fills every rank's `all` with each rank's `part`, in the order of the ranks.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut processes = vec![0; world.size()];
    /// world.all_gather(&[std::process::id()], &mut processes)?;
    /// assert_eq!(processes[world.rank()], std::process::id());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Allgather")]
    all_gather(part: Input, all: Output) -> all, MPI_Allgather MPI_Iallgather: #[inline(always)]
    |comm| Allgather { blocks: all.blocks_like("all", &part, comm.size())?, mine: Some(part.bytes) };

    /// An [`all_gather`](Self::all_gather) of parts that vary in length.
    ///
    /// ```
    /// for all in rmpi::launch(3, |world| {
    ///     let mut all = [0; 3];
    ///     world.all_gather_varying(&vec![world.rank(); world.rank()], &mut all, &[0, 1, 2]).map(|()| all)
    /// })? {
    ///     assert_eq!(all?, [1, 2, 2]);
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Allgatherv")]
    all_gather_varying(part: Input, all: Output, counts: Counts) -> all, MPI_Allgatherv MPI_Iallgatherv:
    |comm| Allgather { blocks: all.cut_by_rank(counts, comm, &part)?, mine: Some(part.bytes) };

    /// Cuts `data` into one equal part for each rank, and fills `result` with the parts meant for this one.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut senders = vec![usize::MAX; world.size()];
    /// world.all_to_all(&vec![world.rank(); world.size()], &mut senders)?;
    /// assert!(senders.into_iter().eq(0..world.size()));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Alltoall")]
    all_to_all(data: Input, result: Output) -> result, MPI_Alltoall MPI_Ialltoall: #[inline(always)] |comm| {
        let (len, send) = (data.len, data.split("data", comm.size())?);
        let receive = Blocks::Even { all: result.of_len("result", len)?, each: send.each().unwrap_or(0) };
        Alltoall { send: Some(send), receive }
    };

    /// An [`all_to_all`](Self::all_to_all) of parts that vary in length.
    ///
    /// An `all_to_all` of `counts` gives `result_counts`, as in `examples/sort.rs`.
    #[doc(alias = "MPI_Alltoallv")]
    all_to_all_varying(data: Input, counts: Counts, result: Output, result_counts: Counts)
        -> result, MPI_Alltoallv MPI_Ialltoallv: |comm| {
        let send = Some(data.cut(counts, comm.size(), ["data", "counts"])?);
        Alltoall { send, receive: result.cut(result_counts, comm.size(), ["result", "result_counts"])? }
    };

    /// Combines all ranks' `data`, element by element, into the root's `result`.
    ///
    /// On other ranks `result` is left alone, and may be empty.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut totals = [0; 2];
    /// world.reduce(&[1, 2], &mut totals, rmpi::op::Sum, 0)?;
    /// if world.rank() == 0 {
    ///     assert_eq!(totals, [world.size(), 2 * world.size()]);
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Reduce")]
    reduce(data: Input, result: Output, op: Op, root: Root) -> result, MPI_Reduce MPI_Ireduce:
    |comm| Reduce { role: role(comm, root, &data, || result.of_len("result", data.len))?, reducer: op };

    /// Combines all ranks' `data`, element by element, into every rank's `result`.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut first = [usize::MAX];
    /// world.all_reduce(&[world.rank()], &mut first, rmpi::op::Min)?;
    /// assert_eq!(first, [0]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Allreduce")]
    all_reduce(data: Input, result: Output, op: Op) -> result, MPI_Allreduce MPI_Iallreduce: #[inline(always)]
    |_| Allreduce { result: result.of_len("result", data.len)?, mine: Some(data.bytes), reducer: op };

    /// An [`all_reduce`](Self::all_reduce) whose result replaces `data`.
    #[doc(alias = "MPI_IN_PLACE")]
    all_reduce_in_place(data: Output, op: Op) -> data, MPI_Allreduce MPI_Iallreduce:
    #[inline(always)] |_| Allreduce { mine: None, result: data.bytes, reducer: op };

    /// Combines all ranks' `data`, and fills each rank's `part` with its equal share of that.
    #[doc(alias = "MPI_Reduce_scatter_block")]
    reduce_scatter(data: Input, part: Output, op: Op) -> part, MPI_Reduce_scatter_block MPI_Ireduce_scatter_block:
    |comm| {
        let all = data.of_len("data", part.len.saturating_mul(comm.size()))?;
        let bounds = (0..=comm.size()).map(|rank| rank * part.bytes.len()).collect();
        ReduceScatter { all, bounds, result: Some(part.bytes), reducer: op }
    };

    /// A [`reduce_scatter`](Self::reduce_scatter) into parts that vary in length.
    #[doc(alias = "MPI_Reduce_scatter")]
    reduce_scatter_varying(data: Input, counts: Counts, part: Output, op: Op)
        -> part, MPI_Reduce_scatter MPI_Ireduce_scatter: |comm| {
        let bounds = data.bounds(counts, comm.size(), ["data", "counts"])?;
        let result = Some(part.of_len("part", counts[comm.rank().index()])?);
        ReduceScatter { all: data.bytes, bounds, result, reducer: op }
    };

    /// Combines the `data` of the ranks up to and including this one into `result`.
    #[doc(alias = "MPI_Scan")]
    scan(data: Input, result: Output, op: Op) -> result, MPI_Scan MPI_Iscan:
    |_| Scan { prefix: Inclusive, result: result.of_len("result", data.len)?, mine: data.bytes, reducer: op };

    /// Combines the `data` of the ranks before this one into `result`. Rank 0's is left alone.
    ///
    /// ```
    /// let offsets = rmpi::launch(3, |world| {
    ///     let (len, mut offset) = (10 + world.rank(), [0]);
    ///     world.exclusive_scan(&[len], &mut offset, rmpi::op::Sum).unwrap();
    ///     offset[0]
    /// })?;
    /// assert_eq!(offsets, [0, 10, 21]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Exscan")]
    exclusive_scan(data: Input, result: Output, op: Op) -> result, MPI_Exscan MPI_Iexscan:
    |_| Scan { prefix: Exclusive, result: result.of_len("result", data.len)?, mine: data.bytes, reducer: op };

    /// On a [`Grid`](super::Grid), fills `all` with each neighbor's `part`.
    ///
    /// Each axis in turn has two neighbors: the one behind, then the one ahead. Beyond an edge there is
    /// none, and its share of `all` is left alone.
    #[doc(alias = "MPI_Neighbor_allgather")]
    neighbor_all_gather(part: Input, all: Output) -> all, MPI_Neighbor_allgather MPI_Ineighbor_allgather: |comm| {
        let send = |blocks| Ok(Blocks::Listed(vec![part.bytes.clone(); blocks]));
        neighbor_exchange(comm, send, |blocks| all.blocks_like("all", &part, blocks))?
    };

    /// A [`neighbor_all_gather`](Self::neighbor_all_gather) of parts that vary in length.
    #[doc(alias = "MPI_Neighbor_allgatherv")]
    neighbor_all_gather_varying(part: Input, all: Output, counts: Counts)
        -> all, MPI_Neighbor_allgatherv MPI_Ineighbor_allgatherv: |comm| {
        let send = |blocks| Ok(Blocks::Listed(vec![part.bytes; blocks]));
        neighbor_exchange(comm, send, |blocks| all.cut(counts, blocks, ["all", "counts"]))?
    };

    /// An [`all_to_all`](Self::all_to_all) with the neighbors of a
    /// [`neighbor_all_gather`](Self::neighbor_all_gather), in their order.
    #[doc(alias = "MPI_Neighbor_alltoall")]
    neighbor_all_to_all(data: Input, result: Output) -> result, MPI_Neighbor_alltoall MPI_Ineighbor_alltoall: |comm| {
        let result = result.of_len("result", data.len)?;
        neighbor_exchange(comm, |blocks| data.split("data", blocks), |blocks| Ok(Blocks::split(&result, blocks)))?
    };

    /// A [`neighbor_all_to_all`](Self::neighbor_all_to_all) of parts that vary in length, as halos do.
    #[doc(alias = "MPI_Neighbor_alltoallv")]
    neighbor_all_to_all_varying(data: Input, counts: Counts, result: Output, result_counts: Counts)
        -> result, MPI_Neighbor_alltoallv MPI_Ineighbor_alltoallv: |comm| {
        let receive = |blocks| result.cut(result_counts, blocks, ["result", "result_counts"]);
        neighbor_exchange(comm, |blocks| data.cut(counts, blocks, ["data", "counts"]), receive)?
    };
}
