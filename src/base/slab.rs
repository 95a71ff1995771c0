//! Values under small numbers, which are reused. Once it has grown, it allocates nothing.

use std::ops::{Index, IndexMut};

pub type Id = u32;
/// No slab gives this number.
pub const NONE: Id = Id::MAX;

pub struct Slab<T> {
    entries: Vec<SlabEntry<T>>,
    /// The first vacant entry.
    vacant: Id,
}

struct SlabEntry<T> {
    value: Option<T>,
    /// How many values have left this entry.
    generation: u32,
    next_vacant: Id,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), vacant: NONE }
    }
}

impl<T> Slab<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id {
        self.insert_with(|| value)
    }

    /// Makes the value in its place. One that is made before is stored in words and loaded in vectors, which stalls.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> Id {
        if self.vacant == NONE {
            self.extend();
        }
        let id = self.vacant;
        let entry = &mut self.entries[id as usize];
        self.vacant = entry.next_vacant;
        // A vacant entry holds nothing to drop.
        std::mem::forget(entry.value.replace(make()));
        id
    }

    /// The number that the next value will get.
    pub fn next_id(&self) -> Id {
        self.vacant.min(self.entries.len() as Id)
    }

    #[cold]
    fn extend(&mut self) {
        self.vacant = self.entries.len() as Id;
        self.entries.push(SlabEntry { value: None, generation: 0, next_vacant: NONE });
    }

    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> T {
        let entry = &mut self.entries[id as usize];
        entry.generation = entry.generation.wrapping_add(1);
        entry.next_vacant = std::mem::replace(&mut self.vacant, id);
        entry.value.take().expect("a live id")
    }

    /// The value under a number that may be stale, and its generation.
    #[inline(always)]
    pub fn get(&self, id: Id) -> Option<(&T, u32)> {
        let entry = self.entries.get(id as usize)?;
        Some((entry.value.as_ref()?, entry.generation))
    }

    /// The most values that it has held at once.
    pub fn capacity(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        (0..).zip(&self.entries).filter_map(|(id, entry)| Some((id, entry.value.as_ref()?)))
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        self.entries[id as usize].value.as_ref().expect("a live id")
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.entries[id as usize].value.as_mut().expect("a live id")
    }
}
