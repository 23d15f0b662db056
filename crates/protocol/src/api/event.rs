use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Class, EventId, IncidentId, PciAddress};

named_enum! {
    pub enum EventKind {
        Xid = "xid",
        Sxid = "sxid",
        /// Any other line of the kernel log that bears on the GPUs.
        Kernel = "kernel",
        Boot = "boot",
        /// The agent started or was paused.
        Agent = "agent",
        Resume = "resume",
        Probe = "probe",
        Action = "action",
        /// A user's `gpuward-agent watch` found something wrong with a job.
        Job = "job",
        /// Samples, events or kernel lines were lost on the host.
        Loss = "loss",
    }
}

named_enum! {
    /// Who vouches for an event.
    pub enum EventSource {
        Kernel = "kernel",
        Nvml = "nvml",
        KernelAndNvml = "kernel+nvml",
        Probe = "probe",
        Agent = "agent",
        /// A line in a log file, which anyone who can write there could have made up.
        LogFile = "log_file",
        /// A program wrote it into the kernel's log.
        Userspace = "userspace",
        /// A user of the host sent it.
        User = "user",
    }
}

impl EventSource {
    /// Whether the agent read it from the driver or the kernel itself.
    pub const fn is_trusted(self) -> bool {
        !matches!(self, Self::LogFile | Self::Userspace | Self::User)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct EventRecord {
    pub id: EventId,
    pub host: String,
    pub simulated: bool,
    /// When it happened, corrected for the host's clock.
    pub at: DateTime<Utc>,
    pub kind: EventKind,
    pub source: EventSource,
    /// The Xid, SXid or CUDA error number.
    pub code: Option<i64>,
    pub pci: Option<PciAddress>,
    /// The raw line, or for other events a sentence.
    pub message: String,
    /// How many lines it stands for: more than one where the agent folded a flood.
    pub count: i64,
    /// What the code means, in a few words.
    pub meaning: Option<String>,
    /// Whose fault such an event usually is. Null where it is no fault.
    pub class: Option<Class>,
    pub incident_id: Option<IncidentId>,
    /// The card's model and the driver's version when it came, where they are known.
    pub model: Option<String>,
    pub driver: Option<String>,
}

/// The errors of a stretch of time, counted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErrorHistory {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub step_seconds: i64,
    pub errors: i64,
    /// Oldest first, and only those with errors. The first may begin before `from`, but counts from there.
    pub bars: Vec<ErrorBar>,
    /// The 8 largest of each facet, largest first.
    pub tallies: Vec<ErrorTally>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBar {
    pub at: DateTime<Utc>,
    pub errors: i64,
    /// How many of them are usually the fault of the hardware or the driver.
    pub of_machines: i64,
}

named_enum! {
    pub enum ErrorFacet {
        Code = "code",
        Model = "model",
        Driver = "driver",
        Host = "host",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct ErrorTally {
    pub facet: ErrorFacet,
    /// The code, model, driver or host. Null for the errors that have none.
    pub value: Option<String>,
    /// For a code: what it is a code of, and what it means.
    pub kind: Option<EventKind>,
    pub meaning: Option<String>,
    pub errors: i64,
    pub hosts: i64,
    /// Whether all those hosts are simulated.
    pub simulated: bool,
}
