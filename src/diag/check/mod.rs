//! `--check`: finds errors that happen to work. `docs/checking.md` has the rules.
//!
//! An interface tells the [`Checker`] of each call's beginning and end, in Rust values. It names its requests, windows
//! and other objects by numbers of its own choice.

mod access_log;
mod buffers;
mod call_site;
mod checker;
mod collectives;
mod comparison;
mod holds;
mod messages;
mod operations;
mod prelude;
mod report;
mod requests;
mod windows;

pub use access_log::AccessKind;
pub use buffers::Items;
pub use call_site::CallSite;
pub use checker::{BegunOperation, CallForm, Checker};
pub use collectives::{CollectiveArguments, CollectiveKind, Side};
pub use messages::OutgoingMessage;
pub use operations::ObjectId;
pub use requests::{ObjectKind, RequestProgress, WatchedRequest};
pub use windows::{BegunSync, RmaCall, WindowSync};
