//! A context for each operation under way: room that the provider may use, and what to report at the end.

use super::sys::Context;

/// What has become of an operation. The number is the token that it was started with.
#[derive(Debug, PartialEq, Eq)]
pub enum CompletionEvent {
    Sent(u64),
    /// With the message's length.
    Received(u64, usize),
    Read(u64),
    /// With the cause. There is no token for an injected message, or a fault of the endpoint itself.
    Failed(Option<u64>, String),
}

#[derive(Clone, Copy)]
pub enum OperationKind {
    Send,
    Receive,
    Read,
}

#[repr(C)]
struct ContextSlot {
    /// The provider's, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: [usize; 8],
    under_way: Option<(OperationKind, u64)>,
}

/// Slots never move, and are left alone while the provider may write to them.
#[derive(Default)]
pub struct Contexts {
    all: Vec<*mut ContextSlot>,
    free: Vec<*mut ContextSlot>,
}

impl Contexts {
    pub fn take(&mut self, operation: OperationKind, token: u64) -> Context {
        let slot = self.free.pop().unwrap_or_else(|| {
            let slot = Box::into_raw(Box::new(ContextSlot { scratch: [0; 8], under_way: None }));
            self.all.push(slot);
            slot
        });
        // SAFETY: the slot is allocated, and free.
        unsafe { (*slot).under_way = Some((operation, token)) };
        slot.cast()
    }

    /// Frees a context, and tells what it was taken for.
    ///
    /// # Safety
    /// It is null or came from [`Self::take`], and the provider has done with it.
    pub unsafe fn give_back(&mut self, context: Context) -> Option<(OperationKind, u64)> {
        let slot = context.cast::<ContextSlot>();
        // SAFETY: the caller's promise.
        let under_way = unsafe { slot.as_mut() }?.under_way.take()?;
        self.free.push(slot);
        Some(under_way)
    }

    /// A failure's context may be one of the provider's own.
    pub fn holds(&self, context: Context) -> bool {
        self.all.contains(&context.cast())
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        for &slot in &self.all {
            // SAFETY: each came from a box, and the endpoint has been closed.
            drop(unsafe { Box::from_raw(slot) });
        }
    }
}
