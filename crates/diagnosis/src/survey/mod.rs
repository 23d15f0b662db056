//! What is wrong around the GPUs of a host: the driver's files, MPS, containers and InfiniBand.
//!
//! What the survey could not read raises nothing, and a user's own mistake is never more than information.

mod containers;
mod driver;
mod infiniband;
mod mps;
mod rungs;
mod runtime;
#[cfg(test)]
mod tests;

use gpuward_protocol::agent::{Inventory, Process, Status};
use gpuward_protocol::{Class, Finding, FindingKind, Severity};

pub use self::containers::{Outlook, is_a_monitor, outlook};
pub(crate) use self::mps::subject as mps_subject;
pub(crate) use self::rungs::rung;
use crate::text::{abridged, excerpt};

/// How many things of a kind one sentence names.
const NAMED: usize = 4;

/// One thing that is wrong for as long as the survey shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Concern {
    pub finding: Finding,
    pub severity: Severity,
    pub title: String,
    /// What it is about. With the finding's kind, it names the same concern from one survey to the next.
    pub subject: String,
    pub affected: Vec<Process>,
}

/// Everything that is wrong, the gravest first. A healthy host has none.
pub fn concerns(inventory: &Inventory, status: &Status) -> Vec<Concern> {
    let Some(survey) = &status.survey else { return Vec::new() };
    let mut concerns = Vec::from_iter(driver::versions(&survey.driver));
    concerns.extend(driver::device_files(&survey.driver, status));
    concerns.extend(survey.mps.iter().flatten().flat_map(mps::concerns));
    concerns.extend(containers::concerns(survey, inventory, status));
    concerns.extend(runtime::missing(survey, inventory));
    // An upgrade that is half done also leaves the specs stale. That is one fault.
    if !driver::libraries_differ(&survey.driver) {
        concerns.extend(runtime::stale_specs(survey));
    }
    concerns.extend(infiniband::links(&survey.infiniband));
    concerns.sort_by_key(|concern| std::cmp::Reverse(concern.severity));
    concerns
}

/// The parts of a finding that differ from one concern to another.
struct Words {
    summary: String,
    evidence: Vec<String>,
    not_checked: &'static str,
    advice: &'static str,
}

impl Words {
    fn finding(self, kind: FindingKind, class: Class) -> Finding {
        let Self { summary, evidence, not_checked, advice } = self;
        let (not_checked, advice) = (not_checked.to_owned(), advice.to_owned());
        Finding { kind, code: None, pci: None, class, summary, evidence, not_checked, advice }
    }
}

/// Text from a host, made fit for a sentence.
fn quoted(text: &str) -> String {
    excerpt(text, 120)
}

/// "a, b, c, d and 3 more".
fn some_of(items: impl IntoIterator<Item = String>) -> String {
    abridged(items, NAMED)
}
