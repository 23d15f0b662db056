//! How far up from the PCI bus things work. What is stale or was not checked never passes.

use gpuward_protocol::agent::{DriverState, ProbeLevel, ProbeOutcome, ProbeResult, ProbeStage, Reach};
use gpuward_protocol::api::{Layer, LayerCheck, LayerOutcome, ProbeRecord, Rung};
use gpuward_protocol::{PciAddress, Timestamp};

use super::HostView;
use super::wording::driver_trouble;
use crate::survey;
use crate::text::{capitalised, excerpt};

type Check = (LayerOutcome, Option<String>);

const NOT_CHECKED: Check = (LayerOutcome::NotChecked, None);

/// Every layer, from the bottom up, for the whole host.
pub fn ladder(host: &HostView) -> Vec<Rung> {
    ladder_of(host, &host.slots(), None)
}

/// When each of these rungs that passes or fails was found to. A pass on every GPU is as old as the oldest.
pub fn checks(host: &HostView, rungs: &[Rung], last_report: Timestamp) -> Vec<LayerCheck> {
    let check = |&Rung { layer, outcome, .. }: &Rung| {
        let agreeing =
            || host.probes_of_this_boot().filter(move |probe| judge(&probe.result, layer).0 == outcome);
        let latest_on = |pci| {
            let here = agreeing()
                .filter(|probe| probe.result.level != ProbeLevel::Init && probe.result.pci == Some(pci));
            here.map(|probe| probe.at).max()
        };
        let at = match (layer, outcome) {
            (_, LayerOutcome::NotChecked | LayerOutcome::Unused) => None,
            (Layer::Context | Layer::Allocation | Layer::Kernel, LayerOutcome::Pass) => {
                host.slots().into_iter().filter_map(latest_on).min()
            }
            _ if is_probed(layer) => agreeing().map(|probe| probe.at).max(),
            _ => Some(last_report),
        };
        Some(LayerCheck { layer, at: at? })
    };
    rungs.iter().filter_map(check).collect()
}

fn is_probed(layer: Layer) -> bool {
    (Layer::CudaInit..=Layer::Kernel).contains(&layer)
}

/// The ladder of some slots. A probe that passed before `fault` says nothing about them now.
pub(super) fn ladder_of(host: &HostView, slots: &[PciAddress], fault: Option<Timestamp>) -> Vec<Rung> {
    let fresh_from = fault.max(host.last_resume);
    let probes: Vec<_> = host
        .probes_of_this_boot()
        .filter(|probe| probe.result.pci.is_none_or(|pci| slots.contains(&pci)))
        .filter(|probe| probe.result.outcome == ProbeOutcome::Fail || Some(probe.at) >= fresh_from)
        .collect();
    let mut broken_below = false;
    let rung = |&layer: &Layer| {
        let check = match layer {
            _ if host.silent_since.is_some() => NOT_CHECKED,
            Layer::Pci => pci(host, slots),
            Layer::Module => module(host),
            Layer::DeviceFiles | Layer::Mps | Layer::ContainerRuntime | Layer::Scheduler => {
                let rung = survey::rung(layer, host.inventory, host.status);
                (rung.outcome, rung.detail)
            }
            Layer::Nvml => nvml(host, slots),
            Layer::CudaInit => cuda_init(&probes),
            _ => on_each_gpu(layer, slots, &probes),
        };
        // An earlier probe's pass cannot stand on a layer that has failed since.
        let is_outdated = broken_below && is_probed(layer) && check.0 == LayerOutcome::Pass;
        let (outcome, detail) = if is_outdated { NOT_CHECKED } else { check };
        broken_below |= outcome == LayerOutcome::Fail;
        Rung { layer, outcome, detail }
    };
    Layer::ALL.iter().map(rung).collect()
}

fn pci(host: &HostView, slots: &[PciAddress]) -> Check {
    let is_gone = |&pci: &PciAddress| host.status.slot(pci).is_none_or(|slot| slot.reach == Reach::Lost);
    let gone: Vec<_> = slots.iter().copied().filter(is_gone).collect();
    let is_unread = host.status.driver.state.is_unread();
    match (slots.len(), gone.len()) {
        (0, _) | (_, 1..) if is_unread => NOT_CHECKED,
        (0, _) => fail("No NVIDIA GPU is on the bus"),
        (all, 0) => (LayerOutcome::Pass, Some(format!("{all} of {all} on the bus"))),
        _ => fail(&format!("{} cannot be reached", host.name(&gone))),
    }
}

