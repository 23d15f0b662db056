//! Running Slurm's programs: where they are, what they inherit, and how long they get.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;
use tokio::process::Command;

/// Variables such as `SINFO_PARTITION` would hide nodes, and the server's own hold its secrets.
const INHERITED: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"];

#[derive(Clone, clap::Args)]
pub struct SlurmOptions {
    /// Drain held hosts in Slurm, and wait for their jobs before a repair
    #[arg(long, env = "GPUWARD_SLURM", value_parser = BoolishValueParser::new())]
    pub(super) slurm: bool,

    /// The folder with scontrol, sinfo and squeue [default: look on PATH]
    #[arg(long, env = "GPUWARD_SLURM_BIN", value_name = "FOLDER", requires = "slurm")]
    slurm_bin: Option<PathBuf>,

    /// The slurm.conf that they should read [default: their own]
    #[arg(long, env = "GPUWARD_SLURM_CONF", value_name = "FILE", requires = "slurm")]
    slurm_conf: Option<PathBuf>,

    /// How long each of them may take
    #[arg(long, env = "GPUWARD_SLURM_TIMEOUT", default_value = "20s", value_parser = humantime::parse_duration)]
    slurm_timeout: Duration,

    /// Reboot Slurm's nodes with `scontrol reboot` instead of through their agents
    #[arg(long, env = "GPUWARD_SLURM_REBOOT", value_parser = BoolishValueParser::new())]
    pub(super) slurm_reboot: bool,
}

pub struct Program {
    name: &'static str,
    path: PathBuf,
    conf: Option<PathBuf>,
    deadline: Duration,
}

impl Program {
    pub fn find(name: &'static str, options: &SlurmOptions) -> anyhow::Result<Self> {
        ensure!(!options.slurm_timeout.is_zero(), "--slurm-timeout must be more than zero");
        let path = match &options.slurm_bin {
            Some(folder) => Some(folder.join(name))
                .filter(|path| path.is_file())
                .with_context(|| format!("--slurm-bin: there is no {name} in {}", folder.display()))?,
            None => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .map(|folder| folder.join(name))
                .find(|path| path.is_absolute() && path.is_file())
                .with_context(|| {
                    format!("{name} is not on PATH: install Slurm's commands, or give --slurm-bin")
                })?,
        };
        Ok(Self { name, path, conf: options.slurm_conf.clone(), deadline: options.slurm_timeout })
    }

    pub async fn run(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let name = self.name;
        let mut command = Command::new(&self.path);
        command
            .args(arguments)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(self.conf.iter().map(|file| ("SLURM_CONF", file)))
            .env("SLURM_TIME_FORMAT", "%s")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(self.deadline, command.output())
            .await
            .map_err(|_| anyhow!("{name} did not answer in {}", humantime::format_duration(self.deadline)))?
            .with_context(|| format!("Cannot run {name}"))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "");
        if !output.status.success() {
            let said = text(&output.stderr) + " " + &text(&output.stdout);
            let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
            anyhow::bail!("{name} failed ({}): {said:.300}", output.status);
        }
        Ok(text(&output.stdout))
    }
}
