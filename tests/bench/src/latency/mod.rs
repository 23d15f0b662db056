//! From a kernel line to a webhook and to a browser, and from a click to its action, through real agents.

mod browser;
mod receiver;
mod stopwatch;
mod subject;

use std::time::Duration;

use anyhow::Result;
pub use stopwatch::Stopwatch;

use crate::rig::{Figures, Programs, Server, say};

const TARGET: Duration = Duration::from_millis(250);

/// Times alerts and actions on a server that has nothing else to do
#[derive(clap::Args)]
pub struct Options {
    /// How many times to measure each
    #[arg(long, default_value_t = 200)]
    samples: u32,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    say("starting the server and its agents");
    let server = Server::start(programs, &["--tls"]).await?;
    let mut stopwatch = Stopwatch::start(programs, &server, 0).await?;
    Ok(stopwatch.measure(options.samples, None, TARGET).await)
}
