//! Opening the database: the operator's, or a private one in the data folder.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gpuward_postgres::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

use crate::backup::schema::{self, Schema};
use crate::backup::{self, Sentinel};

pub const CONNECTIONS: u32 = 16;
/// A request fails with 503 after this long without a connection, and its sender tries again.
pub const CONNECTION_WAIT: Duration = Duration::from_secs(5);

/// Where the database is, for the server and for every command that works on it directly.
#[derive(Clone, clap::Args)]
pub struct DatabaseOptions {
    /// Where the private database lives [default: /var/lib/gpuward for root, else ~/.local/share/gpuward]
    #[arg(long, env = "GPUWARD_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// Use this PostgreSQL database instead of a private one. Prefer the variable: flags show in `ps`
    #[arg(long, env = "GPUWARD_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,

    /// The folder with PostgreSQL's programs, where they are not found by themselves
    #[arg(long, env = "GPUWARD_POSTGRES_BIN")]
    pub postgres_bin: Option<PathBuf>,
}

impl DatabaseOptions {
    /// The data folder. `default_name` names the one to use where none was given.
    pub(crate) fn data_dir(&self, default_name: &str) -> anyhow::Result<PathBuf> {
        if let Some(folder) = &self.data_dir {
            return Ok(folder.clone());
        }
        let parent = match std::env::var_os("XDG_DATA_HOME") {
            _ if nix::unistd::geteuid().is_root() => PathBuf::from("/var/lib"),
            Some(folder) if !folder.is_empty() => PathBuf::from(folder),
            _ => {
                std::env::home_dir().context("there is no home folder: give --data-dir")?.join(".local/share")
            }
        };
        Ok(parent.join(default_name))
    }

    pub(crate) fn external(&self) -> anyhow::Result<Option<PgConnectOptions>> {
        self.database_url.as_deref().map(parse_url).transpose()
    }

    pub(crate) fn private(&self) -> anyhow::Result<gpuward_postgres::Settings> {
        Ok(gpuward_postgres::Settings {
            data_dir: self.data_dir("gpuward")?,
            bin_dir: self.postgres_bin.clone(),
        })
    }
}

/// A database that takes connections for as long as this is held.
pub struct Location {
    pub target: PgConnectOptions,
    _private: Option<Postgres>,
}

impl Location {
    /// Never makes a private database, and reaches one whether or not a server is running it.
    pub async fn existing(options: &DatabaseOptions) -> anyhow::Result<Self> {
        Self::find(options, Postgres::attach).await
    }

    async fn find(
        options: &DatabaseOptions,
        run: fn(&gpuward_postgres::Settings) -> Result<Postgres, gpuward_postgres::Error>,
    ) -> anyhow::Result<Self> {
        if let Some(target) = options.external()? {
            return Ok(Self { target, _private: None });
        }
        let settings = options.private()?;
        let postgres = tokio::task::spawn_blocking(move || run(&settings)).await??;
        Ok(Self { target: target_of(&postgres), _private: Some(postgres) })
    }
}

pub struct Database {
    pub pool: PgPool,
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
            // Under load it would be logged for every request.
            .acquire_slow_level(tracing::log::LevelFilter::Off)
            .connect_lazy_with(named(&location.target));
        Self { pool, sentinel, location }
    }

    /// Returns, with the reason, only once the database is no longer one that this server may use.
    pub async fn outgrown(&mut self) -> anyhow::Error {
        match &mut self.sentinel {
            Some(sentinel) => sentinel.watch().await,
            None => std::future::pending().await,
        }
    }

    pub async fn close(self) {
        let Self { pool, sentinel, location } = self;
        // A connection to a database that has gone away may never close.
        let _ = tokio::time::timeout(CONNECTION_WAIT, pool.close()).await;
        drop(sentinel);
        let _ = tokio::task::spawn_blocking(move || drop(location)).await;
    }
}

fn parse_url(url: &str) -> anyhow::Result<PgConnectOptions> {
    // The URL is left out of these messages, since it may hold a password.
    const SHAPE: &str = "--database-url must look like postgres://USER:PASSWORD@HOST/DATABASE";
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        bail!(SHAPE);
    }
    url.parse().context(SHAPE)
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

/// A connection outside any pool, whose failure is explained.
pub async fn connect(target: &PgConnectOptions) -> anyhow::Result<PgConnection> {
    let place = format!("PostgreSQL at {}:{}", target.get_host(), target.get_port());
    tokio::time::timeout(Duration::from_secs(15), named(target).connect())
        .await
        .with_context(|| format!("{place} did not answer"))?
        .map_err(|error| anyhow::anyhow!("cannot connect to {place}: {error}"))
}
