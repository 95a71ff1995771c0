//! What libfabric sees of the process while it loads and opens an endpoint.
//!
//! Providers take their settings only from variables. Ours are there for that time alone, so the program
//! and its children do not see them, and a variable that the user has set is left as it is.

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard};
use std::{env, fs};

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

fn has_rdma() -> bool {
    fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// While this lives the defaults are set and signals are blocked, so that a provider's threads take none.
pub struct ProviderEnvironment {
    defaults: Added,
    mask: Option<SigSet>,
    _alone: MutexGuard<'static, ()>,
}

impl ProviderEnvironment {
    pub fn new() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        let is_unset = |entry: &&&CStr| {
            entry.to_string_lossy().split_once('=').is_some_and(|(name, _)| env::var_os(name).is_none())
        };
        // From 1.18 on, rxm over tcp does copy through its buffers, but is taken only when it is named.
        let names_rxm = env::var("FI_PROVIDER").is_ok_and(|names| names.contains("rxm"));
        let further = if has_rdma() || names_rxm { &[] } else { WITHOUT_RDMA };
        let defaults = environ::add(DEFAULTS.iter().chain(further).filter(is_unset).copied());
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
