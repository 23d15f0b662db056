//! The part of a slot's history that is in the store.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use futures_util::future::try_join_all;
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::{HostId, Metric, PciAddress, Sample, Timestamp};

use super::query::Windows;
use super::{RemoteStore, schema};
use crate::app::App;
use crate::error::Result;
use crate::telemetry::points::{self, Summaries, Summary};
use crate::telemetry::stays::Stay;
use crate::telemetry::{Millis, timestamp};

/// Newer samples are read as they are, because VictoriaMetrics fills its newest steps with older values.
const SETTLING: Millis = 5 * 60_000;
/// Prometheus, Mimir and Thanos refuse a query of more than 11,000.
const STEPS_PER_QUERY: i64 = 10_000;
/// About how often a slot is sampled.
const INTERVAL: Millis = REPORT_INTERVAL.as_millis() as Millis;

/// A time that none of the stays' samples in the store is before, if they may have any.
pub async fn first_sample(app: &App, stays: &[Stay]) -> Result<Option<Millis>> {
    if app.remote.is_none() {
        return Ok(None);
    }
    Ok(shares(app, stays).await?.into_iter().flatten().map(|share| *share.range.start()).min())
}

/// Each stay's samples if it has at most `most`, and else perhaps their summaries by `step`. Nothing without a store.
pub async fn read(app: &App, stays: &[Stay], most: usize, step: Millis) -> Result<Vec<Summaries>> {
    let Some(store) = &app.remote else { return Ok(Vec::new()) };
    let (now, most) = (app.clock.now().timestamp_millis(), most as i64);
    let shares = shares(app, stays).await?;
    try_join_all(shares.into_iter().map(|share| store.read(share, most, step, now))).await
}

/// Each sample of each slot of these few hosts, with only those metrics.
pub async fn visit_samples(
    app: &App,
    hosts: &[HostId],
    metrics: &[Metric],
    range: &RangeInclusive<Millis>,
    mut visit: impl FnMut((HostId, PciAddress), Timestamp, &Sample),
) -> Result<()> {
    let Some(store) = &app.remote else { return Ok(()) };
    let firsts = firsts(app, hosts).await?;
    let hosts = firsts.iter().filter(|(_, first)| first.timestamp_millis() <= *range.end());
    let hosts = hosts.map(|(host, _)| host.to_string()).collect::<Vec<_>>().join("|");
    if hosts.is_empty() || range.is_empty() {
        return Ok(());
    }
    let metrics: HashMap<_, _> = metrics.iter().map(|&metric| (schema::name_of(metric), metric)).collect();
    let (names, site) = (metrics.keys().cloned().collect::<Vec<_>>().join("|"), schema::quoted(&store.site));
    let selector = format!(r#"{{__name__=~"{names}",site={site},host_id=~"{hosts}"}}"#);
    let mut samples = BTreeMap::<_, Sample>::new();
    for series in store.written(&selector, range).await? {
        let slot = series.label("host_id").parse().ok().zip(series.label("pci").parse().ok());
        let Some((slot, &metric)) = slot.zip(metrics.get(series.label("__name__"))) else { continue };
        for (at, value) in series.points().filter(|(at, _)| range.contains(at)) {
            samples
                .entry((slot, at))
                .or_default()
                .set(metric, Some(schema::raw(metric, value).round() as i64));
        }
    }
    samples.iter().for_each(|(&(slot, at), sample)| visit(slot, timestamp(at), sample));
    Ok(())
}

/// The part of each stay in which the store can have samples. It is not asked about any other time.
async fn shares(app: &App, stays: &[Stay]) -> Result<Vec<Option<Stay>>> {
    let firsts = firsts(app, &stays.iter().map(|stay| stay.host).collect::<Vec<_>>()).await?;
    let now = app.clock.now();
    let share = |stay: &Stay| {
        let first = (now - app.retention.rollups).max(*firsts.get(&stay.host)?).timestamp_millis();
        let range = first.max(*stay.range.start())..=now.timestamp_millis().min(*stay.range.end());
        (!range.is_empty()).then_some(Stay { range, ..*stay })
    };
    Ok(stays.iter().map(share).collect())
}

async fn firsts(app: &App, hosts: &[HostId]) -> Result<HashMap<HostId, Timestamp>> {
    let firsts = sqlx::query_as("SELECT host_id, first_at FROM remote_hosts WHERE host_id = ANY($1)");
    Ok(firsts.bind(hosts).fetch_all(&app.readers).await?.into_iter().collect())
}

impl RemoteStore {
    async fn read(&self, share: Option<Stay>, most: i64, step: Millis, now: Millis) -> Result<Summaries> {
        let Some(share) = share else { return Ok(Summaries::new()) };
        if share.range.end() - share.range.start() >= most * INTERVAL {
            let steps = self.steps(&share, step, now).await?;
            if !(1..=most).contains(&steps.values().map(|summary| summary.count).sum()) {
                return Ok(steps);
            }
        }
        self.samples(&share).await
    }

    async fn samples(&self, stay: &Stay) -> Result<Summaries> {
        let answer = self.written(&self.selector(stay), &stay.range).await?;
        let points =
            answer.iter().flat_map(|series| series.points()).filter(|(at, _)| stay.range.contains(at));
        Ok(points
            .map(|(at, value)| (at, Summary::of(schema::raw(stay.metric, value).round() as i64)))
            .collect())
    }

    /// The same as [`points::by_step`] would make of the samples.
    async fn steps(&self, stay: &Stay, step: Millis, now: Millis) -> Result<Summaries> {
        let (start, end) = (*stay.range.start(), stay.range.end() + 1);
        let settled = (now - SETTLING).clamp(start, end);
        let selector = self.selector(stay);
        let older =
            cover(start, settled, step).map(|windows| self.summed_up(&selector, stay.metric, windows));
        let newer = (settled < end).then_some(Stay { range: settled..=end - 1, ..*stay });
        let (older, newer) = tokio::try_join!(
            try_join_all(older),
            try_join_all(newer.as_ref().map(|stay| self.samples(stay)))
        )?;
        Ok(points::by_step(older.into_iter().flatten().chain(newer.into_iter().flatten()), step))
    }

    /// By the host's id, which outlasts its name.
    fn selector(&self, Stay { host, pci, metric, .. }: &Stay) -> String {
        let (name, site) = (schema::name_of(*metric), schema::quoted(&self.site));
        format!(r#"{name}{{site={site},host_id="{host}",pci="{pci}"}}"#)
    }
}

/// Covers `start..end` exactly, with windows that cross no multiple of `step`.
fn cover(mut start: Millis, end: Millis, step: Millis) -> impl Iterator<Item = Windows> {
    std::iter::from_fn(move || {
        let width = (step - start.rem_euclid(step)).min(end - start);
        let count = if width == step { ((end - start) / step).min(STEPS_PER_QUERY) } else { 1 };
        let windows = (width > 0).then_some(Windows { start, width, count })?;
        start += width * count;
        Some(windows)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_covered_exactly_and_no_query_has_too_many_steps() {
        let covering =
            |start, end| cover(start, end, 10).map(|it| (it.start, it.width, it.count)).collect::<Vec<_>>();
        assert_eq!(covering(7, 7), []);
        assert_eq!(covering(3, 8), [(3, 5, 1)]);
        assert_eq!(covering(10, 40), [(10, 10, 3)]);
        assert_eq!(covering(7, 100_035), [(7, 3, 1), (10, 10, 10_000), (100_010, 10, 2), (100_030, 5, 1)]);
    }
}
