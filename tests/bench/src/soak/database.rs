//! PostgreSQL with a synchronous standby, behind an address that moves at a failover.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gpuward_postgres::{Postgres, Settings};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use uuid::Uuid;

use super::conditions::Conditions;
use super::relay::{Relay, Target};
use super::until;
use crate::rig::Child;

/// The relay is open to the machine's other users, so a connection needs the password.
const ACCESS: &str = "local all all password\nlocal replication all trust\n";
/// Processes are killed and the power stays on, so nothing needs to reach the disk itself.
const SETTINGS: [&str; 7] = [
    "listen_addresses=",
    "port=5432",
    "fsync=off",
    "jit=off",
    "lc_messages=C",
    "wal_keep_size=512MB",
    "wal_retrieve_retry_interval=200ms",
];

pub struct Database {
    pub relay: Relay,
    pub primary: Node,
    standby: Node,
    password: String,
}

pub struct Node {
    pub conditions: Conditions,
    program: PathBuf,
    data: PathBuf,
    /// The setting that makes it a primary or a standby.
    role: String,
    postmaster: Option<Child>,
}

impl Database {
    pub async fn start(folder: &Path) -> Result<Self> {
        let password = Uuid::new_v4().simple().to_string();
        let cluster = create_cluster(folder, &password).await?;
        let command_line = fs::read_to_string(cluster.join("postmaster.opts"))?;
        let (program, _) = command_line.split_once(" \"").context("postmaster.opts has no options")?;
        let node = |name| {
            let (conditions, data) = (Conditions::new(folder, name)?, folder.join(name));
            anyhow::Ok(Node {
                conditions,
                program: program.into(),
                data,
                role: String::new(),
                postmaster: None,
            })
        };
        let (primary, standby) = (node("postgres-a")?, node("postgres-b")?);
        fs::rename(&cluster, &primary.data)?;
        let mut database = Self { relay: Relay::start().await?, primary, standby, password };
        database.make_standby().await?;
        Ok(database)
    }

    pub fn url(&self) -> String {
        let (password, address) = (&self.password, self.relay.address);
        format!("postgres://{}:{password}@{address}/{}?sslmode=disable", Postgres::USER, Postgres::DATABASE)
    }

    /// To the primary, past the relay.
    pub async fn connect(&self) -> Result<PgConnection> {
        connect(&self.primary.data, &self.password).await
    }

    /// Starts the primary if it is down, as a service manager would, and waits until the standby follows it.
    pub async fn revive(&mut self) -> Result<()> {
        let revived = until("the standby follows the primary", async || {
            if !self.primary.is_running() {
                self.primary.start()?;
            }
            let query = sqlx::query("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'");
            Ok(query.fetch_optional(&mut self.connect().await?).await?.map(drop))
        });
        revived.await.with_context(|| self.standby.output())
    }

    /// Kills the primary with no word to its clients, and promotes the standby.
    pub async fn fail_over(&mut self) -> Result<()> {
        self.relay.aim([]);
        self.relay.abandon();
        // Its backends would go on for a moment if the postmaster alone were killed.
        self.primary.stop(Signal::SIGQUIT).await?;
        std::mem::swap(&mut self.primary, &mut self.standby);
        let promote = sqlx::query_scalar::<_, bool>("SELECT pg_promote()");
        ensure!(promote.fetch_one(&mut self.connect().await?).await?, "the standby was not promoted");
        self.relay.aim([self.primary.socket()]);
        Ok(())
    }

    /// Stops the primary, copies it, and starts both.
    pub async fn make_standby(&mut self) -> Result<()> {
        self.primary.stop(Signal::SIGINT).await?;
        if self.standby.data.exists() {
            fs::remove_dir_all(&self.standby.data)?;
        }
        let copied = Command::new("cp").arg("-a").args([&self.primary.data, &self.standby.data]).status()?;
        ensure!(copied.success(), "cannot copy the cluster");
        fs::write(self.standby.data.join("standby.signal"), "")?;
        let source = self.primary.data.display();
        self.standby.role = format!("primary_conninfo=host='{source}' port=5432 user={}", Postgres::USER);
        self.primary.role = "synchronous_standby_names=*".to_owned();
        self.standby.start()?;
        self.relay.aim([self.primary.socket()]);
        self.revive().await
    }
}

/// The server's own code finds PostgreSQL's programs and an account to run them.
async fn create_cluster(folder: &Path, password: &str) -> Result<PathBuf> {
    let bin_dir = std::env::var_os("GPUWARD_POSTGRES_BIN").map(PathBuf::from);
    let settings = Settings { data_dir: folder.join("new"), bin_dir };
    let (_postgres, cluster) = (Postgres::start(&settings)?, settings.data_dir.join("postgres/data"));
    let statement = AssertSqlSafe(format!("ALTER ROLE CURRENT_USER PASSWORD '{password}'"));
    sqlx::query(statement).execute(&mut connect(&cluster, password).await?).await?;
    fs::write(cluster.join("pg_hba.conf"), ACCESS)?;
    Ok(cluster)
}

async fn connect(data: &Path, password: &str) -> Result<PgConnection> {
    let target = PgConnectOptions::new_without_pgpass().socket(data).port(5432).database(Postgres::DATABASE);
    Ok(PgConnection::connect_with(&target.username(Postgres::USER).password(password)).await?)
}

impl Node {
    fn start(&mut self) -> Result<()> {
        let (mut command, owner) = (Command::new(&self.program), fs::metadata(&self.data)?);
        command.env_clear().envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.current_dir("/").uid(owner.uid()).gid(owner.gid());
        command.arg("-D").arg(&self.data).arg("-k").arg(&self.data);
        for setting in SETTINGS.into_iter().chain([self.role.as_str()]) {
            command.args(["-c", setting]);
        }
        self.conditions.impose(&mut command, &self.data);
        self.postmaster = Some(Child::spawn(&mut command)?);
        Ok(())
    }

    fn socket(&self) -> Target {
        Target::Unix(self.data.join(".s.PGSQL.5432"))
    }

    fn is_running(&mut self) -> bool {
        self.pid().is_some()
    }

    /// The postmaster's, while it runs.
    pub fn pid(&mut self) -> Option<u32> {
        self.postmaster.as_mut().and_then(|postmaster| postmaster.is_running().then(|| postmaster.pid()))
    }

    pub fn output(&self) -> String {
        self.postmaster.as_ref().map(Child::output).unwrap_or_default()
    }

    fn signal(&mut self, signal: Signal) -> nix::Result<()> {
        self.pid().map_or(Ok(()), |pid| kill(Pid::from_raw(pid.cast_signed()), signal))
    }

    pub async fn stop(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        until("PostgreSQL stops", async || Ok((!self.is_running()).then_some(()))).await
    }
}

impl Drop for Node {
    /// The child's own SIGTERM would wait for every client.
    fn drop(&mut self) {
        let _ = self.signal(Signal::SIGQUIT);
    }
}
