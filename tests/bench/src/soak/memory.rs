//! Whether a process's memory stays flat.

use std::time::Duration;

use crate::rig::{Figures, Usage};

const EVERY: Duration = Duration::from_secs(2);
/// Fewer readings than this say nothing.
const LEAST_READINGS: usize = 40;
/// What counts as flat: this share more, and a mebibyte.
const GROWTH: f64 = 0.1;

pub struct Gauge {
    name: &'static str,
    pid: u32,
    mib: Vec<f64>,
}

/// Reads the gauges until it is dropped, or one's process has gone.
pub async fn watch(gauges: &mut [Gauge]) -> anyhow::Result<()> {
    loop {
        for gauge in gauges.iter_mut() {
            gauge.mib.push(Usage::of_tree(gauge.pid)?.mib());
        }
        tokio::time::sleep(EVERY).await;
    }
}

impl Gauge {
    pub fn new(name: &'static str, pid: u32) -> Self {
        Self { name, pid, mib: Vec::new() }
    }

    /// The first quarter is left out, since caches and pools fill in it.
    pub fn judge(&self, figures: &mut Figures) {
        let name = self.name;
        if self.mib.len() < LEAST_READINGS {
            return figures.target(false, format!("the {name}'s memory: too short a soak to judge it"));
        }
        let quarters: Vec<_> = self.mib.chunks_exact(self.mib.len() / 4).map(median).collect();
        let peak = self.mib.iter().copied().fold(0.0, f64::max);
        figures.target(
            quarters[3] <= quarters[1] * (1.0 + GROWTH) + 1.0,
            format!("the {name}'s memory in each quarter: {quarters:.1?} MiB, and at most {peak:.1}"),
        );
    }
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
