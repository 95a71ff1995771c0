//! The control plane: Unix sockets between a rank and its *server*, which is `rmpirun` or a PMI job's node proxy.
//!
//! | | |
//! |---|---|
//! | [`codec`], [`packet`], [`socket`] | encoding, packets with descriptors, abstract sockets |
//! | [`ticket`] | the variable that tells a rank how to find its launcher |
//! | [`message`], [`finding`] | what is said on a rank's *link*, its one lasting connection |
//! | [`link`], [`admission`] | the rank's end of the link, and the server's |
//! | [`request`], [`name_service`] | spawning, connecting and publishing |
//! | [`parent_death`] | pipes that kill a rank when its server dies |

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
