//! Each GPU's NUMA node, and the PCIe bridges above it. The PCI core serves these files, not the GPU's driver.

use std::fs;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::PciePath;

use super::read_trimmed;
use crate::linux::{Bus, Roots};

const CPU_LIST_BYTES: usize = 200;

pub fn paths(bus: &mut Bus, roots: &Roots) -> Vec<PciePath> {
    bus.scan(&roots.sys_root).into_iter().map(|device| path(roots, device.pci)).collect()
}

fn path(roots: &Roots, pci: PciAddress) -> PciePath {
    let folder = roots.sys_root.join(format!("bus/pci/devices/{pci}.0"));
    // The link leads to such as `devices/pci0000:15/0000:15:01.0/0000:16:00.0`.
    let place = fs::read_link(&folder).unwrap_or_default();
    let above = place.parent().into_iter().flatten().filter_map(|name| name.to_str());
    let is_bridge = |name: &&str| name.parse::<PciAddress>().is_ok() || is_host_bridge(name);
    PciePath {
        pci,
        // The kernel gives -1 where it was told nothing.
        numa_node: read_trimmed(&folder.join("numa_node")).and_then(|node| node.parse().ok()),
        cpus: read_trimmed(&folder.join("local_cpulist"))
            .filter(|cpus| (1..=CPU_LIST_BYTES).contains(&cpus.len())),
        bridges: above.filter(is_bridge).map(str::to_owned).collect(),
    }
}

fn is_host_bridge(name: &str) -> bool {
    name.strip_prefix("pci").is_some_and(|bus| format!("{bus}:00").parse::<PciAddress>().is_ok())
}
