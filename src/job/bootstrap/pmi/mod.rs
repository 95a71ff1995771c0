//! Joining a job that another launcher has started, through version 1.1 of its Process Management Interface, or `pmix`.
//!
//! Rank 0 publishes the job's configuration. The first rank of each node forks a *node proxy*, which users see as
//! `rmpi-steward`. All ranks of the node hand their PMI connections to it, and from then on treat it as they would
//! `rmpirun`. So however a rank ends, a process is left to say so.

mod client;
mod config;
mod connection;
mod detach;
mod environment;
mod kvs;
pub mod line;
pub mod mapping;
pub mod pmix;
mod proxy;
mod wireup;

pub(super) use client::Pmi;
