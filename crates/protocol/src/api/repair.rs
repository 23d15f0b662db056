use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{OutsideHold, SchedulerJob};
use crate::agent::{ComputeMode, Process};
use crate::{IncidentId, PciAddress, RepairId, RepairKind, Service};

/// What is left out comes from the incident. An argument that the repair does not take is refused.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NewRepair {
    /// The incident's recommended repair by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairKind>,
    /// Why the host is held. `drain` needs one where there is no incident.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For `reboot` and `configure-mps`: do not wait for running jobs or clients, whose work then ends.
    pub interrupt_jobs: bool,
    /// In Kubernetes, wait for pods to end instead of evicting them.
    pub keep_pods: bool,
    /// How long the `deep` probe runs: 60 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_seconds: Option<u32>,
    /// The harshest repair that may follow unasked if this one fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_to: Option<RepairKind>,
    /// The one GPU for `reset-gpu`, `test-gpus` or `set-compute-mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci: Option<PciAddress>,
    /// The process for `stop-process`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// That process's `start_ticks`, which tells it from a later one with its pid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_ticks: Option<u64>,
    /// For `restart-service`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    /// For `set-compute-mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_mode: Option<ComputeMode>,
    /// For `configure-mps`: one server for all users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multi_user: Option<bool>,
    /// For `configure-mps`: each client's share of a GPU's threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_percentage: Option<u32>,
    /// For `configure-mps`: each client's memory on each GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_mib: Option<u64>,
}

named_enum! {
    /// What started a repair.
    pub enum Origin {
        Person = "person",
        Policy = "policy",
        Rollout = "rollout",
        /// The next rung after a failed repair, which `up_to` allowed ahead.
        Ladder = "ladder",
    }
}

/// What a repair would do if it were started now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RepairPreview {
    pub repair: RepairKind,
    /// The request with its defaults filled in. Send it back to start just what was previewed.
    pub arguments: NewRepair,
    pub steps: Vec<PlannedStep>,
    /// The slots that it touches and then verifies.
    pub slots: Vec<PciAddress>,
    /// The processes that it waits for or, if asked to, ends.
    pub processes: Vec<AffectedProcess>,
    /// The scheduler's jobs and pods that it waits for, evicts or ends.
    pub jobs: Vec<SchedulerJob>,
    /// Whose those processes and jobs are.
    pub users: Vec<String>,
    /// Holds that someone else placed, which stay whatever it does.
    pub outside_holds: Vec<OutsideHold>,
    /// What it does not do or enforce, in sentences.
    pub caveats: Vec<String>,
    /// A rough guide, without the wait for jobs.
    pub expected_seconds: u64,
    /// Why it cannot run, where it cannot.
    pub obstacle: Option<String>,
    /// The harsher repair to try if this one does not help.
    pub next: Option<RepairKind>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PlannedStep {
    pub kind: StepKind,
    pub title: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AffectedProcess {
    pub pci: PciAddress,
    #[serde(flatten)]
    pub process: Process,
}

named_enum! {
    pub enum RepairState {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Repair {
    pub id: RepairId,
    pub incident_id: Option<IncidentId>,
    pub host: String,
    pub simulated: bool,
    pub repair: RepairKind,
    /// The request with its defaults filled in.
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub arguments: NewRepair,
    /// The slots that it touches and then verifies.
    pub slots: Vec<PciAddress>,
    pub state: RepairState,
    /// How it ended, and what that leaves.
    pub conclusion: Option<String>,
    /// The rung that follows, where its failure calls for one.
    pub next: Option<RepairKind>,
    /// Whether it failed because its host did not come back, which a power cycle may mend.
    pub host_not_back: bool,
    pub origin: Origin,
    pub started_by: String,
    pub started_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub steps: Vec<Step>,
}

named_enum! {
    pub enum StepKind {
        Hold = "hold",
        SaveEvidence = "save_evidence",
        WaitForJobs = "wait_for_jobs",
        Act = "act",
        PowerCycle = "power_cycle",
        WaitForBoot = "wait_for_boot",
        Verify = "verify",
        Release = "release",
    }
}

named_enum! {
    pub enum StepState {
        Pending = "pending",
        Running = "running",
        Done = "done",
        Failed = "failed",
        /// The repair ended before this step did.
        Skipped = "skipped",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub kind: StepKind,
    pub title: String,
    pub state: StepState,
    /// What it is waiting for, or how it ended.
    pub detail: Option<String>,
    /// The saved evidence, or what the programs that ran printed.
    pub output: Option<String>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

/// A host or one of its slots, taken out of service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Hold {
    pub id: i64,
    pub host: String,
    pub simulated: bool,
    /// Null for the whole host.
    pub pci: Option<PciAddress>,
    pub owner: String,
    pub reason: String,
    pub incident_id: Option<IncidentId>,
    /// The repair that placed it, if one did.
    pub repair_id: Option<RepairId>,
    pub since: DateTime<Utc>,
    pub released_at: Option<DateTime<Utc>>,
}

named_enum! {
    /// Which holds to list.
    #[derive(Default)]
    pub enum HoldState {
        #[default]
        Active = "active",
        Released = "released",
    }
}

/// The day after a repair, in which the same fault starts at the next rung.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Probation {
    pub repair_id: RepairId,
    pub repair: RepairKind,
    pub until: DateTime<Utc>,
}
