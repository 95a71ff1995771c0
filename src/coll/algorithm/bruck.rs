//! Bruck's all-to-all: in step `i`, the blocks whose distance to go has bit `i` set move that far.
//!
//! - **Source:** Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient Algorithms for All-to-All Communications in
//!   Multiport Message-Passing Systems", 1997.
//! - **Chosen** up to 256 bytes a block in a team of several subgroups; across nodes, only among more than 4 ranks
//!   and where `node_aggregation` is not.
//! - **Restrictions:** even blocks.
//! - **Cost:** ⌈log₂ p⌉ messages one after another, of about pn / 2 bytes each.

use super::prelude::*;

pub async fn alltoall(messenger: StepMessenger<'_>, args: AlltoallArgs<'_>) -> Result<()> {
    let AlltoallArgs { send, receive, each, .. } = args;
    let (me, size) = (messenger.me().index(), messenger.group.size());
    let memory = TempBuffer::new(3 * size * each)?;
    let [held, outgoing, incoming] = [0, 1, 2].map(|index| block(memory.get(), size * each, index));
    let copy = |to: &Buffer, at, from: &Buffer, nth| transfer(&block(to, each, at), &block(from, each, nth));
    (0..size).for_each(|distance| copy(&held, distance, send, (me + distance) % size));
    for hop in powers_of_two(size) {
        let moving = || (0..size).filter(|distance| distance & hop != 0).enumerate();
        moving().for_each(|(index, distance)| copy(&outgoing, index, &held, distance));
        let (len, to, from) = (moving().count() * each, (me + hop) % size, (me + size - hop) % size);
        let (sent, arriving) = (outgoing.slice(0, len), incoming.slice(0, len));
        messenger.sendrecv(Some((Rank::at(to), &sent)), Some((Rank::at(from), &arriving))).await?;
        moving().for_each(|(index, distance)| copy(&held, distance, &incoming, index));
    }
    (0..size).for_each(|distance| copy(receive, (me + size - distance) % size, &held, distance));
    Ok(())
}
