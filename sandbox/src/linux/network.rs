//! Network namespaces, which give a group of commands a private loopback interface.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{check_syscall_result, unshare};
use crate::error::{IoContext, Result};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN_STATE_MASK: u32 = 1 << 10;
const NETLINK_HEADER_BYTES: usize = 16;
const DUMP_REQUEST_BYTES: usize = 72;

/// Moves this process to a new network namespace. Returns the namespace, a listener in it, and a socket for
/// [`list_listeners`].
pub fn create_namespace() -> Result<[OwnedFd; 3]> {
    unshare(UnshareFlags::NEWNET).context("create a network namespace")?;
    let sock_diag_socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .context("open a sock_diag socket")?;
    // SAFETY: `ifreq` consists of integers, for which zero is valid, and `request` outlives the call.
    check_syscall_result(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(
            sock_diag_socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    })
    .context("bring up the loopback interface")?;
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("bind the proxy's listener")?;
    let namespace = File::open("/proc/self/ns/net").context("open the network namespace")?;
    Ok([namespace.into(), listener.into(), sock_diag_socket])
}

pub fn enter_namespace(namespace: &OwnedFd) -> Result<()> {
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context("enter the network namespace")
}

/// Lists the addresses at which the TCP servers in the namespace of `sock_diag_socket` can be reached. See
/// `sock_diag(7)` for the message layouts.
pub fn list_listeners(sock_diag_socket: &OwnedFd) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    for family in [libc::AF_INET, libc::AF_INET6] {
        rustix::net::send(
            sock_diag_socket,
            &build_dump_request(family),
            SendFlags::empty(),
        )?;
        'dump: loop {
            let (byte_count, _) =
                rustix::net::recv(sock_diag_socket, &mut buffer[..], RecvFlags::empty())?;
            let mut messages = &buffer[..byte_count];
            while let Some((length, rest)) = messages.split_first_chunk()
                && let Some(message_type) = rest.first_chunk()
            {
                if u16::from_ne_bytes(*message_type) != SOCK_DIAG_BY_FAMILY {
                    break 'dump;
                }
                if let Some(address) = messages
                    .get(NETLINK_HEADER_BYTES..)
                    .and_then(parse_listener_address)
                {
                    addresses.push(address);
                }
                messages = messages
                    .get(u32::from_ne_bytes(*length) as usize..)
                    .unwrap_or_default();
            }
        }
    }
    Ok(addresses)
}

/// Builds an `nlmsghdr` and an `inet_diag_req_v2` that request the listening TCP sockets of `family`.
fn build_dump_request(family: libc::c_int) -> [u8; DUMP_REQUEST_BYTES] {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = [0; DUMP_REQUEST_BYTES];
    request[..4].copy_from_slice(&(DUMP_REQUEST_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    request[16..18].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
    request[20..24].copy_from_slice(&TCP_LISTEN_STATE_MASK.to_ne_bytes());
    request
}

/// Parses the local address of an `inet_diag_msg`. Replaces a wildcard address with the loopback address.
fn parse_listener_address(message: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*message.get(4..)?.first_chunk()?);
    let address_bytes = message.get(8..)?;
    let bound_address = match i32::from(message[0]) {
        libc::AF_INET => IpAddr::from(*address_bytes.first_chunk::<4>()?),
        _ => IpAddr::from(*address_bytes.first_chunk::<16>()?),
    };
    let address = match bound_address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => bound_address.to_canonical(),
    };
    Some(SocketAddr::new(address, port))
}
