//! Puts one event into words, without regard to what else happened on its host.

use gpuward_protocol::agent::{
    ActionOutcome, ActionResult, JobReport, KernelLine, LineOrigin, Loss, Lost, Observation, ProbeOutcome,
    ProbeResult,
};
use gpuward_protocol::api::{EventKind, EventSource};
use gpuward_protocol::{Class, PciAddress};

use crate::catalogue::{self, Meaning};
use crate::health::{is_health_check, probe_class};
use crate::kernel::{self, KernelFact};
use crate::text::{addresses, excerpt, named};

/// How much of a host's own words a sentence quotes.
const DETAIL_CHARS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub kind: EventKind,
    pub source: EventSource,
    /// The Xid, SXid or CUDA error number.
    pub code: Option<u32>,
    pub pci: Option<PciAddress>,
    /// The raw line for a kernel event, and a sentence for the others.
    pub message: String,
    /// What it means, in a few words.
    pub meaning: Option<String>,
    /// Whose fault such an event usually is. `None` where it is no fault.
    pub class: Option<Class>,
}

pub fn describe(observation: &Observation) -> Description {
    let agent = |kind, message| Description::new(kind, EventSource::Agent, message);
    match observation {
        Observation::Kernel(line) => kernel_line(line),
        &Observation::NvmlXid { pci, code } => {
            let message = format!("NVML announced Xid {code} on {pci}.");
            let event = Description {
                pci: Some(pci),
                ..Description::new(EventKind::Xid, EventSource::Nvml, message)
            };
            event.coded(EventKind::Xid, code, "GPU", catalogue::xid(code, None))
        }
        Observation::AgentStarted { version, first_of_boot: true } => agent(
            EventKind::Boot,
            format!("Agent {} started for the first time in this boot.", excerpt(version, 40)),
        ),
        Observation::AgentStarted { version, first_of_boot: false } => {
            agent(EventKind::Agent, format!("Agent {} started.", excerpt(version, 40)))
        }
        Observation::Resumed { asleep_seconds } => {
            agent(EventKind::Resume, format!("The host woke after {} asleep.", span(*asleep_seconds)))
        }
        Observation::Paused { seconds } => agent(
            EventKind::Agent,
            format!("The agent was asked to let go of the driver for {}.", span(*seconds)),
        ),
        Observation::Probe(result) => probe(result),
        Observation::Action(result) => agent(EventKind::Action, action(result)),
        Observation::Job(report) => job(report),
        Observation::Loss(lost) => agent(EventKind::Loss, loss(lost)),
    }
}

impl Description {
    fn new(kind: EventKind, source: EventSource, message: String) -> Self {
        Self { kind, source, code: None, pci: None, message, meaning: None, class: None }
    }

    fn coded(self, kind: EventKind, code: u32, device: &str, meaning: Meaning) -> Self {
        let words = format!("The {device} {}", meaning.predicate);
        Self { kind, code: Some(code), meaning: Some(words), class: meaning.class, ..self }
    }

    fn meaning(self, words: &str, class: Option<Class>) -> Self {
        Self { meaning: Some(words.to_owned()), class, ..self }
    }
}

pub(crate) fn source(line: &KernelLine) -> EventSource {
    match (line.origin, line.seen_by_nvml) {
        (LineOrigin::Kernel, true) => EventSource::KernelAndNvml,
        (LineOrigin::Kernel, false) => EventSource::Kernel,
        (_, true) => EventSource::Nvml,
        (LineOrigin::Userspace, false) => EventSource::Userspace,
        (LineOrigin::File, false) => EventSource::LogFile,
    }
}

fn kernel_line(line: &KernelLine) -> Description {
    let event = Description::new(EventKind::Kernel, source(line), line.text.clone());
    let Some(fact) = kernel::parse(&line.text) else {
        return Description { pci: addresses(&line.text).next(), ..event };
    };
    let event = Description { pci: fact.pci(), ..event };
    match fact {
        KernelFact::Xid(xid) => event.coded(EventKind::Xid, xid.code, "GPU", xid.meaning()),
        KernelFact::Sxid(sxid) => event.coded(EventKind::Sxid, sxid.code, "NVSwitch", sxid.meaning()),
        KernelFact::FallenOffBus { .. } => {
            event.meaning("The GPU fell off the PCIe bus", Some(Class::Hardware))
        }
        KernelFact::InitFailed { .. } => {
            event.meaning("The driver could not start the GPU", Some(Class::Driver))
        }
        KernelFact::ApiMismatch { .. } => {
            event.meaning("A driver library does not match the loaded module", Some(Class::Driver))
        }
        KernelFact::PcieError { corrected: true, .. } => event.meaning("A PCIe error was corrected", None),
        KernelFact::PcieError { corrected: false, .. } => {
            event.meaning("A PCIe error could not be corrected", Some(Class::Hardware))
        }
        KernelFact::DriverLoaded => event.meaning("The driver was loaded", None),
        KernelFact::Suspend => event.meaning("The host is going to sleep", None),
        KernelFact::Resume => event.meaning("The host woke from sleep", None),
    }
}

