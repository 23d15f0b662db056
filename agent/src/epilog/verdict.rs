//! Which GPUs were the job's, and what is wrong with them.

use std::fmt;

use gpuward_protocol::RecoveryAction;
use gpuward_protocol::agent::{DriverState, Process, Reach, SlotStatus, limits};

use super::look::Sight;
use crate::supervisor::View;

/// As Slurm's variables give it. With none of them, every GPU is meant.
pub(super) struct Job {
    pub id: Option<String>,
    pub user: Option<String>,
    pub gpus: Option<String>,
}

pub(super) enum Note {
    /// Of the hardware or the driver. Only this drains a node.
    Fault(String),
    Leftover(String),
    Unchecked(String),
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(text) => write!(f, "fault: {text}"),
            Self::Leftover(text) => write!(f, "left over: {text}"),
            Self::Unchecked(text) => write!(f, "not checked: {text}"),
        }
    }
}

impl Job {
    pub fn is_answered(&self, view: &View) -> bool {
        self.slots(view).iter().flatten().all(|slot| slot.reach != Reach::NotAsked)
    }

    pub fn judge(&self, sight: &Sight) -> Vec<Note> {
        let driver = sight.view.driver();
        let detail = || driver.detail.clone().unwrap_or_else(|| driver.state.to_string());
        let expects_a_driver = self.gpus.is_some() || !sight.view.bus().is_empty();
        match driver.state {
            DriverState::Starting | DriverState::Ready => {}
            DriverState::NotLoaded | DriverState::VersionMismatch | DriverState::Hung if expects_a_driver => {
                return vec![Note::Fault(detail())];
            }
            _ => return vec![Note::Unchecked(detail())],
        }
        let notes = |slot: Result<SlotStatus, Note>| match slot {
            Ok(slot) => self.judge_slot(&slot, sight.hung.contains(&slot.pci)),
            Err(note) => vec![note],
        };
        self.slots(&sight.view).into_iter().flat_map(notes).collect()
    }

    /// Slurm numbers the driver's GPUs in the order of the bus. NVML's numbers would shift past a lost one.
    fn slots(&self, view: &View) -> Vec<Result<SlotStatus, Note>> {
        let is_unbound = |pci| view.bus().iter().any(|device| device.pci == pci && device.driver.is_none());
        let mut slots = view.status().slots;
        slots.retain(|slot| slot.reach != Reach::OtherDriver && !is_unbound(slot.pci));
        // Under MIG it numbers instances, which do not say whose they are.
        let is_partitioned = view.cards().iter().any(|card| card.mig_enabled == Some(true));
        let Some(list) = self.gpus.as_deref().filter(|_| !is_partitioned) else {
            return slots.into_iter().map(Ok).collect();
        };
        let Some(numbers) = numbers(list) else {
            return vec![Err(Note::Unchecked(format!("SLURM_JOB_GPUS is not a list of numbers: {list:?}.")))];
        };
        // A card that has not answered might be the one in MIG mode.
        let is_complete = view.driver().state == DriverState::Ready
            && slots.iter().all(|slot| slot.reach != Reach::NotAsked);
        let absent = |number| {
            let text = format!("The job had GPU {number}, and the driver has only {}.", slots.len());
            if is_complete { Note::Fault(text) } else { Note::Unchecked(text) }
        };
        numbers.into_iter().map(|number| slots.get(number).cloned().ok_or_else(|| absent(number))).collect()
    }

    fn judge_slot(&self, slot: &SlotStatus, is_hung: bool) -> Vec<Note> {
        let about = |text: &str| format!("GPU {} {text}.", slot.pci);
        let fault = |text: &str| Note::Fault(about(text));
        let mut notes = Vec::from_iter(match slot.reach {
            Reach::Answering | Reach::OtherDriver => None,
            Reach::Lost => Some(fault("has fallen off the bus")),
            Reach::Unlisted => Some(fault("is on the PCI bus, and the driver does not list it")),
            Reach::NotAsked if !is_hung => Some(Note::Unchecked(about("did not answer in time"))),
            Reach::NotAsked | Reach::Hung => Some(fault("hangs")),
            Reach::Failing | Reach::Unknown => {
                Some(Note::Unchecked(about("gave an error in place of its readings")))
            }
        });
        let errors = slot.ecc_uncorrected.filter(|&count| count > 0);
        let action = slot.recovery_action.filter(|&action| action != RecoveryAction::None);
        notes.extend(
            (slot.remap_failed == Some(true)).then(|| fault("has failed to remap a row of its memory")),
        );
        notes.extend((slot.remap_pending == Some(true)).then(|| fault("has a row remap pending")));
        notes.extend(errors.map(|count| fault(&format!("has {count} uncorrected memory error(s)"))));
        notes.extend(action.map(|action| fault(&format!("needs the recovery action {action}"))));
        for process in slot.processes.iter().flatten().filter(|process| self.left(process)) {
            // A process chooses its own name, which must not add a line to a log.
            let name = process.name.as_deref().unwrap_or("a process").escape_debug();
            notes.push(Note::Leftover(about(&format!("is still used by {name} (pid {})", process.pid))));
        }
        notes
    }

    /// One that is in the job's cgroup, or is its user's and has escaped from every job's.
    fn left(&self, process: &Process) -> bool {
        match &process.workload.slurm_job {
            Some(job) => self.id.as_ref() == Some(job),
            None => self.user.is_some() && process.user == self.user,
        }
    }
}

/// Such as `0,2` or `4-7`.
fn numbers(list: &str) -> Option<Vec<usize>> {
    let number =
        |text: &str| text.trim().parse().ok().filter(|&number: &usize| number < limits::SLOTS_PER_HOST);
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    Some(list.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
