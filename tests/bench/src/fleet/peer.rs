//! The same hosts' values, sent to VictoriaMetrics by remote write.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use reqwest::Client;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::load::{Host, values_in};
use crate::rig::{Api, Spread, Usage, Victoria, say};

const REGISTERING_AT_ONCE: usize = 8;
/// It indexes new series in the background, and that is not held against it.
const SETTLING: Duration = Duration::from_secs(20);

pub struct Peer {
    pub cores: f64,
    pub usage: Usage,
    pub waits: Spread,
}

struct Writer {
    host: Host,
    client: Client,
    url: String,
    values: u64,
}

/// Measures a steady stretch of `duration`, which begins once VictoriaMetrics knows every series.
pub async fn measure(hosts: Vec<Host>, duration: Duration) -> Result<Peer> {
    let victoria = Victoria::start(&[]).await?;
    say("VictoriaMetrics is taking each host's first request");
    let writers = register(&victoria, hosts).await?;
    victoria.rows().await?;

    say(format!("measuring VictoriaMetrics for {duration:?}, after {SETTLING:?} to settle"));
    let (count, began, waits) = (writers.len() as f64, Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let measured = began + SETTLING..began + SETTLING + duration;
    let keep_writing = |(place, mut writer): (usize, Writer)| {
        let (mut turn, waits, measured) =
            (began + REPORT_INTERVAL.mul_f64(place as f64 / count), waits.clone(), measured.clone());
        async move {
            while turn < measured.end {
                sleep_until(turn).await;
                writer.write().await?;
                let wait = measured.contains(&turn).then(|| turn.elapsed());
                waits.lock().unwrap_or_else(PoisonError::into_inner).extend(wait);
                turn += REPORT_INTERVAL;
            }
            // Its connection stays open until the last reading is taken.
            anyhow::Ok(writer)
        }
    };
    let writing: JoinSet<_> = writers.into_iter().enumerate().map(keep_writing).collect();
    sleep(SETTLING).await;
    let (from, before) = (Instant::now(), victoria.usage()?);
    // If it has fallen behind, the work that it still owes is counted too.
    let writers = writing.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let (length, usage) = (from.elapsed().min(duration), victoria.usage()?);

    let (sent, stored) = (writers.iter().map(|writer| writer.values).sum::<u64>(), victoria.rows().await?);
    ensure!(sent == stored, "VictoriaMetrics was sent {sent} values, and holds {stored}");
    let waits = waits.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect();
    Ok(Peer { cores: (usage.cpu - before.cpu).div_duration_f64(length), usage, waits })
}

async fn register(victoria: &Victoria, hosts: Vec<Host>) -> Result<Vec<Writer>> {
    let door = Arc::new(Semaphore::new(REGISTERING_AT_ONCE));
    let register = |host| {
        let (door, url) = (door.clone(), format!("{}{}", victoria.url, Victoria::WRITE_PATH));
        async move {
            let _turn = door.acquire().await?;
            // With no roots to load, a client is cheap.
            let client = Client::builder().no_proxy().tls_certs_only([]).build()?;
            let mut writer = Writer { host, client, url, values: 0 };
            writer.write().await?;
            Ok(writer)
        }
    };
    hosts.into_iter().map(register).collect::<JoinSet<_>>().join_all().await.into_iter().collect()
}

impl Writer {
    async fn write(&mut self) -> Result<()> {
        let frame = self.host.frame(Utc::now());
        let body =
            Victoria::encode(&self.host.name(), [(frame.at.wall.timestamp_millis(), &frame.gpus[..])])?;
        let request = self.client.post(&self.url).body(body);
        let request = Victoria::WRITE_HEADERS
            .iter()
            .fold(request, |request, &(name, value)| request.header(name, value));
        Api::succeed(request).await.context("VictoriaMetrics did not take a request")?;
        self.values += values_in(&frame);
        Ok(())
    }
}
