//! Counts the program's references to handles that it can be given many times.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::base::Result;

/// For each object that `K` identifies, its handle and the number of references.
pub struct RefCounts<K>(BTreeMap<K, (i32, u64)>);

impl<K: Ord> RefCounts<K> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Gives one more reference to an object's handle. `make` runs if it has none.
    pub fn add(&mut self, key: K, make: impl FnOnce() -> Result<i32>) -> Result<i32> {
        let (handle, count) = match self.0.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert((make()?, 0)),
        };
        *count += 1;
        Ok(*handle)
    }

    /// Takes one back, and says whether it was the last. A handle that is not counted here has only one.
    pub fn release(&mut self, key: K, handle: i32) -> bool {
        match self.0.entry(key) {
            Entry::Occupied(known) if *known.get() == (handle, 1) => _ = known.remove(),
            Entry::Occupied(mut known) if known.get().0 == handle => {
                known.get_mut().1 -= 1;
                return false;
            }
            _ => {}
        }
        true
    }
}
