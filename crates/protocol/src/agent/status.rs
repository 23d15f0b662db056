use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Survey;
use crate::{Boottime, PciAddress, RecoveryAction, ThrottleReason};

/// What is true on a host now.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Status {
    pub driver: DriverStatus,
    /// Why the kernel log cannot be read, where it cannot.
    pub kernel_log_error: Option<String>,
    /// Every NVIDIA display device on the PCI bus, and every GPU that NVML lists.
    pub slots: Vec<SlotStatus>,
    /// Null until the first survey of this run is in.
    pub survey: Option<Survey>,
}

impl Status {
    pub fn slot(&self, pci: PciAddress) -> Option<&SlotStatus> {
        self.slots.iter().find(|slot| slot.pci == pci)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriverStatus {
    pub state: DriverState,
    /// What is missing or wrong, in words for an operator.
    pub detail: Option<String>,
}

named_enum! {
    /// How NVML as a whole answers.
    #[derive(Default)]
    pub enum DriverState {
        /// The sampler has not answered yet.
        #[default]
        Starting = "starting",
        Ready = "ready",
        /// The agent has let go of the driver, for a repair or because it was asked to.
        Paused = "paused",
        NoLibrary = "no_library",
        NotLoaded = "not_loaded",
        VersionMismatch = "version_mismatch",
        NoPermission = "no_permission",
        Hung = "hung",
        Failed = "failed",
        /// What only a newer agent has a word for.
        #[serde(other)]
        Unknown = "unknown",
    }
}

impl DriverState {
    /// Whether the status says nothing of the driver, good or bad.
    pub const fn is_unread(self) -> bool {
        matches!(self, Self::Starting | Self::Paused | Self::Unknown)
    }
}

named_enum! {
    /// How the device in one slot answers.
    pub enum Reach {
        Answering = "answering",
        /// NVML is not running, so only the PCI bus speaks for it.
        NotAsked = "not_asked",
        /// It is on the PCI bus, and NVML runs but does not list it.
        Unlisted = "unlisted",
        /// Another driver owns it, as when it is passed through to a virtual machine.
        OtherDriver = "other_driver",
        /// NVML says that it has fallen off the bus.
        Lost = "lost",
        /// A call about it has not returned.
        Hung = "hung",
        /// NVML lists it, and gives some other error in place of its readings.
        Failing = "failing",
        /// What only a newer agent has a word for.
        #[serde(other)]
        Unknown = "unknown",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SlotStatus {
    pub pci: PciAddress,
    pub reach: Reach,
    /// The error, the call that hangs or the other driver's name.
    pub detail: Option<String>,
    /// Null where the list cannot be read, which is not the same as empty.
    pub processes: Option<Vec<Process>>,
    /// Whether it holds memory or runs work, which shows even where its processes are hidden.
    #[serde(default)]
    pub in_use: bool,
    /// Since when it has been in use with no work running, once that has lasted a minute.
    pub quiet_since: Option<Boottime>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    /// Uncorrected memory errors since the last reset.
    pub ecc_uncorrected: Option<u64>,
    #[serde(default, deserialize_with = "super::newer::known_or_null")]
    pub recovery_action: Option<RecoveryAction>,
    /// Null unless it has been busy for the last 20 s. Links and clocks drop at idle, and mean nothing then.
    pub under_load: Option<UnderLoad>,
    pub nvlinks_active: Option<u32>,
    /// The most NVLinks that have been active together in this run. A card with no bridge never has any.
    pub nvlinks_seen_active: Option<u32>,
    /// Null where the card is in no NVSwitch fabric.
    pub fabric: Option<Fabric>,
    /// Its latest Xid since the agent started or last let go of the driver.
    pub last_xid: Option<u32>,
}

impl SlotStatus {
    /// A slot with no readings.
    pub fn new(pci: PciAddress, reach: Reach) -> Self {
        Self {
            pci,
            reach,
            detail: None,
            processes: None,
            in_use: false,
            quiet_since: None,
            remap_pending: None,
            remap_failed: None,
            ecc_uncorrected: None,
            recovery_action: None,
            under_load: None,
            nvlinks_active: None,
            nvlinks_seen_active: None,
            fabric: None,
            last_xid: None,
        }
    }
}

/// How a busy GPU has been running. The figures are coarse, so that a steady job changes no status.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct UnderLoad {
    /// The widest that its PCIe link has been.
    pub pcie_width: Option<u32>,
    pub pcie_replays_per_minute: Option<u64>,
    pub nvlink_errors_per_minute: Option<u64>,
    /// What has held its clocks down for most of the time.
    #[serde(deserialize_with = "super::newer::known_only")]
    pub throttled_by: Vec<ThrottleReason>,
    /// Its median SM clock. Null until it has been busy for some minutes.
    pub sm_clock_mhz: Option<u32>,
}

named_enum! {
    /// How far a GPU has come in joining its NVSwitch fabric.
    pub enum Fabric {
        NotStarted = "not_started",
        InProgress = "in_progress",
        Ready = "ready",
        Failed = "failed",
        /// What only a newer agent has a word for.
        #[serde(other)]
        Unknown = "unknown",
    }
}

/// A process on a GPU. Command lines and environments hold secrets, and never leave the host.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Process {
    pub pid: u32,
    /// When it began, in clock ticks since the boot, which tells it from a later process with its pid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_ticks: Option<u64>,
    /// The kernel's short name for it.
    pub name: Option<String>,
    /// The user's name, or the numeric id where it has none.
    pub user: Option<String>,
    pub memory_mib: Option<u64>,
    /// The MIG GPU instance that it runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_instance: Option<u32>,
    #[serde(flatten)]
    pub workload: Workload,
}

/// What a process is part of, as its cgroup shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Workload {
    /// The first 12 digits of its container's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// That container's name in its pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
    /// `namespace/name`, or the pod's UID where its name cannot be found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}
