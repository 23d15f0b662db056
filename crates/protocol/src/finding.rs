//! The words in which diagnosis states a conclusion.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::PciAddress;

/// One conclusion, drawn from a log, an error message or the state of a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// The Xid, SXid or CUDA error number.
    pub code: Option<u32>,
    /// The device, where the text names one.
    pub pci: Option<PciAddress>,
    pub class: Class,
    /// What happened.
    pub summary: String,
    /// The lines and readings that it rests on.
    #[serde(default)]
    pub evidence: Vec<String>,
    /// What could change the conclusion and was not looked at.
    #[serde(default)]
    pub not_checked: String,
    /// What to do about it.
    pub advice: String,
}

named_enum! {
    /// Whose fault it is.
    pub enum Class {
        Hardware = "hardware",
        Driver = "driver",
        Configuration = "configuration",
        Application = "application",
        Unknown = "unknown",
    }
}

named_enum! {
    /// How much it matters, in rising order.
    pub enum Severity {
        /// Worth recording. Nobody is alerted.
        Info = "info",
        /// Someone should look, and the GPU can still work.
        Warning = "warning",
        /// The GPU cannot be trusted with work.
        Critical = "critical",
    }
}

named_enum! {
    /// What happened.
    pub enum FindingKind {
        Xid = "xid",
        Sxid = "sxid",
        GpuLost = "gpu-lost",
        GpuMissing = "gpu-missing",
        GpuInitFailed = "gpu-init-failed",
        HostSilent = "host-silent",
        ProbeFailed = "probe-failed",
        WrongResult = "wrong-result",
        DriverHang = "driver-hang",
        DriverNotLoaded = "driver-not-loaded",
        DriverLibraryMismatch = "driver-library-mismatch",
        CudaUnknownError = "cuda-unknown-error",
        EccUncorrectable = "ecc-uncorrectable",
        RowRemapPending = "row-remap-pending",
        RowRemapFailed = "row-remap-failed",
        RecoveryRequired = "recovery-required",
        DriverError = "driver-error",
        PcieError = "pcie-error",
        NvlinkError = "nvlink-error",
        FabricNotReady = "fabric-not-ready",
        PowerCable = "power-cable",
        DriverTooOld = "driver-too-old",
        ArchUnsupported = "arch-unsupported",
        NoDevice = "no-device",
        DeviceBusy = "device-busy",
        ForkAfterInit = "fork-after-init",
        MpsUserWaiting = "mps-user-waiting",
        LatencyStall = "latency-stall",
        PcieDegraded = "pcie-degraded",
        Slowdown = "slowdown",
        Straggler = "straggler",
        InfinibandLink = "infiniband-link",
        DeviceFilesMissing = "device-files-missing",
        CdiStale = "cdi-stale",
        MpsError = "mps-error",
        OutOfMemory = "out-of-memory",
        MemoryFragmented = "memory-fragmented",
        ProgramFault = "program-fault",
        ContainerLostGpu = "container-lost-gpu",
        ContainerRuntimeMissing = "container-runtime-missing",
        K8sGpuUnschedulable = "k8s-gpu-unschedulable",
        Threshold = "threshold",
        IdleHolder = "idle-holder",
    }
}
