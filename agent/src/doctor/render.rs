//! A diagnosis as a person reads it: the ladder, then what to do.

use gpuward_diagnosis::doctor::Diagnosis;
use gpuward_protocol::Finding;
use gpuward_protocol::api::{Layer, LayerOutcome, Rung};

use crate::explain::heading;

pub(super) fn text(diagnosis: &Diagnosis) -> String {
    let ladder: Vec<_> = diagnosis.layers.iter().map(rung).collect();
    let ran_kernel = |rung: &Rung| rung.layer == Layer::Kernel && rung.outcome == LayerOutcome::Pass;
    let verdict = match diagnosis.first_failure {
        Some(layer) => format!("The first layer that fails: {}.", name(layer)),
        None if !diagnosis.findings.is_empty() => "No layer fails, but something needs attention.".to_owned(),
        None if diagnosis.layers.iter().any(ran_kernel) => "CUDA works here.".to_owned(),
        None => "Nothing was found wrong, but not every GPU could be tested.".to_owned(),
    };
    let paragraphs: Vec<_> =
        [ladder.join("\n"), verdict].into_iter().chain(diagnosis.findings.iter().map(finding)).collect();
    // Names and log lines come from other users, and must not drive the terminal.
    paragraphs.join("\n\n").replace(|character: char| character.is_control() && character != '\n', " ")
}

fn rung(rung: &Rung) -> String {
    let outcome = match rung.outcome {
        LayerOutcome::Pass => "ok",
        LayerOutcome::Fail => "FAILS",
        LayerOutcome::NotChecked => "not checked",
        LayerOutcome::Unused => "not used",
    };
    let line = format!("{:<19}{outcome:<13}{}", name(rung.layer), rung.detail.as_deref().unwrap_or_default());
    line.trim_end().to_owned()
}

fn name(layer: Layer) -> &'static str {
    match layer {
        Layer::Pci => "PCI bus",
        Layer::Module => "Kernel module",
        Layer::DeviceFiles => "Device files",
        Layer::Nvml => "NVML",
        Layer::CudaInit => "CUDA start",
        Layer::Context => "Context",
        Layer::Allocation => "Allocation",
        Layer::Kernel => "Test kernel",
        Layer::Mps => "MPS",
        Layer::ContainerRuntime => "Container runtime",
        Layer::Scheduler => "Scheduler",
    }
}

fn finding(finding: &Finding) -> String {
    let mut lines = vec![heading(finding), finding.summary.clone()];
    let further = finding.evidence.iter().filter(|line| !finding.summary.contains(line.as_str()));
    lines.extend(further.map(|line| format!("Seen: {line}")));
    if !finding.not_checked.is_empty() {
        lines.push(format!("Not checked: {}", finding.not_checked));
    }
    lines.push(format!("Fix: {}", finding.advice));
    lines.join("\n  ")
}
