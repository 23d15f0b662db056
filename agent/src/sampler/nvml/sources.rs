//! Where each metric comes from, and how often it is worth its cost.

use std::time::Duration;

use gpuward_protocol::Metric;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, PerformanceState, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id as id;

use super::{licence, memory, nvlink, pcie};

pub type Values = Vec<(Metric, i64)>;

/// What is costly is read every tenth round.
pub const COSTLY_PAUSE: Duration = Duration::from_millis(9_500);

pub struct Source {
    /// What NVML is asked for, as it reads after "its".
    pub name: &'static str,
    /// The shortest time between two reads.
    pub pause: Duration,
    pub read: fn(&Device) -> Result<Values, NvmlError>,
    /// It is not read while the profiling metrics include this one.
    pub replaced_by: Option<Metric>,
}

/// Each of these takes from 1 to 160 µs.
const fn cheap(name: &'static str, read: fn(&Device) -> Result<Values, NvmlError>) -> Source {
    Source { name, pause: Duration::ZERO, read, replaced_by: None }
}

/// Each of these takes from 0.3 to 3.5 ms.
const fn costly(name: &'static str, read: fn(&Device) -> Result<Values, NvmlError>) -> Source {
    Source { name, pause: COSTLY_PAUSE, read, replaced_by: None }
}

pub const SOURCES: [Source; 20] = [
    cheap("utilisation", |gpu| {
        let rates = gpu.utilization_rates()?;
        Ok(vec![(Metric::Utilization, rates.gpu.into()), (Metric::MemoryUtilization, rates.memory.into())])
    }),
    cheap("memory", memory::values),
    cheap("temperature", |gpu| one(Metric::Temperature, gpu.temperature(TemperatureSensor::Gpu)?)),
    cheap("power", |gpu| one(Metric::Power, gpu.power_usage()?)),
    cheap("power limit", |gpu| one(Metric::PowerLimit, gpu.enforced_power_limit()?)),
    cheap("SM clock", |gpu| one(Metric::SmClock, gpu.clock_info(Clock::SM)?)),
    cheap("memory clock", |gpu| one(Metric::MemoryClock, gpu.clock_info(Clock::Memory)?)),
    cheap("throttle reasons", |gpu| one(Metric::ThrottleReasons, gpu.current_throttle_reasons()?.bits())),
    cheap("performance state", |gpu| match gpu.performance_state()? {
        PerformanceState::Unknown => Ok(Values::new()),
        state => one(Metric::PerformanceState, state.as_c()),
    }),
    // A link narrows at idle, so it must be as fresh as the utilisation beside which it is judged.
    cheap("PCIe generation", |gpu| one(Metric::PcieGeneration, gpu.current_pcie_link_gen()?)),
    cheap("PCIe width", |gpu| one(Metric::PcieWidth, gpu.current_pcie_link_width()?)),
    cheap("encoder utilisation", |gpu| {
        one(Metric::EncoderUtilization, gpu.encoder_utilization()?.utilization)
    }),
    cheap("decoder utilisation", |gpu| {
        one(Metric::DecoderUtilization, gpu.decoder_utilization()?.utilization)
    }),
    costly("energy", |gpu| one(Metric::Energy, gpu.total_energy_consumption()?)),
    costly("fan speed", |gpu| one(Metric::FanSpeed, gpu.fan_speed(0)?)),
    costly("PCIe replays", |gpu| one(Metric::PcieReplays, gpu.pcie_replay_counter()?)),
    Source { replaced_by: Some(Metric::PcieSent), ..costly("PCIe traffic", pcie::traffic) },
    costly("NVLink state", nvlink::active),
    costly("NVLink errors", nvlink::errors),
    costly("vGPU licence", |gpu| one(Metric::VgpuLicensed, licence::is_held(gpu)?)),
];

/// The metrics that are read together, in one call a round.
pub const FIELDS: [(Metric, u32); 10] = [
    (Metric::MemoryTemperature, id::NVML_FI_DEV_MEMORY_TEMP),
    (Metric::EccCorrected, id::NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    (Metric::EccUncorrected, id::NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    (Metric::EccCorrectedLifetime, id::NVML_FI_DEV_ECC_SBE_AGG_TOTAL),
    (Metric::EccUncorrectedLifetime, id::NVML_FI_DEV_ECC_DBE_AGG_TOTAL),
    (Metric::RemappedRowsCorrected, id::NVML_FI_DEV_REMAPPED_COR),
    (Metric::RemappedRowsUncorrected, id::NVML_FI_DEV_REMAPPED_UNC),
    (Metric::RemapPending, id::NVML_FI_DEV_REMAPPED_PENDING),
    (Metric::RemapFailed, id::NVML_FI_DEV_REMAPPED_FAILURE),
    (Metric::RecoveryAction, id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
];

fn one(metric: Metric, value: impl TryInto<i64>) -> Result<Values, NvmlError> {
    Ok(value.try_into().ok().map(|value| (metric, value)).into_iter().collect())
}
