//! The entry points, which `build/shmem` generates.

#![cfg_attr(not(rmpi_library), expect(dead_code, reason = "only the C library exports them"))]
#![expect(non_snake_case, unused_variables, reason = "the specification names them")]
#![expect(unsafe_op_in_unsafe_fn, reason = "the specification's rules for the caller make every step sound")]
#![expect(clippy::unnecessary_cast, reason = "one pattern serves all types")]

use std::ffi::c_char;

use super::collective::{Participants, Transfer};
use super::constants::SHMEM_CMP_NE;
use super::context::Ctx;
use super::rma::{Signal, StridedShape};
use super::team::{NewTeam, TeamConfig, TeamHandle};
use super::wait::Comparands::{Each, One};
use super::wait::Completion::{Test, Wait};
use super::wait::WordSet;
use super::{atomic, collective, context, memory, rma, setup, team, wait};
use crate::coll::Prefix;
use crate::datatype::{Named, Op};
use crate::shmem::{Call, Main};

include!(concat!(env!("OUT_DIR"), "/shmem_entries.rs"));
