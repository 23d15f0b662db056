//! Starting and stopping the whole server: database, workers and listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum_server::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::app::{App, Shared, Site};
use crate::clock::Clock;
use crate::coalesced::Coalesced;
use crate::database::Database;
use crate::options::ServeOptions;
use crate::schedulers::{Reconciler, Slurm};
use crate::tls::{self, Tls};
use crate::vitals::Vitals;
use crate::{
    access, alerts, automation, events, history, hosts, http, incidents, ingest, install, kubernetes,
    listener, metrics, repairs, rules, signals, telemetry, usage, waves, worker,
};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(5);

/// A running server.
pub struct Server {
    app: App,
    address: SocketAddr,
    local_url: String,
    database: Database,
    handle: Handle<SocketAddr>,
    listener: JoinSet<std::io::Result<()>>,
    workers: JoinSet<()>,
}

impl Server {
    /// Returns once the server takes requests.
    pub async fn start(options: &ServeOptions, clock: Clock) -> anyhow::Result<Self> {
        options.check()?;
        // For webhooks and Kubernetes. It fails only where a provider is installed already.
        let _ = tls::provider().install_default();
        let cluster = kubernetes::Cluster::configured(&options.kubernetes).await?.map(Arc::new);
        let acting = kubernetes::Acting::configured(&options.kubernetes, cluster.as_ref())?;
        let slurm = Slurm::configured(&options.slurm)?;
        let sign_in = access::SignInMethods::configured(&options.sign_in)?;
        let remote = telemetry::RemoteStore::configured(&options.remote)?;
        let certificate_files = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
        let given_tls =
            certificate_files.map(|(certificate, key)| Tls::from_files(certificate, key)).transpose()?;
        let socket = listener::bind(options.listen)
            .with_context(|| format!("cannot listen on {} (choose another with --listen)", options.listen))?;
        let address = socket.local_addr()?;
        let database = Database::open(&options.database).await?;

        let host_name = match &options.public_url {
            Some(url) => url.host_str().unwrap_or_default().to_owned(),
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let tls = match given_tls {
            None if tls::is_wanted(options) => Some(Tls::own(&database.pool, &host_name).await?),
            given => given,
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let local_url = match address.ip().is_unspecified() {
            true => format!("{scheme}://localhost:{}", address.port()),
            false => format!("{scheme}://{address}"),
        };
        let url = match &options.public_url {
            Some(url) => url.origin().ascii_serialization(),
            None if address.ip().is_unspecified() => format!("{scheme}://{host_name}:{}", address.port()),
            None => local_url.clone(),
        };
        // Behind a proxy, agents see the proxy's certificate and not ours.
        let pin = tls.as_ref().filter(|_| !options.behind_proxy).and_then(|tls| tls.pin.clone());

        let installer = install::Installer::new(&options.install, &database.pool, pin.is_some()).await?;
        let (batcher, batches) = ingest::Batcher::new();
        let app = Arc::new(Shared {
            pool: database.pool.clone(),
            readers: database.readers.clone(),
            census: Coalesced::default(),
            needs: Coalesced::default(),
            rankings: usage::Rankings::default(),
            site: Site { url, pin, behind_proxy: options.behind_proxy },
            retention: telemetry::Retention::new(options.keep_samples, options.keep_rollups)?,
            signals: signals::Signals::default(),
            partitions: telemetry::Partitions::default(),
            uptime: hosts::Uptime::starting(clock.now()),
            meters: metrics::Meters::new()?,
            kubernetes: cluster.clone(),
            installer,
            stop: CancellationToken::new(),
            agents: hosts::Agents::default(),
            turnstile: ingest::Turnstile::default(),
            vitals: Vitals::default(),
            sign_in,
            remote,
            batcher,
            clock,
        });
        access::seed_tokens(&app, options.admin_token.as_deref(), options.join_token.as_deref()).await?;
        automation::seed_holding(&app, options.holding).await?;

        let mut workers = JoinSet::new();
        workers.spawn(signals::listen(app.clone()));
        workers.spawn(batches.write(app.clone()));
        workers.spawn(worker::run(hosts::Watch::default(), app.clone()));
        workers.spawn(worker::run(repairs::Dispatcher, app.clone()));
        workers.spawn(worker::run(alerts::Courier::new()?, app.clone()));
        workers.spawn(worker::run(alerts::Router, app.clone()));
        workers.spawn(worker::run(alerts::heartbeat::Pacemaker::new()?, app.clone()));
        workers.spawn(worker::run(waves::Conductor, app.clone()));
        workers.spawn(worker::run(automation::Pilot, app.clone()));
        workers.spawn(worker::run(incidents::Silences, app.clone()));
        workers.spawn(worker::run(history::Examiner, app.clone()));
        workers.spawn(worker::run(telemetry::Packer, app.clone()));
        workers.spawn(worker::run(events::Pruner::keeping(options.keep_events)?, app.clone()));
        workers.spawn(worker::run(usage::Bookkeeper, app.clone()));
        workers.spawn(worker::run(rules::Sentry, app.clone()));
        workers.spawn(worker::run(access::Sweeper, app.clone()));
        if app.remote.is_some() {
            workers.spawn(worker::run(telemetry::Sender::default(), app.clone()));
        }
        if let Some(slurm) = slurm {
            workers.spawn(worker::run(Reconciler::new(slurm), app.clone()));
        }
        if let Some(acting) = acting {
            workers.spawn(worker::run(Reconciler::new(acting), app.clone()));
        }
        if let Some(cluster) = cluster {
            workers.spawn(kubernetes::follow(cluster, app.clone()));
        }

        let handle = Handle::new();
        let mut listener = JoinSet::new();
        listener.spawn(listener::serve(socket, tls, http::router(&app), handle.clone()));
        Ok(Self { app, address, local_url, database, handle, listener, workers })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL for browsers and agents, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.app.site.url
    }

    /// The URL for programs on this machine.
    pub fn local_url(&self) -> &str {
        &self.local_url
    }

    /// What agents pin, where the server made its own certificate.
    pub fn pin(&self) -> Option<&str> {
        self.app.site.pin.as_deref()
    }

    pub fn pool(&self) -> &sqlx::PgPool {
        &self.app.pool
    }

    /// A new one-time link that sets up the first administrator, unless there is one already.
    pub async fn setup_link(&self) -> anyhow::Result<Option<String>> {
        Ok(access::setup_link(&self.app).await?)
    }

    pub(crate) fn app(&self) -> &App {
        &self.app
    }

    /// Serves until `stop` is cancelled. A part that dies takes the server down, so that it is noticed.
    pub async fn run_until(mut self, stop: &CancellationToken) -> anyhow::Result<()> {
        let outcome = tokio::select! {
            () = stop.cancelled() => Ok(()),
            reason = self.database.outgrown() => Err(reason),
            ended = self.listener.join_next() => Err(anyhow::anyhow!("the listener stopped: {ended:?}")),
            ended = self.workers.join_next() => Err(anyhow::anyhow!("a worker stopped: {ended:?}")),
        };
        self.stop().await;
        outcome
    }

    pub async fn stop(mut self) {
        self.app.stop.cancel();
        self.handle.graceful_shutdown(Some(GRACE));
        self.listener.join_next().await;
        self.workers.shutdown().await;
        self.database.close().await;
    }
}
