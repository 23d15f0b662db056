use gpuward_protocol::agent::{InstanceSample, MigInstance, Process, SlotStatus, Workload};
use gpuward_protocol::{Metric, PciAddress, Sample};

use super::*;

const PCI: PciAddress = PciAddress { domain: 0, bus: 0x3b, device: 0 };

struct Machine {
    card: Card,
    slot: SlotStatus,
    sample: SlotSample,
}

impl Machine {
    fn reading(values: &[(Metric, i64)]) -> Self {
        Self {
            card: Card { uuid: Some("GPU-1".into()), model: Some("H100".into()), ..Card::at(PCI, 2) },
            slot: SlotStatus::new(PCI, Reach::Answering),
            sample: SlotSample::new(PCI, sample(values)),
        }
    }

    fn page(&self) -> String {
        render(&Host {
            name: "node-1",
            simulated: false,
            driver_version: Some("580.65.06"),
            cards: std::slice::from_ref(&self.card),
            status: Some(&Status { slots: vec![self.slot.clone()], ..Status::default() }),
            samples: std::slice::from_ref(&self.sample),
        })
    }

    /// dcgm-exporter's series, without their prefix and the labels that all of them have.
    fn series(&self) -> Vec<String> {
        let common = r#"Hostname="node-1",hostname="node-1",gpu="2",UUID="GPU-1",pci_bus_id="00000000:3B:00.0",device="nvidia2",modelName="H100",DCGM_FI_DRIVER_VERSION="580.65.06""#;
        let short = |line: &str| Some(line.strip_prefix("DCGM_FI_")?.replace(common, "").replace("{,", "{"));
        self.page().lines().filter_map(short).collect()
    }
}

fn sample(values: &[(Metric, i64)]) -> Sample {
    values.iter().copied().collect()
}

fn in_pod(pod: &str) -> Process {
    let workload =
        Workload { pod: Some(pod.into()), container_name: Some("main".into()), ..Workload::default() };
    Process { workload, ..Process::default() }
}

const NO_XID: &str = r#"DEV_XID_ERRORS{err_code="0",err_msg="No Error"} 0"#;

#[test]
fn every_default_metric_has_dcgm_exporters_name_type_and_unit() {
    // Each metric's value is 1024 times its place in a sample, counted from 1.
    let values: Vec<_> = Metric::ALL.iter().copied().zip((1..).map(|place| place * 1024)).collect();
    let machine = Machine::reading(&values);
    let (page, series) = (machine.page(), machine.series());
    for (name, kind, value) in [
        ("DEV_SM_CLOCK", "gauge", "9216"),
        ("DEV_MEM_CLOCK", "gauge", "10240"),
        ("DEV_MEMORY_TEMP", "gauge", "5120"),
        ("DEV_GPU_TEMP", "gauge", "4096"),
        ("DEV_POWER_USAGE", "gauge", "6.144"),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", "counter", "8192"),
        ("DEV_PCIE_REPLAY_COUNTER", "counter", "18432"),
        ("DEV_GPU_UTIL", "gauge", "1024"),
        ("DEV_MEM_COPY_UTIL", "gauge", "2048"),
        ("DEV_ENC_UTIL", "gauge", "32768"),
        ("DEV_DEC_UTIL", "gauge", "33792"),
        ("DEV_FB_FREE", "gauge", "34816"),
        ("DEV_FB_USED", "gauge", "3072"),
        ("DEV_FB_RESERVED", "gauge", "35840"),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", "counter", "73"),
        ("DEV_VGPU_LICENSE_STATUS", "gauge", "38912"),
        ("DEV_UNCORRECTABLE_REMAPPED_ROWS", "counter", "24576"),
        ("DEV_CORRECTABLE_REMAPPED_ROWS", "counter", "23552"),
        ("DEV_ROW_REMAP_FAILURE", "gauge", "26624"),
        ("PROF_GR_ENGINE_ACTIVE", "gauge", "39.936"),
        ("PROF_PIPE_TENSOR_ACTIVE", "gauge", "43.008"),
        ("PROF_DRAM_ACTIVE", "gauge", "44.032"),
        ("PROF_PCIE_TX_BYTES", "gauge", "16777216"),
        ("PROF_PCIE_RX_BYTES", "gauge", "17825792"),
    ] {
        assert!(page.contains(&format!("# TYPE DCGM_FI_{name} {kind}\n")), "{name} is no {kind}");
        assert!(series.contains(&format!("{name}{{}} {value}")), "{name} is not {value}: {series:#?}");
    }
    assert_eq!(series.last().unwrap(), NO_XID);
}

