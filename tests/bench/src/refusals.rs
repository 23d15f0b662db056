//! The server's memory while many hosts send the worst bodies at once, and how an honest host fares meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::Utc;
use futures_util::future::join_all;
use gpuward_agent::uplink::Client;
use gpuward_protocol::agent::REPORT_PATH;
use gpuward_protocol::agent::limits::{LIST_ITEMS, REPORT_BYTES};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use crate::load::{self, Host};
use crate::rig::{Figures, Programs, Server, Spread, say};

const MOST_MIB: u64 = 512;

/// Send oversized, compressed, bloated and stalled bodies from many hosts at once
#[derive(clap::Args)]
pub struct Options {
    /// How many hosts send them
    #[arg(long, default_value_t = 500)]
    hosts: u32,
    /// For how long each kind is sent
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

struct Kind {
    name: &'static str,
    headers: String,
    body: Vec<u8>,
    /// The status of its refusal, while the server has room for it.
    expected: u16,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    let server = Server::start(programs, &[]).await?;
    let client = Client::new(&server.address)?;
    let mut hosts = load::hosts(1, options.hosts + 1);
    for host in &mut hosts {
        host.enrol(&client, &server.join_token).await?;
    }
    let mut honest = hosts.pop().context("there are no hosts")?;
    honest.send(&client, Vec::new(), Vec::new()).await?;
    let address = server.api.url.trim_start_matches("http://");

    let mut figures = Figures::default();
    figures.note(format!("{} MiB of peak memory at the start", peak_mib(&server)?));
    for kind in kinds(&mut honest)? {
        say(format!("sending {}", kind.name));
        let (kind, end) = (Arc::new(kind), Instant::now() + Duration::from_secs(options.seconds));
        let send = |host: &Host| {
            tokio::spawn(keep_sending(address.into(), host.credential.clone(), kind.clone(), end))
        };
        let senders = join_all(hosts.iter().map(send));
        let (waits, failures) = report_until(&mut honest, &client, end).await;
        let mut answers = BTreeMap::<u16, usize>::new();
        for statuses in senders.await {
            statuses?.into_iter().for_each(|status| *answers.entry(status).or_default() += 1);
        }
        let is_refused =
            !answers.is_empty() && answers.keys().all(|status| [kind.expected, 429, 503].contains(status));
        figures.target(is_refused, format!("{}: answers by status {answers:?}", kind.name));
        figures.target(failures == 0, format!("  the honest host: {failures} refusals, {waits}"));
        let peak = peak_mib(&server)?;
        figures
            .target(peak <= MOST_MIB, format!("  {peak} MiB of peak memory so far, of at most {MOST_MIB}"));
    }
    Ok(figures)
}

fn kinds(host: &mut Host) -> Result<Vec<Kind>> {
    let kind = |name, extra: &str, length: usize, body, expected| Kind {
        name,
        headers: format!("{extra}Content-Length: {length}\r\n"),
        body,
        expected,
    };
    let whole = |name, body: Vec<u8>| kind(name, "", body.len(), body, 400);
    let tiny =
        [br#"{"status":{"survey":{"containers":["#.to_vec(), b"{},".repeat(REPORT_BYTES / 3 - 20)].concat();
    Ok(vec![
        kind("32 MiB", "", 8 * REPORT_BYTES, vec![b' '; 8 * REPORT_BYTES], 413),
        kind("compressed", "Content-Encoding: gzip\r\n", REPORT_BYTES, vec![0; REPORT_BYTES], 400),
        whole("4 MiB of nesting", vec![b'['; REPORT_BYTES]),
        whole("4 MiB of empty objects", tiny),
        whole("the most that is parsed", serde_json::to_vec(&bloated(host))?),
        kind("stalled a byte short of 4 MiB", "", REPORT_BYTES, vec![b' '; REPORT_BYTES - 1], 408),
    ])
}

/// Just inside the limits on objects and on values, so that it is parsed whole before its sequence is refused.
fn bloated(host: &mut Host) -> Value {
    let daemons = vec![json!({"waiting": vec![json!({"pid": 1}); LIST_ITEMS]}); 62];
    let specs = vec![json!({"missing_files": vec!["a"; LIST_ITEMS]}); 380];
    let survey = json!({"mps": daemons, "cdi_specs": specs});
    json!({"sent": host.frame(Utc::now()).at, "run": host.run, "sequence": u64::MAX, "status": {"survey": survey}})
}

/// Gives the status of each answer.
async fn keep_sending(address: String, credential: String, kind: Arc<Kind>, end: Instant) -> Vec<u16> {
    let head = format!(
        "POST {REPORT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {credential}\r\n{}\r\n",
        kind.headers
    );
    let mut statuses = Vec::new();
    while let Ok(answer) = timeout_at(end, send(&address, &head, &kind.body)).await {
        // A connection that breaks unanswered counts as status 0.
        statuses.push(answer.unwrap_or_default());
        sleep(Duration::from_secs(1)).await;
    }
    statuses
}

async fn send(address: &str, head: &str, body: &[u8]) -> Result<u16> {
    let (mut reader, mut writer) = TcpStream::connect(address).await?.into_split();
    let mut line = [0; 12];
    let write = async {
        writer.write_all(head.as_bytes()).await?;
        writer.write_all(body).await
    };
    tokio::select! {
        biased;
        read = reader.read_exact(&mut line) => read?,
        Err(error) = write => return Err(error.into()),
    };
    Ok(str::from_utf8(&line[9..])?.parse()?)
}

async fn report_until(host: &mut Host, client: &Client, end: Instant) -> (Spread, usize) {
    let (mut waits, mut failures) = (Vec::new(), 0);
    while Instant::now() < end {
        let (began, frame) = (Instant::now(), host.frame(Utc::now()));
        failures += usize::from(host.send(client, vec![frame], Vec::new()).await.is_err());
        waits.push(began.elapsed());
        sleep(Duration::from_millis(100)).await;
    }
    (waits.into_iter().collect(), failures)
}

/// The most that has ever been resident, without PostgreSQL.
fn peak_mib(server: &Server) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.pid()))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(kib.context("the server has ended")?.parse::<u64>()? >> 10)
}
