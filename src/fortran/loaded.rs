//! Finds the shared library that holds an address, and a variable that this library defines.
//!
//! It keeps no list of libraries, since any may be loaded or unloaded between two calls. Nor does it use `dlsym`, which
//! takes a lock, and finds a variable of another library just as well.

use core::ffi::{CStr, c_char, c_int};
use core::mem::{MaybeUninit, transmute};
use core::ptr::{null_mut, with_exposed_provenance};
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::Address;

/// The start of glibc's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    _name: *const c_char,
    dynamic: usize,
    _next: *const LinkMap,
    previous: *const LinkMap,
}

/// glibc's `dl_find_object`, with room for what differs between machines.
#[repr(C)]
struct FoundObject {
    _flags_and_range: [usize; 3],
    map: *const LinkMap,
    _rest: [usize; 12],
}

/// The start of `dl_phdr_info`.
#[repr(C)]
struct PhdrInfo {
    base: usize,
    name: *const c_char,
    segments: *const ProgramHeader,
    count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    _flags: u32,
    _offset: usize,
    address: usize,
    _in_file: [usize; 2],
    len: usize,
    _alignment: usize,
}

/// `Elf64_Sym`.
#[repr(C)]
struct ElfSymbol {
    name: u32,
    _kind: u16,
    section: u16,
    value: usize,
    _size: usize,
}

const AT_PHDR: usize = 3;
const AT_BASE: usize = 7;
const AT_RANDOM: usize = 25;
const RLIMIT_STACK: c_int = 3;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

type FindObject = unsafe extern "C" fn(Address, *mut FoundObject) -> c_int;
type Visit = unsafe extern "C" fn(&PhdrInfo, usize, Address) -> c_int;
/// The address that is sought, and the library that holds it.
type AddressSearch = (usize, Option<Library>);

unsafe extern "C" {
    fn dlsym(handle: Address, name: *const c_char) -> Address;
    fn dl_iterate_phdr(visit: Visit, search: Address) -> c_int;
    safe fn getauxval(key: usize) -> usize;
    fn getrlimit(resource: c_int, limits: *mut [usize; 2]) -> c_int;
    /// The end of the heap that `brk` grows, or zero.
    safe static __curbrk: AtomicUsize;
}

/// The start of the executable, if no library can lie between that and the end of the heap.
static PROGRAM: AtomicUsize = AtomicUsize::new(usize::MAX);
/// The start and length of a part of the first thread's stack.
static STACK: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// `_dl_find_object`, which takes no lock. glibc has it from 2.35 on.
static FIND_OBJECT: AtomicPtr<core::ffi::c_void> = AtomicPtr::new(null_mut());
/// Whether to search under the loader's lock instead.
static SEARCHES: AtomicBool = AtomicBool::new(false);

/// Chooses how to find libraries. `block` is in the common blocks that the loader has chosen.
pub fn prepare(block: Address) {
    // SAFETY: it only looks the name up.
    let find = unsafe { dlsym(null_mut(), c"_dl_find_object".as_ptr()) };
    FIND_OBJECT.store(find, Relaxed);
    // The search is slow, and all libraries use the program's blocks if it has any, unless they ask not to.
    SEARCHES.store(find.is_null() && Library::search(block).is_some(), Relaxed);
    // A program that is started as an argument of the loader lies among the libraries.
    if getauxval(AT_BASE) != 0 {
        PROGRAM.store(getauxval(AT_PHDR), Relaxed);
    }
    let mut limits = [0; 2];
    // SAFETY: it writes those two words.
    unsafe { getrlimit(RLIMIT_STACK, &raw mut limits) };
    // The kernel maps nothing within 128 MiB of the stack's top, and an emulator nothing within the limit. The random
    // bytes lie above all frames, and below the arguments, which take at most a quarter of the limit.
    let len = (limits[0] / 2).min(64 << 20);
    STACK[0].store(getauxval(AT_RANDOM).wrapping_sub(len), Relaxed);
    STACK[1].store(len, Relaxed);
}

/// Whether an address is where no library can be loaded, as most arguments are.
#[inline(always)]
fn is_programs(address: usize) -> bool {
    address.wrapping_sub(STACK[0].load(Relaxed)) < STACK[1].load(Relaxed)
        || (PROGRAM.load(Relaxed)..__curbrk.load(Relaxed)).contains(&address)
}

/// A shared library, which stays loaded while an argument in it is in use.
#[derive(Clone, Copy)]
pub struct Library {
    base: usize,
    dynamic: usize,
}

