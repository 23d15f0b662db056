//! Deep probes as a scripted host gives them.

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::*;

use super::ScriptedHost;

/// What a healthy H100 measures.
pub fn healthy_figures() -> Deep {
    let arithmetic = |kernel: &str, gflops| Arithmetic {
        kernel: kernel.to_owned(),
        gflops,
        products: 900,
        multiprocessors: 132,
        covered: 132,
        wrong: Vec::new(),
    };
    Deep {
        memory: Some(MemoryTest {
            free_mib: 81_000,
            tested_mib: 77_000,
            passes: 300,
            mb_per_s: 2_850_000,
            copy_mb_per_s: 3_000_000,
            ..MemoryTest::default()
        }),
        tensor: Some(arithmetic("tensor", 600_000)),
        ordinary: Some(arithmetic("ordinary", 46_000)),
        host_to_device_mb_per_s: Some(52_000),
        device_to_host_mb_per_s: Some(52_000),
        peers: Vec::new(),
        load: Some(Load { power_watts: Some(690), power_limit_watts: Some(700), ..Load::default() }),
    }
}

/// A result with these figures. It is a failure if they hold a wrong word or a wrong product.
pub fn deep_result(pci: PciAddress, figures: Deep) -> ProbeResult {
    let wrong_result = figures.memory.iter().any(|memory| memory.errors > 0)
        || figures.tensor.iter().chain(&figures.ordinary).any(|unit| !unit.wrong.is_empty());
    let outcome = if wrong_result { ProbeOutcome::Fail } else { ProbeOutcome::Pass };
    ProbeResult {
        stage: wrong_result.then_some(ProbeStage::Kernel),
        wrong_result,
        duration_ms: 60_000,
        measured: Some(Box::new(Measured::Deep(figures))),
        ..ProbeResult::new(ProbeLevel::Deep, Some(pci), outcome, format!("The probe says {outcome}."))
    }
}

impl ScriptedHost {
    /// Takes the next action, which must be a deep probe, and passes it on every GPU that it names.
    pub async fn pass_deep_probe(&mut self) {
        let action = self.next_action().await;
        self.answer_deep_probe(&action, |_, _| {}).await;
    }

    /// Answers with healthy figures, after `spoil` has had each GPU's address and figures.
    pub async fn answer_deep_probe(&mut self, action: &Action, spoil: impl Fn(PciAddress, &mut Deep)) {
        let Command::DeepProbe { gpus, .. } = &action.command else { panic!("no deep probe: {action:?}") };
        let result_for = |&pci: &PciAddress| {
            let mut figures = healthy_figures();
            spoil(pci, &mut figures);
            deep_result(pci, figures)
        };
        let probes: Vec<_> = gpus.iter().map(result_for).collect();
        for probe in &probes {
            self.observe(Observation::Probe(probe.clone()));
        }
        self.observe(Observation::Action(ActionResult {
            id: action.id,
            outcome: ActionOutcome::Done,
            detail: "The deep probe ran.".to_owned(),
            output: String::new(),
            probes,
        }));
        self.report().await.ok();
    }
}
