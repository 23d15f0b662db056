//! One host's reports, a line each: decoded, checked, dated and diagnosed, as the server does.

use std::collections::HashMap;

use chrono::TimeDelta;
use gpuward_diagnosis::fitness::{self, Norms, Setting, Trial};
use gpuward_diagnosis::health::{self, Case, ExpectedGpu, HostView, Notes, Sighting};
use gpuward_diagnosis::{describe, exposition, sharing};
use gpuward_protocol::agent::limits::LIST_ITEMS;
use gpuward_protocol::agent::{Inventory, Observation, Report, Status};
use gpuward_protocol::api::ProbeRecord;
use gpuward_protocol::json::Screened;
use gpuward_protocol::{BootId, Boottime, HostId, RepairKind, Timestamp};

use crate::timeline::{Boot, Timeline};

/// Long enough for faults to expire between one report and the next.
const GAP: TimeDelta = TimeDelta::minutes(20);

pub fn run(input: &[u8]) {
    let mut host = Host::default();
    for (turn, line) in (0..4).zip(input.split(|&byte| byte == b'\n')) {
        if let Some(report) = decode(line) {
            let again = serde_json::from_str(&serde_json::to_string(&report).unwrap());
            assert_eq!(report, again.unwrap(), "what is stored does not read back");
            host.take(report, crate::NOW + GAP * turn);
        }
    }
}

fn decode(body: &[u8]) -> Option<Report> {
    let report: Report = serde_json::from_str(Screened::new(body, LIST_ITEMS).ok()?.text()).ok()?;
    report.check().ok().map(|()| report)
}

/// What the database keeps between reports.
#[derive(Default)]
struct Host {
    boots: HashMap<BootId, Boot>,
    last_sent: Option<Boottime>,
    inventory: Inventory,
    status: Status,
    expected: Vec<ExpectedGpu>,
    probes: Vec<ProbeRecord>,
    last_resume: Option<Timestamp>,
    open: Vec<Case>,
}

impl Host {
    fn take(&mut self, mut report: Report, now: Timestamp) {
        let timeline =
            Timeline::new(report.sent, now, self.boots.clone(), self.last_sent.replace(report.sent.boottime));
        self.boots.insert(report.sent.boot, timeline.boot().clone());
        let time_of = |stamp| {
            let at = timeline.time_of(stamp);
            assert!((Timestamp::UNIX_EPOCH..=now).contains(&at), "a record was dated {at}");
            at
        };
        if let Some(inventory) = report.inventory.take() {
            self.expect_cards_of(inventory);
        }
        let previous = report.status.take().map(|status| std::mem::replace(&mut self.status, status));
        let sightings: Vec<_> = (report.events.iter())
            .map(|event| Sighting {
                at: time_of(&event.at),
                boot: event.at.boot,
                observation: &event.observation,
            })
            .collect();
        sightings.iter().for_each(|sighting| self.note(sighting));
        for frame in &report.frames {
            let at = timeline.time_of_sample(&frame.at);
            assert!((Timestamp::UNIX_EPOCH..=now).contains(&at), "a sample was dated {at}");
            exposition::render(&exposition::Host {
                name: &self.inventory.name,
                simulated: false,
                driver_version: self.inventory.versions.driver.as_deref(),
                cards: &self.inventory.cards,
                status: Some(&self.status),
                samples: &frame.gpus,
            });
        }
        let open = std::mem::take(&mut self.open);
        let view = HostView {
            boot: report.sent.boot,
            booted_at: timeline.booted_at(),
            inventory: &self.inventory,
            status: &self.status,
            previous: previous.as_ref(),
            expected: &self.expected,
            probes: &self.probes,
            last_resume: self.last_resume,
            silent_since: report.stopping.then_some(now),
            program_faults: &[],
        };
        self.open = diagnose(&view, open, &sightings, now);
    }

    fn expect_cards_of(&mut self, inventory: Inventory) {
        for card in &inventory.cards {
            sharing::options(card, &inventory.versions);
            self.expected.retain(|gpu| gpu.pci != card.pci);
            self.expected.push(ExpectedGpu { pci: card.pci, index: Some(card.index) });
        }
        self.inventory = inventory;
    }

    fn note(&mut self, sighting: &Sighting) {
        describe(sighting.observation);
        match sighting.observation {
            Observation::Resumed { .. } => self.last_resume = self.last_resume.max(Some(sighting.at)),
            Observation::Probe(result) => {
                self.probes.push(ProbeRecord {
                    at: sighting.at,
                    boot: sighting.boot,
                    result: result.clone(),
                });
                self.judge_newest_probe();
            }
            _ => {}
        }
    }

    fn judge_newest_probe(&self) -> Option<()> {
        let result = &self.probes.last()?.result;
        let card = self.inventory.cards.iter().find(|card| Some(card.pci) == result.pci)?;
        let setting = Setting {
            model: card.model.clone(),
            simulated: false,
            slot: (HostId(1), card.pci),
            gpus_in_host: self.inventory.cards.len() as u32,
            max_pcie_width: card.max_pcie_width,
        };
        let trial = Trial::new(&setting, result)?;
        // A baseline takes several runs.
        let runs = self.probes.iter().filter_map(|probe| Trial::new(&setting, &probe.result)).cycle().take(8);
        let norms = Norms::of_past(&trial, runs);
        let judgements = fitness::judge(&trial, &norms, &norms);
        fitness::verdict(result, &judgements);
        fitness::shortfall(&judgements).map(drop)
    }
}

/// Gives the cases that stay open.
fn diagnose(host: &HostView, open: Vec<Case>, sightings: &[Sighting], now: Timestamp) -> Vec<Case> {
    health::limitations(host);
    health::checks(host, &health::ladder(host), now);
    health::next_look(host, now);
    let mut cases = health::assess(host, open, sightings, now);
    for case in &cases {
        assert!(case.evidence.iter().all(|&index| index < sightings.len()));
        let notes: Notes = serde_json::from_str(&serde_json::to_string(&case.notes).unwrap()).unwrap();
        assert_eq!(notes, case.notes, "what is stored does not read back");
    }
    cases.retain(|case| case.resolution.is_none());
    if let Some(case) = cases.first() {
        health::remnant(host, case, case.verdict.recommended.unwrap_or(RepairKind::Reboot), &[], now);
    }
    cases
}
