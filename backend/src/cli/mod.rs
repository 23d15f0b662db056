//! The `gpuward` command.

mod compat;
mod demo;
mod gpus;
mod hosts;
mod incidents;
mod listing;
mod output;
mod remote;
mod repair;
mod status;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::{Clock, ServeOptions, Server};

/// Says what broke in a GPU fleet, repairs it and proves the repair.
#[derive(Parser)]
#[command(name = "gpuward", version)]
struct Cli {
    /// How much to log: error, warn, info, debug or trace
    #[arg(long, env = "GPUWARD_LOG", default_value = "info", global = true)]
    log: Level,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the server
    Serve(ServeOptions),
    /// Run the server with a simulated fleet, and watch this machine's own GPUs if it has any
    Demo(demo::Options),
    /// Run simulated hosts against a server
    Simulate(gpuward_simulator::Options),
    #[command(flatten)]
    Database(crate::backup::commands::Command),
    /// Print a one-time link that signs in as an administrator. It needs only the database
    RecoverAdmin(crate::access::RecoveryOptions),
    /// Show how many GPUs can take work, and what needs a person
    Status(status::Options),
    /// List hosts, or show one
    Hosts(hosts::Options),
    /// List GPUs, or show one
    Gpus(gpus::Options),
    /// List incidents, or show one
    Incidents(incidents::Options),
    /// Preview, run, follow or cancel a repair
    #[command(subcommand)]
    Repair(repair::Command),
    /// List the hosts that cannot run a CUDA version, and why
    Compat(compat::Options),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    // The demo's agent for this machine starts its children by running this program again.
    if let Some(status) = gpuward_simulator::child_role() {
        return status;
    }
    match run(Cli::parse()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    start_logging(cli.log);
    // Every agent keeps a connection open, and the usual soft limit is 1,024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, most, most) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let stop = stop_on_signal()?;
    match cli.command {
        Command::Serve(options) => serve(&options, &stop).await,
        Command::Demo(options) => demo::run(options, &stop).await,
        Command::Simulate(options) => gpuward_simulator::run(options, stop).await,
        Command::Database(command) => until(&stop, crate::backup::commands::run(command)).await,
        Command::RecoverAdmin(options) => {
            output::print(&until(&stop, crate::access::recover_admin(options)).await?)
        }
        Command::Status(options) => until(&stop, status::run(options)).await,
        Command::Hosts(options) => until(&stop, hosts::run(options)).await,
        Command::Gpus(options) => until(&stop, gpus::run(options)).await,
        Command::Incidents(options) => until(&stop, incidents::run(options)).await,
        Command::Repair(command) => return until(&stop, repair::run(command)).await,
        Command::Compat(options) => until(&stop, compat::run(options)).await,
        Command::Completions { shell } => completions(shell),
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn until<T>(
    stop: &CancellationToken,
    command: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    stop.run_until_cancelled(command).await.context("interrupted")?
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Written to the output directly, it would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpuward", &mut script);
    output::print(String::from_utf8(script)?.trim_end())
}

async fn serve(options: &ServeOptions, stop: &CancellationToken) -> anyhow::Result<()> {
    let server = Server::start(options, Clock::default()).await?;
    let setup_link = server.setup_link().await?;
    announce(&server);
    if let Some(link) = setup_link {
        say(&format!("Set up the first administrator: {link}"));
    }
    server.run_until(stop).await
}

fn announce(server: &Server) {
    say(&format!("gpuward is listening on {}", server.url()));
    if let Some(pin) = server.pin() {
        say(&format!("It made its own certificate. Give agents --pin {pin}"));
    }
}

/// Prints a line. Unlike `println!`, it does not end the server if its reader has gone away.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn start_logging(level: Level) {
    // Thousands of simulated agents would drown the server's own lines.
    let others = if level > Level::INFO { Level::INFO } else { level.min(Level::WARN) };
    let filter = Targets::new()
        .with_target("gpuward", level)
        .with_target("gpuward_agent", others)
        // It repeats errors that we report, and can quote whole pods with their secrets.
        .with_target("kube_client", LevelFilter::OFF)
        .with_default(others);
    let format =
        tracing_subscriber::fmt::layer().with_target(false).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(format.with_writer(std::io::stderr)).with(filter).init();
}

fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_has_a_variable() {
        fn check(command: &clap::Command) {
            for option in command.get_arguments().filter(|argument| !argument.is_positional()) {
                let variable = option.get_env().unwrap_or_default().to_string_lossy();
                assert!(variable.starts_with("GPUWARD_"), "--{} has no variable", option.get_id());
            }
            command.get_subcommands().for_each(check);
        }
        check(&Cli::command());
        Cli::command().debug_assert();
    }
}
