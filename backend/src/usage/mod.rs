//! Who used which GPU when, and where the rest of the fleet's time went.
//!
//! Ingest writes *uses*, when a host's status changes. The [`Bookkeeper`] lays incidents, holds and maintenance
//! over them, and adds each minute to the *ledger* once. Questions about a range read only the ledger.

mod bookkeeper;
mod comparison;
mod division;
mod export;
mod hours;
mod idle;
mod jobs;
mod period;
mod rankings;
mod recording;
mod reliability;
mod search;

pub use bookkeeper::Bookkeeper;
pub use rankings::Rankings;
pub use recording::record;
pub use search::{Found, find};

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    for add in [hours::routes, idle::routes, reliability::routes, export::routes, jobs::routes] {
        add(routes);
    }
}
