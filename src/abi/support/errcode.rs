//! Error codes, their classes and their strings.
//!
//! One of rmpi's codes is its class in the low byte, under a serial number that finds its message among
//! the most recent ones. The classes and codes that the program adds lie above `MPI_ERR_LASTCODE`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;

macro_rules! classes {
    ($($class:ident => $number:ident,)*) => {
        fn class_number(class: ErrorClass) -> i32 {
            match class {
                $(ErrorClass::$class => $number,)*
            }
        }

        fn numbered_class(number: i32) -> Option<ErrorClass> {
            match number {
                $($number => Some(ErrorClass::$class),)*
                _ => None,
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/error_classes.rs"));

pub const CLASS_BITS: u32 = 8;
/// How many messages are kept. An older code still gives the words for its class.
const REMEMBERED: usize = 1024;

/// The value of the attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED_CODE: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

static CODES: Mutex<CodeRegistry> =
    Mutex::new(CodeRegistry { serial: 0, recent: VecDeque::new(), added: BTreeMap::new() });

pub struct CodeRegistry {
    serial: i32,
    recent: VecDeque<(i32, String)>,
    pub added: BTreeMap<i32, AddedCode>,
}

/// A class or a code of the program's. A class is its own class.
pub struct AddedCode {
    pub class: i32,
    pub string: Option<Vec<u8>>,
}

pub fn codes() -> MutexGuard<'static, CodeRegistry> {
    lock(&CODES)
}

impl CodeRegistry {
    pub fn class_of(&self, code: i32) -> Option<i32> {
        let class = code % (1 << CLASS_BITS);
        match code {
            MPI_SUCCESS | MPIX_ERR_PROC_FAILED..=MPIX_ERR_REVOKED | MPI_ERR_LASTCODE => Some(code),
            ..MPI_ERR_LASTCODE => (class > MPI_SUCCESS && class <= MPI_ERR_ABI).then_some(class),
            _ => self.added.get(&code).map(|added| added.class),
        }
    }

    pub fn string_of(&self, code: i32) -> Option<Vec<u8>> {
        if let Some(added) = self.added.get(&code) {
            return Some(added.string.clone().unwrap_or_default());
        }
        if let Some((_, message)) = self.recent.iter().rfind(|(known, _)| *known == code) {
            return Some(message.clone().into());
        }
        let words = match self.class_of(code)? {
            MPI_SUCCESS => "no error".to_owned(),
            MPIX_ERR_PROC_FAILED => "a process has failed".to_owned(),
            MPIX_ERR_PROC_FAILED_PENDING => "a process has failed, and the request is pending".to_owned(),
            MPIX_ERR_REVOKED => "the communicator is revoked".to_owned(),
            MPI_ERR_LASTCODE => "the last predefined error code".to_owned(),
            class => {
                numbered_class(class).map_or("tool interface error".to_owned(), |class| class.to_string())
            }
        };
        Some(words.into())
    }

    /// Adds a code of a class, or else a class.
    pub fn add(&mut self, class: Option<i32>) -> Result<i32> {
        let last = self.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last);
        let code = last.checked_add(1).ok_or_else(|| error!(Other, "no error code is left"))?;
        self.added.insert(code, AddedCode { class: class.unwrap_or(code), string: None });
        LAST_USED_CODE.store(code, Relaxed);
        Ok(code)
    }

    pub fn remove(&mut self, code: i32) -> Result<()> {
        ensure!(self.added(code)?.string.is_none(), Arg, "{code} still has a string; remove that first");
        self.added.remove(&code);
        LAST_USED_CODE
            .store(self.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last), Relaxed);
        Ok(())
    }

    pub fn added(&mut self, code: i32) -> Result<&mut AddedCode> {
        self.added
            .get_mut(&code)
            .ok_or_else(|| error!(Arg, "{code} is no class or code that the program added"))
    }
}

/// The code for an error, as it goes into a status.
pub fn code(error: &Error) -> i32 {
    code_with(error, format!("{}: {error}", error.class()))
}

/// The code for an error. Its string is `message`.
pub fn code_with(error: &Error, message: String) -> i32 {
    let class = class_number(error.class());
    if let Some(code) = error.code() {
        return code;
    }
    // Programs compare these two with `==`.
    if matches!(error.class(), ErrorClass::InStatus | ErrorClass::Pending) {
        return class;
    }
    let mut codes = codes();
    codes.serial = codes.serial % (MPI_ERR_LASTCODE >> CLASS_BITS) + 1;
    let code = codes.serial << CLASS_BITS | class;
    if codes.recent.len() == REMEMBERED {
        codes.recent.pop_front();
    }
    codes.recent.push_back((code, message));
    code
}

/// The class of a code, if it is one.
pub fn class_of(code: i32) -> Option<i32> {
    codes().class_of(code)
}

/// The codes that still have their messages, the newest last.
pub fn recent() -> Vec<i32> {
    codes().recent.iter().map(|(code, _)| *code).collect()
}

/// Words for any number that the program calls an error code.
pub fn describe(code: i32) -> String {
    let string = codes().string_of(code).filter(|string| !string.is_empty());
    string
        .map_or_else(|| format!("error code {code}"), |string| String::from_utf8_lossy(&string).into_owned())
}
