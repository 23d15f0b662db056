//! The agent's systemd unit, and the agent that runs in it.
//!
//! `systemctl daemon-reload` takes the GPUs from containers that NVIDIA's legacy hook gave them to, and a plain
//! `enable` or `disable` implies one. systemd reads a new unit without it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};
use humantime::format_duration;

use super::settings::{JOIN_TOKEN, Settings};
use super::{Host, within};
use crate::cli::control;

const NAME: &str = "gpuward-agent.service";

pub(super) struct Service<'a> {
    host: &'a Host,
    state_dir: PathBuf,
}

impl<'a> Service<'a> {
    pub fn new(host: &'a Host, settings: &Settings) -> Self {
        Self { host, state_dir: host.state_dir(settings) }
    }

    /// Fails where an agent runs that is not the unit's, since its answers would pass for the service's.
    pub async fn is_running(&self) -> anyhow::Result<bool> {
        let is_active = self.is_active()?;
        ensure!(
            is_active || !self.answers().await,
            "an agent that systemd did not start is using {}: stop it first",
            self.state_dir.display()
        );
        Ok(is_active)
    }

    fn is_active(&self) -> anyhow::Result<bool> {
        Ok(self.host.runs_systemd() && self.ask(&["is-active", "--quiet", NAME])?.status.success())
    }

    async fn answers(&self) -> bool {
        control::is_accepted(&self.state_dir).await.is_ok()
    }

    pub fn enable(&self) -> anyhow::Result<()> {
        self.link("enable")
    }

    pub fn disable(&self) -> anyhow::Result<()> {
        self.link("disable")
    }

    /// An image that is being built has systemd, though not running. Some hosts have none.
    fn link(&self, verb: &str) -> anyhow::Result<()> {
        let is_installed = |folder| self.host.path(folder).join("systemd/systemd").exists();
        if !self.host.runs_systemd() && !["/usr/lib", "/lib"].into_iter().any(is_installed) {
            return Ok(());
        }
        let root = format!("--root={}", self.host.host_root.display());
        let root = (self.host.host_root != Path::new("/")).then_some(root.as_str());
        self.tell(&[verb, "--no-reload"].into_iter().chain(root).chain([NAME]).collect::<Vec<_>>())
    }

    pub fn restart(&self) -> anyhow::Result<()> {
        self.tell(&["restart", NAME])
    }

    pub fn stop(&self) -> anyhow::Result<()> {
        self.tell(&["stop", NAME])
    }

    /// Has systemd forget a unit that has changed or gone, where that can hurt nobody.
    pub fn reread_unit(&self) -> anyhow::Result<()> {
        if self.host.may_run_gpu_containers() {
            println!(
                "Skipped `systemctl daemon-reload`, which could cut the running containers off from their GPUs. \
                 systemd keeps the old unit until the next reload or boot."
            );
            return Ok(());
        }
        self.tell(&["daemon-reload"])
    }

    pub async fn no_repair(&self) -> anyhow::Result<()> {
        let is_free = async || !control::is_repairing(&self.state_dir).await.unwrap_or(false);
        if !is_free().await {
            println!("Waiting for a repair to end.");
            let has_ended = within(self.host.wait, is_free).await;
            ensure!(
                has_ended,
                "a repair is still under way, so nothing was changed: run this again when it ends"
            );
        }
        Ok(())
    }

    /// `systemctl restart` succeeds even if the agent then refuses its settings.
    pub async fn started(&self) -> anyhow::Result<()> {
        within(self.host.wait, async || self.answers().await || !self.is_active().unwrap_or(false)).await;
        ensure!(self.answers().await, "the agent did not start. {}", self.status()?);
        Ok(())
    }

    pub async fn accepted(&self) -> anyhow::Result<()> {
        let is_accepted = async || control::is_accepted(&self.state_dir).await.unwrap_or(false);
        ensure!(
            within(self.host.wait, is_accepted).await,
            "the server accepted no report within {}. {}",
            format_duration(self.host.wait),
            self.status()?
        );
        Ok(())
    }

    fn status(&self) -> anyhow::Result<String> {
        let status = self.ask(&["status", "--no-pager", "--full", NAME])?.stdout;
        Ok(format!(
            "`journalctl -u gpuward-agent` says why.\n{}",
            String::from_utf8_lossy(&status).trim_end()
        ))
    }

    fn tell(&self, arguments: &[&str]) -> anyhow::Result<()> {
        let Output { status, stderr, .. } = self.ask(arguments)?;
        let complaint = String::from_utf8_lossy(&stderr);
        ensure!(status.success(), "`systemctl {}` failed: {}", arguments.join(" "), complaint.trim());
        Ok(())
    }

    fn ask(&self, arguments: &[&str]) -> anyhow::Result<Output> {
        let program = &self.host.systemctl;
        let output =
            Command::new(program).args(arguments).env_remove(JOIN_TOKEN).stdin(Stdio::null()).output();
        output.with_context(|| format!("cannot run {}", program.display()))
    }
}
