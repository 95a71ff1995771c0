//! Hints: keys with values, in the order in which the keys were first set.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// A set of hints. Keys and values are bytes, since a path or a program's own value need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(IndexMap<Vec<u8>, Vec<u8>, FxBuildHasher>);

/// What is not UTF-8 is no word or number that rmpi knows.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or("\u{fffd}")
}

impl Info {
    /// The value of a key, to be read as words or numbers.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.bytes(key).map(text)
    }

    /// The value of a key, as it was set.
    pub fn bytes(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0.get(key.as_ref()).map(Vec::as_slice)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.set_bytes(key.as_bytes(), value.as_bytes());
    }

    /// The same for any bytes.
    pub fn set_bytes(&mut self, key: &[u8], value: &[u8]) {
        self.0.insert(key.to_owned(), value.to_owned());
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.shift_remove(key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.keys().map(Vec::as_slice)
    }

    /// The key at a place in their order.
    pub fn key_at(&self, place: usize) -> Option<&[u8]> {
        self.0.get_index(place).map(|(key, _)| &**key)
    }

    /// The keys with their values, to be read as words or numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (text(key), text(value)))
    }
}
