//! Finds the oldest receive for a message, and the oldest message for a receive.
//!
//! Both queues are lists in order of age, and hash an entry only when a search has to pass it. So
//! traffic that comes in order is never hashed, and a deep backlog costs the same for each message
//! as a short one, with wildcards too.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::base::Rank;
use crate::base::slab::{Id, NONE};
use crate::runtime::{Context, Envelope, Pattern};

/// A list this short is searched faster than it is hashed.
const SHORT: usize = 8;
/// The combinations of wildcards.
const SHAPES: usize = 4;
/// Stands for the shapes of a message that has left its queue.
const GONE: u8 = u8::MAX;

/// A [`Pattern`] in two words. An envelope has one key of each shape.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MatchKey {
    context: Context,
    /// The source above the tag.
    address: u64,
}

impl MatchKey {
    /// For each shape, the bits of an address that are wild. They are all set: no rank or tag is -1.
    const WILD: [u64; SHAPES] = [0, u32::MAX as u64, !(u32::MAX as u64), u64::MAX];

    #[inline(always)]
    fn new(context: Context, source: u32, tag: i32) -> Self {
        Self { context, address: u64::from(source) << 32 | u64::from(tag as u32) }
    }

    #[inline(always)]
    fn of(envelope: Envelope, shape: usize) -> Self {
        let exact = Self::new(envelope.context, envelope.source.0, envelope.tag);
        Self { address: exact.address | Self::WILD[shape], ..exact }
    }

    #[inline(always)]
    fn shape(self) -> usize {
        usize::from(self.address as u32 == u32::MAX)
            | usize::from(self.address >> 32 == u64::from(u32::MAX)) << 1
    }

    #[inline(always)]
    pub fn names_source(self) -> bool {
        (self.address >> 32) as u32 != u32::MAX
    }

    #[inline(always)]
    pub fn accepts(self, envelope: Envelope) -> bool {
        let (source, tag) = ((self.address >> 32) as u32, self.address as i32);
        self.context == envelope.context
            && (source == envelope.source.0 || !self.names_source())
            && (tag == envelope.tag || tag == -1)
    }

    pub fn pattern(self) -> Pattern {
        let (source, tag) = (Rank((self.address >> 32) as u32), self.address as i32);
        let (source, tag) = (self.names_source().then_some(source), (tag != -1).then_some(tag));
        Pattern { context: self.context, source, tag }
    }
}

impl From<Pattern> for MatchKey {
    #[inline(always)]
    fn from(pattern: Pattern) -> Self {
        Self::new(pattern.context, pattern.source.map_or(u32::MAX, |rank| rank.0), pattern.tag.unwrap_or(-1))
    }
}

/// The neighbors of an entry in a list, or the two ends of the list.
#[derive(Clone, Copy)]
struct ListNode {
    older: Id,
    newer: Id,
}

impl Default for ListNode {
    fn default() -> Self {
        Self { older: NONE, newer: NONE }
    }
}

/// Sets the element for an id in a table beside a slab.
#[inline]
fn set<T: Copy>(table: &mut Vec<T>, id: Id, value: T) {
    if id as usize >= table.len() {
        table.resize(id as usize + 1, value);
    }
    table[id as usize] = value;
}

/// The links of any number of lists, with each id in at most one.
#[derive(Default)]
struct ListLinks(Vec<ListNode>);

impl ListLinks {
    #[inline]
    fn push(&mut self, ends: &mut ListNode, id: Id) {
        set(&mut self.0, id, ListNode { older: ends.newer, newer: NONE });
        match std::mem::replace(&mut ends.newer, id) {
            NONE => ends.older = id,
            last => self.0[last as usize].newer = id,
        }
    }

    #[inline]
    fn remove(&mut self, ends: &mut ListNode, id: Id) {
        let ListNode { older, newer } = self.0[id as usize];
        *self.0.get_mut(older as usize).map_or(&mut ends.older, |pair| &mut pair.newer) = newer;
        *self.0.get_mut(newer as usize).map_or(&mut ends.newer, |pair| &mut pair.older) = older;
    }

    #[inline]
    fn newer(&self, id: Id) -> Id {
        self.0[id as usize].newer
    }
}

/// A list for each key.
#[derive(Default)]
struct Chains {
    ends: FxHashMap<MatchKey, ListNode>,
    links: ListLinks,
}

impl Chains {
    fn push(&mut self, key: MatchKey, id: Id) {
        self.links.push(self.ends.entry(key).or_default(), id);
    }

    fn oldest(&self, key: MatchKey) -> Option<Id> {
        self.ends.get(&key).map(|ends| ends.older)
    }

    fn remove(&mut self, key: MatchKey, id: Id) {
        self.take(key, |_| id).expect("the id was pushed");
    }

