//! Finds the mappings that this process has already, so that a range is mapped once however many use it.

use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use crate::base::Result;

/// So many mappings usually may stay without a user, of so many bytes in all.
const KEPT: (usize, usize) = (256, 256 << 20);

/// Mappings `M` by their ranges `K`. That of a freed range is still right for a segment that takes the same range.
pub struct MappingCache<K, M>(Mutex<Mappings<K, M>>);

struct Mappings<K, M> {
    by_range: FxHashMap<K, Weak<M>>,
    /// The size of `by_range` at which the mappings that are gone are removed.
    limit: usize,
    kept: Vec<(Arc<M>, usize)>,
    most_kept: (usize, usize),
}

impl<K, M> Default for MappingCache<K, M> {
    fn default() -> Self {
        Self::keeping(KEPT)
    }
}

impl<K, M> MappingCache<K, M> {
    /// One in which so many mappings may stay without a user, of so many bytes in all.
    pub fn keeping(most_kept: (usize, usize)) -> Self {
        Self(Mutex::new(Mappings { by_range: FxHashMap::default(), limit: 0, kept: Vec::new(), most_kept }))
    }
}

impl<K: Eq + Hash, M> MappingCache<K, M> {
    /// The mapping of a range, which `map` makes if there is none. If `keeps` gives its length, a new one outlasts
    /// its users.
    pub fn get(&self, range: K, keeps: Option<usize>, map: impl FnOnce() -> Result<M>) -> Result<Arc<M>> {
        let Mappings { by_range, limit, kept, most_kept } = &mut *crate::base::lock::lock(&self.0);
        if let Some(mapping) = by_range.get(&range).and_then(Weak::upgrade) {
            return Ok(mapping);
        }
        let mapping = Arc::new(map()?);
        if by_range.len() >= *limit {
            by_range.retain(|_, mapping| mapping.strong_count() > 0);
            *limit = 2 * by_range.len() + most_kept.0;
        }
        by_range.insert(range, Arc::downgrade(&mapping));
        if let Some(len) = keeps {
            while kept.len() == most_kept.0 || kept.iter().map(|(_, len)| len).sum::<usize>() > most_kept.1 {
                kept.drain(..kept.len().div_ceil(2));
            }
            kept.push((Arc::clone(&mapping), len));
        }
        Ok(mapping)
    }
}
