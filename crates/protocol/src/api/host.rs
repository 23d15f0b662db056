use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Breakdown, GpuDetail, GpuState, Hold, LayerCheck, Probation, Rung, SchedulerNode};
use crate::agent::{DriverStatus, Inventory, ProbeResult, Survey};
use crate::{BootId, HostId, PciAddress};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub id: HostId,
    pub name: String,
    pub simulated: bool,
    pub labels: BTreeMap<String, String>,
    /// Whether its last report is fresh. If not, the fields below are what it said last.
    pub reporting: bool,
    pub last_report_at: Option<DateTime<Utc>>,
    pub driver: DriverStatus,
    pub driver_version: Option<String>,
    /// Why its kernel log cannot be read, where it cannot.
    pub kernel_log_error: Option<String>,
    /// Its expected GPUs, missing ones too, in slot order.
    pub gpus: Vec<HostGpu>,
}

/// As much of a GPU as a map of the fleet needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HostGpu {
    pub id: String,
    pub pci: PciAddress,
    pub index: Option<i32>,
    pub model: Option<String>,
    pub state: GpuState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostDetail {
    #[serde(flatten)]
    pub host: Host,
    pub inventory: Inventory,
    pub booted_at: Option<DateTime<Utc>>,
    pub gpu_details: Vec<GpuDetail>,
    /// How far up from the PCI bus things work.
    pub ladder: Vec<Rung>,
    /// The age of each layer's pass or failure.
    pub checks: Vec<LayerCheck>,
    /// Null where no layer fails.
    pub breakdown: Option<Breakdown>,
    /// Its driver files, MPS, containers and network. Null where there is no fresh survey.
    pub survey: Option<Survey>,
    pub holds: Vec<Hold>,
    /// Its node in Slurm or Kubernetes. Null where it is bound to none.
    pub scheduler: Option<SchedulerNode>,
    pub probation: Option<Probation>,
    /// What its agent cannot see or do, in sentences.
    pub limitations: Vec<String>,
    /// Whether its agent's credential has been withdrawn.
    pub revoked: bool,
    pub retired_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct ProbeRecord {
    pub at: DateTime<Utc>,
    pub boot: BootId,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub result: ProbeResult,
}

named_enum! {
    pub enum ClaimKind {
        /// A new agent asks to join under the name of a host that is live or revoked.
        Name = "name",
        /// A host now calls itself by another host's name.
        Rename = "rename",
        /// Two agents run with one credential, as after a disk was cloned.
        Credential = "credential",
        /// A host lists a card that another live host lists too.
        Gpu = "gpu",
    }
}

/// A second claim on something that must be unique, set aside for an administrator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Claim {
    pub id: i64,
    pub kind: ClaimKind,
    /// The host that has it now.
    pub host: String,
    pub summary: String,
    /// What accepting it does.
    pub if_accepted: String,
    pub first_seen_at: DateTime<Utc>,
    pub last_seen_at: DateTime<Utc>,
}
