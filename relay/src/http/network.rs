//! Networks, and which addresses are not on the public internet.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::Error;

/// A range of addresses, written as `10.0.0.0/8`, `fd00::/8`, or one address alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub(super) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&destination(address))
    }
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let one_address = || text.parse::<IpAddr>().map(|it| destination(it).into());
        let network = text.parse().or_else(|_| one_address());
        network.map(Self).map_err(|_| Error::BadNetwork)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why an address is not public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Loopback,
    Private,
    LinkLocal,
    Special,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Loopback => "loopback",
            Self::Private => "private",
            Self::LinkLocal => "link-local",
            Self::Special => "special-purpose",
        })
    }
}

const fn v4([a, b, c, d]: [u8; 4], bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), bits)
}

const fn v6([a, b]: [u16; 2], bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

const SPECIAL_V4: [Ipv4Net; 10] = [
    v4([0, 0, 0, 0], 8),        // This host
    v4([100, 64, 0, 0], 10),    // Carriers' NAT, and some clouds' own services
    v4([168, 63, 129, 16], 32), // Azure's own services
    v4([192, 0, 0, 0], 24),     // Protocols
    v4([192, 0, 2, 0], 24),     // Documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([198, 18, 0, 0], 15),    // Benchmarks
    v4([198, 51, 100, 0], 24),  // Documentation
    v4([203, 0, 113, 0], 24),   // Documentation
    v4([224, 0, 0, 0], 3),      // Multicast, reserved and broadcast
];

/// Every public address of IPv6 is in here.
const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);

const SPECIAL_V6: [Ipv6Net; 4] = [
    v6([0x2001, 0], 23),     // Protocols, such as Teredo
    v6([0x2001, 0xdb8], 32), // Documentation
    v6([0x2002, 0], 16),     // 6to4, which can lead to any address of IPv4
    v6([0x3fff, 0], 20),     // Documentation
];

/// On a network with IPv6 alone, every server of IPv4 is reached through an address in here.
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);

/// The address of IPv4 that `address` stands for, or else itself.
fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if NAT64.contains(&v6) => Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
        other => other.to_canonical(),
    }
}

/// `None` for a public address.
pub(super) fn classify(address: IpAddr) -> Option<Class> {
    match destination(address) {
        address if address.is_loopback() => Some(Class::Loopback),
        IpAddr::V4(v4) if v4.is_private() => Some(Class::Private),
        IpAddr::V4(v4) if v4.is_link_local() => Some(Class::LinkLocal),
        IpAddr::V4(v4) if SPECIAL_V4.iter().any(|it| it.contains(&v4)) => Some(Class::Special),
        IpAddr::V6(v6) if v6.is_unique_local() => Some(Class::Private),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(Class::LinkLocal),
        IpAddr::V6(v6) if !GLOBAL_V6.contains(&v6) => Some(Class::Special),
        IpAddr::V6(v6) if SPECIAL_V6.iter().any(|it| it.contains(&v6)) => Some(Class::Special),
        IpAddr::V4(_) | IpAddr::V6(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(addresses: &str, class: Option<Class>) {
        for text in addresses.split_whitespace() {
            let address: IpAddr = text.parse().unwrap();
            assert_eq!(classify(address), class, "{text}");
            if address.is_ipv4() {
                for form in [format!("::ffff:{text}"), format!("64:ff9b::{text}")] {
                    assert_eq!(classify(form.parse().unwrap()), class, "{form}");
                }
            }
        }
    }

    #[test]
    fn each_range_is_classified_to_its_ends_in_every_form() {
        assert_all("127.0.0.0 127.255.255.255 ::1", Some(Class::Loopback));
        assert_all(
            "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255
             fc00:: fdff:ffff::1",
            Some(Class::Private),
        );
        assert_all(
            "169.254.0.0 169.254.255.255 fe80:: febf::1",
            Some(Class::LinkLocal),
        );
        assert_all(
            "0.0.0.0 0.255.255.255 100.64.0.0 100.127.255.255 168.63.129.16 192.0.0.0 192.0.0.255
             192.0.2.1 192.88.99.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0
             240.0.0.0 255.255.255.255
             :: ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::1 100::1 1fff::1 2001::1 2001:1ff::1
             2001:db8::1 2002:a00:1::1 3fff:fff::1 4000:: fec0::1 ff02::1",
            Some(Class::Special),
        );
    }

    #[test]
    fn the_addresses_next_to_those_ranges_are_public() {
        assert_all(
            "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
             169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255
             192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255
             2000:: 2001:200:: 2001:db9:: 2003:: 3fff:1000::",
            None,
        );
    }

    #[test]
    fn a_network_has_the_mapped_forms_of_its_addresses_and_no_others() {
        let has = |network: &str, address: &str| {
            let network: Network = network.parse().unwrap();
            network.contains(address.parse().unwrap())
        };
        assert!(has("10.0.0.0/8", "::ffff:10.1.2.3") && has("10.1.2.3", "10.1.2.3"));
        assert!(!has("10.1.2.3", "10.1.2.4") && !has("::/0", "::ffff:10.1.2.3"));
        assert!("10.0.0.0/33".parse::<Network>().is_err());
    }
}
