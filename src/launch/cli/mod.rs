//! What only the `rmpirun` command needs to read.
//!
//! | | |
//! |---|---|
//! | [`args`], [`configfile`], [`options`] | the command line, `-configfile`, and the settings table in the help |
//! | [`hostfile`], [`allocation`] | the hosts that a file or a scheduler names |
//! | [`hosts`], [`mapper`] | which ranks go to which of those |
//! | [`status`] | `rmpirun status` |

pub mod allocation;
pub mod args;
pub mod configfile;
pub mod hostfile;
pub mod hosts;
pub mod mapper;
pub mod options;
pub mod status;
