//! The words for each fault.

use gpuward_protocol::agent::DriverState;
use gpuward_protocol::{PciAddress, RecoveryAction, ThrottleReason};

use super::fault::Fault;
use super::signal::Signal;
use crate::catalogue;
use crate::text::list;

/// One line about `count` GPUs, called `gpus`. With a count of zero it is about the whole host.
pub fn headline(lead: &Signal, gpus: &str, count: usize) -> String {
    let is = if count > 1 { "are" } else { "is" };
    let has = if count > 1 { "have" } else { "has" };
    match lead.fault {
        Fault::Xid { code, fatal } if count > 1 => {
            format!("{gpus} {}", plural(catalogue::xid(code, fatal).predicate))
        }
        Fault::Xid { code, fatal } => format!("{gpus} {}", catalogue::xid(code, fatal).predicate),
        Fault::Sxid { code, fatal } => format!("an NVSwitch {}", catalogue::sxid(code, fatal).predicate),
        Fault::FallenOffBus => format!("{gpus} fell off the PCIe bus"),
        Fault::InitFailed => format!("the driver could not start {gpus}"),
        Fault::WrongResult => format!("{gpus} computed a wrong result"),
        Fault::CudaUnknown => "CUDA cannot start, though the GPUs look healthy".to_owned(),
        Fault::ProbeFailed { .. } if count == 0 => "CUDA cannot start".to_owned(),
        Fault::ProbeFailed { .. } => format!("{gpus} failed a CUDA probe"),
        Fault::Missing { once_listed: true } => format!("{gpus} {is} missing"),
        Fault::Missing { once_listed: false } => format!("the driver does not list {gpus}"),
        Fault::Unreadable => format!("{gpus} cannot be read"),
        Fault::Hang if count == 0 => "the NVIDIA driver has stopped answering".to_owned(),
        Fault::Hang => format!("{gpus} stopped answering"),
        Fault::DriverLoading => "the NVIDIA driver has not loaded yet".to_owned(),
        Fault::DriverDown { state, .. } => format!("the NVIDIA driver{}", driver_trouble(state)),
        Fault::RemapFailed => format!("{gpus} could not replace faulty memory"),
        Fault::RemapPending => format!("{gpus} {is} waiting for a reset to replace faulty memory"),
        Fault::EccErrors => format!("{gpus} had uncorrectable memory errors"),
        Fault::Recovery { action } => format!("the driver asks for {} to recover {gpus}", recovery(action)),
        Fault::Silent => "the host has stopped reporting".to_owned(),
        Fault::Asleep => "the workstation has stopped reporting, and may be asleep".to_owned(),
        Fault::Slowdown { reason } => format!("{gpus} {is} slowed down by {}", brake(reason)),
        Fault::PcieNarrow { .. } => format!("{gpus} {is} running on too few PCIe lanes"),
        Fault::PcieReplays => format!("{gpus} {has} many PCIe errors"),
        Fault::NvlinksDown { .. } => format!("{gpus} {has} NVLinks down"),
        Fault::NvlinkErrors => format!("{gpus} {has} many NVLink errors"),
        Fault::FabricNotReady => format!("{gpus} {has} not joined the NVSwitch fabric"),
        Fault::FabricManagerDown => "Fabric Manager is not running".to_owned(),
        Fault::Straggler { .. } => format!("{gpus} {is} holding a job back"),
        Fault::Suspect { .. } => format!("different users' programs keep faulting on {gpus}"),
        Fault::Concern { .. } | Fault::Job { .. } => lead.told.title.clone(),
    }
}

/// Makes one of the catalogue's predicates agree with several GPUs.
fn plural(predicate: &str) -> String {
    let (verb, rest) = predicate.split_once(' ').unwrap_or((predicate, ""));
    let verb = match verb {
        "is" => "are",
        "was" => "were",
        "has" => "have",
        other => other,
    };
    format!("{verb} {rest}").replace(" its ", " their ")
}

