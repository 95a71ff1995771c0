//! A search tree of disjoint ranges in one array, so that another process can read it.
//!
//! It is a treap (Seidel and Aragon, "Randomized Search Trees", 1996) whose priorities are hashes of the ranges' starts.

use crate::runtime::scramble;
use crate::shm::heap::SharedAddress;

/// Stands for no node. The entry with this index has the root as its first child, and the first free node as its second.
const NONE: u32 = 0;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    pub shared: SharedAddress,
}

/// An array of zeroed nodes is an empty tree.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Node {
    region: Region,
    children: [u32; 2],
}

/// A node, and which of its children.
type Link = (u32, usize);

/// The first region that ends after an address.
pub fn first_after(nodes: &[Node], address: usize) -> Option<Region> {
    let (mut at, mut found) = (nodes.first()?.children[0], None);
    while at != NONE {
        let Node { region, children } = nodes[at as usize];
        found = if region.end > address { Some(region) } else { found };
        at = children[usize::from(region.end <= address)];
    }
    found
}

pub struct RegionTree<'a>(pub &'a mut [Node]);

impl RegionTree<'_> {
    /// Adds a region that overlaps none to a tree of `len`, in an array of at least two more nodes.
    pub fn insert(&mut self, len: usize, region: Region) {
        let new = match self.get((NONE, 1)) {
            NONE => len as u32 + 1,
            free => (self.set((NONE, 1), self.get((free, 0))), free).1,
        };
        self.0[new as usize].region = region;
        let link = self.descend(region.start, |tree, at| tree.priority(at) > tree.priority(new));
        // Splits what was there into the new node's children.
        let (mut at, mut ends) = (self.get(link), [(new, 0), (new, 1)]);
        self.set(link, new);
        while at != NONE {
            let side = usize::from(self.start(at) > region.start);
            self.set(ends[side], at);
            ends[side] = (at, 1 - side);
            at = self.get(ends[side]);
        }
        ends.into_iter().for_each(|end| self.set(end, NONE));
    }

    /// Takes out the region with this start, and says whether there was one.
    pub fn remove(&mut self, start: usize) -> bool {
        let mut link = self.descend(start, |tree, at| tree.start(at) != start);
        let old @ 1.. = self.get(link) else { return false };
        // Merges its children.
        let mut rests = self.0[old as usize].children;
        while !rests.contains(&NONE) {
            let side = usize::from(self.priority(rests[1]) > self.priority(rests[0]));
            self.set(link, rests[side]);
            link = (rests[side], 1 - side);
            rests[side] = self.get(link);
        }
        self.set(link, rests[0].max(rests[1]));
        self.set((old, 0), self.get((NONE, 1)));
        self.set((NONE, 1), old);
        true
    }

    /// Goes towards an address while the nodes pass a test, and gives the link that it has not followed.
    fn descend(&self, address: usize, passes: impl Fn(&Self, u32) -> bool) -> Link {
        let mut link = (NONE, 0);
        while let at @ 1.. = self.get(link)
            && passes(self, at)
        {
            link = (at, usize::from(address > self.start(at)));
        }
        link
    }

    fn start(&self, node: u32) -> usize {
        self.0[node as usize].region.start
    }

    fn priority(&self, node: u32) -> u64 {
        scramble(self.start(node) as u64)
    }

    fn get(&self, (node, side): Link) -> u32 {
        self.0[node as usize].children[side]
    }

    fn set(&mut self, (node, side): Link, child: u32) {
        self.0[node as usize].children[side] = child;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_a_sorted_set_finds(starts in prop::collection::vec(0..24_usize, 0..200)) {
            // SAFETY: a node has only integers.
            let (mut nodes, mut model) = ([unsafe { std::mem::zeroed::<Node>() }; 25], BTreeSet::new());
            for start in starts.into_iter().map(|start| 3 * start) {
                let region = Region { start, end: start + 2, ..nodes[0].region };
                prop_assert_eq!(RegionTree(&mut nodes).remove(start), model.contains(&start));
                if !model.remove(&start) {
                    RegionTree(&mut nodes).insert(model.len(), region);
                    model.insert(start);
                }
                for address in 0..75 {
                    let expected = model.iter().copied().find(|start| start + 2 > address);
                    prop_assert_eq!(first_after(&nodes, address).map(|it| it.start), expected);
                }
            }
        }
    }
}
