//! The repairs of a card or of the driver, and what must hold before they run.

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, ComputeMode, DriverFiles, Reach};

use super::undo::Undo;
use super::work::{Halt, Outcome, Work, failed, refuse};
use super::{holders, mps, verify};
use crate::supervisor::agent::Agent;
use crate::supervisor::view::View;
use crate::supervisor::{surveying, usage};
use crate::system::{Device, DeviceFile, Holder, Module, Step, Unsearched};

const NAMED_HOLDERS: usize = 8;

pub(super) async fn reload_uvm(work: &mut Work<'_>) -> Outcome {
    holders::clear(work, Device::Uvm, &[]).await?;
    reload(work, &[Module::Uvm]).await?;
    Ok("nvidia_uvm was unloaded and loaded again.".to_owned())
}

pub(super) async fn reload_driver(work: &mut Work<'_>) -> Outcome {
    let agent = work.agent;
    let version = loadable_version(&driver_files(agent).await)?;
    verify::look_afresh(agent, &[]).await;
    if let Some(jobs) = known_jobs(agent) {
        return refuse(format!("The driver is in use by {jobs}."));
    }
    let cards = agent.view().cards().to_vec();
    holders::clear(work, Device::Any, &cards).await?;
    let loaded = agent.system.modules();
    let wanted = |module: &Module| loaded.contains(module) || matches!(module, Module::Uvm | Module::Core);
    reload(work, &Module::ALL.into_iter().filter(wanted).collect::<Vec<_>>()).await?;
    Ok(format!("The driver was unloaded, and version {version} was loaded.{}", lost_partitions(&cards)))
}

/// A host must not be left with no driver, or with one that its libraries cannot use.
fn loadable_version(files: &DriverFiles) -> Result<String, Halt> {
    match (&files.installed_version, &files.library_version) {
        (None, _) => {
            refuse("No NVIDIA module is installed for this kernel, so none could be loaded afterwards.")
        }
        (Some(module), Some(library)) if module != library => refuse(format!(
            "The installed module is version {module} and the libraries are {library}. Finish the upgrade first."
        )),
        (Some(module), _) => Ok(module.clone()),
    }
}

async fn reload(work: &mut Work<'_>, modules: &[Module]) -> Result<(), Halt> {
    let loaded = work.agent.system.modules();
    for &module in modules.iter().filter(|module| loaded.contains(module)) {
        work.promise(Undo::Module(module))?;
        let not_unloaded = failed(format!("{} was not unloaded", module.name()));
        work.perform(Step::Unload(module)).await.map_err(not_unloaded)?;
    }
    for &module in modules.iter().rev() {
        let not_loaded = failed(format!("{} was unloaded, and did not load", module.name()));
        work.perform(Step::Load(module)).await.map_err(not_loaded)?;
        work.promises.withdraw(work.agent, |undo| *undo == Undo::Module(module));
    }
    Ok(())
}

pub(super) async fn reset_gpu(work: &mut Work<'_>, pci: PciAddress, uuid: &str) -> Outcome {
    let card = [vouched_card(work.agent, pci, uuid).await?];
    if let Some(jobs) = jobs_on(work.agent, pci) {
        return refuse(format!("The GPU is in use by {jobs}."));
    }
    holders::clear(work, Device::Gpu(pci), &card).await?;
    if work.agent.system.modules().contains(&Module::Drm) {
        work.promise(Undo::Module(Module::Drm))?;
        // It holds every card when it drives the console. The kernel keeps it while a display uses it, and the
        // reset may work all the same.
        work.is_preparing = true;
        let _ = work.perform(Step::Unload(Module::Drm)).await;
        work.is_preparing = false;
    }
    work.perform(Step::ResetGpu { uuid }).await.map_err(failed("The GPU was not reset"))?;
    Ok(format!("The GPU was reset.{}", lost_partitions(&card)))
}

fn lost_partitions(cards: &[Card]) -> &'static str {
    let had_some = cards.iter().any(|card| !card.mig_instances.is_empty());
    if had_some { " MIG instances do not outlast this, and the agent does not make them again." } else { "" }
}

pub(super) async fn set_compute_mode(
    work: &mut Work<'_>,
    pci: PciAddress,
    uuid: &str,
    mode: ComputeMode,
) -> Outcome {
    vouched_card(work.agent, pci, uuid).await?;
    // A stricter mode would shut out the next process of a running job.
    if let Some(jobs) = jobs_on(work.agent, pci).filter(|_| mode != ComputeMode::Default) {
        return refuse(format!("The GPU is in use by {jobs}."));
    }
    // The next sampler reads the card's settings at once.
    work.stop_sampler().await?;
    work.perform(Step::SetComputeMode { uuid, mode })
        .await
        .map_err(failed("The compute mode was not set"))?;
    Ok(format!("The compute mode is {mode}, until the host reboots."))
}

