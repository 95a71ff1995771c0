//! Loads libfabric and finds its few exported functions. It stays loaded until the process ends.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStrExt;

use super::environment::locked_memory_advice;
use super::sys::{FabricAttr, FiContext, FiInfo, FidFabric};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::base::loader::{Open, dlopen, function, text};

const USUAL_NAME: &str = "libfabric.so.1";
/// The first release with the symbol versions below.
const OLDEST: u32 = 1 << 16 | 9;
/// The latest release whose rules this code was written for. Later ones keep them when asked.
const NEWEST: u32 = 1 << 16 | 18;

type CText = *const c_char;
type Find = unsafe extern "C" fn(*mut c_void, CText, CText) -> *mut c_void;

#[derive(Clone, Copy)]
pub struct Libfabric {
    /// The version of the interface to ask for.
    pub version: u32,
    pub getinfo: unsafe extern "C" fn(u32, CText, CText, u64, *const FiInfo, *mut *mut FiInfo) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const FiInfo) -> *mut FiInfo,
    pub freeinfo: unsafe extern "C" fn(*mut FiInfo),
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut FidFabric, FiContext) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Libfabric {
    pub fn load(file: Option<&OsStr>) -> Result<Self> {
        let (open, find) = loader().ok_or_else(|| {
            error!(
                Other,
                "the job spans nodes, and a fully static program cannot load libfabric; link it without \
                 -static, or run it on one node"
            )
        })?;
        let file = file.unwrap_or(USUAL_NAME.as_ref());
        let shown = &file.display();
        let name = CString::new(file.as_bytes()).map_err(|_| error!(Arg, "{shown} is no file name"))?;
        // SAFETY: the name is a C string, and the file is the one that the user trusts to be libfabric.
        let handle = unsafe { open(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        ensure!(
            !handle.is_null(),
            Other,
            "the job spans nodes and needs libfabric, which did not load ({}); install it on every node \
             (libfabric1 on Debian), or name its file with --libfabric",
            // SAFETY: after a failure `dlerror` gives a C string.
            unsafe { text(libc::dlerror()) }
        );
        let symbol = |name: &CStr, version: &CStr| {
            // SAFETY: the handle is open, and both are C strings.
            let address = unsafe { find(handle, name.as_ptr(), version.as_ptr()) };
            let name = name.to_string_lossy();
            ensure!(!address.is_null(), Other, "{shown} is not libfabric 1.9 or later: it lacks {name}");
            Ok(address)
        };
        // SAFETY: a symbol's version fixes its signature, which is that of the field.
        unsafe {
            let version: unsafe extern "C" fn() -> u32 =
                transmute_copy(&symbol(c"fi_version", c"FABRIC_1.0")?);
            Ok(Self {
                version: version().clamp(OLDEST, NEWEST),
                getinfo: transmute_copy(&symbol(c"fi_getinfo", c"FABRIC_1.3")?),
                dupinfo: transmute_copy(&symbol(c"fi_dupinfo", c"FABRIC_1.3")?),
                freeinfo: transmute_copy(&symbol(c"fi_freeinfo", c"FABRIC_1.3")?),
                fabric: transmute_copy(&symbol(c"fi_fabric", c"FABRIC_1.1")?),
                strerror: transmute_copy(&symbol(c"fi_strerror", c"FABRIC_1.0")?),
            })
        }
    }

    /// What an error code of either sign means.
    #[cold]
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: it takes any number, and gives a C string.
        let meaning = unsafe { text((self.strerror)(code.saturating_abs())) };
        let may_be_limit = matches!(code.saturating_abs(), libc::ENOMEM | libc::EPERM);
        meaning + &may_be_limit.then(locked_memory_advice).flatten().unwrap_or_default()
    }

    /// Turns what the function `name` returned into a result.
    pub fn check(&self, name: &str, code: c_int) -> Result<()> {
        ensure!(code >= 0, Other, "libfabric's {name} failed: {}", self.explain(code));
        Ok(())
    }
}

/// `dlopen` and `dlvsym`, unless the program is static.
fn loader() -> Option<(Open, Find)> {
    // SAFETY: it has this signature.
    dlopen().zip(unsafe { function(libc::RTLD_DEFAULT, c"dlvsym") })
}
