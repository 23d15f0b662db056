//! Keeping samples in a store that speaks Prometheus's remote write and its query API, instead of in PostgreSQL.
//!
//! A report's frames are committed to the [`queue`] in place of the `frames` table, and the [`Sender`] takes them
//! from there. A sample therefore goes to one store or the other, and history is simply the two added together.

mod client;
mod history;
mod meters;
mod options;
mod query;
pub(super) mod queue;
mod schema;
mod sender;
mod write;

use chrono::TimeDelta;
use tokio::sync::Notify;

pub(super) use history::{first_sample, read, visit_samples};
pub use options::RemoteOptions;
pub use sender::Sender;

use self::client::Client;
use self::meters::Meters;

pub struct RemoteStore {
    client: Client,
    /// The label that tells this installation's series from another's.
    site: String,
    keep_unsent: TimeDelta,
    meters: Meters,
    /// Wakes the sender, when its last pass left work undone.
    backlog: Notify,
}

impl RemoteStore {
    /// Calls nobody, so the server starts while the store is down.
    pub fn configured(options: &RemoteOptions) -> anyhow::Result<Option<Self>> {
        let Some(settings) = options.checked()? else { return Ok(None) };
        Ok(Some(Self {
            client: Client::new(settings.connection)?,
            site: settings.site,
            keep_unsent: TimeDelta::from_std(options.keep_unsent)?,
            meters: Meters::new()?,
            backlog: Notify::new(),
        }))
    }
}
