//! Repairs: hold, save evidence, wait for jobs, act, verify, release.
//!
//! A repair is a row with a list of steps. `plan` makes the list, `progress` says whether the running
//! step is over, and [`Run`] stores that and starts the next. Every move is one transaction under the
//! host's lock, so a crash neither repeats nor loses a step.

mod actions;
mod arguments;
mod ending;
pub mod holds;
mod ladder;
mod obstacles;
mod pages;
mod plan;
mod power;
mod preview;
mod progress;
mod run;
mod stage;
mod start;
mod verify;

pub use actions::{Dispatcher, offer, record_results};
pub use ladder::{attempts, follow_up, probation};
pub use pages::of_incident;
pub use run::{Advance, Run};
pub use start::{cancel, preview, start};

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    start::routes(routes);
    pages::routes(routes);
    power::routes(routes);
    holds::routes(routes);
    actions::routes(routes);
}
