//! Keeping a server and a restore apart, and a server away from a schema that it does not know or a
//! database that has gone.

use std::time::Duration;

use anyhow::{Context, ensure};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};

use super::aftermath;
use super::schema::Schema;
use crate::database::session;

/// The advisory lock that servers share, and that a restore takes alone.
const SERVING: i64 = 0x6777_0b01;
const PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// A connection that says for as long as it lasts that a server is running.
pub struct Sentinel {
    target: PgConnectOptions,
    connection: Option<PgConnection>,
}

impl Sentinel {
    pub async fn post(mut connection: PgConnection, target: PgConnectOptions) -> anyhow::Result<Self> {
        ensure!(announce(&mut connection).await.context("cannot use the database")?, RESTORING);
        Ok(Self { target, connection: Some(connection) })
    }

    /// Returns, with the reason, only once this server must stop. It waits out any outage of the database.
    pub async fn watch(&mut self) -> anyhow::Error {
        loop {
            tokio::time::sleep(PERIOD).await;
            let was_connected = self.connection.is_some();
            let failure = match tokio::time::timeout(PATIENCE, self.look()).await {
                Ok(Ok(Ok(()))) => continue,
                Ok(Ok(Err(reason))) => return reason,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer in {PATIENCE:?}"),
            };
            if was_connected {
                tracing::warn!("lost the database, and will connect again: {failure}");
                session::hang_up(&self.target);
            }
        }
    }

    /// The inner error is a reason to stop. A connection that fails or hangs is not used again.
    async fn look(&mut self) -> sqlx::Result<anyhow::Result<()>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.target.connect().await?;
                if !announce(&mut connection).await? {
                    return Ok(Err(anyhow::anyhow!(RESTORING)));
                }
                connection
            }
        };
        if let Err(reason) = Schema::of(&mut connection).await?.check("the database") {
            return Ok(Err(reason.context("the schema has changed under this server")));
        }
        if aftermath::is_dumped(&mut connection).await? {
            return Ok(Err(anyhow::anyhow!(DUMPED)));
        }
        self.connection = Some(connection);
        Ok(Ok(()))
    }
}

const RESTORING: &str = "a backup is being restored into the database: start the server once that has ended";
const DUMPED: &str =
    "the database was loaded from a dump under this server: its next start puts the global stop on";

async fn announce(db: &mut PgConnection) -> sqlx::Result<bool> {
    session::prepare(db).await?;
    sqlx::query_scalar("SELECT pg_try_advisory_lock_shared($1)").bind(SERVING).fetch_one(db).await
}

/// Fails if a server is running, and lets none start until the transaction ends.
pub async fn keep_servers_out(transaction: &mut PgConnection) -> anyhow::Result<()> {
    let lock = sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_xact_lock($1)").bind(SERVING);
    ensure!(
        lock.fetch_one(transaction).await?,
        "a gpuward server or another restore is using the database. Stop every server first."
    );
    Ok(())
}
