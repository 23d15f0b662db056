use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ProbeRecord, SharingOption};
use crate::agent::{Card, SlotStatus};
use crate::{IncidentId, Metric, PciAddress, Unit};

named_enum! {
    /// A GPU is in the first of these that applies.
    pub enum GpuState {
        /// Held, missing or critically faulty.
        OutOfService = "out_of_service",
        /// There is no fresh data.
        Unknown = "unknown",
        /// It has a hardware or driver warning.
        Degraded = "degraded",
        /// Claimed, but unused for 15 minutes.
        Idle = "idle",
        Working = "working",
        Free = "free",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gpu {
    /// Its name in URLs: the UUID, or `slot-N` for a card whose UUID could not be read.
    pub id: String,
    pub uuid: Option<String>,
    pub host: String,
    pub simulated: bool,
    pub pci: PciAddress,
    /// The number that nvidia-smi showed for it last.
    pub index: Option<i32>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub memory_mib: Option<i64>,
    pub state: GpuState,
    /// Whether it is expected and cannot be found.
    pub missing: bool,
    pub held: bool,
    pub idle_since: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GpuDetail {
    #[serde(flatten)]
    pub gpu: Gpu,
    /// Its identity and settings when NVML last named it.
    pub card: Option<Card>,
    /// Its condition and processes. Null where the host is not reporting or the slot is empty.
    pub status: Option<SlotStatus>,
    /// The newest sample, in each metric's unit. Empty where there is no fresh one.
    pub metrics: BTreeMap<Metric, f64>,
    pub sampled_at: Option<DateTime<Utc>>,
    /// Its latest probe that ran.
    pub probe: Option<ProbeRecord>,
    /// The ways to give several users a share of it, and what each enforces.
    pub sharing: Vec<SharingOption>,
    /// Where it has been, newest first.
    pub placements: Vec<Placement>,
}

/// A stay of one card in one slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Placement {
    pub host: String,
    pub pci: PciAddress,
    pub since: DateTime<Utc>,
    pub until: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Series {
    pub metric: Metric,
    pub unit: Unit,
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// The time that each point sums up, or null where each point is one sample.
    pub step_seconds: Option<u64>,
    /// Oldest first. A point with a null value begins a gap, which no line may cross.
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Point {
    pub at: DateTime<Utc>,
    /// The sample, or the mean over the step. For a code it is the highest over the step.
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}

named_enum! {
    /// Where a card's peers were found.
    pub enum PeerScope {
        Host = "host",
        /// Its own host has too few, so they are a sample of the fleet.
        Fleet = "fleet",
    }
}

/// One metric of other cards of the same model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Peers {
    pub scope: PeerScope,
    /// How many cards were read. With none, the series is empty.
    pub count: u32,
    /// Of the cards' means over each step, `value` is the median, `min` the lowest and `max` the highest.
    pub series: Series,
}

/// What is pending now, and the driver's recovery action, are in the GPU's `status`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GpuMemory {
    pub last_error: Option<MemoryError>,
    pub last_test: Option<MemoryCheck>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MemoryError {
    pub at: DateTime<Utc>,
    /// In the order in which they came.
    pub xids: Vec<i64>,
    pub containment: Containment,
    pub incident_id: Option<IncidentId>,
}

named_enum! {
    /// How far the driver says that a memory error reached.
    pub enum Containment {
        /// Xid 94: only the program that touched the memory.
        Contained = "contained",
        /// Xid 95: every program on the GPU.
        Uncontained = "uncontained",
        NotStated = "not_stated",
    }
}

/// The memory test of a `deep` probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MemoryCheck {
    pub at: DateTime<Utc>,
    pub tested_mib: u64,
    pub errors: u64,
}
