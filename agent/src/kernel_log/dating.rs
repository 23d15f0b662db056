//! Works out when a line was written that was already there when the agent began to read.

use std::time::Duration;

use chrono::{DateTime, Datelike, Utc};
use gpuward_protocol::{BootId, Boottime, Stamp};

/// Syslog's times are whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);
/// An earlier date comes from a clock that had not been set.
const FIRST_YEAR: i32 = 2001;

/// The time that a line gives for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    /// Since some boot, without the time asleep.
    Awake(Duration),
    Wall(DateTime<Utc>),
}

/// The moment at which this boot had been awake for so long, unless that is still to come.
///
/// All of the time asleep is taken to have come first, so a line from before a suspend is dated late.
pub(super) fn of_this_boot(awake: Duration, asleep: Duration, now: Stamp) -> Option<Stamp> {
    let age = now.boottime.elapsed().checked_sub(awake.checked_add(asleep)?)?;
    Some(Stamp { boot: now.boot, boottime: (awake + asleep).into(), wall: now.wall - age })
}

/// Dates a line of a file by its own time if that is believable, and otherwise as now.
/// The line is known to have been written after `since`.
pub(super) fn of_file_line(written: Written, since: Option<Stamp>, asleep: Duration, now: Stamp) -> Stamp {
    let claimed = match written {
        Written::Awake(awake) => of_this_boot(awake, asleep, now)
            .or_else(|| since.filter(|since| since.boot != now.boot).map(|since| earlier_boot(since.wall))),
        Written::Wall(wall) => at_wall(wall, now),
    };
    claimed.filter(|&claimed| since.is_none_or(|since| !is_before(claimed, since))).unwrap_or(now)
}

/// The wall clock may have been set between the two, so it counts only where the boot clock cannot.
fn is_before(one: Stamp, other: Stamp) -> bool {
    if one.boot == other.boot {
        one.boottime + ROUNDING < other.boottime
    } else {
        one.wall + ROUNDING < other.wall
    }
}

fn at_wall(wall: DateTime<Utc>, now: Stamp) -> Option<Stamp> {
    let age = (now.wall - wall).to_std().ok().filter(|_| wall.year() >= FIRST_YEAR)?;
    Some(match now.boottime.elapsed().checked_sub(age) {
        Some(boottime) => Stamp { boot: now.boot, boottime: boottime.into(), wall },
        None => earlier_boot(wall),
    })
}

fn earlier_boot(wall: DateTime<Utc>) -> Stamp {
    Stamp { boot: BootId::EARLIER, boottime: Boottime::default(), wall }
}
