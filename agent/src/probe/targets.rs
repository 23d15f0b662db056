//! Which GPUs a person means. NVML knows their numbers and UUIDs, and is asked in a child, since it can hang.

use std::path::Path;
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, DriverState, DriverStatus, Reach};
use tokio::time::timeout;

use crate::launcher::RunningSampler;
use crate::linux::SamplerChild;
use crate::sampler::SamplerMessage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GpuId {
    Index(u32),
    Uuid(String),
    Pci(PciAddress),
}

impl FromStr for GpuId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(index) = text.parse() {
            Ok(Self::Index(index))
        } else if let Ok(pci) = text.parse().or_else(|_| format!("0000:{text}").parse()) {
            Ok(Self::Pci(pci))
        } else if text.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("GPU-")) {
            Ok(Self::Uuid(text.to_owned()))
        } else {
            Err("expected an index such as 0, a UUID that begins GPU-, or a PCI address such as 0000:3b:00")
        }
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Pci(pci) => pci.fmt(f),
        }
    }
}

/// What NVML lists.
#[derive(Debug, Default)]
pub struct Listing {
    pub cards: Vec<Card>,
    /// The slots of those cards, and of any that did not answer.
    pub slots: Vec<PciAddress>,
    /// Those on which it shows no process.
    pub empty: Vec<PciAddress>,
}

impl Listing {
    pub async fn read(proc_root: &Path, deadline: Duration) -> Result<Self, DriverStatus> {
        let status = |state, detail| DriverStatus { state, detail: Some(detail) };
        match timeout(deadline, Self::ask_sampler(proc_root)).await {
            Ok(Ok(listing)) => listing,
            Ok(Err(error)) => Err(status(DriverState::Failed, format!("NVML could not be asked: {error}."))),
            Err(_) => {
                let deadline = humantime::format_duration(deadline);
                Err(status(DriverState::Hung, format!("NVML did not list the GPUs within {deadline}.")))
            }
        }
    }

    async fn ask_sampler(proc_root: &Path) -> io::Result<Result<Self, DriverStatus>> {
        let mut sampler = SamplerChild::start(proc_root, Stdio::inherit())?;
        let mut cards = Vec::new();
        while let Some(message) = sampler.next().await {
            match message {
                SamplerMessage::Unavailable(status) => return Ok(Err(status)),
                SamplerMessage::Inventory { cards: named, .. } => cards = named,
                SamplerMessage::Round(readings)
                    if readings.iter().all(|gpu| gpu.reach != Reach::NotAsked) =>
                {
                    let empty =
                        readings.iter().filter(|gpu| gpu.processes.as_ref().is_some_and(Vec::is_empty));
                    return Ok(Ok(Self {
                        cards,
                        empty: empty.map(|reading| reading.pci).collect(),
                        slots: readings.iter().map(|reading| reading.pci).collect(),
                    }));
                }
                _ => {}
            }
        }
        Err(io::Error::other(format!("the sampler ended with {}", sampler.end().await)))
    }

    pub fn find(&self, id: &GpuId) -> Option<PciAddress> {
        let card = self.cards.iter().find(|card| match id {
            GpuId::Index(index) => card.index == *index,
            GpuId::Uuid(wanted) => card.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(wanted)),
            GpuId::Pci(pci) => card.pci == *pci,
        });
        card.map(|card| card.pci)
    }
}