pub(super) async fn restore_device_files(work: &mut Work<'_>) -> Outcome {
    let mut files = driver_files(work.agent).await;
    let mut done = Vec::new();
    if files.loaded_version.is_some() && files.uvm_loaded == Some(false) {
        work.perform(Step::Load(Module::Uvm)).await.map_err(failed("nvidia_uvm did not load"))?;
        done.push("nvidia_uvm was loaded.".to_owned());
        files = driver_files(work.agent).await;
    }
    let Some(missing) = files.missing_device_files else {
        return refuse(
            "The agent cannot tell which files are missing: no driver is loaded, or /dev is not the host's.",
        );
    };
    for (path, file) in missing.iter().filter_map(|path| Some((path, DeviceFile::at(path)?))) {
        work.perform(Step::MakeDeviceFile(file)).await.map_err(failed(format!("{path} was not made")))?;
        done.push(format!("{path} was made."));
    }
    if done.is_empty() {
        return Ok("No device file was missing.".to_owned());
    }
    // NVML lists only the cards that it could open when it started. One that is stuck is reported as such.
    let _ = work.stop_sampler().await;
    Ok(done.join(" "))
}

pub(super) async fn refresh_cdi(work: &mut Work<'_>) -> Outcome {
    let specs = work.perform(Step::RefreshCdi).await.map_err(failed("The CDI spec was not refreshed"))?;
    Ok(format!(
        "The CDI spec was written to {specs}. A running container keeps the devices that it started with."
    ))
}

async fn driver_files(agent: &Agent) -> DriverFiles {
    surveying::afresh(agent).await.unwrap_or_default().driver
}

/// Only a UUID that NVML itself gave ever reaches a command line.
async fn vouched_card(agent: &Agent, pci: PciAddress, uuid: &str) -> Result<Card, Halt> {
    verify::look_afresh(agent, &[pci]).await;
    let card = agent.view().card(pci).filter(|card| card.uuid.as_deref() == Some(uuid)).cloned();
    card.ok_or_else(|| Halt::Refused(format!("The card at {pci} is not {uuid}, as far as NVML has said.")))
}

/// What is using a GPU, in words. A server of the host's MPS daemon is no job while it has no client.
fn jobs_on(agent: &Agent, pci: PciAddress) -> Option<String> {
    let view = agent.view();
    verify::jobs_on(&view, pci).filter(|_| !has_only_idle_mps(&view, pci))
}

fn has_only_idle_mps(view: &View, pci: PciAddress) -> bool {
    let daemons = || view.survey().into_iter().flat_map(|survey| survey.mps.iter().flatten());
    let is_idle_mps =
        |pid| daemons().any(|daemon| mps::is_idle_and_the_hosts(daemon) && mps::runs_as(daemon, pid));
    let mut processes = view.slot(pci).and_then(|slot| slot.processes).unwrap_or_default();
    processes.retain(|process| !usage::is_desktop(process.name.as_deref()));
    !processes.is_empty() && processes.iter().all(|process| is_idle_mps(process.pid))
}

fn known_jobs(agent: &Agent) -> Option<String> {
    let slots = agent.view().status().slots;
    let on_slot = |pci| Some(format!("{} on {pci}", jobs_on(agent, pci)?));
    let known: Vec<_> = slots.iter().filter_map(|slot| on_slot(slot.pci)).collect();
    (!known.is_empty()).then(|| known.join("; "))
}

/// The work that a reboot would end, in words, if there is any.
pub(super) async fn running_jobs(agent: &Agent) -> Result<Option<String>, Unsearched> {
    verify::look_afresh(agent, &[]).await;
    if let Some(jobs) = known_jobs(agent) {
        return Ok(Some(jobs));
    }
    // Where NVML cannot say, /proc can: every CUDA process holds unified memory open.
    let slots = agent.view().status().slots;
    let is_there = |reach| matches!(reach, Reach::Answering | Reach::NotAsked | Reach::Hung | Reach::Failing);
    if slots.iter().any(|slot| is_there(slot.reach) && slot.processes.is_none()) {
        let mut holders = agent.system.holders(Device::Uvm).await?;
        holders.retain(|holder| usage::is_job(holder.name.as_deref()) && !agent.launcher.owns(holder.pid));
        return Ok(name(holders));
    }
    Ok(None)
}

pub(super) fn name(holders: Vec<Holder>) -> Option<String> {
    let names = holders.iter().take(NAMED_HOLDERS).map(Holder::to_string).collect::<Vec<_>>().join(", ");
    match holders.len() {
        0 => None,
        1..=NAMED_HOLDERS => Some(names),
        count => Some(format!("{names} and {} more", count - NAMED_HOLDERS)),
    }
}
