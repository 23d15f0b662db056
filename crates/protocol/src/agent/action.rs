use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{ComputeMode, ProbeLevel, ProbeResult};
use crate::{ActionId, BootId, Boottime, MpsSettings, PciAddress, RepairKind, Service};

/// A long poll for the next action.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActionPoll {
    /// The caller's run. Only the run whose reports are being accepted gets actions.
    pub run: Uuid,
    /// The action that the agent took last, whose result may still be on its way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub except: Option<ActionId>,
}

/// One command for one boot of one host. The agent runs it at most once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Action {
    pub id: ActionId,
    pub boot: BootId,
    /// By the host's own clock, which a wrong wall time cannot move.
    pub expires: Boottime,
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Command {
    /// Reads NVML afresh, then probes each of these GPUs that is empty, in any compute mode.
    Probe {
        level: ProbeLevel,
        gpus: Vec<PciAddress>,
    },
    /// Like `Probe`, but runs the `deep` probe on all of these GPUs at once.
    DeepProbe {
        gpus: Vec<PciAddress>,
        seconds: u32,
    },
    /// Lets go of the driver for a maintenance window, except while an action needs it. Zero ends that.
    StandAside {
        seconds: u64,
    },
    /// Spools the recent samples at full rate, and returns what a reset or a reboot would erase.
    SaveEvidence,
    RefreshCdi,
    RestoreDeviceFiles,
    SetComputeMode {
        pci: PciAddress,
        /// Refused if another card has taken the slot.
        uuid: String,
        mode: ComputeMode,
    },
    ConfigureMps {
        settings: MpsSettings,
        /// A change of mode restarts the daemon. This says whether that may end its clients' GPU work, and
        /// is the repair's own `interrupt_jobs`. Without it, a daemon that has clients is left alone.
        #[serde(default)]
        interrupt_jobs: bool,
    },
    RestartService {
        service: Service,
    },
    /// Refused unless the process uses a GPU.
    StopProcess {
        pid: u32,
        /// As in [`Process`](super::Process). Refused if another process has taken the pid.
        start_ticks: u64,
    },
    ReloadUvm,
    ResetGpu {
        pci: PciAddress,
        /// Refused if another card has taken the slot.
        uuid: String,
    },
    ReloadDriver,
    Reboot {
        /// Whether to go ahead while processes use the GPUs.
        interrupt_jobs: bool,
    },
}

impl Command {
    /// The repair that a host must allow for this to run. Looking needs no permission.
    pub const fn repair(&self) -> Option<RepairKind> {
        match self {
            Self::Probe { .. } | Self::DeepProbe { .. } | Self::StandAside { .. } | Self::SaveEvidence => {
                None
            }
            Self::RefreshCdi => Some(RepairKind::RefreshCdi),
            Self::RestoreDeviceFiles => Some(RepairKind::RestoreDeviceFiles),
            Self::SetComputeMode { .. } => Some(RepairKind::SetComputeMode),
            Self::ConfigureMps { .. } => Some(RepairKind::ConfigureMps),
            Self::RestartService { .. } => Some(RepairKind::RestartService),
            Self::StopProcess { .. } => Some(RepairKind::StopProcess),
            Self::ReloadDriver => Some(RepairKind::ReloadDriver),
            Self::ReloadUvm => Some(RepairKind::ReloadUvm),
            Self::ResetGpu { .. } => Some(RepairKind::ResetGpu),
            Self::Reboot { .. } => Some(RepairKind::Reboot),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ActionResult {
    pub id: ActionId,
    pub outcome: ActionOutcome,
    /// What was done, or why not, in one or two sentences.
    pub detail: String,
    /// The saved evidence, or what the programs that ran printed.
    #[serde(default)]
    pub output: String,
    /// One for each GPU that a probe command named.
    #[serde(default)]
    pub probes: Vec<ProbeResult>,
}

named_enum! {
    pub enum ActionOutcome {
        /// It ran. Whether it helped is for a probe to say.
        Done = "done",
        /// Nothing was changed: it had expired, was not allowed, or a precondition did not hold.
        Refused = "refused",
        Failed = "failed",
        /// The agent stopped while it ran, and will not run it again.
        Interrupted = "interrupted",
    }
}
