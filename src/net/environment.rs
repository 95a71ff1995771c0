//! What libfabric sees of the process while it loads and opens an endpoint.
//!
//! Providers take their settings only from variables. Ours are there for that time alone, so the program
//! and its children do not see them, and a variable that the user has set is left as it is.

use std::ffi::{CStr, CString};
use std::sync::{Mutex, MutexGuard};
use std::{env, fs};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::base::environ::{self, Added};
use crate::base::lock::lock;

const DEFAULTS: &[&CStr] = &[
    // The PSM libraries, which libfabric may link, would take over SIGINT, SIGTERM, SIGSEGV and more.
    c"IPATH_NO_BACKTRACE=1",
    c"HFI_NO_BACKTRACE=1",
    // They would also bind the process to a CPU of their choice.
    c"IPATH_NO_CPUAFFINITY=1",
    c"HFI_NO_CPUAFFINITY=1",
    // Over tcp, a message of the longest kind goes at once, with no round trip first.
    c"FI_OFI_RXM_EAGER_LIMIT=131072",
    // Over tcp the default is 4096 buffers of 16 KiB, though data lands in ours.
    c"FI_OFI_RXM_MSG_RX_SIZE=128",
    // In microseconds. By default a peer's first message waits up to 10 ms for its connection.
    c"FI_OFI_RXM_CM_PROGRESS_INTERVAL=500",
    // From 1.18 on, tcp would keep 16 MiB for early tagged messages, and we send none.
    c"FI_TCP_MAX_RX_SIZE=1024",
];

/// Without an RDMA device, rxm can only run over tcp, and verbs and efa have nothing to find.
const WITHOUT_RDMA: &[&CStr] = &[
    // Data goes straight to our buffers there. Over verbs this would be the eager limit.
    c"FI_OFI_RXM_BUFFER_SIZE=2048",
    // Looking takes a tenth of a second.
    c"FI_PROVIDER=^verbs,efa",
];

fn rdma_devices() -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten()
}

fn has_rdma() -> bool {
    rdma_devices().next().is_some()
}

/// The name of an RDMA device whose link is up.
pub fn active_rdma_device() -> Option<String> {
    let is_active = |port: fs::DirEntry| {
        fs::read_to_string(port.path().join("state")).is_ok_and(|state| state.contains("ACTIVE"))
    };
    let ports = |device: &fs::DirEntry| fs::read_dir(device.path().join("ports")).into_iter().flatten();
    let device = rdma_devices().find(|device| ports(device).flatten().any(is_active))?;
    Some(device.file_name().display().to_string())
}

/// What to add to a provider's "out of memory", if devices pin memory here and may pin only so much.
pub fn locked_memory_advice() -> Option<String> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY && has_rdma()).then(|| {
        format!(
            " (a process may lock only {} KiB here: make `ulimit -l` unlimited on all nodes)",
            limit >> 10
        )
    })
}

/// While this lives the defaults are set and signals are blocked, so that a provider's threads take none.
pub struct ProviderEnvironment {
    defaults: Added,
    mask: Option<SigSet>,
    _alone: MutexGuard<'static, ()>,
}

impl ProviderEnvironment {
    /// For an endpoint with so many peers. The soft limit on locked memory stays raised.
    pub fn new(peers: usize) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        let _ = getrlimit(Resource::RLIMIT_MEMLOCK)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard));
        // rxm makes room in its queues for so many. Its default is the most that devices take, and too much for some.
        let universe = CString::new(format!("FI_UNIVERSE_SIZE={}", peers.clamp(4, 1024)));
        let universe = [&*Box::leak(universe.expect("it has no NUL").into_boxed_c_str())];
        let is_unset = |entry: &&&CStr| {
            entry.to_string_lossy().split_once('=').is_some_and(|(name, _)| env::var_os(name).is_none())
        };
        // From 1.18 on, rxm over tcp does copy through its buffers, but is taken only when it is named.
        let names_rxm = env::var("FI_PROVIDER").is_ok_and(|names| names.contains("rxm"));
        let further = if has_rdma() || names_rxm { &[] } else { WITHOUT_RDMA };
        let defaults =
            environ::add(DEFAULTS.iter().chain(further).chain(&universe).filter(is_unset).copied());
        Self { defaults, mask: SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok(), _alone }
    }
}

impl Drop for ProviderEnvironment {
    fn drop(&mut self) {
        self.defaults.remove();
        if let Some(mask) = self.mask {
            let _ = mask.thread_set_mask();
        }
    }
}