    /// Takes out the one of a key's list that `choose` gives for its oldest.
    #[inline(always)]
    fn take(&mut self, key: MatchKey, choose: impl FnOnce(Id) -> Id) -> Option<Id> {
        let Entry::Occupied(mut ends) = self.ends.entry(key) else { return None };
        let id = choose(ends.get().older);
        self.links.remove(ends.get_mut(), id);
        if ends.get().older == NONE {
            ends.remove();
        }
        Some(id)
    }
}

/// Receives that wait for a message.
#[derive(Default)]
pub struct PostedQueue {
    /// All are newer than those that are filed.
    recent: VecDeque<(MatchKey, Id)>,
    filed: Chains,
    filed_by_shape: [usize; SHAPES],
    /// For each filed receive, how many were filed before it.
    age: Vec<u64>,
    ever_filed: u64,
}

impl PostedQueue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.filed.ends.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, key: MatchKey, id: Id) {
        self.recent.push_back((key, id));
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<Id> {
        self.take_if(envelope, || true)
    }

    /// The same, unless `confirm` then says no. It is called only if there is such a receive.
    #[inline(always)]
    pub fn take_if(&mut self, envelope: Envelope, confirm: impl FnOnce() -> bool) -> Option<Id> {
        if self.filed.ends.is_empty() {
            let &(key, id) = self.recent.front()?;
            if key.accepts(envelope) {
                confirm().then_some(())?;
                self.recent.pop_front();
                return Some(id);
            } else if self.recent.len() == 1 {
                return None;
            }
        }
        self.search(envelope, confirm)
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope, confirm: impl FnOnce() -> bool) -> Option<Id> {
        let shapes = (0..SHAPES).filter(|&shape| self.filed_by_shape[shape] > 0);
        let keys = shapes.map(|shape| MatchKey::of(envelope, shape));
        let filed = keys.filter_map(|key| Some((key, self.filed.oldest(key)?)));
        if let Some((key, id)) = filed.min_by_key(|&(_, id)| self.age[id as usize]) {
            confirm().then_some(())?;
            self.unfile(key, id);
            return Some(id);
        }
        loop {
            if let Some(at) = self.recent.iter().take(SHORT).position(|(key, _)| key.accepts(envelope)) {
                confirm().then_some(())?;
                return self.recent.remove(at).map(|(_, id)| id);
            }
            if self.recent.len() <= SHORT {
                return None;
            }
            self.file(SHORT);
        }
    }

    fn file(&mut self, count: usize) {
        for (key, id) in self.recent.drain(..count) {
            self.filed.push(key, id);
            self.filed_by_shape[key.shape()] += 1;
            set(&mut self.age, id, self.ever_filed);
            self.ever_filed += 1;
        }
    }

    fn unfile(&mut self, key: MatchKey, id: Id) {
        self.filed.remove(key, id);
        self.filed_by_shape[key.shape()] -= 1;
    }

    /// Takes out a receive that was pushed and not taken.
    pub fn remove(&mut self, key: MatchKey, id: Id) {
        self.file(self.recent.len());
        self.unfile(key, id);
    }
}

/// Messages that wait for a receive.
pub struct UnexpectedQueue {
    len: usize,
    /// The list of all.
    ends: ListNode,
    links: ListLinks,
    /// Each message's envelope, and a bit for each shape under which it is filed, or [`GONE`].
    entries: Vec<(Envelope, u8)>,
    filed: [Chains; SHAPES],
    /// For each shape, the oldest message that is not filed under it. No newer one is either.
    unfiled: [Id; SHAPES],
}

impl Default for UnexpectedQueue {
    fn default() -> Self {
        let (ends, links, entries, filed) = Default::default();
        Self { len: 0, ends, links, entries, filed, unfiled: [NONE; SHAPES] }
    }
}

