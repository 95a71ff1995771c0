//! What a receive accepts, and what it reports.

use bytemuck::Pod;

use crate::base::{Result, ensure};

/// The source or the tag that a receive accepts. A plain number converts to it.
///
/// ```
/// use rmpi::Match::Any;
///
/// let world = rmpi::init()?;
/// world.send(&[1.5], world.rank(), 7)?;
/// assert_eq!(world.receive(&mut [0.0], Any, Any)?.tag(), 7);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Match<T> {
    /// Every value.
    Any,
    /// This value alone.
    Only(T),
}

impl<T> From<T> for Match<T> {
    #[inline]
    fn from(value: T) -> Self {
        Self::Only(value)
    }
}

impl<T> Match<T> {
    #[inline(always)]
    pub(super) fn checked<U>(self, check: impl FnOnce(T) -> Result<U>) -> Result<Option<U>> {
        match self {
            Self::Any => Ok(None),
            Self::Only(value) => check(value).map(Some),
        }
    }
}

/// Where a message came from, and how long it is.
///
/// ```
/// let world = rmpi::init()?;
/// world.send(&[1_u32, 2, 3], world.rank(), 7)?;
/// let status = world.receive(&mut [0_u32; 10], world.rank(), 7)?;
/// assert_eq!((status.source(), status.tag()), (world.rank(), 7));
/// assert_eq!((status.bytes(), status.count::<u32>(), status.count::<u64>()), (12, Some(3), None));
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    source: usize,
    tag: i32,
    bytes: usize,
}

impl Status {
    /// That of an operation that receives no message.
    pub(super) const EMPTY: Self = Self { source: 0, tag: 0, bytes: 0 };

    /// The sender's rank.
    #[inline]
    pub fn source(&self) -> usize {
        self.source
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> i32 {
        self.tag
    }

    /// Its length in bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its length in elements of `T`, if that is a whole number.
    #[inline]
    pub fn count<T: Pod>(&self) -> Option<usize> {
        self.bytes.is_multiple_of(size_of::<T>()).then(|| self.bytes / size_of::<T>().max(1))
    }

    #[inline(always)]
    pub(super) fn of(status: crate::p2p::Status) -> Self {
        Self { source: status.source.index(), tag: status.tag, bytes: status.sent }
    }

    /// That of a finished receive into elements of `element` bytes.
    #[inline(always)]
    pub(super) fn received(status: crate::p2p::Status, element: usize) -> Result<Self> {
        status.check()?;
        let crate::p2p::Status { source, tag, bytes, .. } = status;
        ensure!(
            bytes.is_multiple_of(element),
            Type,
            "the message from rank {source} with tag {tag} has {bytes} bytes, but each element has {element}"
        );
        Ok(Self::of(status))
    }
}
