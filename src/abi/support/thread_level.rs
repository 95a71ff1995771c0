//! The levels of thread support.

use super::prelude::*;

const LEVELS: [(i32, &str); 4] = [
    (MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// A level of thread support. rmpi grants whichever is asked for.
#[derive(Clone, Copy, PartialEq)]
pub struct ThreadLevel {
    pub number: i32,
    pub name: &'static str,
}

impl ThreadLevel {
    pub const MULTIPLE: Self = Self { number: MPI_THREAD_MULTIPLE, name: "MPI_THREAD_MULTIPLE" };

    fn all() -> impl Iterator<Item = Self> {
        LEVELS.into_iter().map(|(number, name)| Self { number, name })
    }

    pub fn numbered(number: i32) -> Result<Self> {
        let level = Self::all().find(|level| level.number == number);
        level.ok_or_else(|| error!(Arg, "required is {number}, which is no level of thread support"))
    }

    pub fn named(name: &str) -> Result<Self> {
        let level = Self::all().find(|level| level.name.eq_ignore_ascii_case(name.trim()));
        level
            .ok_or_else(|| error!(InfoValue, "thread_level is {name:?}, which is no level of thread support"))
    }
}
