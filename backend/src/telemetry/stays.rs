//! One metric of a card, over the times that it spent in each slot.

use std::ops::RangeInclusive;
use std::slice;

use gpuward_protocol::{HostId, Metric, PciAddress, Timestamp};
use sqlx::PgPool;

use super::points::{self, Summaries, Summary};
use super::reading::Selection;
use super::{HOUR, Millis, hour_of};
use crate::error::Result;

/// One metric, over the part of the wanted time that the card spent in one slot.
#[derive(Clone)]
pub struct Stay {
    pub host: HostId,
    pub pci: PciAddress,
    pub metric: Metric,
    pub range: RangeInclusive<Millis>,
}

pub async fn of(
    pool: &PgPool,
    gpu: i64,
    metric: Metric,
    from: Timestamp,
    to: Timestamp,
) -> Result<Vec<Stay>> {
    let rows: Vec<(HostId, PciAddress, Timestamp, Timestamp)> = sqlx::query_as(
        "SELECT host_id, pci, greatest($2, CASE WHEN first_in_slot THEN 'epoch' ELSE since END), least($3, until)
         FROM placements WHERE gpu_id = $1 ORDER BY id",
    )
    .bind(gpu)
    .bind(from)
    .bind(to)
    .fetch_all(pool)
    .await?;
    let stays = rows.into_iter().map(|(host, pci, from, to)| Stay {
        host,
        pci,
        metric,
        range: from.timestamp_millis()..=to.timestamp_millis(),
    });
    Ok(stays.filter(|stay| !stay.range.is_empty()).collect())
}

/// A time that no sample of the stays is before, if they may have any.
pub async fn first_sample(pool: &PgPool, stays: &[Stay]) -> Result<Option<Millis>> {
    let mut firsts = Vec::new();
    for (_, selection) in by_host(pool, stays) {
        firsts.extend(selection.first_sample().await?);
    }
    Ok(firsts.into_iter().min())
}

/// Each stay's samples. Those after the first `most` are summed up in steps as they come, which bounds memory.
pub async fn samples(pool: &PgPool, stays: &[Stay], most: usize, step: Millis) -> Result<Vec<Summaries>> {
    let mut all = Vec::new();
    for (stays, selection) in by_host(pool, stays) {
        let mut found = vec![Summaries::new(); stays.len()];
        let visit = selection.visit_chunks(|_, chunk| {
            for (stay, summaries) in stays.iter().zip(&mut found) {
                let samples = stay.samples_in(chunk);
                points::add(summaries, samples, if summaries.len() > most { step } else { 1 });
            }
        });
        visit.await?;
        all.append(&mut found);
    }
    Ok(all)
}

/// A summary of each hour that each stay touches.
pub async fn hours(pool: &PgPool, stays: &[Stay]) -> Result<Vec<Summaries>> {
    let mut all = Vec::new();
    for (stays, selection) in by_host(pool, stays) {
        let mut found = vec![Summaries::new(); stays.len()];
        // An hour with samples that are not packed yet has no rollup, or one that lacks them.
        let unpacked = selection.unpacked().await?;
        if let Some((&(_, first), &(_, last))) = unpacked.keys().next().zip(unpacked.keys().next_back()) {
            let recent = Selection { range: first..=last, ..selection };
            let visit = recent.visit_chunks_with(unpacked, |_, chunk| {
                for (stay, hours) in stays.iter().zip(&mut found) {
                    points::add(hours, stay.samples_in(chunk), HOUR);
                }
            });
            visit.await?;
        }
        let visit = selection.visit_rollups(|rollup| {
            for (stay, hours) in stays.iter().zip(&mut found) {
                let touched = hour_of(*stay.range.start())..=*stay.range.end();
                for (hour, summary) in rollup.series(stay.pci, stay.metric.index()) {
                    // Where an hour's samples have expired, its rollup knows more than a few late ones.
                    let is_fuller = hours.get(&hour).is_none_or(|known| known.count < summary.count.into());
                    if touched.contains(&hour) && is_fuller {
                        hours.insert(hour, summary.into());
                    }
                }
            }
        });
        visit.await?;
        all.append(&mut found);
    }
    Ok(all)
}

/// A row holds all of a host's slots, so stays that follow each other on one host are read together.
fn by_host<'a>(pool: &'a PgPool, stays: &'a [Stay]) -> Vec<(&'a [Stay], Selection<'a>)> {
    let select = |stays: &'a [Stay]| {
        let from = stays.iter().map(|stay| *stay.range.start()).min()?;
        let to = stays.iter().map(|stay| *stay.range.end()).max()?;
        let (hosts, metrics) = (slice::from_ref(&stays[0].host), slice::from_ref(&stays[0].metric));
        Some((stays, Selection { pool, hosts, metrics, range: from..=to }))
    };
    stays
        .chunk_by(|one, next| (one.host, one.metric) == (next.host, next.metric))
        .filter_map(select)
        .collect()
}

impl Stay {
    fn samples_in(&self, chunk: &gpuward_chunks::Chunk) -> impl Iterator<Item = (Millis, Summary)> {
        let samples = chunk.series(self.pci, self.metric.index()).filter(|(at, _)| self.range.contains(at));
        samples.map(|(at, value)| (at, Summary::of(value)))
    }
}
