//! What handlers and workers share. Anything that must outlive the process is in PostgreSQL instead.

use std::sync::Arc;

use gpuward_protocol::api::Needs;
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

use crate::access::SignInMethods;
use crate::census::Census;
use crate::clock::Clock;
use crate::coalesced::Coalesced;
use crate::hosts::{Agents, Uptime};
use crate::ingest::{Batcher, Turnstile};
use crate::install::Installer;
use crate::kubernetes::Cluster;
use crate::metrics::Meters;
use crate::signals::Signals;
use crate::telemetry::{Partitions, RemoteStore, Retention};
use crate::usage::Rankings;
use crate::vitals::Vitals;

pub type App = Arc<Shared>;

pub struct Shared {
    pub pool: PgPool,
    /// For questions that can be slow, which then keep nothing waiting but each other.
    pub readers: PgPool,
    pub census: Coalesced<Census>,
    pub needs: Coalesced<Needs>,
    pub rankings: Rankings,
    pub clock: Clock,
    pub site: Site,
    pub sign_in: SignInMethods,
    pub retention: Retention,
    pub remote: Option<RemoteStore>,
    pub signals: Signals,
    pub agents: Agents,
    pub batcher: Batcher,
    pub turnstile: Turnstile,
    pub partitions: Partitions,
    pub uptime: Uptime,
    pub meters: Meters,
    pub vitals: Vitals,
    pub kubernetes: Option<Arc<Cluster>>,
    pub installer: Installer,
    pub stop: CancellationToken,
}

/// How browsers and agents reach this server.
#[derive(Debug, Clone)]
pub struct Site {
    /// With no slash at the end.
    pub url: String,
    /// What agents pin, where the server made its own certificate.
    pub pin: Option<String>,
    pub behind_proxy: bool,
}

impl Site {
    pub fn is_https(&self) -> bool {
        self.url.starts_with("https:")
    }
}
