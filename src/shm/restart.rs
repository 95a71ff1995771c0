//! Takes up a system call that a signal of rmpi's has cut short, so that the program sees no `EINTR` and no short count.
//!
//! A call that has done nothing is made again after the handler. The rest of a transfer is made within the handler.

use std::ptr::{null, with_exposed_provenance};
use std::slice::from_raw_parts;

use libc::{c_long, iovec, msghdr, syscall, ucontext_t};

use super::kernel_copy::range;

/// Does so unless another signal is about to cut the call short too.
///
/// # Safety
/// The context is the calling handler's, and its thread has made the call with this number, first argument, stack
/// pointer and address to return to.
pub unsafe fn restart(context: &mut ucontext_t, [call, argument, stack, after]: [usize; 4]) {
    let mut pending = 0_u64;
    // SAFETY: the kernel's set of signals has 64 bits, with which glibc's starts.
    let blocked = unsafe {
        syscall(libc::SYS_rt_sigpending, &raw mut pending, 8_usize);
        (&raw const context.uc_sigmask).cast::<u64>().read()
    };
    let registers = &mut context.uc_mcontext;
    #[cfg(target_arch = "x86_64")]
    let (found, expected, arguments, result, counter) = {
        use libc::{REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
        let read = |names: [i32; 3]| names.map(|name| registers.gregs[name as usize] as usize);
        let (found, arguments) = (read([REG_RDI, REG_RSP, REG_RIP]), read([REG_RSI, REG_RDX, REG_R10]));
        let (low, high) = registers.gregs.split_at_mut(REG_RIP as usize);
        (found, [argument, stack, after], arguments, &mut low[REG_RAX as usize], &mut high[0])
    };
    #[cfg(target_arch = "aarch64")]
    let (found, expected, arguments, result, counter) = {
        let found = [registers.regs[8], registers.sp, registers.pc].map(|word| word as usize);
        let arguments = [1, 2, 3].map(|number| registers.regs[number] as usize);
        (found, [call, stack, after], arguments, &mut registers.regs[0], &mut registers.pc)
    };
    // These two have had their effect by then.
    let is_done = [libc::SYS_close, libc::SYS_connect].contains(&(call as c_long));
    if pending & !blocked != 0 || is_done || found != expected {
        return;
    }
    let done = *result as isize;
    if done == -libc::EINTR as isize {
        // The result has replaced an input of the instruction, which has this length.
        let (input, len) = if cfg!(target_arch = "x86_64") { (call, 2) } else { (argument, 4) };
        (*result, *counter) = (input as _, *counter - len);
    } else if done > 0 {
        // SAFETY: the caller's promise. With the thread's own mask, its signals interrupt the rest as they would have.
        unsafe {
            syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const blocked, null::<u64>(), 8_usize);
            *result = finish(call as c_long, argument, arguments, done as usize) as _;
        }
    }
}

/// Transfers what a call has left after `done` bytes, if it is one that waits for all. Gives the whole count.
///
/// # Safety
/// This thread is returning from that call.
unsafe fn finish(call: c_long, file: usize, [data, second, third]: [usize; 3], done: usize) -> usize {
    let single = [range(data, second)];
    // SAFETY: the kernel has just read the same header and list.
    let (parts, flags, has_control) = unsafe {
        match call {
            libc::SYS_write | libc::SYS_sendto | libc::SYS_recvfrom => (&single[..], third, false),
            libc::SYS_writev => (from_raw_parts(with_exposed_provenance::<iovec>(data), second), 0, false),
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                let header = &*with_exposed_provenance::<msghdr>(data);
                if header.msg_iovlen == 0 {
                    return done;
                }
                (from_raw_parts(header.msg_iov, header.msg_iovlen), second, header.msg_controllen > 0)
            }
            _ => return done,
        }
    };
    let flags = flags as i32;
    // Control data ends a receive by itself.
    let waits = flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL && !has_control;
    let call = match call {
        libc::SYS_write | libc::SYS_writev => libc::SYS_write,
        libc::SYS_sendto | libc::SYS_sendmsg => libc::SYS_sendto,
        _ if waits && is_stream(file) => libc::SYS_recvfrom,
        _ => return done,
    };
    let (mut total, mut start) = (done, 0);
    for part in parts {
        let end = start + part.iov_len;
        if total < end {
            let (rest, flags) = (part.iov_base.wrapping_byte_add(total - start), flags & !libc::MSG_FASTOPEN);
            // SAFETY: the program gave these bytes for this transfer.
            total +=
                unsafe { syscall(call, file, rest, end - total, flags, 0_usize, 0_usize) }.max(0) as usize;
            if total < end {
                break;
            }
        }
        start = end;
    }
    total
}

/// Other sockets end a receive with each message.
fn is_stream(socket: usize) -> bool {
    let (mut kind, mut len) = (0, size_of::<i32>() as libc::socklen_t);
    // SAFETY: it writes no more than `len` bytes.
    unsafe {
        syscall(libc::SYS_getsockopt, socket, libc::SOL_SOCKET, libc::SO_TYPE, &raw mut kind, &raw mut len)
    };
    kind == libc::SOCK_STREAM
}
