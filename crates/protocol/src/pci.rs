use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

/// A slot, written `domain:bus:device` in lower case. Xid lines give no function, so none is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a PCI address such as 0000:3b:00")]
pub struct InvalidPciAddress(String);

impl FromStr for PciAddress {
    type Err = InvalidPciAddress;

    /// Reads the spellings of sysfs, NVML and the kernel log, with or without a function.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or_else(|| InvalidPciAddress(text.chars().take(40).collect()))
    }
}

fn parse(text: &str) -> Option<PciAddress> {
    let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
    hex(function).filter(|&function| function < 8)?;
    let mut parts = slot.split(':').map(hex);
    let (domain, bus, device) = (parts.next()??, parts.next()??, parts.next()??);
    let address = PciAddress { domain, bus: bus.try_into().ok()?, device: device.try_into().ok()? };
    parts.next().is_none().then_some(address)
}

fn hex(digits: &str) -> Option<u32> {
    // `from_str_radix` would accept a sign.
    u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}", self.domain, self.bus, self.device)
    }
}

impl Serialize for PciAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PciAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = PciAddress;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a PCI address")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<PciAddress, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl utoipa::PartialSchema for PciAddress {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).examples(["0000:3b:00"]).into()
    }
}

impl utoipa::ToSchema for PciAddress {}

sql_text!(PciAddress);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_slot() {
        for spelling in ["0000:3b:06", "0000:3b:06.0", "00000000:3B:06.0"] {
            assert_eq!(spelling.parse::<PciAddress>().unwrap().to_string(), "0000:3b:06");
        }
    }

    #[test]
    fn a_wide_domain_is_kept() {
        assert_eq!("10001:01:00.0".parse::<PciAddress>().unwrap().to_string(), "10001:01:00");
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "3b:00", "0000:3b:00:00", "0000:100:00", "0000:+b:00", "0000:3b:00.x", "0:0:0.8"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
