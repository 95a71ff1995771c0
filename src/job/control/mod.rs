//! TRANSITIONAL: its owner says here what this folder is for.

pub mod codec;
pub mod finding;
pub mod name_service;
pub mod parent_death;
pub mod request;
pub mod socket;
pub mod ticket;
