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

#[derive(Debug)]
pub(super) struct Connections {
    pub http: reqwest::Client,
    tls: rustls::ClientConfig,
    failing_since: Option<Instant>,
}

impl Connections {
    pub fn new(address: &Address) -> anyhow::Result<Self> {
        let tls = tls::config(address)?;
        Ok(Self { http: pool(address, &tls).context("cannot set up HTTP")?, tls, failing_since: None })
    }

    pub fn note_success(&mut self) {
        self.failing_since = None;
    }

    /// A balancer moves no open connection away from a server that has lost its database, so the agent must.
    pub fn note_failure(&mut self, address: &Address) {
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
            && let Ok(http) = pool(address, &self.tls)
        {
            (self.http, self.failing_since) = (http, Some(Instant::now()));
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
