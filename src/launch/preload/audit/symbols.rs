//! Looks symbols up in the objects that the system's loader has mapped, and changes them.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::system::{MPROTECT, PROT_EXEC, PROT_READ, PROT_WRITE, call, string};
use super::table::equals;

const DT_NEEDED: usize = 1;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The public start of the loader's `struct link_map`. Only the loader makes one.
#[repr(C)]
pub struct Object {
    base: usize,
    name: *const u8,
    dynamic: *const [usize; 2],
    _next: *const Self,
    previous: *const Self,
}

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    _kind: u16,
    section: u16,
    value: usize,
    _size: usize,
}

impl Object {
    pub fn name(&self) -> &[u8] {
        // SAFETY: every object has one, which is empty for the program.
        unsafe { string(self.name) }
    }

    /// The program, which is the first object of its namespace.
    pub fn program(&self) -> &Self {
        // SAFETY: the list is the loader's, and nothing that was loaded before libc is ever unloaded.
        unsafe { self.previous.as_ref() }.map_or(self, Self::program)
    }

    /// Whether [`find`](Self::find) can tell.
    pub fn is_searchable(&self) -> bool {
        self.part::<u32>(DT_GNU_HASH).is_some()
    }

    /// Whether it names a library that it needs.
    pub fn needs(&self, soname: &[u8]) -> bool {
        let Some(names) = self.part::<u8>(DT_STRTAB) else { return false };
        // SAFETY: a dynamic section ends with the tag 0, and names its libraries by their places among its strings.
        unsafe {
            let mut entries = (0..).map(|at| *self.dynamic.add(at)).take_while(|entry| entry[0] != 0);
            entries.any(|[tag, at]| tag == DT_NEEDED && equals(string(names.add(at)), soname))
        }
    }

    fn part<T>(&self, tag: usize) -> Option<*const T> {
        let mut entry = self.dynamic;
        loop {
            // SAFETY: a dynamic section ends with the tag 0.
            match *unsafe { entry.as_ref() }? {
                [0, _] => return None,
                // The loader has added the base, unless the section is read-only.
                [found, at] if found == tag => {
                    break Some(if at < self.base { self.base + at } else { at } as _);
                }
                _ => entry = entry.wrapping_add(1),
            }
        }
    }

    /// The address of what this object defines under a name, in any version.
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        // SAFETY: the symbol is in this object's table.
        self.symbol(name, 0).map(|symbol| self.base.wrapping_add(unsafe { (*symbol).value }))
    }

    /// Has all that is bound to a version of a function from now on get another, and stores the first in `original`.
    ///
    /// # Safety
    /// The two do the same. This is a shared library with its headers at its base, which no thread uses yet.
    pub unsafe fn redirect(
        &self,
        name: &[u8],
        version: usize,
        to: usize,
        original: &AtomicUsize,
    ) -> Option<()> {
        /// The smallest and the largest size of a page. The kernel refuses an address that does not start one.
        const PAGES: [usize; 2] = [4 << 10, 64 << 10];
        const PT_LOAD: u32 = 1;
        // SAFETY: the caller's promise. The symbols lie in the first segment, which loses no access.
        unsafe {
            let value = &raw mut (*self.symbol(name, version)?).value;
            let mut header = (self.base + *((self.base + 32) as *const usize)) as *const [u32; 14];
            while (*header)[0] != PT_LOAD {
                header = header.add(1);
            }
            let usual = PROT_READ | if (*header)[1] & 1 != 0 { PROT_EXEC } else { 0 };
            let protect = |access| {
                PAGES.iter().find_map(|size| {
                    call(
                        MPROTECT,
                        [value as usize & !(size - 1), (value as usize & (size - 1)) + 8, access, 0, 0],
                    )
                })
            };
            protect(usual | PROT_WRITE)?;
            original.store(self.base.wrapping_add(value.replace(to.wrapping_sub(self.base))), Relaxed);
            protect(usual).map(drop)
        }
    }

    /// Its definition of a name, after so many of other versions.
    fn symbol(&self, name: &[u8], mut skipped: usize) -> Option<*mut Symbol> {
        let (hashes, symbols) = (self.part::<u32>(DT_GNU_HASH)?, self.part::<Symbol>(DT_SYMTAB)?);
        let names = self.part::<u8>(DT_STRTAB)?;
        let hash = name.iter().fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: these are the reads with which the loader itself looks a name up.
        unsafe {
            let (count, first, filter_words) = (*hashes, *hashes.add(1), *hashes.add(2));
            let buckets = hashes.add(4 + 2 * filter_words as usize);
            let mut index = *buckets.add(hash.checked_rem(count)? as usize);
            while index >= first.max(1) {
                let symbol = &*symbols.add(index as usize);
                if symbol.section != 0 && equals(string(names.add(symbol.name as usize)), name) {
                    match skipped.checked_sub(1) {
                        Some(fewer) => skipped = fewer,
                        None => return Some(symbols.add(index as usize).cast_mut()),
                    }
                }
                if *buckets.add((count + index - first) as usize) & 1 == 1 {
                    break;
                }
                index += 1;
            }
        }
        None
    }
}
