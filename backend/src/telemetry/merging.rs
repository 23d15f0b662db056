//! Merging a host's frames into its chunks and rollups, which may hold some of them already.

use std::collections::{BTreeMap, BTreeSet};

use gpuward_chunks::frames::{self, Frame};
use gpuward_chunks::{Chunk, DAY, Rollup, Stored};
use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;

use super::{Millis, day_of, hour_of, readable, timestamp};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Merger {
    pub host: HostId,
    /// Older samples are past even the rollups' retention.
    pub kept_since: Timestamp,
    /// The end of the partition. A day that ends by then has its rollups made into one row.
    pub packed_until: Timestamp,
}

/// A row of `chunks` or of `rollups`.
#[derive(Clone)]
struct Row {
    hour: Millis,
    is_day: bool,
    stored: Stored,
}

#[derive(Default)]
struct Rows {
    chunks: Vec<Row>,
    rollups: Vec<Row>,
    /// Earlier rows that could not be decoded, each with the name of its table.
    damaged: Vec<(&'static str, Row)>,
}

impl Merger {
    pub async fn merge(self, db: &mut PgConnection, rows: Vec<Vec<u8>>) -> Result<()> {
        // The damaged ones are logged when they are met again.
        let frames = rows.iter().flat_map(|row| frames::split(row).unwrap_or_default());
        let hours = frames.filter_map(|frame| self.hour_of(&frame)).collect();
        let earlier = self.load(db, hours).await?;
        let merging = tokio::task::spawn_blocking(move || self.merged(&rows, &earlier));
        self.save(db, merging.await.map_err(anyhow::Error::from)?).await
    }

    fn hour_of(self, frame: &Frame) -> Option<Millis> {
        let kept = self.kept_since.timestamp_millis()..self.packed_until.timestamp_millis() + DAY;
        kept.contains(&frame.at).then(|| hour_of(frame.at))
    }

    /// The chunks of these hours, and their rollups: the whole day's where that is one row, or is to become one.
    async fn load(self, db: &mut PgConnection, hours: BTreeSet<Millis>) -> Result<Rows> {
        let days: BTreeSet<_> = hours.iter().copied().map(day_of).collect();
        let select = sqlx::query_as::<_, (Timestamp, Option<bool>, Vec<u8>, Vec<i32>, Vec<u8>)>(
            "SELECT hour, NULL::boolean, head, bounds, data FROM chunks WHERE host_id = $1 AND hour = ANY($2)
             UNION ALL
             SELECT hour, is_day, head, bounds, data FROM unnest($3::timestamptz[]) midnight, LATERAL (
                 SELECT * FROM rollups
                 WHERE host_id = $1 AND hour >= midnight AND hour < midnight + interval '24 hours'
                   AND (is_day OR hour = ANY($2) OR midnight + interval '24 hours' <= $4) OFFSET 0
             ) day",
        );
        let times = |starts: BTreeSet<_>| starts.into_iter().map(timestamp).collect::<Vec<_>>();
        let select = select.bind(self.host).bind(times(hours)).bind(times(days)).bind(self.packed_until);
        let mut rows = Rows::default();
        for (hour, is_day, head, bounds, data) in select.fetch_all(db).await? {
            let table = if is_day.is_some() { &mut rows.rollups } else { &mut rows.chunks };
            let stored = Stored { head, bounds, data };
            table.push(Row { hour: hour.timestamp_millis(), is_day: is_day == Some(true), stored });
        }
        Ok(rows)
    }

    /// The rows to write.
    fn merged(self, rows: &[Vec<u8>], earlier: &Rows) -> Rows {
        let mut days = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for frame in rows.iter().filter_map(|row| readable(self.host, frames::split(row))).flatten() {
            if let Some(hour) = self.hour_of(&frame) {
                days.entry(day_of(hour)).or_default().entry(hour).or_default().push(frame);
            }
        }
        let mut merged = Rows::default();
        for (day, hours) in days {
            let (mut rollup, mut is_day) = (Rollup::default(), timestamp(day + DAY) <= self.packed_until);
            for row in earlier.rollups.iter().filter(|row| day_of(row.hour) == day) {
                rollup.overlay(self.salvage("rollups", row, Rollup::decode, &mut merged).unwrap_or_default());
                is_day |= row.is_day;
            }
            for (hour, frames) in hours {
                let row = earlier.chunks.iter().find(|row| row.hour == hour);
                let chunk = row.and_then(|row| self.salvage("chunks", row, Chunk::decode, &mut merged));
                let chunk =
                    self.add(chunk.unwrap_or_else(|| Chunk::with_capacity(hour, frames.len())), &frames);
                if chunk.times().next().is_none() {
                    continue;
                }
                rollup.update(&chunk);
                merged.chunks.push(Row { hour, is_day: false, stored: chunk.encode() });
                if !is_day {
                    merged.rollups.push(Row { hour, is_day, stored: rollup.only(hour).encode(hour) });
                }
            }
            if is_day && rollup != Rollup::default() {
                merged.rollups.push(Row { hour: day, is_day, stored: rollup.encode(day) });
            }
        }
        merged
    }

    /// As much of a row as can be decoded. A damaged one is about to be written over, so a copy is kept.
    fn salvage<T>(
        self,
        table: &'static str,
        row: &Row,
        decode: fn(Millis, &Stored) -> gpuward_chunks::Result<T>,
        merged: &mut Rows,
    ) -> Option<T> {
        readable(self.host, decode(row.hour, &row.stored)).or_else(|| {
            merged.damaged.push((table, row.clone()));
            decode(row.hour, &row.stored.salvaged()).ok()
        })
    }

    fn add(self, mut chunk: Chunk, frames: &[Frame]) -> Chunk {
        let mut refused = 0;
        for frame in frames {
            readable(
                self.host,
                frame.visit(|pci, values| refused += u64::from(!chunk.add(frame.at, pci, values))),
            );
        }
        if refused > 0 {
            let (host, hour) = (self.host, timestamp(chunk.hour()));
            tracing::warn!(
                "host {host} sent {refused} more samples for {hour} than an hour holds. They are left out."
            );
        }
        chunk
    }

    async fn save(self, db: &mut PgConnection, rows: Rows) -> Result<()> {
        const CHUNK: &str = "
            INSERT INTO chunks (host_id, hour, head, bounds, data) VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (host_id, hour) DO UPDATE SET head = $3, bounds = $4, data = $5";
        const ROLLUP: &str = "
            WITH folded AS (
                DELETE FROM rollups WHERE $6 AND host_id = $1 AND hour > $2 AND hour < $2 + interval '24 hours'
            )
            INSERT INTO rollups (host_id, hour, head, bounds, data, is_day) VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (host_id, hour) DO UPDATE SET head = $3, bounds = $4, data = $5, is_day = $6";
        const DAMAGED: &str = "
            INSERT INTO damaged_samples (host_id, hour, head, bounds, data, source) VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT DO NOTHING";
        let write = |statement: &'static str, hour, Stored { head, bounds, data }| {
            sqlx::query(statement).bind(self.host).bind(timestamp(hour)).bind(head).bind(bounds).bind(data)
        };
        for (table, Row { hour, stored, .. }) in rows.damaged {
            write(DAMAGED, hour, stored).bind(table).execute(&mut *db).await?;
        }
        for Row { hour, stored, .. } in rows.chunks {
            write(CHUNK, hour, stored).execute(&mut *db).await?;
        }
        for Row { hour, is_day, stored } in rows.rollups {
            write(ROLLUP, hour, stored).bind(is_day).execute(&mut *db).await?;
        }
        Ok(())
    }
}
