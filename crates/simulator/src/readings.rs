//! What NVML would say about a card that is doing a job.

use gpuward_protocol::agent::{Process, Workload};
use gpuward_protocol::{Metric, RecoveryAction, Sample, ThrottleReason};

use crate::daemons::{EARLY_TICKS, MPS_SERVER_PID};
use crate::machine::Gpu;
use crate::model::{Build, Form, Model};
use crate::start_up::StartUp;
use crate::workload::Job;

/// Above this share of its power limit a card starts to hold its clock down.
const CAPPED_LOAD: f64 = 0.95;
const DESKTOP_MIB: u64 = 310;
const MPS_SERVER_MIB: u64 = 30;

pub fn processes(build: &Build, index: u32, gpu: &Gpu, job: Option<&Job>, has_mps: bool) -> Vec<Process> {
    let helper = |pid, name: &str, user, memory_mib| Process {
        pid,
        start_ticks: Some(EARLY_TICKS),
        name: Some(name.to_owned()),
        user,
        memory_mib: Some(memory_mib),
        ..Process::default()
    };
    let has_screen = build.model.is_geforce() && index == 0;
    let desktop = has_screen.then(|| helper(1874, "Xorg", Some("root".to_owned()), DESKTOP_MIB));
    // An orphan has outlived its job, and is part of nothing.
    let job = job.map(|job| match job.process(build) {
        orphan if gpu.held_by_orphan => Process { workload: Workload::default(), ..orphan },
        process => process,
    });
    let client = job.as_ref().filter(|_| has_mps && index == build.victim());
    let server =
        client.map(|client| helper(MPS_SERVER_PID, "nvidia-cuda-mps", client.user.clone(), MPS_SERVER_MIB));
    desktop.into_iter().chain(server).chain(job).collect()
}

pub fn watts(model: &Model, job: Option<&Job>) -> f64 {
    model.idle_watts + job.map_or(0.0, |job| job.load) * (model.limit_watts - model.idle_watts)
}

pub fn sample(
    build: &Build,
    index: u32,
    gpu: &Gpu,
    job: Option<&Job>,
    memory_mib: u64,
    start_up: StartUp,
) -> Sample {
    let model = build.model;
    let (load, heat) = job.map_or((0.0, 0.0), |job| (job.load, job.heat));
    let celsius = build.seed.of("airflow").with(index.into()).between(27.0, 35.0) + 41.0 * heat;
    let (sm_mhz, throttle) = match job {
        None => (model.idle_sm_mhz, ThrottleReason::Idle.bit()),
        Some(_) if load > CAPPED_LOAD => (model.sm_mhz - 135, ThrottleReason::PowerCap.bit()),
        Some(_) => (model.sm_mhz, 0),
    };
    // Cards in PCIe slots slow and narrow their link when they have nothing to do.
    let is_dozing = job.is_none() && model.form != Form::Sxm;
    let width = match (gpu.narrow_link, is_dozing) {
        (true, _) => 4,
        (false, true) => 8,
        (false, false) => 16,
    };
    let reserved_mib = model.memory_mib / 170;
    let mut values = vec![
        (Metric::Utilization, (load * 106.0).min(100.0) as i64),
        (Metric::MemoryUtilization, (load * 52.0) as i64),
        (Metric::MemoryUsed, memory_mib as i64),
        (Metric::MemoryFree, model.memory_mib.saturating_sub(memory_mib + reserved_mib) as i64),
        (Metric::MemoryReserved, reserved_mib as i64),
        (Metric::Temperature, celsius as i64),
        (Metric::Power, (watts(model, job) * 1000.0) as i64),
        (Metric::PowerLimit, (model.limit_watts * 1000.0) as i64),
        (Metric::Energy, gpu.millijoules as i64),
        (Metric::SmClock, sm_mhz),
        (Metric::MemoryClock, if is_dozing { 405 } else { model.memory_mhz }),
        (Metric::ThrottleReasons, throttle),
        (Metric::PerformanceState, if is_dozing { 8 } else { 0 }),
        (Metric::PcieGeneration, if is_dozing { 1 } else { model.pcie_generation.into() }),
        (Metric::PcieWidth, width),
        (Metric::PcieSent, 400 + (load * 90_000.0) as i64),
        (Metric::PcieReceived, 500 + (load * 620_000.0) as i64),
        (Metric::PcieReplays, 0),
        (Metric::RecoveryAction, if gpu.remap_pending { RecoveryAction::DrainAndReset as i64 } else { 0 }),
        (Metric::EncoderUtilization, 0),
        (Metric::DecoderUtilization, 0),
    ];
    if model.is_geforce() {
        values.push((Metric::FanSpeed, 30 + (heat * 42.0) as i64));
    } else {
        values.extend(memory_errors(gpu));
    }
    if model.is_hopper() {
        values.extend(profile(load));
    }
    if let Some(links) = model.nvlinks {
        let traffic = if model.form == Form::Sxm { (load * 9e6) as i64 } else { 0 };
        values.extend([
            (Metric::MemoryTemperature, (celsius + 3.0 + 6.0 * heat) as i64),
            (Metric::NvlinksActive, if model.form == Form::Sxm { start_up.nvlinks(links).into() } else { 0 }),
            (Metric::NvlinkSent, traffic),
            (Metric::NvlinkReceived, traffic),
            (Metric::NvlinkCrcErrors, 0),
            (Metric::NvlinkReplayErrors, 0),
            (Metric::NvlinkRecoveryErrors, 0),
        ]);
    }
    values.into_iter().collect()
}

/// What training in 16 bits looks like at this load.
fn profile(load: f64) -> [(Metric, i64); 8] {
    let at_full_load = [
        (Metric::EngineActivity, 1040.0),
        (Metric::SmActivity, 910.0),
        (Metric::SmOccupancy, 240.0),
        (Metric::TensorActivity, 560.0),
        (Metric::DramActivity, 380.0),
        (Metric::Fp64Activity, 0.0),
        (Metric::Fp32Activity, 60.0),
        (Metric::Fp16Activity, 10.0),
    ];
    at_full_load.map(|(metric, thousandths)| (metric, (load * thousandths).min(1000.0) as i64))
}

fn memory_errors(gpu: &Gpu) -> [(Metric, i64); 8] {
    [
        (Metric::EccCorrected, 0),
        (Metric::EccUncorrected, gpu.remap_pending.into()),
        (Metric::EccCorrectedLifetime, 0),
        (Metric::EccUncorrectedLifetime, gpu.bad_rows.into()),
        (Metric::RemappedRowsCorrected, 0),
        (Metric::RemappedRowsUncorrected, gpu.bad_rows.into()),
        (Metric::RemapPending, gpu.remap_pending.into()),
        (Metric::RemapFailed, 0),
    ]
}
