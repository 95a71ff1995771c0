//! Serves PMI to a rank whose launcher offers PMIx.
//!
//! The connection to a PMIx server lives in libpmix, so no node proxy can take it over. Instead a thread in each rank,
//! the *bridge*, answers PMI on a socket by calls of that library. All else is as under PMI.

mod library;

use std::ffi::CString;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock};

use nix::unistd::Pid;

pub use self::library::PmixClient;
use self::library::WILDCARD;
use super::detach::say;
use super::kvs::owner_of;
use super::line::{PmiLine, as_word};
use crate::base::{Result, error, lock};
use crate::job::bootstrap::method::exit_at_once;
use crate::job::control::socket::readable;
use crate::job::procfs::pidfd;
use crate::job::threads;

static CLIENT: OnceLock<Mutex<PmixClient>> = OnceLock::new();

/// Starts the bridge, and gives its socket and the job's size. A job of one rank gets none.
pub fn start(rank: usize, launcher: Option<Pid>) -> Result<Option<(OwnedFd, usize)>> {
    let mut client = PmixClient::load()?;
    let size = client.get(WILDCARD, c"pmix.job.size")?;
    let size = size.parse().ok().filter(|&size| rank < size);
    let size = size.ok_or_else(|| error!(Other, "PMIX_RANK is {rank}, but the job is smaller"))?;
    if size == 1 {
        client.disconnect();
        return Ok(None);
    }
    let failed = |cause| error!(Other, "cannot start a thread for PMIx: {cause}");
    let (client, (ours, theirs)) =
        (CLIENT.get_or_init(|| client.into()), UnixStream::pair().map_err(failed)?);
    let launcher = launcher.and_then(|pid| pidfd(pid).ok());
    threads::spawn_helper(move || serve(&theirs, launcher, client, rank as u32)).map_err(failed)?;
    Ok(Some((ours.into(), size)))
}

/// Whether this process has a bridge. Its launcher hears of the job's end only while some rank lives.
pub fn is_used() -> bool {
    CLIENT.get().is_some()
}

/// Launchers take a rank for failed that exits without this.
pub fn disconnect() {
    CLIENT.get().inspect(|client| lock(client).disconnect());
}

pub fn has_disconnected() -> bool {
    CLIENT.get().is_some_and(|client| !lock(client).is_connected())
}

/// Ends the job under Slurm, which unlike Open MPI's launcher goes on when a rank dies. A node may have no bridge left
/// that is free to ask.
pub fn cancel_step() {
    let [job, step, open_mpi] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "OMPI_COMM_WORLD_SIZE"].map(std::env::var);
    if let (true, Ok(job), Ok(step), Err(_)) = (is_used(), job, step, open_mpi) {
        let mut cancel = Command::new("scancel");
        cancel.args(["--quiet", "--signal=KILL", "--", &format!("{job}.{step}")]);
        if let Err(cause) = cancel.stdin(Stdio::null()).stdout(Stdio::null()).status() {
            say(&format!("other nodes may go on, since `scancel` does not run: {cause}"));
        }
    }
}

fn serve(mut socket: &UnixStream, launcher: Option<OwnedFd>, client: &Mutex<PmixClient>, rank: u32) {
    let mut requests = BufReader::new(socket);
    loop {
        let files = [socket.as_fd()].into_iter().chain(launcher.as_ref().map(AsFd::as_fd));
        if requests.buffer().is_empty()
            && readable(files.collect(), None).is_ok_and(|ready| ready.contains(&1))
        {
            say(&format!("rank {rank} ends, since its launcher has"));
            exit_at_once(1);
        }
        let mut request = Vec::new();
        let Ok(1..) = requests.read_until(b'\n', &mut request) else { return };
        if let Some(answer) = answer(&PmiLine::new(&request), &mut lock(client), rank) {
            let _ = socket.write_all(answer.as_bytes());
        }
    }
}

fn answer(request: &PmiLine, client: &mut PmixClient, rank: u32) -> Option<String> {
    let word = |name| CString::new(request.word(name).unwrap_or_default()).unwrap_or_default();
    let (done, plain) = (|()| String::new(), |words: &str| Ok(words.to_owned()));
    let (name, outcome) = match request.word("cmd")? {
        "init" => ("response_to_init", plain("")),
        "get_maxes" => ("maxes", plain("keylen_max=511 vallen_max=1024")),
        "get_my_kvsname" => ("my_kvsname", plain("kvsname=pmix")),
        "get_appnum" => {
            ("appnum", Ok(format!("appnum={}", client.get(rank, c"pmix.appnum").unwrap_or_default())))
        }
        "get_universe_size" => {
            ("universe_size", client.get(WILDCARD, c"pmix.univ.size").map(|size| format!("size={size}")))
        }
        "put" => ("put_result", client.put(&word("key"), &word("value")).map(done)),
        "get" => {
            let owner = owner_of(request.word("key")?).ok_or_else(|| error!(Other, "no such key"));
            let value = owner.and_then(|owner| client.get(owner, &word("key")));
            ("get_result", value.map(|value| format!("value={value}")))
        }
        "barrier_in" => ("barrier_out", client.fence().map(done)),
        "finalize" => ("finalize_ack", plain("")),
        "abort" => return client.abort(request.number("exitcode")?).ok().and(None),
        _ => return None,
    };
    let words = outcome.unwrap_or_else(|error| format!("rc=-1 msg={}", as_word(&error.to_string(), 80)));
    Some(format!("cmd={name} {words}\n"))
}
