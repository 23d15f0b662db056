//! VictoriaMetrics, which the server's CPU and disk are compared with.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use gpuward_protocol::agent::SlotSample;
use prost::Message;
use reqwest::Client;
use tempfile::TempDir;

use super::{Api, Child, Usage, eventually, scratch};

/// A single-node server with its default settings, except that it keeps samples of any age.
pub struct Victoria {
    /// Plain HTTP, with no slash at the end.
    pub url: String,
    client: Client,
    child: Child,
    _folder: TempDir,
}

/// Bytes, by its own count. Caches and the file system's rounding are left out, in its favour.
#[derive(Debug, Clone, Copy)]
pub struct VictoriaDisk {
    pub data: u64,
    pub index: u64,
}

impl Victoria {
    pub const WRITE_PATH: &str = "/api/v1/write";
    pub const WRITE_HEADERS: [(&str, &str); 3] = [
        ("content-encoding", "snappy"),
        ("content-type", "application/x-protobuf"),
        ("x-prometheus-remote-write-version", "0.1.0"),
    ];

    pub async fn start(flags: &[&str]) -> Result<Self> {
        let folder = scratch()?;
        // It does not say which port it got for 0.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = Command::new("victoria-metrics");
        command.arg(format!("-httpListenAddr={address}")).arg("-retentionPeriod=100y");
        // By default it closes each connection after two minutes, even with a request on its way.
        command.arg("-http.connTimeout=1h");
        command.arg("-storageDataPath").arg(folder.path()).args(flags);
        let child = Child::spawn(&mut command)?;
        let client = Client::builder().no_proxy().build()?;
        let victoria = Self { url: format!("http://{address}"), client, child, _folder: folder };
        let answers = async || victoria.get("/health").await.map(Some);
        let started = eventually("VictoriaMetrics answers", Duration::from_secs(60), answers).await;
        started.with_context(|| victoria.child.output())?;
        Ok(victoria)
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of_tree(self.child.pid())
    }

    /// The body of a remote-write request for one host. Each frame is a time, in milliseconds since 1970,
    /// and its samples, oldest first. Values are sent as the integers that they are, with two labels.
    pub fn encode<'a>(
        host: &str,
        frames: impl IntoIterator<Item = (i64, &'a [SlotSample])>,
    ) -> Result<Bytes> {
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for (timestamp, gpus) in frames {
            for gpu in gpus {
                for (metric, value) in gpu.values.iter() {
                    let sample = Sample { value: value as f64, timestamp };
                    series.entry((gpu.pci, metric.as_str())).or_default().push(sample);
                }
            }
        }
        let timeseries = series.into_iter().map(|((pci, metric), samples)| {
            let labels = [("__name__", format!("gpu_{metric}")), ("host", host.into()), ("pci", pci.into())];
            TimeSeries {
                labels: labels.map(|(name, value)| Label { name: name.into(), value }).into(),
                samples,
            }
        });
        let request = WriteRequest { timeseries: timeseries.collect() };
        Ok(snap::raw::Encoder::new().compress_vec(&request.encode_to_vec())?.into())
    }

    /// Sends what [`Self::encode`] made.
    pub async fn write(&self, body: Bytes) -> Result<()> {
        let request = self.client.post(format!("{}{}", self.url, Self::WRITE_PATH)).body(body);
        let request =
            Self::WRITE_HEADERS.iter().fold(request, |request, &(name, value)| request.header(name, value));
        Api::succeed(request).await.map(drop)
    }

    /// How many values it holds. It answers a write before it has read it, so this waits for the count to settle.
    pub async fn rows(&self) -> Result<u64> {
        let mut before = None;
        let settled = async || {
            self.get("/internal/force_flush").await?;
            let rows = self.gauge("vm_rows{type=\"storage/").await?;
            let is_whole = rows == self.gauge("vm_rows_added_to_storage_total").await?;
            Ok((before.replace(rows) == Some(rows) && is_whole).then_some(rows))
        };
        eventually("VictoriaMetrics has stored all that it took", Duration::from_secs(120), settled).await
    }

    /// Its size at its smallest: everything is flushed and merged first.
    pub async fn disk(&self) -> Result<VictoriaDisk> {
        self.rows().await?;
        let merges = || self.child.output().matches("has been successfully finished").count();
        let before = merges();
        self.get("/internal/force_merge").await?;
        let merged =
            async || Ok((merges() > before && self.gauge("vm_active_merges{").await? == 0).then_some(()));
        eventually("VictoriaMetrics has merged its parts", Duration::from_secs(900), merged).await?;
        Ok(VictoriaDisk {
            data: self.gauge("vm_data_size_bytes{type=\"storage/").await?,
            index: self.gauge("vm_data_size_bytes{type=\"indexdb").await?,
        })
    }

    /// The sum of those of its own metrics that begin with `prefix`.
    async fn gauge(&self, prefix: &str) -> Result<u64> {
        let page = self.get("/metrics").await?;
        let values =
            page.lines().filter(|line| line.starts_with(prefix)).filter_map(|line| line.rsplit(' ').next());
        let values = values.map(str::parse::<f64>).collect::<Result<Vec<_>, _>>()?;
        ensure!(!values.is_empty(), "VictoriaMetrics has no metric {prefix}");
        Ok(values.iter().sum::<f64>() as u64)
    }

    async fn get(&self, path: &str) -> Result<String> {
        Ok(Api::succeed(self.client.get(format!("{}{path}", self.url))).await?.text().await?)
    }
}

/// Apart from the server's own definition, so that a test which decodes with it checks that one.
#[derive(Message)]
pub struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    pub timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
pub struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
}

#[derive(Message)]
pub struct Label {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Sample {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    pub timestamp: i64,
}
