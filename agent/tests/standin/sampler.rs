//! The sampler child, as its supervisor sees it.

use std::process::Stdio;

use gpuward_agent::sampler::{PROFILING, Reading, SUBCOMMAND, SamplerMessage};
use gpuward_protocol::agent::Reach::{Answering, Failing, Hung, Lost};
use gpuward_protocol::agent::{Card, ComputeMode, DriverState, DriverVersions, Fabric, NvlinkEnds, Reach};
use gpuward_protocol::{Metric, PciAddress};
use gpuward_standin::{Fault, MigInstance, Process, ProcessKind, code};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::machine::{Machine, patiently, wait_for};

struct Sampler {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    versions: DriverVersions,
    cards: Vec<Card>,
    xids: Vec<(PciAddress, u32)>,
}

impl Sampler {
    fn start(machine: &Machine) -> Self {
        let mut command = machine.agent();
        command.arg(SUBCOMMAND).arg(machine.host.proc_root()).arg(PROFILING);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines, versions: DriverVersions::default(), cards: Vec::new(), xids: Vec::new() }
    }

    async fn next(&mut self) -> Option<SamplerMessage> {
        let line = patiently("a message", self.lines.next_line()).await.unwrap()?;
        Some(serde_json::from_str(&line).unwrap())
    }

    async fn round(&mut self) -> Vec<Reading> {
        loop {
            match self.next().await.expect("the sampler has ended") {
                SamplerMessage::Round(readings) => return readings,
                SamplerMessage::Inventory { versions, cards } => {
                    (self.versions, self.cards) = (versions, cards)
                }
                SamplerMessage::Xid { pci, code } => self.xids.push((pci, code)),
                SamplerMessage::Unavailable(status) => panic!("{status:?}"),
            }
        }
    }

    async fn until(&mut self, wanted: impl Fn(&Self, &[Reading]) -> bool) -> Vec<Reading> {
        let mut readings = Vec::new();
        for _ in 0..120 {
            readings = self.round().await;
            if wanted(self, &readings) {
                return readings;
            }
        }
        panic!("the rounds never changed from {readings:?}");
    }

    async fn until_reaches(&mut self, wanted: &[Reach]) -> Vec<Reading> {
        self.until(|_, readings| readings.iter().map(|reading| &reading.reach).eq(wanted)).await
    }

    /// The next reading of a host's only GPU.
    async fn answer(&mut self) -> Reading {
        self.until_reaches(&[Answering]).await.remove(0)
    }
}

fn pids_and_memory(reading: &Reading) -> Vec<(u32, Option<u64>)> {
    reading.processes.as_ref().unwrap().iter().map(|process| (process.pid, process.memory_mib)).collect()
}

