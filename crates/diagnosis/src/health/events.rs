//! Reads what events say about a host's health.

use gpuward_protocol::agent::{DriverState, KernelLine, Observation, ProbeOutcome, ProbeResult, Process};
use gpuward_protocol::{BootId, PciAddress, RecoveryAction};

use super::fault::{Fault, is_health_check};
use super::signal::Signal;
use super::{HostView, Sighting, hearsay};
use crate::describe::source;
use crate::kernel::{self, KernelFact};
use crate::text::{addresses, excerpt};

const SYSTEM_NOT_READY: u32 = 802;
/// CUDA's "not initialised", "no device" and "system not ready", which are normal while a host starts.
pub const START_UP_ERRORS: [u32; 3] = [3, 100, SYSTEM_NOT_READY];

/// What one event contributes.
pub enum Clue {
    Fault(Box<Signal>),
    /// No fault by itself, but evidence for one nearby.
    Context(Option<PciAddress>),
    /// A GPU, or every GPU, has been started afresh.
    FreshStart(Option<PciAddress>),
    Resume,
}

impl Clue {
    fn fault(signal: Signal) -> Self {
        Self::Fault(Box::new(signal))
    }
}

pub fn clues(host: &HostView, sighting: &Sighting) -> Vec<Clue> {
    if sighting.boot == BootId::EARLIER {
        return Vec::new();
    }
    let reader = Reader { host, sighting };
    match sighting.observation {
        Observation::Kernel(line) => vec![reader.kernel_line(line)],
        &Observation::NvmlXid { pci, code } => {
            vec![unless_informational(reader.signal(Fault::Xid { code, fatal: None }, Some(pci)))]
        }
        Observation::Resumed { .. } => vec![Clue::Resume],
        Observation::Probe(result) => reader.probe(result).into_iter().collect(),
        Observation::Action(action) => {
            action.probes.iter().filter_map(|result| reader.probe(result)).collect()
        }
        Observation::Job(report) => hearsay::signals(report, sighting).map(Clue::fault).collect(),
        Observation::AgentStarted { .. } | Observation::Paused { .. } | Observation::Loss(_) => Vec::new(),
    }
}

struct Reader<'a> {
    host: &'a HostView<'a>,
    sighting: &'a Sighting<'a>,
}

impl Reader<'_> {
    fn signal(&self, fault: Fault, slot: Option<PciAddress>) -> Signal {
        Signal::new(fault, slot, self.sighting.boot, self.sighting.at)
    }

    fn kernel_line(&self, line: &KernelLine) -> Clue {
        let trusted = source(line).is_trusted();
        let signal = match kernel::parse(&line.text) {
            Some(KernelFact::Xid(xid)) if trusted && xid.recovery_action() == Some(RecoveryAction::None) => {
                return Clue::FreshStart(Some(xid.pci));
            }
            Some(KernelFact::Xid(xid)) => {
                let signal = self.signal(Fault::Xid { code: xid.code, fatal: xid.fatal() }, Some(xid.pci));
                signal.quoting(Some(&xid.message)).hitting(xid.process.map(named_process))
            }
            Some(KernelFact::Sxid(sxid)) if !sxid.is_follow_up() => {
                let signal = self.signal(Fault::Sxid { code: sxid.code, fatal: sxid.fatal() }, None);
                signal.quoting(Some(&format!("{}: {}", sxid.pci, sxid.message)))
            }
            Some(KernelFact::FallenOffBus { pci }) => self.signal(Fault::FallenOffBus, pci),
            Some(KernelFact::InitFailed { pci: Some(pci) }) => {
                self.signal(Fault::InitFailed, Some(pci)).quoting(Some(&line.text))
            }
            Some(KernelFact::DriverLoaded) if trusted => return Clue::FreshStart(None),
            Some(KernelFact::Resume) => return Clue::Resume,
            Some(fact) => return Clue::Context(fact.pci()),
            None => return Clue::Context(addresses(&line.text).next()),
        };
        unless_informational(Signal { trusted, ..signal })
    }

    fn probe(&self, result: &ProbeResult) -> Option<Clue> {
        if result.outcome != ProbeOutcome::Fail || !is_health_check(result.level) {
            return None;
        }
        let code = result.error.as_ref().map(|error| error.code);
        let fault = match code {
            _ if result.wrong_result => Fault::WrongResult,
            _ if self.is_to_be_expected(code) => return Some(Clue::Context(result.pci)),
            Some(999) if !self.nvml_is_unusable() => Fault::CudaUnknown,
            _ => Fault::ProbeFailed { code },
        };
        Some(Clue::fault(self.signal(fault, result.pci).quoting(Some(&result.detail))))
    }

    /// Whether CUDA could not have worked yet, or on this host at all. A real fault fails the next probe too.
    fn is_to_be_expected(&self, code: Option<u32>) -> bool {
        let is_start_up_error = code.is_some_and(|code| START_UP_ERRORS.contains(&code));
        let starting =
            self.sighting.at < self.host.grace_ends() && (is_start_up_error || self.nvml_is_unusable());
        let not_yet_listed = self.host.status.driver.state == DriverState::Starting && !is_start_up_error;
        let training = code == Some(SYSTEM_NOT_READY) && self.sighting.at < self.host.links_trained_by();
        starting || training || (self.host.working_slots().is_empty() && !not_yet_listed)
    }

    fn nvml_is_unusable(&self) -> bool {
        use DriverState::{Hung, Paused, Ready, Starting};
        !matches!(self.host.status.driver.state, Ready | Starting | Paused | Hung)
    }
}

fn named_process(process: kernel::Process) -> Process {
    Process { pid: process.pid, name: process.name.map(|name| excerpt(&name, 32)), ..Process::default() }
}

fn unless_informational(signal: Signal) -> Clue {
    if signal.fault.meaning().is_some_and(|meaning| meaning.class.is_none()) {
        Clue::Context(signal.slot)
    } else {
        Clue::fault(signal)
    }
}