#[test]
fn what_was_not_read_is_left_out_and_a_lost_gpu_keeps_only_its_xid() {
    let mut machine = Machine::reading(&[(Metric::Utilization, 0), (Metric::NvlinkSent, 1)]);
    assert_eq!(machine.series(), ["DEV_GPU_UTIL{} 0", "PROF_NVLINK_TX_BYTES{} 1024", NO_XID]);
    assert!(!machine.page().contains("POWER"));

    machine.slot.reach = Reach::Lost;
    assert_eq!(machine.series(), [""; 0]);
    machine.slot.last_xid = Some(79);
    assert_eq!(machine.series(), [r#"DEV_XID_ERRORS{err_code="79",err_msg="GPU fell off the PCIe bus"} 79"#]);
    assert!(machine.page().contains("pci_bus_id=\"00000000:3B:00.0\"} 0\n"));
}

#[test]
fn a_mig_instance_has_its_own_memory_activity_and_pod_and_its_cards_temperature() {
    let of_card = [(Metric::Temperature, 60), (Metric::MemoryUsed, 900), (Metric::SmActivity, 300)];
    let mut machine = Machine::reading(&of_card);
    let instance = |id, profile: &str| MigInstance {
        uuid: String::new(),
        gpu_instance: Some(id),
        profile: Some(profile.into()),
        memory_mib: None,
    };
    machine.card.mig_instances =
        vec![instance(1, "1c.3g.40gb"), instance(1, "2c.3g.40gb"), instance(9, "1g.10gb")];
    let values = sample(&[(Metric::MemoryUsed, 700), (Metric::SmActivity, 995)]);
    machine.sample.instances = vec![InstanceSample { gpu_instance: 1, values }];
    machine.slot.processes = Some(vec![Process { gpu_instance: Some(1), ..in_pod("ml/train-0") }]);
    let first = r#"{GPU_I_PROFILE="3g.40gb",GPU_I_ID="1",container="main",namespace="ml",pod="train-0"}"#;
    assert_eq!(
        machine.series().into_iter().filter(|line| !line.contains("XID")).collect::<Vec<_>>(),
        [
            format!("DEV_GPU_TEMP{first} 60"),
            r#"DEV_GPU_TEMP{GPU_I_PROFILE="1g.10gb",GPU_I_ID="9"} 60"#.to_owned(),
            format!("DEV_FB_USED{first} 700"),
            format!("PROF_SM_ACTIVE{first} 0.995"),
        ]
    );
}

#[test]
fn a_shared_gpu_has_one_pod_or_a_series_for_each_job_and_their_names_stay_text() {
    let mut machine = Machine::reading(&[(Metric::Utilization, 97)]);
    machine.slot.processes = Some(vec![in_pod("ml/z"), in_pod("ml/a\\\"} 1\nup"), in_pod("only-a-uid")]);
    assert_eq!(
        machine.series()[..machine.series().len() - 1],
        [r#"DEV_GPU_UTIL{container="main",namespace="ml",pod="a\\\"} 1\nup"} 97"#]
    );

    let in_job = |job: &str| Process {
        workload: Workload { slurm_job: Some(job.into()), ..Workload::default() },
        ..Process::default()
    };
    machine.slot.processes = Some(["71", "70", "71"].map(in_job).into());
    assert_eq!(
        machine.series()[..2],
        [r#"DEV_GPU_UTIL{hpc_job="70"} 97"#, r#"DEV_GPU_UTIL{hpc_job="71"} 97"#]
    );
    assert_eq!(machine.series().len(), 4);
}

#[test]
fn instances_and_jobs_do_not_multiply() {
    let mut machine = Machine::reading(&[(Metric::Temperature, 40)]);
    let instance =
        |id| MigInstance { uuid: String::new(), gpu_instance: Some(id), profile: None, memory_mib: None };
    machine.card.mig_instances = (0..16).map(instance).collect();
    let job = |id: u32| {
        let workload = Workload { slurm_job: Some(id.to_string()), ..Workload::default() };
        Process { gpu_instance: Some(id % 16), workload, ..Process::default() }
    };
    machine.slot.processes = Some((0..256).map(job).collect());
    assert_eq!(machine.series().iter().filter(|line| line.starts_with("DEV_GPU_TEMP")).count(), 16);
}
