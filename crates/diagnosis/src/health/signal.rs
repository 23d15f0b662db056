//! One fault in one place, as a case remembers it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use chrono::TimeDelta;
use gpuward_protocol::agent::Process;
use gpuward_protocol::{BootId, Finding, PciAddress, Timestamp};
use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::rank::Role;
use super::victims;
use crate::text::excerpt;

/// How much of a host's own words is kept.
const DETAIL_CHARS: usize = 240;
const TITLE_CHARS: usize = 140;
const PARAGRAPH_CHARS: usize = 700;
const EVIDENCE_LINES: usize = 4;
const PORTS: usize = 128;

/// Every sighting of one fault on one slot in one boot. It is stored, so fields are only ever added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub fault: Fault,
    /// `None` for the whole host.
    pub slot: Option<PciAddress>,
    pub boot: BootId,
    pub first: Timestamp,
    /// When the event last happened, or when the condition last set in.
    pub last: Timestamp,
    pub trusted: bool,
    /// The host's own words at the first sighting.
    pub detail: Option<String>,
    /// The processes that it hit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub affected: Vec<Process>,
    #[serde(default, skip_serializing_if = "Told::is_empty")]
    pub told: Told,
    /// The process that kept a watched job from its GPU, as the agent saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Process>,
    /// The InfiniBand ports that it has been seen on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<String>,
    /// When the condition went away, or the GPU was started afresh after the event.
    pub cleared: Option<Timestamp>,
    /// Whether the host was ever meant to have a GPU in this slot.
    pub expected: bool,
}

/// The words that a survey's concern or a job's report comes with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// What the concern is about, or whose the job is.
    pub subject: String,
    pub code: Option<u32>,
    pub pci: Option<PciAddress>,
    pub title: String,
    pub summary: String,
    pub not_checked: String,
    pub advice: String,
}

impl Told {
    pub fn new(subject: String, title: &str, finding: &Finding) -> Self {
        let mut summary = excerpt(&finding.summary, PARAGRAPH_CHARS);
        let quote = |line: &String| excerpt(line.trim_end_matches('.'), DETAIL_CHARS);
        let evidence: Vec<_> = finding.evidence.iter().take(EVIDENCE_LINES).map(quote).collect();
        if !evidence.is_empty() {
            summary += &format!(" Evidence: {}.", evidence.join("; "));
        }
        Self {
            subject,
            code: finding.code,
            pci: finding.pci,
            title: excerpt(title, TITLE_CHARS),
            summary,
            not_checked: excerpt(&finding.not_checked, PARAGRAPH_CHARS),
            advice: excerpt(&finding.advice, PARAGRAPH_CHARS),
        }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Signal {
    pub fn new(fault: Fault, slot: Option<PciAddress>, boot: BootId, at: Timestamp) -> Self {
        Self {
            fault,
            slot,
            boot,
            first: at,
            last: at,
            trusted: true,
            detail: None,
            affected: Vec::new(),
            told: Told::default(),
            holder: None,
            ports: BTreeSet::new(),
            cleared: None,
            expected: false,
        }
    }

    pub fn quoting(self, detail: Option<&str>) -> Self {
        Self {
            detail: detail.map(|text| excerpt(text, DETAIL_CHARS)).filter(|text| !text.is_empty()),
            ..self
        }
    }

    pub fn hitting(mut self, processes: impl IntoIterator<Item = Process>) -> Self {
        victims::add(&mut self.affected, processes);
        self
    }

    pub fn code(&self) -> Option<u32> {
        self.fault.code().or(self.told.code)
    }

    pub fn is_hearsay(&self) -> bool {
        self.fault.role() == Role::Hearsay
    }

    /// Whether it shows a card that no reset or reboot can cure.
    pub fn is_worn_out(&self) -> bool {
        self.fault == Fault::RemapFailed && self.cleared.is_none()
    }

    /// Whether it is the same fault in the same place, in whichever boot.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.fault, self.slot, &self.told.subject) == (other.fault, other.slot, &other.told.subject)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.repeats(other) && self.boot == other.boot
    }

    pub fn shares_slot(&self, other: &Self) -> bool {
        self.slot.is_some() && self.slot == other.slot
    }

    pub fn is_within(&self, gap: TimeDelta, other: &Self) -> bool {
        self.first - other.last <= gap && other.first - self.last <= gap
    }

    /// The greatest of a case's signals leads it. The order of arrival plays no part.
    pub fn weight(&self) -> impl Ord + use<> {
        (
            self.fault.precedence(),
            self.fault.severity(),
            Reverse((self.first, self.fault, self.slot, self.boot)),
        )
    }

    /// Takes in another sighting of the same thing, and says whether it was news.
    pub fn absorb(&mut self, other: Self) -> bool {
        let goes_on = self.fault.is_condition() && self.cleared.is_none();
        // These go on hurting whoever comes next.
        if !goes_on || matches!(self.fault.role(), Role::Degraded | Role::Surveyed) {
            victims::add(&mut self.affected, other.affected);
        }
        if self.fault.is_condition() || other.first < self.first {
            self.told = other.told;
        }
        self.ports.extend(other.ports.into_iter().take(PORTS.saturating_sub(self.ports.len())));
        if goes_on {
            return false;
        }
        if other.first < self.first {
            self.first = other.first;
            self.detail = other.detail.or(self.detail.take());
        } else {
            self.detail = self.detail.take().or(other.detail);
        }
        self.last = self.last.max(other.last);
        self.trusted |= other.trusted;
        self.cleared = self.cleared.filter(|&cleared| cleared > self.last);
        true
    }
}
