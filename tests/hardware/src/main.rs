//! Runs the real agent, server and PostgreSQL on this host's GPU, and holds what they say against nvidia-smi.

mod api;
mod fault;
mod inventory;
mod job;
mod proof;
mod samples;
mod smi;
mod stack;
mod verdicts;
mod webhook;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::smi::Smi;
use crate::stack::Stack;
use crate::verdicts::Verdicts;

/// Checks gpuward on a real GPU. It changes no setting, listens only on loopback and allows no repair.
/// One of its own jobs writes through a bad pointer, which leaves an Xid 31 in the kernel log.
#[derive(Parser)]
#[command(
    after_help = "Exit status: 0 if nothing failed, 1 if a check failed, 2 if the checks could not run."
)]
struct Options {
    /// The nvidia-smi index of the GPU to use [default: the first with no compute process]
    #[arg(long)]
    gpu: Option<u32>,

    /// The folder that holds gpuward and gpuward-agent [default: this program's folder]
    #[arg(long)]
    programs: Option<PathBuf>,

    #[command(subcommand)]
    job: Option<Hidden>,
}

#[derive(Subcommand)]
enum Hidden {
    #[command(hide = true)]
    Job { kind: job::Kind },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.job {
        Some(Hidden::Job { kind }) => job::run(kind).map(|()| ExitCode::SUCCESS),
        None => check(options).await,
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

async fn check(options: Options) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let programs = match options.programs {
        Some(folder) => folder,
        None => std::env::current_exe()?.parent().context("this program has no folder")?.to_owned(),
    };
    let gpu = Smi::choose(options.gpu).await?;
    println!(
        "Using {} ({}) with driver {}.",
        gpu.text("name").await?,
        gpu.uuid,
        gpu.text("driver_version").await?
    );

    let mut stack = Stack::new(programs)?;
    let mut verdicts = Verdicts::default();
    let outcome = tokio::select! {
        outcome = run_checks(&mut stack, &gpu, &mut verdicts) => outcome,
        _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
    };
    stack.stop().await;
    if outcome.is_err() || verdicts.any_failed() {
        stack.print_logs();
    }
    outcome.map(|()| verdicts.summarise())
}

async fn run_checks(stack: &mut Stack, gpu: &Smi, verdicts: &mut Verdicts) -> Result<()> {
    verdicts.record("init probe, from the command line", stack.probe(&["init"]).await);
    verdicts.record("quick probe, from the command line", stack.probe(&["quick", "--gpu", &gpu.uuid]).await);

    let api = stack.start_server().await?;
    let receiver = webhook::Receiver::subscribe(&api).await?;
    stack.start_agent(&api)?;

    if !verdicts.record("the agent enrols and reports", inventory::reports(&api, gpu).await) {
        return Ok(());
    }
    verdicts.record("inventory agrees with nvidia-smi", inventory::agrees(&api).await);
    verdicts.record("the PCIe path agrees with sysfs", inventory::path_agrees(&api, gpu).await);
    let name = "the agent's own quick probe passes";
    let reason_not_to_probe = inventory::reason_not_to_probe(&api, gpu).await?;
    match reason_not_to_probe {
        Some(reason) => verdicts.skip(name, reason),
        None => drop(verdicts.record(name, inventory::probe_passes(&api, gpu).await)),
    }
    samples::check(&api, gpu, verdicts).await?;
    fault::check(&api, gpu, &receiver, verdicts).await?;
    let name = "a deep test that the server asks for passes";
    match reason_not_to_probe {
        Some(reason) => verdicts.skip(name, reason),
        None => drop(verdicts.record(name, proof::deep_test_passes(&api, gpu).await)),
    }
    Ok(())
}
