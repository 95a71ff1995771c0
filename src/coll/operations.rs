//! The collectives as MPI defines them, for one group or for two, and the algorithm that each leads to.
//!
//! Rare algorithms are boxed, so that the future of a usual call is small.

use super::algorithm::direct_listed::{Flow, Remainder, at_once};
use super::algorithm::direct_scan::{Prefix, scan};
use super::algorithm::linear::Neighbors;
use super::algorithm::prelude::*;
use super::algorithm::*;
use super::team::call_log::{CallClass, CallSignature};

/// A collective with all its arguments.
#[allow(private_bounds, reason = "its futures must not leave `coll`")]
pub trait Schedule: Algorithms + Send + Sync {}

impl<S: Algorithms + Send + Sync> Schedule for S {}

/// The future of an algorithm.
pub(super) trait Running: Future<Output = Result<()>> + Send {}

impl<F: Future<Output = Result<()>> + Send> Running for F {}

pub(super) trait Algorithms {
    /// What the members must say alike, on the rank `me` of one group.
    fn signature(&self, me: Rank) -> CallSignature;

    /// The general algorithm.
    fn run(&self, guard: &mut TeamGuard) -> impl Running;

    /// The same in one round on a board, if it can be.
    #[inline(always)]
    fn run_in_one_round<'g>(&'g self, _guard: &'g mut TeamGuard) -> Option<impl Running> {
        None::<std::future::Ready<_>>
    }

    /// The same for a blocking call, if it can end within a moment.
    #[inline(always)]
    fn run_at_once(&self, _guard: &mut TeamGuard) -> Option<Result<()>> {
        None
    }
}

/// Declares each collective's arguments, and its general algorithm. After `or` stands its one-round form, after
/// `first` what a blocking call tries, and after `as` its [`CallSignature`].
macro_rules! schedules {
    (|$this:ident, $guard:ident, $me:ident| $($name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* }
        => $general:expr $(, or $short:expr)? $(=> first $quick:expr)?; as $signature:expr;)*) => {$(
        pub struct $name $(<$life>)? {
            $(pub $field: $type,)*
        }

        impl $(<$life>)? Algorithms for $name $(<$life>)? {
            #[inline(always)]
            #[allow(unused_variables, reason = "only a root needs its rank")]
            fn signature(&$this, $me: Rank) -> CallSignature {
                $signature
            }

            #[inline(always)]
            fn run(&$this, $guard: &mut TeamGuard) -> impl Running {
                $general
            }

            $(#[inline(always)]
            fn run_in_one_round<'g>(&'g $this, $guard: &'g mut TeamGuard) -> Option<impl Running> {
                $short
            })?

            $(#[inline(always)]
            fn run_at_once(&$this, $guard: &mut TeamGuard) -> Option<Result<()>> {
                $quick
            })?
        }
    )*};
}

schedules! { |self, guard, me|
    Barrier {} => barrier(guard), or one_round::barrier(guard); as CallSignature::of(CallClass::Barrier);
    Bcast<'a> { role: Role<Buffer<'a>, Buffer<'a>> } => bcast(guard, self), or one_round::bcast(guard, &self.role);
        as rooted(CallClass::Bcast, &self.role, me, |data| Some(data.len()), true);
    Gather<'a> { role: Role<Blocks<'a>, Buffer<'a>>, even: bool }
        => gather(guard, self), or self.even.then(|| one_round::gather(guard, &self.role)).flatten()
        => first (!self.even).then(|| at_once::<true>(guard, &self.role, SizeCheck::Listed)).flatten();
        as rooted(CallClass::Gather, &self.role, me, Blocks::each, self.even);
    Scatter<'a> { role: Role<Blocks<'a>, Buffer<'a>>, check: SizeCheck }
        => scatter(guard, self), or (self.check == SizeCheck::Exact).then(|| one_round::scatter(guard, &self.role)).flatten()
        => first (self.check != SizeCheck::Exact).then(|| at_once::<false>(guard, &self.role, self.check)).flatten();
        as rooted(CallClass::Scatter, &self.role, me, Blocks::each, self.check == SizeCheck::Exact);
    Allgather<'a> { mine: Option<Buffer<'a>>, blocks: Blocks<'a> }
        => allgather(guard, self), or one_round::allgather(guard, self.mine.as_ref(), &self.blocks);
        as sized(CallClass::Allgather, self.blocks.each());
    Alltoall<'a> { send: Option<Blocks<'a>>, receive: Blocks<'a> }
        => alltoall(guard, self), or one_round::alltoall(guard, self.send.as_ref(), &self.receive);
        as sized(CallClass::Alltoall, self.receive.each());
    Reduce<'a> { role: Role<Buffer<'a>, Buffer<'a>>, reducer: Reducer }
        => reduce(guard, self), or one_round::reduce(guard, &self.role, &self.reducer);
        as rooted(CallClass::Reduce, &self.role, me, |result| Some(result.len()), true);
    Allreduce<'a> { mine: Option<Buffer<'a>>, result: Buffer<'a>, reducer: Reducer }
        => allreduce(guard, self), or one_round::allreduce(guard, self.reduction());
        as sized(CallClass::Allreduce, Some(self.result.len()));
    ReduceScatter<'a> { all: Buffer<'a>, bounds: Vec<usize>, result: Option<Buffer<'a>>, reducer: Reducer }
        => reduce_scatter(guard, self); as sized(CallClass::ReduceScatter, self.bounds.last().copied());
    Scan<'a> { prefix: Prefix, mine: Buffer<'a>, result: Buffer<'a>, reducer: Reducer }
        => scan(guard, self.prefix, self.reduction()), or one_round::scan(guard, self.prefix, self.reduction());
        as sized(if self.prefix == Prefix::Inclusive { CallClass::Scan } else { CallClass::Exscan }, Some(self.mine.len()));
    NeighborExchange<'a> { neighbors: std::sync::Arc<Neighbors>, send: Blocks<'a>, receive: Blocks<'a> }
        => linear::with_neighbors(guard, &self.neighbors, &self.send, &self.receive);
        as CallSignature::of(CallClass::Neighbors);
}

