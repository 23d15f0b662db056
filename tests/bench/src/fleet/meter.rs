//! What the server and its PostgreSQL use over time.

use std::fmt::{self, Display};
use std::iter::Sum;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::rig::{Server, Usage};

pub struct Meter {
    pid: u32,
    last: Reading,
}

struct Reading {
    at: Instant,
    server: Usage,
    with_postgres: Usage,
}

/// What was used in a stretch of time, or in several together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stretch {
    pub length: Duration,
    pub cpu: Duration,
    /// The part of `cpu` that is not PostgreSQL's.
    server_cpu: Duration,
    /// At the end of the stretch, or the most of several.
    pub memory: u64,
    server_memory: u64,
}

impl Meter {
    pub async fn start(server: &Server) -> Result<Self> {
        let pid = server.child.pid();
        Ok(Self { pid, last: Reading::take(pid).await? })
    }

    /// Ends a stretch, and begins the next.
    pub async fn lap(&mut self) -> Result<Stretch> {
        let before = std::mem::replace(&mut self.last, Reading::take(self.pid).await?);
        let Reading { at, server, with_postgres } = self.last;
        Ok(Stretch {
            length: at - before.at,
            cpu: with_postgres.cpu.saturating_sub(before.with_postgres.cpu),
            server_cpu: server.cpu - before.server.cpu,
            memory: with_postgres.memory,
            server_memory: server.memory,
        })
    }
}

impl Reading {
    /// The kernel walks every page for this, which must not hold the hosts up.
    async fn take(pid: u32) -> Result<Self> {
        let read = move || {
            Ok(Self { at: Instant::now(), server: Usage::of(pid)?, with_postgres: Usage::of_tree(pid)? })
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Stretch {
    pub fn cores(self) -> f64 {
        self.cpu.div_duration_f64(self.length)
    }

    pub fn describe_cpu(self) -> String {
        let (cores, server) = (self.cores(), self.server_cpu.div_duration_f64(self.length));
        format!("{cores:.3} cores (server {server:.3}, PostgreSQL {:.3})", cores - server)
    }

    pub fn describe_memory(self) -> String {
        let (mib, server) = (self.memory >> 20, self.server_memory >> 20);
        format!("{mib} MiB (server {server}, PostgreSQL {})", mib.saturating_sub(server))
    }
}

impl<'a> Sum<&'a Self> for Stretch {
    fn sum<I: Iterator<Item = &'a Self>>(stretches: I) -> Self {
        stretches.fold(Self::default(), |sum, next| Self {
            length: sum.length + next.length,
            cpu: sum.cpu + next.cpu,
            server_cpu: sum.server_cpu + next.server_cpu,
            ..if next.memory > sum.memory { *next } else { sum }
        })
    }
}

impl Display for Stretch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} and {} over {} s",
            self.describe_cpu(),
            self.describe_memory(),
            self.length.as_secs()
        )
    }
}
