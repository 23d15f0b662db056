//! The range that a question is about, and the part of it that the ledger can answer for.

use std::ops::Range;

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
use gpuward_protocol::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::app::App;
use crate::error::{Error, Result};

pub const HOUR: TimeDelta = TimeDelta::hours(1);
pub const DAY: TimeDelta = TimeDelta::days(1);

const DEFAULT_MINUTES: u32 = 7 * 24 * 60;

pub fn floor(at: Timestamp, unit: TimeDelta) -> Timestamp {
    at.duration_trunc(unit).unwrap_or(at)
}

fn ceiling(at: Timestamp, unit: TimeDelta) -> Timestamp {
    at.duration_round_up(unit).unwrap_or(at)
}

/// How far back things are kept. Both are the start of a day.
#[derive(Clone, Copy)]
pub struct Horizon {
    /// Uses, and each job's hours.
    pub hours: Timestamp,
    /// Jobs, each job's days and the fleet's hours.
    pub days: Timestamp,
}

impl Horizon {
    pub fn at(app: &App, now: Timestamp) -> Self {
        Self { hours: floor(now - app.retention.samples, DAY), days: floor(now - app.retention.rollups, DAY) }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// `minutes` before `to` by default.
    from: Option<DateTime<Utc>>,
    /// Now by default.
    to: Option<DateTime<Utc>>,
    /// The range's length, in place of `from`; a week by default.
    #[param(minimum = 1)]
    minutes: Option<u32>,
}

/// Whole lines of the ledger.
pub struct Counted {
    pub range: Range<Timestamp>,
    /// The part of it that is whole days, or a day so far.
    pub days: Range<Timestamp>,
}

impl Period {
    /// It lies between 1970 and now.
    pub fn range(&self, now: Timestamp) -> Result<Range<Timestamp>> {
        if self.from.is_some() && self.minutes.is_some() {
            return Err(Error::invalid("Give `from` or `minutes`, and not both."));
        }
        let to = self.to.unwrap_or(now);
        let length = TimeDelta::minutes(self.minutes.unwrap_or(DEFAULT_MINUTES).into());
        let from = self.from.or(to.checked_sub_signed(length)).filter(|&from| from < to);
        let from = from.ok_or_else(|| Error::invalid("The range must end after it begins."))?;
        Ok(from.clamp(Timestamp::UNIX_EPOCH, now)..to.clamp(Timestamp::UNIX_EPOCH, now))
    }

    pub async fn counted(&self, app: &App) -> Result<Counted> {
        let now = app.clock.now();
        let asked = self.range(now)?;
        let closed_at: Option<Timestamp> =
            sqlx::query_scalar("SELECT closed_at FROM ledger").fetch_one(&app.readers).await?;
        Ok(Counted::of(asked, closed_at.unwrap_or(Timestamp::UNIX_EPOCH), Horizon::at(app, now)))
    }
}

impl Counted {
    fn of(asked: Range<Timestamp>, closed_at: Timestamp, horizon: Horizon) -> Self {
        let unit = |at| if at < horizon.hours { DAY } else { HOUR };
        let from = floor(asked.start, unit(asked.start)).max(horizon.days);
        let to = ceiling(asked.end, unit(asked.end)).min(closed_at).max(from);
        let first_day = ceiling(from, DAY).min(to);
        let days_end = if to == closed_at { to } else { floor(to, DAY).max(first_day) };
        Self { range: from..to, days: first_day..days_end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2026-03-{time}:00Z").parse().unwrap()
    }

    #[track_caller]
    fn check(asked: [&str; 2], range: [&str; 2], days: [&str; 2]) {
        let horizon = Horizon { hours: at("10T00:00"), days: at("02T00:00") };
        let counted = Counted::of(at(asked[0])..at(asked[1]), at("20T09:41"), horizon);
        assert_eq!([counted.range, counted.days], [range, days].map(|[from, to]| at(from)..at(to)));
    }

    #[test]
    fn a_range_is_widened_to_what_is_kept_and_cut_to_what_is_counted() {
        check(["13T09:43", "20T09:43"], ["13T09:00", "20T09:41"], ["14T00:00", "20T09:41"]);
        check(["20T08:43", "20T09:43"], ["20T08:00", "20T09:41"], ["20T09:41", "20T09:41"]);
        check(["05T06:30", "12T06:30"], ["05T00:00", "12T07:00"], ["05T00:00", "12T00:00"]);
        check(["01T06:30", "03T06:30"], ["02T00:00", "04T00:00"], ["02T00:00", "04T00:00"]);
        check(["12T01:00", "12T02:00"], ["12T01:00", "12T02:00"], ["12T02:00", "12T02:00"]);
    }
}
