//! Timing one GPU against one rule. Only time that was seen counts, towards firing and towards recovery.

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// How long a GPU must be seen not to match, so that a reading which hovers at the threshold is one incident.
pub const RECOVERY: TimeDelta = TimeDelta::minutes(5);
/// What came before a longer gap has no bearing on whether a rule fires after it.
const LONGEST_GAP: TimeDelta = TimeDelta::hours(1);
/// How old the reading in an incident may get.
const REQUOTE_AFTER: TimeDelta = TimeDelta::minutes(15);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    pub at: Timestamp,
    pub value: f64,
    pub matches: bool,
    /// Since when it is known to have been so. Only an idle GPU knows of a time before `at`.
    pub since: Timestamp,
}

/// One look at a GPU.
#[derive(Debug, Clone, Copy)]
pub struct Round {
    pub now: Timestamp,
    /// `None` if it is missing, stale or unsupported.
    pub reading: Option<Reading>,
    /// How far the looks before this one vouch for.
    pub known_until: Timestamp,
    /// Whether nobody looked for a while before it.
    pub follows_gap: bool,
}

/// It stays equal from round to round while nothing changes. It is stored, so fields are only ever added.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Streak {
    pub firing: bool,
    pub began_at: Timestamp,
    /// A recent reading that matched, in thousandths so that it is stored exactly.
    quoted: i64,
    pub quoted_at: Timestamp,
    /// Which side of the threshold is being timed.
    matches: bool,
    /// The seconds that were seen on that side before `since`.
    banked: i64,
    /// When the count last started or, if it is paused, stopped.
    since: Timestamp,
    paused: bool,
}

impl Streak {
    /// The streak after `round`, if there is one. It fires once it has matched for `patience`.
    pub fn follow(before: Option<Self>, round: Round, patience: TimeDelta) -> Option<Self> {
        let has_gap = round.follows_gap || round.reading.is_none();
        let known = before
            .map(|streak| if has_gap { streak.pause(round.known_until) } else { streak })
            .filter(|streak| streak.firing || !streak.paused || round.now - streak.since <= LONGEST_GAP);
        let Some(reading) = round.reading else { return known };
        if !reading.matches && !known.is_some_and(|streak| streak.firing) {
            return None;
        }
        let mut streak = known.map_or_else(|| Self::starting(reading), |streak| streak.resume(reading));
        let lasted = TimeDelta::seconds(streak.banked) + (reading.at - streak.since).max(TimeDelta::zero());
        if !reading.matches {
            return (lasted < RECOVERY).then_some(streak);
        }
        streak.firing |= lasted >= patience;
        if Some(streak) != before || (streak.firing && reading.at - streak.quoted_at >= REQUOTE_AFTER) {
            (streak.quoted, streak.quoted_at) = ((reading.value * 1000.0).round() as i64, reading.at);
        }
        Some(streak)
    }

    /// Whether it fires, and the newest look bore that out.
    pub fn is_current(&self) -> bool {
        self.firing && self.matches && !self.paused
    }

    pub fn reading(&self) -> f64 {
        self.quoted as f64 / 1000.0
    }

    fn starting(reading: Reading) -> Self {
        Self {
            firing: false,
            began_at: reading.since,
            quoted: 0,
            quoted_at: reading.at,
            matches: reading.matches,
            banked: 0,
            since: reading.at,
            paused: false,
        }
    }

    fn pause(self, at: Timestamp) -> Self {
        if self.paused {
            return self;
        }
        let at = at.max(self.since);
        Self { banked: self.banked + (at - self.since).num_seconds(), since: at, paused: true, ..self }
    }

    fn resume(self, reading: Reading) -> Self {
        if self.matches != reading.matches {
            Self { matches: reading.matches, banked: 0, since: reading.at, paused: false, ..self }
        } else if self.paused {
            Self { since: reading.at, paused: false, ..self }
        } else {
            self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One look a minute at a rule of 3 minutes: `+` matches, `-` does not, `?` is unread, and at `_` nobody looks.
    fn streaks(looks: &str) -> Vec<Option<Streak>> {
        let (mut streak, mut known_until) = (None, Timestamp::UNIX_EPOCH);
        let look = |(minute, sign)| {
            let now = Timestamp::UNIX_EPOCH + TimeDelta::minutes(minute);
            if sign != '_' {
                let reading = Reading { at: now, value: minute as f64, matches: sign == '+', since: now };
                let follows_gap = now - known_until > TimeDelta::minutes(1);
                let round =
                    Round { now, reading: (sign != '?').then_some(reading), known_until, follows_gap };
                (streak, known_until) = (Streak::follow(streak, round, TimeDelta::minutes(3)), now);
            }
            streak
        };
        (0..).zip(looks.chars()).map(look).collect()
    }

    #[track_caller]
    fn check(looks: &str, firing: &str) {
        let sign = |streak: Option<Streak>| if streak.is_some_and(|it| it.firing) { 'F' } else { '.' };
        assert_eq!(streaks(looks).into_iter().map(sign).collect::<String>(), firing, "{looks}");
    }

    #[test]
    fn it_fires_after_an_unbroken_run_and_ends_after_an_unbroken_recovery() {
        check("+++-+++-++++", "...........F");
        check("++++------", "...FFFFFF.");
        check("++++-----+------", "...FFFFFFFFFFFF.");
    }

    #[test]
    fn time_that_was_not_seen_counts_for_nothing_and_resets_nothing() {
        check("+????????+", "..........");
        check("+++?????++", ".........F");
        check("+++_____++", ".........F");
        check("++++????????---___----", "...FFFFFFFFFFFFFFFFFF.");
    }

    #[test]
    fn a_long_gap_forgets_a_run_but_never_an_incident() {
        let (gap, quiet) = ("?".repeat(70), ".".repeat(70));
        check(&format!("+++{gap}++++"), &format!("...{quiet}...F"));
        check(&format!("++++{gap}"), &format!("...{}", "F".repeat(71)));
    }

    #[test]
    fn a_steady_gpu_changes_only_to_fire_and_to_quote_a_newer_reading() {
        let mut states = streaks(&"+".repeat(30));
        states.dedup();
        let quoted: Vec<_> = states.iter().flatten().map(Streak::reading).collect();
        assert_eq!(quoted, [0.0, 3.0, 18.0]);
    }
}
