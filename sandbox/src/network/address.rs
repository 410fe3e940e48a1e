//! Classifies the IP addresses that the proxy denies.

use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

/// The non-public IPv4 networks and their prefix lengths, from IANA's special-purpose address registry.
const RESERVED_NETWORKS: [([u8; 4], u32); 12] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's platform address, which serves a virtual machine's configuration.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

/// Returns whether `address` refers to this host. Link-local addresses count, because cloud providers serve a
/// virtual machine's credentials on one.
pub fn is_host_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_link_local()
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local()
        }
    }
}

/// Returns whether `address` is public and not assigned to this host.
pub fn is_external(address: IpAddr) -> bool {
    // Only an address that is assigned to this host can be bound.
    let is_unassigned = |error: io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
    is_public(address) && UdpSocket::bind((address.to_canonical(), 0)).is_err_and(is_unassigned)
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => RESERVED_NETWORKS.iter().all(|(network, prefix_length)| {
            (address.to_bits() ^ u32::from_be_bytes(*network)).leading_zeros() < *prefix_length
        }),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 embed an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            // Teredo and the other IETF protocol assignments.
            [0x2001, ..0x200, ..] => false,
            [first_segment, ..] => (0x2000..0x4000).contains(&first_segment),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_addresses_are_not_public_in_any_notation() {
        let reserved = "0.0.0.0 0.1.2.3 10.255.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.9.9.9 168.63.129.16
            169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255
            :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1::
            2001::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.128.0.0 168.63.129.17 172.15.255.255 172.32.0.0 223.255.255.255
            ::ffff:1.1.1.1 64:ff9b::101:101 2001:4860::1 2606:4700::1";
        for (addresses, expected) in [(reserved, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
