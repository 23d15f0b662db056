use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Event, Inventory, Status};
use crate::{Boottime, PciAddress, Sample, Stamp};

/// What an agent pushes: its present state, and any part of its spool.
///
/// The inventory and the status are never spooled. They are read when the report is made, so they are
/// at least as new as its events, and a backlog cannot overwrite them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub sent: Stamp,
    pub run: Run,
    /// Rises with every request of a run, retries included, so that a replay can be refused.
    pub sequence: u64,
    /// In each report until one of this run is acknowledged, then when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Inventory>,
    /// In each report until one of this run is acknowledged, then when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<Frame>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// The last report of this run, which lets the next run take over at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopping: bool,
}

/// One life of an agent process. Two runs that overlap under one credential reveal a cloned disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: Uuid,
    pub started: Boottime,
}

/// The samples of a host's GPUs at one moment. A GPU that did not answer is left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Frame {
    pub at: Stamp,
    pub gpus: Vec<SlotSample>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SlotSample {
    pub pci: PciAddress,
    pub values: Sample,
    /// Empty unless the card is in MIG mode.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceSample>,
}

impl SlotSample {
    /// The sample of a card with no MIG instance.
    pub fn new(pci: PciAddress, values: Sample) -> Self {
        Self { pci, values, instances: Vec::new() }
    }
}

/// The memory and the profiling metrics of one MIG GPU instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InstanceSample {
    pub gpu_instance: u32,
    pub values: Sample,
}

/// Everything in the report is stored, and the agent may forget it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// The server lacks this run's inventory and status, as after a restore, and asks for them.
    #[serde(default)]
    pub wants_state: bool,
}
