//! Opening the database: the operator's, or a private one in the data folder.

mod options;
pub mod session;
mod url;

use std::time::Duration;

use anyhow::{Context, ensure};
use gpuward_postgres::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

pub use self::options::DatabaseOptions;
use crate::backup::schema::{self, Schema};
use crate::backup::{self, Sentinel};

const CONNECTIONS: u32 = 16;
/// More, for the questions of people and scripts.
const READERS: u32 = 8;
/// A request fails with 503 after this long without a connection, and its sender tries again.
pub const CONNECTION_WAIT: Duration = Duration::from_secs(5);

/// A database that takes connections for as long as this is held.
pub struct Location {
    pub target: PgConnectOptions,
    /// Which database it is, in words.
    pub name: String,
    _private: Option<Postgres>,
}

impl Location {
    /// Never makes a private database, and reaches one whether or not a server is running it.
    pub async fn existing(options: &DatabaseOptions) -> anyhow::Result<Self> {
        options.check_against_service()?;
        Self::find(options, Postgres::attach).await
    }

    async fn find(
        options: &DatabaseOptions,
        run: fn(&gpuward_postgres::Settings) -> Result<Postgres, gpuward_postgres::Error>,
    ) -> anyhow::Result<Self> {
        if let Some(target) = options.external()? {
            return Ok(Self { name: place_of(&target), target, _private: None });
        }
        let settings = options.private()?;
        let name = format!("the private database in {}", settings.data_dir.display());
        let postgres = tokio::task::spawn_blocking(move || run(&settings)).await??;
        Ok(Self { target: target_of(&postgres), name, _private: Some(postgres) })
    }
}

pub struct Database {
    pub pool: PgPool,
    pub readers: PgPool,
    sentinel: Option<Sentinel>,
    location: Location,
}

impl Database {
    /// For the server: makes the private database if there is none, and brings the schema up to date.
    pub async fn open(options: &DatabaseOptions) -> anyhow::Result<Self> {
        let location = Location::find(options, Postgres::start).await?;
        let target = &location.target;
        let sentinel = Sentinel::post(connect(target).await?, named(target)).await?;
        let mut connection = connect(target).await?;
        schema::migrate(&mut connection).await?;
        backup::settle_if_dumped(&mut connection).await?;
        connection.close().await?;
        Ok(Self::new(location, Some(sentinel)))
    }

    /// For a command: reaches a database that exists, whether or not a server is running on it.
    ///
    /// It leaves the schema alone, since an older server may be using it.
    pub async fn attach(options: &DatabaseOptions) -> anyhow::Result<Self> {
        let location = Location::existing(options).await?;
        let mut connection = connect(&location.target).await?;
        let schema = Schema::of(&mut connection).await?;
        schema.check("the database")?;
        ensure!(schema.is_current(), "no server of this version has used the database yet: start one first");
        connection.close().await?;
        Ok(Self::new(location, None))
    }

    fn new(location: Location, sentinel: Option<Sentinel>) -> Self {
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECTION_WAIT)
            .after_connect(|connection, _| Box::pin(session::prepare(connection)))
            .test_before_acquire(false)
            .before_acquire(|connection, facts| Box::pin(session::is_alive(connection, facts.idle_for)))
            // Under load it would be logged for every request.
            .acquire_slow_level(tracing::log::LevelFilter::Off)
            .connect_lazy_with(named(&location.target));
        let readers = pool
            .options()
            .clone()
            .max_connections(READERS)
            .after_connect(|connection, _| Box::pin(session::prepare_reader(connection)))
            .connect_lazy_with(named(&location.target));
        Self { pool, readers, sentinel, location }
    }

    /// Returns, with the reason, only once the database is no longer one that this server may use.
    pub async fn outgrown(&mut self) -> anyhow::Error {
        match &mut self.sentinel {
            Some(sentinel) => sentinel.watch().await,
            None => std::future::pending().await,
        }
    }

    pub async fn close(self) {
        let Self { pool, readers, sentinel, location } = self;
        // A connection to a database that has gone away may never close.
        let _ = tokio::time::timeout(CONNECTION_WAIT, async { tokio::join!(pool.close(), readers.close()) })
            .await;
        drop(sentinel);
        let _ = tokio::task::spawn_blocking(move || drop(location)).await;
    }
}

pub fn target_of(postgres: &Postgres) -> PgConnectOptions {
    PgConnectOptions::new_without_pgpass()
        .socket(postgres.socket_dir())
        .port(postgres.port())
        .ssl_mode(PgSslMode::Disable)
        .username(Postgres::USER)
        .database(Postgres::DATABASE)
}

fn named(target: &PgConnectOptions) -> PgConnectOptions {
    target.clone().application_name("gpuward").disable_statement_logging()
}

fn place_of(target: &PgConnectOptions) -> String {
    let database = target.get_database().unwrap_or(target.get_username());
    match target.get_socket() {
        // That path means nothing outside this process.
        Some(folder) if folder.starts_with("/proc/self") => "the private database".to_owned(),
        Some(folder) => format!("the database {database} of PostgreSQL at {}", folder.display()),
        None => {
            format!("the database {database} of PostgreSQL at {}:{}", target.get_host(), target.get_port())
        }
    }
}

/// A connection outside any pool, whose failure is explained.
pub async fn connect(target: &PgConnectOptions) -> anyhow::Result<PgConnection> {
    let place = place_of(target);
    tokio::time::timeout(Duration::from_secs(15), named(target).connect())
        .await
        .with_context(|| format!("{place} did not answer"))?
        .map_err(|error| anyhow::anyhow!("cannot connect to {place}: {error}"))
}
