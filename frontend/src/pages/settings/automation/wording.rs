//! A policy in plain words.

use gpuward_protocol::api::{Policy, PolicyMode};
use gpuward_protocol::{FindingKind, RepairKind};

use crate::text::lists::show_labels;

/// The repairs that may run unasked, from the gentlest, each as it ends "up to…".
pub const LADDER: [(RepairKind, &str); 8] = [
    (RepairKind::Drain, "draining the host"),
    (RepairKind::RefreshCdi, "refreshing the CDI spec"),
    (RepairKind::RestoreDeviceFiles, "restoring the device files"),
    (RepairKind::RestartService, "restarting a service"),
    (RepairKind::ReloadUvm, "reloading the UVM module"),
    (RepairKind::ResetGpu, "resetting the GPU"),
    (RepairKind::ReloadDriver, "reloading the driver"),
    (RepairKind::Reboot, "rebooting the host"),
];

pub const fn mode(mode: PolicyMode) -> &'static str {
    match mode {
        PolicyMode::Observe => "only record it, and alert nobody",
        PolicyMode::Ask => "alert people, and wait for them",
        PolicyMode::Automatic => "alert people, and repair it unasked",
    }
}

pub fn sentence(policy: &Policy) -> String {
    let kinds: Vec<_> = policy.kinds.iter().map(|&it| kind(it)).collect();
    let mut text =
        format!("For {}", if kinds.is_empty() { "any fault".to_owned() } else { kinds.join(" or ") });
    if !policy.codes.is_empty() {
        text += &format!(" numbered {}", codes(policy).join(" or "));
    }
    text += &match show_labels(&policy.labels).as_str() {
        "" => " on any host: ".to_owned(),
        labels => format!(" on a host with {labels}: "),
    };
    text += mode(policy.mode);
    if policy.mode == PolicyMode::Automatic {
        if let Some((_, harshest)) = LADDER.iter().find(|rung| Some(rung.0) == policy.up_to) {
            text += &format!(", up to {harshest}");
        }
        text += if policy.evict_pods { ", evicting pods" } else { ", once its jobs have ended" };
    }
    text + "."
}

pub fn codes(policy: &Policy) -> Vec<String> {
    policy.codes.iter().map(u32::to_string).collect()
}

pub const fn kind(kind: FindingKind) -> &'static str {
    use FindingKind::*;
    match kind {
        Xid => "an Xid",
        Sxid => "an SXid",
        GpuLost => "a GPU off the bus",
        GpuMissing => "a missing GPU",
        GpuInitFailed => "a GPU that fails to start",
        HostSilent => "a silent host",
        ProbeFailed => "a failed probe",
        WrongResult => "a wrong result",
        DriverHang => "a hung driver",
        DriverNotLoaded => "a driver that is not loaded",
        DriverLibraryMismatch => "mismatched driver libraries",
        CudaUnknownError => "CUDA’s unknown error",
        EccUncorrectable => "an uncorrectable memory error",
        RowRemapPending => "a pending row remap",
        RowRemapFailed => "a failed row remap",
        RecoveryRequired => "a driver’s call for recovery",
        DriverError => "a driver error",
        PcieError => "a PCIe error",
        NvlinkError => "an NVLink error",
        FabricNotReady => "a fabric that is not ready",
        PowerCable => "a power cable fault",
        DriverTooOld => "a driver that is too old",
        ArchUnsupported => "an unsupported architecture",
        NoDevice => "a program that finds no GPU",
        DeviceBusy => "a busy device",
        ForkAfterInit => "a fork after CUDA started",
        MpsUserWaiting => "a user waiting for MPS",
        LatencyStall => "a stall",
        PcieDegraded => "a narrow PCIe link",
        Slowdown => "a slowed GPU",
        Straggler => "a straggler",
        InfinibandLink => "an InfiniBand fault",
        DeviceFilesMissing => "missing device files",
        CdiStale => "a stale CDI spec",
        MpsError => "an MPS error",
        OutOfMemory => "a full memory",
        MemoryFragmented => "fragmented memory",
        ProgramFault => "a program’s own fault",
        ContainerLostGpu => "a container that lost its GPU",
        ContainerRuntimeMissing => "a missing container runtime",
        K8sGpuUnschedulable => "GPUs that pods cannot get",
        Threshold => "a rule’s threshold",
        IdleHolder => "an idle holder",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_says_all_that_it_does_and_no_more() {
        let mut policy = Policy {
            name: "lost-gpus".to_owned(),
            kinds: vec![FindingKind::Xid],
            codes: vec![79, 119],
            labels: [("pool".to_owned(), "new".to_owned())].into(),
            mode: PolicyMode::Automatic,
            up_to: Some(RepairKind::Reboot),
            evict_pods: true,
        };
        assert_eq!(
            sentence(&policy),
            "For an Xid numbered 79 or 119 on a host with pool=new: \
             alert people, and repair it unasked, up to rebooting the host, evicting pods."
        );
        policy = Policy {
            kinds: Vec::new(),
            codes: Vec::new(),
            labels: [].into(),
            mode: PolicyMode::Ask,
            ..policy
        };
        assert_eq!(sentence(&policy), "For any fault on any host: alert people, and wait for them.");
    }
}
