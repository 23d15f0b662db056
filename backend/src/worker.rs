//! The loop that background work runs in.

use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::app::App;
use crate::error::Result;

/// Work that reads stored intent and closes the gap, so that it does not matter what woke it.
pub trait Worker: Send + 'static {
    const NAME: &str;
    const PERIOD: Duration;

    fn pass(&mut self, app: &App) -> impl Future<Output = Result<()>> + Send;

    /// What wakes it before its period is up.
    fn nudge(_app: &App) -> Option<&Notify> {
        None
    }
}

pub async fn run<W: Worker>(mut worker: W, app: App) {
    let mut jumps = app.clock.jumps();
    let never = Notify::new();
    let mut failing = false;
    loop {
        let began = Instant::now();
        let outcome = worker.pass(&app).await;
        app.meters.count_pass(W::NAME, began.elapsed(), outcome.is_err());
        match (&outcome, failing) {
            (Err(error), false) => tracing::warn!("{} failed, and will be tried again: {error}", W::NAME),
            (Ok(()), true) => tracing::info!("{} works again", W::NAME),
            _ => {}
        }
        failing = outcome.is_err();
        if !failing {
            app.vitals.note_success(W::NAME, app.clock.now());
        }
        tokio::select! {
            () = tokio::time::sleep(W::PERIOD) => {}
            () = W::nudge(&app).unwrap_or(&never).notified() => {}
            _ = jumps.changed() => {}
        }
    }
}
