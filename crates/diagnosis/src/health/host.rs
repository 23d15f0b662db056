//! Questions that several rules ask of a host.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use gpuward_protocol::agent::{Card, DriverState, Process, Reach, SlotStatus};
use gpuward_protocol::api::ProbeRecord;
use gpuward_protocol::{PciAddress, Timestamp};

use super::HostView;
use super::fault::is_health_check;
use crate::compat::Line;
use crate::text::list;

/// How long after a boot the driver may take to load.
const BOOT_GRACE: TimeDelta = TimeDelta::minutes(5);
/// How long after a boot or a resume NVLinks may take to train, and GPUs to join their fabric.
const LINK_GRACE: TimeDelta = TimeDelta::minutes(10);

impl HostView<'_> {
    pub(super) fn grace_ends(&self) -> Timestamp {
        self.booted_at + BOOT_GRACE
    }

    pub(super) fn links_trained_by(&self) -> Timestamp {
        self.last_resume.map_or(self.booted_at, |resume| resume.max(self.booted_at)) + LINK_GRACE
    }

    /// Whether it is a workstation that has slept, or is set up to. A host is frozen too fast to say goodbye.
    pub(super) fn may_sleep(&self) -> bool {
        let is_desktop =
            |card: &Card| card.model.as_deref().is_some_and(|model| Line::of(model) != Line::DataCentre);
        let survey = self.status.survey.as_ref();
        let is_a_node = survey
            .is_some_and(|survey| [survey.slurmd_running, survey.kubelet_running].contains(&Some(true)));
        let is_prepared = survey.is_some_and(|survey| survey.driver.survives_suspend == Some(true));
        self.inventory.cards.iter().any(is_desktop)
            && !is_a_node
            && (is_prepared || self.last_resume.is_some())
    }

    /// Whether the status is fresh and comes from a working NVML.
    pub(super) fn is_ready(&self) -> bool {
        self.silent_since.is_none() && self.status.driver.state == DriverState::Ready
    }

    /// The slot's readings, if its GPU is answering now.
    pub(super) fn answering(&self, pci: PciAddress) -> Option<&SlotStatus> {
        self.status.slot(pci).filter(|slot| self.is_ready() && slot.reach == Reach::Answering)
    }

    pub(super) fn expects(&self, pci: PciAddress) -> bool {
        self.expected.iter().any(|gpu| gpu.pci == pci)
    }

    pub(super) fn has_other_driver(&self, pci: PciAddress) -> bool {
        self.status.slot(pci).is_some_and(|slot| slot.reach == Reach::OtherDriver)
    }

    /// Every slot that NVIDIA's driver should serve, in order.
    pub(super) fn slots(&self) -> Vec<PciAddress> {
        let expected = self.expected.iter().map(|gpu| gpu.pci);
        let all: BTreeSet<_> = expected.chain(self.status.slots.iter().map(|slot| slot.pci)).collect();
        all.into_iter().filter(|&pci| !self.has_other_driver(pci)).collect()
    }

    /// Those of [`Self::slots`] whose GPU has worked at some time.
    pub(super) fn working_slots(&self) -> Vec<PciAddress> {
        let worked = |&pci: &PciAddress| self.index(pci).is_some() || self.answering(pci).is_some();
        self.slots().into_iter().filter(worked).collect()
    }

    pub(super) fn index(&self, pci: PciAddress) -> Option<u32> {
        let remembered = self.expected.iter().find(|gpu| gpu.pci == pci).and_then(|gpu| gpu.index);
        remembered.or_else(|| self.card(pci).map(|card| card.index))
    }

    pub(super) fn card(&self, pci: PciAddress) -> Option<&Card> {
        self.inventory.cards.iter().find(|card| card.pci == pci)
    }

    /// The other slots whose card is of the same model.
    pub(super) fn same_model(&self, pci: PciAddress) -> impl Iterator<Item = PciAddress> {
        let model = self.card(pci).and_then(|card| card.model.as_ref());
        let is_peer = move |card: &&Card| card.pci != pci && model.is_some() && card.model.as_ref() == model;
        self.inventory.cards.iter().filter(is_peer).map(|card| card.pci)
    }

    pub(super) fn probes_of_this_boot(&self) -> impl Iterator<Item = &ProbeRecord> {
        self.probes.iter().filter(|probe| probe.boot == self.boot && is_health_check(probe.result.level))
    }

    /// "GPU 3", "GPUs 0 and 1", "the GPU at 0000:3b:00" or "8 GPUs".
    pub(crate) fn name(&self, slots: &[PciAddress]) -> String {
        let indexes: Option<Vec<_>> = slots.iter().map(|&pci| Some(self.index(pci)?.to_string())).collect();
        match (slots, indexes) {
            ([], _) => "a GPU".to_owned(),
            ([_], Some(indexes)) => format!("GPU {}", list(&indexes)),
            ([pci], None) => format!("the GPU at {pci}"),
            (_, Some(indexes)) if indexes.len() <= 4 => format!("GPUs {}", list(&indexes)),
            _ => format!("{} GPUs", slots.len()),
        }
    }

    pub(crate) fn processes(&self, pci: PciAddress) -> &[Process] {
        self.status.slot(pci).and_then(|slot| slot.processes.as_deref()).unwrap_or_default()
    }
}
