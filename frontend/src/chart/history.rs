//! What a set of charts is drawn from.

use futures_util::future::try_join_all;
use gpuward_protocol::api::{PeerScope, Peers, Series};
use gpuward_protocol::{Metric, Timestamp};

use super::Window;
use crate::data::{Client, Failure, url};
use crate::text::format::rfc3339;

/// About one for every three pixels of a wide chart, and an hour's steps are then the 10 s between samples.
const POINTS: usize = 360;

#[derive(Clone, PartialEq)]
pub struct History {
    pub window: Window,
    pub charts: Vec<Chart>,
    /// Faults.
    pub markers: Vec<Marker>,
    /// What else happened, such as a boot, which is marked more quietly.
    pub notes: Vec<Marker>,
}

/// One metric. Each chart of a set has the same lines, in the same order.
#[derive(Clone, PartialEq)]
pub struct Chart {
    pub metric: Metric,
    pub lines: Vec<Line>,
    /// Drawn behind the lines, as a band from each point's `min` to its `max`.
    pub peers: Option<Series>,
}

#[derive(Clone, PartialEq)]
pub struct Line {
    /// Shown where a chart has several lines.
    pub name: String,
    pub series: Series,
    /// Where any line stands out, the others are grey.
    pub stands_out: bool,
}

/// A moment to point out on every chart.
#[derive(Debug, Clone, PartialEq)]
pub struct Marker {
    pub at: Timestamp,
    pub label: String,
}

impl History {
    /// One GPU, with a chart for each series.
    pub fn of(window: Window, series: Vec<Series>, markers: Vec<Marker>) -> Self {
        let chart = |series: Series| Chart {
            metric: series.metric,
            lines: vec![Line { name: String::new(), series, stands_out: false }],
            peers: None,
        };
        Self { window, charts: series.into_iter().map(chart).collect(), markers, notes: Vec::new() }
    }

    pub async fn fetch(
        client: Client,
        gpu: &str,
        metrics: &[Metric],
        window: Window,
    ) -> Result<Self, Failure> {
        let path = format!("{}/series", url::gpu(gpu));
        let series = metrics.iter().map(|&metric| client.get(Self::question(&path, metric, window)));
        Ok(Self::of(window, try_join_all(series).await?, Vec::new()))
    }

    /// Several GPUs as lines in each chart, each given by its id and its name. It costs a request for each line.
    pub async fn compare(
        client: Client,
        gpus: &[(String, String)],
        metrics: &[Metric],
        window: Window,
    ) -> Result<Self, Failure> {
        let each = gpus.iter().map(|(id, _)| Self::fetch(client, id, metrics, window));
        let mut charts: Vec<_> =
            metrics.iter().map(|&metric| Chart { metric, lines: Vec::new(), peers: None }).collect();
        for (own, (_, name)) in try_join_all(each).await?.into_iter().zip(gpus) {
            for (chart, own) in charts.iter_mut().zip(own.charts) {
                chart.lines.extend(own.lines.into_iter().map(|line| Line { name: name.clone(), ..line }));
            }
        }
        Ok(Self { window, charts, markers: Vec::new(), notes: Vec::new() })
    }

    /// Puts a band for this GPU's peers behind each chart. Says where they are, and how many.
    pub async fn add_peers(&mut self, client: Client, gpu: &str) -> Result<(PeerScope, u32), Failure> {
        let path = format!("{}/peers", url::gpu(gpu));
        let each = self
            .charts
            .iter()
            .map(|chart| client.get::<Peers>(Self::question(&path, chart.metric, self.window)));
        let all = try_join_all(each).await?;
        let found = all.first().map_or((PeerScope::Host, 0), |peers| (peers.scope, peers.count));
        for (chart, peers) in self.charts.iter_mut().zip(all) {
            chart.peers = (peers.count > 0).then_some(peers.series);
        }
        Ok(found)
    }

    /// Makes the lines of this name stand out.
    pub fn point_out(&mut self, name: &str) {
        for line in self.charts.iter_mut().flat_map(|chart| &mut chart.lines) {
            line.stands_out |= line.name == name;
        }
    }

    fn question(path: &str, metric: Metric, window: Window) -> String {
        let parameters = [
            ("metric", Some(metric.to_string())),
            ("from", Some(rfc3339(window.from))),
            ("to", Some(rfc3339(window.to))),
            ("points", Some(POINTS.to_string())),
        ];
        url::with_query(path, &parameters)
    }
}
