//! A simulated machine's operating system: its bus, its kernel log and its processes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use gpuward_agent::kernel_log::{Chunk, Cursor, Entry, KernelLog};
use gpuward_agent::system::{
    Daemon, Device, Holder, Module, PciDevice, Performed, Release, Running, Step, System, Unsearched,
};
use gpuward_protocol::agent::{KernelLine, LineOrigin, Survey};
use tokio::time::{sleep, timeout};

use crate::machine::Machine;
use crate::{daemons, steps, survey};

const STEP_TIME: Duration = Duration::from_millis(300);
const STEP_DEADLINE: Duration = Duration::from_secs(60);

pub struct SimulatedLinux(pub Arc<Machine>);

#[async_trait]
impl System for SimulatedLinux {
    fn release(&self) -> Release {
        release()
    }

    /// A card that has fallen off the bus stays in sysfs until the next boot.
    fn pci_devices(&self) -> Vec<PciDevice> {
        let build = &self.0.build;
        let driver = self.0.start_up().has_driver().then(|| "nvidia".to_owned());
        (0..build.gpus).map(|gpu| PciDevice { pci: build.pci(gpu), driver: driver.clone() }).collect()
    }

    async fn survey(&self) -> Survey {
        survey::take(&self.0.build, &self.0.state(), self.0.wall())
    }

    fn kernel_log(&self, cursor: Option<Cursor>) -> Box<dyn KernelLog> {
        let next = match cursor {
            Some(Cursor::Device { boot, sequence }) if boot == self.0.state().boot => sequence as usize + 1,
            _ => 0,
        };
        Box::new(Log { machine: self.0.clone(), next, opened: false })
    }

    async fn holders(&self, device: Device) -> Result<Vec<Holder>, Unsearched> {
        Ok(daemons::holders(&self.0.build, &self.0.state(), device, self.0.wall()))
    }

    async fn daemons(&self) -> Result<Vec<Daemon>, Unsearched> {
        Ok(daemons::running(&self.0.build, &self.0.state(), self.0.wall()))
    }

    fn modules(&self) -> Vec<Module> {
        [Module::Uvm, Module::Core]
            .into_iter()
            .filter(|module| !self.0.state().unloaded.contains(module))
            .collect()
    }

    fn process(&self, pid: u32) -> Option<Running> {
        let (build, state, now) = (&self.0.build, self.0.state(), self.0.wall());
        let daemon =
            daemons::running(build, &state, now).into_iter().find(|daemon| daemon.process.pid == pid);
        let (name, start_ticks) = match daemon {
            Some(daemon) => (daemons::name(daemon.kind).to_owned(), daemon.process.start_ticks),
            None => {
                let found =
                    daemons::gpu_processes(build, &state, now).into_iter().find(|one| one.pid == pid)?;
                (found.name?, found.start_ticks?)
            }
        };
        Some(Running { name, start_ticks, is_protected: false })
    }

    async fn perform(&self, step: Step<'_>) -> Performed {
        sleep(STEP_TIME).await;
        let is_stuck = step != Step::Reboot && timeout(STEP_DEADLINE, self.0.enter_driver()).await.is_err();
        let result = if is_stuck {
            Err("it did not finish in time")
        } else {
            self.0.change(|state, now| steps::apply(step, &self.0.build, state, now))
        };
        Performed {
            transcript: format!("$ {} (simulated)\n", command(step)),
            result: result.map_err(str::to_owned),
        }
    }
}

/// Roughly what a real host would run.
fn command(step: Step<'_>) -> String {
    match step {
        Step::Unload(module) => format!("rmmod {}", module.name()),
        Step::Load(module) => format!("modprobe {}", module.name()),
        Step::SetPersistence { uuid, enabled } => format!("nvidia-smi -pm {} -i {uuid}", u8::from(enabled)),
        Step::SetComputeMode { uuid, mode } => {
            format!("nvidia-smi -c {} -i {uuid}", mode.as_str().to_uppercase())
        }
        Step::ResetGpu { uuid } => format!("nvidia-smi -r -i {uuid}"),
        Step::MakeDeviceFile(file) => format!("mknod /dev/{}", file.name()),
        Step::RefreshCdi => "nvidia-ctk cdi generate".to_owned(),
        Step::StopUnit(unit) => format!("systemctl stop {unit}"),
        Step::StartUnit(unit) => format!("systemctl start {unit}"),
        Step::RestartUnit(unit) => format!("systemctl restart {unit}"),
        Step::Terminate(process) => format!("kill {}", process.pid),
        Step::Kill(process) => format!("kill -9 {}", process.pid),
        Step::StartMps(launch) if launch.multi_user => {
            "nvidia-cuda-mps-control -d -multiuser-server".to_owned()
        }
        Step::StartMps(_) => "nvidia-cuda-mps-control -d".to_owned(),
        Step::TellMps { request, .. } => format!("echo {request} | nvidia-cuda-mps-control"),
        Step::Reboot => "reboot".to_owned(),
    }
}

struct Log {
    machine: Arc<Machine>,
    next: usize,
    opened: bool,
}

#[async_trait]
impl KernelLog for Log {
    async fn read(&mut self) -> Result<Chunk, String> {
        self.machine.until(|state| !self.opened || state.log.len() > self.next).await;
        let state = self.machine.state();
        let entry = |(sequence, (at, text)): (u64, &(_, String))| Entry {
            line: KernelLine {
                text: text.clone(),
                origin: LineOrigin::Kernel,
                sequence: Some(sequence),
                seen_by_nvml: false,
                folded: 0,
            },
            at: state.stamp(*at),
            cursor: Cursor::Device { boot: state.boot, sequence },
        };
        let entries: Vec<_> = (0..).zip(&state.log).skip(self.next).map(entry).collect();
        (self.next, self.opened) = (state.log.len(), true);
        Ok(Chunk { cursor: entries.last().map(|entry| entry.cursor), entries, missed: 0 })
    }
}

pub fn release() -> Release {
    Release { operating_system: Some("Simulated Linux".into()), kernel: Some("6.8.0-simulated".into()) }
}
