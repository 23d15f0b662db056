//! `gpuward serve`, with its private PostgreSQL.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuward_agent::uplink::Address;
use gpuward_postgres::Postgres;
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tempfile::TempDir;
use uuid::Uuid;

use super::{Api, Child, Programs, Usage, scratch};

pub struct Server {
    /// As an administrator.
    pub api: Api,
    /// As agents are given it.
    pub address: Address,
    pub join_token: String,
    /// For filling the database, and for counting what is in it.
    pub sql: PgPool,
    pub child: Child,
    folder: TempDir,
}

impl Server {
    pub async fn start(programs: &Programs, flags: &[&str]) -> Result<Self> {
        Self::start_in(programs, None, flags).await
    }

    /// With its data in a folder that outlasts it, if one is given.
    pub async fn start_in(programs: &Programs, kept: Option<&Path>, flags: &[&str]) -> Result<Self> {
        let folder = scratch()?;
        let data = kept.map_or_else(|| Ok(folder.path().join("server")), std::path::absolute)?;
        let (admin_token, join_token) = (Uuid::new_v4().to_string(), Uuid::new_v4().to_string());
        let mut serve = programs.command("gpuward");
        serve.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(&data).args(flags);
        serve.env("GPUWARD_ADMIN_TOKEN", &admin_token).env("GPUWARD_JOIN_TOKEN", &join_token);
        let mut child = Child::spawn(&mut serve)?;
        let api = Api::new(&child.says("gpuward is listening on ").await?, &admin_token)?;
        let pin = match api.url.starts_with("https:") {
            true => Some(child.says("Give agents --pin ").await?.parse().map_err(anyhow::Error::msg)?),
            false => None,
        };
        let address = Address { server: api.url.parse()?, pin, allow_http: false };
        let target = PgConnectOptions::new_without_pgpass().socket(data.join("postgres/data")).port(5432);
        let target = target.username(Postgres::USER).database(Postgres::DATABASE);
        let sql = PgPoolOptions::new().max_connections(2).connect_lazy_with(target);
        Ok(Self { api, address, join_token, sql, child, folder })
    }

    /// Of the server and its PostgreSQL together.
    pub fn usage(&self) -> Result<Usage> {
        Usage::of_tree(self.child.pid())
    }

    /// A path that is removed with the server's data.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
