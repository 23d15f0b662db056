//! `gpuward repair`: previewing, running, following and cancelling repairs.

mod follow;
mod request;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::builder::BoolishValueParser;
use gpuward_protocol::api::{Repair, RepairState};
use serde::Serialize;

use self::follow::follow;
use self::request::{Arguments, Subject, describe};
use super::listing::{Lister, Reader, one_of};
use super::output::{Sheet, cell, host_name, moment, print, printable, remark};
use super::remote::PLAIN;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a repair would do, and change nothing
    Preview(Request),
    /// Preview a repair, ask, run it and follow its steps. Exits with 3 if it fails, and 4 if it is cancelled
    Start {
        /// Do not ask first
        #[arg(long, short, env = "GPUWARD_YES", value_parser = BoolishValueParser::new())]
        yes: bool,

        /// Return once it has started
        #[arg(long, env = "GPUWARD_DETACH", value_parser = BoolishValueParser::new())]
        detach: bool,

        #[command(flatten)]
        request: Request,
    },
    /// Show a repair's steps until it ends, and exit as `start` does
    Follow(Numbered),
    /// Stop a running repair. Its hold is lifted, unless it has begun to act
    Cancel(Numbered),
    /// List repairs, newest first
    List {
        #[command(flatten)]
        filter: Filter,

        #[command(flatten)]
        lister: Lister,
    },
}

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,

    #[command(flatten)]
    arguments: Arguments,

    #[command(flatten)]
    reader: Reader,
}

#[derive(clap::Args)]
pub struct Numbered {
    /// The repair's number
    id: u64,

    #[command(flatten)]
    reader: Reader,
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// A host's whole name
    #[arg(long, env = "GPUWARD_FILTER_HOST")]
    host: Option<String>,

    /// Only those in this state
    #[arg(long, env = "GPUWARD_FILTER_REPAIR_STATE", value_parser = one_of(RepairState::ALL, RepairState::as_str))]
    state: Option<RepairState>,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Start { yes, detach, request } => return start(request, yes, detach).await,
        Command::Follow(Numbered { id, reader }) => {
            let api = reader.remote.connect().await?;
            return follow(&api, api.get(&["repairs", &id.to_string()], PLAIN).await?, reader.json).await;
        }
        Command::Preview(Request { subject, arguments, reader }) => {
            let api = reader.remote.connect().await?;
            let (host, preview) = (subject.host(&api).await?, subject.preview(&api, &arguments).await?);
            reader.show(&preview, |sheet, preview| describe(sheet, &host, preview))?;
        }
        Command::Cancel(Numbered { id, reader }) => {
            let api = reader.remote.connect().await?;
            let repair = api.post(&["repairs", &id.to_string(), "cancel"], &serde_json::Map::new()).await?;
            reader.show(&repair, summary)?;
        }
        Command::List { filter, lister } => lister.list("repairs", &filter, table).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn start(Request { subject, arguments, reader }: Request, yes: bool, detach: bool) -> Result<ExitCode> {
    let api = reader.remote.connect().await?;
    let (host, preview) = (subject.host(&api).await?, subject.preview(&api, &arguments).await?);
    if let Some(obstacle) = &preview.obstacle {
        bail!("{}", printable(obstacle));
    }
    let mut sheet = Sheet::default();
    describe(&mut sheet, &host, &preview);
    // Whoever is asked must see it, wherever the output goes.
    match (yes, reader.json) {
        (false, _) => remark(&sheet.text()),
        (true, false) => print(&format!("{}\n", sheet.text()))?,
        (true, true) => {}
    }
    ensure!(yes || is_confirmed().await?, "nothing was started. To start it without a question, add --yes");
    let repair = subject.start(&api, &preview.arguments).await?;
    if detach {
        return reader.show(&repair, summary).map(|()| ExitCode::SUCCESS);
    }
    follow(&api, repair, reader.json).await
}

async fn is_confirmed() -> Result<bool> {
    write!(std::io::stderr(), "\nRun it? [y/N] ")?;
    let (sender, answer) = tokio::sync::oneshot::channel();
    // Not one of the runtime's threads, which it would wait for after Ctrl+C.
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    let answer = answer.await?.transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn summary(sheet: &mut Sheet, repair: &Repair) {
    let conclusion = cell(repair.conclusion.as_ref());
    sheet.line(format_args!("Repair {} is {}. {conclusion}", repair.id, repair.state));
}

pub fn table(sheet: &mut Sheet, repairs: &[Repair]) {
    let row = |repair: &Repair| {
        [
            repair.id.to_string(),
            repair.repair.to_string(),
            repair.state.to_string(),
            host_name(&repair.host, repair.simulated),
            cell(repair.incident_id),
            moment(repair.started_at),
            repair.started_by.clone(),
        ]
    };
    sheet.table(["REPAIR", "KIND", "STATE", "HOST", "INCIDENT", "STARTED", "BY"], repairs.iter().map(row));
}
