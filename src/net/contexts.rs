//! A context for each operation under way: room that the provider may use, and what to report at the end.

use super::sys::FiContext;
use crate::base::slab::Id;

#[repr(C)]
struct ContextSlot {
    /// The provider's, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: [usize; 8],
    /// The operation's id, and whether it is a receive.
    under_way: Option<(Id, bool)>,
}

/// Slots never move, and are left alone while the provider may write to them.
#[derive(Default)]
pub struct Contexts {
    all: Vec<*mut ContextSlot>,
    free: Vec<*mut ContextSlot>,
}

impl Contexts {
    pub fn take(&mut self, id: Id, is_receive: bool) -> FiContext {
        let slot = self.free.pop().unwrap_or_else(|| {
            let slot = Box::into_raw(Box::new(ContextSlot { scratch: [0; 8], under_way: None }));
            self.all.push(slot);
            slot
        });
        // SAFETY: the slot is allocated, and free.
        unsafe { (*slot).under_way = Some((id, is_receive)) };
        slot.cast()
    }

    /// Frees a context, and tells what it was taken for.
    ///
    /// # Safety
    /// It is null or came from [`Self::take`], and the provider has done with it.
    pub unsafe fn give_back(&mut self, context: FiContext) -> Option<(Id, bool)> {
        let slot = context.cast::<ContextSlot>();
        // SAFETY: the caller's promise.
        let under_way = unsafe { slot.as_mut() }?.under_way.take()?;
        self.free.push(slot);
        Some(under_way)
    }

    /// A failure's context may be one of the provider's own.
    pub fn holds(&self, context: FiContext) -> bool {
        self.all.contains(&context.cast())
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and the endpoint has been closed.
        self.all.iter().for_each(|&slot| drop(unsafe { Box::from_raw(slot) }));
    }
}
