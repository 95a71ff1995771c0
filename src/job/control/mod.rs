//! The control plane: Unix sockets between a rank and its *server*, which is `rmpirun` or a PMI job's node proxy.
//!
//! A rank finds its server by its [`ticket`], and keeps one connection to it, its [`link`].

pub mod admission;
pub mod codec;
pub mod finding;
pub mod link;
pub mod message;
pub mod name_service;
pub mod packet;
pub mod parent_death;
pub mod request;
pub mod socket;
pub mod ticket;
