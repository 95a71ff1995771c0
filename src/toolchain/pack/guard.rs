//! The first code that a packed file runs. It says so if the file ends within its launcher.
//!
//! The launcher is most of a packed file, so that is where a broken copy most often ends, and the launcher's own
//! code would die of a signal at its first missing page. This code lies in the file's first page, and uses no other.

use std::arch::naked_asm;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

pub const OWN_FILE: &str = "/proc/self/exe";

/// The shell's exit status for a file that cannot run.
pub const UNUSABLE: u8 = 126;

const MESSAGE: &str = "rmpirun: this packed file is truncated; copy or pack it again\n";

/// What lies just before the code.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GuardData {
    /// A shorter file is refused.
    length: u64,
    /// How far the launcher's entry point lies before this data, in memory.
    distance: u64,
    path: [u8; 16],
    message: [u8; 64],
}

/// Where the guard is entered, from its start.
pub const ENTRY: usize = size_of::<GuardData>();

const CODE_BYTES: usize = 160;

/// A guard that demands `length` bytes, and then goes to the code that lies `distance` bytes before its own start.
pub fn bytes(length: u64, distance: u64) -> Vec<u8> {
    let mut data = GuardData { length, distance, ..GuardData::zeroed() };
    data.path[..OWN_FILE.len()].copy_from_slice(OWN_FILE.as_bytes());
    data.message[..MESSAGE.len()].copy_from_slice(MESSAGE.as_bytes());
    // SAFETY: the function is padded to this length, and nothing writes to code.
    let code = unsafe { std::slice::from_raw_parts(code as *const u8, CODE_BYTES) };
    [bytemuck::bytes_of(&data), code].concat()
}

macro_rules! guard {
    ($($line:literal)*) => {
        naked_asm!(
            "2:", $($line,)* ".org 2b + {bytes}",
            bytes = const CODE_BYTES,
            data = const ENTRY,
            length = const offset_of!(GuardData, length),
            distance = const offset_of!(GuardData, distance),
            path = const offset_of!(GuardData, path),
            message = const offset_of!(GuardData, message),
            message_bytes = const MESSAGE.len(),
            stat_bytes = const size_of::<libc::stat>(),
            size = const offset_of!(libc::stat, st_size),
            stat = const libc::SYS_newfstatat,
            write = const libc::SYS_write,
            exit = const libc::SYS_exit_group,
            status = const UNUSABLE,
        )
    };
}

/// Only copied, never called. It leaves the stack pointer, and the one register that an entry point reads, as
/// they were. Without `/proc` it goes on, and the launcher says what is missing.
#[unsafe(naked)]
unsafe extern "C" fn code() -> ! {
    #[cfg(target_arch = "x86_64")]
    guard! {
        "lea rbx, [rip + 2b - {data}]"
        "mov r12, rdx"
        "lea rsi, [rbx + {path}]"
        "lea rdx, [rsp - {stat_bytes}]"
        "xor r10d, r10d"
        "mov eax, {stat}"
        "syscall"
        "test eax, eax"
        "jnz 3f"
        "mov rax, [rdx + {size}]"
        "cmp rax, [rbx + {length}]"
        "jae 3f"

        "mov edi, 2"
        "lea rsi, [rbx + {message}]"
        "mov edx, {message_bytes}"
        "mov eax, {write}"
        "syscall"
        "mov edi, {status}"
        "mov eax, {exit}"
        "syscall"

        "3: mov rdx, r12"
        "sub rbx, [rbx + {distance}]"
        "jmp rbx"
    }
    #[cfg(target_arch = "aarch64")]
    guard! {
        "adr x19, 2b - {data}"
        "mov x20, x0"
        "add x1, x19, {path}"
        "sub x2, sp, {stat_bytes}"
        "mov x3, 0"
        "mov x8, {stat}"
        "svc 0"
        "cbnz x0, 3f"
        "ldr x0, [x2, {size}]"
        "ldr x1, [x19, {length}]"
        "cmp x0, x1"
        "b.hs 3f"

        "mov x0, 2"
        "add x1, x19, {message}"
        "mov x2, {message_bytes}"
        "mov x8, {write}"
        "svc 0"
        "mov x0, {status}"
        "mov x8, {exit}"
        "svc 0"

        "3: mov x0, x20"
        "ldr x1, [x19, {distance}]"
        "sub x16, x19, x1"
        "br x16"
    }
}
