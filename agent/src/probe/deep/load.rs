//! How a GPU ran under the matrix products. It counts values, so a day's burn-in takes no more room than a minute.

use std::collections::BTreeMap;

use gpuward_protocol::agent::Load;
use gpuward_protocol::{Metric, Sample, ThrottleReason};

const KEPT: [Metric; 8] = [
    Metric::SmClock,
    Metric::MemoryClock,
    Metric::Power,
    Metric::PowerLimit,
    Metric::Temperature,
    Metric::PcieGeneration,
    Metric::PcieWidth,
    Metric::ThrottleReasons,
];

/// How often each metric, by its index, had each value.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<usize, BTreeMap<u32, u32>>);

impl Tally {
    pub fn add(&mut self, sample: &Sample) {
        for (metric, raw) in sample.iter().filter(|(metric, _)| KEPT.contains(metric)) {
            let value = metric.scale(raw as f64).round() as u32;
            *self.0.entry(metric.index()).or_default().entry(value).or_default() += 1;
        }
    }

    /// In rising order of value.
    fn counts(&self, metric: Metric) -> impl Iterator<Item = (u32, u32)> {
        self.0.get(&metric.index()).into_iter().flatten().map(|(&value, &count)| (value, count))
    }

    fn count(&self, metric: Metric, is_wanted: impl Fn(u32) -> bool) -> u32 {
        self.counts(metric).filter(|&(value, _)| is_wanted(value)).map(|(_, count)| count).sum()
    }

    fn median(&self, metric: Metric) -> Option<u32> {
        let (half, mut seen) = (self.count(metric, |_| true) / 2, 0);
        self.counts(metric).find_map(|(value, count)| {
            seen += count;
            (seen > half).then_some(value)
        })
    }

    pub fn load(&self) -> Option<Load> {
        let highest = |metric| self.counts(metric).last().map(|(value, _)| value);
        let mostly = |reason: &ThrottleReason| {
            let held = self.count(Metric::ThrottleReasons, |bits| i64::from(bits) & reason.bit() != 0);
            *reason != ThrottleReason::Idle && 2 * held > self.count(Metric::ThrottleReasons, |_| true)
        };
        (!self.0.is_empty()).then(|| Load {
            sm_clock_mhz: self.median(Metric::SmClock),
            memory_clock_mhz: self.median(Metric::MemoryClock),
            power_watts: self.median(Metric::Power),
            power_limit_watts: self.median(Metric::PowerLimit),
            max_temperature_celsius: highest(Metric::Temperature),
            // A link that carries little may slow down to save power.
            pcie_generation: highest(Metric::PcieGeneration),
            pcie_width: highest(Metric::PcieWidth),
            throttled_by: ThrottleReason::ALL.iter().copied().filter(mostly).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_what_held_for_most_of_the_time() {
        let mut tally = Tally::default();
        assert_eq!(tally.load(), None);
        for (milliwatts, celsius, reasons) in [(300_000, 50, 0x80), (699_600, 71, 0x4), (690_200, 70, 0x4)] {
            let values = [
                (Metric::Power, milliwatts),
                (Metric::Temperature, celsius),
                (Metric::ThrottleReasons, reasons),
            ];
            tally.add(&values.into_iter().collect());
        }
        let throttled_by = vec![ThrottleReason::PowerCap];
        let expected = Load {
            power_watts: Some(690),
            max_temperature_celsius: Some(71),
            throttled_by,
            ..Load::default()
        };
        assert_eq!(tally.load(), Some(expected));
    }
}
