//! Disks that are full, and a spool that is damaged.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rand::RngExt;
use tokio::time::sleep;

use super::Saboteur;
use crate::soak::kernel_log::{STEADY, numbers_in};
use crate::soak::relay::Passing;
use crate::soak::site::{ALARMIST, WITNESS};
use crate::soak::until;

const NO_SPACE: &str = "No space left on device";
const GARBAGE_BYTES: usize = 2048;

impl Saboteur {
    /// The witness only reports from memory. Another host is also killed, with its disk full and just after.
    pub(super) async fn fill_host_disk(&mut self) -> Result<String> {
        let victim = self.victim();
        for index in [WITNESS, victim] {
            let host = &mut self.site.hosts[index];
            let complaints = host.output().matches(NO_SPACE).count();
            host.excuses.samples = true;
            host.conditions.set_disk_full(true)?;
            let complains = async || Ok((host.output().matches(NO_SPACE).count() > complaints).then_some(()));
            until("the agent finds its disk full", complains).await?;
        }
        self.site.recovers().await?;
        self.site.hosts[WITNESS].conditions.set_disk_full(false)?;
        self.site.hosts[victim].kill()?;
        self.site.hosts[victim].start()?;
        self.site.recovers().await?;

        // These lines are only in the agent's memory when the disk comes back.
        self.site.uplink.pass(Passing::Nothing);
        let host = &mut self.site.hosts[victim];
        let last = host.log.write(STEADY, 20)?.end;
        sleep(Duration::from_millis(500)).await;
        host.conditions.set_disk_full(false)?;
        host.spools(last).await?;
        host.kill()?;
        self.site.uplink.reset();
        host.start()?;
        Ok(format!("two agents reported with full disks, and that of {} was killed twice", host.name))
    }

    pub(super) async fn fill_database_disk(&mut self) -> Result<String> {
        let length = self.length(1);
        let (primary, log) = (&mut self.site.database.primary, &self.site.hosts[ALARMIST].log);
        let complaints = primary.output().matches(NO_SPACE).count();
        primary.conditions.set_disk_full(true)?;
        until("PostgreSQL finds its disk full", async || {
            log.write(STEADY, 20)?;
            Ok((primary.output().matches(NO_SPACE).count() > complaints).then_some(()))
        })
        .await?;
        sleep(length).await;
        primary.conditions.set_disk_full(false)?;
        let failures = primary.output().matches(NO_SPACE).count() - complaints;
        self.site.database.revive().await?;
        Ok(format!("PostgreSQL said {NO_SPACE:?} {failures} times"))
    }

    /// Overwrites events that the server has not had, and the start of the newest samples.
    pub(super) async fn corrupt_spool(&mut self) -> Result<String> {
        let victim = self.chance.random_range(ALARMIST + 1..self.site.hosts.len());
        let garbage: Vec<u8> = (0..GARBAGE_BYTES).map(|_| self.chance.random()).collect();
        self.site.uplink.pass(Passing::Nothing);
        let host = &mut self.site.hosts[victim];
        let burst = host.log.write(STEADY, 40)?;
        host.spools(burst.end - 1).await?;
        host.kill()?;

        let is_early_in_burst =
            |line: &[u8]| numbers_in(&String::from_utf8_lossy(line)).any(|it| it == burst.start + 5);
        let found = host.spool().segments("events")?.into_iter().find_map(|(path, bytes)| {
            let start = lines(&bytes).find(|(_, line)| is_early_in_burst(line))?.0 + 20;
            Some((path, bytes, start))
        });
        let (path, mut bytes, start) = found.context("the spool lacks the lines")?;
        let end = bytes.len().min(start + GARBAGE_BYTES);
        let mut overwritten = 0;
        for (_, line) in lines(&bytes).filter(|(offset, line)| *offset <= end && start < offset + line.len())
        {
            host.excuses.lines.extend(numbers_in(&String::from_utf8_lossy(line)));
            overwritten += 1;
        }
        bytes[start..end].copy_from_slice(&garbage[..end - start]);
        fs::write(path, bytes)?;
        if let Some((path, mut bytes)) = host.spool().segments("samples")?.pop() {
            bytes.iter_mut().zip(garbage).for_each(|(byte, garbage)| *byte = garbage);
            fs::write(path, bytes)?;
        }
        host.excuses.events += overwritten;
        host.excuses.samples = true;

        self.site.uplink.reset();
        host.start()?;
        let notices = async || Ok(host.output().contains("events: the spool was damaged").then_some(()));
        until("the agent reports the damage", notices).await?;
        Ok(format!("{} reported the loss of {overwritten} events that were overwritten", host.name))
    }
}

/// Each line with its offset.
fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines.scan(0, |offset, line| Some((std::mem::replace(offset, *offset + line.len()), line)))
}
