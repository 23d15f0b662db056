//! The host that is installed on, and where the agent's files go on it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::geteuid;

use super::settings::{STATE_DIR, Settings};
use crate::cli::DEFAULT_STATE_DIR;
use crate::procfs::{Procfs, cgroup};

pub(super) const PROGRAM: &str = "/usr/local/bin/gpuward-agent";
pub(super) const PACKAGED_PROGRAM: &str = "/usr/bin/gpuward-agent";
pub(super) const SETTINGS: &str = "/etc/gpuward/agent.env";
const SETTINGS_FOLDER: &str = "/etc/gpuward";
const UNIT: &str = "/etc/systemd/system/gpuward-agent.service";
/// The .deb and the .rpm put it there, and a .tar.gz that is unpacked into /usr does not.
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/gpuward-agent.service";

#[derive(Debug, clap::Args)]
pub struct Host {
    /// How long to wait for a repair to end, and then for the server to accept a report
    #[arg(long, env = "GPUWARD_WAIT", value_name = "DURATION", default_value = "2m",
        value_parser = humantime::parse_duration)]
    pub(super) wait: Duration,

    /// Where the host's / is mounted, as when an image is built
    #[arg(long, env = "GPUWARD_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub(super) host_root: PathBuf,

    /// Where the host's /proc is mounted
    #[arg(long, env = "GPUWARD_PROC_ROOT", value_name = "DIR", default_value = "/proc")]
    pub(super) proc_root: PathBuf,

    /// The program that starts and stops the agent's unit
    #[arg(long, env = "GPUWARD_SYSTEMCTL", value_name = "PATH", default_value = "systemctl")]
    pub(super) systemctl: PathBuf,
}

impl Host {
    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.host_root.join(path.trim_start_matches('/'))
    }

    pub(super) fn program(&self) -> PathBuf {
        self.path(PROGRAM)
    }

    pub(super) fn unit(&self) -> PathBuf {
        self.path(UNIT)
    }

    pub(super) fn settings(&self) -> PathBuf {
        self.path(SETTINGS)
    }

    pub(super) fn state_dir(&self, settings: &Settings) -> PathBuf {
        self.path(settings.get(STATE_DIR).unwrap_or(DEFAULT_STATE_DIR))
    }

    pub(super) fn runs_systemd(&self) -> bool {
        self.path("/run/systemd/system").is_dir()
    }

    /// A unit of ours overrides the package's, so a host with both is still ours to upgrade and uninstall.
    pub(super) fn has_the_package(&self) -> bool {
        self.path(PACKAGED_UNIT).exists() && !(self.unit().exists() && self.program().exists())
    }

    pub(super) fn require_root(&self) -> anyhow::Result<()> {
        ensure!(geteuid().is_root() || self.host_root != Path::new("/"), "this needs root");
        Ok(())
    }

    /// Keeps a second installer out until it is dropped.
    pub(super) fn lock(&self) -> anyhow::Result<File> {
        self.require_root()?;
        let folder = self.path(SETTINGS_FOLDER);
        let made = DirBuilder::new().recursive(true).mode(0o755).create(&folder);
        let file = made.and_then(|()| File::open(&folder));
        let file = file.with_context(|| format!("cannot make {}", folder.display()))?;
        file.try_lock().context("another installation is under way on this host")?;
        Ok(file)
    }

    /// Whether a container has NVIDIA's device files, or cannot be looked into.
    pub(super) fn may_run_gpu_containers(&self) -> bool {
        let procfs = Procfs::new(&self.proc_root);
        let Ok(entries) = std::fs::read_dir(&self.proc_root) else { return true };
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|pid: u32| {
            cgroup::place(&procfs.read(pid, "cgroup").unwrap_or_default()).container.is_some()
                && procfs.path(pid, "root/dev/nvidiactl").try_exists().unwrap_or(true)
        })
    }
}
