//! A rank under a PMI launcher, from its init to its exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::Pid;

use super::config::JobConfig;
use super::connection::{PmiConnection, deadline};
use super::environment::PmiEnvironment;
use super::{detach, pmix, wireup};
use crate::base::settings::MAX_RANKS;
use crate::base::{Error, Result, Settings, ensure, error};
use crate::job::bootstrap::method::{Bootstrap, Joined};
use crate::job::bootstrap::{ancestry, handshake, method};
use crate::job::control::ticket::socket_name;
use crate::job::control::{codec, link, socket};
use crate::job::stdio::await_readers;
use crate::job::{HelloReply, Notice, UNFINALIZED, abort_status};

/// Why joining has failed, and the connection if it is still this process's. It cannot be tried again.
static FAILURE: Mutex<Option<(Error, Option<PmiConnection>)>> = Mutex::new(None);

/// This process's rank, or -1 until it has joined.
static RANK: AtomicI32 = AtomicI32::new(-1);
/// What the program has passed to `exit`.
static STATUS: AtomicI32 = AtomicI32::new(0);

/// Runs after the program's own exit handlers and destructors, which may still call MPI.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static ON_EXIT: extern "C" fn() = await_proxy;

pub struct Pmi;

impl Bootstrap for Pmi {
    fn offer(&self) -> Result<Option<usize>> {
        Ok(PmiEnvironment::read()?.map(|offer| offer.rank))
    }

    fn join(&self) -> Result<Option<Joined>> {
        let mut failure = FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((error, _)) = &*failure {
            return Err(error.clone());
        }
        let Some(offer) = PmiEnvironment::read()? else { return Ok(None) };
        let (settings, mut kept) = (Settings::from_env()?, None);
        let mut attempt = || {
            let Some((connection, size)) = offer.connect(settings.link_timeout)? else { return Ok(None) };
            enter(kept.insert(connection), offer.rank, size, &settings).map(Some)
        };
        attempt().map_err(|cause| {
            let error = error!(
                Other,
                "rank {} cannot join its job through {}: {cause}",
                offer.rank,
                offer.protocol()
            );
            // Only the proxy speaks on a connection that it has been given.
            *failure = Some((error.clone(), kept.filter(|connection| !connection.is_shared)));
            error
        })
    }

    fn end_job(&self, notice: &Notice, tell_user: &dyn Fn()) {
        const TIMEOUT: Duration = Duration::from_secs(2);
        tell_user();
        if link::is_linked() {
            await_readers();
            if pmix::is_used() { link::notify_and_wait(notice) } else { _ = link::notify(notice, None) }
        } else if let (Notice::Abort(code, why), Ok(mut failure)) = (notice, FAILURE.try_lock()) {
            let connection = match &mut *failure {
                Some((_, connection)) => connection.take(),
                None => (|| Some(PmiEnvironment::read().ok()??.connect(TIMEOUT).ok()??.0))(),
            };
            let Some(connection) = connection else { return };
            connection.abort(abort_status(*code), why);
            if pmix::is_used() {
                // The bridge needs a moment.
                let _ = socket::await_readable(connection.socket(), deadline(TIMEOUT));
            }
        }
    }
}

fn enter(connection: &mut PmiConnection, rank: usize, size: usize, settings: &Settings) -> Result<Joined> {
    ensure!(size <= MAX_RANKS, Other, "the job has {size} ranks, and the limit is {MAX_RANKS}");
    connection.open_kvs()?;
    let app = connection.ask("get_appnum", "", "appnum")?.number("appnum").unwrap_or(0);
    let config = JobConfig::agree(connection, rank, size, settings)?;
    let (node, address) = (config.node_of[rank], config.address(config.node_of[rank]));
    let name = socket_name(address.launcher);
    if !config.node_of[..rank].contains(&node) {
        let listener = socket::listen(&name)
            .map_err(|cause| error!(Other, "cannot open a socket for its node's ranks: {cause}"))?;
        detach::fork(listener, |listener, first| {
            wireup::run(listener, first, &connection.kvs, config, node)
        })?;
    }
    connection.barrier()?;

    let socket = socket::dial(&name).map_err(|cause| {
        error!(
            Other,
            "cannot reach the first rank of its node ({cause}): a node's ranks must run as one user and in one \
             network namespace"
        )
    })?;
    connection.is_shared = true;
    let (packet, file) = handshake::hello(&socket, address.ticket(rank), Some(connection.socket()))
        .map_err(|cause| error!(Other, "it has lost its node's steward: {cause}"))?;
    let granted = codec::split::<HelloReply>(&packet).map_or(&[][..], |(_, rest)| rest);
    let why = || codec::decode(granted).unwrap_or_else(|| "its node's steward has ended".to_owned());
    ensure!(file.is_some(), Other, "{}", why());
    let joined = handshake::accept(&socket, rank, granted, file)?;
    let bridged = pmix::is_used().then(|| ancestry::setter_of("PMIX_RANK").map_or(0, Pid::as_raw));
    link::keep(socket, bridged.or(Some(socket::peer_pid(connection.socket()))));
    watch_exit(rank);
    Ok(Joined { app, ..joined })
}

fn watch_exit(rank: usize) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        STATUS.store(status, Relaxed);
    }
    std::hint::black_box(&ON_EXIT);
    RANK.store(rank as i32, Relaxed);
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(note_status, std::ptr::null_mut()) };
}

/// Slurm kills the proxy when the node's last rank has ended. So that rank waits until PMI is finalized.
extern "C" fn await_proxy() {
    let (Ok(rank), true) = (RANK.load(Relaxed).try_into(), link::is_linked()) else { return };
    if !link::is_finalized() {
        let status = STATUS.load(Relaxed);
        method::abort(&Pmi, rank, if status == 0 { 1 } else { status }, &format!("it {UNFINALIZED}"));
    }
    pmix::disconnect();
    link::notify_and_wait(&Notice::Exit);
}
