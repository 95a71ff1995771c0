//! Messages and collectives of serde values, on top of those of bytes.
//!
//! A collective sends a `Result`: if a value cannot be encoded, the error travels in its place, so that no rank is
//! left waiting.

use std::any::type_name;
use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

use super::{Communicator, Match, Status, encoding};
use crate::base::{Result, error};

/// # Values
///
/// These carry any type that serde can write and read: strings, maps, enums, nested vectors. Both ends
/// must name types of the same shape, as `str` and `String` are. Slices are faster, since they travel as
/// they are.
impl Communicator {
    /// A [`send`](Self::send) of a value.
    ///
    /// ```
    /// let heard = rmpi::launch(2, |world| -> rmpi::Result<_> {
    ///     if world.rank() == 0 {
    ///         return world.send_value(&("primes", vec![2, 3, 5]), 1, 0).map(|()| None);
    ///     }
    ///     let ((name, numbers), _status) = world.receive_value::<(String, Vec<i32>)>(0, 0)?;
    ///     Ok(Some(format!("{name}: {numbers:?}")))
    /// })?;
    /// assert_eq!(heard[1].clone()?.unwrap(), "primes: [2, 3, 5]");
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn send_value<T: Serialize + ?Sized>(&self, value: &T, destination: usize, tag: i32) -> Result<()> {
        self.send(&encode(value)?, destination, tag)
    }

    /// Waits for a message of [`send_value`](Self::send_value).
    ///
    /// # Errors
    /// There is no such rank, or `tag` is negative. Or the message, which is then used up, is no `T`.
    pub fn receive_value<T: DeserializeOwned>(
        &self,
        source: impl Into<Match<usize>>,
        tag: impl Into<Match<i32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec(source, tag)?;
        let (source, tag) = (status.source(), status.tag());
        Ok((decode(&bytes, format_args!("the message from rank {source} with tag {tag}"))?, status))
    }

    /// Gives every rank a copy of the root's `value`. On other ranks that is not read. Collective.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let path = (world.rank() == 0).then(|| "input.txt".to_owned());
    /// assert_eq!(world.broadcast_value(path.as_ref(), 0)?, "input.txt");
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        value: Option<&T>,
        root: usize,
    ) -> Result<T> {
        let value = || value.ok_or_else(|| error!(Arg, "the root, rank {root}, gave no value"));
        let bytes = if root == self.rank() { encode_or_error(value()) } else { Vec::new() };
        decode_or_error(&self.broadcast_bytes(bytes, root)?, root)
    }

    /// Gives the root each rank's `value`, in the order of the ranks. The others get `None`. Collective.
    ///
    /// ```
    /// use std::collections::BTreeSet;
    ///
    /// let world = rmpi::init()?;
    /// if let Some(sets) = world.gather_values(&BTreeSet::from([world.rank(), 1000]), 0)? {
    ///     assert_eq!(BTreeSet::from_iter(sets.into_iter().flatten()).len(), world.size() + 1);
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn gather_values<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: usize,
    ) -> Result<Option<Vec<T>>> {
        let (mine, is_root) = (Parts::encode([Ok(value)]), root == self.rank());
        let mut lens = vec![0; if is_root { self.size() } else { 0 }];
        self.gather(&mine.lens, &mut lens, root)?;
        let mut all = Parts::zeroed(lens);
        self.gather_varying(&mine.bytes, &mut all.bytes, &all.lens, root)?;
        mine.outcome?;
        is_root.then(|| all.decode()).transpose()
    }

    /// Gives each rank its own of the root's `values`. On other ranks those are not read. Collective.
    pub fn scatter_values<T: Serialize + DeserializeOwned>(&self, values: &[T], root: usize) -> Result<T> {
        let all = if root == self.rank() { self.one_for_each(values) } else { Parts::zeroed(Vec::new()) };
        let mut len = [0];
        self.scatter(&all.lens, &mut len, root)?;
        let mut mine = vec![0; len[0]];
        self.scatter_varying(&all.bytes, &all.lens, &mut mine, root)?;
        all.outcome.and_then(|()| decode_or_error(&mine, root))
    }

    /// Gives every rank each rank's `value`, in the order of the ranks. Collective.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let names = world.all_gather_values(&format!("rank {}", world.rank()))?;
    /// assert_eq!(names[0], "rank 0");
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.all_gather_bytes(&encode_or_error(Ok(value)))?.decode()
    }

    /// Takes a value for each rank, and returns those meant for this one, in the order of the ranks. Collective.
    pub fn all_to_all_values<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        let (mine, mut lens) = (self.one_for_each(values), vec![0; self.size()]);
        self.all_to_all(&mine.lens, &mut lens)?;
        let mut theirs = Parts::zeroed(lens);
        self.all_to_all_varying(&mine.bytes, &mine.lens, &mut theirs.bytes, &theirs.lens)?;
        mine.outcome.and_then(|()| theirs.decode())
    }

    pub(super) fn broadcast_bytes(&self, mut bytes: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        let mut len = [bytes.len()];
        self.broadcast(&mut len, root)?;
        bytes.resize(len[0], 0);
        self.broadcast(&mut bytes, root).map(|()| bytes)
    }

    pub(super) fn all_gather_bytes(&self, mine: &[u8]) -> Result<Parts> {
        let mut lens = vec![0; self.size()];
        self.all_gather(&[mine.len()], &mut lens)?;
        let mut all = Parts::zeroed(lens);
        self.all_gather_varying(mine, &mut all.bytes, &all.lens).map(|()| all)
    }

    fn one_for_each<T: Serialize>(&self, values: &[T]) -> Parts {
        let (me, len, size) = (self.rank(), values.len(), self.size());
        let wrong = || error!(Count, "rank {me} gave {len} values, but there are {size} ranks");
        Parts::encode((0..size).map(|rank| values.get(rank).filter(|_| len == size).ok_or_else(wrong)))
    }
}

