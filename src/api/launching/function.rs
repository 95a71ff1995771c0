//! The function that ranks are to run, without its type, and its name in another execution of the same file.

use std::mem::{transmute, zeroed};
use std::ptr;

use serde::{Serialize, de::DeserializeOwned};

use crate::api::Communicator;
use crate::api::values::{decode, encode_or_error};
use crate::base::Error;

/// Calls a function with the world and the bytes of its argument, and encodes its result.
///
/// # Safety
/// The function has the type that the trampoline was made for.
type Trampoline = unsafe fn(function: *const (), &Communicator, &[u8]) -> Vec<u8>;

/// Where a [`RankFunction`]'s trampoline and its own code lie. They are the same in every execution of a file.
pub type Offsets = [usize; 2];

/// A function, and the trampoline for its type.
#[derive(Clone, Copy)]
pub struct RankFunction(Trampoline, *const ());

impl RankFunction {
    pub fn new<R: Serialize>(function: fn(&Communicator) -> R) -> Self {
        let trampoline: Trampoline = |function, world, _| {
            // SAFETY: a trampoline's contract.
            let function = unsafe { transmute::<*const (), fn(&Communicator) -> R>(function) };
            encode_or_error(Ok(&function(world)))
        };
        Self(trampoline, function as *const ())
    }

    pub fn with_argument<A: DeserializeOwned, R: Serialize>(function: fn(&Communicator, A) -> R) -> Self {
        let trampoline: Trampoline = |function, world, bytes| {
            // SAFETY: a trampoline's contract.
            let function = unsafe { transmute::<*const (), fn(&Communicator, A) -> R>(function) };
            let result = decode(bytes, format_args!("the argument")).map(|value| function(world, value));
            encode_or_error(result.as_ref().map_err(Error::clone))
        };
        Self(trampoline, function as *const ())
    }

    pub fn call(self, world: &Communicator, argument: &[u8]) -> Vec<u8> {
        // SAFETY: each constructor pairs the two.
        unsafe { self.0(self.1, world, argument) }
    }

    fn addresses(self) -> [usize; 2] {
        [self.0 as *const (), self.1].map(|code| code.expose_provenance())
    }

    /// Its offsets from an address that moves with the executable.
    pub fn offsets(self, anchor: usize) -> Offsets {
        self.addresses().map(|code| code.wrapping_sub(anchor))
    }

    /// # Safety
    /// An execution of this same file has got the offsets from [`Self::offsets`], with the same anchor.
    pub unsafe fn at(offsets: Offsets, anchor: usize) -> Self {
        let [trampoline, code] = offsets.map(|at| ptr::with_exposed_provenance(anchor.wrapping_add(at)));
        // SAFETY: the caller's promise.
        Self(unsafe { transmute::<*const (), Trampoline>(trampoline) }, code)
    }

    /// Whether it lies in the same file as all these addresses.
    pub fn is_in_file_of(self, others: [usize; 2]) -> bool {
        // In a static program nothing is found, and all get null.
        let file = |address: usize| {
            // SAFETY: null pointers make a valid `Dl_info`, and the address is only compared.
            unsafe {
                let mut found: libc::Dl_info = zeroed();
                libc::dladdr(ptr::without_provenance(address), &mut found);
                found.dli_fbase
            }
        };
        [self.addresses(), others].as_flattened().iter().all(|&address| file(address) == file(others[0]))
    }
}
