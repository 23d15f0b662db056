//! What is true on the host now, put together from the sampler, the PCI bus and the survey.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuward_diagnosis::catalogue;
use gpuward_protocol::agent::{
    Card, DriverState, DriverStatus, DriverVersions, InstanceSample, Reach, SlotSample, SlotStatus, Status,
    Survey, limits,
};
use gpuward_protocol::{Boottime, Metric, PciAddress, RecoveryAction, Sample};

use super::load::Load;
use super::{bounds, mps, usage};
use crate::probe::child::is_probe;
use crate::sampler::Reading;
use crate::system::PciDevice;
use crate::text::clip_in_place;

const FRESH_FOR: Duration = Duration::from_secs(10);
const QUIET_AFTER: Duration = Duration::from_secs(60);
/// NVML shows a probe's memory and utilisation for a moment after it has gone.
const PROBE_AFTERGLOW_ROUNDS: u64 = 3;

#[derive(Debug, Default)]
pub(crate) struct View {
    driver: DriverStatus,
    kernel_log_error: Option<String>,
    bus: Vec<PciDevice>,
    versions: DriverVersions,
    /// The last that NVML named, kept while it is down.
    cards: Vec<Card>,
    /// What NVML lists, while it is answering.
    listed: Option<BTreeMap<PciAddress, Listed>>,
    /// Each GPU's last answer, however old. It serves as evidence, and is never shown as current.
    last_samples: BTreeMap<PciAddress, (Boottime, Sample)>,
    /// When each GPU that is in use last ran any work. It outlasts a sampler.
    quiet_from: BTreeMap<PciAddress, Boottime>,
    rounds: u64,
    /// The GPUs whose use is put down to the agent's own probe, each until a round.
    probed: BTreeMap<PciAddress, u64>,
    /// The most NVLinks that each GPU has had active together. It outlasts a sampler.
    nvlinks_seen_active: BTreeMap<PciAddress, u32>,
    last_xids: BTreeMap<PciAddress, u32>,
    survey: Option<Survey>,
    /// Whether the first survey has come in or been given up on.
    is_surveyed: bool,
}

#[derive(Debug, Clone)]
struct Listed {
    status: SlotStatus,
    load: Load,
    instances: Vec<InstanceSample>,
    /// The last round in which it was not late.
    round: u64,
}

/// The part of a view whose change is worth a report at once.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outline {
    driver: DriverState,
    slots: BTreeMap<PciAddress, (Reach, bool)>,
}

impl Outline {
    /// The slots that have gone wrong or vanished since `before`.
    pub fn new_faults(&self, before: &Self) -> Vec<PciAddress> {
        let faulty = |slot: Option<&(Reach, bool)>| {
            matches!(slot, None | Some((Reach::Lost | Reach::Hung | Reach::Failing, _) | (_, true)))
        };
        let was_well = before.slots.iter().filter(|(_, slot)| **slot == (Reach::Answering, false));
        was_well.map(|(&pci, _)| pci).filter(|pci| faulty(self.slots.get(pci))).collect()
    }
}

impl View {
    pub fn new(bus: Vec<PciDevice>) -> Self {
        Self { bus, ..Self::default() }
    }

    pub fn driver(&self) -> &DriverStatus {
        &self.driver
    }

    pub fn has_answer(&self) -> bool {
        self.driver.state != DriverState::Starting
    }

    pub fn bus(&self) -> &[PciDevice] {
        &self.bus
    }

    pub fn versions(&self) -> &DriverVersions {
        &self.versions
    }

    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    pub fn card(&self, pci: PciAddress) -> Option<&Card> {
        self.cards.iter().find(|card| card.pci == pci)
    }

    /// How many rounds the samplers of this run have sent.
    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// The GPUs that NVML lists.
    pub fn listed(&self) -> impl Iterator<Item = &SlotStatus> {
        self.listed.iter().flat_map(BTreeMap::values).map(|listed| &listed.status)
    }

    pub fn last_sample(&self, pci: PciAddress) -> Option<&(Boottime, Sample)> {
        self.last_samples.get(&pci)
    }

    /// The samples of the listed GPUs that have answered in the last few seconds.
    pub fn fresh_samples(&self, now: Boottime) -> Vec<SlotSample> {
        let fresh = |(&pci, listed): (_, &Listed)| {
            let (_, sample) = self.last_sample(pci).filter(|&&(at, _)| now.since(at) < FRESH_FOR)?;
            Some(SlotSample { pci, values: sample.clone(), instances: listed.instances.clone() })
        };
        self.listed.iter().flatten().filter_map(fresh).collect()
    }

