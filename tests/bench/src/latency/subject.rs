//! A real agent on a stand-in host, to which faults happen and on which repairs are run.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use gpuward_protocol::RepairKind;
use gpuward_protocol::agent::DriverState;
use gpuward_protocol::api::HostDetail;
use gpuward_standin::{Host, Scenario};
use nix::time::{ClockId, clock_gettime};

use crate::load::GPUS;
use crate::rig::{Child, Programs, Server, eventually};

/// The only one that its agent allows. Its first step is to run a program, which here is [`NVIDIA_CTK`].
pub const REPAIR: RepairKind = RepairKind::RefreshCdi;

/// Writes the time at which it started beside itself, and then the least that passes for a CDI spec.
const NVIDIA_CTK: &str = r#"#!/bin/sh
date +%s%N >"$0.started"
echo "kind: nvidia.com/gpu" >"${4#--output=}"
"#;

pub struct Subject {
    pub name: String,
    host: Host,
    nvidia_ctk: PathBuf,
    faults: usize,
    _agent: Child,
}

impl Subject {
    /// Returns once the server knows its GPUs.
    pub async fn start(programs: &Programs, server: &Server, number: usize) -> Result<Self> {
        let name = format!("standin-{number}");
        let folder = server.path(&name);
        let mut scenario = Scenario::healthy(GPUS.try_into()?);
        for gpu in &mut scenario.gpus {
            gpu.uuid.replace_range(4..12, &format!("{number:08x}"));
        }
        let host = Host::install(&folder.join("host"), scenario)?;
        let nvidia_ctk = folder.join("nvidia-ctk");
        fs::write(&nvidia_ctk, NVIDIA_CTK)?;
        fs::set_permissions(&nvidia_ctk, Permissions::from_mode(0o755))?;

        let mut run = programs.command("gpuward-agent");
        run.envs(host.environment()).env("GPUWARD_JOIN_TOKEN", &server.join_token);
        run.envs(server.address.pin.map(|pin| ("GPUWARD_PIN", pin.to_string())));
        run.args(["run", "--name", &name, "--server", &server.api.url, &format!("--allow-repairs={REPAIR}")]);
        run.arg("--state-dir").arg(folder.join("state")).arg("--nvidia-ctk").arg(&nvidia_ctk);
        let agent = Child::spawn(&mut run)?;

        let is_ready = async || {
            let page: HostDetail = server.api.get(&format!("/api/v1/hosts/{name}")).await?;
            Ok((page.host.driver.state == DriverState::Ready).then_some(()))
        };
        let ready = eventually("an agent reports its GPUs", Duration::from_secs(60), is_ready).await;
        ready.with_context(|| agent.output())?;
        Ok(Self { name, host, nvidia_ctk, faults: 0, _agent: agent })
    }

    /// Logs a double-bit error of the next GPU, as /dev/kmsg would give it, and says when.
    pub fn fail(&mut self) -> Result<SystemTime> {
        self.faults += 1;
        let gpus = &self.host.scenario().gpus;
        let (sequence, slot) = (self.faults, gpus[self.faults % gpus.len()].slot());
        let awake = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_micros();
        let record = format!(
            "3,{sequence},{awake},-;NVRM: Xid (PCI:{slot}): 48, An uncorrectable double bit error (DBE) has been \
             detected on GPU in the framebuffer at partition 3, subpartition 1.\n"
        );
        let mut log = File::options().append(true).open(self.host.kernel_log())?;
        let now = SystemTime::now();
        log.write_all(record.as_bytes())?;
        Ok(now)
    }

    /// When the program of a repair last started.
    pub fn action_started(&self) -> Result<SystemTime> {
        let nanoseconds = fs::read_to_string(self.nvidia_ctk.with_extension("started"))?;
        Ok(UNIX_EPOCH + Duration::from_nanos(nanoseconds.trim().parse()?))
    }
}
