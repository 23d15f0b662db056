//! The driver's numbered error reports, in every shape that it has printed them.

use gpuward_protocol::{PciAddress, RecoveryAction};

use super::{KernelFact, first_line};
use crate::catalogue::{self, Meaning};
use crate::text::{addresses, number, take_while};

/// An error report from a GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Xid {
    pub code: u32,
    pub pci: PciAddress,
    pub process: Option<Process>,
    /// The rest of the line.
    pub message: String,
}

/// An error report from an NVSwitch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sxid {
    pub code: u32,
    /// The switch's address, not a GPU's.
    pub pci: PciAddress,
    /// The rest of the line.
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
}

impl Xid {
    pub fn meaning(&self) -> Meaning {
        catalogue::xid(self.code, self.fatal())
    }

    /// Whether the line calls the error fatal, where it says.
    pub fn fatal(&self) -> Option<bool> {
        fatal(&self.message)
    }

    /// What an Xid 154 says that the GPU now needs.
    pub fn recovery_action(&self) -> Option<RecoveryAction> {
        // "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
        let new = self.message.split("0x").nth(2).filter(|_| self.code == 154)?;
        let (digits, _) = take_while(new, |c| c.is_ascii_hexdigit());
        RecoveryAction::from_code(i64::from_str_radix(digits, 16).ok()?)
    }
}

impl Sxid {
    pub fn meaning(&self) -> Meaning {
        catalogue::sxid(self.code, self.fatal())
    }

    /// Whether the line calls the error fatal, where it says.
    pub fn fatal(&self) -> Option<bool> {
        fatal(&self.message)
    }

    /// Whether this line only adds register values to the report before it.
    pub fn is_follow_up(&self) -> bool {
        self.message.starts_with("Severity ") || self.message.starts_with("Data {")
    }
}

fn fatal(message: &str) -> Option<bool> {
    message.split([' ', ',']).find_map(|word| match word.to_ascii_lowercase().as_str() {
        "fatal" => Some(true),
        "nonfatal" | "non-fatal" | "correctable" => Some(false),
        _ => None,
    })
}

pub fn parse(record: &str) -> Option<KernelFact> {
    record.match_indices("Xid (").find_map(|(at, marker)| {
        let (place, rest) = first_line(&record[at + marker.len()..]).split_once("): ")?;
        let pci = slot(place)?;
        let (code, rest) = number(rest)?;
        let rest = rest.trim_start_matches([',', ' ']).trim_end();
        if record[..at].ends_with('S') {
            return Some(KernelFact::Sxid(Sxid { code, pci, message: rest.to_owned() }));
        }
        let (process, message) = process(rest);
        Some(KernelFact::Xid(Xid { code, pci, process, message: message.to_owned() }))
    })
}

/// The widths are fixed, so that no report fits in the 15 bytes of a process name, which any user can get logged.
fn slot(place: &str) -> Option<PciAddress> {
    let address = place.split(' ').next()?;
    // The oldest drivers print only a bus and a device.
    if address.len() == "0001:00".len() {
        return format!("0:{address}").parse().ok();
    }
    addresses(address).next()
}

fn process(text: &str) -> (Option<Process>, &str) {
    let (pid, rest) = field(text, "pid=");
    let (name, message) = field(rest, "name=");
    let name = name.filter(|&name| !name.is_empty() && name != "<unknown>").map(str::to_owned);
    let pid = pid.and_then(|pid| pid.trim_matches('\'').parse().ok()).filter(|&pid| pid != 0);
    (pid.map(|pid| Process { pid, name }), message)
}

fn field<'a>(text: &'a str, label: &str) -> (Option<&'a str>, &'a str) {
    let Some(text) = text.strip_prefix(label) else { return (None, text) };
    let (value, rest) = text.split_once(", ").unwrap_or((text, ""));
    (Some(value), rest)
}
