//! A series' labels, escaped once and then written many times.

use std::fmt;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::Card;

#[derive(Debug, Clone, Default)]
pub struct Labels(String);

impl Labels {
    /// A label whose value is unknown is left out.
    pub fn with(mut self, name: &'static str, value: Option<&str>) -> Self {
        let Some(value) = value else { return self };
        let comma = if self.0.is_empty() { "" } else { "," };
        self.0.extend([comma, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }

    pub fn with_card(self, card: &Card) -> Self {
        let PciAddress { domain, bus, device } = card.pci;
        self.with("gpu", Some(&card.index.to_string()))
            .with("UUID", card.uuid.as_deref())
            .with("pci_bus_id", Some(&format!("{domain:08X}:{bus:02X}:{device:02X}.0")))
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0)
    }
}
