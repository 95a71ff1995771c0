//! Where the program made a call: the first frame outside rmpi's libraries.

use std::ffi::{CStr, OsStr, OsString};
use std::hash::BuildHasher;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::base::Peer;
use crate::base::unwind::{self, LoadedObject, StackFrame};
use crate::runtime::engine;
use crate::shm::FileExtent;

/// The names of the libraries whose frames may lie between the program and an entry point.
const OWN_LIBRARIES: [&str; 3] = ["libmpi.so.12", "libmpifort.so.12", "libmpi.so.40"];
/// Two paths of this length, and the words of a finding, fit a packet.
const LONGEST_PATH: usize = 4096;

/// A call in the program. Any process that has the job's memory or calls from the same file can make sense of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(C)]
pub struct CallSite {
    /// Where the path of the caller's file lies in the job's memory, or zero.
    module: u64,
    /// The call instruction's address in that file.
    address: u64,
    /// A digest of the path, by which other nodes know it.
    module_digest: u64,
    module_len: u32,
    pub call: u32,
}

#[derive(Default)]
struct SiteCache {
    /// By return address. `None` is in one of rmpi's libraries.
    frames: FxHashMap<usize, Option<CallSite>>,
    modules: FxHashMap<PathBuf, u64>,
}

fn cache() -> MutexGuard<'static, SiteCache> {
    static CACHE: LazyLock<Mutex<SiteCache>> = LazyLock::new(Mutex::default);
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CallSite {
    /// Where the call with the number `call` was made. `frame` is an address in the stack frame of its entry point.
    pub fn of(call: u32, frame: usize) -> Self {
        let mut found = None;
        unwind::walk_stack(|StackFrame { address, stack, .. }| {
            // The frames up to there are the entry point's and the observer's.
            found = (stack > frame).then(|| CallSite::at(address)).flatten();
            found.is_some()
        });
        Self { call, ..found.unwrap_or_default() }
    }

    fn at(return_address: usize) -> Option<Self> {
        let SiteCache { frames, modules } = &mut *cache();
        *frames.entry(return_address).or_insert_with(|| {
            let Some(module) = Module::of(return_address.wrapping_sub(1)) else {
                return Some(Self::default());
            };
            let path = module.path.as_os_str().as_bytes();
            (!module.is_own).then(|| Self {
                module: *modules.entry(module.path.clone()).or_insert_with(|| publish(path).unwrap_or(0)),
                address: module.address as u64,
                module_digest: FxBuildHasher.hash_one(&module.path),
                module_len: path.len() as u32,
                call: 0,
            })
        })
    }

    /// The file of a call that `peer` has made, and its address in that.
    pub fn code(&self, peer: Peer) -> Option<(OsString, u64)> {
        if engine().job().locality.is_remote(peer) {
            let is_it = |path: &&PathBuf| FxBuildHasher.hash_one(path) == self.module_digest;
            return Some((cache().modules.keys().find(is_it)?.into(), self.address));
        }
        let extent = (self.module != 0)
            .then_some(FileExtent { offset: self.module, len: self.module_len as usize })?;
        Some((OsString::from_vec(engine().memory_of(peer).memory().read(extent)?), self.address))
    }
}

fn publish(path: &[u8]) -> Option<u64> {
    let memory = &engine().job().memory;
    let offset = memory.reserve(Some(path.len()).filter(|&len| len <= LONGEST_PATH)?).ok()?.offset;
    memory.memory().write(offset, path).then_some(offset)
}

/// The loaded file that holds some code.
struct Module {
    path: PathBuf,
    /// The code's address as the file has it.
    address: usize,
    is_own: bool,
}

impl Module {
    fn of(address: usize) -> Option<Self> {
        let mut found = None;
        unwind::with_object(address, |LoadedObject { name, base, segments }, address| {
            let name = OsStr::from_bytes(name.to_bytes());
            let path = Path::new(if name.is_empty() { "/proc/self/exe".as_ref() } else { name });
            let dynamic = segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC);
            // SAFETY: the loader has described this object, and keeps it meanwhile.
            let soname = dynamic.and_then(|dynamic| unsafe { soname(base, base + dynamic.p_vaddr) });
            found = Some(Module {
                path: path.canonicalize().or_else(|_| path.read_link()).unwrap_or(path.to_owned()),
                address: address as usize,
                is_own: OWN_LIBRARIES.iter().any(|own| soname == Some(own.as_bytes())),
            });
        });
        found
    }
}

/// The name that a library gives itself. The launcher's have no path that would tell.
///
/// # Safety
/// `dynamic` is the address of the dynamic section of an object that is loaded at `base`.
unsafe fn soname<'a>(base: u64, dynamic: u64) -> Option<&'a [u8]> {
    const DT_STRTAB: u64 = 5;
    const DT_SONAME: u64 = 14;
    let table = std::ptr::with_exposed_provenance::<[u64; 2]>(dynamic as usize);
    // SAFETY: the section is pairs of a tag and a value, and the tag of the last is zero.
    let entries = || (0..).map(|at| unsafe { table.add(at).read() }).take_while(|entry| entry[0] != 0);
    let value = |tag| entries().find(|entry| entry[0] == tag).map(|entry| entry[1]);
    // The loader has relocated the address, unless the section is read-only.
    let strings = value(DT_STRTAB).map(|strings| if strings < base { base + strings } else { strings })?;
    let name = std::ptr::with_exposed_provenance((strings + value(DT_SONAME)?) as usize);
    // SAFETY: it is a string of the object's.
    Some(unsafe { CStr::from_ptr(name) }.to_bytes())
}
