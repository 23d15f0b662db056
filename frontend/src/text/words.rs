//! What the API's names are called on screen.

use gpuward_protocol::agent::{ComputeMode, DriverState, ProbeOutcome, Reach};
use gpuward_protocol::api::{
    DeliveryState, EventKind, EventSource, Fit, GpuState, IncidentState, Layer, LayerOutcome, NoticeKind,
    Origin, RepairState, Role, SchedulerKind, Standing, StepState,
};
use gpuward_protocol::{Class, PciAddress, RecoveryAction, Service, Severity, ThrottleReason};

pub trait Words: Copy {
    fn words(self) -> &'static str;
}

macro_rules! words {
    ($($name:ident { $($variant:ident => $text:literal,)+ })+) => {$(
        impl Words for $name {
            fn words(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }
    )+};
}

words! {
    GpuState {
        Working => "Working",
        Free => "Free",
        Idle => "Claimed but idle",
        Degraded => "Degraded",
        OutOfService => "Out of service",
        Unknown => "Unknown",
    }
    Severity {
        Info => "Info",
        Warning => "Warning",
        Critical => "Critical",
    }
    Class {
        Hardware => "Hardware fault",
        Driver => "Driver fault",
        Configuration => "Configuration fault",
        Application => "Application fault",
        Unknown => "Cause unknown",
    }
    IncidentState {
        Open => "Open",
        Repairing => "Repairing",
        Resolved => "Resolved",
    }
    RepairState {
        Running => "Running",
        Succeeded => "Succeeded",
        Failed => "Failed",
        Cancelled => "Cancelled",
    }
    StepState {
        Pending => "To do",
        Running => "Running",
        Done => "Done",
        Failed => "Failed",
        Skipped => "Skipped",
    }
    Layer {
        Pci => "PCI",
        Module => "Module",
        DeviceFiles => "Device files",
        Nvml => "NVML",
        CudaInit => "CUDA init",
        Context => "Context",
        Allocation => "Allocate",
        Kernel => "Kernel",
        Mps => "MPS",
        ContainerRuntime => "Containers",
        Scheduler => "Scheduler",
    }
    Fit {
        Runs => "Runs it",
        RunsWithLimits => "With limits",
        NeedsCompatLibraries => "Needs compat libraries",
        CannotRun => "Cannot run it",
        Unknown => "Not known",
    }
    LayerOutcome {
        Pass => "passes",
        Fail => "fails",
        NotChecked => "not checked",
        Unused => "not in use",
    }
    EventKind {
        Xid => "Xid",
        Sxid => "SXid",
        Kernel => "Kernel",
        Boot => "Boot",
        Agent => "Agent",
        Resume => "Resume",
        Probe => "Probe",
        Action => "Action",
        Job => "Job",
        Loss => "Data lost",
    }
    EventSource {
        Kernel => "kernel log",
        Nvml => "NVML",
        KernelAndNvml => "kernel log and NVML",
        Probe => "probe",
        Agent => "agent",
        LogFile => "a log file, unverified",
        Userspace => "a program, unverified",
        User => "a user, unverified",
    }
    DriverState {
        Starting => "Not asked yet",
        Ready => "Ready",
        Paused => "Not being watched",
        NoLibrary => "No NVML library",
        NotLoaded => "Not loaded",
        VersionMismatch => "Library and module differ",
        NoPermission => "No permission",
        Hung => "Not answering",
        Failed => "Failing",
        Unknown => "Known only to a newer server",
    }
    Reach {
        Answering => "Answering",
        NotAsked => "On the PCI bus, with no NVML to ask",
        Unlisted => "On the PCI bus, but NVML does not list it",
        OtherDriver => "Owned by another driver",
        Lost => "Fallen off the bus",
        Hung => "Not answering",
        Failing => "Giving errors in place of readings",
        Unknown => "In a state known only to a newer server",
    }
    ProbeOutcome {
        Pass => "Passed",
        Fail => "Failed",
        Skipped => "Skipped",
        Unsupported => "Unsupported",
        Inconclusive => "Inconclusive",
    }
    ComputeMode {
        Default => "Default",
        Prohibited => "Prohibited",
        ExclusiveProcess => "One process at a time",
    }
    ThrottleReason {
        Idle => "there is no work to run",
        ApplicationClocks => "the application clocks are set lower",
        PowerCap => "it is at its power limit, which is normal under load",
        HardwareSlowdown => "the hardware has slowed itself down",
        SyncBoost => "it keeps pace with its sync boost group",
        SoftwareThermal => "the driver finds it too hot",
        HardwareThermal => "the hardware finds it too hot",
        PowerBrake => "the power supply has applied its brake",
        DisplayClocks => "the display clocks are set lower",
    }
    RecoveryAction {
        None => "None needed",
        Reset => "Reset the GPU",
        Reboot => "Reboot the host",
        DrainPeers => "Stop peer-to-peer traffic",
        DrainAndReset => "Drain, then reset the GPU",
        RecoverImexDomain => "Recover the IMEX domain",
    }
    Role {
        Viewer => "Viewer",
        Operator => "Operator",
        Administrator => "Administrator",
    }
    Service {
        PersistenceDaemon => "The persistence daemon",
        FabricManager => "Fabric Manager",
        Mps => "The MPS daemon",
        DevicePlugin => "The device plugin",
    }
    Origin {
        Person => "A person",
        Policy => "A policy",
        Rollout => "A rollout",
        Ladder => "A failed repair",
    }
    SchedulerKind {
        Slurm => "Slurm",
        Kubernetes => "Kubernetes",
    }
    Standing {
        Unjudged => "Not compared",
        Good => "Good",
        Low => "Low",
        Short => "Too slow",
        Wrong => "Wrong result",
    }
    DeliveryState {
        Pending => "Pending",
        Delivered => "Delivered",
        Abandoned => "Abandoned",
        Withdrawn => "Withdrawn",
    }
    NoticeKind {
        Opened => "opened",
        Escalated => "escalated",
        StillOpen => "still open",
        Resolved => "resolved",
        Digest => "digest",
        Test => "test",
        HoldPlaced => "hold placed",
        HoldReleased => "hold released",
        PersonNeeded => "a person is needed",
        HostNotBack => "the host is not back",
        PowerCycle => "power cycle",
        RolloutStopped => "rollout stopped",
        BreakerTripped => "breaker tripped",
    }
}

/// By its number in nvidia-smi, or by its slot where it never had one.
pub fn gpu_name(index: Option<i32>, pci: PciAddress) -> String {
    index.map_or_else(|| format!("GPU at {pci}"), |index| format!("GPU {index}"))
}

pub fn short_model(model: &str) -> &str {
    model.trim_start_matches("NVIDIA ")
}

/// Such as `Xid 79`.
pub fn fault_name(kind: EventKind, code: Option<i64>) -> String {
    match (kind, code) {
        (EventKind::Probe | EventKind::Job, Some(code)) => format!("CUDA error {code}"),
        (kind, Some(code)) => format!("{} {code}", kind.words()),
        (kind, None) => kind.words().to_owned(),
    }
}
