//! `gpuward-agent probe`: runs one probe for a person or a script.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Deep, DriverState, Measured, ProbeLevel, ProbeOutcome, ProbeResult};

use super::child::{self, Children, Settings};
use super::deep::host::{Board, Run};
use super::deep::{Plant, display};
use super::targets::{GpuId, Listing};
use super::{Order, ProbeRequest, latency};
use crate::runtime;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const NO_VERDICT: u8 = 3;

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(after_help = "Exit status: 0 if every probe passed, 1 if any failed, 2 for a wrong argument, \
                        and 3 if any was skipped, unsupported or inconclusive.")]
pub struct Options {
    /// `init` starts CUDA and counts devices. `quick` also allocates, copies and runs a kernel on each GPU.
    /// `deep` tests the memory, arithmetic and links of the empty GPUs, all at once and under full load.
    /// `fork` shows what a fork does to CUDA. `latency` looks for stalls. `memory` finds the largest block that
    /// an empty GPU can give
    #[arg(env = "GPUWARD_LEVEL")]
    level: ProbeLevel,

    /// The GPU to probe: its nvidia-smi index, its UUID or its PCI address [default: every GPU]
    #[arg(long, env = "GPUWARD_GPU", value_name = "ID")]
    gpu: Option<GpuId>,

    /// Print {"results": [...]} in place of a line for each probe
    #[arg(long, env = "GPUWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,

    /// How long `deep` or `latency` runs [default: 60s and 4s]
    #[arg(long, visible_alias = "for", env = "GPUWARD_DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// Test `deep` itself: put these faults in its own data, so that it must fail and say where they are
    #[arg(long, env = "GPUWARD_PLANT", value_name = "FAULT", value_delimiter = ',')]
    plant: Vec<Plant>,

    /// How long to wait for each probe, on top of its duration. `deep` may be silent for this long
    #[arg(long, env = "GPUWARD_PROBE_TIMEOUT", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// Where the host's /proc is mounted
    #[arg(long, env = "GPUWARD_PROC_ROOT", value_name = "DIR", default_value = "/proc")]
    proc_root: PathBuf,
}

impl Options {
    fn duration(&self) -> Result<Duration, String> {
        let seconds = |seconds: &u32| Duration::from_secs((*seconds).into());
        let (usual, least, most) = match self.level {
            ProbeLevel::Deep => (
                seconds(&Deep::DEFAULT_SECONDS),
                seconds(Deep::SECONDS.start()),
                seconds(Deep::SECONDS.end()),
            ),
            // Every kernel's times are kept until the end.
            ProbeLevel::Latency => (latency::DEFAULT_DURATION, Duration::from_millis(100), seconds(&600)),
            _ => return Ok(Duration::ZERO),
        };
        let duration = self.duration.unwrap_or(usual);
        (least..=most).contains(&duration).then_some(duration).ok_or_else(|| {
            let [least, most] = [least, most].map(humantime::format_duration);
            format!("the {} probe lasts from {least} to {most}", self.level)
        })
    }
}

/// The command's `main`. Call it outside any tokio runtime.
pub fn run(options: Options) -> ExitCode {
    let (problem, status) = match runtime::block_on(probe(&options)) {
        Ok(Ok(results)) => {
            if options.json {
                say(&serde_json::json!({ "results": results }).to_string());
            }
            return exit_status(&results);
        }
        Ok(Err(problem)) => (problem, BAD_USAGE),
        Err(error) => (format!("the probe could not start: {error}"), NO_VERDICT),
    };
    let _ = writeln!(io::stderr(), "error: {problem}");
    ExitCode::from(status)
}

/// What there is to do.
enum Plan {
    /// `None` is the whole host.
    Probe(Vec<Option<PciAddress>>),
    /// The GPUs, and whether each is known to be empty.
    ProbeIfEmpty(Vec<(PciAddress, bool)>),
    /// The deep probe's GPUs.
    Together(Vec<PciAddress>),
    /// The GPUs cannot be listed, and this is why.
    GiveUp(ProbeOutcome, String),
}