impl UnexpectedQueue {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, id: Id) {
        self.len += 1;
        self.links.push(&mut self.ends, id);
        set(&mut self.entries, id, (envelope, 0));
        self.unfiled = self.unfiled.map(|oldest| if oldest == NONE { id } else { oldest });
    }

    /// The oldest message that a receive accepts.
    #[inline(always)]
    pub fn find(&mut self, key: MatchKey) -> Option<Id> {
        if self.is_empty() { None } else { self.search(key) }
    }

    #[inline(never)]
    fn search(&mut self, key: MatchKey) -> Option<Id> {
        if self.len <= SHORT {
            return self.iter().find(|&id| key.accepts(self.entries[id as usize].0));
        }
        let shape = key.shape();
        if let Some(id) = self.filed[shape].oldest(key) {
            return Some(id);
        }
        loop {
            let id = self.unfiled[shape];
            let (envelope, filed) = self.entries.get_mut(id as usize)?;
            if key.accepts(*envelope) {
                return Some(id);
            }
            *filed |= 1 << shape;
            self.filed[shape].push(MatchKey::of(*envelope, shape), id);
            self.unfiled[shape] = self.links.newer(id);
        }
    }

    /// Takes out the oldest message that a receive accepts.
    #[inline(always)]
    pub fn take(&mut self, key: MatchKey) -> Option<Id> {
        if self.is_empty() { None } else { self.search_and_remove(key) }
    }

    #[inline(never)]
    fn search_and_remove(&mut self, key: MatchKey) -> Option<Id> {
        let shape = key.shape();
        // The filed ones are the oldest, and this hashes the key only once.
        if self.len > SHORT
            && let Some(id) = self.filed[shape].take(key, |oldest| oldest)
        {
            self.entries[id as usize].1 &= !(1 << shape);
            self.remove(id);
            return Some(id);
        }
        self.search(key).inspect(|&id| self.remove(id))
    }

    /// Takes out a message that was pushed.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) {
        let (envelope, filed) = self.entries[id as usize];
        for shape in 0..SHAPES {
            if filed & 1 << shape != 0 {
                self.filed[shape].remove(MatchKey::of(envelope, shape), id);
            } else if self.unfiled[shape] == id {
                self.unfiled[shape] = self.links.newer(id);
            }
        }
        self.links.remove(&mut self.ends, id);
        self.entries[id as usize].1 = GONE;
        self.len -= 1;
    }

    pub fn contains(&self, id: Id) -> bool {
        self.entries.get(id as usize).is_some_and(|entry| entry.1 != GONE)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = Id> {
        let some = |id| (id != NONE).then_some(id);
        std::iter::successors(some(self.ends.newer), move |&id| some(self.links.0[id as usize].older))
    }

    /// All messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Id> {
        let some = |id| (id != NONE).then_some(id);
        std::iter::successors(some(self.ends.older), move |&id| some(self.links.newer(id)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::slab::Slab;

    fn accepts(pattern: &Pattern, envelope: &Envelope) -> bool {
        pattern.context == envelope.context
            && pattern.source.is_none_or(|source| source == envelope.source)
            && pattern.tag.is_none_or(|tag| tag == envelope.tag)
    }

    proptest! {
        #![proptest_config(crate::base::seeded(128))]

        /// Of 19 actions, nine are arrivals, nine are receives, and one cancels a receive.
        #[test]
        fn matches_as_two_plain_lists_would(
            steps in prop::collection::vec((0..19, 0..2u64, 0..4u32, 0..12i32, [0..10, 0..10], any::<usize>()), 0..600)
        ) {
            let (mut posted, mut unexpected, mut ids) = (PostedQueue::default(), UnexpectedQueue::default(), Slab::default());
            let (mut receives, mut messages) = (Vec::<(Pattern, Id)>::new(), Vec::<(Envelope, Id)>::new());
            for (action, context, source, tag, wildcards, which) in steps {
                let envelope = Envelope { context: Context::new(context, 0), source: Rank(source), tag };
                let (source, tag) = ((wildcards[0] > 0).then_some(envelope.source), (wildcards[1] > 0).then_some(tag));
                let (pattern, id) = (Pattern { context: envelope.context, source, tag }, ids.insert(()));
                let spent = if action < 9 {
                    let expected = receives.iter().position(|(pattern, _)| accepts(pattern, &envelope));
                    let (expected, mut asked) = (expected.map(|at| receives.remove(at).1), false);
                    prop_assert_eq!(posted.take_if(envelope, || std::mem::replace(&mut asked, true)), None);
                    prop_assert_eq!(asked, expected.is_some());
                    prop_assert_eq!(posted.take(envelope), expected);
                    if expected.is_none() {
                        unexpected.push(envelope, id);
                        messages.push((envelope, id));
                    }
                    expected
                } else if action < 18 || receives.is_empty() {
                    let expected = messages.iter().position(|(envelope, _)| accepts(&pattern, envelope));
                    let expected = expected.map(|at| messages.remove(at).1);
                    prop_assert!(messages.len() % 2 == 1 || unexpected.find(pattern.into()) == expected);
                    prop_assert_eq!(unexpected.take(pattern.into()), expected);
                    if expected.is_none() {
                        posted.push(pattern.into(), id);
                        receives.push((pattern, id));
                    }
                    expected
                } else {
                    let (pattern, cancelled) = receives.remove(which % receives.len());
                    posted.remove(pattern.into(), cancelled);
                    Some(cancelled)
                };
                spent.into_iter().flat_map(|other| [id, other]).for_each(|id| ids.remove(id));
                prop_assert_eq!(posted.is_empty(), receives.is_empty());
                prop_assert!(unexpected.iter().eq(messages.iter().map(|&(_, id)| id)));
            }
        }
    }
}
