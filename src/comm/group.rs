//! The algebra of groups. Every operation is local, and linear in the sizes of its groups.

use std::mem;

use crate::base::{Error, Peer, Rank, Result, ensure, error};
use crate::coll::Group;

/// How alike two groups are, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    Same,
    /// The same members in another order.
    Reordered,
    Different,
}

/// Checks that a number is a rank of the group. `name` is what the caller knows it as.
#[inline(always)]
pub fn member(group: &Group, rank: i32, name: &str) -> Result<Rank> {
    #[cold]
    #[inline(never)]
    fn refusal(size: usize, rank: i32, name: &str) -> Error {
        match size {
            0 => error!(Rank, "{name} is {rank}, but the group is empty"),
            _ => error!(Rank, "{name} is {rank}, but the ranks are 0 to {}", size - 1),
        }
    }
    let (size, checked) = (group.size(), Rank(rank as u32));
    if checked.index() < size { Ok(checked) } else { Err(refusal(size, rank, name)) }
}

pub fn compare(a: &Group, b: &Group) -> Similarity {
    if a == b {
        Similarity::Same
    } else if a.size() == b.size() && outside(a, b).next().is_none() {
        Similarity::Reordered
    } else {
        Similarity::Different
    }
}

/// The members of `a`, then the others of `b`.
pub fn union(a: &Group, b: &Group) -> Group {
    a.peers().iter().copied().chain(outside(b, a)).collect()
}

pub fn intersection(a: &Group, b: &Group) -> Group {
    a.peers().iter().copied().filter(|&peer| b.rank_of(peer).is_some()).collect()
}

pub fn difference(a: &Group, b: &Group) -> Group {
    outside(a, b).collect()
}

/// Fails unless every member of `part` is in `whole`, a communicator's group.
pub(super) fn require_subset(part: &Group, whole: &Group) -> Result<()> {
    for (rank, &peer) in part.peers().iter().enumerate() {
        ensure!(whole.rank_of(peer).is_some(), Group, "rank {rank} of the group is not in the communicator");
    }
    Ok(())
}

/// The members with these ranks, in this order.
pub fn include(group: &Group, ranks: impl IntoIterator<Item = i32>) -> Result<Group> {
    let mut taken = vec![false; group.size()];
    let take = |rank| {
        let rank = member(group, rank, "a listed rank")?;
        ensure!(!mem::replace(&mut taken[rank.index()], true), Rank, "rank {rank} is listed twice");
        Ok(group.peer(rank))
    };
    ranks.into_iter().map(take).collect()
}

/// The members without these ranks.
pub fn exclude(group: &Group, ranks: impl IntoIterator<Item = i32>) -> Result<Group> {
    Ok(difference(group, &include(group, ranks)?))
}

/// The ranks that triplets of first, last and stride name. Lazy, so that a vast range fails early.
pub fn expand(ranges: &[[i32; 3]]) -> Result<impl Iterator<Item = i32>> {
    for (at, &[first, last, stride]) in ranges.iter().enumerate() {
        ensure!(stride != 0, Arg, "range {at} has a stride of 0");
        let arrives = first == last || (first < last) == (stride > 0);
        ensure!(arrives, Arg, "range {at} never gets from {first} to {last} with a stride of {stride}");
    }
    Ok(ranges.iter().flat_map(|range| {
        let [first, last, stride] = range.map(i64::from);
        (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32)
    }))
}

fn outside(a: &Group, b: &Group) -> impl Iterator<Item = Peer> {
    a.peers().iter().copied().filter(|&peer| b.rank_of(peer).is_none())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;
    use crate::base::ErrorClass;

    fn groups() -> impl Strategy<Value = Group> {
        subsequence(Vec::from_iter((0..150).map(Peer)), 0..150).prop_shuffle().prop_map(Group::from)
    }

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn set_operations_keep_the_order_of_the_first_group(a in groups(), b in groups()) {
            let (both, only): (Vec<_>, Vec<_>) = a.peers().iter().partition(|peer| b.peers().contains(peer));
            prop_assert_eq!(intersection(&a, &b), both.into());
            prop_assert_eq!(difference(&a, &b), only.into());
            prop_assert_eq!(union(&a, &b), [a.peers(), difference(&b, &a).peers()].concat().into());
            prop_assert!(compare(&union(&a, &b), &union(&b, &a)) <= Similarity::Reordered);
            prop_assert_eq!(compare(&a, &union(&a, &b)) == Similarity::Same, require_subset(&b, &a).is_ok());
        }

        #[test]
        fn a_range_and_its_complement_make_up_the_group(
            group in groups(), first in 0..150, last in 0..150, step in 1..9_i32,
        ) {
            let range = [[first, last, if first <= last { step } else { -step }]];
            let walk = (0..).map(|n| first + n * range[0][2]);
            let ranks: Vec<_> = walk.take_while(|n| (first.min(last)..=first.max(last)).contains(n)).collect();
            prop_assert_eq!(&Vec::from_iter(expand(&range).unwrap()), &ranks);
            match include(&group, ranks.clone()) {
                Ok(part) => prop_assert_eq!(exclude(&group, ranks).unwrap(), difference(&group, &part)),
                Err(_) => prop_assert!(ranks.iter().any(|&rank| rank as usize >= group.size())),
            }
        }
    }

    #[test]
    fn bad_ranges_fail_without_being_walked() {
        let class = |range| expand(&[range, range]).and_then(|ranks| include(&Group::range(4), ranks));
        let class = |range| class(range).unwrap_err().class();
        assert_eq!(class([0, i32::MAX, 1]), ErrorClass::Rank);
        assert_eq!(class([i32::MAX, i32::MIN, i32::MIN]), ErrorClass::Rank);
        assert_eq!(class([1, 1, 1]), ErrorClass::Rank);
        assert_eq!(class([0, 3, 0]), ErrorClass::Arg);
        assert_eq!(class([0, 3, -1]), ErrorClass::Arg);
    }
}
