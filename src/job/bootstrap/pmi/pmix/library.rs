//! Loads libpmix, and makes the few calls that a rank needs. They and their layouts are the same from 2.2 to 6.1.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::base::loader::{dlopen, function, text};
use crate::base::{Result, ensure, error};
use crate::job::threads::without_signals;

const NAME: &str = "libpmix.so.2";
/// The rank that stands for the whole job.
pub const WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that all ranks can get.
const GLOBAL: u8 = 3;
// The types of a `Value`.
const BOOL: u16 = 1;
const STRING: u16 = 3;
const INT: u16 = 6;
const UINT32: u16 = 14;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: [usize; 2],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Value>() == 24 && size_of::<Info>() == 544);

pub struct PmixClient {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    /// This process, while it is connected.
    me: Option<Proc>,
}

impl PmixClient {
    /// Takes the library beside Open MPI's launcher if that has one, and otherwise the loader's.
    pub fn load() -> Result<Self> {
        let open = dlopen().ok_or_else(|| {
            error!(Other, "a fully static program cannot load {NAME}; link it without -static, or use PMI")
        })?;
        let beside = std::env::var_os("OMPI_LIBDIR_LOC").map(|folder| Path::new(&folder).join(NAME));
        let file = beside.filter(|file| file.exists()).unwrap_or(NAME.into());
        let name = CString::new(file.clone().into_os_string().into_vec()).expect("a variable holds no NUL");
        // SAFETY: the name is a C string. Older releases have plugins that count on finding its symbols.
        let library = unsafe { open(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        ensure!(
            !library.is_null(),
            Other,
            "libpmix did not load ({}); install it on every node (libpmix2 on Debian), or add its folder to \
             LD_LIBRARY_PATH, or start the job with `srun --mpi=pmi2` or `rmpirun -n N`",
            // SAFETY: after a failure `dlerror` gives a C string.
            unsafe { text(libc::dlerror()) }
        );
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: the library is open, and the field has the function's signature.
                unsafe { function(library, $name) }
                    .ok_or_else(|| error!(Other, "{file:?} is not PMIx 2.2 or later: it lacks {:?}", $name))?
            };
        }
        Ok(Self {
            init: find!(c"PMIx_Init"),
            finalize: find!(c"PMIx_Finalize"),
            put: find!(c"PMIx_Put"),
            commit: find!(c"PMIx_Commit"),
            fence: find!(c"PMIx_Fence"),
            get: find!(c"PMIx_Get"),
            abort: find!(c"PMIx_Abort"),
            error_string: find!(c"PMIx_Error_string"),
            me: None,
        })
    }

    fn check(&self, call: &str, code: c_int) -> Result<()> {
        // SAFETY: it takes any number, and gives a C string.
        ensure!(code == 0, Other, "{call} failed with {}", unsafe { text((self.error_string)(code)) });
        Ok(())
    }

    /// Connects to the server, unless it is connected, and names a rank of the job.
    fn connected(&mut self, rank: u32) -> Result<Proc> {
        let mut me = self.me.unwrap_or(Proc { namespace: [0; 256], rank });
        if self.me.is_none() {
            // SAFETY: it fills in the process. Its thread takes no signals.
            let code = without_signals(|| nix::Result::Ok(unsafe { (self.init)(&mut me, null_mut(), 0) }));
            self.check("PMIx_Init", code.unwrap_or(-1))?;
        }
        Ok(Proc { rank, ..*self.me.insert(me) })
    }

    pub fn is_connected(&self) -> bool {
        self.me.is_some()
    }

    /// The next call connects again.
    pub fn disconnect(&mut self) {
        if self.me.take().is_some() {
            // SAFETY: it is connected.
            unsafe { (self.finalize)(null(), 0) };
        }
    }

    pub fn put(&mut self, key: &CStr, text: &CStr) -> Result<()> {
        self.connected(WILDCARD)?;
        let mut value = Value { kind: STRING, data: [text.as_ptr().expose_provenance(), 0] };
        // SAFETY: it copies the key and the string.
        self.check("PMIx_Put", unsafe { (self.put)(GLOBAL, key.as_ptr(), &mut value) })?;
        // SAFETY: it is connected.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for all ranks, and brings what they have put.
    pub fn fence(&mut self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect = Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: [1, 0] } };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let all = self.connected(WILDCARD)?;
        // SAFETY: both arrays have one element.
        self.check("PMIx_Fence", unsafe { (self.fence)(&all, 1, &collect, 1) })
    }

    /// A rank's string, or its number as text.
    pub fn get(&mut self, rank: u32, key: &CStr) -> Result<String> {
        let (owner, mut value) = (self.connected(rank)?, null_mut());
        // SAFETY: on success it stores a value, which like its string is from `malloc` and is the caller's.
        unsafe {
            self.check("PMIx_Get", (self.get)(&owner, key.as_ptr(), null(), 0, &mut value))?;
            ensure!(!value.is_null(), Other, "PMIx_Get gave nothing for {key:?}");
            let data = &raw const (*value).data;
            let found = match (*value).kind {
                STRING => {
                    let string = data.cast::<*mut c_char>().read();
                    Ok(text(string)).inspect(|_| libc::free(string.cast()))
                }
                INT | UINT32 => Ok(data.cast::<u32>().read().to_string()),
                kind => Err(error!(Other, "PMIx gave {key:?} a value of type {kind}")),
            };
            libc::free(value.cast());
            found
        }
    }

    /// Asks the launcher to end the job.
    pub fn abort(&mut self, status: c_int) -> Result<()> {
        self.connected(WILDCARD)?;
        // SAFETY: no list of processes means all of the job's.
        self.check("PMIx_Abort", unsafe { (self.abort)(status, c"".as_ptr(), null_mut(), 0) })
    }
}
