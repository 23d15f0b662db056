//! Everything that the faults strike, and the work that goes on meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::TimeDelta;
use futures_util::future::try_join_all;
use gpuward_protocol::IncidentId;
use gpuward_protocol::api::{Incident, Page};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::calendar::Calendar;
use super::database::Database;
use super::host::Host;
use super::kernel_log::{ALARM, KernelLog, STEADY};
use super::ledger::Row;
use super::receiver::Receiver;
use super::relay::{Relay, Target};
use super::server::Server;
use super::simulator::Simulator;
use super::{Options, conditions, until};
use crate::rig::{Api, Programs, scratch};

/// The index of the server and of the host that are spared the random kills, so that their memory can be watched.
pub const WITNESS: usize = 0;
/// The host whose faults make the alerts. Its clock is a day wrong from the start.
pub const ALARMIST: usize = 1;
const LINE_EVERY: Duration = Duration::from_millis(300);

/// It is dropped in the order of its fields.
pub struct Site {
    _steady_lines: AbortOnDropHandle<Result<()>>,
    /// No steady line is written while this is held.
    pub pen: Arc<Mutex<()>>,
    pub calendar: Arc<Calendar>,
    pub hosts: Vec<Host>,
    pub simulator: Simulator,
    pub servers: Vec<Server>,
    pub database: Database,
    /// Between the hosts and the servers.
    pub uplink: Relay,
    /// Between the soak itself and the servers. It never fails.
    front: Relay,
    pub api: Api,
    pub admin_token: String,
    pub receiver: Receiver,
    pub channel: i64,
    /// The incident of each alarm that has been raised and cleared.
    pub alarms: Vec<IncidentId>,
    _folder: TempDir,
}

impl Site {
    pub async fn start(programs: &Programs, options: &Options) -> Result<Self> {
        let (folder, calendar) = (scratch()?, Arc::new(Calendar::new()?));
        conditions::compile(folder.path())?;
        let database = Database::start(folder.path()).await?;
        let (admin_token, join_token) = (Uuid::new_v4().to_string(), Uuid::new_v4().to_string());
        let (uplink, front) = (Relay::start().await?, Relay::start().await?);
        let command = |program, subcommand| {
            let mut command = programs.command(program);
            command
                .arg(subcommand)
                .env("GPUWARD_JOIN_TOKEN", &join_token)
                .env("GPUWARD_SERVER", uplink.url());
            command
        };
        let server = |index| {
            let mut serve = command("gpuward", "serve");
            serve.env("GPUWARD_DATABASE_URL", database.url()).env("GPUWARD_ADMIN_TOKEN", &admin_token);
            Server::install(folder.path(), index, serve)
        };
        let host =
            |index| Host::install(folder.path(), index, command("gpuward-agent", "run"), calendar.clone());
        let servers = (0..2).map(server).collect::<Result<_>>()?;
        let hosts: Vec<_> = (0..options.agents.into()).map(host).collect::<Result<_>>()?;
        let simulator = Simulator::install(folder.path(), options.simulated, command("gpuward", "simulate"))?;

        let pen = Arc::new(Mutex::new(()));
        let _pen_in_hand = pen.clone().lock_owned().await;
        let logs = hosts.iter().map(|host| host.log.clone()).collect();
        let mut site = Self {
            _steady_lines: AbortOnDropHandle::new(tokio::spawn(write_steadily(logs, pen.clone()))),
            api: Api::new(&front.url(), &admin_token)?,
            receiver: Receiver::start().await?,
            channel: 0,
            alarms: Vec::new(),
            pen,
            calendar,
            hosts,
            simulator,
            servers,
            database,
            uplink,
            front,
            admin_token,
            _folder: folder,
        };
        site.open(usize::from(options.agents) + options.simulated)
            .await
            .with_context(|| site.last_words())?;
        Ok(site)
    }

    async fn open(&mut self, fleet: usize) -> Result<()> {
        self.start_servers().await?;
        let topics = ["incidents", "attention", "holds"];
        let channel = json!({"name": "soak", "kind": "webhook", "url": self.receiver.url, "topics": topics});
        let channel: Value = self.api.post("/api/v1/channels", &channel).await?;
        self.channel = channel["id"].as_i64().context("the channel has no id")?;
        self.hosts[ALARMIST].conditions.wall_ahead = TimeDelta::days(1);
        self.hosts[ALARMIST].conditions.apply()?;
        self.hosts.iter_mut().try_for_each(Host::start)?;
        self.simulator.start()?;
        until("every host has listed its GPUs", async || {
            let gpus = self.list::<Value>("/api/v1/gpus?").await?;
            let hosts: BTreeSet<_> = gpus.iter().map(|gpu| gpu["host"].as_str()).collect();
            Ok((hosts.len() == fleet).then_some(()))
        })
        .await?;
        self.recovers().await
    }

