//! Joining a job that another launcher has started, through version 1.1 of its Process Management Interface.
//!
//! Rank 0 publishes the job's [`JobConfig`]. The first rank of each node forks a *steward*, and all ranks of the
//! node hand their connections to it. From then on they treat it as they would our launcher. So a rank has
//! no thread for PMI, and however it ends, somebody is left to say so.

pub mod config;
mod connection;
mod detach;
mod environment;
mod exit;
mod kvs;
pub mod line;
pub mod mapping;
mod proxy;
mod wireup;

use std::os::fd::AsFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use self::config::JobConfig;
use self::connection::Connection;
use self::kvs::KvsClient;
use crate::base::error::{ensure, error};
use crate::base::settings::MAX_RANKS;
use crate::base::{Error, Result, Settings};
use crate::job::control::{codec, socket};
use crate::job::{Membership, membership};
pub use environment::is_offered;
pub use environment::{PmiEnvironment, rank};
pub use exit::{await_readers, note_inside};

/// Why joining has failed, and the connection if it is still this process's. It cannot be tried again.
static FAILURE: Mutex<Option<(Error, Option<Connection>)>> = Mutex::new(None);

/// The process that serves PMI, or zero if this one cannot see it. It is -1 until this one has joined.
static SERVER: AtomicI32 = AtomicI32::new(-1);

/// If this process has joined through PMI, the id of the process that serves that, or else zero.
pub fn server() -> Option<libc::pid_t> {
    Some(SERVER.load(Relaxed)).filter(|&pid| pid >= 0)
}

/// Takes the rank that is on offer. `None` if this process, or one that started it, holds it already.
pub fn claim(offer: &PmiEnvironment) -> Result<Option<Membership>> {
    let mut failure = FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((error, _)) = &*failure {
        return Err(error.clone());
    }
    let settings = Settings::from_env()?;
    let mut kept = None;
    let mut attempt = || -> Result<_> {
        let Some((connection, size)) = offer.take(settings.link_timeout)? else { return Ok(None) };
        let membership = enter(kept.insert(connection), offer.rank, size, &settings)?;
        exit::watch_exit();
        Ok(Some(membership))
    };
    attempt().map_err(|cause| {
        let error = error!(Other, "rank {} cannot join its job through PMI: {cause}", offer.rank);
        // A steward speaks on a connection that it has been given.
        *failure = Some((error.clone(), kept.filter(|connection| !connection.is_shared())));
        error
    })
}

fn enter(connection: &mut Connection, rank: usize, size: usize, settings: &Settings) -> Result<Membership> {
    ensure!(size <= MAX_RANKS, Other, "the job has {size} ranks, and the limit is {MAX_RANKS}");
    let store = KvsClient::open(connection)?;
    let app = connection.ask("get_appnum", "", "appnum")?.number("appnum").unwrap_or(0);
    let (terms, node_of) = JobConfig::settle(connection, &store, rank, size, settings)?;
    let node = node_of[rank];
    let ticket = terms.ticket(node, rank);
    if !node_of[..rank].contains(&node) {
        let listener = socket::listen(&ticket.socket())
            .map_err(|cause| error!(Other, "cannot open a socket for its node's ranks: {cause}"))?;
        detach::fork(listener, |listener| wireup::found(listener, &store, terms, &node_of, node))?;
    }
    connection.barrier()?;

    let link = socket::dial(&ticket.socket()).map_err(|cause| {
        error!(
            Other,
            "cannot reach the first rank of its node ({cause}): a node's ranks must run as one user and in one \
             network namespace"
        )
    })?;
    let server = connection.server();
    let (packet, file) = membership::greet(link.as_fd(), ticket, Some(connection.share()))
        .map_err(|cause| error!(Other, "it has lost its node's steward: {cause}"))?;
    if file.is_none() {
        let why = codec::decode(&packet).unwrap_or_else(|| "its node's steward has ended".to_owned());
        return Err(error!(Other, "{why}"));
    }
    let mut membership = membership::settle(link, ticket, &packet, file)?;
    membership.app = app;
    SERVER.store(server, Relaxed);
    Ok(membership)
}

/// Has the launcher end the job, for a process without a steward. Its message has been printed.
pub fn abort(status: u8, why: &str) {
    const PATIENCE: Duration = Duration::from_secs(2);
    let Ok(mut failure) = FAILURE.try_lock() else { return };
    let connection = match &mut *failure {
        Some((_, connection)) => connection.take(),
        None => (|| Some(PmiEnvironment::from_env().ok()??.take(PATIENCE).ok()??.0))(),
    };
    if let Some(connection) = connection {
        connection.abort(status, why);
    }
}
