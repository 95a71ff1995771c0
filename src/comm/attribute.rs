//! Attributes: values that a program caches on its objects, under keys that carry callbacks.
//!
//! One store serves every kind of object, so an object without attributes pays nothing for them.
//! Callbacks run with no lock held, and may use the store again, for the same object too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::base::{Result, lock};

/// Threads that work on different objects rarely meet at one of this many locks.
const SHARDS: usize = 64;

/// The number by which an interface knows an object. No two live objects share one.
pub type Owner = u32;

/// What becomes of a value when its object is duplicated or lets go of it.
pub trait AttributeKey {
    type Value: Clone;

    /// The value for a duplicate of `owner`, if it is to have one.
    fn copy(&self, owner: Owner, value: Self::Value) -> Result<Option<Self::Value>>;

    /// Lets go of a value. If this fails the attribute stays.
    fn delete(&self, owner: Owner, value: Self::Value) -> Result<()>;
}

/// An object's attributes. Each keeps its key alive.
struct Attributes<K: AttributeKey> {
    /// By a number that grows with each that is set.
    by_age: BTreeMap<u64, (Arc<K>, K::Value)>,
    /// Those numbers, by the addresses of the keys.
    ages: BTreeMap<usize, u64>,
}

impl<K: AttributeKey> Attributes<K> {
    fn value(&mut self, key: &Arc<K>) -> Option<&mut K::Value> {
        Some(&mut self.by_age.get_mut(self.ages.get(&Arc::as_ptr(key).addr())?)?.1)
    }

    fn push(&mut self, key: Arc<K>, value: K::Value) {
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.ages.insert(Arc::as_ptr(&key).addr(), age);
        self.by_age.insert(age, (key, value));
    }

    fn remove(&mut self, key: &Arc<K>) {
        self.ages.remove(&Arc::as_ptr(key).addr()).and_then(|age| self.by_age.remove(&age));
    }
}

/// The attributes of all objects.
pub struct Store<K: AttributeKey>([Mutex<BTreeMap<Owner, Attributes<K>>>; SHARDS]);

impl<K: AttributeKey> Store<K> {
    pub const fn new() -> Self {
        Self([const { Mutex::new(BTreeMap::new()) }; SHARDS])
    }

    pub fn get(&self, owner: Owner, key: &Arc<K>) -> Option<K::Value> {
        self.shard(owner).get_mut(&owner)?.value(key).cloned()
    }

    /// Puts another form of an attribute's value in its place. No callback runs.
    pub fn replace(&self, owner: Owner, key: &Arc<K>, value: K::Value) {
        if let Some(old) = self.shard(owner).get_mut(&owner).and_then(|attributes| attributes.value(key)) {
            *old = value;
        }
    }

    /// Deletes the old value, if any, and stores the new one.
    pub fn set(&self, owner: Owner, key: Arc<K>, value: K::Value) -> Result<()> {
        self.delete(owner, &key)?;
        let mut shard = self.shard(owner);
        let attributes =
            shard.entry(owner).or_insert(Attributes { by_age: BTreeMap::new(), ages: BTreeMap::new() });
        // Another thread may have set it meanwhile.
        attributes.remove(&key);
        attributes.push(key, value);
        Ok(())
    }

    /// Deletes an attribute, if the object has it. The callback can still read it.
    pub fn delete(&self, owner: Owner, key: &Arc<K>) -> Result<()> {
        let Some(value) = self.get(owner, key) else { return Ok(()) };
        key.delete(owner, value)?;
        let mut shard = self.shard(owner);
        if let Some(attributes) = shard.get_mut(&owner) {
            attributes.remove(key);
            if attributes.ages.is_empty() {
                shard.remove(&owner);
            }
        }
        Ok(())
    }

    /// Deletes all of an object's attributes, newest first. Stops at the first that refuses.
    pub fn clear(&self, owner: Owner) -> Result<()> {
        let newest = || Some(self.shard(owner).get(&owner)?.by_age.values().next_back()?.0.clone());
        while let Some(key) = newest() {
            self.delete(owner, &key)?;
        }
        Ok(())
    }

    /// Deletes all of an object's attributes, newest first, whatever their callbacks answer.
    pub fn discard(&self, owner: Owner) {
        let attributes = self.shard(owner).remove(&owner);
        for (key, value) in attributes.into_iter().flat_map(|it| it.by_age.into_values()).rev() {
            // The caller is already reporting the error that led here.
            key.delete(owner, value).ok();
        }
    }

    /// Gives a duplicate what the keys make of the original's values. On failure it keeps those made so far.
    pub fn copy(&self, original: Owner, duplicate: Owner) -> Result<()> {
        let attributes = self.shard(original).get(&original).map(|it| it.by_age.clone());
        for (key, _) in attributes.into_iter().flat_map(BTreeMap::into_values) {
            // An earlier callback may have changed or deleted it.
            let Some(value) = self.get(original, &key) else { continue };
            if let Some(value) = key.copy(original, value)? {
                self.set(duplicate, key, value)?;
            }
        }
        Ok(())
    }

    fn shard(&self, owner: Owner) -> MutexGuard<'_, BTreeMap<Owner, Attributes<K>>> {
        lock(&self.0[owner as usize % SHARDS])
    }
}
