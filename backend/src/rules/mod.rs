//! Operators' own rules: a metric past a threshold, or a GPU that is claimed and idle.
//!
//! A round sets the whole fleet's newest readings against every rule, and stores what has changed. It locks no
//! host. Each host on which a rule began or ceased to fire then has its incident brought up to date, on its own.

mod alarms;
mod editing;
mod preview;
mod readings;
mod round;

use std::time::Duration;

use crate::app::App;
use crate::error::Result;
use crate::http::Routes;
use crate::worker::Worker;

pub fn routes(routes: &mut Routes) {
    editing::routes(routes);
    preview::routes(routes);
}

pub struct Sentry;

impl Worker for Sentry {
    const NAME: &str = "applying rules";
    const PERIOD: Duration = Duration::from_secs(2);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let round = round::run_if_due(app).await;
        alarms::catch_up(app).await.and(round)
    }
}
