//! Events: stored exactly once each, listed, counted and in time deleted.

mod filter;
mod history;
mod pages;
mod pruner;
mod store;
mod tallies;

pub use pages::evidence_of;
pub use pruner::Pruner;
pub use store::{NewEvent, store};

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    pages::routes(routes);
    history::routes(routes);
}
