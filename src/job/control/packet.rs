//! Packets on a `SOCK_SEQPACKET` socket, each with at most one descriptor.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;

use super::codec::encode;

/// No packet is longer. What could be goes through a file.
const MAX_PACKET: usize = 16 << 10;

/// A packet's bytes, and the descriptor attached to it.
pub type Datagram = (Vec<u8>, Option<OwnedFd>);

/// As much of a text as a packet is sure to hold.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_PACKET / 2)]
}

pub fn send(socket: &impl AsFd, message: &impl Serialize, file: Option<BorrowedFd<'_>>) -> nix::Result<()> {
    send_bytes(socket, &encode(message), file)
}

pub fn send_bytes(socket: &impl AsFd, packet: &[u8], file: Option<BorrowedFd<'_>>) -> nix::Result<()> {
    let (socket, file) = (socket.as_fd().as_raw_fd(), file.map(|file| [file.as_raw_fd()]));
    let (parts, control) =
        ([IoSlice::new(packet)], file.as_ref().map(|file| ControlMessage::ScmRights(file)));
    retry(|| sendmsg::<()>(socket, &parts, control.as_slice(), MsgFlags::MSG_NOSIGNAL, None)).map(drop)
}

/// Sends a packet with `contents` of any length in an attached memfd. It waits for no reader.
pub fn send_with_contents(socket: BorrowedFd<'_>, packet: &[u8], contents: &[u8]) -> io::Result<()> {
    let mut file = File::from(memfd_create(c"rmpi-message", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(contents).and_then(|()| file.rewind())?;
    Ok(send_bytes(&socket, packet, Some(file.as_fd()))?)
}

/// An empty packet is the end of the connection.
pub fn receive(socket: BorrowedFd<'_>) -> nix::Result<Datagram> {
    let (mut packet, mut control) = (vec![0; MAX_PACKET], nix::cmsg_space!(RawFd));
    let (len, file) = retry(|| {
        let mut parts = [IoSliceMut::new(&mut packet)];
        let got =
            recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let mut file = None;
        // The kernel cuts the control data short when this process has no room for a descriptor.
        for message in got.cmsgs().map_err(|_| Errno::EMFILE)? {
            if let ControlMessageOwned::ScmRights(files) = message {
                // SAFETY: the kernel has just opened each for this process.
                files.into_iter().for_each(|raw| file = Some(unsafe { OwnedFd::from_raw_fd(raw) }));
            }
        }
        Ok((got.bytes, file))
    })?;
    packet.truncate(len);
    Ok((packet, file))
}

/// Repeats a system call that a signal handler interrupted.
pub fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