fn probe(result: &ProbeResult) -> Description {
    let outcome = match result.outcome {
        ProbeOutcome::Pass => "passed",
        ProbeOutcome::Fail => "failed",
        ProbeOutcome::Skipped => "was skipped",
        ProbeOutcome::Unsupported => "cannot run here",
        ProbeOutcome::Inconclusive => "was inconclusive",
    };
    let message = with_detail(&format!("The {} probe {outcome}.", result.level), &result.detail);
    let code = result.error.as_ref().map(|error| error.code);
    let class = if result.wrong_result { Class::Hardware } else { probe_class(code) };
    Description {
        code,
        pci: result.pci,
        meaning: result.error.as_ref().map(|error| excerpt(&error.name, 80)),
        class: (result.outcome == ProbeOutcome::Fail && is_health_check(result.level)).then_some(class),
        ..Description::new(EventKind::Probe, EventSource::Probe, message)
    }
}

/// It names no slot, since any user could put a report on any GPU's record.
fn job(report: &JobReport) -> Description {
    let name = named(&report.process);
    let state = match &report.ending {
        Some(ending) => format!("ended with {}", excerpt(ending, 80)),
        None => "is still running".to_owned(),
    };
    let summaries: Vec<_> = report.findings.iter().map(|finding| finding.summary.as_str()).collect();
    let message = with_detail(&format!("A watched job, {name}, {state}."), &summaries.join(" "));
    let first = report.findings.first();
    Description {
        code: first.and_then(|finding| finding.code),
        class: first.map(|finding| finding.class),
        ..Description::new(EventKind::Job, EventSource::User, message)
    }
}

fn action(result: &ActionResult) -> String {
    let outcome = match result.outcome {
        ActionOutcome::Done => "An action ran.",
        ActionOutcome::Refused => "The agent refused an action.",
        ActionOutcome::Failed => "An action failed.",
        ActionOutcome::Interrupted => "An action was interrupted.",
    };
    with_detail(outcome, &result.detail)
}

fn loss(loss: &Loss) -> String {
    let what = match loss.what {
        Lost::Samples => "sample",
        Lost::Events => "event",
        Lost::KernelLines => "kernel line",
    };
    let plural = if loss.count == 1 { "" } else { "s" };
    format!("The host lost {} {what}{plural}: {}", loss.count, excerpt(&loss.reason, DETAIL_CHARS))
}

fn with_detail(sentence: &str, detail: &str) -> String {
    format!("{sentence} {}", excerpt(detail, DETAIL_CHARS)).trim_end().to_owned()
}

fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use gpuward_protocol::agent::Process;

    use super::*;
    use crate::testing::pci;

    fn line(text: &str, origin: LineOrigin, seen_by_nvml: bool) -> Description {
        describe(&Observation::Kernel(KernelLine {
            text: text.into(),
            origin,
            sequence: None,
            seen_by_nvml,
            folded: 0,
        }))
    }

    #[test]
    fn an_xid_keeps_its_raw_line() {
        let text = "NVRM: Xid (PCI:0000:05:00): 79, GPU has fallen off the bus.";
        let expected = Description {
            kind: EventKind::Xid,
            source: EventSource::KernelAndNvml,
            code: Some(79),
            pci: Some(pci(5)),
            message: text.into(),
            meaning: Some("The GPU fell off the PCIe bus".into()),
            class: Some(Class::Hardware),
        };
        assert_eq!(line(text, LineOrigin::Kernel, true), expected);
        assert!(!line(text, LineOrigin::File, false).source.is_trusted());
    }

    #[test]
    fn a_jobs_report_is_a_users_word() {
        let findings = crate::explain::explain(b"NVRM: Xid (PCI:0000:05:00): 79, gone").findings;
        let process = Process { pid: 7, user: Some("user07".into()), ..Process::default() };
        let event =
            describe(&Observation::Job(JobReport { process, ending: Some("signal\n9".into()), findings }));
        assert_eq!(
            event.message,
            "A watched job, a process (pid 7, user user07), ended with signal 9. The GPU at 0000:05:00 fell off \
             the PCIe bus (Xid 79)."
        );
        assert_eq!((event.pci, event.source.is_trusted()), (None, false));
    }

    #[test]
    fn what_is_no_fault_has_no_class() {
        assert_eq!(line("NVRM: Xid (PCI:0000:05:00): 45, Ch 1", LineOrigin::Kernel, false).class, None);
        assert_eq!(line("NVRM: loading the module", LineOrigin::Kernel, false).class, None);
        let resume = describe(&Observation::Resumed { asleep_seconds: 600 });
        assert_eq!((resume.message.as_str(), resume.class), ("The host woke after 10 min asleep.", None));
    }
}
