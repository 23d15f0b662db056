//! A host whose clock is wrong, and one that floods its log.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::TimeDelta;
use rand::RngExt;
use tokio_util::task::AbortOnDropHandle;

use super::Saboteur;
use crate::soak::kernel_log::{FLOOD, STEADY};
use crate::soak::site::WITNESS;

const LINES_A_SECOND: u32 = 10_000;
const LINES_A_WRITE: u32 = 100;

impl Saboteur {
    /// It jumps forward under a running agent, and back past the truth while the agent is down. It stays wrong.
    pub(super) async fn jump_clock(&mut self) -> Result<String> {
        let victim = self.victim();
        let mut errors = Vec::new();
        for direction in [1, -1] {
            let error = TimeDelta::seconds(direction * self.chance.random_range(86_400..2 * 86_400));
            let host = &mut self.site.hosts[victim];
            host.conditions.wall_ahead = host.conditions.uptime_ahead + error;
            if direction < 0 {
                host.kill()?;
                host.log.write(STEADY, 5)?;
                host.conditions.apply()?;
                host.start()?;
            } else {
                host.conditions.apply()?;
            }
            let host = &self.site.hosts[victim];
            self.site.hears_from(host).await?;
            let shown = host.spool().latest_stamp()?.wall - self.site.calendar.now();
            ensure!(
                (shown - error).abs() < TimeDelta::hours(1),
                "the clock is wrong by {shown}, and not {error}"
            );
            errors.push(format!("{:+} h", shown.num_hours()));
        }
        Ok(format!("{} stamped its events {}", self.site.hosts[victim].name, errors.join(" and then ")))
    }

    pub(super) async fn flood(&mut self) -> Result<String> {
        let length = self.length(3);
        let log = self.site.hosts[WITNESS].log.clone();
        let writes = length.as_secs() as u32 * LINES_A_SECOND / LINES_A_WRITE;
        let writer = AbortOnDropHandle::new(tokio::spawn(async move {
            let began = Instant::now();
            let mut pace = tokio::time::interval(Duration::from_secs(1) * LINES_A_WRITE / LINES_A_SECOND);
            for _ in 0..writes {
                pace.tick().await;
                log.write(FLOOD, LINES_A_WRITE as usize)?;
            }
            anyhow::Ok(began.elapsed())
        }));
        let before = self.waits_in_floods.len();
        for other in self.site.hosts[WITNESS + 1..].iter().cycle().take_while(|_| !writer.is_finished()) {
            let began = Instant::now();
            self.site.hears_from(other).await?;
            self.waits_in_floods.push(began.elapsed());
        }
        let (lines, seconds) = (writes * LINES_A_WRITE, writer.await??.as_secs_f64());
        let others = self.waits_in_floods.len() - before;
        Ok(format!("{lines} lines in {seconds:.1} s, while {others} of other hosts were followed to the API"))
    }
}
