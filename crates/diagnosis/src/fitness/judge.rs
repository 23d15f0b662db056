//! The judgement of each figure, in words.

use gpuward_protocol::ThrottleReason;
use gpuward_protocol::agent::{ProbeOutcome, ProbeResult};
use gpuward_protocol::api::{Figure, Judgement, Standing, TestVerdict};

use super::floor;
use super::norms::{Norm, Norms};
use super::trial::{Company, Trial, is_link};
use crate::compat::Line;
use crate::text::{capitalised, list};

/// How many multiprocessors a reason names.
const MOST_NAMED: usize = 8;

/// One judgement for each figure that was measured.
pub fn judge(trial: &Trial, past: &Norms, peers: &Norms) -> Vec<Judgement> {
    let judged = |&figure: &Figure| {
        let case = Case {
            trial,
            figure,
            value: trial.value(figure)?,
            past: past.get(trial, figure, Company::Past),
            peers: peers.get(trial, figure, Company::Peers),
            floor: floor::floor(trial, figure),
        };
        Some(case.judgement())
    };
    Figure::ALL.iter().filter_map(judged).collect()
}

pub fn verdict(result: &ProbeResult, judgements: &[Judgement]) -> TestVerdict {
    match result.outcome {
        ProbeOutcome::Fail => TestVerdict::Failed,
        ProbeOutcome::Pass if shortfall(judgements).is_some() => TestVerdict::Failed,
        ProbeOutcome::Pass => TestVerdict::Passed,
        _ => TestVerdict::NotTested,
    }
}

/// The figures that fail, in sentences, if any does.
pub fn shortfall(judgements: &[Judgement]) -> Option<String> {
    let failing = judgements.iter().filter(|judgement| judgement.standing.fails());
    let reasons: Vec<_> =
        failing.map(|judgement| format!("{}: {}", judgement.figure.label(), judgement.reason)).collect();
    (!reasons.is_empty()).then(|| reasons.join(" "))
}

struct Case<'a> {
    trial: &'a Trial<'a>,
    figure: Figure,
    value: u64,
    past: Option<Norm>,
    peers: Option<Norm>,
    floor: Option<u64>,
}

type Finding = (Standing, String);