    /// Starts those that are down, and has the balancers use them all.
    pub async fn start_servers(&mut self) -> Result<()> {
        try_join_all(self.servers.iter_mut().map(Server::start)).await?;
        self.route_to(0..self.servers.len())
    }

    pub fn route_to(&self, servers: impl IntoIterator<Item = usize>) -> Result<()> {
        let target = |index: usize| self.servers[index].address().map(Target::Tcp);
        let targets: Vec<_> = servers.into_iter().map(target).collect::<Result<_>>()?;
        self.uplink.aim(targets.clone());
        self.front.aim(targets);
        Ok(())
    }

    /// A client of one server, past the balancer.
    pub fn api_of(&self, server: usize) -> Result<Api> {
        Api::new(&format!("http://{}", self.servers[server].address()?), &self.admin_token)
    }

    /// Waits until both servers are ready, and a new line of each host is stored.
    pub async fn recovers(&self) -> Result<()> {
        for server in 0..self.servers.len() {
            let api = self.api_of(server)?;
            let is_ready = async || Ok(Some(Api::succeed(api.request(Method::GET, "/readyz")).await?));
            until(&format!("server {server} is ready"), is_ready).await?;
        }
        try_join_all(self.hosts.iter().map(|host| self.hears_from(host))).await.map(drop)
    }

    pub async fn hears_from(&self, host: &Host) -> Result<()> {
        self.stores(host, host.log.write(STEADY, 1)?.start).await
    }

    /// Waits until this line, or a later one, is in the API.
    pub async fn stores(&self, host: &Host, number: usize) -> Result<()> {
        let newest = format!("/api/v1/events?host={}&kind=xid&limit=1", host.name);
        until(&format!("line {number} of {} is stored", host.name), async || {
            let page: Page<Row> = self.api.get(&newest).await?;
            Ok((page.items.first().and_then(Row::number) >= Some(number)).then_some(()))
        })
        .await
    }

    pub fn raise_alarm(&self) -> Result<()> {
        self.hosts[ALARMIST].log.write(ALARM, 1).map(drop)
    }

    /// Waits for the alarm's incident and resolves it, so that the next alarm makes a new alert.
    pub async fn clear_alarm(&mut self) -> Result<()> {
        let open = format!("/api/v1/incidents?state=open&host={}&", self.hosts[ALARMIST].name);
        let find = async || {
            let incidents = self.list::<Incident>(&open).await?;
            anyhow::Ok(
                incidents.iter().find(|incident| incident.code == Some(ALARM)).map(|incident| incident.id),
            )
        };
        let id = until("the alarm opens an incident", &find).await?;
        until("the alarm is resolved", async || {
            if find().await?.is_some() {
                let reason = json!({"reason": "The soak raised it."});
                self.api.post::<Value>(&format!("/api/v1/incidents/{id}/resolve"), &reason).await?;
            }
            Ok(Some(()))
        })
        .await?;
        self.alarms.push(id);
        Ok(())
    }

    /// Every item of a list. `path` ends with `?` or `&`.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let request = self.api.request(Method::GET, &format!("{path}limit=1000"));
            let page: Page<T> = Api::succeed(request.query(&[("cursor", cursor)])).await?.json().await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// The end of each program's log, for when the soak cannot go on.
    pub fn last_words(&self) -> String {
        let servers =
            self.servers.iter().enumerate().map(|(index, it)| (format!("server {index}"), it.output()));
        let hosts = self.hosts.iter().map(|host| (host.name.clone(), host.output()));
        let logs = servers.chain(hosts).chain([("PostgreSQL".to_owned(), self.database.primary.output())]);
        let end = |(name, log): (String, String)| {
            let lines: Vec<_> = log.lines().map(|line| format!("\n  {line:.300}")).collect();
            format!("\n{name} last said:{}", lines[lines.len().saturating_sub(8)..].concat())
        };
        logs.map(end).collect()
    }
}

async fn write_steadily(logs: Vec<Arc<KernelLog>>, pen: Arc<Mutex<()>>) -> Result<()> {
    let gap = LINE_EVERY.div_f64(logs.len() as f64);
    for log in logs.iter().cycle() {
        tokio::time::sleep(gap).await;
        let _pen = pen.lock().await;
        log.write(STEADY, 1)?;
    }
    Ok(())
}
