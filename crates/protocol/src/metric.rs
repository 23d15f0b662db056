//! What is measured on a GPU, and in which units.

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

named_enum! {
    /// A metric's place in this list is its index in every sample, stored ones too: only ever append.
    pub enum Metric {
        Utilization = "utilization",
        MemoryUtilization = "memory_utilization",
        MemoryUsed = "memory_used",
        Temperature = "temperature",
        MemoryTemperature = "memory_temperature",
        Power = "power",
        PowerLimit = "power_limit",
        Energy = "energy",
        SmClock = "sm_clock",
        MemoryClock = "memory_clock",
        ThrottleReasons = "throttle_reasons",
        PerformanceState = "performance_state",
        FanSpeed = "fan_speed",
        PcieGeneration = "pcie_generation",
        PcieWidth = "pcie_width",
        PcieSent = "pcie_sent",
        PcieReceived = "pcie_received",
        PcieReplays = "pcie_replays",
        EccCorrected = "ecc_corrected",
        EccUncorrected = "ecc_uncorrected",
        EccCorrectedLifetime = "ecc_corrected_lifetime",
        EccUncorrectedLifetime = "ecc_uncorrected_lifetime",
        RemappedRowsCorrected = "remapped_rows_corrected",
        RemappedRowsUncorrected = "remapped_rows_uncorrected",
        RemapPending = "remap_pending",
        RemapFailed = "remap_failed",
        NvlinksActive = "nvlinks_active",
        NvlinkCrcErrors = "nvlink_crc_errors",
        NvlinkReplayErrors = "nvlink_replay_errors",
        NvlinkRecoveryErrors = "nvlink_recovery_errors",
        RecoveryAction = "recovery_action",
        EncoderUtilization = "encoder_utilization",
        DecoderUtilization = "decoder_utilization",
        MemoryFree = "memory_free",
        MemoryReserved = "memory_reserved",
        NvlinkSent = "nvlink_sent",
        NvlinkReceived = "nvlink_received",
        VgpuLicensed = "vgpu_licensed",
        EngineActivity = "engine_activity",
        SmActivity = "sm_activity",
        SmOccupancy = "sm_occupancy",
        TensorActivity = "tensor_activity",
        DramActivity = "dram_activity",
        Fp64Activity = "fp64_activity",
        Fp32Activity = "fp32_activity",
        Fp16Activity = "fp16_activity",
    }
}

named_enum! {
    /// The unit in which the API gives a metric.
    pub enum Unit {
        /// Samples hold a profiling metric in tenths of a percent.
        Percent = "%",
        Mebibytes = "MiB",
        Celsius = "°C",
        /// Samples hold milliwatts.
        Watts = "W",
        /// Samples hold millijoules.
        Joules = "J",
        Megahertz = "MHz",
        KibibytesPerSecond = "KiB/s",
        Count = "count",
        /// A flag, a level or a set of bits, whose mean has no meaning.
        Code = "code",
    }
}

impl Metric {
    pub const fn index(self) -> usize {
        self as usize
    }

