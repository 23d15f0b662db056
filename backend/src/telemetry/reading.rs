//! Reading some metrics of some hosts, from wherever their samples are by now.
//!
//! Frames are read before chunks and rollups, and the packer writes those before it drops frames, so a sample
//! that moves meanwhile is still found. Of a packed row, only the wanted metrics' pages are read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures_util::TryStreamExt;
use gpuward_chunks::{Chunk, Rollup, frames};
use gpuward_protocol::{HostId, Metric, Timestamp};
use sqlx::PgPool;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryAs;

use super::{Millis, day_of, hour_of, readable, timestamp};
use crate::error::Result;

macro_rules! select_parts {
    ($rest:literal) => {
        concat!(
            "SELECT host_id, hour, head, ARRAY(
                 SELECT coalesce(substring(data FROM bounds[n] + 1 FOR greatest(bounds[n + 1] - bounds[n], 0)), '')
                 FROM unnest($4::integer[]) n
             ) AS parts ",
            $rest
        )
    };
}

#[derive(sqlx::FromRow)]
struct Packed {
    host_id: HostId,
    hour: Timestamp,
    head: Vec<u8>,
    /// One for each of the wanted metrics.
    parts: Vec<Vec<u8>>,
}

/// Samples that are not packed yet, by host and hour.
pub type Unpacked = BTreeMap<(HostId, Millis), Chunk>;

/// What comes back can also hold samples from just outside the range.
#[derive(Clone)]
pub struct Selection<'a> {
    pub pool: &'a PgPool,
    pub hosts: &'a [HostId],
    pub metrics: &'a [Metric],
    pub range: RangeInclusive<Millis>,
}

impl Selection<'_> {
    /// Visits each hour of each host once, in no order.
    pub async fn visit_chunks(&self, visit: impl FnMut(HostId, &Chunk)) -> Result<()> {
        self.visit_chunks_with(self.unpacked().await?, visit).await
    }

    pub async fn unpacked(&self) -> Result<Unpacked> {
        let select = sqlx::query_as::<_, (HostId, Vec<u8>)>(
            "SELECT host_id, data FROM frames WHERE host_id = ANY($1) AND last_at >= $2 AND first_at <= $3",
        );
        let (from, to) = (timestamp(*self.range.start()), timestamp(*self.range.end()));
        let mut rows = select.bind(self.hosts).bind(from).bind(to).fetch(self.pool);
        let mut chunks = Unpacked::new();
        let mut wanted = vec![None; self.metrics.iter().map(|metric| metric.index() + 1).max().unwrap_or(0)];
        while let Some((host, row)) = rows.try_next().await? {
            let frames = readable(host, frames::split(&row)).unwrap_or_default();
            for frame in frames.iter().filter(|frame| self.range.contains(&frame.at)) {
                let hour = hour_of(frame.at);
                let chunk = chunks.entry((host, hour)).or_insert_with(|| Chunk::new(hour));
                let visited = frame.visit(|pci, values| {
                    self.indexes().for_each(|metric| wanted[metric] = values.get(metric).copied().flatten());
                    chunk.add(frame.at, pci, &wanted);
                });
                readable(host, visited);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(chunks)
    }

    /// Each chunk is as it will be once `unpacked` is packed.
    pub async fn visit_chunks_with(
        &self,
        mut unpacked: Unpacked,
        mut visit: impl FnMut(HostId, &Chunk),
    ) -> Result<()> {
        let select = select_parts!("FROM chunks WHERE host_id = ANY($1) AND hour BETWEEN $2 AND $3");
        let mut rows = self.select(select, hour_of).fetch(self.pool);
        while let Some(row) = rows.try_next().await? {
            let (host, hour) = (row.host_id, row.hour.timestamp_millis());
            if let Some(mut chunk) = readable(host, Chunk::decode_parts(hour, &row.head, self.parts(&row))) {
                unpacked.remove(&(host, hour)).inspect(|late| chunk.absorb(late));
                visit(host, &chunk);
            }
            tokio::task::yield_now().await;
        }
        unpacked.iter().for_each(|(&(host, _), chunk)| visit(host, chunk));
        Ok(())
    }

    pub async fn visit_rollups(&self, mut visit: impl FnMut(&Rollup)) -> Result<()> {
        let select = select_parts!("FROM rollups WHERE host_id = ANY($1) AND hour BETWEEN $2 AND $3");
        let mut rows = self.select(select, day_of).fetch(self.pool);
        while let Some(row) = rows.try_next().await? {
            let rollup = Rollup::decode_parts(row.hour.timestamp_millis(), &row.head, self.parts(&row));
            readable(row.host_id, rollup).inspect(&mut visit);
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A time in the range that none of the hosts' samples there is before, if they may have any.
    pub async fn first_sample(&self) -> Result<Option<Millis>> {
        let (from, to) = (*self.range.start(), *self.range.end());
        // The first rollup may be of a day whose hours all come before the range.
        let select = sqlx::query_as::<_, (Option<Timestamp>, Option<Vec<u8>>)>(
            "SELECT min(first_at), NULL::bytea FROM frames WHERE host_id = ANY($1) AND last_at >= $2 AND first_at <= $3
             UNION ALL
             SELECT hour, head FROM unnest($1::bigint[]) host, LATERAL (
                 SELECT hour, head FROM rollups
                 WHERE host_id = host AND hour BETWEEN $4 AND $3 AND (is_day OR hour >= $5) ORDER BY hour LIMIT 2
             ) first",
        );
        let select = select.bind(self.hosts).bind(timestamp(from)).bind(timestamp(to));
        let rows =
            select.bind(timestamp(day_of(from))).bind(timestamp(hour_of(from))).fetch_all(self.pool).await?;
        let firsts = rows.into_iter().filter_map(|(start, head)| {
            let start = start?.timestamp_millis();
            let Some(head) = head else { return Some(start) };
            Rollup::decode_parts(start, &head, [])
                .ok()?
                .hours()
                .find(|hour| (hour_of(from)..=to).contains(hour))
        });
        Ok(firsts.min().map(|first| first.max(from)))
    }

    /// `row_of` gives the `hour` of the earliest row that can hold a time.
    fn select(
        &self,
        statement: &'static str,
        row_of: fn(Millis) -> Millis,
    ) -> QueryAs<'static, sqlx::Postgres, Packed, PgArguments> {
        sqlx::query_as(statement)
            .bind(self.hosts.to_vec())
            .bind(timestamp(row_of(*self.range.start())))
            .bind(timestamp(*self.range.end()))
            .bind(self.indexes().map(|metric| metric as i32 + 1).collect::<Vec<_>>())
    }

    fn indexes(&self) -> impl Iterator<Item = usize> {
        self.metrics.iter().map(|metric| metric.index())
    }

    fn parts<'a>(&self, row: &'a Packed) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.indexes().zip(row.parts.iter().map(Vec::as_slice))
    }
}
