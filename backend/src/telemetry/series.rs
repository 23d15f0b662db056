//! One metric of one card over time, from wherever its samples are by now.

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, TimeDelta, Utc};
use gpuward_protocol::api::Series;
use gpuward_protocol::{Metric, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::points::{self, Summaries};
use super::stays::{self, Stay};
use super::{HOUR, Millis, hour_of, remote, timestamp};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::gpus;
use crate::http::{Path, Query, Routes};

const DEFAULT_POINTS: i64 = 1000;
const MOST_POINTS: i64 = 10_000;

pub fn routes(routes: &mut Routes) {
    super::peers::routes(routes);
    routes.add(Access::VIEWER, routes!(get_series));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    pub metric: Metric,
    /// An hour before `to` by default.
    from: Option<DateTime<Utc>>,
    /// Now by default.
    to: Option<DateTime<Utc>>,
    /// About how many points to give at most; 1,000 by default. More samples than that are summed up in steps.
    #[param(minimum = 1, maximum = 10000)]
    points: Option<i64>,
}

impl Wanted {
    /// The range, and how many points to give at most.
    pub fn checked(&self, now: Timestamp) -> Result<(Timestamp, Timestamp, i64)> {
        let to = self.to.unwrap_or(now);
        let from = self.from.or(to.checked_sub_signed(TimeDelta::hours(1))).filter(|&from| from < to);
        let from = from.ok_or_else(|| Error::invalid("`from` must be before `to`."))?;
        let most = self.points.unwrap_or(DEFAULT_POINTS);
        if !(1..=MOST_POINTS).contains(&most) {
            return Err(Error::invalid(format!("`points` must be from 1 to {MOST_POINTS}.")));
        }
        Ok((from, to, most))
    }
}

/// How finely a range can be drawn.
pub(super) struct Grain {
    pub step: Millis,
    /// Whether it is drawn from rollups.
    pub is_hourly: bool,
    /// Up to this many samples are drawn one by one.
    most: usize,
}

impl Grain {
    pub async fn of(app: &App, stays: &[Stay], to: Timestamp, most: i64) -> Result<Self> {
        let now = app.clock.now();
        // A range may reach far before the card's first hour, and should be no coarser for that.
        let firsts =
            [stays::first_sample(&app.readers, stays).await?, remote::first_sample(app, stays).await?];
        let start = firsts.into_iter().flatten().min().unwrap_or(to.timestamp_millis());
        let step = round_up((to.min(now).timestamp_millis() - start) / most, 1000);
        let is_hourly = step >= HOUR || start < (now - app.retention.samples).timestamp_millis();
        Ok(Self { step: if is_hourly { round_up(step, HOUR) } else { step }, is_hourly, most: most as usize })
    }

    /// Each stay's samples, or summaries of them that each lie within a step.
    pub async fn read(&self, app: &App, stays: &[Stay]) -> Result<Vec<Summaries>> {
        let (mut all, most) = match self.is_hourly {
            true => (stays::hours(&app.readers, stays).await?, 0),
            false => (stays::samples(&app.readers, stays, self.most, self.step).await?, self.most),
        };
        for (summaries, more) in all.iter_mut().zip(remote::read(app, stays, most, self.step).await?) {
            points::add(summaries, more, 1);
        }
        Ok(all)
    }
}

/// One metric of a GPU over time. It follows the card from slot to slot
#[utoipa::path(get, path = "/api/v1/gpus/{uuid}/series", tag = "gpus",
    params(("uuid" = String, Path, description = "The GPU's `id`"), Wanted), responses((status = OK, body = Series)))]
async fn get_series(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Json<Series>> {
    let (from, to, most) = wanted.checked(app.clock.now())?;
    let stays = stays::of(&app.readers, gpus::key_of(&app.pool, &id).await?, wanted.metric, from, to).await?;
    let grain = Grain::of(&app, &stays, to, most).await?;
    let mut summaries = points::by_step(grain.read(&app, &stays).await?.into_iter().flatten(), 1);
    let samples: i64 = summaries.values().map(|summary| summary.count).sum();
    let step = (grain.is_hourly || samples > most).then_some(grain.step);
    if let Some(step) = step {
        summaries = points::by_step(summaries, step);
    }
    let Wanted { metric, .. } = wanted;
    let step_seconds = step.map(|step| step.unsigned_abs() / 1000);
    Ok(Json(Series {
        metric,
        unit: metric.unit(),
        from,
        to,
        step_seconds,
        points: points::draw(metric, &summaries, step),
    }))
}

/// A metric's highest value in each hour of a card's life, oldest first.
pub async fn hourly_peaks(
    app: &App,
    gpu: i64,
    metric: Metric,
    now: Timestamp,
) -> Result<Vec<(Timestamp, i64)>> {
    let pool = &app.readers;
    let stays = stays::of(pool, gpu, metric, Timestamp::UNIX_EPOCH, now).await?;
    let mut found = remote::read(app, &stays, 0, HOUR).await?;
    for stay in stays {
        // The rollup of an hour in which the card came or went may hold another card's readings.
        let (first, last) = (*stay.range.start(), *stay.range.end());
        let whole = hour_of(first) + HOUR..hour_of(last);
        let part = |range| [Stay { range, ..stay }];
        found.extend(stays::hours(pool, &part(whole.start..=whole.end - 1)).await?);
        for range in [first..=last.min(whole.start - 1), first.max(whole.end)..=last] {
            found.extend(stays::samples(pool, &part(range), 0, HOUR).await?);
        }
    }
    let hours = points::by_step(found.into_iter().flatten(), HOUR);
    Ok(hours.into_iter().map(|(hour, peak)| (timestamp(hour), peak.max)).collect())
}

/// The least multiple of `unit` that is above zero and not below `length`.
fn round_up(length: Millis, unit: Millis) -> Millis {
    ((length + unit - 1) / unit).max(1) * unit
}
