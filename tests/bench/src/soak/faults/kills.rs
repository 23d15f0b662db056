//! The deaths of processes. Each is a descendant of the soak.

use std::fs;

use anyhow::{Context, Result, ensure};
use gpuward_protocol::api::{Repair, RepairState};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::Saboteur;
use crate::rig::children;
use crate::soak::server::Server;
use crate::soak::site::WITNESS;
use crate::soak::until;

const DOOMED: usize = WITNESS + 1;

impl Saboteur {
    pub(super) async fn kill_server(&mut self) -> Result<String> {
        self.route_hosts_to_doomed_server().await?;
        self.site.servers[DOOMED].kill()?;
        self.site.route_to([WITNESS])?;
        self.site.hears_from(&self.site.hosts[WITNESS]).await?;
        self.site.start_servers().await?;
        Ok("the other server took the hosts over".to_owned())
    }

    /// Connections last, so after one kill the survivor would have them all.
    async fn route_hosts_to_doomed_server(&self) -> Result<()> {
        self.site.route_to([DOOMED])?;
        self.site.uplink.reset();
        self.site.recovers().await
    }

    pub(super) fn kill_supervisor(&mut self) -> Result<String> {
        let victim = self.victim();
        let host = &mut self.site.hosts[victim];
        host.kill()?;
        host.start()?;
        Ok(format!("the agent of {} was started again", host.name))
    }

    pub(super) async fn kill_sampler(&mut self) -> Result<String> {
        let victim = self.victim();
        let (host, supervisor) = (&self.site.hosts[victim], self.site.hosts[victim].pid()?);
        let is_sampler = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains("internal-sampler"))
        };
        let sampler = || children(supervisor).into_iter().find(is_sampler);
        let first = until("a sampler runs", async || Ok(sampler())).await?;
        kill(Pid::from_raw(first.cast_signed()), Signal::SIGKILL)?;
        until("another sampler runs", async || Ok(sampler().filter(|&pid| pid != first))).await?;
        Ok(format!("the agent of {} started another", host.name))
    }

    pub(super) async fn kill_backend(&mut self) -> Result<String> {
        let database = &mut self.site.database;
        let busiest = sqlx::query_scalar::<_, i32>(
            "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'gpuward%' ORDER BY state_change DESC LIMIT 1",
        );
        let backend = busiest.fetch_one(&mut database.connect().await?).await?;
        let postmaster = database.primary.pid().context("PostgreSQL is down")?;
        ensure!(children(postmaster).contains(&backend.cast_unsigned()), "backend {backend} has gone");
        kill(Pid::from_raw(backend), Signal::SIGKILL)?;
        let obituary = format!("(PID {backend}) was terminated by signal 9");
        until("PostgreSQL notices", async || Ok(database.primary.output().contains(&obituary).then_some(())))
            .await?;
        database.revive().await?;
        Ok("PostgreSQL ended every session and recovered".to_owned())
    }

    pub(super) async fn kill_postmaster(&mut self) -> Result<String> {
        self.stop_database(Signal::SIGKILL, "automatic recovery in progress").await
    }

    pub(super) async fn restart_database(&mut self) -> Result<String> {
        self.stop_database(Signal::SIGINT, "database system was shut down").await
    }

    async fn stop_database(&mut self, signal: Signal, on_starting: &str) -> Result<String> {
        let database = &mut self.site.database;
        database.primary.stop(signal).await?;
        database.revive().await?;
        ensure!(database.primary.output().contains(on_starting), "PostgreSQL did not say {on_starting:?}");
        Ok(format!("PostgreSQL started again, saying {on_starting:?}"))
    }

    pub(super) async fn fail_over(&mut self) -> Result<String> {
        self.site.database.fail_over().await?;
        self.site.recovers().await?;
        self.site.database.make_standby().await?;
        Ok("the servers left their silent connections, and wrote to the promoted standby".to_owned())
    }

    /// The server that was asked for the repair, and that handed out its action, dies while the action runs.
    pub(super) async fn kill_server_in_repair(&mut self) -> Result<String> {
        self.route_hosts_to_doomed_server().await?;
        let victim = self.victim();
        let host = &self.site.hosts[victim];
        let programs_before = host.programs_run().len();
        fs::write(host.gate(), "")?;
        let path = format!("/api/v1/hosts/{}/repairs", host.name);
        let repair: Repair = self.site.api_of(DOOMED)?.post(&path, &json!({"repair": "reload-uvm"})).await?;
        until("rmmod runs", async || Ok((host.programs_run().len() > programs_before).then_some(()))).await?;
        self.site.servers[DOOMED].kill()?;
        self.site.route_to([WITNESS])?;
        fs::remove_file(host.gate())?;

        let ended = until("the repair ends", async || {
            let repair: Repair = self.site.api.get(&format!("/api/v1/repairs/{}", repair.id)).await?;
            Ok(repair.ended_at.is_some().then_some(repair))
        });
        let ended = ended.await?;
        ensure!(ended.state == RepairState::Succeeded, "{ended:#?}");
        self.site.hosts[victim].repairs += 1;
        self.site.start_servers().await?;
        Ok(format!("the other server finished the repair of {}", ended.host))
    }

    pub(super) async fn kill_servers_in_alert(&mut self) -> Result<String> {
        self.site.receiver.inbox().is_stalling = true;
        self.site.clear_alarm().await?;
        self.site.raise_alarm()?;
        until("a notice arrives", async || Ok((!self.site.receiver.inbox().is_stalling).then_some(())))
            .await?;
        self.site.servers.iter_mut().try_for_each(Server::kill)?;
        self.site.start_servers().await?;
        Ok("both died between sending a notice and recording that".to_owned())
    }
}