#[tokio::test]
async fn a_healthy_card_has_its_whole_identity_and_every_metric() {
    let machine = Machine::new(1, |host| {
        let gpu = &mut host.gpus[0];
        (gpu.utilization, gpu.compute_mode, gpu.nvlinks[17]) = (80, 3, false);
        gpu.processes.push(Process::new(4242, "python3", 20_000));
        gpu.fields.extend([(3, 31), (4, 32), (5, 33), (6, 34), (142, 35), (143, 36), (144, 1), (230, 4)]);
        gpu.fields.extend([(163, 1), (161, 2), (162, 3)]);
        gpu.profile.iter_mut().for_each(|(&id, value)| *value = f64::from(id) + 0.5);
        gpu.vgpu_licensed = Some(true);
    });
    let mut sampler = Sampler::start(&machine);
    // A rate needs two rounds.
    let readings = sampler.until(|_, readings| readings[0].sample.iter().count() == Metric::ALL.len()).await;

    let values: Vec<_> =
        readings[0].sample.iter().map(|(metric, value)| format!("{metric}={value}")).collect();
    assert_eq!(
        values.join(" "),
        "utilization=80 memory_utilization=40 memory_used=20000 temperature=35 memory_temperature=43 \
         power=71500 power_limit=700000 energy=5000000000 sm_clock=1980 memory_clock=2619 throttle_reasons=0 \
         performance_state=2 fan_speed=30 pcie_generation=5 pcie_width=16 pcie_sent=20992 pcie_received=22016 \
         pcie_replays=7 ecc_corrected=31 ecc_uncorrected=32 ecc_corrected_lifetime=33 \
         ecc_uncorrected_lifetime=34 remapped_rows_corrected=35 remapped_rows_uncorrected=36 remap_pending=1 \
         remap_failed=0 nvlinks_active=17 nvlink_crc_errors=18 nvlink_replay_errors=36 \
         nvlink_recovery_errors=54 recovery_action=4 encoder_utilization=20 decoder_utilization=10 \
         memory_free=61079 memory_reserved=480 nvlink_sent=0 nvlink_received=0 vgpu_licensed=1 \
         engine_activity=15 sm_activity=25 sm_occupancy=35 tensor_activity=55 dram_activity=105 \
         fp64_activity=115 fp32_activity=125 fp16_activity=135"
    );
    let text = |text: &str| Some(text.to_owned());
    let versions =
        DriverVersions { driver: text("580.65.06"), nvml: text("13.580.65.06"), cuda: text("13.0") };
    assert_eq!(sampler.versions, versions);
    let card = Card {
        pci: machine.slot(0),
        index: 0,
        uuid: text(&machine.host.scenario().gpus[0].uuid),
        model: text("NVIDIA H100 80GB HBM3"),
        serial: text("1650000000026"),
        vbios: text("96.00.74.00.01"),
        memory_mib: Some(81_559),
        compute_capability: text("9.0"),
        max_pcie_generation: Some(5),
        max_pcie_width: Some(16),
        nvlinks: Some(18),
        nvlink_ends: Some(NvlinkEnds { switches: 17, ..NvlinkEnds::default() }),
        compute_mode: Some(ComputeMode::ExclusiveProcess),
        persistence_mode: Some(true),
        ecc_enabled: Some(true),
        mig_enabled: Some(false),
        mig_instances: Vec::new(),
    };
    assert_eq!(sampler.cards, [card]);
}

#[tokio::test]
async fn nvlinks_lead_to_a_gpu_or_nowhere_and_an_unread_end_is_no_switch() {
    let machine = Machine::new(3, |host| {
        (host.gpus[0].nvlinks, host.gpus[0].bridged_to) = (vec![true, false, true], Some(host.gpus[1].bus));
        host.gpus[1].nvlinks = vec![true];
        host.gpus[1].fail("nvmlDeviceGetNvLinkRemoteDeviceType", Fault::Error(code::NVML_NOT_SUPPORTED));
        host.gpus[2].nvlinks = vec![false; 12];
    });
    let mut sampler = Sampler::start(&machine);
    sampler.until_reaches(&[Answering; 3]).await;
    let ends: Vec<_> = sampler.cards.iter().map(|card| card.nvlink_ends.clone().unwrap()).collect();
    let none = NvlinkEnds::default;
    assert_eq!(
        ends,
        [NvlinkEnds { gpus: vec![machine.slot(1); 2], ..none() }, NvlinkEnds { other: 1, ..none() }, none()]
    );
}

#[tokio::test]
async fn what_is_unsupported_is_null_and_is_not_asked_for_again() {
    let machine = Machine::new(1, |host| {
        let gpu = &mut host.gpus[0];
        gpu.fail("nvmlDeviceGetPowerUsage", Fault::Error(code::NVML_NOT_SUPPORTED));
        gpu.fail("nvmlDeviceGetFanSpeed_v2", Fault::Error(code::NVML_INVALID_ARGUMENT));
        gpu.fail("nvmlDeviceGetSerial", Fault::Error(code::NVML_NOT_SUPPORTED));
        gpu.fields.remove(&4);
        gpu.fields.extend([(82, 0), (6, u64::MAX)]);
        gpu.nvlinks.clear();
        gpu.profile.clear();
    });
    let mut sampler = Sampler::start(&machine);
    for _ in 0..3 {
        let sample = sampler.answer().await.sample;
        use Metric::*;
        for metric in [
            Power,
            FanSpeed,
            EccUncorrected,
            EccUncorrectedLifetime,
            MemoryTemperature,
            NvlinksActive,
            NvlinkSent,
            SmActivity,
            VgpuLicensed,
        ] {
            assert_eq!(sample.get(metric), None, "{metric}");
        }
        assert_eq!((sample.get(PowerLimit), sample.get(EccCorrected)), (Some(700_000), Some(0)));
    }
    assert_eq!(machine.host.callers("nvmlDeviceGetPowerUsage").len(), 1);
    assert_eq!(machine.host.refusals_of_field(4), 1);
    assert_eq!((&sampler.cards[0].serial, sampler.cards[0].nvlinks), (&None, None));
}