impl Case<'_> {
    fn judgement(&self) -> Judgement {
        let against = |company, norm: Option<Norm>| self.against(company, &norm?);
        // Of equally bad findings the last is given, so the plainest come last.
        let findings = [
            self.narrow_link(),
            against(Company::Past, self.past),
            against(Company::Peers, self.peers),
            self.under_floor(),
            self.throttling(),
            self.wrong_data(),
        ];
        let worst = findings.into_iter().flatten().max_by_key(|(standing, _)| *standing);
        let (standing, reason) = worst.unwrap_or_else(|| self.nothing_amiss());
        Judgement {
            figure: self.figure,
            value: self.value,
            standing,
            reason,
            past: self.past.map(|norm| norm.baseline),
            peers: self.peers.map(|norm| norm.baseline),
            floor: self.floor,
        }
    }

    fn shown(&self) -> String {
        self.figure.show(self.value)
    }

    fn is_host_link(&self) -> bool {
        matches!(self.figure, Figure::HostToDevice | Figure::DeviceToHost)
    }

    fn was_throttled_by(&self, reason: ThrottleReason) -> bool {
        self.trial.deep.load.as_ref().is_some_and(|load| load.throttled_by.contains(&reason))
    }

    fn wrong_data(&self) -> Option<Finding> {
        let reason = if self.figure == Figure::Memory {
            let memory = self.trial.deep.memory.as_ref().filter(|memory| memory.errors > 0)?;
            let first =
                memory.bad_words.first().map(|word| format!(", the first at offset {:#x}", word.offset));
            format!("Words that came back wrong: {}{}.", memory.errors, first.unwrap_or_default())
        } else {
            let wrong = &self.trial.arithmetic(self.figure).filter(|unit| !unit.wrong.is_empty())?.wrong;
            let mut named: Vec<_> = wrong.iter().take(MOST_NAMED).map(u32::to_string).collect();
            named.extend((wrong.len() > MOST_NAMED).then(|| "others".to_owned()));
            let plural = if wrong.len() == 1 { "" } else { "s" };
            format!("Multiprocessor{plural} {} gave wrong answers.", list(&named))
        };
        Some((Standing::Wrong, reason))
    }

    /// A power cap under full load is normal. The hardware's own brakes are not.
    fn throttling(&self) -> Option<Finding> {
        let brakes = [
            (ThrottleReason::PowerBrake, Standing::Short, "The host's power brake"),
            (ThrottleReason::HardwareThermal, Standing::Short, "The card's protection against overheating"),
            (ThrottleReason::HardwareSlowdown, Standing::Short, "The card's hardware slowdown"),
            (ThrottleReason::SoftwareThermal, Standing::Low, "Heat"),
        ];
        let (_, standing, cause) = brakes
            .into_iter()
            .find(|brake| self.figure == Figure::Clock && self.was_throttled_by(brake.0))?;
        Some((standing, format!("{cause} held it to {} for most of the run.", self.shown())))
    }

    fn under_floor(&self) -> Option<Finding> {
        let floor = self.figure.show(self.floor.filter(|&floor| self.value < floor)?);
        let gap = format!("{} is under this model's floor of {floor}.", self.shown());
        Some(excused(gap, self.settings_excuse()))
    }

    /// Many a workstation gives a card fewer lanes than it could use, and a server may halve them. It does not quarter them.
    fn narrow_link(&self) -> Option<Finding> {
        let (lanes, most) = self.lanes().filter(|(lanes, most)| self.is_host_link() && lanes < most)?;
        let is_for_servers = self.trial.setting.model.as_deref().map(Line::of) == Some(Line::DataCentre);
        // Where it has a past or peers, they show what its slot gives.
        let is_alone = self.past.is_none() && self.peers.is_none();
        let standing =
            if is_alone && is_for_servers && lanes <= most / 4 { Standing::Short } else { Standing::Low };
        Some((standing, format!("{} over {lanes} of the card's {most} PCIe lanes.", self.shown())))
    }

    fn lanes(&self) -> Option<(u32, u32)> {
        self.trial.load(|load| load.pcie_width).zip(self.trial.setting.max_pcie_width)
    }

    fn against(&self, company: Company, norm: &Norm) -> Option<Finding> {
        let baseline = Some(norm.baseline).filter(|baseline| self.value < baseline.low_under)?;
        let whose = match company {
            Company::Past => format!("its {} earlier runs", baseline.count),
            Company::Peers => format!("{} cards of its model", baseline.count),
        };
        let percent = (self.value as f64 / baseline.median as f64 * 100.0).round();
        let median = self.figure.show(baseline.median);
        let gap = format!("{} is {percent}% of {median}, the median of {whose}.", self.shown());
        if self.value >= baseline.short_under || self.figure == Figure::Clock {
            return Some((Standing::Low, gap));
        }
        let peers_agree = self.peers.is_some_and(|peers| self.value >= peers.baseline.low_under);
        let excuse = match (self.figure, company) {
            (_, Company::Past) if peers_agree => {
                Some("its peers are no faster, so the cause is not the card")
            }
            (Figure::Peer, Company::Peers) if !floor::always_has_nvlink(self.trial) => {
                Some("cards of this model are wired to each other in different ways")
            }
            _ if self.is_host_link() => self.link_excuse(company, norm),
            _ => self.settings_excuse(),
        };
        Some(excused(gap, excuse))
    }

    /// A slow copy fails only where the link itself has trained lower than is usual.
    fn link_excuse(&self, company: Company, norm: &Norm) -> Option<&'static str> {
        let has_shrunk =
            self.trial.link_mb_per_s().zip(norm.link_mb_per_s).is_some_and(|(own, usual)| own < usual);
        if !has_shrunk {
            return Some("other devices may share its way to the host's memory");
        }
        let is_full_width = self.lanes().is_some_and(|(lanes, most)| lanes >= most);
        (company == Company::Peers && is_full_width).then_some("its slot has no more lanes to give")
    }

    fn settings_excuse(&self) -> Option<&'static str> {
        if is_link(self.figure) {
            None
        } else if self.was_throttled_by(ThrottleReason::ApplicationClocks) {
            Some("someone has set its clocks")
        } else {
            let limit = self.trial.load(|load| load.power_limit_watts);
            limit.is_none().then_some("its power limit cannot be read, as on a virtual GPU that others share")
        }
    }

    fn nothing_amiss(&self) -> Finding {
        let cleared = [
            self.floor.map(|_| "above the floor"),
            self.past.map(|_| "in line with its past"),
            self.peers.map(|_| "in line with its peers"),
        ];
        let cleared: Vec<_> = cleared.into_iter().flatten().map(str::to_owned).collect();
        let no_floor = if floor::is_known(self.trial) { "" } else { " This model has no floor." };
        match cleared.is_empty() {
            true => (Standing::Unjudged, format!("There are too few runs to compare it with.{no_floor}")),
            false => (Standing::Good, format!("{}.{no_floor}", capitalised(&list(&cleared)))),
        }
    }
}

fn excused(gap: String, excuse: Option<&str>) -> Finding {
    match excuse {
        Some(excuse) => (Standing::Low, format!("{gap} That is no failure: {excuse}.")),
        None => (Standing::Short, gap),
    }
}
