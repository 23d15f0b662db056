//! `gpuward-agent watch`: runs a job as if we were not there, and explains its failure or its stalls.
//!
//! The main thread only starts the job, waits for it and passes signals on. Output, the process tree and the
//! inquest each have threads of their own, so that nothing that blocks or breaks there can harm the job.

mod following;
pub mod helper;
mod inquest;
mod job;
mod listener;
mod output;
mod report;
mod signals;
mod system;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::following::Following;
use self::inquest::Inquest;
use self::job::{Ending, Job};
pub use self::listener::Listener;
use self::output::Output;
pub use self::report::JobSocket;
use self::signals::Signals;
use crate::linux::Roots;

/// As `env`, `nice` and `timeout` have them.
const OUR_FAULT: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Exit status: the job's own; or 127 if the command is not found, 126 if it cannot run, \
                        and 125 if watch itself cannot start or cannot write the output."
)]
pub struct Options {
    /// The job and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// How long to look at the host after a failure
    #[arg(long, env = "GPUWARD_WATCH_TIMEOUT", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    #[command(flatten, next_help_heading = "Paths")]
    socket: JobSocket,

    #[command(flatten)]
    roots: Roots,
}

/// The command's `main`. Call it before any thread is started.
pub fn run(options: Options) -> ExitCode {
    watch(options).unwrap_or_else(|error| {
        say(&format!("cannot watch the job: {error}"));
        ExitCode::from(OUR_FAULT)
    })
}

fn watch(options: Options) -> io::Result<ExitCode> {
    let Options { command, timeout, socket, roots } = options;
    let mut signals = Signals::catch()?;
    let (mut output, streams) = Output::prepare()?;
    let job = match Job::start(&command, streams, signals.inherited()) {
        Ok(job) => job,
        Err(error) => {
            say(&format!("cannot run {}: {error}", command[0].display()));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(ExitCode::from(if is_missing { NOT_FOUND } else { CANNOT_RUN }));
        }
    };
    signals.call_witness();
    let lost = Arc::new(AtomicBool::new(false));
    output.start(&lost);
    let following = Following::start(job.pid(), &roots, &socket);

    let ending = job.wait(&mut signals, || output.resize())?;
    let seen = following.stop();
    let inquest = Inquest { ending, seen, timeout, socket, roots };
    signals.outlast(move || inquest.hold(output.finish()));
    // Without us the job would have seen its write fail, as on a full disk, and could not have claimed success.
    if ending == Ending::Exit(0) && lost.load(Ordering::SeqCst) {
        return Ok(ExitCode::from(OUR_FAULT));
    }
    Ok(ending.imitate())
}

/// A standard error that has gone must not change the exit status.
fn say(text: &str) {
    let _ = io::stderr().write_all(format!("gpuward: {text}\n").as_bytes());
}
