//! What the server knows of the host at rest.

use anyhow::{Context, Result, ensure};
use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, ComputeMode, DriverState, ProbeLevel, ProbeOutcome};

use crate::api::{Api, eventually};
use crate::smi::{Smi, is_value};

pub async fn reports(api: &Api, gpu: &Smi) -> Result<String> {
    eventually(async || {
        let host = api.host().await?.host;
        ensure!(host.driver.state == DriverState::Ready, "its driver is {:?}", host.driver);
        ensure!(!host.simulated, "the host is labelled as simulated");
        let metrics = api.gpu(gpu).await?.metrics.len();
        ensure!(metrics > 0, "the GPU has no sample");
        let log = host.kernel_log_error.unwrap_or_else(|| "the kernel log is readable".to_owned());
        Ok(format!("{metrics} metrics; {log}"))
    })
    .await
}

pub async fn agrees(api: &Api) -> Result<String> {
    let inventory = api.host().await?.inventory;
    let gpus = Smi::all().await?;
    ensure!(inventory.cards.len() == gpus.len(), "{} cards, against {}", inventory.cards.len(), gpus.len());
    ensure!(inventory.allowed_repairs.is_empty(), "it allows repairs: {:?}", inventory.allowed_repairs);

    let (mut compared, mut differences) = (0, Vec::new());
    for gpu in &gpus {
        let card = inventory.cards.iter().find(|card| card.uuid.as_ref() == Some(&gpu.uuid));
        let card = card.with_context(|| format!("{} is not listed", gpu.uuid))?;
        let slot: PciAddress = gpu.text("pci.bus_id").await?.parse()?;
        ensure!(card.pci == slot, "{} is at {}, against {slot}", gpu.uuid, card.pci);

        for (field, ours) in as_smi_prints(card, inventory.versions.driver.clone()) {
            // An old driver's nvidia-smi does not know every field.
            let Ok(theirs) = gpu.text(field).await else { continue };
            compared += 1;
            if ours.as_deref() != Some(theirs.as_str()).filter(|text| is_value(text)) {
                differences.push(format!("{field} is {ours:?}, against {theirs}"));
            }
        }
    }
    ensure!(differences.is_empty(), "{}", differences.join("; "));
    Ok(format!("the UUID, the slot and {compared} other values of {} GPU(s)", gpus.len()))
}

fn as_smi_prints(card: &Card, driver: Option<String>) -> [(&'static str, Option<String>); 13] {
    let switch = |on: Option<bool>| on.map(|on| if on { "Enabled" } else { "Disabled" }.to_owned());
    let mode = card.compute_mode.map(|mode| match mode {
        ComputeMode::Default => "Default",
        ComputeMode::Prohibited => "Prohibited",
        ComputeMode::ExclusiveProcess => "Exclusive_Process",
    });
    [
        ("driver_version", driver),
        ("index", Some(card.index.to_string())),
        ("name", card.model.clone()),
        ("serial", card.serial.clone()),
        ("vbios_version", card.vbios.clone()),
        ("memory.total", card.memory_mib.map(|mib| mib.to_string())),
        ("compute_cap", card.compute_capability.clone()),
        ("pcie.link.gen.max", card.max_pcie_generation.map(|generation| generation.to_string())),
        ("pcie.link.width.max", card.max_pcie_width.map(|lanes| lanes.to_string())),
        ("compute_mode", mode.map(str::to_owned)),
        ("persistence_mode", switch(card.persistence_mode)),
        ("ecc.mode.current", switch(card.ecc_enabled)),
        ("mig.mode.current", switch(card.mig_enabled)),
    ]
}

/// The agent keeps off a GPU that drives a display, or whose only context it could take.
pub async fn reason_not_to_probe(api: &Api, gpu: &Smi) -> Result<Option<&'static str>> {
    let processes = api.gpu(gpu).await?.status.and_then(|status| status.processes);
    Ok(if gpu.text("compute_mode").await? != "Default" {
        Some("the GPU is not in the default compute mode")
    } else if processes.is_some_and(|processes| !processes.is_empty()) {
        Some("the GPU has a process, such as a display server")
    } else {
        None
    })
}

pub async fn probe_passes(api: &Api, gpu: &Smi) -> Result<String> {
    let result = eventually(async || {
        let probe = api.gpu(gpu).await?.probe.filter(|probe| probe.result.level == ProbeLevel::Quick);
        Ok(probe.context("no quick probe has run")?.result)
    })
    .await?;
    ensure!(result.outcome == ProbeOutcome::Pass, "{}: {}", result.outcome, result.detail);
    Ok(format!("{} ({} ms)", result.detail, result.duration_ms))
}

/// nvidia-smi prints no path, so the witness here is the kernel.
pub async fn path_agrees(api: &Api, gpu: &Smi) -> Result<String> {
    let slot: PciAddress = gpu.text("pci.bus_id").await?.parse()?;
    let path = eventually(async || {
        let survey = api.host().await?.survey.context("there is no survey")?;
        survey.pcie_paths.into_iter().find(|path| path.pci == slot).context("the GPU has no path")
    })
    .await?;
    let device = std::fs::canonicalize(format!("/sys/bus/pci/devices/{slot}.0"))?;
    let ours = format!("{}/{slot}.0", path.bridges.join("/"));
    ensure!(!path.bridges.is_empty() && device.ends_with(&ours), "{ours}, against {}", device.display());
    Ok(format!("{ours}, NUMA node {:?}, processors {:?}", path.numa_node, path.cpus))
}
