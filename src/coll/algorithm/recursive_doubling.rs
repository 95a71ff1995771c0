//! Recursive doubling among the nodes' leaders: barrier, allgather and allreduce.
//!
//! - **Source:** Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in MPICH", 2005.
//!   Here each step joins two halves of an aligned run of nodes, as the reduction tree does, for any K.
//! - **Chosen** for every barrier and allgather across nodes, and for an allreduce too short for `rabenseifner`.
//! - **Restrictions:** an allreduce's buffers are contiguous.
//! - **Cost:** ⌈log₂ K⌉ messages one after another, and up to two more for some K above 12 that are no power of two.
//!   Each message of an allreduce has n bytes.

use super::prelude::*;
use crate::coll::hierarchy::halves;

/// The most leaders that one passes a half's data to, where the other half is larger.
const FAN_OUT: usize = 4;

/// One step, after which a leader has the data of both halves.
struct Doubling {
    ours: Range<usize>,
    theirs: Range<usize>,
    /// From whom their data comes.
    source: usize,
    /// To whom ours goes.
    send_to: Vec<usize>,
    /// To whom theirs is passed on.
    forward_to: Vec<usize>,
}

/// The last half may be short. Each of its members then heads a tree of members of the other.
fn steps(me: usize, nodes: usize) -> Vec<Doubling> {
    Vec::from_iter(halves(me, nodes).map(|(ours, theirs)| {
        let (left, right) = if ours.start < theirs.start { (&ours, &theirs) } else { (&theirs, &ours) };
        let (row, column) = ((me - ours.start) / right.len(), (me - ours.start) % right.len());
        let at = |place: usize| {
            column + place.checked_sub(1).map_or(right.start, |row| left.start + row * right.len())
        };
        let below = |place: usize| {
            (1..=FAN_OUT).map(|n| at(FAN_OUT * place + n)).filter(|node| left.contains(node)).collect()
        };
        let (source, send_to, forward_to) = if ours == *right {
            (at(1), below(0), Vec::new())
        } else {
            (at(row / FAN_OUT), Vec::from_iter((row == 0).then(|| at(0))), below(row + 1))
        };
        Doubling { ours, theirs, source, send_to, forward_to }
    }))
}

/// Each of some nodes but one, with the same data.
fn to_each<T: Clone>(nodes: Vec<usize>, except: Option<usize>, data: &T) -> Vec<(usize, T)> {
    nodes.into_iter().filter(|&node| Some(node) != except).map(|node| (node, data.clone())).collect()
}

/// Gives each leader all nodes' bytes. The one that is `full` has them already, and is not written to.
pub async fn allgather(leaders: Leaders<'_>, data: &ByteString<'_>, full: Option<usize>) -> Result<()> {
    for Doubling { ours, theirs, source, send_to, forward_to } in steps(leaders.me, leaders.nodes()) {
        let [ours, theirs] = [ours, theirs].map(|nodes| leaders.span(data, nodes));
        let receive = (full != Some(leaders.me)).then(|| (source, theirs.clone()));
        leaders.exchange_ranges(data, &to_each(send_to, full, &ours), receive.as_slice()).await?;
        leaders.exchange_ranges(data, &to_each(forward_to, full, &theirs), &[]).await?;
    }
    Ok(())
}

/// Sets `out` on all leaders to the reduction of their `mine`.
pub async fn allreduce(leaders: Leaders<'_>, args: ReduceArgs<'_>) -> Result<()> {
    let ReduceArgs { mine, out, reducer } = args;
    let arrived = TempBuffer::new(out.len())?;
    let (mut value, arrived) = (mine, arrived.get());
    for Doubling { ours, theirs, source, send_to, forward_to } in steps(leaders.me, leaders.nodes()) {
        leaders.exchange(&to_each(send_to, None, value), &[(source, arrived.clone())]).await?;
        leaders.exchange(&to_each(forward_to, None, arrived), &[]).await?;
        let (left, right) = if ours.start < theirs.start { (value, arrived) } else { (arrived, value) };
        combine(reducer, out, left, right);
        value = out;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use super::*;
    use crate::coll::hierarchy::tests::{joined_pairwise, joined_with};

    /// Runs the steps with messages that keep their order. Gives the most hops that any value has made.
    fn double(nodes: usize) -> u32 {
        let mut links = HashMap::<_, VecDeque<(String, u32)>>::new();
        let mut leaders: Vec<_> =
            (0..nodes).map(|me| (VecDeque::from(steps(me, nodes)), me.to_string(), 0)).collect();
        for _ in 0..4 * nodes.ilog2() {
            for (me, (steps, value, hops)) in leaders.iter_mut().enumerate() {
                let Some(step) = steps.front_mut() else { continue };
                for to in step.send_to.drain(..) {
                    links.entry((me, to)).or_default().push_back((value.clone(), *hops + 1));
                }
                let Some((theirs, made)) = links.entry((step.source, me)).or_default().pop_front() else {
                    continue;
                };
                assert_eq!(theirs, joined_pairwise(step.theirs.clone()));
                for &to in &step.forward_to {
                    links.entry((me, to)).or_default().push_back((theirs.clone(), made + 1));
                }
                (*value, *hops) =
                    (joined_with(value, &theirs, step.ours.start < step.theirs.start), made.max(*hops));
                steps.pop_front();
            }
        }
        assert!(links.values().all(VecDeque::is_empty));
        assert!(leaders.iter().all(|(_, value, _)| *value == joined_pairwise(0..nodes)), "{nodes} nodes");
        leaders.iter().map(|leader| leader.2).max().unwrap()
    }

    #[test]
    fn doubling_gives_every_leader_the_pairwise_tree_in_few_hops() {
        for nodes in (2..=40usize).chain([65, 129]) {
            let extra = if nodes <= 12 || nodes.is_power_of_two() { 0 } else { 2 };
            assert!(double(nodes) <= nodes.next_power_of_two().ilog2() + extra, "{nodes}");
        }
    }
}
