//! Turning a host's stamps into true times, whatever its wall clock says.
//!
//! Each boot's beginning is worked out once from the server's clock and stored. A record's time is that
//! plus its time since boot, so records keep their order and spacing through outages and clock steps.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta};
use gpuward_protocol::{BootId, Boottime, Stamp, Timestamp};

/// A report can only be late, so one that puts the boot earlier than we had it is right.
const EARLIER_BY: TimeDelta = TimeDelta::seconds(1);
/// One that puts it later may only have been slow. It is believed where the host's wall clock bears it out.
const LATER_BY: TimeDelta = TimeDelta::seconds(5);
/// Or where no request could have been that slow, as after a virtual machine was paused.
const SURELY_LATER_BY: TimeDelta = TimeDelta::seconds(60);
const CORRECTIONS_KEPT: usize = 8;

/// When a boot began.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Boot {
    pub began_at: Timestamp,
    /// What was believed before, oldest first, each with when the last report that went by it was sent.
    pub superseded: Vec<(Timestamp, Boottime)>,
}

impl From<Timestamp> for Boot {
    fn from(began_at: Timestamp) -> Self {
        Self { began_at, superseded: Vec::new() }
    }
}

pub struct Timeline {
    sent: Stamp,
    received: Timestamp,
    boots: HashMap<BootId, Boot>,
}

impl Timeline {
    /// `boots` holds the stored beginnings of the boots that the report mentions. `last_sent` is when the
    /// last accepted report was sent, if that was in the same boot.
    pub fn new(
        sent: Stamp,
        received: Timestamp,
        mut boots: HashMap<BootId, Boot>,
        last_sent: Option<Boottime>,
    ) -> Self {
        let observed = received - sent.boottime.elapsed();
        let stored = boots.entry(sent.boot).or_insert(observed.into());
        let shift = observed - stored.began_at;
        let was_prompt = (sent.wall - received).abs() < LATER_BY / 2;
        if shift < -EARLIER_BY || shift > SURELY_LATER_BY || (shift > LATER_BY && was_prompt) {
            stored.superseded.extend(last_sent.map(|until| (stored.began_at, until)));
            stored.superseded.drain(..stored.superseded.len().saturating_sub(CORRECTIONS_KEPT));
            stored.began_at = observed;
        }
        Self { sent, received, boots }
    }

    pub fn received(&self) -> Timestamp {
        self.received
    }

    /// The boot in which the report was sent.
    pub fn boot(&self) -> &Boot {
        &self.boots[&self.sent.boot]
    }

    pub fn booted_at(&self) -> Timestamp {
        self.boot().began_at
    }

    /// A sample's only key is its time, so one that may be stored already must get the time that it got then.
    pub fn time_of_sample(&self, stamp: &Stamp) -> Timestamp {
        let superseded = self.boots.get(&stamp.boot).map_or(&[][..], |boot| &boot.superseded);
        let then = superseded.iter().find(|&&(_, until)| stamp.boottime <= until);
        let at = then.map(|&(began_at, _)| began_at + stamp.boottime.elapsed());
        at.filter(|at| (DateTime::UNIX_EPOCH..=self.received).contains(at))
            .unwrap_or_else(|| self.time_of(stamp))
    }

    pub fn time_of(&self, stamp: &Stamp) -> Timestamp {
        let at = match self.boots.get(&stamp.boot) {
            Some(boot) => (boot.began_at + stamp.boottime.elapsed()).min(self.received),
            // No report was ever sent in that boot, so all there is to go by is the wall clock's present error.
            None => {
                let corrected = self.received.checked_sub_signed(self.sent.wall - stamp.wall);
                corrected.unwrap_or(stamp.wall).min(self.booted_at())
            }
        };
        at.max(DateTime::UNIX_EPOCH)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use uuid::Uuid;

    use super::*;

    const BOOT: BootId = BootId(Uuid::from_u128(1));
    const DAY: i64 = 86_400;

    /// The host truly booted at second 0.
    fn at(seconds: i64) -> Timestamp {
        DateTime::UNIX_EPOCH + TimeDelta::days(20_000) + TimeDelta::seconds(seconds)
    }

    fn stamp(since_boot: u64, wall_error: i64) -> Stamp {
        Stamp {
            boot: BOOT,
            boottime: Duration::from_secs(since_boot).into(),
            wall: at(since_boot as i64 + wall_error),
        }
    }

    fn booted_at(stored: i64, sent: Stamp, received: i64) -> Timestamp {
        Timeline::new(sent, at(received), [(BOOT, at(stored).into())].into(), None).booted_at()
    }

    #[test]
    fn a_wrong_or_stepped_wall_clock_moves_nothing() {
        let timeline = Timeline::new(stamp(1000, DAY), at(1000), HashMap::new(), None);
        assert_eq!(timeline.time_of(&stamp(400, DAY)), at(400));
        assert_eq!(timeline.time_of(&stamp(500, -9 * DAY)), at(500));
    }

    #[test]
    fn a_slow_first_report_is_corrected_by_a_prompt_one() {
        assert_eq!(booted_at(20, stamp(1000, 0), 1000), at(0));
    }

    #[test]
    fn a_slow_report_does_not_move_the_boot() {
        assert_eq!(booted_at(0, stamp(1000, 0), 1020), at(0));
        assert_eq!(booted_at(0, stamp(1000, DAY), 1020), at(0));
    }

    #[test]
    fn a_boot_clock_that_stood_still_does() {
        assert_eq!(booted_at(0, stamp(1000, 20), 1020), at(20));
        assert_eq!(booted_at(0, stamp(1000, 0), 1600), at(600));
    }

    #[test]
    fn an_unknown_boot_goes_by_the_wall_clock_and_ends_before_this_one() {
        let timeline = Timeline::new(stamp(1000, DAY), at(1000), HashMap::new(), None);
        let earlier = |wall| Stamp { boot: BootId::EARLIER, wall, ..stamp(5, 0) };
        assert_eq!(timeline.time_of(&earlier(at(DAY - 300))), at(-300));
        assert_eq!(timeline.time_of(&earlier(at(5 * DAY))), at(0));
        assert_eq!(timeline.time_of(&earlier(Timestamp::MIN_UTC)), DateTime::UNIX_EPOCH);
    }

    #[test]
    fn nothing_happens_after_it_is_received() {
        let timeline = Timeline::new(stamp(1000, 0), at(1000), HashMap::new(), None);
        assert_eq!(timeline.time_of(&stamp(9000, 0)), at(1000));
    }
}
