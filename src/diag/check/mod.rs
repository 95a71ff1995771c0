//! `--check`: finds errors that happen to work. `docs/checking.md` has the rules.
//!
//! An interface tells the [`Checker`] of each call's beginning and end, in Rust values. It names its requests, windows
//! and other objects by numbers of its own choice. Each file imports only from those below it:
//!
//! | file | holds |
//! |---|---|
//! | `checker` | what interfaces call, and the lock on all that follows |
//! | `requests` | the program's requests, and which of them are leaked |
//! | `windows`, `access_log` | one-sided accesses, and each target's list of the incomplete ones |
//! | `collectives` | what a collective's arguments mean on this rank |
//! | `operations` | an operation from its start to its completion |
//! | `messages` | the type signature that travels with each message |
//! | `comparison` | compares what the ranks say of one collective call |
//! | `holds` | makes calls wait for their partners, to find deadlocks that buffering hides |
//! | `buffers` | the program's memory that operations under way use |
//! | `report`, `call_site` | findings, and the places in the program that they name |

mod access_log;
mod buffers;
mod call_site;
mod checker;
mod collectives;
mod comparison;
mod holds;
mod messages;
mod operations;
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
