//! What entry points and bodies are made of.
//!
//! | files | hold |
//! |---|---|
//! | `call`, `observe`, `forked` | each call's prologue and epilogue, and what they do under `--check`, `--profile` or after a fork |
//! | `arg`, `array`, `text`, `envelope`, `status` | the converters that `table/kinds.txt` names |
//! | `output` | how results reach the program's variables |
//! | `handles` | each kind of object, with its table and its converter |
//! | `raise`, `errcode` | from an error to its handler and its code |
//! | `c`, `symbols` | the header's types and constants, and the exported variables |
//! | `thread_level`, `world_model` | the levels of thread support, and how far `MPI_Init` and `MPI_Finalize` have come |

pub mod arg;
pub mod array;
pub mod c;
pub mod call;
pub mod envelope;
pub mod errcode;
mod forked;
pub mod handles;
pub mod observe;
pub mod output;
pub mod raise;
pub mod status;
pub mod symbols;
pub mod text;
pub mod thread_level;
pub mod world_model;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
