//! Names, clocks, memory, and what the process knows about how it was started.

pub mod errcode;
pub mod errhandler;
pub mod version;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use nix::time::ClockId;

use crate::abi::mpi::prelude::*;
use crate::osc;

fn host() -> Result<String> {
    if let Some(job) =
        runtime::joined().filter(|job| job.spans_nodes() && job.settings.virtual_nodes.is_some())
    {
        return Ok(job.locality.host(job.locality.here()).into());
    }
    let name = nix::unistd::gethostname().map_err(|cause| error!(Other, "the host has no name: {cause}"))?;
    Ok(name.to_string_lossy().into_owned())
}

pub unsafe fn get_processor_name(name: TextBuffer) -> Result<usize> {
    // SAFETY: the standard asks for this much room.
    Ok(unsafe { name.write(host()?, MPI_MAX_PROCESSOR_NAME as usize) })
}

/// Seconds on a clock that all processes of a machine share.
pub fn wtime() -> f64 {
    seconds(ClockId::CLOCK_MONOTONIC.now())
}

/// The clock's step, or that of an `f64` once the machine has been up for so long that it is coarser.
pub fn wtick() -> f64 {
    let now = wtime();
    seconds(ClockId::CLOCK_MONOTONIC.res()).max(now.next_up() - now)
}

fn seconds(time: nix::Result<nix::sys::time::TimeSpec>) -> f64 {
    let time = time.expect("Linux has a monotonic clock");
    time.tv_sec() as f64 + time.tv_nsec() as f64 * 1e-9
}

pub fn alloc_mem(size: MPI_Aint, hints: Arc<Info>, base: &mut *mut c_void) -> Result<()> {
    let size = arg::size(size, "size")?;
    *base = engine().job().heap().alloc_mem(size, osc::alignment(&hints)?)?.cast();
    Ok(())
}

pub unsafe fn free_mem(base: *mut c_void) -> Result<()> {
    // SAFETY: the standard forbids the program to use it afterwards.
    if base.is_null() { Ok(()) } else { unsafe { engine().job().heap().free_mem(base.cast()) } }
}

/// The words that this process was started with.
pub fn arguments() -> Vec<Vec<u8>> {
    env::args_os().map(OsString::into_vec).collect()
}

/// What `MPI_INFO_ENV` holds for a process that was started with these words.
pub fn describe(words: Vec<Vec<u8>>) -> Info {
    let entries = [
        ("command", words.first().cloned()),
        ("argv", words.get(1..).filter(|rest| !rest.is_empty()).map(|rest| rest.join(&b' '))),
        ("maxprocs", Some(env::var_os("RMPI_SIZE").map_or("1".into(), OsString::into_vec))),
        ("host", host().ok().map(String::into_bytes)),
        ("arch", Some(env::consts::ARCH.into())),
        ("wdir", env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
        (
            "mpi_initial_errhandler",
            Some(crate::base::Settings::from_env().unwrap_or_default().initial_errhandler.into()),
        ),
    ];
    let mut info = Info::default();
    for (key, value) in entries {
        if let Some(value) = value {
            info.set_bytes(key.as_bytes(), &value[..value.len().min(MPI_MAX_INFO_VAL as usize)]);
        }
    }
    info
}
