//! The real host: its clocks, its files and programs, and the agent's child processes.

mod allocations;
mod bus;
mod cdi;
mod children;
mod clock;
mod daemons;
mod device_files;
mod holders;
mod mps;
mod programs;
mod signals;
#[cfg(test)]
mod tests;
mod tether;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use gpuward_protocol::agent::Survey;

pub(crate) use self::bus::Bus;
pub use self::children::ChildProcesses;
pub(crate) use self::children::SamplerChild;
pub use self::clock::SystemClock;
pub use self::programs::Programs;
use self::tether::Tether;
use crate::clock::Clock;
use crate::kernel_log::{self, Cursor, KernelLog};
use crate::procfs::Procfs;
use crate::survey::Surveyor;
use crate::system::{
    Daemon, Device, Holder, Module, PciDevice, Performed, Release, Running, Step, System, Unsearched,
};

/// Reading /proc can wait on a process that is stuck in the driver.
const PROC_DEADLINE: Duration = Duration::from_secs(20);

/// Where the kernel's file systems and its log are.
#[derive(Debug, Clone, clap::Args)]
pub struct Roots {
    /// /dev/kmsg, or a growing file of its records or of dmesg or syslog lines [default: kmsg under --dev-root]
    #[arg(long, env = "GPUWARD_KERNEL_LOG", value_name = "PATH")]
    pub kernel_log: Option<PathBuf>,

    /// Where the host's /proc is mounted
    #[arg(long, env = "GPUWARD_PROC_ROOT", value_name = "DIR", default_value = "/proc")]
    pub proc_root: PathBuf,

    /// Where the host's /sys is mounted
    #[arg(long, env = "GPUWARD_SYS_ROOT", value_name = "DIR", default_value = "/sys")]
    pub sys_root: PathBuf,

    /// Where the host's /dev is mounted
    #[arg(long, env = "GPUWARD_DEV_ROOT", value_name = "DIR", default_value = "/dev")]
    pub dev_root: PathBuf,

    /// Where the host's / is mounted, for the driver's files and the container engines' settings
    #[arg(long, env = "GPUWARD_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// The program that starts an MPS daemon, and speaks to one
    #[arg(long, env = "GPUWARD_MPS_CONTROL", value_name = "PATH", default_value = "nvidia-cuda-mps-control")]
    pub mps_control: PathBuf,

    /// The program that reads the version of the driver's module on disk
    #[arg(long, env = "GPUWARD_MODINFO", value_name = "PATH", default_value = "/sbin/modinfo")]
    pub modinfo: PathBuf,
}

impl Default for Roots {
    fn default() -> Self {
        Self {
            kernel_log: None,
            proc_root: "/proc".into(),
            sys_root: "/sys".into(),
            dev_root: "/dev".into(),
            host_root: "/".into(),
            mps_control: "nvidia-cuda-mps-control".into(),
            modinfo: "/sbin/modinfo".into(),
        }
    }
}

impl Roots {
    pub fn kernel_log_path(&self) -> PathBuf {
        self.kernel_log.clone().unwrap_or_else(|| self.dev_root.join("kmsg"))
    }

    pub fn pci_devices(&self) -> Vec<PciDevice> {
        Bus::default().scan(&self.sys_root)
    }
}

pub struct Linux {
    roots: Roots,
    programs: Programs,
    clock: Arc<dyn Clock>,
    bus: Mutex<Bus>,
    surveyor: Surveyor,
    tether: Tether,
}

impl Linux {
    pub fn new(roots: Roots, programs: Programs, clock: Arc<dyn Clock>, state_dir: &Path) -> Self {
        let (surveyor, tether) = (Surveyor::new(&roots), Tether::in_folder(state_dir));
        Self { roots, programs, clock, bus: Mutex::default(), surveyor, tether }
    }
}

#[async_trait]
impl System for Linux {
    fn release(&self) -> Release {
        let description =
            ["/etc/os-release", "/usr/lib/os-release"].map(Path::new).into_iter().find_map(read_trimmed);
        let pretty_name = |text: String| {
            let value = text.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
            Some(value.trim_matches(['"', '\'']).to_owned())
        };
        Release {
            operating_system: description.and_then(pretty_name),
            kernel: read_trimmed(&self.roots.proc_root.join("sys/kernel/osrelease")),
        }
    }

    fn pci_devices(&self) -> Vec<PciDevice> {
        self.bus.lock().unwrap_or_else(PoisonError::into_inner).scan(&self.roots.sys_root)
    }

    fn kernel_log(&self, cursor: Option<Cursor>) -> Box<dyn KernelLog> {
        kernel_log::open(&self.roots.kernel_log_path(), cursor, self.clock.clone())
    }

    async fn holders(&self, device: Device) -> Result<Vec<Holder>, Unsearched> {
        let roots = self.roots.clone();
        search_proc(move || holders::find(&roots, device)).await
    }

    async fn daemons(&self) -> Result<Vec<Daemon>, Unsearched> {
        let procfs = Procfs::new(&self.roots.proc_root);
        search_proc(move || daemons::find(&procfs)).await
    }

    fn modules(&self) -> Vec<Module> {
        let is_loaded = |module: &Module| self.roots.sys_root.join("module").join(module.name()).is_dir();
        Module::ALL.into_iter().filter(is_loaded).collect()
    }

    fn process(&self, pid: u32) -> Option<Running> {
        let stat = Procfs::new(&self.roots.proc_root).stat(pid)?;
        let is_ours = [pid, stat.parent].contains(&std::process::id());
        let is_protected = pid == 1 || stat.is_kernel_thread || is_ours;
        Some(Running { name: stat.name, start_ticks: stat.start_ticks, is_protected })
    }

    async fn survey(&self) -> Survey {
        self.surveyor.survey().await
    }

    async fn allocated_gpus(&self) -> Result<BTreeSet<String>, Unsearched> {
        let proc_root = self.roots.proc_root.clone();
        search_proc(move || allocations::find(&proc_root)).await
    }

    async fn perform(&self, step: Step<'_>) -> Performed {
        self.programs.perform(&self.roots, &self.tether, step).await
    }

    fn is_performing(&self) -> bool {
        self.tether.is_held()
    }
}

async fn search_proc<T: Send + 'static>(
    search: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unsearched> {
    let search = tokio::task::spawn_blocking(search);
    tokio::time::timeout(PROC_DEADLINE, search).await.ok().and_then(Result::ok).ok_or(Unsearched)
}

pub(crate) fn read_trimmed(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
