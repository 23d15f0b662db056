//! A server in this process, with a clock that the test moves.

use std::ops::Deref;
use std::path::PathBuf;

use chrono::TimeDelta;
use clap::{Arg, CommandFactory, FromArgMatches};
use gpuward::{Clock, ServeOptions, Server};
use sqlx::{AssertSqlSafe, ConnectOptions};
use tempfile::TempDir;

use super::{ADMIN_TOKEN, Api, JOIN_TOKEN, ScriptedHost};

/// It derefs to the administrator's view of the API.
pub struct Site {
    pub clock: Clock,
    pub server: Server,
    admin: Api,
    folder: TempDir,
    /// Those of its next start.
    pub flags: Vec<String>,
}

impl Site {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        Self::start_in(TempDir::new().unwrap(), Clock::default(), "127.0.0.1:0", flags).await
    }

    async fn start_in(folder: TempDir, clock: Clock, listen: &str, flags: Vec<String>) -> Self {
        let server = Server::start(&options(&folder, listen, &flags), clock.clone()).await.unwrap();
        let admin = Api::anonymous(server.local_url()).with_token(ADMIN_TOKEN);
        Self { admin, clock, server, folder, flags }
    }

    /// Another server with the same database, clock and flags.
    pub async fn second_server(&self) -> Server {
        let mut options = options(&self.folder, "127.0.0.1:0", &self.flags);
        options.database.database_url = Some(self.server.pool().connect_options().to_url_lossy().into());
        Server::start(&options, self.clock.clone()).await.unwrap()
    }

    /// Stops the server and its database, lets `downtime` pass, and starts them again on the same port.
    pub async fn restart(self, downtime: TimeDelta) -> Self {
        let listen = self.server.address().to_string();
        self.server.stop().await;
        self.clock.advance(downtime);
        Self::start_in(self.folder, self.clock, &listen, self.flags).await
    }

    /// Where another process reaches its database.
    pub fn socket_dir(&self) -> PathBuf {
        self.folder.path().join("postgres/data")
    }

    pub fn advance(&self, seconds: i64) {
        self.clock.advance(TimeDelta::seconds(seconds));
    }

    /// A healthy host with two free GPUs, which has enrolled and reported.
    pub async fn host(&self, name: &str) -> ScriptedHost {
        let mut host = ScriptedHost::new(self, name);
        host.enrol().await.ok();
        host.report().await.ok();
        host
    }

    pub async fn count(&self, rows: &'static str) -> i64 {
        let query = AssertSqlSafe(format!("SELECT count(*) FROM {rows}"));
        sqlx::query_scalar(query).fetch_one(self.server.pool()).await.unwrap()
    }

    /// Every row of every table, for showing that a request changed nothing. The ledger moves with time alone.
    pub async fn dump(&self) -> Vec<String> {
        let pool = self.server.pool();
        let tables = sqlx::query_scalar::<_, String>(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' AND tablename !~ '^ledger'",
        );
        let mut rows = Vec::new();
        for table in tables.fetch_all(pool).await.unwrap() {
            // Asking is a use of the token.
            let row = if table == "tokens" { "(to_jsonb(r) - 'last_used_at')" } else { "r" };
            let query = AssertSqlSafe(format!("SELECT '{table} ' || {row}::text FROM {table} r"));
            rows.extend(sqlx::query_scalar::<_, String>(query).fetch_all(pool).await.unwrap());
        }
        rows.sort();
        rows
    }
}

fn options(folder: &TempDir, listen: &str, more: &[String]) -> ServeOptions {
    let flags = ["serve", "--listen", listen, "--data-dir", folder.path().to_str().unwrap()];
    let tokens = ["--admin-token", ADMIN_TOKEN, "--join-token", JOIN_TOKEN];
    serve_options(flags.into_iter().chain(tokens).chain(more.iter().map(String::as_str))).unwrap()
}

/// Reads a command line, and none of the developer's own settings, which could name a real database or cluster.
pub fn serve_options<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<ServeOptions, clap::Error> {
    let without_variable = |arg: Arg| {
        let is_harmless = arg.get_env().is_some_and(|name| name == "GPUWARD_POSTGRES_BIN");
        if is_harmless { arg } else { arg.env(None::<&'static str>) }
    };
    let matches = ServeOptions::command().mut_args(without_variable).try_get_matches_from(words)?;
    ServeOptions::from_arg_matches(&matches)
}

impl Deref for Site {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}
