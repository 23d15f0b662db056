//! What a sampler tells its supervisor: one JSON object a line, where it is a child process.

use gpuward_protocol::agent::{
    Card, DriverStatus, DriverVersions, Fabric, InstanceSample, Process, Reach, SlotSample,
};
use gpuward_protocol::{PciAddress, Sample};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SamplerMessage {
    /// NVML cannot be used. The sampler exits after this, and the supervisor tries a new one later.
    Unavailable(DriverStatus),
    /// Sent before the first round, and again whenever any of it changes.
    Inventory {
        versions: DriverVersions,
        cards: Vec<Card>,
    },
    /// Every GPU that NVML lists, once a second, even while some of them hang.
    Round(Vec<Reading>),
    Xid {
        pci: PciAddress,
        code: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub pci: PciAddress,
    /// `NotAsked` while a call is late but not yet late enough to be called hung.
    pub reach: Reach,
    pub detail: Option<String>,
    /// Empty unless the GPU is answering.
    pub sample: Sample,
    pub instances: Vec<InstanceSample>,
    /// With their names and users filled in. `None` where the list cannot be read.
    pub processes: Option<Vec<Process>>,
    pub fabric: Option<Fabric>,
}

impl Reading {
    pub fn slot_sample(&self) -> SlotSample {
        SlotSample { pci: self.pci, values: self.sample.clone(), instances: self.instances.clone() }
    }
}
