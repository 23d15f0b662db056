//! The profiling metrics, from the performance monitor (GPM) of Hopper and later cards.
//!
//! It is apart from the counters that Nsight and DCGM take turns to own, so it keeps no profiler from running.

use std::time::Instant;

use gpuward_protocol::Metric;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, GpmSample};

use super::rate::Rate;
use super::sources::Values;

const METRICS: [(Metric, GpmMetricId); 10] = [
    (Metric::EngineActivity, GpmMetricId::GraphicsUtil),
    (Metric::SmActivity, GpmMetricId::SmUtil),
    (Metric::SmOccupancy, GpmMetricId::SmOccupancy),
    (Metric::TensorActivity, GpmMetricId::AnyTensorUtil),
    (Metric::DramActivity, GpmMetricId::DramBwUtil),
    (Metric::Fp64Activity, GpmMetricId::Fp64Util),
    (Metric::Fp32Activity, GpmMetricId::Fp32Util),
    (Metric::Fp16Activity, GpmMetricId::Fp16Util),
    // These cover the whole window, and so replace the byte counters' 10 ms.
    (Metric::PcieSent, GpmMetricId::PcieTxPerSec),
    (Metric::PcieReceived, GpmMetricId::PcieRxPerSec),
];

/// Of a card, or of one of its MIG GPU instances.
#[derive(Default)]
pub struct Profile(Rate<GpmSample<'static>>);

impl Profile {
    pub fn read(
        &mut self,
        card: &Device<'static>,
        gpu_instance: Option<u32>,
    ) -> Result<&[(Metric, i64)], NvmlError> {
        let take = || match gpu_instance {
            _ if !card.gpm_support()? => Err(NvmlError::NotSupported),
            Some(id) => card.gpm_mig_sample(id),
            None => card.gpm_sample(),
        };
        self.0.read(Instant::now(), take, |before, after, _| compare(before, after))
    }
}

fn compare(before: &GpmSample<'static>, after: &GpmSample<'static>) -> Result<Values, NvmlError> {
    let results = gpm_metrics_get(before.nvml(), before, after, &METRICS.map(|(_, id)| id))?;
    let values = METRICS.into_iter().zip(results);
    Ok(values
        .filter_map(|((metric, _), result)| Some((metric, convert(metric, result.ok()?.value)?)))
        .collect())
}

/// From percent or MiB/s. What no card could do is a counter that was reset within the window.
fn convert(metric: Metric, value: f64) -> Option<i64> {
    if metric.is_profiling() {
        // The counters and the clock are not read at one instant, so a full load can come to a little over 100.
        (0.0..=105.0).contains(&value).then(|| (value.min(100.0) * 10.0).round() as i64)
    } else {
        (0.0..=1e6).contains(&value).then(|| (value * 1024.0).round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_value_is_left_out() {
        let activity =
            [0.0, 61.27, 100.2, 4e9, -1.0, f64::NAN].map(|value| convert(Metric::SmActivity, value));
        assert_eq!(activity, [Some(0), Some(613), Some(1000), None, None, None]);
        assert_eq!([1.5, f64::INFINITY].map(|value| convert(Metric::PcieSent, value)), [Some(1536), None]);
    }
}
