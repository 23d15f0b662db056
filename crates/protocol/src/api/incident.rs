use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Decision, EventRecord, Hold, Repair};
use crate::agent::Process;
use crate::{Class, FindingKind, IncidentId, PciAddress, RepairKind, Severity};

named_enum! {
    pub enum IncidentState {
        Open = "open",
        Repairing = "repairing",
        Resolved = "resolved",
    }
}

named_enum! {
    /// Which incidents to list.
    pub enum IncidentFilter {
        /// Every incident that is not yet resolved, those under repair too.
        Open = "open",
        Repairing = "repairing",
        Resolved = "resolved",
    }
}

named_enum! {
    /// How to order incidents. A `-` reverses it, and ties go by `id`.
    #[derive(Default)]
    pub enum IncidentOrder {
        #[default]
        Newest = "-id",
        Oldest = "id",
        Gravest = "-severity",
        Mildest = "severity",
        Host = "host",
        HostReversed = "-host",
    }
}

/// The findings that share one cause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Incident {
    pub id: IncidentId,
    /// For an outage or a storm, the first of its hosts.
    pub host: String,
    pub simulated: bool,
    pub kind: FindingKind,
    /// The Xid, SXid or CUDA error number, or the `id` of the rule that opened it.
    pub code: Option<i64>,
    pub class: Class,
    pub severity: Severity,
    pub state: IncidentState,
    /// What broke, in one line.
    pub title: String,
    /// What happened and why it is taken to be this, in a few sentences.
    pub summary: String,
    /// What could change the verdict and was not looked at.
    pub not_checked: String,
    pub advice: String,
    /// The processes that it hit.
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub affected: Vec<Process>,
    pub recommended: Option<RepairKind>,
    /// The slots that it touches.
    pub slots: Vec<PciAddress>,
    /// Whether the kernel, NVML or a probe vouches for it, and not only a line in a file.
    pub trusted: bool,
    /// When the fault began.
    pub opened_at: DateTime<Utc>,
    pub last_seen_at: DateTime<Utc>,
    pub resolved_at: Option<DateTime<Utc>>,
    /// What showed that it was over.
    pub resolution: Option<String>,
    /// For an outage, how many hosts went dark together. Null for an incident of one host.
    pub outage_hosts: Option<i32>,
    /// For a storm, how many hosts it has struck. Null for any other incident.
    pub storm_hosts: Option<i32>,
    /// The outage or the storm that it is part of, whose notices stand for its own.
    pub parent_id: Option<IncidentId>,
    /// Who said that they are on it. It is forgotten if the incident becomes more severe.
    pub acknowledged_by: Option<String>,
    pub assignee: Option<String>,
    pub silenced_until: Option<DateTime<Utc>>,
    /// The silence that matches it and ends last, while it is open. For a parent, one of its children's if each has one.
    pub silence_id: Option<i64>,
    pub false_alarm: bool,
}

impl Incident {
    /// How many hosts it stands for, if it is an outage or a storm.
    pub fn hosts_under(&self) -> Option<i32> {
        self.outage_hosts.or(self.storm_hosts)
    }
}

/// Why an incident is closed by hand.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IncidentDetail {
    #[serde(flatten)]
    pub incident: Incident,
    pub gpus: Vec<IncidentGpu>,
    /// How far up from the PCI bus things worked when the fault was last seen.
    pub ladder: Vec<Rung>,
    /// Its first 100 events, oldest first. The list of events has them all.
    pub evidence: Vec<EventRecord>,
    /// What the policies made of it, and why a repair is held back.
    pub decision: Decision,
    /// Newest first.
    pub repairs: Vec<Repair>,
    /// Newest first.
    pub timeline: Vec<TimelineEntry>,
    /// The holds that were placed for it and are still in place.
    pub holds: Vec<Hold>,
    /// The last 10 incidents before it on its cards and its host, newest first.
    pub earlier: Vec<EarlierCase>,
    pub outage: Option<Outage>,
    pub storm: Option<Storm>,
}

/// Many incidents that came together. `?parent=` lists them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Storm {
    /// Whether they are of any kinds, and not all one fault.
    pub mixed: bool,
    /// The labels, the driver and the GPU model that all their hosts have, the most telling first.
    pub shared: Vec<String>,
    pub incidents: i64,
    /// How many of them are still open, and how many GPUs those touch.
    pub open: i64,
    pub gpus: i64,
}

/// Hosts that went dark together. `?parent=` lists their own incidents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Outage {
    /// The labels and the driver that all of them have, the most telling first.
    pub shared: Vec<String>,
    /// How many of them are not reporting now.
    pub still_dark: i64,
    pub gpus: i64,
    /// Why the breaker has stopped every automatic repair, while it has.
    pub breaker: Option<String>,
}

named_enum! {
    /// The closest thing that two incidents have in common.
    pub enum Kinship {
        Card = "card",
        Slot = "slot",
        Host = "host",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct EarlierCase {
    pub id: IncidentId,
    pub host: String,
    pub title: String,
    pub opened_at: DateTime<Utc>,
    pub same: Kinship,
    /// Null while it is open.
    pub resolution: Option<String>,
    pub false_alarm: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct IncidentGpu {
    pub id: String,
    pub pci: PciAddress,
    pub index: Option<i32>,
    pub model: Option<String>,
    pub serial: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct TimelineEntry {
    pub at: DateTime<Utc>,
    pub actor: String,
    /// As in the audit log, such as `incident.commented`.
    pub action: String,
    pub summary: String,
}

named_enum! {
    /// What a CUDA program stands on, from the bottom up.
    pub enum Layer {
        Pci = "pci",
        Module = "module",
        DeviceFiles = "device_files",
        Nvml = "nvml",
        CudaInit = "cuda_init",
        Context = "context",
        Allocation = "allocation",
        Kernel = "kernel",
        Mps = "mps",
        ContainerRuntime = "container_runtime",
        Scheduler = "scheduler",
    }
}

named_enum! {
    pub enum LayerOutcome {
        Pass = "pass",
        Fail = "fail",
        NotChecked = "not_checked",
        /// The host does not use this layer.
        Unused = "unused",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rung {
    pub layer: Layer,
    pub outcome: LayerOutcome,
    pub detail: Option<String>,
}
