//! Frames as the body of a request in Remote Write 1.0.

use std::collections::BTreeMap;

use gpuward_chunks::frames;
use gpuward_protocol::agent::SlotSample;
use gpuward_protocol::{Metric, PciAddress, Sample};
use prost::Message;

use super::queue::Unsent;
use super::schema;
use crate::telemetry::Millis;

/// With no frames, it is the request that asks whether a store is open.
pub fn encode(site: &str, unsent: &[Unsent]) -> anyhow::Result<Vec<u8>> {
    let mut slots = BTreeMap::<_, (&Unsent, BTreeMap<Millis, Sample>)>::new();
    for row in unsent {
        // A damaged row must not hold up those behind it.
        let frame = decode(&row.data).inspect_err(|error| tracing::error!("{error}"));
        for (at, gpus) in frame.unwrap_or_default() {
            for SlotSample { pci, values, .. } in gpus {
                slots.entry((row.host_id, pci)).or_insert((row, BTreeMap::new())).1.insert(at, values);
            }
        }
    }
    let names: Vec<_> =
        Metric::ALL.iter().map(|&metric| labels([("__name__", schema::name_of(metric))])).collect();
    let mut timeseries = Vec::new();
    for ((_, pci), (row, samples)) in slots {
        let of_slot = slot_labels(site, row, pci);
        for (&metric, name) in Metric::ALL.iter().zip(&names) {
            let point = |(&timestamp, sample): (_, &Sample)| {
                Some(Point { value: metric.scale(sample.get(metric)? as f64), timestamp })
            };
            let samples: Vec<_> = samples.iter().filter_map(point).collect();
            if !samples.is_empty() {
                // Encoded messages merge when they are joined, so each label is encoded only once.
                let samples = TimeSeries { labels: Vec::new(), samples }.encode_to_vec();
                timeseries.push([name.as_slice(), &of_slot, &samples].concat());
            }
        }
    }
    Ok(snap::raw::Encoder::new().compress_vec(&WriteRequest { timeseries }.encode_to_vec())?)
}

fn decode(data: &[u8]) -> gpuward_chunks::Result<Vec<(Millis, Vec<SlotSample>)>> {
    frames::split(data)?.iter().map(|frame| Ok((frame.at, frame.slots()?))).collect()
}

/// In order of name, as the protocol demands.
fn slot_labels(site: &str, row: &Unsent, pci: PciAddress) -> Vec<u8> {
    let place = [("host", row.name.clone()), ("host_id", row.host_id.to_string()), ("pci", pci.to_string())];
    let simulated = row.simulated.then(|| ("simulated", "true".to_owned()));
    labels(place.into_iter().chain(simulated).chain([("site", site.to_owned())]))
}

fn labels(pairs: impl IntoIterator<Item = (&'static str, String)>) -> Vec<u8> {
    let labels = pairs.into_iter().map(|(name, value)| Label { name: name.to_owned(), value }).collect();
    TimeSeries { labels, samples: Vec::new() }.encode_to_vec()
}

#[derive(Message)]
struct WriteRequest {
    /// Each is an encoded [`TimeSeries`].
    #[prost(bytes = "vec", repeated, tag = "1")]
    timeseries: Vec<Vec<u8>>,
}

#[derive(Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Point>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Point {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    timestamp: i64,
}
