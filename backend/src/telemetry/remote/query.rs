//! The store's Prometheus API.
//!
//! Only ranges are asked for. A plain selector would carry a series' last value forward over a gap.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use anyhow::Context;
use gpuward_protocol::Metric;
use gpuward_protocol::api::ProblemCode;
use serde::Deserialize;

use super::client::Failure;
use super::{RemoteStore, schema};
use crate::error::{Error, Result};
use crate::telemetry::Millis;
use crate::telemetry::points::Summary;

/// What a [`Summary`] is made of.
const PARTS: [&str; 4] = ["count", "min", "avg", "max"];

/// `count` stretches of time, each `width` long, with nothing between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Windows {
    pub start: Millis,
    pub width: Millis,
    pub count: i64,
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
pub struct Series {
    metric: HashMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
    value: Option<(f64, String)>,
}

impl Series {
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    pub fn points(&self) -> impl Iterator<Item = (Millis, f64)> {
        self.values.iter().chain(&self.value).filter_map(|(seconds, value)| {
            let value = value.parse().ok().filter(|value: &f64| value.is_finite())?;
            Some(((seconds * 1000.0).round() as Millis, value))
        })
    }
}

impl RemoteStore {
    /// The samples in `range` as they were written, and perhaps a few before it.
    pub(super) async fn written(
        &self,
        selector: &str,
        range: &RangeInclusive<Millis>,
    ) -> Result<Vec<Series>> {
        let query = format!("{selector}[{}ms]", range.end() - range.start() + 1);
        self.ask("query", &[("query", query), ("time", seconds(*range.end()))]).await
    }

    /// A summary under the start of each window that has samples. One under each name, if the host was renamed.
    pub(super) async fn summed_up(
        &self,
        selector: &str,
        metric: Metric,
        Windows { start, width, count }: Windows,
    ) -> Result<Vec<(Millis, Summary)>> {
        // A range in PromQL holds its end and not its start, and a window is the other way round.
        let part = |part| {
            format!(
                r#"label_replace({part}_over_time({selector}[{width}ms] offset 1ms), "part", "{part}", "", "")"#
            )
        };
        let query = ("query", PARTS.map(part).join(" or "));
        let (first, last) = (seconds(start + width), seconds(start + count * width));
        let answer = match count {
            1 => self.ask("query", &[query, ("time", last)]).await?,
            _ => {
                self.ask("query_range", &[query, ("start", first), ("end", last), ("step", seconds(width))])
                    .await?
            }
        };
        let mut windows = BTreeMap::<_, [Option<f64>; PARTS.len()]>::new();
        for series in &answer {
            let Some(place) = PARTS.iter().position(|&part| part == series.label("part")) else { continue };
            for (end, value) in series.points() {
                let index = ((end - start) as f64 / width as f64).round() as i64 - 1;
                windows.entry((index, series.label("host"))).or_default()[place] = Some(value);
            }
        }
        let summary = |[count, min, mean, max]: [Option<f64>; PARTS.len()]| {
            let [min, max] = [min?, max?].map(|value| schema::raw(metric, value).round());
            // Rounding must not put the mean of equal values beside them.
            let mean = schema::raw(metric, mean?).max(min).min(max);
            let count = count.filter(|&count| count >= 1.0)? as i64;
            Some(Summary { count, min: min as i64, mean, max: max as i64 })
        };
        let windows = windows.into_iter().filter(|((index, _), _)| (0..count).contains(index));
        Ok(windows.filter_map(|((index, _), parts)| Some((start + index * width, summary(parts)?))).collect())
    }

    async fn ask(&self, endpoint: &str, parameters: &[(&str, String)]) -> Result<Vec<Series>> {
        let answer = self.client.query(endpoint, parameters).await.and_then(|body| {
            Ok(serde_json::from_slice::<Answer>(&body).context("it does not speak Prometheus's API")?)
        });
        self.meters.count_request("query", &answer);
        answer.map(|answer| answer.data.result).map_err(|failure| {
            tracing::warn!("cannot read telemetry: {failure}");
            let what = match failure {
                Failure::Refused { status, .. } => format!("answered {status}"),
                Failure::Unanswered(_) => "gave no usable answer".to_owned(),
            };
            let detail =
                format!("The remote store that holds the samples {what}. The server's log has more.");
            Error::new(ProblemCode::Unavailable, detail)
        })
    }
}

fn seconds(length: Millis) -> String {
    format!("{}.{:03}", length / 1000, length % 1000)
}