    pub const fn label(self) -> &'static str {
        self.description().0
    }

    pub const fn unit(self) -> Unit {
        self.description().1
    }

    /// Converts a value as samples hold it to [`Self::unit`].
    pub fn scale(self, raw: f64) -> f64 {
        match self.unit() {
            Unit::Watts | Unit::Joules => raw / 1000.0,
            Unit::Percent if self.is_profiling() => raw / 10.0,
            _ => raw,
        }
    }

    /// Whether only the performance monitor of Hopper and later cards gives it.
    pub const fn is_profiling(self) -> bool {
        Self::EngineActivity.index() <= self.index() && self.index() <= Self::Fp16Activity.index()
    }

    const fn description(self) -> (&'static str, Unit) {
        match self {
            Self::Utilization => ("Utilisation", Unit::Percent),
            Self::MemoryUtilization => ("Memory bus utilisation", Unit::Percent),
            Self::MemoryUsed => ("Memory used", Unit::Mebibytes),
            Self::Temperature => ("Temperature", Unit::Celsius),
            Self::MemoryTemperature => ("Memory temperature", Unit::Celsius),
            Self::Power => ("Power", Unit::Watts),
            Self::PowerLimit => ("Power limit", Unit::Watts),
            Self::Energy => ("Energy since the driver loaded", Unit::Joules),
            Self::SmClock => ("SM clock", Unit::Megahertz),
            Self::MemoryClock => ("Memory clock", Unit::Megahertz),
            Self::ThrottleReasons => ("Throttle reasons", Unit::Code),
            Self::PerformanceState => ("Performance state", Unit::Code),
            Self::FanSpeed => ("Fan speed", Unit::Percent),
            Self::PcieGeneration => ("PCIe generation", Unit::Code),
            Self::PcieWidth => ("PCIe lanes", Unit::Code),
            Self::PcieSent => ("PCIe sent", Unit::KibibytesPerSecond),
            Self::PcieReceived => ("PCIe received", Unit::KibibytesPerSecond),
            Self::PcieReplays => ("PCIe replays", Unit::Count),
            Self::EccCorrected => ("Corrected memory errors", Unit::Count),
            Self::EccUncorrected => ("Uncorrected memory errors", Unit::Count),
            Self::EccCorrectedLifetime => ("Corrected memory errors, lifetime", Unit::Count),
            Self::EccUncorrectedLifetime => ("Uncorrected memory errors, lifetime", Unit::Count),
            Self::RemappedRowsCorrected => ("Rows remapped for corrected errors", Unit::Count),
            Self::RemappedRowsUncorrected => ("Rows remapped for uncorrected errors", Unit::Count),
            Self::RemapPending => ("Row remap pending", Unit::Code),
            Self::RemapFailed => ("Row remap failed", Unit::Code),
            Self::NvlinksActive => ("Active NVLinks", Unit::Count),
            Self::NvlinkCrcErrors => ("NVLink CRC errors", Unit::Count),
            Self::NvlinkReplayErrors => ("NVLink replays", Unit::Count),
            Self::NvlinkRecoveryErrors => ("NVLink recoveries", Unit::Count),
            Self::RecoveryAction => ("Recovery action", Unit::Code),
            Self::EncoderUtilization => ("Encoder utilisation", Unit::Percent),
            Self::DecoderUtilization => ("Decoder utilisation", Unit::Percent),
            Self::MemoryFree => ("Memory free", Unit::Mebibytes),
            Self::MemoryReserved => ("Memory reserved", Unit::Mebibytes),
            Self::NvlinkSent => ("NVLink sent", Unit::KibibytesPerSecond),
            Self::NvlinkReceived => ("NVLink received", Unit::KibibytesPerSecond),
            Self::VgpuLicensed => ("vGPU licensed", Unit::Code),
            Self::EngineActivity => ("Engine activity", Unit::Percent),
            Self::SmActivity => ("SM activity", Unit::Percent),
            Self::SmOccupancy => ("SM occupancy", Unit::Percent),
            Self::TensorActivity => ("Tensor core activity", Unit::Percent),
            Self::DramActivity => ("Memory bandwidth used", Unit::Percent),
            Self::Fp64Activity => ("FP64 activity", Unit::Percent),
            Self::Fp32Activity => ("FP32 activity", Unit::Percent),
            Self::Fp16Activity => ("FP16 activity", Unit::Percent),
        }
    }
}

/// One reading of a GPU, as an array indexed by metric. What could not be read is null, never zero.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(transparent)]
pub struct Sample(pub Vec<Option<i64>>);

/// Allocates once, where a `Vec` would grow four times for each GPU of each report.
impl<'de> Deserialize<'de> for Sample {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Values;

        impl<'de> de::Visitor<'de> for Values {
            type Value = Sample;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a list of whole numbers and nulls")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Sample, A::Error> {
                let mut values = Vec::with_capacity(Metric::ALL.len());
                while let Some(value) = list.next_element()? {
                    values.push(value);
                }
                Ok(Sample(values))
            }
        }

        deserializer.deserialize_seq(Values)
    }
}

