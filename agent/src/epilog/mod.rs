//! `gpuward-agent epilog`: a look at a Slurm job's GPUs as it ends.
//!
//! Slurm drains a node whose epilog fails, so this fails only on a fault that it has seen. Whatever it cannot
//! tell within its deadline passes.

mod look;
mod verdict;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, thread};

use tokio::time::Instant;

use self::verdict::{Job, Note};
use crate::cli::{DEFAULT_STATE_DIR, hung_gpus};
use crate::linux::Roots;
use crate::runtime;

/// The end of the time is kept for judging and printing.
const RESERVE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(
    after_help = "It reads SLURM_JOB_ID, SLURM_JOB_USER and SLURM_JOB_GPUS, and outside Slurm checks every GPU.\n\n\
    Exit status: 1 for a fault of the hardware or the driver, 2 for a wrong argument, and otherwise 0."
)]
pub struct Options {
    /// The longest to take, whatever hangs
    #[arg(long, env = "GPUWARD_EPILOG_TIMEOUT", default_value = "1900ms", value_parser = parse_timeout)]
    timeout: Duration,

    /// The state folder of this host's agent, which is asked what hangs if it is running
    #[arg(long, env = "GPUWARD_STATE_DIR", value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,

    #[command(flatten)]
    roots: Roots,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_sensible = (RESERVE * 2..=Duration::from_secs(600)).contains(&timeout);
    is_sensible.then_some(timeout).ok_or_else(|| "a timeout is from 200ms to 10m".to_owned())
}

/// The command's `main`. Call it outside any tokio runtime.
pub fn run(options: Options) -> ExitCode {
    let deadline = Instant::now() + options.timeout - RESERVE;
    // Even a read of sysfs can wait on a broken bus.
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(options.timeout);
        process::exit(0)
    });
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let job = Job {
        id: variable("SLURM_JOB_ID"),
        user: variable("SLURM_JOB_USER"),
        gpus: variable("SLURM_JOB_GPUS"),
    };
    if job.id.is_some() && job.gpus.is_none() {
        return ExitCode::SUCCESS;
    }
    let notes = runtime::block_on(check(&options, &job, deadline))
        .unwrap_or_else(|error| vec![Note::Unchecked(format!("The check cannot start: {error}."))]);
    let prefix = job.id.map_or_else(String::new, |id| format!("job {id}: "));
    for note in &notes {
        // Nobody may be reading.
        let _ = writeln!(io::stdout(), "{prefix}{note}");
    }
    if notes.iter().any(|note| matches!(note, Note::Fault(_))) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

async fn check(options: &Options, job: &Job, deadline: Instant) -> Vec<Note> {
    let mut known_to_hang = None;
    let asking = async {
        known_to_hang = hung_gpus(&options.state_dir).await.ok();
        std::future::pending().await
    };
    let mut sight = tokio::select! {
        sight = look::take(&options.roots, deadline, |view| job.is_answered(view)) => sight,
        sight = asking => sight,
    };
    // A running agent has watched for longer, and reports a hang by itself if this turns out to be one.
    sight.hung = known_to_hang.unwrap_or(sight.hung);
    job.judge(&sight)
}
