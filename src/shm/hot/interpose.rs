//! Sends the process's calls of some of glibc's functions to others, by changing the loader's tables and no code.
//!
//! glibc's symbol table is changed first, so that all that is bound from then on gets the new address. Then each word
//! that the loader has already set to the old address is changed.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{Elf64_Phdr, Elf64_Sym, PF_R, PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

use crate::shm::page_size;
use crate::shm::pages::protect;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_JMPREL: usize = 23;
/// The relocations that set a word to a symbol's address.
const ADDRESS_TYPES: [u32; 3] = if cfg!(target_arch = "aarch64") { [257, 1025, 1026] } else { [1, 6, 7] };

/// The address of one of glibc's functions, if that is the one which the program gets by its name.
pub fn in_glibc(name: &CStr) -> Option<usize> {
    // SAFETY: it only looks names up, in a library that is loaded for good.
    unsafe {
        let glibc =
            crate::base::loader::dlopen()?(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let own = if glibc.is_null() { glibc } else { libc::dlsym(glibc, name.as_ptr()) };
        (!own.is_null() && own == libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
            .then(|| own.expose_provenance())
    }
}

/// For each of some lists of names, whether any loaded object calls another's function of such a name.
pub fn are_imported<const N: usize>(lists: [&[&str]; N]) -> [bool; N] {
    let mut found = [false; N];
    for_each_object(&mut |object| {
        let symbols = object.relocations().flat_map(|(_, number)| object.symbols(number, 1));
        for name in symbols.filter(|symbol| symbol.st_shndx == 0).map(|symbol| object.name(symbol)) {
            for (found, list) in found.iter_mut().zip(lists) {
                *found |= list.iter().any(|listed| listed.as_bytes() == name);
            }
        }
    });
    found
}

/// A function's name, its address in glibc, and the address of the one to call instead.
pub type Replacement = (&'static CStr, usize, usize);

/// Replaces the functions everywhere, and says whether it could.
///
/// # Safety
/// Each new function does what the old one does, and stays loaded.
pub unsafe fn replace(functions: &[Replacement]) -> bool {
    let (mut renamed, mut is_whole) = (0, true);
    for_each_object(&mut |object| {
        for &(name, old, new) in
            functions.iter().filter(|(_, old, _)| object.segment(PT_LOAD, *old).is_some())
        {
            let is_it = |it: &&Elf64_Sym| {
                object.base.wrapping_add(it.st_value as usize) == old && object.name(it) == name.to_bytes()
            };
            let value = object
                .all_symbols()
                .iter()
                .find(is_it)
                .map(|it| (&raw const it.st_value).expose_provenance());
            // SAFETY: the loader adds the base to that word, and so gets the new function.
            renamed +=
                usize::from(value.is_some_and(|at| unsafe { object.set(at, new.wrapping_sub(object.base)) }));
        }
    });
    // This takes the loader's lock, so an object that was being bound to the old addresses is complete afterwards.
    in_glibc(c"malloc");
    for_each_object(&mut |object| {
        for (at, _) in object.relocations() {
            // SAFETY: the loader has a word there, which others only read or set to the new address.
            let value = unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(at)) }.load(Relaxed);
            if let Some(&(_, _, new)) = functions.iter().find(|(_, old, _)| *old == value) {
                // SAFETY: the caller's promise.
                is_whole &= unsafe { object.set(at, new) };
            }
        }
    });
    is_whole && renamed == functions.len()
}

/// The executable or a shared library, while the loader keeps it mapped.
struct Object<'a> {
    base: usize,
    headers: &'a [Elf64_Phdr],
    /// The address of its symbols, and their names.
    symbols: usize,
    names: Range<usize>,
}