fn module(host: &HostView) -> Check {
    match (host.status.driver.state, &host.inventory.versions.driver) {
        (DriverState::NotLoaded, _) => fail("The module is not loaded"),
        (DriverState::Ready | DriverState::VersionMismatch, version)
        | (DriverState::Hung, version @ Some(_)) => {
            (LayerOutcome::Pass, version.as_deref().map(|version| excerpt(version, 40)))
        }
        _ => NOT_CHECKED,
    }
}

fn nvml(host: &HostView, slots: &[PciAddress]) -> Check {
    let state = host.status.driver.state;
    let mute: Vec<_> = slots.iter().copied().filter(|&pci| host.answering(pci).is_none()).collect();
    match state {
        _ if state.is_unread() || state == DriverState::NotLoaded => NOT_CHECKED,
        DriverState::Ready if slots.is_empty() => NOT_CHECKED,
        DriverState::Ready if mute.is_empty() => (LayerOutcome::Pass, None),
        DriverState::Ready => fail(&format!("No answer from {}", host.name(&mute))),
        _ => fail(&format!("The driver{}", driver_trouble(state))),
    }
}

/// Every probe starts CUDA, so the latest one that got a clear answer decides.
fn cuda_init(probes: &[&ProbeRecord]) -> Check {
    let checks = probes.iter().map(|probe| (probe.at, judge(&probe.result, Layer::CudaInit)));
    let answered = checks.filter(|(_, check)| check.0 != LayerOutcome::NotChecked);
    answered.max_by_key(|(at, check)| (*at, check.0)).map_or(NOT_CHECKED, |(_, check)| check)
}

fn on_each_gpu(layer: Layer, slots: &[PciAddress], probes: &[&ProbeRecord]) -> Check {
    let latest_on = |&pci: &PciAddress| {
        let here = probes
            .iter()
            .filter(|probe| probe.result.level != ProbeLevel::Init && probe.result.pci == Some(pci));
        let checks = here.map(|probe| (probe.at, judge(&probe.result, layer)));
        checks.filter(|(_, check)| check.0 != LayerOutcome::NotChecked).max_by_key(|&(at, _)| at)
    };
    let checks: Vec<_> = slots.iter().filter_map(latest_on).map(|(_, check)| check).collect();
    if let Some(failure) = checks.iter().find(|check| check.0 == LayerOutcome::Fail) {
        return failure.clone();
    }
    match checks.iter().filter(|check| check.0 == LayerOutcome::Pass).count() {
        0 => NOT_CHECKED,
        passed if passed >= slots.len() => (LayerOutcome::Pass, None),
        passed => (LayerOutcome::NotChecked, Some(format!("Passed on {passed} of {} GPUs", slots.len()))),
    }
}

/// The layer at which a probe that did not pass stopped.
pub fn layer_of(result: &ProbeResult) -> Layer {
    match result.stage {
        Some(ProbeStage::Context) => Layer::Context,
        Some(ProbeStage::Allocate | ProbeStage::Copy) => Layer::Allocation,
        Some(ProbeStage::Kernel) => Layer::Kernel,
        None if result.wrong_result => Layer::Kernel,
        Some(ProbeStage::Library | ProbeStage::Init | ProbeStage::Device) | None => Layer::CudaInit,
    }
}

/// What one probe says about one layer.
fn judge(result: &ProbeResult, layer: Layer) -> Check {
    let failed_at = layer_of(result);
    match result.outcome {
        ProbeOutcome::Pass => (LayerOutcome::Pass, None),
        ProbeOutcome::Fail if layer < failed_at => (LayerOutcome::Pass, None),
        ProbeOutcome::Fail if layer == failed_at => (LayerOutcome::Fail, Some(excerpt(&result.detail, 160))),
        _ => NOT_CHECKED,
    }
}

fn fail(detail: &str) -> Check {
    (LayerOutcome::Fail, Some(capitalised(detail)))
}
