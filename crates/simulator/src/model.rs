//! The kinds of card, and what one host is made of.

use std::collections::BTreeMap;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, ComputeMode, DriverVersions, NvlinkEnds, PciePath};

use crate::chance::Seed;
use crate::scenario::Scenario;
use crate::trace::Script;
use crate::workload::Habit;

#[derive(Debug, PartialEq)]
pub struct Model {
    pub name: &'static str,
    pub vbios: &'static str,
    pub compute_capability: &'static str,
    pub multiprocessors: u32,
    pub memory_mib: u64,
    pub idle_watts: f64,
    pub limit_watts: f64,
    pub idle_sm_mhz: i64,
    pub sm_mhz: i64,
    pub memory_mhz: i64,
    pub pcie_generation: u32,
    pub nvlinks: Option<u32>,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// On a board with NVSwitches, in a server with InfiniBand.
    Sxm,
    /// In a server's slot, with no NVLink bridge.
    Pcie,
    /// In a workstation. It has a fan, and no serial, ECC or row remapping.
    GeForce,
}

impl Model {
    pub fn is_geforce(&self) -> bool {
        self.form == Form::GeForce
    }

    pub fn is_hopper(&self) -> bool {
        self.compute_capability == H100.compute_capability
    }

    /// Before Hopper, NVML has nothing to say of the fabric.
    pub fn reports_fabric(&self) -> bool {
        self.form == Form::Sxm && self.is_hopper()
    }
}

pub const H100: Model = Model {
    name: "NVIDIA H100 80GB HBM3",
    vbios: "96.00.A5.00.01",
    compute_capability: "9.0",
    multiprocessors: 132,
    memory_mib: 81_559,
    idle_watts: 70.0,
    limit_watts: 700.0,
    idle_sm_mhz: 345,
    sm_mhz: 1980,
    memory_mhz: 2619,
    pcie_generation: 5,
    nvlinks: Some(18),
    form: Form::Sxm,
};

pub const H200: Model =
    Model { name: "NVIDIA H200", vbios: "96.00.CF.00.02", memory_mib: 143_771, memory_mhz: 3201, ..H100 };

pub const A100: Model = Model {
    name: "NVIDIA A100-SXM4-80GB",
    vbios: "92.00.45.00.05",
    compute_capability: "8.0",
    multiprocessors: 108,
    memory_mib: 81_920,
    idle_watts: 60.0,
    limit_watts: 400.0,
    idle_sm_mhz: 210,
    sm_mhz: 1410,
    memory_mhz: 1593,
    pcie_generation: 4,
    nvlinks: Some(12),
    form: Form::Sxm,
};

pub const A100_PCIE: Model = Model {
    name: "NVIDIA A100 80GB PCIe",
    vbios: "92.00.90.00.0F",
    idle_watts: 45.0,
    limit_watts: 300.0,
    memory_mhz: 1512,
    form: Form::Pcie,
    ..A100
};

pub const L40S: Model = Model {
    name: "NVIDIA L40S",
    vbios: "95.02.66.00.02",
    compute_capability: "8.9",
    multiprocessors: 142,
    memory_mib: 46_068,
    idle_watts: 33.0,
    limit_watts: 350.0,
    idle_sm_mhz: 210,
    sm_mhz: 2520,
    memory_mhz: 9001,
    pcie_generation: 4,
    nvlinks: None,
    form: Form::Pcie,
};

pub const RTX_4080_SUPER: Model = Model {
    name: "NVIDIA GeForce RTX 4080 SUPER",
    vbios: "95.03.44.00.B2",
    multiprocessors: 80,
    memory_mib: 16_376,
    idle_watts: 26.0,
    limit_watts: 320.0,
    sm_mhz: 2730,
    memory_mhz: 11_501,
    form: Form::GeForce,
    ..L40S
};

/// A branch of NVIDIA's driver.
#[derive(Debug, PartialEq)]
pub struct Branch {
    pub version: &'static str,
    /// What an upgrade of the packages brings.
    pub next_version: &'static str,
    pub cuda: &'static str,
    /// The toolkits of the images that people run on it, oldest first. A newer minor version works too.
    pub images: &'static [&'static str],
}

pub const R535: Branch =
    Branch { version: "535.261.03", next_version: "535.274.02", cuda: "12.2", images: &["11.8.0", "12.2.2"] };

pub const R580: Branch = Branch {
    version: "580.178.04",
    next_version: "580.182.02",
    cuda: "13.0",
    images: &["12.4.1", "12.8.1", "13.0.1", "13.1.0"],
};

pub const R595: Branch =
    Branch { version: "595.71.05", next_version: "595.80.02", cuda: "13.2", images: &["12.8.1", "13.0.1"] };

/// What starts the jobs on a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Slurm,
    Kubernetes,
    /// A workstation's owner, by hand and at times in Docker.
    Owner,
}

/// Where an eight-GPU board usually puts its cards.
const BUSES: [u8; 8] = [0x18, 0x2a, 0x3a, 0x5d, 0x9a, 0xab, 0xba, 0xdb];
const HOSTS_PER_RACK: u32 = 8;

/// What does not change about a host.
#[derive(Debug, Clone)]
pub struct Build {
    /// From 1.
    pub number: u32,
    pub seed: Seed,
    pub model: &'static Model,
    pub gpus: u32,
    pub branch: &'static Branch,
    pub scheduler: Scheduler,
    pub habit: Habit,
    pub scenario: Option<Scenario>,
    /// Its part in a trace.
    pub script: Script,
    /// Whether it starts with some hours of samples and events behind it.
    pub has_past: bool,
}

