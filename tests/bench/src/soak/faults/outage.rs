//! An hour with no server, after which every agent returns at once.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, TimeDelta};
use gpuward_agent::spool::{DEFAULT_LIMIT, Spool};
use gpuward_agent::state::{Durability, StateDir};
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::api::Series;
use gpuward_protocol::{Stamp, Timestamp};
use tokio::time::sleep;

use super::Saboteur;
use crate::load;
use crate::soak::calendar::Calendar;
use crate::soak::host::Host;
use crate::soak::kernel_log::STEADY;
use crate::soak::relay::Passing;
use crate::soak::server::Server;
use crate::soak::{audit, until};

const HOUR: TimeDelta = TimeDelta::hours(1);
const LINES_IN_HOUR: i32 = 900;
/// For the servers to look at the hosts several times, and find every last report an hour old.
const ALONE: Duration = Duration::from_secs(3);

impl Saboteur {
    pub(super) async fn hour_of_outage(&mut self) -> Result<String> {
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

        for ((host, oldest), live) in self.site.hosts.iter().zip(oldest).zip(live) {
            self.has_samples_of_hour(host, began).await?;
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
        Ok("each host's live line was stored ahead of its backlog, and its hour of samples has no gap"
            .to_owned())
    }

    /// Stops the agents, moves every program's clocks on, and leaves on each host what the hour would have.
    async fn skip_hour(&mut self) -> Result<()> {
        let site = &mut self.site;
        let _pen = site.pen.lock().await;
        site.hosts.iter_mut().try_for_each(Host::kill)?;
        let began = site.calendar.now();
        site.calendar.skip(HOUR);
        for server in &mut site.servers {
            server.conditions.wall_ahead += HOUR;
            server.conditions.apply()?;
        }
        for host in &mut site.hosts {
            host.log
                .write_dated(STEADY, (0..LINES_IN_HOUR).map(|line| began + HOUR * line / LINES_IN_HOUR))?;
            spool_samples(host, &site.calendar, began)?;
            host.conditions.wall_ahead += HOUR;
            host.conditions.uptime_ahead += HOUR;
            host.conditions.apply()?;
            host.start()?;
        }
        Ok(())
    }

    async fn has_samples_of_hour(&self, host: &Host, began: Timestamp) -> Result<()> {
        let [from, to] = [began, began + HOUR].map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true));
        let gpu = &host.hardware.scenario().gpus[0].uuid;
        let chart = format!("/api/v1/gpus/{gpu}/series?metric=temperature&from={from}&to={to}&points=10000");
        until(&format!("the chart of {} has the whole hour", host.name), async || {
            let series: Series = self.site.api.get(&chart).await?;
            let samples = series.points.iter().filter(|point| point.value.is_some()).map(|point| point.at);
            let times: Vec<_> = [series.from].into_iter().chain(samples).chain([series.to]).collect();
            Ok(times.windows(2).all(|pair| pair[1] < pair[0] + 2 * REPORT_INTERVAL).then_some(()))
        })
        .await
    }
}

/// Through the agent's own code, with the load generator's readings.
fn spool_samples(host: &Host, calendar: &Calendar, began: Timestamp) -> Result<()> {
    let mut spool = Spool::open(StateDir::create(host.spool(), Durability::Crash)?, DEFAULT_LIMIT)?;
    let (gpus, now) = (&host.hardware.scenario().gpus, chrono::Utc::now());
    let clock_error = host.conditions.wall_ahead - host.conditions.uptime_ahead;
    for (step, mut frame) in (0..).zip(load::Host::new(1, 1).frames(now - HOUR, now)) {
        let at = began + REPORT_INTERVAL * step;
        frame.at =
            Stamp { boot: host.boot, boottime: calendar.since_boot_at(at).into(), wall: at + clock_error };
        frame.gpus.truncate(gpus.len());
        for (sample, gpu) in frame.gpus.iter_mut().zip(gpus) {
            sample.pci = gpu.slot().parse()?;
        }
        spool.push_frame(frame);
    }
    Ok(())
}
