//! Whether a node offers pods the GPUs that its host has, as an incident would say it.

use gpuward_protocol::api::{NodeLayer, PendingCause};
use gpuward_protocol::{Class, FindingKind, Severity};

use super::Assessed;
use super::counts::Fault;
use crate::health::Verdict;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Offer {
    Whole,
    Short(Box<Verdict>),
    /// The node or its agent is down, or the GPUs are lost below Kubernetes, which the health rules tell of.
    Unknown,
}

impl Assessed {
    /// With its host's name. A node with no agent has none.
    pub fn offer(&self) -> Option<(&str, Offer)> {
        let host = self.host.as_ref()?;
        let offer = match &self.fault {
            _ if !self.node.ready || host.gpus.is_none() => Offer::Unknown,
            None => Offer::Whole,
            Some(Fault { layer: NodeLayer::Pci | NodeLayer::Nvml, .. }) => Offer::Unknown,
            Some(fault) => Offer::Short(Box::new(self.verdict(fault))),
        };
        Some((&host.name, offer))
    }

    fn verdict(&self, fault: &Fault) -> Verdict {
        let (class, advice) = match fault.cause {
            PendingCause::UnhealthyDevices => (
                Class::Unknown,
                "Read the device plugin's log for why it marked them. It offers them again once it is restarted.",
            ),
            PendingCause::Driver => {
                (Class::Driver, "Read the driver installer's log on the Kubernetes page.")
            }
            _ => (
                Class::Configuration,
                "Check that the device plugin runs on this node, and read its log on the Kubernetes page.",
            ),
        };
        Verdict {
            kind: FindingKind::K8sGpuUnschedulable,
            code: None,
            class,
            severity: Severity::Warning,
            slots: Vec::new(),
            title: "Kubernetes cannot allocate all of the node's GPUs".to_owned(),
            summary: format!("On the node {}: {}", self.node.name, fault.words),
            not_checked: "Pending pods were not looked at.".to_owned(),
            advice: advice.to_owned(),
            affected: Vec::new(),
            recommended: None,
            trusted: true,
        }
    }
}
