//! Commands and their arguments. They count only at the root, so elsewhere they are not even read.

#![expect(clippy::too_many_arguments, reason = "they are the standard's")]

use super::alloc::vec::Vec;
use core::ptr::null_mut;

use super::Address;
use super::sentinel;
use super::text::{CText, Characters};

// In `src/abi/fortran/mod.rs`.
unsafe extern "C" {
    safe fn rmpi_fortran_is_root(comm: i32, root: i32) -> bool;
}

/// An array of C strings that ends with null.
struct Argv {
    addresses: Vec<Address>,
    _words: Vec<CText>,
}

impl Argv {
    fn new(words: impl Iterator<Item = CText>) -> Self {
        let mut words: Vec<CText> = words.collect();
        Self { addresses: words.iter_mut().map(CText::address).chain([null_mut()]).collect(), _words: words }
    }

    /// The arguments of one of `commands` commands: a row of the array, up to its first blank element.
    unsafe fn arguments(array: Characters, row: usize, commands: usize) -> Self {
        let is_given = !sentinel::is_no_arguments(array.start());
        let indices = (row..).step_by(commands).take_while(|_| is_given);
        // SAFETY: the standard asks for the blank element.
        Self::new(
            indices.map(|at| unsafe { array.element(at) }.stripped()).take_while(|word| !word.is_empty()),
        )
    }

    fn address(&mut self) -> Address {
        self.addresses.as_mut_ptr().cast()
    }
}

pub unsafe fn spawn(
    spawn: unsafe extern "C" fn(Address, Address, i32, i32, i32, i32, *mut i32, *mut i32) -> i32,
    command: Characters,
    argv: Characters,
    maxprocs: i32,
    info: i32,
    root: i32,
    comm: i32,
    intercomm: *mut i32,
    codes: *mut i32,
) -> i32 {
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        let mut argv = rmpi_fortran_is_root(comm, root).then(|| Argv::arguments(argv, 0, 1));
        let argv = argv.as_mut().map_or(null_mut(), Argv::address);
        spawn(command.stripped().address(), argv, maxprocs, info, root, comm, intercomm, codes)
    }
}

pub unsafe fn spawn_multiple(
    spawn: unsafe extern "C" fn(
        i32,
        Address,
        Address,
        *mut i32,
        *mut i32,
        i32,
        i32,
        *mut i32,
        *mut i32,
    ) -> i32,
    count: i32,
    commands: Characters,
    argv: Characters,
    maxprocs: *mut i32,
    infos: *mut i32,
    root: i32,
    comm: i32,
    intercomm: *mut i32,
    codes: *mut i32,
) -> i32 {
    let rows = usize::try_from(count).ok().filter(|_| rmpi_fortran_is_root(comm, root)).unwrap_or(0);
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        let mut commands = Argv::new((0..rows).map(|row| commands.element(row).stripped()));
        let mut lists: Vec<Argv> = (0..rows).map(|row| Argv::arguments(argv, row, rows)).collect();
        let mut addresses: Vec<Address> = lists.iter_mut().map(Argv::address).collect();
        let argv = if rows == 0 { null_mut() } else { addresses.as_mut_ptr().cast() };
        spawn(count, commands.address(), argv, maxprocs, infos, root, comm, intercomm, codes)
    }
}
