use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{ActionResult, JobReport, ProbeResult};
use crate::{PciAddress, Stamp};

/// Something that happened on a host. The server stores it once for each `spool` and `sequence`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Random, and new for each run, so that a restored or copied state folder cannot reuse a key.
    pub spool: Uuid,
    pub sequence: u64,
    pub at: Stamp,
    #[serde(deserialize_with = "super::newer::known_or_lost")]
    pub observation: Observation,
}

/// What the agent saw. What it means is for the server to say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Observation {
    Kernel(KernelLine),
    /// An Xid that NVML announced and the kernel log did not show.
    NvmlXid {
        pci: PciAddress,
        code: u32,
    },
    AgentStarted {
        version: String,
        /// Whether this is the agent's first run since the host booted.
        first_of_boot: bool,
    },
    /// The host woke from suspend.
    Resumed {
        asleep_seconds: u64,
    },
    /// Someone on the host asked the agent to let go of the driver.
    Paused {
        seconds: u64,
    },
    Probe(ProbeResult),
    Action(ActionResult),
    Job(JobReport),
    Loss(Loss),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KernelLine {
    /// The message without its record header. One record can hold several lines.
    pub text: String,
    pub origin: LineOrigin,
    /// The kernel's own number for the record, which is unique within a boot.
    pub sequence: Option<u64>,
    /// Whether NVML announced the same Xid.
    #[serde(default)]
    pub seen_by_nvml: bool,
    /// In a flood: how many earlier lines of its kind it stands for, which were counted and not sent.
    #[serde(default)]
    pub folded: u64,
}

named_enum! {
    pub enum LineOrigin {
        /// A record of facility 0, which only the kernel can write.
        Kernel = "kernel",
        /// A record that a program wrote into the kernel's log.
        Userspace = "userspace",
        /// A dmesg or syslog line in a file, which does not prove who wrote it.
        File = "file",
    }
}

/// Data that will never reach the server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Loss {
    pub what: Lost,
    pub count: u64,
    pub reason: String,
}

named_enum! {
    pub enum Lost {
        Samples = "samples",
        Events = "events",
        KernelLines = "kernel_lines",
    }
}
