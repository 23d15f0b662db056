//! What was sent for one host, and whether the server still has all of it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, TimeDelta};
use gpuward_chunks::{Chunk, Stored};
use gpuward_protocol::agent::Frame;
use gpuward_protocol::api::{Point, Series};
use gpuward_protocol::{HostId, Metric, PciAddress, Sample, Timestamp};

use super::HOUR;
use crate::load::{self, Host};
use crate::rig::Server;

/// How much later than its host the server may date a sample, by the delay of the first report.
const DELAY: TimeDelta = TimeDelta::seconds(2);

pub struct Record {
    host: HostId,
    /// The first GPU, whose charts are checked too.
    uuid: String,
    pub values: u64,
    hours: BTreeMap<Timestamp, Hour>,
}

struct Hour {
    digest: u64,
    /// Of the first GPU.
    watts: Vec<(Timestamp, f64)>,
}

impl Record {
    pub fn new(id: HostId, host: &Host) -> Result<Self> {
        let uuid = host.inventory().cards.first().and_then(|card| card.uuid.clone());
        Ok(Self { host: id, uuid: uuid.context("the host has no GPU")?, values: 0, hours: BTreeMap::new() })
    }

    pub fn add(&mut self, hour: Timestamp, frames: &[Frame]) {
        self.values += frames.iter().map(load::values_in).sum::<u64>();
        let samples =
            frames.iter().enumerate().flat_map(|(row, frame)| frame.gpus.iter().map(move |gpu| (row, gpu)));
        let digest = samples.map(|(row, gpu)| digest(row, gpu.pci, &gpu.values)).fold(0, u64::wrapping_add);
        let watts = frames.iter().filter_map(|frame| {
            Some((frame.at.wall, Metric::Power.scale(frame.gpus.first()?.values.get(Metric::Power)? as f64)))
        });
        self.hours.insert(hour, Hour { digest, watts: watts.collect() });
    }

    /// Every value from the chunks, and one metric's samples and rollups through the API.
    pub async fn check(&self, server: &Server) -> Result<()> {
        let (host, mut hourly) = (self.host, Vec::new());
        for (&hour, sent) in &self.hours {
            ensure!(
                self.stored_digest(server, hour).await? == sent.digest,
                "host {host}'s chunk of {hour} differs"
            );
            let points = self.chart(server, hour, hour + HOUR, 1000).await?;
            let is_same = |(point, &(at, watts)): (&Point, &(Timestamp, f64))| {
                point.value == Some(watts) && (point.at - at).abs() < DELAY
            };
            let are_same = points.len() == sent.watts.len() && points.iter().zip(&sent.watts).all(is_same);
            ensure!(are_same, "host {host}'s chart of {hour} differs");
            let watts = || sent.watts.iter().map(|&(_, watts)| watts);
            hourly.push((hour, watts().reduce(f64::min), watts().reduce(f64::max)));
        }
        let (&(first, ..), &(last, ..)) = hourly.first().zip(hourly.last()).context("nothing was sent")?;
        let points = self.chart(server, first, last + HOUR, hourly.len()).await?;
        let are_same = points.iter().map(|point| (point.at, point.min, point.max)).eq(hourly);
        ensure!(are_same, "host {host}'s hourly chart differs");
        Ok(())
    }

    async fn stored_digest(&self, server: &Server, hour: Timestamp) -> Result<u64> {
        let select = sqlx::query_as("SELECT head, bounds, data FROM chunks WHERE host_id = $1 AND hour = $2");
        let (head, bounds, data) = select.bind(self.host.0).bind(hour).fetch_one(&server.sql).await?;
        let chunk = Chunk::decode(hour.timestamp_millis(), &Stored { head, bounds, data })?;
        let samples =
            chunk.times().enumerate().flat_map(|(row, at)| chunk.slots().map(move |pci| (row, at, pci)));
        Ok(samples
            .map(|(row, at, pci)| digest(row, pci, &Sample(chunk.sample(at, pci))))
            .fold(0, u64::wrapping_add))
    }

    async fn chart(
        &self,
        server: &Server,
        from: Timestamp,
        to: Timestamp,
        points: usize,
    ) -> Result<Vec<Point>> {
        let [from, to] = [from, to].map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true));
        let path =
            format!("/api/v1/gpus/{}/series?metric=power&from={from}&to={to}&points={points}", self.uuid);
        Ok(server.api.get::<Series>(&path).await?.points)
    }
}

/// An hour's digest is the sum of these, so the order of slots does not matter.
fn digest(row: usize, pci: PciAddress, sample: &Sample) -> u64 {
    let mut hasher = DefaultHasher::new();
    (row, pci).hash(&mut hasher);
    sample.iter().for_each(|(metric, value)| (metric.index(), value).hash(&mut hasher));
    hasher.finish()
}
