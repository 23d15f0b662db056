//! What the `deep` probe would find on a simulated card. The figures are made up, near each model's datasheet.

use std::time::Duration;

use gpuward_agent::probe::{self, ProbeRequest};
use gpuward_protocol::agent::{
    Arithmetic, BadWord, Deep, Load, Measured, MemoryTest, PeerLink, ProbeLevel, ProbeOutcome, ProbeResult,
    ProbeStage,
};
use gpuward_protocol::{PciAddress, ThrottleReason};

use crate::chance::Seed;
use crate::driver::SimulatedCuda;
use crate::machine::{Gpu, Machine};
use crate::model::{A100, A100_PCIE, Build, Form, H100, H200, L40S, Model};

/// However long a run was asked for.
pub const TIME: Duration = Duration::from_secs(2);
const CONTEXT_MIB: u64 = 530;
const NARROW_LANES: u32 = 4;
/// The floating-point operations of one checked product.
const PRODUCT_GFLOP: f64 = 1100.0;

/// What a model could do at best.
struct Peak {
    memory_gb_per_s: f64,
    tensor_tflops: f64,
    ordinary_tflops: f64,
}

impl Peak {
    fn of(model: &Model) -> Self {
        let (memory_gb_per_s, tensor_tflops, ordinary_tflops) = match model {
            _ if *model == H100 => (3350.0, 989.0, 67.0),
            _ if *model == H200 => (4800.0, 989.0, 67.0),
            _ if *model == A100 => (2039.0, 312.0, 19.5),
            _ if *model == A100_PCIE => (1935.0, 312.0, 19.5),
            _ if *model == L40S => (864.0, 362.0, 91.6),
            _ => (736.0, 104.0, 52.0),
        };
        Self { memory_gb_per_s, tensor_tflops, ordinary_tflops }
    }
}

pub fn probe(machine: &Machine, pci: PciAddress, together: &[PciAddress], seconds: u32) -> ProbeResult {
    let request = ProbeRequest { level: ProbeLevel::Deep, pci: Some(pci) };
    // Whatever keeps CUDA from a card keeps both probes from it.
    let quick = probe::run(&SimulatedCuda(machine), ProbeRequest { level: ProbeLevel::Quick, ..request });
    let started = quick.outcome == ProbeOutcome::Pass || quick.wrong_result;
    let build = &machine.build;
    let Some(index) = build.gpu_at(pci).filter(|_| started) else {
        return ProbeResult { level: ProbeLevel::Deep, ..quick };
    };
    let state = machine.state();
    let card = build.seed.of("deep").with(index.into());
    let run = Run {
        build,
        gpu: &state.gpus[index as usize],
        card,
        noise: card.with(state.probes_run),
        seconds: seconds.into(),
    };
    let deep = run.measure(together.iter().copied().filter(|&other| other != pci));
    let bad_word = deep.memory.iter().flat_map(|memory| &memory.bad_words).next();
    let fault = match (bad_word, run.gpu.faulty_multiprocessor) {
        (Some(word), _) => Some(format!("Memory gave back a wrong word at offset {:#x}.", word.offset)),
        (None, Some(number)) => Some(format!("Multiprocessor {number} got a matrix product wrong.")),
        (None, None) => None,
    };
    let result = match fault {
        Some(fault) => ProbeResult {
            stage: Some(ProbeStage::Kernel),
            wrong_result: true,
            ..request.result(ProbeOutcome::Fail, fault)
        },
        None => {
            let tested = format!("Memory, arithmetic and links were right for a simulated {seconds} s.");
            request.result(ProbeOutcome::Pass, tested)
        }
    };
    ProbeResult { measured: Some(Box::new(Measured::Deep(deep))), ..result }
}

struct Run<'a> {
    build: &'a Build,
    gpu: &'a Gpu,
    card: Seed,
    noise: Seed,
    seconds: f64,
}