/// The evidence for the fault that leads a case.
pub fn account(lead: &Signal, slots: &[PciAddress]) -> String {
    let place = match slots {
        [] => String::new(),
        _ if slots.len() > 4 => format!(" on {} slots", slots.len()),
        _ => format!(" on {}", list(&slots.iter().map(ToString::to_string).collect::<Vec<_>>())),
    };
    let account = match lead.fault {
        Fault::Xid { code, .. } => format!("The driver reported Xid {code}{place}"),
        Fault::Sxid { code, .. } => format!("The NVSwitch driver reported SXid {code}"),
        Fault::FallenOffBus => format!("The driver logged that it can no longer reach the card{place}"),
        Fault::InitFailed => format!("The driver logged a failure to initialise the card{place}"),
        Fault::WrongResult => {
            format!("Every CUDA call of a probe succeeded{place}, but the data came back wrong")
        }
        Fault::CudaUnknown => {
            "NVML reports no fault, but a probe in a fresh process got CUDA error 999".to_owned()
        }
        Fault::ProbeFailed { .. } => format!("A probe in a fresh process failed{place}"),
        Fault::Missing { once_listed: true } => format!("A card that used to work cannot be found{place}"),
        Fault::Missing { once_listed: false } => format!("An NVIDIA card has never been usable{place}"),
        Fault::Unreadable => format!("NVML gives an error in place of its readings{place}"),
        Fault::Hang => format!("A call to NVML has not returned{place}"),
        Fault::DriverLoading => "The host has only just booted, and NVML cannot start".to_owned(),
        Fault::DriverDown { once_worked: true, .. } => {
            "This host's GPUs used to work, but NVML cannot start".to_owned()
        }
        Fault::DriverDown { .. } => "This host has an NVIDIA card, but NVML cannot start".to_owned(),
        Fault::RemapFailed => format!("NVML reports a failed row remap{place}"),
        Fault::RemapPending => format!("NVML reports a pending row remap{place}"),
        Fault::EccErrors => format!("NVML has counted uncorrected memory errors{place} since the last reset"),
        Fault::Recovery { action } => {
            format!("NVML gives {} as the recovery action{place}", recovery(action))
        }
        Fault::Silent | Fault::Asleep => format!(
            "Its last report came at {}, and the state of its GPUs is unknown",
            lead.first.naive_utc().format("%Y-%m-%d %H:%M:%S UTC")
        ),
        Fault::Slowdown { reason } => {
            format!("NVML shows {} holding the clocks down under load{place}", brake(reason))
        }
        Fault::PcieNarrow { .. } => format!("The PCIe link stays narrow under load{place}"),
        Fault::PcieReplays => format!("The PCIe link keeps resending packets under load{place}"),
        Fault::NvlinksDown { .. } => format!("NVML counts too few NVLinks{place}"),
        Fault::NvlinkErrors => format!("NVML counts NVLink errors under load{place}"),
        Fault::FabricNotReady => format!("NVML shows a GPU outside the fabric{place}, so CUDA cannot use it"),
        Fault::FabricManagerDown => {
            "The host has NVSwitches, which CUDA cannot use without Fabric Manager".to_owned()
        }
        Fault::Straggler { .. } => {
            format!("The clock stays well below those of the same model in the same job{place}")
        }
        Fault::Suspect { code } => format!(
            "Xid {code} is usually a program's own fault, but the hardware is suspected{place}, because within a \
             week these users had such faults there and on none of the host's other GPUs"
        ),
        Fault::Concern { .. } | Fault::Job { .. } => return lead.told.summary.clone(),
    };
    match &lead.detail {
        Some(detail) => format!("{account}: {}.", detail.trim_end_matches('.')),
        None => format!("{account}."),
    }
}

/// A fault as an item in a list of evidence.
pub fn sign(fault: Fault) -> String {
    match fault {
        Fault::Xid { code, .. } | Fault::Suspect { code } => return format!("Xid {code}"),
        Fault::Slowdown { reason } => return format!("a slowdown by {}", brake(reason)),
        Fault::Concern { what, .. } | Fault::Job { what, .. } => what.as_str(),
        Fault::Sxid { code, .. } => return format!("SXid {code}"),
        Fault::ProbeFailed { code: Some(code) } => return format!("a probe that got CUDA error {code}"),
        Fault::Recovery { action } => return format!("the driver's request for {}", recovery(action)),
        Fault::CudaUnknown => "a probe that got CUDA error 999",
        Fault::ProbeFailed { code: None } => "a failed probe",
        Fault::WrongResult => "a wrong result in a probe",
        Fault::FallenOffBus => "a kernel line about a GPU off the bus",
        Fault::InitFailed => "a GPU that the driver could not start",
        Fault::Missing { .. } => "a GPU that NVML cannot find",
        Fault::Unreadable => "errors from NVML",
        Fault::Hang => "a call to NVML that did not return",
        Fault::DriverLoading => "a driver that was slow to load",
        Fault::DriverDown { .. } => "a driver that does not start",
        Fault::RemapFailed => "a failed row remap",
        Fault::RemapPending => "a pending row remap",
        Fault::EccErrors => "a count of uncorrected memory errors",
        Fault::Silent | Fault::Asleep => "a silent host",
        Fault::PcieNarrow { .. } => "a narrow PCIe link",
        Fault::PcieReplays => "a high rate of PCIe replays",
        Fault::NvlinksDown { .. } => "NVLinks that are down",
        Fault::NvlinkErrors => "a high rate of NVLink errors",
        Fault::FabricNotReady => "a GPU outside the fabric",
        Fault::FabricManagerDown => "a stopped Fabric Manager",
        Fault::Straggler { .. } => "a clock well below the job's other GPUs",
    }
    .to_owned()
}

/// What is wrong with a driver, to follow "the NVIDIA driver".
pub fn driver_trouble(state: DriverState) -> &'static str {
    match state {
        DriverState::Ready => " is ready",
        DriverState::Starting => " has not been read yet",
        DriverState::Paused => " is not being read, because the agent is paused",
        DriverState::NoLibrary => "'s NVML library is not installed",
        DriverState::NotLoaded => " is not loaded",
        DriverState::VersionMismatch => "'s libraries do not match the loaded module",
        DriverState::NoPermission => " does not let the agent's user read it",
        DriverState::Hung => " has stopped answering",
        DriverState::Failed => " does not start",
        DriverState::Unknown => " is in a state that only a newer server knows",
    }
}

fn brake(reason: ThrottleReason) -> &'static str {
    match reason {
        ThrottleReason::PowerBrake => "the host's power brake",
        ThrottleReason::HardwareThermal | ThrottleReason::SoftwareThermal => "heat",
        _ => "the card's own protection",
    }
}

fn recovery(action: RecoveryAction) -> &'static str {
    match action {
        RecoveryAction::None => "nothing",
        RecoveryAction::Reset => "a reset",
        RecoveryAction::Reboot => "a reboot",
        RecoveryAction::DrainPeers => "an end to peer traffic",
        RecoveryAction::DrainAndReset => "a drain and a reset",
        RecoveryAction::RecoverImexDomain => "a restart of the IMEX domain",
    }
}