#[inline(always)]
fn sized(class: CallClass, bytes: Option<usize>) -> CallSignature {
    CallSignature { bytes, ..CallSignature::of(class) }
}

/// `at_root` gives the bytes that each member has, if they are `even`.
#[inline(always)]
fn rooted<R>(
    class: CallClass,
    role: &Role<R, Buffer<'_>>,
    me: Rank,
    at_root: impl Fn(&R) -> Option<usize>,
    even: bool,
) -> CallSignature {
    let (root, bytes) = match role {
        Role::Root(all, _) => (me, at_root(all)),
        Role::Member(root, mine) => (*root, Some(mine.len())),
        Role::ProcNull => return CallSignature::of(class),
    };
    CallSignature { class, root: Some(root), bytes: bytes.filter(|_| even) }
}

/// Returns once all ranks have called it.
async fn barrier(guard: &mut TeamGuard<'_>) -> Result<()> {
    if guard.is_inter() {
        Box::pin(intercomm::barrier(guard)).await
    } else {
        knomial_bcast::barrier(guard).await
    }
}

/// Copies the root's buffer to the members'.
async fn bcast(guard: &mut TeamGuard<'_>, Bcast { role }: &Bcast<'_>) -> Result<()> {
    let (data, root) = match role {
        Role::Root(data, _) if !guard.is_inter() => (data, guard.team().rank()),
        Role::Member(root, data) if !guard.is_inter() => (data, *root),
        _ => return Box::pin(intercomm::bcast(guard, role)).await,
    };
    knomial_bcast::bcast(guard, data, root).await
}

/// Sets the root's buffer to the reduction of the members'.
async fn reduce(guard: &mut TeamGuard<'_>, Reduce { role, reducer }: &Reduce<'_>) -> Result<()> {
    let (mine, result, root) = match role {
        _ if guard.is_inter() => return Box::pin(intercomm::reduce(guard, role, reducer)).await,
        Role::Root(result, mine) if guard.team().size() == 1 => {
            return mine.iter().try_for_each(|mine| SizeCheck::Exact.deliver(result, mine));
        }
        Role::Root(result, mine) => (mine.as_ref().unwrap_or(result), Some(result), guard.team().rank()),
        Role::Member(root, mine) => (mine, None, *root),
        Role::ProcNull => return Ok(()),
    };
    knomial_reduce::reduce(guard, mine, result, reducer, root).await
}

impl Scan<'_> {
    #[inline(always)]
    fn reduction(&self) -> ReduceArgs<'_> {
        ReduceArgs { mine: &self.mine, out: &self.result, reducer: &self.reducer }
    }
}

impl Allreduce<'_> {
    #[inline(always)]
    fn reduction(&self) -> ReduceArgs<'_> {
        let Self { mine, result, reducer } = self;
        ReduceArgs { mine: mine.as_ref().unwrap_or(result), out: result, reducer }
    }
}

/// Sets `result` on all ranks to the reduction of `mine`, or without that of `result` itself.
async fn allreduce(guard: &mut TeamGuard<'_>, call: &Allreduce<'_>) -> Result<()> {
    if guard.is_inter() {
        Box::pin(intercomm::allreduce(guard, call.reduction())).await
    } else if guard.team().size() == 1 {
        call.mine.iter().for_each(|mine| transfer(&call.result, mine));
        Ok(())
    } else {
        knomial_reduce::allreduce(guard, call.reduction()).await
    }
}

/// Reduces `all`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of that. Without `result`,
/// they go to the start of `all`.
async fn reduce_scatter(guard: &mut TeamGuard<'_>, call: &ReduceScatter<'_>) -> Result<()> {
    let (ReduceScatter { all, bounds, result, reducer }, me) = (call, guard.team().rank().index());
    let staged = TempBuffer::new(if result.is_some() { 0 } else { bounds[me + 1] - bounds[me] })?;
    let args = ReduceArgs { mine: all, out: result.as_ref().unwrap_or(staged.get()), reducer };
    if guard.is_inter() {
        Box::pin(intercomm::reduce_scatter(guard, args, bounds)).await?;
    } else if guard.team().size() == 1 {
        transfer(args.out, all);
    } else {
        knomial_reduce::reduce_scatter(guard, args, bounds).await?;
    }
    transfer(all, staged.get());
    Ok(())
}

