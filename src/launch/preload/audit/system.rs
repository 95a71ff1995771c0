//! Linux without libc.

use core::arch::asm;
use core::mem::MaybeUninit;
use core::slice;

use super::lz4;

const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const WRITE: usize = number(1, 64);
const MMAP: usize = number(9, 222);
pub const MPROTECT: usize = number(10, 226);
const MUNMAP: usize = number(11, 215);
pub const FCNTL: usize = number(72, 25);
pub const FLOCK: usize = number(73, 32);
const CLOSE: usize = number(3, 57);
const OPENAT: usize = number(257, 56);
const NEWFSTATAT: usize = number(262, 79);
const EXIT_GROUP: usize = number(231, 94);
const GETPPID: usize = number(110, 173);
const GETRLIMIT: usize = number(97, 163);

pub const O_RDONLY: usize = 0;
pub const O_RDWR: usize = 2;
const O_CLOEXEC: usize = 0o2000000;
pub const F_ADD_SEALS: usize = 1033;
pub const F_GET_SEALS: usize = 1034;
pub const LOCK_EX: usize = 2;
pub const LOCK_UN: usize = 8;
pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
pub const PROT_EXEC: usize = 4;
const AT_FDCWD: usize = -100_isize as usize;
const MAP_PRIVATE: usize = 2;
const MAP_ANONYMOUS: usize = 0x20;
const RLIMIT_FSIZE: usize = 1;

/// Makes a system call whose sixth argument is 0.
///
/// # Safety
/// As for that call.
pub unsafe fn call(number: usize, [a, b, c, d, e]: [usize; 5]) -> Option<usize> {
    let result: isize;
    // SAFETY: the caller vouches for the call, and the registers that it changes are declared.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") 0_usize, out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") 0_usize, options(nostack));
    }
    result.try_into().ok()
}

/// How long this process may make a file. Past that the kernel would kill it with SIGXFSZ.
pub fn size_limit() -> usize {
    let mut limits = [usize::MAX; 2];
    // SAFETY: the call writes two words.
    unsafe { call(GETRLIMIT, [RLIMIT_FSIZE, limits.as_mut_ptr() as usize, 0, 0, 0]) };
    limits[0]
}

/// Writes these texts to stderr, in one piece if they are short.
pub fn complain(parts: &[&[u8]]) {
    let mut text = Text::<1024>::new();
    parts.iter().for_each(|part| _ = text.push(part));
    // SAFETY: the call only reads the text.
    unsafe { call(WRITE, [2, text.as_ptr() as usize, text.bytes().len(), 0, 0]) };
}

pub fn exit(status: usize) {
    // SAFETY: the call takes a number.
    unsafe { call(EXIT_GROUP, [status, 0, 0, 0, 0]) };
}

pub fn parent() -> usize {
    // SAFETY: the call takes nothing.
    unsafe { call(GETPPID, [0; 5]) }.unwrap_or(0)
}

/// The [`identity`](super::identity) of the file at a path.
pub fn identify<const ROOM: usize>(path: &Text<ROOM>) -> Option<u64> {
    let mut status = MaybeUninit::<[u64; 18]>::uninit();
    // SAFETY: the call writes at most that many words, and on both processors begins with these two.
    unsafe {
        call(NEWFSTATAT, [AT_FDCWD, path.as_ptr() as usize, status.as_mut_ptr() as usize, 0, 0])?;
        let [device, inode] = status.as_ptr().cast::<[u64; 2]>().read();
        Some(super::identity(device, inode))
    }
}

/// A C string without its NUL.
///
/// # Safety
/// It is one, and outlives the result.
pub unsafe fn string<'a>(start: *const u8) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: the reads end at the NUL.
    unsafe {
        while *start.add(len) != 0 {
            len += 1;
        }
        slice::from_raw_parts(start, len)
    }
}

/// A C string of fewer than `ROOM` bytes.
pub struct Text<const ROOM: usize> {
    bytes: [MaybeUninit<u8>; ROOM],
    /// So many bytes are set. Unless there are none, a NUL follows them.
    len: usize,
}

