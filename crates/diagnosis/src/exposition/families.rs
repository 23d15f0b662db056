//! dcgm-exporter's names and types, and how each value follows from a sample.

use gpuward_protocol::Metric::{self, *};

use self::Kind::{Counter, Gauge};
use super::unit::Unit;

#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Counter,
    Gauge,
}

pub struct Family {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    pub read: fn(&Unit) -> Option<f64>,
}

const fn family(
    name: &'static str,
    kind: Kind,
    help: &'static str,
    read: fn(&Unit) -> Option<f64>,
) -> Family {
    Family { name, kind, help, read }
}

#[rustfmt::skip]
pub const FAMILIES: &[Family] = &[
    // Its defaults, but for the latest Xid, which has labels of its own.
    family("DCGM_FI_DEV_SM_CLOCK", Gauge, "SM clock, in MHz.", |gpu| gpu.raw(SmClock)),
    family("DCGM_FI_DEV_MEM_CLOCK", Gauge, "Memory clock, in MHz.", |gpu| gpu.raw(MemoryClock)),
    family("DCGM_FI_DEV_MEMORY_TEMP", Gauge, "Memory temperature, in C.", |gpu| gpu.raw(MemoryTemperature)),
    family("DCGM_FI_DEV_GPU_TEMP", Gauge, "GPU temperature, in C.", |gpu| gpu.raw(Temperature)),
    family("DCGM_FI_DEV_POWER_USAGE", Gauge, "Power, in W.", |gpu| watts(gpu, Power)),
    family("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Counter, "Energy since the driver loaded, in mJ.", |gpu| gpu.raw(Energy)),
    family("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", Counter, "PCIe replays.", |gpu| gpu.raw(PcieReplays)),
    family("DCGM_FI_DEV_GPU_UTIL", Gauge, "Time in which a kernel ran, in %.", |gpu| gpu.raw(Utilization)),
    family("DCGM_FI_DEV_MEM_COPY_UTIL", Gauge, "Time in which memory was read or written, in %.", |gpu| gpu.raw(MemoryUtilization)),
    family("DCGM_FI_DEV_ENC_UTIL", Gauge, "Encoder utilisation, in %.", |gpu| gpu.raw(EncoderUtilization)),
    family("DCGM_FI_DEV_DEC_UTIL", Gauge, "Decoder utilisation, in %.", |gpu| gpu.raw(DecoderUtilization)),
    family("DCGM_FI_DEV_FB_FREE", Gauge, "Free memory, in MiB.", |gpu| gpu.raw(MemoryFree)),
    family("DCGM_FI_DEV_FB_USED", Gauge, "Used memory, in MiB.", |gpu| gpu.raw(MemoryUsed)),
    family("DCGM_FI_DEV_FB_RESERVED", Gauge, "Memory that the driver keeps, in MiB.", |gpu| gpu.raw(MemoryReserved)),
    // dcgm-exporter calls it a counter, and gives a rate.
    family("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", Counter, "Data sent and received over all NVLinks, in MiB/s. It is a rate already.", nvlink_mebibytes),
    family("DCGM_FI_DEV_VGPU_LICENSE_STATUS", Gauge, "Whether the vGPU has a licence.", |gpu| gpu.raw(VgpuLicensed)),
    family("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped for uncorrected errors.", |gpu| gpu.raw(RemappedRowsUncorrected)),
    family("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped for corrected errors.", |gpu| gpu.raw(RemappedRowsCorrected)),
    family("DCGM_FI_DEV_ROW_REMAP_FAILURE", Gauge, "Whether a row remap has failed.", |gpu| gpu.raw(RemapFailed)),
    family("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Gauge, "Share of time in which the graphics or compute engine was busy.", |gpu| ratio(gpu, EngineActivity)),
    family("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Gauge, "Share of cycles in which the tensor cores were busy.", |gpu| ratio(gpu, TensorActivity)),
    family("DCGM_FI_PROF_DRAM_ACTIVE", Gauge, "Share of the memory's bandwidth in use.", |gpu| ratio(gpu, DramActivity)),
    family("DCGM_FI_PROF_PCIE_TX_BYTES", Gauge, "Sent over PCIe, in bytes a second.", |gpu| bytes(gpu, PcieSent)),
    family("DCGM_FI_PROF_PCIE_RX_BYTES", Gauge, "Received over PCIe, in bytes a second.", |gpu| bytes(gpu, PcieReceived)),

    // Those that it has only if they are asked for.
    family("DCGM_FI_DEV_FB_TOTAL", Gauge, "All memory, in MiB.", |gpu| gpu.memory_mib()),
    family("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", Gauge, "Power limit, in W.", |gpu| watts(gpu, PowerLimit)),
    family("DCGM_FI_DEV_FAN_SPEED", Gauge, "Fan speed, in %.", |gpu| gpu.raw(FanSpeed)),
    family("DCGM_FI_DEV_PSTATE", Gauge, "Performance state, of which 0 is the fastest.", |gpu| gpu.raw(PerformanceState)),
    family("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", Gauge, "Why the clocks are held down, as NVML's bits.", |gpu| gpu.raw(ThrottleReasons)),
    family("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", Gauge, "The older name of DCGM_FI_DEV_CLOCKS_EVENT_REASONS.", |gpu| gpu.raw(ThrottleReasons)),
    family("DCGM_FI_DEV_PCIE_LINK_GEN", Gauge, "PCIe generation.", |gpu| gpu.raw(PcieGeneration)),
    family("DCGM_FI_DEV_PCIE_LINK_WIDTH", Gauge, "PCIe lanes.", |gpu| gpu.raw(PcieWidth)),
    family("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", Counter, "Corrected memory errors since the last reset.", |gpu| gpu.raw(EccCorrected)),
    family("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Counter, "Uncorrected memory errors since the last reset.", |gpu| gpu.raw(EccUncorrected)),
    family("DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", Counter, "Corrected memory errors in the card's life.", |gpu| gpu.raw(EccCorrectedLifetime)),
    family("DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", Counter, "Uncorrected memory errors in the card's life.", |gpu| gpu.raw(EccUncorrectedLifetime)),
    family("DCGM_FI_DEV_ROW_REMAP_PENDING", Gauge, "Whether a row remap waits for a reset.", |gpu| gpu.raw(RemapPending)),
    family("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", Counter, "CRC errors on all NVLinks.", |gpu| gpu.raw(NvlinkCrcErrors)),
    family("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", Counter, "Replays on all NVLinks.", |gpu| gpu.raw(NvlinkReplayErrors)),
    family("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", Counter, "Recoveries on all NVLinks.", |gpu| gpu.raw(NvlinkRecoveryErrors)),
    family("DCGM_FI_PROF_SM_ACTIVE", Gauge, "Share of cycles in which a multiprocessor had a warp.", |gpu| ratio(gpu, SmActivity)),
    family("DCGM_FI_PROF_SM_OCCUPANCY", Gauge, "Resident warps, as a share of the most possible.", |gpu| ratio(gpu, SmOccupancy)),
    family("DCGM_FI_PROF_PIPE_FP64_ACTIVE", Gauge, "Share of cycles in which the FP64 units were busy.", |gpu| ratio(gpu, Fp64Activity)),
    family("DCGM_FI_PROF_PIPE_FP32_ACTIVE", Gauge, "Share of cycles in which the FP32 units were busy.", |gpu| ratio(gpu, Fp32Activity)),
    family("DCGM_FI_PROF_PIPE_FP16_ACTIVE", Gauge, "Share of cycles in which the FP16 units were busy.", |gpu| ratio(gpu, Fp16Activity)),
    family("DCGM_FI_PROF_NVLINK_TX_BYTES", Gauge, "Data sent over all NVLinks, in bytes a second.", |gpu| bytes(gpu, NvlinkSent)),
    family("DCGM_FI_PROF_NVLINK_RX_BYTES", Gauge, "Data received over all NVLinks, in bytes a second.", |gpu| bytes(gpu, NvlinkReceived)),
];

fn watts(gpu: &Unit, metric: Metric) -> Option<f64> {
    gpu.raw(metric).map(|milliwatts| milliwatts / 1000.0)
}

fn ratio(gpu: &Unit, metric: Metric) -> Option<f64> {
    gpu.raw(metric).map(|thousandths| thousandths / 1000.0)
}

fn bytes(gpu: &Unit, metric: Metric) -> Option<f64> {
    gpu.raw(metric).map(|kibibytes| kibibytes * 1024.0)
}

fn nvlink_mebibytes(gpu: &Unit) -> Option<f64> {
    Some(((gpu.raw(NvlinkSent)? + gpu.raw(NvlinkReceived)?) / 1024.0).round())
}
