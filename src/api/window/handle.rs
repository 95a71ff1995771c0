//! What both kinds of window are made of: one of `osc`'s, which the ranks create and free together.

use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::thread;

use crate::api::communicator::{Participation, member, subgroup};
use crate::api::{Communicator, note};
use crate::base::{Info, Rank, Result, ensure};
use crate::coll::Group;
use crate::datatype::Buffer;
use crate::osc::{self, Flavor, WindowArgs};

pub struct WindowHandle {
    /// The window, and what keeps the engine alive until that is dropped.
    parts: ManuallyDrop<(osc::Window, Rc<Participation>)>,
    pub status: &'static AtomicU32,
}

impl WindowHandle {
    pub fn new<T>(communicator: &Communicator, flavor: Flavor, len: usize) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "a window's elements cannot have no bytes") };
        let mut hints = Info::default();
        hints.set(osc::ALIGNMENT, &align_of::<T>().to_string());
        // A size that overflows is refused together with the other ranks.
        let size = i64::try_from(len.saturating_mul(size_of::<T>())).unwrap_or(i64::MAX);
        let (memory, unit) = (Buffer::empty(), size_of::<T>() as i64);
        let arguments = WindowArgs { flavor, memory, size, unit, hints: &hints };
        let window = osc::Window::create(&communicator.comm, arguments)?;
        let parts = ManuallyDrop::new((window, Rc::clone(&communicator.participation)));
        let handle = Self { parts, status: communicator.status };
        for rank in 0..communicator.size() {
            let len = handle.window().shape(Rank::at(rank)).1 as i64;
            let alike = len == unit;
            ensure!(alike, Type, "the elements of rank {rank} have {len} bytes, and this rank's have {unit}");
        }
        Ok(handle)
    }

    #[inline(always)]
    pub fn window(&self) -> &osc::Window {
        &self.parts.0
    }

    #[inline(always)]
    pub fn member(&self, rank: usize, name: &str) -> Result<Rank> {
        member(self.window().group(), rank, name)
    }

    pub fn subgroup(&self, ranks: &[usize]) -> Result<Group> {
        subgroup(self.window().group(), ranks)
    }
}

impl Drop for WindowHandle {
    fn drop(&mut self) {
        let _call = note!(self, MPI_Win_free);
        // Others may still use the memory of a rank that panics or has forgotten a guard, so that stays.
        if !thread::panicking() && self.window().free().is_ok() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.parts) };
        }
    }
}
