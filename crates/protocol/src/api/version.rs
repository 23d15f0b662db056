//! Which versions the fleet runs, and what another driver would do to it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Tally;
use crate::agent::Process;

named_enum! {
    /// A part of a host that has a version. Each is also a filter of the list of hosts.
    pub enum Component {
        /// The driver's kernel module that is loaded.
        Driver = "driver",
        /// The driver's kernel module on disk.
        Installed = "installed",
        /// The driver's user-space libraries.
        Library = "library",
        Vbios = "vbios",
        Kernel = "kernel",
        Agent = "agent",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Versions {
    pub hosts: i64,
    /// The hosts whose loaded driver, installed driver and libraries are not all one version.
    pub mismatched: i64,
    pub components: Vec<Drift>,
}

/// The versions of one component, commonest first. One that could not be read is `unknown`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Drift {
    pub component: Component,
    /// For a VBIOS, which is only comparable within a model.
    pub model: Option<String>,
    pub versions: Vec<Tally>,
}

named_enum! {
    /// How far a host has come towards a target driver.
    pub enum UpgradeStage {
        NotStarted = "not_started",
        /// Some of its module and libraries are of the target, so it needs the rest, or a reboot.
        Underway = "underway",
        /// The target is loaded, and nothing that could be read on disk differs.
        Done = "done",
        /// It is not reporting.
        Unknown = "unknown",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Upgrade {
    pub target: String,
    /// Every stage, in order.
    pub stages: Vec<StageCount>,
    /// The running containers that the target is judged for: those on hosts that have yet to load it.
    pub containers_judged: u64,
    /// Those that could not be judged, because their CUDA version or their host's cards are not known.
    pub containers_unknown: u64,
    /// The hosts that have yet to load it, and whose containers cannot be seen.
    pub hosts_unseen: u64,
    /// The largest first.
    pub breakages: Vec<Breakage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageCount {
    pub stage: UpgradeStage,
    pub hosts: u64,
}

/// Containers that can run now and could not with the target, all for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Breakage {
    /// The CUDA toolkit in their images.
    pub cuda: String,
    pub reason: String,
    pub containers: u64,
    /// The first 20.
    pub examples: Vec<BrokenContainer>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BrokenContainer {
    pub host: String,
    pub simulated: bool,
    pub id: String,
    pub process: Process,
}
