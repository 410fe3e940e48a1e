//! Length-prefixed JSON messages over a Unix socket, with file descriptors attached.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{IoContext, Result, SandboxError};

const LENGTH_PREFIX_BYTES: usize = size_of::<u32>();
const ANCILLARY_BUFFER_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd],
) -> io::Result<()> {
    let mut bytes = vec![0; LENGTH_PREFIX_BYTES];
    serde_json::to_writer(&mut bytes, message)?;
    let length = u32::try_from(bytes.len() - LENGTH_PREFIX_BYTES).map_err(io::Error::other)?;
    bytes[..LENGTH_PREFIX_BYTES].copy_from_slice(&length.to_ne_bytes());

    let mut buffer = [MaybeUninit::uninit(); ANCILLARY_BUFFER_BYTES];
    let mut ancillary = SendAncillaryBuffer::new(&mut buffer);
    if !fds.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(fds));
    }
    let slices = [IoSlice::new(&bytes)];
    let sent_bytes =
        retry_on_intr(|| sendmsg(socket, &slices, &mut ancillary, SendFlags::empty()))?;
    socket.write_all(&bytes[sent_bytes..])
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(target_os = "macos")]
    let flags = RecvFlags::empty();

    let mut length = [0; LENGTH_PREFIX_BYTES];
    let mut buffer = [MaybeUninit::uninit(); ANCILLARY_BUFFER_BYTES];
    let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
    let received = retry_on_intr(|| {
        let slices = &mut [IoSliceMut::new(&mut length)];
        recvmsg(socket, slices, &mut ancillary, flags)
    })?;
    let mut fds = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(attached_fds) = message {
            fds.extend(attached_fds);
        }
    }
    #[cfg(target_os = "macos")]
    for fd in &fds {
        rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC)?;
    }

    socket.read_exact(&mut length[received.bytes..])?;
    let mut bytes = vec![0; u32::from_ne_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes)?, fds))
}

/// Responds that a request succeeded, and passes `fds` to the requester.
pub fn send_success(socket: &UnixStream, fds: &[BorrowedFd]) -> io::Result<()> {
    send(socket, &None::<String>, fds)
}

/// Responds that a request failed with `error`.
pub fn send_failure(socket: &UnixStream, error: &SandboxError) -> io::Result<()> {
    send(socket, &Some(error.format_with_sources()), &[])
}

/// Receives a response from [`send_success`] or [`send_failure`].
pub fn receive_response<const FD_COUNT: usize>(socket: &UnixStream) -> Result<[OwnedFd; FD_COUNT]> {
    let (failure, fds) =
        receive::<Option<String>>(socket).context("receive the launcher's response")?;
    if let Some(message) = failure {
        return Err(SandboxError::Launcher(message));
    }
    fds.try_into()
        .map_err(|fds: Vec<_>| SandboxError::MissingDescriptors {
            expected: FD_COUNT,
            received: fds.len(),
        })
}
