//! The thread that starts the server, starts it again when it dies, and stops it.
//!
//! The kernel sends the parent-death signal when the *thread* that forked ends, so every child is
//! started here and never on a caller's thread, which may belong to a pool.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::error::{Context, Error};
use crate::postmaster::Postmaster;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// After a run this long, a failure counts as the first again.
const STEADY_RUN: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Supervisor {
    socket_dir: PathBuf,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    /// `open` is called on the supervisor's thread, since it may run initdb.
    pub fn start(open: impl FnOnce() -> Result<Cluster, Error> + Send + 'static) -> Result<Self, Error> {
        let (stop, stop_requests) = mpsc::channel();
        let (report, outcome) = mpsc::channel();
        let supervise = move || {
            if let Err(error) = open().and_then(|cluster| run(&cluster, &report, &stop_requests)) {
                let _ = report.send(Err(error));
            }
        };
        let thread =
            thread::Builder::new().name("postgres".into()).spawn(supervise).context("start a thread")?;
        let socket_dir =
            outcome.recv().map_err(std::io::Error::other).context("hear from PostgreSQL's supervisor")??;
        Ok(Self { socket_dir, stop, thread: Some(thread) })
    }

    pub fn socket_dir(&self) -> &Path {
        &self.socket_dir
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Either fails only if the thread has panicked, which stops the server too.
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Only the first start can fail. After that, it keeps trying until it is told to stop.
fn run(cluster: &Cluster, report: &Sender<Result<PathBuf, Error>>, stop: &Receiver<()>) -> Result<(), Error> {
    let mut postmaster = Postmaster::spawn(cluster)?;
    postmaster.wait_until_ready()?;
    let _ = report.send(Ok(cluster.socket_dir()));

    let mut delay = Duration::ZERO;
    let mut attempt = Ok(postmaster);
    loop {
        let began = Instant::now();
        let Err(failure) = attempt.and_then(|postmaster| watch(postmaster, stop)) else { return Ok(()) };
        delay = next_delay(delay, began.elapsed());
        tracing::error!("Starting PostgreSQL again in {delay:?}, because {failure}");
        if told_to_stop(stop, delay) {
            return Ok(());
        }
        attempt = Postmaster::spawn(cluster);
    }
}

/// Returns when the server has been stopped on request, or with the reason that it died.
fn watch(mut postmaster: Postmaster<'_>, stop: &Receiver<()>) -> Result<(), Error> {
    while !told_to_stop(stop, WATCH_INTERVAL) {
        postmaster.check_alive()?;
    }
    Ok(())
}

fn told_to_stop(stop: &Receiver<()>, within: Duration) -> bool {
    stop.recv_timeout(within) != Err(RecvTimeoutError::Timeout)
}

fn next_delay(previous: Duration, ran_for: Duration) -> Duration {
    if ran_for >= STEADY_RUN { SHORTEST_DELAY } else { (previous * 2).clamp(SHORTEST_DELAY, LONGEST_DELAY) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_limit_and_a_steady_run_resets_it() {
        let delays =
            std::iter::successors(Some(Duration::ZERO), |&delay| Some(next_delay(delay, Duration::ZERO)));
        let milliseconds: Vec<_> = delays.skip(1).take(9).map(|delay| delay.as_millis()).collect();
        assert_eq!(milliseconds, [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
        assert_eq!(next_delay(LONGEST_DELAY, STEADY_RUN), SHORTEST_DELAY);
    }
}
