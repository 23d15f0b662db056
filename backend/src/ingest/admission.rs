//! Whether a report is from its host's own agent, a replay, or a clone's. No SQL.
//!
//! A restart, a reboot and a cloned disk all show as a new run under a known credential. What tells a
//! clone is that its run overlaps the other. The run that started first keeps the host.

use chrono::TimeDelta;
use gpuward_protocol::agent::{Inventory, Report};
use gpuward_protocol::{Boottime, Timestamp};

use crate::hosts::Liveness;

/// The error that two times may have between them, where each is worked out from its own boot.
const SLACK: TimeDelta = TimeDelta::seconds(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// It is the next report of the accepted run.
    Continues,
    /// Its run is the accepted one from now on.
    TakesOver,
    Replayed,
    /// It may be a successor or a clone. The accepted run will soon report again or go silent.
    Undecided,
    Clone,
}

pub struct Applicant<'a> {
    pub report: &'a Report,
    pub booted_at: Timestamp,
    /// The last sequence that was accepted from its run, if another run has followed it.
    pub past_sequence: Option<i64>,
    /// Whether its run has been found to be a clone before.
    pub known_clone: bool,
}

pub struct Incumbent<'a> {
    pub liveness: &'a Liveness,
    pub inventory: &'a Inventory,
    pub may_be_alive: bool,
}

pub fn judge(applicant: &Applicant, incumbent: Option<&Incumbent>) -> Admission {
    let Some(incumbent) = incumbent else { return Admission::TakesOver };
    let (report, current) = (applicant.report, incumbent.liveness);
    let is_not_after = |accepted: i64| report.sequence <= accepted.unsigned_abs();
    let time = |boottime: Boottime| applicant.booted_at + boottime.elapsed();
    let started_at = time(report.run.started);

    if report.run.id == current.run_id && report.sent.boot == current.boot_id {
        if is_not_after(current.sequence) { Admission::Replayed } else { Admission::Continues }
    } else if applicant.past_sequence.is_some_and(is_not_after) {
        Admission::Replayed
    } else if applicant.known_clone && (incumbent.may_be_alive || report.sent.boot != current.boot_id) {
        // A second agent in the same boot is on the same machine, and may follow the first.
        Admission::Clone
    } else if !incumbent.may_be_alive {
        Admission::TakesOver
    } else if time(report.sent.boottime) < current.run_started_at() {
        // It was on its way when its agent was restarted.
        Admission::Replayed
    } else if started_at < current.run_started_at() {
        Admission::TakesOver
    } else if started_at + SLACK < current.last_sent_at() {
        Admission::Clone
    } else if is_same_machine(applicant, incumbent) {
        Admission::TakesOver
    } else {
        Admission::Undecided
    }
}

fn is_same_machine(applicant: &Applicant, incumbent: &Incumbent) -> bool {
    let Some(inventory) = &applicant.report.inventory else { return false };
    let uuids = |inventory: &Inventory| {
        inventory.cards.iter().filter_map(|card| card.uuid.clone()).collect::<Vec<_>>()
    };
    let shares_a_card = uuids(inventory).iter().any(|uuid| uuids(incumbent.inventory).contains(uuid));
    let same_boot = applicant.report.sent.boot == incumbent.liveness.boot_id;
    let booted_since = applicant.booted_at + SLACK > incumbent.liveness.last_sent_at();
    inventory.name == incumbent.inventory.name && (same_boot || booted_since || shares_a_card)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use chrono::DateTime;
    use gpuward_protocol::agent::Run;
    use gpuward_protocol::{BootId, Stamp};
    use uuid::Uuid;

    use super::*;

    fn at(seconds: u64) -> Timestamp {
        DateTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// A report, against run 1 of `node`, which booted at 0, started at 100 and sent number 7 at 1,000.
    struct Case {
        run: u128,
        sequence: u64,
        name: &'static str,
        booted: u64,
        started: u64,
        sent: u64,
        past_sequence: Option<i64>,
        known_clone: bool,
        incumbent_alive: bool,
    }

    const RESTART: Case = Case {
        run: 2,
        sequence: 1,
        name: "node",
        booted: 0,
        started: 1003,
        sent: 1004,
        past_sequence: None,
        known_clone: false,
        incumbent_alive: true,
    };

    #[track_caller]
    fn check(case: Case, expected: Admission) {
        let named = |name: &str| Inventory { name: name.to_owned(), ..Inventory::default() };
        let boot = |booted: u64| BootId(Uuid::from_u64_pair(1, booted));
        let since_boot = |seconds| Duration::from_secs(seconds - case.booted).into();
        let liveness = Liveness {
            run_id: Uuid::from_u128(1),
            run_started: 100_000_000,
            boot_id: boot(0),
            booted_at: at(0),
            superseded: Vec::new(),
            sequence: 7,
            stopped: false,
            last_sent: 1_000_000_000,
            // That report was slow, and arrived after its agent had been restarted.
            last_report_at: at(1009),
            turned_away_at: None,
        };
        let report = Report {
            sent: Stamp { boot: boot(case.booted), boottime: since_boot(case.sent), wall: at(case.sent) },
            run: Run { id: Uuid::from_u128(case.run), started: since_boot(case.started) },
            sequence: case.sequence,
            inventory: Some(named(case.name)),
            status: None,
            frames: Vec::new(),
            events: Vec::new(),
            stopping: false,
        };
        let Case { past_sequence, known_clone, .. } = case;
        let applicant = Applicant { report: &report, booted_at: at(case.booted), past_sequence, known_clone };
        let incumbent =
            Incumbent { liveness: &liveness, inventory: &named("node"), may_be_alive: case.incumbent_alive };
        assert_eq!(judge(&applicant, Some(&incumbent)), expected);
    }

    #[test]
    fn a_run_goes_on_only_forwards() {
        check(Case { run: 1, sequence: 8, started: 100, ..RESTART }, Admission::Continues);
        check(Case { run: 1, sequence: 7, started: 100, ..RESTART }, Admission::Replayed);
    }

    #[test]
    fn a_restart_or_a_reboot_takes_over_at_once() {
        check(RESTART, Admission::TakesOver);
        check(Case { booted: 1010, started: 1020, sent: 1021, ..RESTART }, Admission::TakesOver);
    }

    #[test]
    fn an_earlier_run_cannot_come_back_by_replay_or_delay() {
        let earlier = Case { started: 10, sent: 90, sequence: 5, past_sequence: Some(5), ..RESTART };
        check(Case { incumbent_alive: false, ..earlier }, Admission::Replayed);
        check(Case { sequence: 6, ..earlier }, Admission::Replayed);
    }

    #[test]
    fn what_may_be_a_clone_waits_until_the_original_reports_or_goes_silent() {
        for newcomer in [Case { name: "copy", ..RESTART }, Case { booted: 950, ..RESTART }] {
            check(Case { ..newcomer }, Admission::Undecided);
            check(Case { started: 990, ..newcomer }, Admission::Clone);
            check(Case { incumbent_alive: false, ..newcomer }, Admission::TakesOver);
        }
    }

    #[test]
    fn the_original_wins_its_host_back_from_a_clone() {
        check(Case { started: 50, sequence: 6, past_sequence: Some(5), ..RESTART }, Admission::TakesOver);
    }

    #[test]
    fn a_clone_does_not_step_in_when_the_original_goes_silent() {
        let clone = Case { known_clone: true, incumbent_alive: false, ..RESTART };
        check(Case { booted: 950, ..clone }, Admission::Clone);
        check(clone, Admission::TakesOver);
    }
}