impl Library {
    /// There is none for the executable, the stack and the heap.
    #[inline(always)]
    pub fn holding(address: Address) -> Option<Self> {
        if is_programs(address.addr()) {
            return None;
        }
        let (find, mut found) = (FIND_OBJECT.load(Relaxed), MaybeUninit::<FoundObject>::uninit());
        if find.is_null() {
            return if SEARCHES.load(Relaxed) { Self::search(address) } else { None };
        }
        // SAFETY: it is that function, which names a loaded object if it succeeds.
        unsafe {
            let is_found = transmute::<Address, FindObject>(find)(address, found.as_mut_ptr()) == 0;
            let map = is_found.then(|| &*(*found.as_ptr()).map).filter(|map| !map.previous.is_null())?;
            Some(Self { base: map.base, dynamic: map.dynamic })
        }
    }

    #[inline(never)]
    fn search(address: Address) -> Option<Self> {
        unsafe extern "C" fn visit(object: &PhdrInfo, _: usize, search: Address) -> c_int {
            // SAFETY: it is what `search` passed.
            let state = unsafe { &mut *search.cast::<AddressSearch>() };
            // SAFETY: the loader describes an object. Only the executable has no name.
            let (segments, is_library) =
                unsafe { (slice::from_raw_parts(object.segments, object.count.into()), *object.name != 0) };
            let of_kind = |kind| segments.iter().filter(move |segment| segment.kind == kind);
            let (base, offset) = (object.base, state.0.wrapping_sub(object.base));
            let holds = of_kind(PT_LOAD).any(|segment| offset.wrapping_sub(segment.address) < segment.len);
            let dynamic = of_kind(PT_DYNAMIC).find(|_| holds && is_library);
            state.1 = dynamic.map(|segment| Library { base, dynamic: base + segment.address });
            holds.into()
        }
        let mut state: AddressSearch = (address.addr(), None);
        // SAFETY: the callback runs before this returns.
        unsafe { dl_iterate_phdr(visit, (&raw mut state).cast()) };
        state.1
    }

    /// The address of its own definition of a symbol that it exports.
    pub fn symbol(self, name: &CStr) -> Option<usize> {
        let [mut strings, mut symbols, mut gnu, mut old] = [0; 4];
        // SAFETY: the loader has used the same tables in the same way.
        unsafe {
            let entries = (0..).map(|at| *with_exposed_provenance::<[usize; 2]>(self.dynamic).add(at));
            for [tag, value] in entries.take_while(|&[tag, _]| tag != 0) {
                let table = match tag {
                    DT_STRTAB => &mut strings,
                    DT_SYMTAB => &mut symbols,
                    DT_GNU_HASH => &mut gnu,
                    DT_HASH => &mut old,
                    _ => continue,
                };
                // The loader relocates the section unless that is read-only.
                *table = if value < self.base { value + self.base } else { value };
            }
            let defined = |index: u32| {
                let symbol = &*with_exposed_provenance::<ElfSymbol>(symbols).add(index as usize);
                let found = with_exposed_provenance::<u8>(strings + symbol.name as usize);
                let is_named =
                    name.to_bytes_with_nul().iter().zip(0..).all(|(&byte, at)| *found.add(at) == byte);
                (is_named && symbol.section != 0).then_some(self.base + symbol.value)
            };
            match (gnu, old) {
                (0, 0) => None,
                (0, _) => search_old_table(with_exposed_provenance(old), name, defined),
                _ => search_gnu_table(with_exposed_provenance(gnu), name, defined),
            }
        }
    }
}

/// Offers `defined` the symbols that a `DT_GNU_HASH` table has under a name's hash.
unsafe fn search_gnu_table(
    table: *const u32,
    name: &CStr,
    defined: impl Fn(u32) -> Option<usize>,
) -> Option<usize> {
    let hash =
        name.to_bytes().iter().fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the caller vouches for the table.
    let word = |at: u32| unsafe { *table.add(at as usize) };
    let (count, first, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let start = Some(word(buckets + hash.checked_rem(count)?)).filter(|&start| start != 0)?;
    let link = |index: u32| word(buckets + count + index - first);
    let chain = core::iter::successors(Some(start), |&index| (link(index) & 1 == 0).then_some(index + 1));
    chain.filter(|&index| link(index) | 1 == hash | 1).find_map(defined)
}

/// The same for a `DT_HASH` table.
unsafe fn search_old_table(
    table: *const u32,
    name: &CStr,
    defined: impl Fn(u32) -> Option<usize>,
) -> Option<usize> {
    let hash = name.to_bytes().iter().fold(0_u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: the caller vouches for the table.
    let word = |at: u32| unsafe { *table.add(at as usize) };
    let start = word(2 + hash.checked_rem(word(0))?);
    let chain = core::iter::successors(Some(start), |&index| Some(word(2 + word(0) + index)));
    chain.take_while(|&index| index != 0).find_map(defined)
}
