//! Spawning, ports and the name service. What is significant only at the root is read only there.

#![expect(clippy::too_many_arguments, reason = "the standard chooses them")]

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::comm::parent;
use crate::comm::dynamic::{Program, Spawned, port, require_one_node};
use crate::comm::group;
use crate::job::control::name_service;
use crate::runtime::run_blocking;

pub fn comm_get_parent() -> Result<MPI_Comm> {
    let mut handle = parent();
    if let Some(comm) = Comm::parent() {
        comm.set_name(b"MPI_COMM_PARENT");
        comm.store(&mut handle, "parent")?;
    }
    Ok(*handle)
}

fn root_of(comm: &Comm, root: i32) -> Result<Rank> {
    comm.require_intra()?;
    group::member(comm.group(), root, "root").map_err(|cause| error!(Root, "{cause}"))
}

/// # Safety
/// `command` is null or a C string. `argv` is null, or a list of C strings that ends in null.
unsafe fn program(
    command: *mut c_char,
    argv: *mut *mut c_char,
    maxprocs: i32,
    info: MPI_Info,
) -> Result<Program> {
    let maxprocs = arg::length(maxprocs, "maxprocs")?;
    // SAFETY: the caller vouches for the strings, and the list is read up to its end.
    unsafe {
        let word = |word, name| text::bytes(word, name).map(|word| OsStr::from_bytes(word).to_owned());
        let words =
            (0..).map_while(|at| (!argv.is_null()).then(|| *argv.add(at)).filter(|word| !word.is_null()));
        let arguments: Result<Vec<OsString>> = words.map(|argument| word(argument, "argv")).collect();
        Ok(Program {
            command: word(command, "command")?,
            arguments: arguments?,
            maxprocs,
            hints: info::hints(info, "info")?,
        })
    }
}

/// # Safety
/// `codes` is null, or has an element for each process that the root asks for. One that has not started gets `failure`.
unsafe fn spawn(
    comm: &Comm,
    root: i32,
    codes: Array<i32>,
    failure: i32,
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Comm> {
    let mut counts = Vec::new();
    let spawned = comm.spawn(root_of(comm, root)?, programs, &mut counts);
    // SAFETY: the caller vouches for the elements. Null is `MPI_ERRCODES_IGNORE`.
    if let Ok(codes) = unsafe { codes.write(counts.iter().map(|count| count.asked).sum()) } {
        let runs = counts.iter().flat_map(|&Spawned { asked, started }| (0..asked).map(move |n| n < started));
        for (code, runs) in codes.iter_mut().zip(runs) {
            *code = if runs && spawned.is_ok() { MPI_SUCCESS } else { failure };
        }
    }
    spawned
}

pub unsafe fn comm_spawn(
    command: *mut c_char,
    argv: *mut *mut c_char,
    maxprocs: i32,
    info: MPI_Info,
    root: i32,
    comm: &Comm,
    codes: Array<i32>,
    failure: i32,
) -> Result<Comm> {
    // SAFETY: the standard asks for these strings at the root, and for this room.
    unsafe { spawn(comm, root, codes, failure, || Ok(vec![program(command, argv, maxprocs, info)?])) }
}

pub unsafe fn comm_spawn_multiple(
    count: i32,
    commands: *mut *mut c_char,
    argvs: *mut *mut *mut c_char,
    maxprocs: Array<i32>,
    infos: Array<MPI_Info>,
    root: i32,
    comm: &Comm,
    codes: Array<i32>,
    failure: i32,
) -> Result<Comm> {
    // SAFETY: the standard asks for arrays of `count` at the root, and for this room.
    unsafe {
        spawn(comm, root, codes, failure, || {
            ensure!(count > 0, Arg, "count is {count}, but there must be a command");
            let count = count as usize;
            let commands = Array::new(commands, "array_of_commands").read(count)?;
            let (maxprocs, infos) = (maxprocs.read(count)?, infos.read(count)?);
            let argv = |at| if argvs.is_null() { std::ptr::null_mut() } else { *argvs.add(at) };
            (0..count).map(|at| program(commands[at], argv(at), maxprocs[at], infos[at])).collect()
        })
    }
}

pub unsafe fn open_port(_hints: Arc<Info>, name: TextBuffer) -> Result<()> {
    let port = port::open()?;
    // SAFETY: the standard asks for this much room.
    unsafe { name.write(port, MPI_MAX_PORT_NAME as usize) };
    Ok(())
}

pub fn close_port(name: String) -> Result<()> {
    port::close(name.trim())
}

/// # Safety
/// `name` is null or a C string.
unsafe fn port_at_root(name: *mut c_char, info: MPI_Info) -> Result<(String, Arc<Info>)> {
    // SAFETY: the caller vouches for the string. One from a file may still have the end of its line.
    Ok((unsafe { text::string(name, "port_name") }?.trim().into(), info::hints(info, "info")?))
}

pub unsafe fn comm_accept(name: *mut c_char, info: MPI_Info, root: i32, comm: &Comm) -> Result<Comm> {
    // SAFETY: the standard asks for a string at the root.
    comm.accept(root_of(comm, root)?, || unsafe { port_at_root(name, info) })
}

pub unsafe fn comm_connect(name: *mut c_char, info: MPI_Info, root: i32, comm: &Comm) -> Result<Comm> {
    // SAFETY: the standard asks for a string at the root.
    comm.connect(root_of(comm, root)?, || unsafe { port_at_root(name, info) })
}

pub unsafe fn comm_join(fd: i32) -> Result<OrNull> {
    ensure!(fd >= 0, Arg, "fd is {fd}, but must be a connected socket");
    // SAFETY: the program keeps it open during the call.
    Comm::over_socket(unsafe { BorrowedFd::borrow_raw(fd) }).map(OrNull)
}

pub fn publish_name(service: String, _hints: Arc<Info>, port: String) -> Result<()> {
    check_port(&port)?;
    require_one_node(ErrorClass::Service)?;
    name_service::publish(engine().job(), service, port)
}

pub fn unpublish_name(service: String, _hints: Arc<Info>, port: String) -> Result<()> {
    check_port(&port)?;
    name_service::unpublish(engine().job(), service, port)
}

fn check_port(port: &str) -> Result<()> {
    let (len, room) = (port.len(), MPI_MAX_PORT_NAME as usize);
    ensure!(len < room, Port, "port_name has {len} characters, but MPI_MAX_PORT_NAME is {room}");
    Ok(())
}

pub unsafe fn lookup_name(service: String, _hints: Arc<Info>, port: TextBuffer) -> Result<()> {
    let found = run_blocking(|| name_service::lookup(engine().job(), &service))??;
    // SAFETY: the standard asks for this much room.
    unsafe { port.write(found, MPI_MAX_PORT_NAME as usize) };
    Ok(())
}
