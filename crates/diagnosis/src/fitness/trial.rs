//! One run of the `deep` probe on one card, and which runs can be compared.

use gpuward_protocol::agent::{Arithmetic, Deep, Load, Measured, ProbeResult};
use gpuward_protocol::api::Figure;
use gpuward_protocol::{HostId, PciAddress};

/// A card is still cool after the first of these, and has long been as hot as it gets after the second.
const LENGTHS_MS: [u64; 2] = [30_000, 600_000];

/// Which card ran, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub model: Option<String>,
    pub simulated: bool,
    pub slot: (HostId, PciAddress),
    pub gpus_in_host: u32,
    pub max_pcie_width: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub struct Trial<'a> {
    pub(super) setting: &'a Setting,
    pub(super) deep: &'a Deep,
    duration_ms: u64,
}

/// Two values of a figure can be compared if all of this is the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Conditions {
    model: Option<String>,
    simulated: bool,
    kernel: String,
    power_limit_watts: Option<u32>,
    length: usize,
    gpus_in_host: u32,
    pcie_generation: Option<u32>,
    peer_links: usize,
}

/// What a figure is compared with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Past,
    Peers,
}

pub(super) const fn is_link(figure: Figure) -> bool {
    matches!(figure, Figure::HostToDevice | Figure::DeviceToHost | Figure::Peer)
}

impl<'a> Trial<'a> {
    /// `None` if the probe measured nothing.
    pub fn new(setting: &'a Setting, result: &'a ProbeResult) -> Option<Self> {
        let Measured::Deep(deep) = result.measured.as_deref()? else { return None };
        Some(Self { setting, deep, duration_ms: result.duration_ms })
    }

    pub(super) fn value(&self, figure: Figure) -> Option<u64> {
        match figure {
            Figure::Memory => self.deep.memory.as_ref().map(|memory| memory.mb_per_s),
            Figure::Tensor | Figure::Ordinary => self.arithmetic(figure).map(|unit| unit.gflops),
            Figure::HostToDevice => self.deep.host_to_device_mb_per_s,
            Figure::DeviceToHost => self.deep.device_to_host_mb_per_s,
            Figure::Peer => self.deep.peers.iter().map(|link| link.mb_per_s).max(),
            Figure::Clock => self.load(|load| load.sm_clock_mhz).map(u64::from),
        }
    }

    pub(super) fn arithmetic(&self, figure: Figure) -> Option<&'a Arithmetic> {
        match figure {
            Figure::Tensor => self.deep.tensor.as_ref(),
            Figure::Ordinary => self.deep.ordinary.as_ref(),
            _ => None,
        }
    }

    pub(super) fn load(&self, reading: fn(&Load) -> Option<u32>) -> Option<u32> {
        self.deep.load.as_ref().and_then(reading)
    }

    /// What its PCIe link could carry each way, as it was trained under load.
    pub(super) fn link_mb_per_s(&self) -> Option<u64> {
        let per_lane = match self.load(|load| load.pcie_generation)? {
            generation @ 1..=2 => 250 * u64::from(generation),
            generation @ 3..=7 => 985 << (generation - 3),
            _ => return None,
        };
        Some(per_lane * u64::from(self.load(|load| load.pcie_width).filter(|&lanes| lanes > 0)?))
    }

    pub(super) fn conditions(&self, figure: Figure, company: Company) -> Conditions {
        let Setting { model, simulated, gpus_in_host, .. } = self.setting.clone();
        let card = Conditions { model, simulated, ..Conditions::default() };
        match figure {
            Figure::Peer => Conditions { gpus_in_host, peer_links: self.deep.peers.len(), ..card },
            // Another host may have older slots, but the card's own slot does not age.
            Figure::HostToDevice | Figure::DeviceToHost => Conditions {
                gpus_in_host,
                pcie_generation: self.load(|load| load.pcie_generation).filter(|_| company == Company::Peers),
                ..card
            },
            Figure::Memory | Figure::Tensor | Figure::Ordinary | Figure::Clock => {
                let unit = self.arithmetic(if figure == Figure::Clock { Figure::Tensor } else { figure });
                Conditions {
                    kernel: unit.map(|unit| unit.kernel.clone()).unwrap_or_default(),
                    power_limit_watts: self.load(|load| load.power_limit_watts),
                    length: LENGTHS_MS.partition_point(|&length| length <= self.duration_ms),
                    ..card
                }
            }
        }
    }

    /// Whether a figure of `other`, an earlier run of the same card, went over the same wires.
    pub(super) fn is_wired_like(&self, other: &Self, figure: Figure) -> bool {
        let targets = |trial: &Self| trial.deep.peers.iter().map(|link| link.pci).collect::<Vec<_>>();
        !is_link(figure)
            || self.setting.slot == other.setting.slot
                && (figure != Figure::Peer || targets(self) == targets(other))
    }
}
