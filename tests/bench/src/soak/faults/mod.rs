//! The faults. Each fails unless it sees that it took effect, and says what it saw.

mod disks;
mod hosts;
mod kills;
mod network;
mod outage;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::Options;
use super::site::{Site, WITNESS};
use crate::rig::say;

/// With the agents' retries it is still short of the minute after which a host is rightly called silent.
const LONGEST: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    KillServer,
    KillSupervisor,
    KillSampler,
    KillBackend,
    KillPostmaster,
    KillServerInRepair,
    KillServersInAlert,
    RestartDatabase,
    Failover,
    PartitionHosts,
    LoseAnswers,
    PartitionDatabase,
    HourOfOutage,
    FillHostDisk,
    FillDatabaseDisk,
    CorruptSpool,
    JumpClock,
    Flood,
    StallBrowsers,
}

impl Fault {
    /// Those that end every server.
    pub const TOTAL: [Self; 2] = [Self::KillServersInAlert, Self::HourOfOutage];
    /// Those that leave the [witnesses](WITNESS) running.
    pub const SPARING: [Self; 17] = [
        Self::KillServer,
        Self::KillSupervisor,
        Self::KillSampler,
        Self::KillBackend,
        Self::KillPostmaster,
        Self::KillServerInRepair,
        Self::RestartDatabase,
        Self::Failover,
        Self::PartitionHosts,
        Self::LoseAnswers,
        Self::PartitionDatabase,
        Self::FillHostDisk,
        Self::FillDatabaseDisk,
        Self::CorruptSpool,
        Self::JumpClock,
        Self::Flood,
        Self::StallBrowsers,
    ];
}

pub struct Saboteur {
    pub site: Site,
    /// Whether a fault may last longer than it must to take effect.
    pub is_harsh: bool,
    pub inflicted: usize,
    /// From another host's line to its event in the API.
    pub waits_in_floods: Vec<Duration>,
    /// How the fleet came back from the hour, in words.
    pub return_from_outage: String,
    /// The answers that the stalled browsers are not reading.
    unread: Vec<reqwest::Response>,
    waits_real_hour: bool,
    chance: SmallRng,
}

impl Saboteur {
    pub fn new(site: Site, options: &Options) -> Self {
        Self {
            site,
            is_harsh: false,
            inflicted: 0,
            waits_in_floods: Vec::new(),
            return_from_outage: String::new(),
            unread: Vec::new(),
            waits_real_hour: options.real_hour,
            chance: SmallRng::seed_from_u64(options.seed),
        }
    }

    pub fn shuffled(&mut self, faults: &[Fault]) -> Vec<Fault> {
        let mut faults = faults.to_vec();
        faults.shuffle(&mut self.chance);
        faults
    }

    /// Strikes while an alert is on its way, and waits until everything works again.
    pub async fn inflict(&mut self, fault: Fault) -> Result<()> {
        let began = Instant::now();
        let survived = async {
            self.site.raise_alarm()?;
            tokio::time::sleep(Duration::from_millis(self.chance.random_range(0..40))).await;
            let effect = self.strike(fault).await?;
            self.site.recovers().await?;
            self.site.clear_alarm().await.map(|()| effect)
        };
        let effect =
            survived.await.with_context(|| format!("{fault:?} failed.{}", self.site.last_words()))?;
        say(format_args!("{fault:?}, {:.1} s: {effect}", began.elapsed().as_secs_f64()));
        self.inflicted += 1;
        Ok(())
    }

    async fn strike(&mut self, fault: Fault) -> Result<String> {
        match fault {
            Fault::KillServer => self.kill_server().await,
            Fault::KillSupervisor => self.kill_supervisor(),
            Fault::KillSampler => self.kill_sampler().await,
            Fault::KillBackend => self.kill_backend().await,
            Fault::KillPostmaster => self.kill_postmaster().await,
            Fault::KillServerInRepair => self.kill_server_in_repair().await,
            Fault::KillServersInAlert => self.kill_servers_in_alert().await,
            Fault::RestartDatabase => self.restart_database().await,
            Fault::Failover => self.fail_over().await,
            Fault::PartitionHosts => self.partition_hosts().await,
            Fault::LoseAnswers => self.lose_answers().await,
            Fault::PartitionDatabase => self.partition_database().await,
            Fault::HourOfOutage => self.hour_of_outage().await,
            Fault::FillHostDisk => self.fill_host_disk().await,
            Fault::FillDatabaseDisk => self.fill_database_disk().await,
            Fault::CorruptSpool => self.corrupt_spool().await,
            Fault::JumpClock => self.jump_clock().await,
            Fault::Flood => self.flood().await,
            Fault::StallBrowsers => self.stall_browsers().await,
        }
    }

    /// The index of a host that may be killed.
    fn victim(&mut self) -> usize {
        self.chance.random_range(WITNESS + 1..self.site.hosts.len())
    }

    /// How long a fault lasts, that needs so many seconds to take effect.
    fn length(&mut self, least_seconds: u64) -> Duration {
        let least = Duration::from_secs(least_seconds);
        if self.is_harsh { self.chance.random_range(least..=LONGEST) } else { least }
    }
}
