//! The fixes that gpuward can run, and what they take.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

named_enum! {
    /// A fix that gpuward can run. Those that change a host come last, from the gentlest to the harshest.
    pub enum RepairKind {
        /// Takes a host out of service, and leaves it so.
        Drain = "drain",
        /// Tests a held host, and lifts gpuward's holds if it passes.
        ReturnToService = "return-to-service",
        /// Runs the `deep` probe under a hold of its own, which stays if a GPU fails.
        TestGpus = "test-gpus",
        RefreshCdi = "refresh-cdi",
        RestoreDeviceFiles = "restore-device-files",
        SetComputeMode = "set-compute-mode",
        ConfigureMps = "configure-mps",
        RestartService = "restart-service",
        StopProcess = "stop-process",
        ReloadUvm = "reload-uvm",
        ResetGpu = "reset-gpu",
        ReloadDriver = "reload-driver",
        Reboot = "reboot",
    }
}

impl RepairKind {
    /// Whether its proof is a `deep` probe of every GPU that it touches.
    pub const fn is_tested_deeply(self) -> bool {
        matches!(
            self,
            Self::ReturnToService | Self::TestGpus | Self::ResetGpu | Self::ReloadDriver | Self::Reboot
        )
    }

    /// What a button that starts it says.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Drain => "Drain the host",
            Self::ReturnToService => "Return to service",
            Self::TestGpus => "Test the GPUs",
            Self::RefreshCdi => "Refresh the CDI spec",
            Self::RestoreDeviceFiles => "Restore the device files",
            Self::SetComputeMode => "Set the compute mode",
            Self::ConfigureMps => "Configure MPS",
            Self::RestartService => "Restart a service",
            Self::StopProcess => "Stop the process",
            Self::ReloadUvm => "Reload the UVM module",
            Self::ResetGpu => "Reset the GPU",
            Self::ReloadDriver => "Reload the driver",
            Self::Reboot => "Reboot the host",
        }
    }

    /// Whether it changes anything on the host, whose own settings must then allow it.
    pub const fn changes_host(self) -> bool {
        !matches!(self, Self::Drain | Self::ReturnToService | Self::TestGpus)
    }
}

named_enum! {
    /// The only services that a repair can restart.
    pub enum Service {
        PersistenceDaemon = "persistence-daemon",
        FabricManager = "fabric-manager",
        Mps = "mps",
        DevicePlugin = "device-plugin",
    }
}

/// How a host's MPS daemon is to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MpsSettings {
    /// One server for all users, who then have no isolation from each other.
    pub multi_user: bool,
    /// The share of a GPU's threads for each client, which is not a limit for each user.
    pub thread_percentage: Option<u32>,
    /// The memory that each client may take on each GPU.
    pub memory_limit_mib: Option<u64>,
}
