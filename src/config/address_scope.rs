//! How far from the public internet an address lies, which decides how explicitly the operator must name it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressScope {
    Public,
    /// This machine, or a company's network.
    Private,
    /// Link-local and reserved addresses, among which clouds hand out the machine's credentials.
    Special,
}

/// The metadata services of Alibaba's cloud and of Azure, which lie outside the link-local block.
const METADATA: [Ipv4Addr; 2] = [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16)];

impl AddressScope {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            _ if METADATA.contains(&address) || address.is_link_local() || address.is_documentation() => Self::Special,
            [0 | 224.., ..] | [192, 0, 0, _] => Self::Special,
            // Carrier-grade NAT and the benchmark block both serve as private networks.
            [100, 64..=127, ..] | [198, 18 | 19, ..] => Self::Private,
            _ if address.is_loopback() || address.is_private() => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let inside = |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inside(high, low),
            // The metadata services of AWS and Google, Teredo, and the documentation block.
            [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] | [0x2001, 0 | 0xdb8, ..] => Self::Special,
            [0x2000..=0x3ffe, ..] => Self::Public,
            _ if address.is_loopback() || address.is_unique_local() => Self::Private,
            _ => Self::Special,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::AddressScope::{Private, Public, Special};
    use super::*;

    #[test]
    fn each_block_has_its_scope() {
        for (scope, addresses) in [
            (Public, "1.1.1.1 100.63.0.1 100.128.0.1 172.32.0.1 223.1.1.1 2606:4700::1 64:ff9b::101:101"),
            (Private, "127.0.0.2 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 ::1 fd12::1"),
            (Special, "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 224.0.0.1 255.255.255.255"),
            (Special, ":: fe80::1 ff02::1 fd00:ec2::254 fd20:ce::254 ::127.0.0.1 2001::1 64:ff9b:1::1 fec0::1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(AddressScope::of(address.parse().unwrap()), scope, "{address}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn no_ipv6_spelling_changes_a_scope(bits: u32) {
            let wide = u128::from(bits);
            for spelling in [0xffff << 32 | wide, 0x64_ff9b << 96 | wide, 0x2002 << 112 | wide << 80] {
                let (wrapped, plain) = (Ipv6Addr::from(spelling), Ipv4Addr::from(bits));
                prop_assert_eq!(AddressScope::of(wrapped.into()), AddressScope::of(plain.into()));
            }
        }
    }
}
