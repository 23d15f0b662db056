//! The `gpuward-agent` command line.

pub(crate) mod control;
mod roles;
pub mod run;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

pub(crate) use self::control::hung_gpus;
pub use self::roles::child_role;
use crate::{doctor, epilog, explain, install, probe, runtime, stalls, watch};

pub(crate) const DEFAULT_STATE_DIR: &str = "/var/lib/gpuward-agent";

/// Watches the GPUs of this host for a gpuward server.
#[derive(Parser)]
#[command(name = "gpuward-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How much to log: error, warn, info or debug
    #[arg(long, env = "GPUWARD_LOG", value_name = "LEVEL", default_value = "info", global = true)]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Enrol with a server, and report to it until stopped
    Run(Box<run::Options>),
    /// Install this program as a systemd service, or change its settings, and wait until the server accepts it
    Install(Box<install::Options>),
    /// Replace the installed agent with the server's, with no join token
    Upgrade(install::Host),
    /// Restart the service, once no repair is under way
    Restart(install::Host),
    /// Stop the service and remove it
    Uninstall(install::UninstallOptions),
    /// Make the running agent let go of the driver for a time, as for an upgrade or a reset by hand
    Pause(control::PauseOptions),
    /// End a pause early
    Resume(control::ResumeOptions),
    /// Find the first layer at which CUDA fails for you here, with no server and no root
    Doctor(doctor::Options),
    /// Test CUDA on this host, with no server
    Probe(probe::command::Options),
    /// Check a Slurm job's GPUs as it ends, in under 2 s
    Epilog(epilog::Options),
    /// Say what the GPU errors in a log or an error message mean
    Explain(explain::Options),
    /// Run a job untouched, and explain its failure or its stalls
    Watch(watch::Options),
    /// Say where a running job's lost time goes
    Stalls(stalls::command::Options),
    #[command(flatten)]
    WatchHelper(watch::helper::Role),
}

pub fn main() -> ExitCode {
    if let Some(code) = child_role() {
        return code;
    }
    let cli = Cli::parse();
    let colour = std::io::stderr().is_terminal();
    let logger = tracing_subscriber::fmt().with_max_level(cli.log).with_target(false).with_ansi(colour);
    logger.with_writer(std::io::stderr).log_internal_errors(false).init();
    let result = match cli.command {
        Command::Run(options) => block_on(run_until_signalled(*options)),
        Command::Install(options) => block_on(install::install(*options)),
        Command::Upgrade(host) => block_on(install::upgrade(host)),
        Command::Restart(host) => block_on(install::restart(host)),
        Command::Uninstall(options) => block_on(install::uninstall(options)),
        Command::Pause(options) => block_on(control::pause(options)),
        Command::Resume(options) => block_on(control::resume(options)),
        Command::Doctor(options) => return doctor::run(options),
        Command::Probe(options) => return probe::command::run(options),
        Command::Epilog(options) => return epilog::run(options),
        Command::Explain(options) => explain::run(options),
        Command::Watch(options) => return watch::run(options),
        Command::Stalls(options) => stalls::command::run(options),
        Command::WatchHelper(role) => return role.run(),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    runtime::block_on(work).context("cannot start the runtime")?
}

async fn run_until_signalled(options: run::Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stopper.cancel();
    });
    run::run(options, stop).await
}