#[tokio::test]
async fn a_value_does_not_outlive_a_failed_read_and_a_card_keeps_its_name() {
    let mut machine = Machine::new(1, |_| {});
    let mut sampler = Sampler::start(&machine);
    let known = |reading: &Reading| {
        [Metric::Energy, Metric::Temperature].map(|metric| reading.sample.get(metric).is_some())
    };
    assert_eq!(known(&sampler.answer().await), [true, true]);

    machine.change(|host| {
        for function in
            ["nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetTemperature", "nvmlDeviceGetUUID"]
        {
            host.fail(function, Fault::Error(code::NVML_UNKNOWN));
        }
        host.gpus[0].compute_mode = 2;
    });
    sampler
        .until(|_, readings| readings[0].reach == Answering && known(&readings[0]) == [false, false])
        .await;
    sampler.until(|sampler, _| sampler.cards[0].compute_mode == Some(ComputeMode::Prohibited)).await;
    assert!(sampler.cards[0].uuid.is_some());

    machine.change(|host| host.faults.clear());
    sampler.until(|_, readings| known(&readings[0]) == [true, true]).await;
}

#[tokio::test]
async fn an_old_library_is_read_through_its_older_symbols() {
    let machine = Machine::new(1, |host| {
        host.gpus[0].processes = vec![Process::new(11, "a", 100), Process::new(12, "b", 200)];
    });
    let mut missing = vec!["nvmlDeviceGetComputeRunningProcesses_v2"];
    machine.host.remove_symbols(&missing).unwrap();
    assert_eq!(pids_and_memory(&Sampler::start(&machine).answer().await), [(12, Some(200)), (11, Some(100))]);

    missing = vec![
        "nvmlDeviceGetComputeRunningProcesses_v3",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetFieldValues",
    ];
    machine.host.remove_symbols(&missing).unwrap();
    let reading = Sampler::start(&machine).answer().await;
    assert_eq!(pids_and_memory(&reading), [(12, Some(200)), (11, Some(100))]);
    assert_eq!(reading.sample.get(Metric::MemoryUsed), Some(780), "the older call counts reserved memory");
    assert_eq!(reading.sample.get(Metric::EccCorrected), None);

    machine.host.remove_symbols(&["nvmlDeviceGetComputeRunningProcesses"]).unwrap();
    assert_eq!(Sampler::start(&machine).answer().await.processes, None);
}

#[tokio::test]
async fn each_process_is_listed_once_with_its_name_and_user() {
    use ProcessKind::{Compute, Graphics, Mps};
    let mut machine = Machine::new(1, |host| {
        host.gpus[0].processes = vec![
            Process { kinds: vec![Compute, Graphics], ..Process::new(11, "blender", 900) },
            Process { kinds: vec![Mps], uid: 3_999_999_999, ..Process::new(12, "client", 500) },
            Process { kinds: vec![Graphics], memory_mib: None, ..Process::new(13, "Xorg", 0) },
        ];
    });
    let mut sampler = Sampler::start(&machine);
    let reading = sampler.answer().await;
    assert_eq!(pids_and_memory(&reading), [(11, Some(900)), (12, Some(500)), (13, None)]);
    let client = &reading.processes.unwrap()[1];
    assert_eq!((client.name.as_deref(), client.user.as_deref()), (Some("client"), Some("3999999999")));

    machine.change(|host| {
        host.gpus[0].processes = (1..=300).map(|pid| Process::new(pid, "w", pid.into())).collect()
    });
    let many =
        sampler.until(|_, readings| readings[0].processes.as_ref().is_some_and(|list| list.len() > 3)).await;
    let listed = pids_and_memory(&many[0]);
    assert_eq!((listed.len(), listed[0]), (256, (300, Some(300))));
}