async fn probe(options: &Options) -> Result<Vec<ProbeResult>, String> {
    let mut results = Vec::new();
    let mut record = |result: ProbeResult| {
        if !options.json {
            say(&describe(&result));
        }
        results.push(result);
    };
    let request = |pci| ProbeRequest { level: options.level, pci };
    let duration = options.duration()?;
    if !options.plant.is_empty() && options.level != ProbeLevel::Deep {
        return Err("only the deep probe can plant faults".to_owned());
    }
    let measuring = if options.level == ProbeLevel::Latency { duration } else { Duration::ZERO };
    // A person wants to know what their own programs would meet, so the environment stays as it is.
    let settings = Settings { deadline: options.timeout.saturating_add(measuring), whole_host: false };
    let children = Children::default();
    let run =
        |pci| child::run_order(Order { request: request(pci), duration, deep: None }, settings, &children);
    match plan(options).await? {
        Plan::GiveUp(outcome, detail) => record(request(None).result(outcome, detail)),
        Plan::Probe(targets) => {
            for pci in targets {
                record(run(pci).await);
            }
        }
        Plan::Together(gpus) => {
            let (proc_root, plants, board) = (&options.proc_root, &options.plant, &Board::default());
            let run = Run { proc_root, duration, plants, settings, children: &children, board };
            let results = tokio::select! {
                results = run.on(&gpus) => results,
                never = display::show_progress(board, duration), if io::stderr().is_terminal() => match never {},
            };
            results.into_iter().for_each(&mut record);
        }
        Plan::ProbeIfEmpty(targets) => {
            for (pci, is_empty) in targets {
                let skipped = || request(Some(pci)).result(ProbeOutcome::Skipped, "The GPU may be in use.");
                record(if is_empty { run(Some(pci)).await } else { skipped() });
            }
        }
    }
    Ok(results)
}

async fn plan(options: &Options) -> Result<Plan, String> {
    match (options.level, &options.gpu) {
        (ProbeLevel::Init | ProbeLevel::Fork, None) => return Ok(Plan::Probe(vec![None])),
        (ProbeLevel::Quick | ProbeLevel::Fork | ProbeLevel::Latency, Some(GpuId::Pci(pci))) => {
            return Ok(Plan::Probe(vec![Some(*pci)]));
        }
        _ => {}
    }
    let listing = match Listing::read(&options.proc_root, options.timeout).await {
        Ok(listing) => listing,
        Err(status) => {
            let outcome = match status.state {
                DriverState::NoLibrary => ProbeOutcome::Unsupported,
                _ => ProbeOutcome::Inconclusive,
            };
            let detail = format!("The GPUs cannot be listed. {}", status.detail.unwrap_or_default());
            return Ok(Plan::GiveUp(outcome, detail));
        }
    };
    let slots = match &options.gpu {
        Some(id) => vec![listing.find(id).ok_or_else(|| no_such_gpu(id, &listing))?],
        None => listing.slots,
    };
    Ok(match options.level {
        ProbeLevel::Init => Plan::Probe(vec![None]),
        _ if slots.is_empty() => Plan::GiveUp(ProbeOutcome::Unsupported, "NVML lists no GPU.".to_owned()),
        ProbeLevel::Deep => Plan::Together(slots),
        ProbeLevel::Memory => {
            Plan::ProbeIfEmpty(slots.into_iter().map(|pci| (pci, listing.empty.contains(&pci))).collect())
        }
        _ => Plan::Probe(slots.into_iter().map(Some).collect()),
    })
}

fn no_such_gpu(id: &GpuId, listing: &Listing) -> String {
    let cards: Vec<_> = listing.cards.iter().map(|card| format!("{} at {}", card.index, card.pci)).collect();
    let known = if cards.is_empty() { "none".to_owned() } else { cards.join(", ") };
    format!("no GPU answers to {id}. NVML names {known}.")
}

fn describe(result: &ProbeResult) -> String {
    let place = result.pci.map_or_else(|| "host".to_owned(), |pci| pci.to_string());
    let ProbeResult { level, outcome, detail, duration_ms, .. } = result;
    let line = format!("{place}  {level}  {outcome}  {detail} ({duration_ms} ms)");
    match result.measured.as_deref() {
        Some(Measured::Latency(latency)) => format!("{line}\n{}", latency::table(latency)),
        Some(Measured::Deep(deep)) => format!("{line}\n{}", display::table(deep)),
        _ => line,
    }
}

fn exit_status(results: &[ProbeResult]) -> ExitCode {
    if results.iter().any(|result| result.outcome == ProbeOutcome::Fail) {
        ExitCode::from(FAILED)
    } else if results.iter().all(|result| result.outcome == ProbeOutcome::Pass) {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(NO_VERDICT)
    }
}

/// A reader that has gone, such as `head`, still leaves the exit status to tell.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
