//! The entry points, which `build/shmem` generates.

#![cfg_attr(not(rmpi_library), expect(dead_code, reason = "only the C library exports them"))]
#![expect(non_snake_case, unused_variables, reason = "the specification names them")]
#![expect(unsafe_op_in_unsafe_fn, reason = "the specification's rules for the caller make every step sound")]
#![expect(clippy::unnecessary_cast, reason = "one pattern serves all types")]

use std::ffi::c_char;

use super::collective::{self, CollectiveData, Participants};
use super::constants::SHMEM_CMP_NE;
use super::context::{self, Ctx};
use super::rma::{self, Signal, StridedShape};
use super::team::{self, NewTeam, TeamConfig, TeamHandle};
use super::wait::Comparands::{Each, One};
use super::wait::WaitOrTest::{Test, Wait};
use super::wait::{self, WordSet};
use super::{atomic, memory, setup};
use crate::coll::Prefix;
use crate::datatype::{Named, Op};
use crate::shmem::{Call, Main, SymmetricAddress};

include!(concat!(env!("OUT_DIR"), "/shmem_entries.rs"));