#[tokio::test]
async fn mig_instances_are_listed() {
    let instance =
        |name: &str| MigInstance { uuid: name.into(), profile: "3g.40gb".into(), memory_mib: 40_448 };
    let machine =
        Machine::new(1, |host| host.gpus[0].mig_instances = vec![instance("MIG-a"), instance("MIG-b")]);
    let mut sampler = Sampler::start(&machine);
    assert_eq!(sampler.answer().await.sample.get(Metric::Utilization), None);
    let instances = &sampler.cards[0].mig_instances;
    let seen: Vec<_> =
        instances.iter().map(|mig| (mig.uuid.as_str(), mig.profile.as_deref(), mig.memory_mib)).collect();
    assert_eq!(seen, [("MIG-a", Some("3g.40gb"), Some(40_448)), ("MIG-b", Some("3g.40gb"), Some(40_448))]);
}

#[tokio::test]
async fn a_gpu_is_lost_or_failing_in_its_own_slot_even_from_the_start() {
    let mut machine = Machine::new(4, |host| {
        host.gpus[0].lost = true;
        host.gpus[2].fail("nvmlDeviceGetHandleByIndex_v2", Fault::Error(code::NVML_UNKNOWN));
    });
    let mut sampler = Sampler::start(&machine);
    let readings = sampler.until_reaches(&[Lost, Answering, Failing, Answering]).await;
    assert!(readings.iter().map(|reading| reading.pci).eq((0..4).map(|index| machine.slot(index))));
    assert_eq!(readings[2].detail.as_deref(), Some("NVML cannot give its handle: unknown error."));

    machine.change(|host| host.gpus[3].fail("nvmlDeviceGetPowerUsage", Fault::Error(code::NVML_GPU_IS_LOST)));
    let readings = sampler.until_reaches(&[Lost, Answering, Failing, Lost]).await;
    assert_eq!((readings[3].sample.iter().count(), &readings[3].processes), (0, &None));
    assert_eq!(sampler.cards.iter().map(|card| card.index).collect::<Vec<_>>(), [1, 3]);
}

#[tokio::test]
async fn a_gpu_that_gives_none_of_its_regular_readings_is_failing() {
    let readings = "UtilizationRates MemoryInfo_v2 Temperature PowerUsage EnforcedPowerLimit ClockInfo \
                    CurrentClocksThrottleReasons PerformanceState CurrPcieLinkGeneration CurrPcieLinkWidth \
                    EncoderUtilization DecoderUtilization FieldValues";
    let machine = Machine::new(1, |host| {
        for reading in readings.split(' ') {
            host.fail(&format!("nvmlDeviceGet{reading}"), Fault::Error(code::NVML_UNKNOWN));
        }
    });
    let mut sampler = Sampler::start(&machine);
    sampler.until_reaches(&[Failing]).await;
    for _ in 0..2 {
        assert_ne!(sampler.round().await[0].reach, Answering);
    }
}