impl Sample {
    pub fn get(&self, metric: Metric) -> Option<i64> {
        self.0.get(metric.index()).copied().flatten()
    }

    pub fn set(&mut self, metric: Metric, value: Option<i64>) {
        if self.0.len() <= metric.index() {
            self.0.resize(metric.index() + 1, None);
        }
        self.0[metric.index()] = value;
    }

    /// The metrics that have a value.
    pub fn iter(&self) -> impl Iterator<Item = (Metric, i64)> {
        Metric::ALL.iter().zip(&self.0).filter_map(|(&metric, &value)| Some((metric, value?)))
    }
}

impl FromIterator<(Metric, i64)> for Sample {
    fn from_iter<I: IntoIterator<Item = (Metric, i64)>>(values: I) -> Self {
        let mut sample = Self::default();
        for (metric, value) in values {
            sample.set(metric, Some(value));
        }
        sample
    }
}

named_enum! {
    /// What the driver itself says that a GPU needs, in the order of NVML's codes.
    pub enum RecoveryAction {
        None = "none",
        Reset = "reset",
        Reboot = "reboot",
        DrainPeers = "drain_peers",
        DrainAndReset = "drain_and_reset",
        RecoverImexDomain = "recover_imex_domain",
    }
}

impl RecoveryAction {
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }
}

named_enum! {
    /// Why a GPU's clocks are held down, in the order of NVML's bits.
    pub enum ThrottleReason {
        Idle = "idle",
        ApplicationClocks = "application_clocks",
        PowerCap = "power_cap",
        HardwareSlowdown = "hardware_slowdown",
        SyncBoost = "sync_boost",
        SoftwareThermal = "software_thermal",
        HardwareThermal = "hardware_thermal",
        PowerBrake = "power_brake",
        DisplayClocks = "display_clocks",
    }
}

impl ThrottleReason {
    pub const fn bit(self) -> i64 {
        1 << self as i64
    }

    pub fn from_bits(bits: i64) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |reason| bits & reason.bit() != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_indexes_do_not_move() {
        let names: Vec<_> = Metric::ALL[..46].iter().map(|metric| metric.as_str()).collect();
        assert_eq!(
            names.join(" "),
            "utilization memory_utilization memory_used temperature memory_temperature power power_limit \
             energy sm_clock memory_clock throttle_reasons performance_state fan_speed pcie_generation \
             pcie_width pcie_sent pcie_received pcie_replays ecc_corrected ecc_uncorrected \
             ecc_corrected_lifetime ecc_uncorrected_lifetime remapped_rows_corrected \
             remapped_rows_uncorrected remap_pending remap_failed nvlinks_active nvlink_crc_errors \
             nvlink_replay_errors nvlink_recovery_errors recovery_action encoder_utilization \
             decoder_utilization memory_free memory_reserved nvlink_sent nvlink_received vgpu_licensed \
             engine_activity sm_activity sm_occupancy tensor_activity dram_activity fp64_activity \
             fp32_activity fp16_activity"
        );
    }

    #[test]
    fn an_unread_metric_is_null_on_the_wire() {
        let sample: Sample = [(Metric::Utilization, 0), (Metric::MemoryUsed, 512)].into_iter().collect();
        assert_eq!(serde_json::to_string(&sample).unwrap(), "[0,null,512]");
        assert_eq!(sample.get(Metric::Power), None);
    }

    #[test]
    fn nvml_codes_are_decoded() {
        let reasons: Vec<_> = ThrottleReason::from_bits(0x84).collect();
        assert_eq!(reasons, [ThrottleReason::PowerCap, ThrottleReason::PowerBrake]);
        assert_eq!(RecoveryAction::from_code(4), Some(RecoveryAction::DrainAndReset));
        assert_eq!(RecoveryAction::from_code(-1), None);
    }
}
