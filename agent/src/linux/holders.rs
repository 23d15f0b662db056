//! Finds the processes that have a GPU's device file open.

use std::fs;
use std::path::Path;

use gpuward_protocol::PciAddress;

use super::{Roots, read_trimmed};
use crate::procfs::{Procfs, numbered};
use crate::system::{Device, Holder};

pub(super) fn find(roots: &Roots, device: Device) -> Vec<Holder> {
    let minor = match device {
        Device::Gpu(pci) => minor_number(&roots.proc_root, pci),
        Device::Uvm | Device::Any => None,
    };
    let is_the_device = |target: &Path| {
        let name = target.strip_prefix(&roots.dev_root).or_else(|_| target.strip_prefix("/dev")).ok();
        let suffix = name.and_then(Path::to_str).and_then(|name| name.strip_prefix("nvidia"));
        suffix.is_some_and(|suffix| match device {
            Device::Any => true,
            Device::Uvm => suffix.starts_with("-uvm"),
            // Where the card's number is unknown, any card might be the one.
            Device::Gpu(_) => {
                suffix.parse().is_ok_and(|number: u32| minor.is_none_or(|minor| minor == number))
            }
        })
    };
    let holds = |pid: &u32| {
        let descriptors =
            fs::read_dir(roots.proc_root.join(format!("{pid}/fd"))).into_iter().flatten().flatten();
        descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|target| is_the_device(&target))
    };
    let mut pids: Vec<u32> = numbered(&roots.proc_root).filter(holds).collect();
    pids.sort_unstable();
    let procfs = Procfs::new(&roots.proc_root);
    pids.into_iter().map(|pid| Holder { pid, name: procfs.name(pid) }).collect()
}

/// The N of /dev/nvidiaN, which need not be NVML's index.
fn minor_number(proc_root: &Path, pci: PciAddress) -> Option<u32> {
    let information = read_trimmed(&proc_root.join(format!("driver/nvidia/gpus/{pci}.0/information")))?;
    information.lines().find_map(|line| line.strip_prefix("Device Minor:"))?.trim().parse().ok()
}
