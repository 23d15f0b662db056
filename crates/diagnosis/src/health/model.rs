//! What the health rules are given, and what they give back.

use gpuward_protocol::agent::{Inventory, Observation, Process, Status};
use gpuward_protocol::api::{ProbeRecord, Rung};
use gpuward_protocol::{BootId, Class, FindingKind, IncidentId, PciAddress, RepairKind, Severity, Timestamp};
use serde::{Deserialize, Serialize};

use super::caveats::DriverChecks;
use super::signal::Signal;

/// All that is known of a host now.
#[derive(Debug, Clone, Copy)]
pub struct HostView<'a> {
    pub boot: BootId,
    pub booted_at: Timestamp,
    pub inventory: &'a Inventory,
    pub status: &'a Status,
    /// The status before this report, if it is of the same boot. It still lists the processes that a fault ended.
    pub previous: Option<&'a Status>,
    /// The GPUs that it should have.
    pub expected: &'a [ExpectedGpu],
    /// The latest probe of each level and slot that was not skipped, those among the sightings included.
    pub probes: &'a [ProbeRecord],
    pub last_resume: Option<Timestamp>,
    /// When it last reported, if that is too long ago. The status is then stale.
    pub silent_since: Option<Timestamp>,
    /// The last week's application Xids that each touched one GPU, for the cards that are in its slots now.
    pub program_faults: &'a [ProgramFault],
}

/// An incident, open or resolved, in which programs faulted on one GPU alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgramFault {
    pub at: Timestamp,
    pub pci: PciAddress,
    /// Whose processes it hit.
    pub users: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExpectedGpu {
    pub pci: PciAddress,
    /// Its number in nvidia-smi when NVML last listed it. A card that was never listed has none.
    pub index: Option<u32>,
}

/// An event that the rules have not seen before, at its corrected time.
#[derive(Debug, Clone, Copy)]
pub struct Sighting<'a> {
    pub at: Timestamp,
    pub boot: BootId,
    pub observation: &'a Observation,
}

/// What diagnosis concludes about one cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub kind: FindingKind,
    pub code: Option<u32>,
    pub class: Class,
    pub severity: Severity,
    /// The slots that it touches, in order. A fault of the whole host lists them all, and one that
    /// leaves the GPUs sound lists none.
    pub slots: Vec<PciAddress>,
    /// One line, without the host's name.
    pub title: String,
    pub summary: String,
    pub not_checked: String,
    pub advice: String,
    /// The processes that it hit.
    pub affected: Vec<Process>,
    pub recommended: Option<RepairKind>,
    /// Whether the kernel, NVML or a probe vouches for it.
    pub trusted: bool,
}

/// An incident as the rules see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Case {
    /// `None` until it is stored.
    pub id: Option<IncidentId>,
    pub verdict: Verdict,
    /// The boot in which the fault was last seen.
    pub boot: BootId,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub ladder: Vec<Rung>,
    pub notes: Notes,
    /// A running repair decides the case's end, so the rules leave it open.
    pub repairing: bool,
    /// The sightings of this assessment that belong to it, by index.
    pub evidence: Vec<usize>,
    /// When to assess again even if nothing arrives.
    pub recheck_at: Option<Timestamp>,
    /// What shows that it is over.
    pub resolution: Option<String>,
}

impl Case {
    /// Whether the health rules opened it, and not an operator's rule or a reading of Kubernetes.
    pub fn is_diagnosed(&self) -> bool {
        !self.notes.signals.is_empty()
    }

    /// Whether it rests only on readings that `earlier` had too, and on no new event.
    pub fn only_repeats(&self, earlier: &Self) -> bool {
        let is_known = |signal: &Signal| earlier.notes.signals.iter().any(|known| known.is_same(signal));
        self.evidence.is_empty() && self.notes.signals.iter().all(is_known)
    }
}

/// What the rules remember of a case between assessments. It is stored, so fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Everything that showed the fault. The verdict is worked out from these alone.
    pub(super) signals: Vec<Signal>,
    /// Whether the host woke from sleep shortly before it began.
    pub(super) after_resume: bool,
    pub(super) driver_checks: DriverChecks,
}