/// What a tree takes as the root's own buffer: `mine` if it is as long as its block. Otherwise that is `deliver`ed now.
fn own_block<'a>(
    mine: Option<&'a Buffer<'a>>,
    block: &'a Buffer<'a>,
    deliver: impl FnOnce(&Buffer<'_>) -> Result<()>,
) -> (&'a Buffer<'a>, Result<()>) {
    match mine {
        Some(mine) if mine.len() == block.len() => (mine, Ok(())),
        _ => (block, mine.map_or(Ok(()), deliver)),
    }
}

/// Fills each of the root's blocks from a member. Unless all know the blocks to be `even`, each goes straight to the root.
async fn gather(guard: &mut TeamGuard<'_>, &Gather { ref role, even }: &Gather<'_>) -> Result<()> {
    let (me, by_tree) = (guard.team().rank(), even && !guard.is_inter() && guard.team().size() > 1);
    match role {
        Role::Root(blocks, mine) if by_tree => {
            let block = blocks.get(me.index());
            let (fitting, fits) =
                own_block(mine.as_ref(), &block, |mine| SizeCheck::Exact.deliver(&block, mine));
            fits.and(knomial_gather::gather(guard, fitting, Some(blocks), me).await)
        }
        Role::Root(blocks, mine) => {
            let own = mine.clone().map(|mine| (blocks.get(me.index()), mine));
            linear::with_root(guard, Flow::AtRootOfGather(blocks), own, blocks.size_check()).await
        }
        Role::Member(root, mine) if by_tree => knomial_gather::gather(guard, mine, None, *root).await,
        Role::Member(root, mine) => {
            linear::with_root(guard, Flow::ToRoot(*root, mine), None, SizeCheck::Listed).await
        }
        Role::ProcNull => guard.across().sendrecv(None, None).await,
    }
}

/// Fills each member's buffer from one of the root's blocks. Unless all know the blocks to be even, and so
/// `check` them exactly, each comes straight from the root.
async fn scatter(guard: &mut TeamGuard<'_>, &Scatter { ref role, check }: &Scatter<'_>) -> Result<()> {
    let by_tree = check == SizeCheck::Exact && !guard.is_inter() && guard.team().size() > 1;
    let me = guard.team().rank();
    match role {
        Role::Root(blocks, mine) if by_tree => {
            let block = blocks.get(me.index());
            let (fitting, fits) = own_block(mine.as_ref(), &block, |mine| check.deliver(mine, &block));
            knomial_gather::scatter(guard, Some(blocks), fitting, me).await.and(fits)
        }
        Role::Root(blocks, mine) => {
            let own = mine.clone().map(|mine| (mine, blocks.get(me.index())));
            linear::with_root(guard, Flow::AtRootOfScatter(blocks), own, check).await
        }
        Role::Member(root, mine) if by_tree => knomial_gather::scatter(guard, None, mine, *root).await,
        Role::Member(root, mine) => linear::with_root(guard, Flow::FromRoot(*root, mine), None, check).await,
        Role::ProcNull => guard.across().sendrecv(None, None).await,
    }
}

/// Fills each of every rank's blocks from a rank's `mine`. Without that, its own block is in place.
async fn allgather(guard: &mut TeamGuard<'_>, Allgather { mine, blocks }: &Allgather<'_>) -> Result<()> {
    match mine {
        Some(mine) if guard.is_inter() => Box::pin(intercomm::allgather(guard, mine, blocks)).await,
        _ => knomial_gather::allgather(guard, mine.as_ref(), blocks).await,
    }
}

/// Sends each rank a block, and fills a block from each. Without `send`, in place. The blocks are
/// even on all ranks or on none.
async fn alltoall(guard: &mut TeamGuard<'_>, Alltoall { send, receive }: &Alltoall<'_>) -> Result<()> {
    if guard.is_inter() {
        return Box::pin(linear::with_all(
            guard,
            (send.as_ref(), Some(receive)),
            receive.size_check(),
            &Remainder::ALL,
        ))
        .await;
    }
    let (Blocks::Even { all: source, each: sent }, &Blocks::Even { ref all, each }) =
        (send.as_ref().unwrap_or(receive), receive)
    else {
        return pairwise_exchange::alltoallv(guard, send.as_ref(), receive).await;
    };
    if let Err(error) = SizeCheck::Exact.check(None, *sent, each) {
        let params = CallParams::new(Collective::Alltoall, each);
        return Box::pin(guard.fail_step(params, error)).await;
    }
    let args = AlltoallArgs { send: source, receive: all, each, in_place: send.is_none() };
    direct_alltoall::alltoall(guard, args).await
}
