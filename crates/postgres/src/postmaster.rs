//! One run of the server.

use std::thread;
use std::time::Duration;

use crate::claim::Claim;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::process::Process;
use crate::{PORT, pid_file};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What privacy, durability and the log depend on. These win over `postgresql.conf`.
const FIXED_SETTINGS: [&str; 11] = [
    "listen_addresses=",
    "unix_socket_permissions=0700",
    "fsync=on",
    "full_page_writes=on",
    "timezone=UTC",
    "jit=off",
    "logging_collector=off",
    "log_destination=stderr",
    "log_line_prefix=",
    "lc_messages=C",
    "cluster_name=gpuward",
];

#[derive(Debug)]
pub struct Postmaster<'a> {
    cluster: &'a Cluster,
    process: Process,
}

impl<'a> Postmaster<'a> {
    /// Starts the server, once nothing is left of the one before.
    pub fn spawn(cluster: &'a Cluster) -> Result<Self, Error> {
        let claim = Claim::take(&cluster.path, cluster.account)?;
        pid_file::remove_stale(&cluster.path, &claim)?;

        let mut command = cluster.account.command(&cluster.programs.postgres);
        command.arg("-D").arg(claim.path()).arg("-k").arg(claim.path()).arg("-p").arg(PORT.to_string());
        for setting in FIXED_SETTINGS {
            command.args(["-c", setting]);
        }
        Ok(Self { cluster, process: Process::spawn(command, claim)? })
    }

    /// There is no deadline: recovery after a crash takes as long as it takes, and ending it would lose its work.
    pub fn wait_until_ready(&mut self) -> Result<(), Error> {
        while !pid_file::says_ready(&self.cluster.path) {
            self.check_alive()?;
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub fn check_alive(&mut self) -> Result<(), Error> {
        let Some(status) = self.process.exit_status()? else { return Ok(()) };
        let log = self.process.last_words();
        Err(Error::Failed { program: "PostgreSQL", status, cluster: self.cluster.path.clone(), log })
    }
}