impl Build {
    /// A healthy H100 host. Racks take turns under Slurm and Kubernetes.
    pub fn new(fleet: Seed, number: u32, gpus: u32) -> Self {
        let seed = fleet.with(number.into());
        let is_even_rack = number.div_ceil(HOSTS_PER_RACK).is_multiple_of(2);
        Self {
            number,
            seed,
            model: &H100,
            gpus,
            branch: &R580,
            scheduler: if is_even_rack { Scheduler::Kubernetes } else { Scheduler::Slurm },
            habit: Habit::Mixed,
            scenario: None,
            script: Script::new(),
            has_past: false,
        }
    }

    pub fn workstation(self, gpus: u32) -> Self {
        Self { model: &RTX_4080_SUPER, gpus, branch: &R595, scheduler: Scheduler::Owner, ..self }
    }

    /// A fault must have a job to hurt.
    pub fn struck_by(self, scenario: Scenario) -> Self {
        let busy = Self { scenario: Some(scenario), habit: Habit::AlwaysBusy, ..self };
        match scenario {
            Scenario::ImageTooNew => Self { branch: &R535, scheduler: Scheduler::Kubernetes, ..busy },
            _ => busy,
        }
    }

    pub fn following(self, script: Script) -> Self {
        Self { script, habit: Habit::AlwaysBusy, ..self }
    }

    pub fn will_be_struck(&self) -> bool {
        self.scenario.is_some() || !self.script.is_empty()
    }

    /// The GPU that a scenario strikes.
    pub fn victim(&self) -> u32 {
        self.seed.of("victim").below(self.gpus.into()) as u32
    }

    pub fn name(&self) -> String {
        format!("sim-{:05}", self.number)
    }

    /// From 1.
    pub fn rack(&self) -> u32 {
        self.number.div_ceil(HOSTS_PER_RACK)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        [("rack".to_owned(), format!("r{:02}", self.rack()))].into()
    }

    pub fn pci(&self, gpu: u32) -> PciAddress {
        let per_domain = BUSES.len() as u32;
        PciAddress { domain: gpu / per_domain, bus: BUSES[(gpu % per_domain) as usize], device: 0 }
    }

    pub fn gpu_at(&self, pci: PciAddress) -> Option<u32> {
        (0..self.gpus).find(|&gpu| self.pci(gpu) == pci)
    }

    pub fn uuid(&self, gpu: u32) -> String {
        let seed = self.seed.of("uuid").with(gpu.into());
        format!("GPU-{}", uuid::Uuid::from_u64_pair(seed.with(0).0, seed.with(1).0))
    }

    pub fn serial(&self, gpu: u32) -> Option<String> {
        let number = self.seed.of("serial").with(gpu.into()).below(100_000_000_000);
        (!self.model.is_geforce()).then(|| format!("16{number:011}"))
    }

    /// What NVML says with this version of the branch loaded.
    pub fn versions(&self, driver: &str) -> DriverVersions {
        let cuda = self.branch.cuda;
        let major = cuda.split('.').next().unwrap_or(cuda);
        DriverVersions {
            driver: Some(driver.into()),
            nvml: Some(format!("{major}.{driver}")),
            cuda: Some(cuda.into()),
        }
    }

    /// A server has two processors, and a PCIe switch for each pair of GPUs. A desktop has neither.
    pub fn pcie_path(&self, gpu: u32) -> PciePath {
        let (pci, first_of_pair) = (self.pci(gpu), self.pci(gpu & !1));
        if self.model.is_geforce() {
            let bridges = vec![
                format!("pci{:04x}:00", pci.domain),
                format!("{:04x}:00:{:02x}.0", pci.domain, gpu % 8 + 1),
            ];
            return PciePath { pci, numa_node: None, cpus: Some("0-31".to_owned()), bridges };
        }
        let bus = |above: u8| format!("{:04x}:{:02x}", pci.domain, first_of_pair.bus - above);
        let node = u32::from(2 * gpu >= self.gpus);
        PciePath {
            pci,
            numa_node: Some(node),
            cpus: Some(format!("{}-{}", 56 * node, 56 * node + 55)),
            bridges: vec![
                format!("pci{}", bus(3)),
                format!("{}:01.0", bus(3)),
                format!("{}:00.0", bus(2)),
                format!("{}:{:02x}.0", bus(1), gpu % 2),
            ],
        }
    }

    /// A card with the settings that a boot gives it.
    pub fn card(&self, gpu: u32) -> Card {
        let model = self.model;
        Card {
            uuid: Some(self.uuid(gpu)),
            model: Some(model.name.into()),
            serial: self.serial(gpu),
            vbios: Some(model.vbios.into()),
            memory_mib: Some(model.memory_mib),
            compute_capability: Some(model.compute_capability.into()),
            max_pcie_generation: Some(model.pcie_generation),
            max_pcie_width: Some(16),
            nvlinks: model.nvlinks,
            // A PCIe card has no bridge fitted.
            nvlink_ends: model.nvlinks.map(|links| NvlinkEnds {
                switches: if model.form == Form::Sxm { links } else { 0 },
                ..NvlinkEnds::default()
            }),
            compute_mode: Some(ComputeMode::Default),
            persistence_mode: Some(true),
            ecc_enabled: (!model.is_geforce()).then_some(true),
            mig_enabled: model.nvlinks.map(|_| false),
            ..Card::at(self.pci(gpu), gpu)
        }
    }
}