impl Run<'_> {
    /// A card differs from its peers by up to 2%, and from its own last run by up to 1%.
    fn vary(&self, figure: &str, typical: f64) -> f64 {
        typical * self.card.of(figure).between(0.98, 1.02) * self.noise.of(figure).between(0.995, 1.005)
    }

    fn measure(&self, peers: impl Iterator<Item = PciAddress>) -> Deep {
        let model = self.build.model;
        let peak = Peak::of(model);
        let lanes = if self.gpu.narrow_link { NARROW_LANES } else { 16 };
        let pcie_mb_per_s = 200.0 * f64::from(lanes << (model.pcie_generation - 1));
        let peer_mb_per_s = match (model.form, model.nvlinks) {
            (Form::Sxm, Some(links)) => f64::from(links) * 21_000.0,
            _ => pcie_mb_per_s * 0.8,
        };
        let peer = |pci: PciAddress| PeerLink { pci, mb_per_s: self.vary("peer", peer_mb_per_s) as u64 };
        Deep {
            memory: Some(self.memory(peak.memory_gb_per_s * 1000.0)),
            tensor: Some(self.arithmetic("simulated-tensor", peak.tensor_tflops * 620.0)),
            ordinary: Some(self.arithmetic("simulated-ordinary", peak.ordinary_tflops * 700.0)),
            host_to_device_mb_per_s: Some(self.vary("upload", pcie_mb_per_s) as u64),
            device_to_host_mb_per_s: Some(self.vary("download", pcie_mb_per_s) as u64),
            peers: peers.filter(|_| !model.is_geforce()).map(peer).collect(),
            load: Some(Load {
                sm_clock_mhz: Some(self.vary("clock", model.sm_mhz as f64 * 0.88) as u32),
                memory_clock_mhz: Some(model.memory_mhz as u32),
                power_watts: Some(self.vary("power", model.limit_watts * 0.97) as u32),
                power_limit_watts: Some(model.limit_watts as u32),
                max_temperature_celsius: Some(self.vary("heat", 72.0) as u32),
                pcie_generation: Some(model.pcie_generation),
                pcie_width: Some(lanes),
                throttled_by: vec![ThrottleReason::PowerCap],
            }),
        }
    }

    /// A bad row gives bad words until it has been remapped.
    fn memory(&self, peak_mb_per_s: f64) -> MemoryTest {
        let free_mib = self.build.model.memory_mib - CONTEXT_MIB;
        let tested_mib = free_mib * 95 / 100;
        let mb_per_s = self.vary("memory", peak_mb_per_s * 0.85);
        let expected = self.noise.of("pattern").0 as u32;
        let bad_word = self.gpu.remap_pending.then(|| BadWord {
            offset: self.card.of("row").below(tested_mib << 18) * 4,
            expected,
            found: expected ^ (3 << self.card.of("bit").below(31)),
        });
        let passes = 1 + (self.seconds / 3.0 * mb_per_s / (2.1 * tested_mib as f64)) as u64;
        MemoryTest {
            free_mib,
            tested_mib,
            passes,
            mb_per_s: mb_per_s as u64,
            copy_mb_per_s: self.vary("memory", peak_mb_per_s * 0.89) as u64,
            errors: bad_word.map_or(0, |_| passes),
            bad_words: bad_word.into_iter().collect(),
        }
    }

    fn arithmetic(&self, kernel: &str, typical_gflops: f64) -> Arithmetic {
        let (gflops, multiprocessors) = (self.vary(kernel, typical_gflops), self.build.model.multiprocessors);
        Arithmetic {
            kernel: kernel.to_owned(),
            gflops: gflops as u64,
            products: 1 + (self.seconds / 4.0 * gflops / PRODUCT_GFLOP) as u64,
            multiprocessors,
            covered: multiprocessors,
            wrong: self.gpu.faulty_multiprocessor.into_iter().collect(),
        }
    }
}
