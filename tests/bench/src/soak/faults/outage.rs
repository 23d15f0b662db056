//! An hour with no server, after which every agent returns at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, TimeDelta, Utc};
use futures_util::future::try_join_all;
use gpuward_protocol::agent::Frame;
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::api::Series;
use gpuward_protocol::{Stamp, Timestamp};
use serde::Deserialize;
use tokio::time::sleep;

use super::Saboteur;
use crate::load;
use crate::soak::host::Host;
use crate::soak::kernel_log::STEADY;
use crate::soak::relay::Passing;
use crate::soak::server::Server;
use crate::soak::{audit, until};

const HOUR: TimeDelta = TimeDelta::hours(1);
const LINES_IN_HOUR: i32 = 900;
/// For the servers to look at the hosts several times, and find every last report an hour old.
const ALONE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Gpu {
    host: String,
    uuid: String,
}

impl Saboteur {
    pub(super) async fn hour_of_outage(&mut self) -> Result<String> {
        let gpus = self.site.list::<Gpu>("/api/v1/gpus?").await?;
        let one_gpu_a_host: BTreeMap<_, _> = gpus.into_iter().map(|gpu| (gpu.host, gpu.uuid)).collect();
        self.site.uplink.pass(Passing::Nothing);
        self.site.servers.iter_mut().try_for_each(Server::kill)?;
        let began = self.site.calendar.now();
        let oldest: Vec<_> = self.site.hosts.iter().map(|host| host.log.lines().len()).collect();
        if self.waits_real_hour {
            sleep(HOUR.to_std()?).await;
        } else {
            self.skip_hour().await?;
        }
        self.site.start_servers().await?;
        sleep(ALONE).await;
        let mut live = Vec::new();
        for host in &self.site.hosts {
            let number = host.log.write(STEADY, 1)?.start;
            host.spools(number).await?;
            live.push(number);
        }
        self.site.uplink.reset();
        let returned = Instant::now();
        try_join_all(self.site.hosts.iter().zip(&live).map(|(host, &line)| self.site.stores(host, line)))
            .await?;
        let live_after = returned.elapsed().as_secs_f64();
        for (host, gpu) in &one_gpu_a_host {
            self.has_samples_of_hour(host, gpu, began).await?;
        }
        let (hosts, whole_after) = (one_gpu_a_host.len(), returned.elapsed().as_secs_f64());

        for ((host, oldest), live) in self.site.hosts.iter().zip(oldest).zip(live) {
            let rows = audit::rows(&self.site, host, "xid").await?;
            // Ids rise in the order of storing. The line may be in a fold, which is named for its last.
            let stored_as = |line| {
                let from_there = rows.iter().filter(|row| row.number() >= Some(line));
                from_there.min_by_key(|row| row.number()).map(|row| row.id).context("a line is missing")
            };
            ensure!(
                stored_as(live)? < stored_as(oldest)?,
                "the live line of {} waited for its backlog",
                host.name
            );
        }
        self.return_from_outage = format!(
            "the live lines were stored in {live_after:.1} s, ahead of their backlogs, and the charts of all {hosts} hosts \
             had no gap in {whole_after:.0} s"
        );
        Ok(self.return_from_outage.clone())
    }

    /// Stops the agents, moves every program's clocks on, and leaves on each host what the hour would have.
    async fn skip_hour(&mut self) -> Result<()> {
        let site = &mut self.site;
        let _pen = site.pen.lock().await;
        site.hosts.iter_mut().try_for_each(Host::kill)?;
        site.simulator.kill()?;
        let (began, now) = (site.calendar.now(), Utc::now());
        let readings = load::Host::new(1, 1).frames(now - HOUR, now);
        let hour = || (0..).map(|step| began + REPORT_INTERVAL * step).zip(&readings);

        site.calendar.skip(HOUR);
        let servers = site.servers.iter_mut().map(|server| &mut server.conditions);
        for conditions in servers.chain([&mut site.simulator.conditions]) {
            conditions.wall_ahead += HOUR;
            conditions.apply()?;
        }
        for spool in site.simulator.spools() {
            let last = spool.latest_stamp()?;
            spool.add(hour().map(|(wall, frame)| {
                let boottime = last.boottime + (wall - last.wall).to_std().unwrap_or_default();
                Frame { at: Stamp { boot: last.boot, boottime, wall }, gpus: frame.gpus.clone() }
            }))?;
        }
        for host in &mut site.hosts {
            host.log
                .write_dated(STEADY, (0..LINES_IN_HOUR).map(|line| began + HOUR * line / LINES_IN_HOUR))?;
            let slots = host.hardware.scenario().gpus.iter().map(|gpu| gpu.slot().parse());
            let slots: Vec<_> = slots.collect::<Result<_, _>>()?;
            let clock_error = host.conditions.wall_ahead - host.conditions.uptime_ahead;
            host.spool().add(hour().map(|(at, frame)| {
                let mut gpus = frame.gpus[..slots.len()].to_vec();
                gpus.iter_mut().zip(&slots).for_each(|(gpu, &slot)| gpu.pci = slot);
                let boottime = site.calendar.since_boot_at(at).into();
                Frame { at: Stamp { boot: host.boot, boottime, wall: at + clock_error }, gpus }
            }))?;
            host.conditions.wall_ahead += HOUR;
            host.conditions.uptime_ahead += HOUR;
            host.conditions.apply()?;
            host.start()?;
        }
        site.simulator.start()
    }

    async fn has_samples_of_hour(&self, host: &str, gpu: &str, began: Timestamp) -> Result<()> {
        let [from, to] = [began, began + HOUR].map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true));
        let chart = format!("/api/v1/gpus/{gpu}/series?metric=temperature&from={from}&to={to}&points=10000");
        until(&format!("the chart of {host} has the whole hour"), async || {
            let series: Series = self.site.api.get(&chart).await?;
            let samples = series.points.iter().filter(|point| point.value.is_some()).map(|point| point.at);
            let times: Vec<_> = [series.from].into_iter().chain(samples).chain([series.to]).collect();
            Ok(times.windows(2).all(|pair| pair[1] < pair[0] + 2 * REPORT_INTERVAL).then_some(()))
        })
        .await
    }
}
