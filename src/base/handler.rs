//! What an object does with its errors. The layers below the interfaces only store and inherit it.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::lock;

#[derive(Clone, Debug, Default)]
pub enum ErrorHandler {
    /// End the job.
    #[default]
    Fatal,
    /// End the processes of the object.
    Abort,
    /// Give the error to the caller.
    Return,
    /// Call a function of the program's. The interface that made it knows its type.
    User(Arc<dyn Any + Send + Sync>),
}

/// An object's handler, and what to tell it about the object.
#[derive(Clone, Debug, Default)]
pub struct BoundHandler {
    /// The handler, once one has been chosen or inherited.
    pub handler: Option<ErrorHandler>,
    /// The number by which the program knows the object.
    pub owner: i32,
}

/// Where an object keeps its handler. A clone is what a derived object inherits.
#[derive(Debug, Default)]
pub struct HandlerSlot(Mutex<BoundHandler>);

impl HandlerSlot {
    pub fn get(&self) -> ErrorHandler {
        self.bound().handler.unwrap_or_default()
    }

    pub fn set(&self, handler: ErrorHandler) {
        lock(&self.0).handler = Some(handler);
    }

    pub fn set_owner(&self, owner: i32) {
        lock(&self.0).owner = owner;
    }

    /// Where the object's errors go now.
    pub fn bound(&self) -> BoundHandler {
        lock(&self.0).clone()
    }
}

impl From<BoundHandler> for HandlerSlot {
    fn from(target: BoundHandler) -> Self {
        Self(Mutex::new(target))
    }
}

impl Clone for HandlerSlot {
    fn clone(&self) -> Self {
        self.bound().into()
    }
}