    /// Whether NVML has said what it has to say about a slot since a round.
    pub fn is_fresh(&self, pci: PciAddress, since: u64) -> bool {
        let slot_is_fresh =
            |listed: &BTreeMap<_, Listed>| listed.get(&pci).is_none_or(|slot| slot.round > since);
        self.rounds > since && self.listed.as_ref().is_some_and(slot_is_fresh)
    }

    pub fn survey(&self) -> Option<&Survey> {
        self.survey.as_ref()
    }

    pub fn is_surveyed(&self) -> bool {
        self.is_surveyed
    }

    pub fn set_survey(&mut self, survey: Option<Survey>) {
        (self.survey, self.is_surveyed) = (survey, true);
    }

    pub fn set_bus(&mut self, bus: Vec<PciDevice>) {
        self.bus = bus;
    }

    pub fn set_kernel_log_error(&mut self, error: Option<String>) {
        self.kernel_log_error = error;
    }

    pub fn set_inventory(&mut self, versions: DriverVersions, mut cards: Vec<Card>) {
        cards.truncate(limits::SLOTS_PER_HOST);
        for card in &mut cards {
            for text in [&mut card.uuid, &mut card.model, &mut card.serial, &mut card.vbios] {
                clip_in_place(text, limits::NAME_BYTES);
            }
        }
        (self.versions, self.cards) = (versions, cards);
    }

    /// NVML is not answering, so every reading is forgotten.
    pub fn set_down(&mut self, state: DriverState, detail: Option<String>) {
        self.driver = DriverStatus { state, detail };
        self.listed = None;
    }

    pub fn set_last_xid(&mut self, pci: PciAddress, code: u32) {
        let is_kept = match self.last_xids.contains_key(&pci) {
            // A fault is followed at once by Xids that only tell of its aftermath, and must not hide it.
            true => catalogue::xid(code, None).class.is_some(),
            // A file of lines can name any number of slots.
            false => self.last_xids.len() < limits::SLOTS_PER_HOST,
        };
        if is_kept {
            self.last_xids.insert(pci, code);
        }
    }

    pub fn forget_xids(&mut self) {
        self.last_xids.clear();
    }

    pub fn set_quiet_from(&mut self, pci: PciAddress, from: Boottime) {
        self.quiet_from.insert(pci, from);
    }

    pub fn begin_probe(&mut self, pci: PciAddress) {
        self.probed.insert(pci, u64::MAX);
    }

    pub fn end_probe(&mut self, pci: PciAddress) {
        self.probed.insert(pci, self.rounds + PROBE_AFTERGLOW_ROUNDS);
    }

    pub fn take_round(&mut self, readings: Vec<Reading>, now: Boottime) {
        self.rounds += 1;
        self.probed.retain(|_, until| *until >= self.rounds);
        let all_hang = !readings.is_empty() && readings.iter().all(|reading| reading.reach == Reach::Hung);
        let undecided = !readings.is_empty()
            && readings.iter().all(|reading| matches!(reading.reach, Reach::Hung | Reach::NotAsked));
        if all_hang {
            let detail = Some("NVML has stopped answering about every GPU.".to_owned());
            self.driver = DriverStatus { state: DriverState::Hung, detail };
        } else if !undecided {
            let detail = readings.is_empty().then(|| "The driver is loaded, and lists no GPU.".to_owned());
            self.driver = DriverStatus { state: DriverState::Ready, detail };
        }
        for reading in readings.iter().filter(|reading| reading.reach == Reach::Answering) {
            self.last_samples.insert(reading.pci, (now, reading.sample.clone()));
        }
        let mut before = self.listed.take().unwrap_or_default();
        let slot = |reading: Reading| (reading.pci, self.judge(before.remove(&reading.pci), reading, now));
        self.listed = Some(readings.into_iter().map(slot).collect());
    }

