//! What every benchmark needs: the programs, a server, meters and a table of figures.

mod api;
mod figures;
mod programs;
mod server;
mod usage;
mod victoria;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

pub use api::Api;
pub use figures::{Figures, Spread};
pub use programs::{Child, Programs, scratch};
pub use server::Server;
pub use usage::{Usage, children};
pub use victoria::{TimeSeries, Victoria, VictoriaDisk, WriteRequest};

/// Progress goes to standard error, so that standard output is the figures alone.
pub fn say(progress: impl std::fmt::Display) {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:>4} s] {progress}", BEGAN.elapsed().as_secs());
}

/// Tries until `attempt` gives something. Its errors count as "not yet", and the last one is reported.
pub async fn eventually<T>(
    what: &str,
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        let outcome = attempt().await;
        if let Ok(Some(found)) = outcome {
            return Ok(found);
        }
        if Instant::now() > deadline {
            let error = outcome.err().unwrap_or_else(|| anyhow!("it never did"));
            return Err(error).context(format!("waited {} s until {what}", patience.as_secs()));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Returns at Ctrl-C or SIGTERM.
pub async fn interrupted() -> anyhow::Error {
    match signal(SignalKind::terminate()) {
        Ok(mut terminate) => tokio::select! {
            _ = terminate.recv() => anyhow!("terminated"),
            _ = tokio::signal::ctrl_c() => anyhow!("interrupted"),
        },
        Err(error) => error.into(),
    }
}
