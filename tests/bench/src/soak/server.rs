//! One of the servers that share the database.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::conditions::Conditions;
use crate::rig::Child;

pub struct Server {
    pub conditions: Conditions,
    command: Command,
    running: Option<(Child, SocketAddr)>,
}

impl Server {
    /// `command` serves, and knows its database and its tokens.
    pub fn install(folder: &Path, index: usize, mut command: Command) -> Result<Self> {
        let name = format!("server-{index}");
        let (conditions, data) = (Conditions::new(folder, &name)?, folder.join(name));
        fs::create_dir(&data)?;
        command.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(&data);
        conditions.impose(&mut command, &data);
        Ok(Self { conditions, command, running: None })
    }

    /// Does nothing if it is running.
    pub async fn start(&mut self) -> Result<()> {
        if self.running.is_none() {
            let mut child = Child::spawn(&mut self.command)?;
            let address = child.says("gpuward is listening on http://").await?.trim().parse()?;
            self.running = Some((child, address));
        }
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.running.take().map_or(Ok(()), |(mut child, _)| child.kill())
    }

    pub fn pid(&self) -> Result<u32> {
        self.running.as_ref().map(|(child, _)| child.pid()).context("the server is down")
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.running.as_ref().map(|&(_, address)| address).context("the server is down")
    }

    pub fn output(&self) -> String {
        self.running.as_ref().map(|(child, _)| child.output()).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
