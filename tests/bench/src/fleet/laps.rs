//! What the server used while a fleet ran, while it packed and while it did not.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, interval_at};

use super::meter::{Meter, Stretch};
use super::telemetry::{self, Preload};
use crate::rig::{Figures, Server, say};

const MOST_CORES: f64 = 1.0;
const MOST_MEMORY: u64 = 2 << 30;
const LAP: Duration = Duration::from_secs(5);
const LAPS_A_MINUTE: usize = 12;
const HOUR: Duration = Duration::from_secs(3600);

pub struct Laps(Vec<Lap>);

struct Lap {
    used: Stretch,
    was_packing: bool,
    /// Of the preloaded hour, by the lap's end.
    share_packed: f64,
}

impl Laps {
    pub async fn watch(server: &Server, preload: Option<&Preload>, duration: Duration) -> Result<Self> {
        let (mut meter, mut laps) = (Meter::start(server).await?, Vec::<Lap>::new());
        let mut ticks = interval_at(Instant::now() + LAP, LAP);
        let (mut is_packing, mut share_packed) = (false, 0.0);
        for _ in 0..duration.as_secs().div_ceil(LAP.as_secs()) {
            ticks.tick().await;
            let (used, before) = (meter.lap().await?, (is_packing, share_packed));
            is_packing = telemetry::is_packing(&server.sql).await?;
            if let Some(preload) = preload {
                share_packed = preload.share_packed(&server.sql).await?;
            }
            laps.push(Lap { used, was_packing: is_packing || before != (false, share_packed), share_packed });
            if laps.len().is_multiple_of(LAPS_A_MINUTE) {
                let packed = preload.map(|_| format!("; {:.0}% packed", 100.0 * share_packed));
                say(format!(
                    "{}{}",
                    total(laps.iter().rev().take(LAPS_A_MINUTE)),
                    packed.unwrap_or_default()
                ));
            }
        }
        Ok(Self(laps))
    }

    pub fn whole(&self) -> Stretch {
        total(&self.0)
    }

    /// The time in which nothing was packed, or all of it if there was none.
    pub fn ingest(&self) -> Stretch {
        self.where_packing_was(false).unwrap_or_else(|| self.whole())
    }

    pub fn share_packed(&self) -> f64 {
        self.0.last().map_or(0.0, |lap| lap.share_packed)
    }

    /// How long the preloaded hour was being packed.
    pub fn packing_time(&self) -> Duration {
        let last = self.0.iter().position(|lap| lap.share_packed == 1.0).unwrap_or(self.0.len());
        total(self.0.iter().take(last + 1).filter(|lap| lap.was_packing)).length
    }

    /// The mean over an hour in which one partition is packed.
    pub fn hourly_cores(&self) -> Option<f64> {
        let (packing, ingest) = (self.where_packing_was(true)?, self.where_packing_was(false)?.cores());
        let extra = (packing.cores() - ingest) * packing.length.div_duration_f64(HOUR);
        (self.share_packed() == 1.0).then_some(ingest + extra)
    }

    pub fn judge(&self, figures: &mut Figures) {
        let whole = self.whole();
        let minutes = self.0.windows(LAPS_A_MINUTE.min(self.0.len())).map(total);
        let worst = minutes.map(Stretch::cores).fold(0.0, f64::max);
        let cpu = format!(
            "CPU: {}, and {worst:.3} in the worst minute (at most {MOST_CORES})",
            whole.describe_cpu()
        );
        figures.target(worst <= MOST_CORES, cpu);
        let memory = format!("peak memory: {} (at most {} MiB)", whole.describe_memory(), MOST_MEMORY >> 20);
        figures.target(whole.memory <= MOST_MEMORY, memory);
        if let Some((packing, otherwise)) = self.where_packing_was(true).zip(self.where_packing_was(false)) {
            figures.note(format!("while packing: {packing}"));
            figures.note(format!("while not packing: {otherwise}"));
        }
    }

    fn where_packing_was(&self, so: bool) -> Option<Stretch> {
        Some(total(self.0.iter().filter(|lap| lap.was_packing == so))).filter(|it| !it.length.is_zero())
    }
}

fn total<'a>(laps: impl IntoIterator<Item = &'a Lap>) -> Stretch {
    laps.into_iter().map(|lap| &lap.used).sum()
}