fn for_each_object(mut visit: &mut dyn FnMut(&Object<'_>)) {
    unsafe extern "C" fn next(object: *mut dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays until this returns, and `visit` is what was passed below.
        unsafe {
            let dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
            let headers = std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into());
            (*visit.cast::<&mut dyn FnMut(&Object<'_>)>())(&Object::new(dlpi_addr as usize, headers));
        }
        0
    }
    // SAFETY: the callback runs before this returns.
    unsafe { libc::dl_iterate_phdr(Some(next), (&raw mut visit).cast()) };
}

impl<'a> Object<'a> {
    fn new(base: usize, headers: &'a [Elf64_Phdr]) -> Self {
        let object = Self { base, headers, symbols: 0, names: 0..0 };
        let names = object.address(DT_STRTAB);
        Self { symbols: object.address(DT_SYMTAB), names: names..names + object.entry(DT_STRSZ), ..object }
    }

    fn span(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        self.headers.iter().find(|header| header.p_type == kind && self.span(header).contains(&address))
    }

    /// The values in a range of its bytes that the loader has described as such.
    fn table<T>(&self, bytes: Range<usize>) -> &[T] {
        match self.segment(PT_LOAD, bytes.start) {
            // SAFETY: the range is mapped, and the callers name only tables of integers.
            Some(header) if bytes.end <= self.span(header).end => unsafe {
                std::slice::from_raw_parts(with_exposed_provenance(bytes.start), bytes.len() / size_of::<T>())
            },
            _ => &[],
        }
    }

    /// An entry of its dynamic section, or zero.
    fn entry(&self, tag: usize) -> usize {
        let section = self.headers.iter().find(|header| header.p_type == PT_DYNAMIC);
        let entries = section.map_or(&[][..], |header| self.table::<[usize; 2]>(self.span(header)));
        entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map_or(0, |it| it[1])
    }

    /// The same for an address, to which the loader has added the base unless the section is read-only.
    fn address(&self, tag: usize) -> usize {
        let value = self.entry(tag);
        if value < self.base { self.base + value } else { value }
    }

    /// The address and the symbol's number of each word that the loader sets to a symbol's address.
    fn relocations(&self) -> impl Iterator<Item = (usize, usize)> {
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(|(start, len)| {
            self.table::<[usize; 3]>(self.address(start)..self.address(start) + self.entry(len))
        });
        let words = tables.into_iter().flatten().filter(|it| ADDRESS_TYPES.contains(&(it[1] as u32)));
        words.map(|it| (self.base.wrapping_add(it[0]), it[1] >> 32)).filter(|(at, _)| at.is_multiple_of(8))
    }

    /// So many of its symbols, from one on.
    fn symbols(&self, first: usize, count: usize) -> &[Elf64_Sym] {
        let start = self.symbols + first * size_of::<Elf64_Sym>();
        self.table(start..start + count * size_of::<Elf64_Sym>())
    }

    /// All symbols of an object whose names follow them, as glibc's do.
    fn all_symbols(&self) -> &[Elf64_Sym] {
        self.symbols(0, self.names.start.saturating_sub(self.symbols) / size_of::<Elf64_Sym>())
    }

    fn name(&self, symbol: &Elf64_Sym) -> &[u8] {
        let rest = self.table(self.names.clone()).get(symbol.st_name as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map_or(&[], CStr::to_bytes)
    }

    /// Sets one of its words, and says whether it could.
    ///
    /// # Safety
    /// The process goes on rightly with either value, and the loader has finished with the object.
    unsafe fn set(&self, address: usize, value: usize) -> bool {
        let (Some(header), size) = (self.segment(PT_LOAD, address), page_size()) else { return false };
        let page = address - address % size..address - address % size + size;
        // The loader has protected only the whole pages of that segment.
        let is_fixed =
            self.segment(PT_GNU_RELRO, address).is_some_and(|relro| page.end <= self.span(relro).end);
        let flags = if is_fixed { header.p_flags & !PF_W } else { header.p_flags };
        let bits = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
        let usual = bits.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, bit)| bit).sum();
        // SAFETY: the page loses no access, and the rest is the caller's promise.
        unsafe {
            let set_access = |access| flags & PF_W != 0 || protect(page.clone(), access).is_ok();
            set_access(usual | libc::PROT_WRITE) && {
                AtomicUsize::from_ptr(with_exposed_provenance_mut(address)).store(value, Release);
                set_access(usual)
            }
        }
    }
}
