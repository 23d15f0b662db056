//! The simulated hosts, which give the fleet its bulk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::conditions::Conditions;
use super::spool::Spool;
use crate::rig::Child;

pub struct Simulator {
    pub conditions: Conditions,
    hosts: usize,
    state: PathBuf,
    command: Command,
    running: Option<Child>,
}

impl Simulator {
    /// `command` simulates, and knows its server.
    pub fn install(folder: &Path, hosts: usize, mut command: Command) -> Result<Self> {
        let (conditions, state) = (Conditions::new(folder, "simulator")?, folder.join("simulator"));
        fs::create_dir(&state)?;
        command.args(["--hosts", &hosts.to_string(), "--state-dir"]).arg(&state);
        conditions.impose(&mut command, &state);
        Ok(Self { conditions, hosts, state, command, running: None })
    }

    pub fn start(&mut self) -> Result<()> {
        self.running = (self.hosts > 0).then(|| Child::spawn(&mut self.command)).transpose()?;
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.running.take().map_or(Ok(()), |mut child| child.kill())
    }

    pub fn spools(&self) -> impl Iterator<Item = Spool> {
        (1..=self.hosts).map(|number| Spool(self.state.join(format!("sim-{number:05}/spool"))))
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
