//! What is known about a job.

use gpuward_protocol::agent::{
    Card, DriverState, Inventory, ProbeResult, Process, SlotStatus, Status, Survey,
};
use gpuward_protocol::{Finding, PciAddress};

use super::Stalls;
use crate::text;

#[derive(Debug, Clone, Default)]
pub struct JobFacts {
    /// Whether it ended badly. The errors of a job that runs or succeeded were handled, and are not explained.
    pub failed: bool,
    /// What [`explain`](crate::explain) found in its output.
    pub errors: Vec<Finding>,
    pub user: Option<String>,
    /// Its processes, as they were last seen.
    pub processes: Vec<JobProcess>,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
    /// The CUDA version of its image, such as `13.0.1`.
    pub cuda_version: Option<String>,
    pub stalls: Option<Stalls>,
    /// The host just after the failure. `None` where it was not looked at.
    pub host: Option<HostFacts>,
    /// The probes that fresh processes ran just after the failure.
    pub probes: Vec<ProbeResult>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobProcess {
    pub pid: u32,
    pub parent: u32,
    pub name: Option<String>,
    /// Whether it was forked and has executed no program since.
    pub forked_without_exec: bool,
    pub maps_libcuda: bool,
    /// Whether it has /dev/nvidia-uvm open, which shows that CUDA was started and not just loaded.
    pub holds_uvm: bool,
}

#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    pub inventory: Inventory,
    pub status: Status,
    /// How long it has been suspended since it booted.
    pub asleep_seconds: u64,
}

impl JobFacts {
    /// The cards that the job could have used: all of them, unless its environment surely says otherwise.
    pub fn cards(&self) -> Vec<&Card> {
        let cards = self.host.as_ref().map_or(&[][..], |host| &host.inventory.cards);
        // CUDA numbers the fastest card first, so its numbers are NVML's only among cards of one model.
        let is_uniform = cards.windows(2).all(|pair| pair[0].model == pair[1].model);
        let find = |id: &str| {
            cards.iter().find(|card| match id.parse::<u32>() {
                Ok(index) => is_uniform && card.index == index,
                Err(_) => !id.is_empty() && card.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(id)),
            })
        };
        let named = |list: &String| list.split(',').map(str::trim).map(find).collect();
        self.visible_devices.as_ref().and_then(named).unwrap_or_else(|| cards.iter().collect())
    }

    /// Whether NVML shows that nothing at all is on a GPU.
    pub fn is_empty(&self, pci: PciAddress) -> bool {
        self.slot(pci).is_some_and(|slot| !slot.in_use && slot.processes.as_ref().is_some_and(Vec::is_empty))
    }

    pub fn used_cuda(&self) -> bool {
        self.processes.iter().any(|process| process.holds_uvm)
    }

    pub(super) fn nvml_answers(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.status.driver.state == DriverState::Ready)
    }

    pub(super) fn slot(&self, pci: PciAddress) -> Option<&SlotStatus> {
        self.host.as_ref()?.status.slot(pci)
    }

    pub(super) fn survey(&self) -> Option<&Survey> {
        self.host.as_ref()?.status.survey.as_ref()
    }

    /// The processes on a GPU that are no part of the job.
    pub(super) fn others_on(&self, pci: PciAddress) -> Vec<&Process> {
        let listed = self.slot(pci).and_then(|slot| slot.processes.as_ref()).into_iter().flatten();
        listed.filter(|other| self.processes.iter().all(|own| own.pid != other.pid)).collect()
    }
}

impl JobProcess {
    pub(super) fn title(&self) -> String {
        text::process_name(self.pid, self.name.as_deref(), None)
    }
}