    fn judge(&mut self, before: Option<Listed>, reading: Reading, now: Boottime) -> Listed {
        let Reading { pci, reach, detail, sample, instances, mut processes, fabric } = reading;
        if reach == Reach::NotAsked {
            // A slow call is not news. The sampler calls it hung within seconds.
            let unknown = || Listed {
                status: SlotStatus::new(pci, reach),
                load: Load::default(),
                instances: Vec::new(),
                round: 0,
            };
            return before.unwrap_or_else(unknown);
        }
        let memory_mib = self.card(pci).and_then(|card| card.memory_mib);
        let mut in_use = usage::in_use(processes.as_deref().unwrap_or_default(), &sample, memory_mib);
        // In a container NVML shows a probe under another pid or none, so only the time gives it away.
        let has_named_job = processes
            .iter()
            .flatten()
            .any(|process| process.name.as_deref().is_some_and(|name| !usage::is_desktop(Some(name))));
        if self.probed.contains_key(&pci) && !has_named_job {
            processes.iter_mut().for_each(|list| list.retain(|process| process.name.is_some()));
            in_use = false;
        }
        let is_quiet = in_use && sample.get(Metric::Utilization) == Some(0);
        let quiet_from = self.quiet_from.remove(&pci).or(Some(now)).filter(|_| is_quiet);
        self.quiet_from.extend(quiet_from.map(|from| (pci, from)));
        let flag = |metric| sample.get(metric).map(|value| value != 0);
        let mut load = before.map(|before| before.load).unwrap_or_default();
        // A burn-in from the command line changes its clock by design, so that a sound card could seem to lag.
        let runs_a_job = in_use && !processes.iter().flatten().any(is_probe);
        let nvlinks_active = sample.get(Metric::NvlinksActive).and_then(|count| count.try_into().ok());
        let nvlinks_seen_active = self.nvlinks_seen_active.get(&pci).copied().max(nvlinks_active);
        self.nvlinks_seen_active.extend(nvlinks_seen_active.map(|count| (pci, count)));
        let status = SlotStatus {
            pci,
            reach,
            detail,
            processes,
            in_use,
            quiet_since: quiet_from.filter(|&from| now.since(from) >= QUIET_AFTER),
            remap_pending: flag(Metric::RemapPending),
            remap_failed: flag(Metric::RemapFailed),
            ecc_uncorrected: sample.get(Metric::EccUncorrected).and_then(|count| count.try_into().ok()),
            recovery_action: sample.get(Metric::RecoveryAction).and_then(RecoveryAction::from_code),
            under_load: load.take(&sample, runs_a_job, now),
            nvlinks_active,
            nvlinks_seen_active,
            fabric,
            last_xid: None,
        };
        Listed { status, load, instances, round: self.rounds }
    }

    pub fn slot(&self, pci: PciAddress) -> Option<SlotStatus> {
        if let Some(listed) = self.listed.as_ref().and_then(|listed| listed.get(&pci)) {
            return Some(listed.status.clone());
        }
        let driver = self.bus.iter().find(|device| device.pci == pci).map(|device| device.driver.as_deref());
        let (reach, detail) = match driver {
            Some(Some(other)) if other != "nvidia" => (Reach::OtherDriver, Some(other)),
            Some(_) if !self.lists_everything() => (Reach::NotAsked, None),
            Some(None) => (Reach::Unlisted, Some("No driver is bound to it.")),
            Some(Some(_)) => (Reach::Unlisted, None),
            // Where sysfs shows no GPU at all, as in some sandboxes, its silence says nothing of this one.
            None if self.bus.is_empty() && self.listed.is_none() => {
                self.card(pci).map(|_| (Reach::NotAsked, None))?
            }
            None => return None,
        };
        Some(SlotStatus { detail: detail.map(str::to_owned), ..SlotStatus::new(pci, reach) })
    }

    fn lists_everything(&self) -> bool {
        self.listed.is_some() && self.driver.state == DriverState::Ready
    }

    fn slots(&self) -> impl Iterator<Item = SlotStatus> {
        let on_bus = self.bus.iter().map(|device| device.pci);
        let known = self.listed().map(|slot| slot.pci).chain(self.cards.iter().map(|card| card.pci));
        let addresses: BTreeSet<_> = on_bus.chain(known).collect();
        addresses.into_iter().filter_map(|pci| self.slot(pci)).take(limits::SLOTS_PER_HOST)
    }

    pub(super) fn outline(&self) -> Outline {
        let wants_care = |slot: &SlotStatus| {
            let recovery = slot.recovery_action.is_some_and(|action| action != RecoveryAction::None);
            recovery || slot.remap_pending == Some(true) || slot.remap_failed == Some(true)
        };
        let slots = self.slots().map(|slot| (slot.pci, (slot.reach, wants_care(&slot)))).collect();
        Outline { driver: self.driver.state, slots }
    }

    /// The view as the server takes it, within its limits.
    pub fn status(&self) -> Status {
        let mut slots: Vec<_> = self.slots().collect();
        slots.iter_mut().for_each(|slot| slot.last_xid = self.last_xids.get(&slot.pci).copied());
        if let Some(survey) = &self.survey {
            mps::list_clients(&mut slots, survey);
        }
        let (driver, kernel_log_error) = (self.driver.clone(), self.kernel_log_error.clone());
        bounds::status(Status { driver, kernel_log_error, slots, survey: self.survey.clone() })
    }
}
