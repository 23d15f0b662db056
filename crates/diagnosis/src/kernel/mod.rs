//! Reads the kernel log. A message may stand anywhere in its line, and a record may hold several lines.

mod report;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use gpuward_protocol::PciAddress;

pub use report::{Process, Sxid, Xid};

use crate::text::{addresses, after, version};

/// Much more than [`parse`] understands, so that a newer server can learn from an older agent.
const RELEVANT: &[&str] = &[
    "nvrm",
    "nvidia",
    "nvswitch",
    "nvlink",
    "nv_peer_mem",
    "nouveau",
    "xid (",
    "gpu has fallen",
    "vfio-pci",
    "pm: suspend",
    "pm: resume",
    "pm: hibernation",
    "waking up from system sleep",
    "aer:",
    "dpc:",
    "pcie bus error",
    "pciehp",
    "available pcie bandwidth",
    "[hardware error]",
    "dmar: [dma",
    "io_page_fault",
    "infiniband",
    "mlx4_",
    "mlx5_",
    "ib_core",
    "out of memory: kill",
];

static RELEVANT_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder().ascii_case_insensitive(true).build(RELEVANT).expect("a few short words always fit")
});

/// What a record says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KernelFact {
    Xid(Xid),
    Sxid(Sxid),
    FallenOffBus {
        pci: Option<PciAddress>,
    },
    /// The driver could not bring a GPU up.
    InitFailed {
        pci: Option<PciAddress>,
    },
    /// A program's driver library is not the version of the loaded module.
    ApiMismatch {
        client: Option<String>,
        module: Option<String>,
    },
    /// An error on any PCIe device or port, which need not lead to a GPU.
    PcieError {
        pci: Option<PciAddress>,
        corrected: bool,
    },
    /// The kernel module was loaded, which starts every GPU afresh.
    DriverLoaded,
    Suspend,
    Resume,
}

impl KernelFact {
    /// The device that it is about.
    pub fn pci(&self) -> Option<PciAddress> {
        match self {
            Self::Xid(xid) => Some(xid.pci),
            Self::Sxid(sxid) => Some(sxid.pci),
            Self::FallenOffBus { pci } | Self::InitFailed { pci } | Self::PcieError { pci, .. } => *pci,
            Self::ApiMismatch { .. } | Self::DriverLoaded | Self::Suspend | Self::Resume => None,
        }
    }
}

/// Whether a record may bear on the GPUs, and so is worth sending to the server.
pub fn is_relevant(record: &str) -> bool {
    RELEVANT_WORDS.is_match(record)
}

/// What a record says, if it is one that diagnosis knows.
pub fn parse(record: &str) -> Option<KernelFact> {
    report::parse(record)
        .or_else(|| fallen_off_bus(record))
        .or_else(|| init_failed(record))
        .or_else(|| api_mismatch(record))
        .or_else(|| pcie_error(record))
        .or_else(|| record.contains("NVRM: loading NVIDIA").then_some(KernelFact::DriverLoaded))
        .or_else(|| sleep(record))
}

fn fallen_off_bus(record: &str) -> Option<KernelFact> {
    let (before, _) = record.split_once("fallen off the bus")?;
    (before.contains("GPU") || before.contains("NVRM"))
        .then(|| KernelFact::FallenOffBus { pci: addresses(before).last() })
}

fn init_failed(record: &str) -> Option<KernelFact> {
    let (before, _) =
        record.split_once("RmInitAdapter failed").or_else(|| record.split_once("rm_init_adapter failed"))?;
    Some(KernelFact::InitFailed { pci: addresses(last_line(before)).last() })
}

fn api_mismatch(record: &str) -> Option<KernelFact> {
    let mut versions = after(record, "API mismatch: the client")?.split("the version ").skip(1);
    let mut next = || versions.next().and_then(version).map(str::to_owned);
    Some(KernelFact::ApiMismatch { client: next(), module: next() })
}

fn pcie_error(record: &str) -> Option<KernelFact> {
    let corrected = |severity: &str| !severity.contains("Uncorrect");
    if let Some((before, severity)) = record.split_once("PCIe Bus Error: severity=") {
        let pci = addresses(last_line(before)).last();
        return Some(KernelFact::PcieError { pci, corrected: corrected(first_line(severity)) });
    }
    // The port speaks first, and names the device that the error came from.
    let (port, notice) = record.split_once("AER: ")?;
    let (severity, source) = first_line(notice).split_once(" received")?;
    let kind = severity.trim_start_matches("Multiple ");
    (kind.starts_with("Correct") || kind.starts_with("Uncorrect")).then(|| KernelFact::PcieError {
        pci: addresses(source).next().or_else(|| addresses(last_line(port)).last()),
        corrected: corrected(severity),
    })
}

fn sleep(record: &str) -> Option<KernelFact> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| record.contains(phrase));
    if says(&["PM: suspend exit", "hibernation exit", "Waking up from system sleep"]) {
        Some(KernelFact::Resume)
    } else {
        says(&["PM: suspend entry", "hibernation entry"]).then_some(KernelFact::Suspend)
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or(text)
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or(text)
}