/// The bytes of one value for each rank, one after another.
pub(super) struct Parts {
    bytes: Vec<u8>,
    lens: Vec<usize>,
    /// The first error that stands in place of a value of this rank's.
    outcome: Result<()>,
}

impl Parts {
    fn zeroed(lens: Vec<usize>) -> Self {
        Self { bytes: vec![0; lens.iter().sum()], lens, outcome: Ok(()) }
    }

    fn encode<'a, T: Serialize + 'a>(values: impl IntoIterator<Item = Result<&'a T>>) -> Self {
        let Self { mut bytes, mut lens, mut outcome } = Self::zeroed(Vec::new());
        for value in values {
            let start = bytes.len();
            if let Err(error) = value.and_then(|value| append::<T>(&Ok::<_, ()>(value), &mut bytes)) {
                bytes.truncate(start);
                append::<T>(&Err::<(), _>(&error), &mut bytes).expect("an error is plain data");
                outcome = outcome.and(Err(error));
            }
            lens.push(bytes.len() - start);
        }
        Self { bytes, lens, outcome }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lens.iter().scan(&self.bytes[..], |rest, &len| rest.split_off(..len))
    }

    fn decode<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.iter().enumerate().map(|(rank, bytes)| decode_or_error(bytes, rank)).collect()
    }
}

/// Adds the bytes of a value. Errors name it as a `T`.
fn append<T: ?Sized>(value: &(impl Serialize + ?Sized), bytes: &mut Vec<u8>) -> Result<()> {
    encoding::encode(value, bytes)
        .map_err(|cause| error!(Type, "cannot write a {}: {cause}", type_name::<T>()))
}

/// Why what the program knows as `name` is no `T`.
fn unreadable<T>(name: fmt::Arguments<'_>, cause: impl fmt::Display) -> crate::base::Error {
    error!(Type, "cannot read {name} as a {}: {cause}", type_name::<T>())
}

pub(super) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append::<T>(value, &mut bytes).map(|()| bytes)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], name: fmt::Arguments<'_>) -> Result<T> {
    encoding::decode(bytes).map_err(|cause| unreadable::<T>(name, cause))
}

/// The bytes of a value, or of the reason why there are none.
pub(super) fn encode_or_error<T: Serialize>(value: Result<&T>) -> Vec<u8> {
    Parts::encode([value]).bytes
}

/// The value that a rank has given to [`encode_or_error`], or its error.
pub(super) fn decode_or_error<T: DeserializeOwned>(bytes: &[u8], rank: usize) -> Result<T> {
    encoding::decode(bytes).map_err(|cause| unreadable::<T>(format_args!("rank {rank}'s value"), cause))?
}