#[tokio::test]
async fn a_call_that_never_returns_blinds_only_its_own_gpu() {
    let stuck_calls = ["nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetUUID", "nvmlDeviceGetTemperature"];
    let mut machine = Machine::new(4, |host| {
        host.gpus.iter_mut().zip(stuck_calls).for_each(|(gpu, function)| gpu.fail(function, Fault::Hang));
    });
    let mut sampler = Sampler::start(&machine);
    let readings = sampler.until_reaches(&[Hung, Hung, Hung, Answering]).await;
    for ((function, question), reading) in
        stuck_calls.iter().zip(["handle", "identity", "temperature"]).zip(readings)
    {
        assert_eq!(reading.detail, Some(format!("NVML was asked for its {question} and has not answered.")));
        assert_eq!(machine.host.callers(function).len(), 1);
    }

    machine.change(|host| host.gpus[1..].iter_mut().for_each(|gpu| gpu.faults.clear()));
    sampler.until_reaches(&[Hung, Answering, Answering, Answering]).await;
    assert_eq!(sampler.cards.len(), 3);

    // Waiting closes its standard input, while a thread is still stuck.
    assert!(patiently("the sampler to exit", sampler.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn xids_are_announced_even_beside_a_lost_gpu() {
    let mut machine = Machine::new(2, |_| {});
    let mut sampler = Sampler::start(&machine);
    wait_for("both GPUs to be watched", || (machine.host.xid_listeners() == 2).then_some(())).await;
    machine.change(|host| (host.gpus[0].xids, host.gpus[0].lost) = (vec![79], true));
    sampler.until(|sampler, _| !sampler.xids.is_empty()).await;
    machine.change(|host| host.gpus[1].xids = vec![13, 31]);
    sampler.until(|sampler, _| sampler.xids.len() >= 3).await;
    assert_eq!(sampler.xids, [(machine.slot(0), 79), (machine.slot(1), 13), (machine.slot(1), 31)]);
}

#[tokio::test]
async fn an_event_set_that_fails_is_not_asked_in_a_busy_loop() {
    let machine = Machine::new(1, |host| host.fail("nvmlEventSetWait_v2", Fault::Error(code::NVML_UNKNOWN)));
    let mut sampler = Sampler::start(&machine);
    let mut rounds = 0;
    while machine.host.callers("nvmlEventSetWait_v2").len() < 2 {
        sampler.round().await;
        rounds += 1;
        assert!(rounds < 120, "the event set is never asked again");
    }
    assert!(machine.host.callers("nvmlEventSetWait_v2").len() <= rounds + 1);
}

#[tokio::test]
async fn a_driver_that_cannot_start_says_why_and_what_to_do() {
    async fn expect(machine: &Machine, state: DriverState, words: &str) {
        let mut sampler = Sampler::start(machine);
        let Some(SamplerMessage::Unavailable(status)) = sampler.next().await else { panic!("{state}") };
        assert_eq!(status.state, state);
        assert!(status.detail.as_ref().unwrap().contains(words), "{status:?}");
        assert_eq!(sampler.next().await, None);
    }

    let mut machine = Machine::new(1, |_| {});
    for (code, state, words) in [
        (code::NVML_DRIVER_NOT_LOADED, DriverState::NotLoaded, "modprobe nvidia"),
        (code::NVML_VERSION_MISMATCH, DriverState::VersionMismatch, "Reload the NVIDIA modules"),
        (code::NVML_NO_PERMISSION, DriverState::NoPermission, "/dev/nvidiactl"),
        (code::NVML_UNKNOWN, DriverState::Failed, "unknown error"),
        (28, DriverState::Failed, "error 28"),
    ] {
        machine.change(|host| host.fail("nvmlInit_v2", Fault::Error(code)));
        expect(&machine, state, words).await;
    }
    machine.host.remove_symbols(&["nvmlInit_v2"]).unwrap();
    expect(&machine, DriverState::NoLibrary, "nvmlInit_v2").await;
    machine.host.remove_libraries().unwrap();
    expect(&machine, DriverState::NoLibrary, "libnvidia-ml.so.1").await;
}

#[tokio::test]
async fn the_fabric_state_is_read_by_either_call_and_is_null_where_there_is_none() {
    let states = [(0, 0), (1, 0), (2, 0), (3, 0), (3, code::NVML_UNKNOWN), (3, code::NVML_NOT_SUPPORTED)];
    let machine = Machine::new(6, |host| {
        host.gpus.iter_mut().zip(states).for_each(|(gpu, state)| gpu.fabric = state);
    });
    let known = [Fabric::NotStarted, Fabric::InProgress, Fabric::Ready, Fabric::Failed].map(Some);
    for missing in [&[][..], &["nvmlDeviceGetGpuFabricInfoV"]] {
        machine.host.remove_symbols(missing).unwrap();
        let readings = Sampler::start(&machine).until_reaches(&[Answering; 6]).await;
        let read: Vec<_> = readings.iter().map(|reading| reading.fabric).collect();
        assert_eq!(read, [&[None][..], &known, &[None]].concat());
    }
}
