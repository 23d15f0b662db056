//! Why a repair cannot start now. No SQL.

use gpuward_protocol::agent::Reach;
use gpuward_protocol::api::StepKind;
use gpuward_protocol::{Class, PciAddress, RepairKind, Service};

use super::arguments::named_process;
use super::plan::{Plan, Situation, gpu_name, uuid_in};

pub fn obstacle(plan: &Plan, situation: &Situation) -> Option<String> {
    of_incident(plan.repair, situation)
        .or_else(|| of_host(plan.repair, situation))
        .or_else(|| of_target(plan, situation))
        .or_else(|| of_scheduler(plan, situation))
}

/// A drain waits for no job, and closes the node whenever one is found.
fn of_scheduler(plan: &Plan, situation: &Situation) -> Option<String> {
    let needs_quiet = plan.has(StepKind::Release);
    let (scheduler, name) = (situation.unsought_in.filter(|_| needs_quiet)?, &situation.host.name);
    Some(format!(
        "gpuward has yet to read whether {name} is a node of {scheduler}, whose jobs it may be running. \
         See /api/v1/schedulers. If it is none, an administrator can clear its binding."
    ))
}

fn of_incident(repair: RepairKind, &Situation { host, ref case, .. }: &Situation) -> Option<String> {
    // A hold can outlast its incident.
    let case = case.as_ref().filter(|_| repair != RepairKind::ReturnToService)?;
    if case.resolution.is_some() {
        Some("The incident is resolved.".to_owned())
    } else if !case.is_diagnosed() {
        Some(
            "This incident shows no fault of the host. If it needs a repair, start one from its page."
                .to_owned(),
        )
    } else if case.verdict.class == Class::Application {
        Some("This is an application's fault, and no repair of the host would help.".to_owned())
    } else if repair.changes_host() && case.boot != host.boot() && case.verdict.recommended.is_none() {
        Some(format!("{} has rebooted since this fault was last seen.", host.name))
    } else {
        None
    }
}

fn of_host(repair: RepairKind, situation: &Situation) -> Option<String> {
    let (host, name) = (situation.host, &situation.host.name);
    let is_allowed = host.inventory.allowed_repairs.iter().any(|allowed| allowed == repair.as_str());
    if host.retired_at.is_some() {
        Some(format!("{name} is retired."))
    } else if situation.is_under_repair {
        Some(format!("A repair is already running on {name}."))
    } else if repair != RepairKind::Drain && !host.is_reporting(situation.now) {
        Some(format!("{name} is not reporting, so nothing can be run on it."))
    } else if repair.changes_host() && !is_allowed {
        Some(format!(
            "The agent on {name} does not allow this repair. Start it with --allow-repairs={repair} to allow it."
        ))
    } else {
        None
    }
}

fn of_target(plan: &Plan, situation: &Situation) -> Option<String> {
    let (host, name, arguments) = (situation.host, &situation.host.name, &plan.arguments);
    if let Some(pci) = arguments.pci.filter(|&pci| host.expected.iter().all(|gpu| gpu.pci != pci)) {
        return Some(format!("{name} has no GPU at {pci}."));
    }
    let is_out_of_reach = |&&pci: &&PciAddress| {
        let reach = host.status.slot(pci).map(|slot| slot.reach);
        uuid_in(host, pci).is_none()
            || matches!(reach, None | Some(Reach::Lost | Reach::Unlisted | Reach::OtherDriver))
    };
    let unreachable = plan.slots.iter().find(is_out_of_reach).map(|&pci| gpu_name(host, pci));
    let has_no_switch = host.status.survey.as_ref().is_some_and(|survey| !survey.has_nvswitch)
        && host.status.slots.iter().all(|slot| slot.fabric.is_none());
    let needs_gpu = plan.repair.is_tested_deeply()
        || matches!(plan.repair, RepairKind::ReloadUvm | RepairKind::SetComputeMode);
    Some(match plan.repair {
        RepairKind::Drain if situation.case.is_none() && arguments.reason.is_none() => {
            "Give a reason, which the hold will show.".to_owned()
        }
        RepairKind::ReturnToService if situation.holds.is_empty() => {
            format!("gpuward has no hold on {name}. To test it anyway, run test-gpus.")
        }
        RepairKind::StopProcess if arguments.pid.is_none() => {
            "Name the process, by its pid and start_ticks.".to_owned()
        }
        RepairKind::StopProcess if named_process(host, arguments).is_none() => {
            format!("No process with that pid and start time is on a GPU of {name}.")
        }
        RepairKind::RestartService if arguments.service.is_none() => {
            let names: Vec<_> = Service::ALL.iter().map(|service| service.as_str()).collect();
            format!("Name the service: one of {}.", names.join(", "))
        }
        RepairKind::RestartService if arguments.service == Some(Service::FabricManager) && has_no_switch => {
            format!("{name} has no NVSwitch, and so no use for Fabric Manager.")
        }
        _ if needs_gpu && plan.slots.is_empty() => {
            format!("There is no GPU on {name} on which to verify this repair.")
        }
        RepairKind::ResetGpu => format!("The driver cannot reach {}, so it cannot reset it.", unreachable?),
        RepairKind::SetComputeMode => {
            format!("The driver cannot reach {}, so it cannot set its mode.", unreachable?)
        }
        _ => return None,
    })
}
