//! The connections to the server, and leaving those that lead nowhere.

use std::time::Duration;

use anyhow::Context;
use reqwest::redirect;
use tokio::time::Instant;

use super::{Address, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Short enough for two new tries before the host counts as silent.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
/// It doubles up to this, since a server that is only busy gains nothing from a fleet's handshakes.
const MOST_PATIENCE: Duration = Duration::from_secs(240);

#[derive(Debug)]
pub(super) struct Connections {
    pub http: reqwest::Client,
    tls: rustls::ClientConfig,
    failing_since: Option<Instant>,
    patience: Duration,
}

impl Connections {
    pub fn new(address: &Address) -> anyhow::Result<Self> {
        let tls = tls::config(address)?;
        let http = pool(address, &tls).context("cannot set up HTTP")?;
        Ok(Self { http, tls, failing_since: None, patience: PATIENCE })
    }

    pub fn note_success(&mut self) {
        (self.failing_since, self.patience) = (None, PATIENCE);
    }

    /// A balancer moves no open connection away from a server that has lost its database, so the agent must.
    pub fn note_failure(&mut self, address: &Address) {
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= self.patience
            && let Ok(http) = pool(address, &self.tls)
        {
            (self.http, self.failing_since) = (http, Some(Instant::now()));
            self.patience = (2 * self.patience).min(MOST_PATIENCE);
        }
    }
}

fn pool(address: &Address, tls: &rustls::ClientConfig) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("gpuward-agent/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls.clone())
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .http2_keep_alive_interval(REQUEST_TIMEOUT)
        .http2_keep_alive_timeout(CONNECT_TIMEOUT);
    if address.is_loopback() { builder.no_proxy() } else { builder }.build()
}
