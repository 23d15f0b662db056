//! A real agent on the stand-in NVIDIA libraries, with stand-in programs for its repairs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use gpuward_protocol::BootId;
use gpuward_standin::Scenario;
use uuid::Uuid;

use super::calendar::Calendar;
use super::conditions::Conditions;
use super::kernel_log::{KernelLog, numbers_in};
use super::ledger::Excuses;
use super::spool::Spool;
use super::until;
use crate::rig::Child;

/// Every program that a repair can run, by the agent's option for it.
const PROGRAMS: [&str; 8] =
    ["nvidia-smi", "rmmod", "modprobe", "reboot-program", "systemctl", "systemd-run", "mknod", "nvidia-ctk"];
const PROGRAM: &str = r#"#!/bin/sh
cd "${0%/*}" || exit 1
echo "${0##*/}" "$@" >> record
while [ -e gate ]; do sleep 0.05; done
"#;

pub struct Host {
    pub name: String,
    pub boot: BootId,
    pub hardware: gpuward_standin::Host,
    pub log: Arc<KernelLog>,
    pub conditions: Conditions,
    pub excuses: Excuses,
    /// How many repairs it has been asked for.
    pub repairs: usize,
    root: PathBuf,
    command: Command,
    agent: Option<Child>,
}

impl Host {
    /// `command` runs an agent that knows its server.
    pub fn install(
        folder: &Path,
        index: usize,
        mut command: Command,
        calendar: Arc<Calendar>,
    ) -> Result<Self> {
        let (name, boot) = (format!("soak-{index}"), BootId(Uuid::new_v4()));
        let (root, mut scenario) = (folder.join(&name), Scenario::healthy(2));
        scenario.gpus.iter_mut().for_each(|gpu| gpu.uuid = format!("GPU-{}", Uuid::new_v4()));
        let hardware = gpuward_standin::Host::install(&root, scenario)?;
        fs::write(hardware.proc_root().join("sys/kernel/random/boot_id"), boot.to_string())?;
        for path in [hardware.sys_root().join("module/nvidia_uvm"), root.join("state"), root.join("programs")]
        {
            fs::create_dir_all(path)?;
        }
        command.envs(hardware.environment()).args(["--name", &name, "--allow-repairs=reload-uvm"]);
        command.arg("--state-dir").arg(root.join("state"));
        for program in PROGRAMS {
            let path = root.join("programs").join(program);
            fs::write(&path, PROGRAM)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
            command.arg(format!("--{program}")).arg(path);
        }
        let conditions = Conditions::new(folder, &name)?;
        conditions.impose(&mut command, &root.join("state"));
        let log = Arc::new(KernelLog::open(&hardware.kernel_log(), calendar)?);
        let excuses = Excuses::default();
        Ok(Self { name, boot, hardware, log, conditions, excuses, repairs: 0, root, command, agent: None })
    }

    pub fn start(&mut self) -> Result<()> {
        self.agent = Some(Child::spawn(&mut self.command)?);
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.agent.take().map_or(Ok(()), |mut agent| agent.kill())
    }

    pub fn pid(&self) -> Result<u32> {
        self.agent.as_ref().map(Child::pid).context("the agent is down")
    }

    /// What this run of the agent has logged.
    pub fn output(&self) -> String {
        self.agent.as_ref().map(Child::output).unwrap_or_default()
    }

    pub fn spool(&self) -> Spool {
        Spool(self.root.join("state/spool"))
    }

    /// Waits until this line, or a later one, is on the agent's disk.
    pub async fn spools(&self, number: usize) -> Result<()> {
        let has_it =
            |(_, bytes): &(_, Vec<u8>)| numbers_in(&String::from_utf8_lossy(bytes)).max() >= Some(number);
        until(&format!("{} spools line {number}", self.name), async || {
            Ok(self.spool().segments("events")?.iter().rev().any(has_it).then_some(()))
        })
        .await
    }

    /// While this file exists, no program of a repair ends.
    pub fn gate(&self) -> PathBuf {
        self.root.join("programs/gate")
    }

    /// The command line of each program that a repair has run.
    pub fn programs_run(&self) -> Vec<String> {
        let record = fs::read_to_string(self.root.join("programs/record")).unwrap_or_default();
        record.lines().map(str::to_owned).collect()
    }
}

impl Drop for Host {
    /// A polite stop would wait for a server that may be gone.
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