pub type Path = Text<48>;

impl<const ROOM: usize> Text<ROOM> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self { bytes: [MaybeUninit::uninit(); ROOM], len: 0 }
    }

    /// `None` if there is no room.
    pub fn push(&mut self, text: &[u8]) -> Option<()> {
        for &byte in text {
            self.bytes.get_mut(self.len + 1)?.write(0);
            self.bytes.get_mut(self.len)?.write(byte);
            self.len += 1;
        }
        Some(())
    }

    pub fn push_number(&mut self, number: usize) -> Option<()> {
        if number >= 10 {
            self.push_number(number / 10)?;
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: so many are set.
        unsafe { slice::from_raw_parts(self.bytes.as_ptr().cast(), self.len) }
    }

    pub fn as_ptr(&self) -> *const u8 {
        if self.len == 0 { b"\0".as_ptr() } else { self.bytes.as_ptr().cast() }
    }
}

/// The longest argument that a program can be given, with its NUL.
const LONGEST_ARGUMENT: usize = 128 << 10;

/// Lends an empty text that is too large for a thread's stack.
pub fn with_large_text<T>(user: impl FnOnce(&mut Text<LONGEST_ARGUMENT>) -> Option<T>) -> Option<T> {
    // SAFETY: zeroes are an empty text.
    unsafe { with_zeroed(user) }
}

/// # Safety
/// Zeroes are a valid `Z`.
unsafe fn with_zeroed<Z, T>(user: impl FnOnce(&mut Z) -> Option<T>) -> Option<T> {
    let len = size_of::<Z>();
    // SAFETY: the caller's promise, and the mapping outlives the loan.
    unsafe {
        let map = call(MMAP, [0, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, usize::MAX])?;
        let result = user(&mut *(map as *mut _));
        call(MUNMAP, [map, len, 0, 0, 0]);
        result
    }
}

pub struct File(pub usize);

impl File {
    /// `path` is absolute.
    pub fn open(path: &Path, mode: usize) -> Option<Self> {
        // SAFETY: the call only reads, up to the path's NUL.
        unsafe { call(OPENAT, [0, path.as_ptr() as usize, mode | O_CLOEXEC, 0, 0]) }.map(Self)
    }

    /// Writes the library that starts at `offset`, and that has `len` bytes once it is expanded. It is read through
    /// a mapping, which unlike `sendfile` works on every file system that a program can run from.
    pub fn copy(&self, offset: usize, len: usize, to: &Self) -> Option<()> {
        // SAFETY: the new mapping is only read, and outlives the slice. If the library is compressed the mapping may
        // reach past the file's end, where nothing is read.
        unsafe {
            let map = call(MMAP, [0, offset + len, PROT_READ, MAP_PRIVATE, self.0])?;
            let stored = slice::from_raw_parts((map + offset) as *const u8, len);
            let done = match stored.split_first_chunk() {
                Some((&lz4::MAGIC, blocks)) => to.write_expanded(blocks, len),
                _ => to.write(stored),
            };
            call(MUNMAP, [map, offset + len, 0, 0, 0]);
            done
        }
    }

    fn write_expanded(&self, mut blocks: &[u8], mut left: usize) -> Option<()> {
        let write_blocks = |buffer: &mut lz4::BlockBuffer| {
            while left > 0 {
                let (len, rest) = blocks.split_first_chunk()?;
                let (block, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
                let bytes = lz4::expand(block, buffer)?;
                self.write(bytes)?;
                (blocks, left) = (rest, left.checked_sub(bytes.len())?);
            }
            Some(())
        };
        // SAFETY: zeroes are bytes.
        unsafe { with_zeroed(write_blocks) }
    }

    fn write(&self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            // SAFETY: the call only reads the slice.
            let done = unsafe { call(WRITE, [self.0, bytes.as_ptr() as usize, bytes.len(), 0, 0]) };
            bytes = bytes.get(done.filter(|&done| done > 0)?..)?;
        }
        Some(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(CLOSE, [self.0, 0, 0, 0, 0]) };
    }
}
