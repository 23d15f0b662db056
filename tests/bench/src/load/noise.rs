//! Makes the simulator's readings as hard to compress as a real card's.
//!
//! The simulator works all of them out from one load. Here each sensor gets noise of its own, in its own steps.

use gpuward_protocol::{Metric, Sample, ThrottleReason};
use rand::RngExt;
use rand::rngs::SmallRng;

/// How far each reading strays from sample to sample, as a share of itself: on a busy card, and on an idle one.
const SPREADS: [(Metric, f64, f64); 11] = [
    (Metric::Power, 0.04, 0.005),
    (Metric::MemoryUtilization, 0.15, 0.0),
    (Metric::PcieSent, 0.2, 0.2),
    (Metric::PcieReceived, 0.2, 0.2),
    (Metric::NvlinkSent, 0.05, 0.0),
    (Metric::SmActivity, 0.02, 0.0),
    (Metric::SmOccupancy, 0.03, 0.0),
    (Metric::TensorActivity, 0.03, 0.0),
    (Metric::DramActivity, 0.03, 0.0),
    (Metric::Fp32Activity, 0.05, 0.0),
    (Metric::Fp16Activity, 0.1, 0.0),
];
const CLOCK_STEP_MHZ: i64 = 15;
/// Half a percent of what an idle card uses between two samples.
const ENERGY_SPREAD_MILLIJOULES: i64 = 3_500;

/// `energy_error` is how far this card's counter has strayed so far.
pub fn add(sample: &mut Sample, energy_error: &mut i64, chance: &mut SmallRng) {
    let is_busy = sample.get(Metric::Utilization) > Some(0);
    let is_capped = sample.get(Metric::ThrottleReasons) == Some(ThrottleReason::PowerCap.bit());
    for (metric, busy, idle) in SPREADS {
        let spread = if is_busy { busy } else { idle };
        sample.set(metric, sample.get(metric).map(|value| stray(value, spread, chance)));
    }
    // In a collective, a card receives about as much as it sends.
    sample.set(Metric::NvlinkReceived, sample.get(Metric::NvlinkSent).map(|sent| stray(sent, 0.002, chance)));

    let mut shift = |metric, by: i64| sample.set(metric, sample.get(metric).map(|value| value + by));
    *energy_error += chance.random_range(-ENERGY_SPREAD_MILLIJOULES..=ENERGY_SPREAD_MILLIJOULES);
    shift(Metric::Energy, *energy_error);
    if is_busy {
        shift(Metric::Temperature, chance.random_range(-1..=1));
        shift(Metric::MemoryTemperature, chance.random_range(-1..=1));
    }
    if is_capped {
        shift(Metric::SmClock, CLOCK_STEP_MHZ * chance.random_range(-6..=6));
    }
}

fn stray(value: i64, spread: f64, chance: &mut SmallRng) -> i64 {
    (value as f64 * (1.0 + spread * chance.random_range(-1.0..1.0))).round() as i64
}
