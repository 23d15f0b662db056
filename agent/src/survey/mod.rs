//! Looks at what lies around the GPUs: the driver's files, MPS, containers and the network.
//!
//! It changes nothing, and never loads NVML or CUDA. A read under /proc can wait for ever on a process that
//! is stuck in the driver, so each part has its own thread and deadline, and one that hangs spares the rest.

mod containers;
mod driver;
mod engines;
mod infiniband;
mod mps;
mod part;
mod processes;
mod program;
#[cfg(test)]
mod tests;
mod topology;
mod tree;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuward_protocol::agent::Survey;

pub(crate) use self::engines::values_of;
pub(crate) use self::mps::{
    locate, mebibytes as mps_mebibytes, percentage as mps_percentage, tell as tell_mps,
};
use self::part::Part;
use self::processes::Processes;
use self::tree::Tree;
use crate::linux::{Bus, Roots, read_trimmed};
use crate::procfs::Procfs;

/// How long the list of processes may take, and then each other part.
const PART_DEADLINE: Duration = Duration::from_secs(6);
/// How long a program that the survey runs has to answer.
const PROGRAM_DEADLINE: Duration = Duration::from_secs(4);

/// Keep one for the whole run: it remembers what hung, and how InfiniBand ports have behaved.
pub struct Surveyor {
    roots: Arc<Roots>,
    processes: Part<()>,
    driver: Part<driver::Driver>,
    mps: Part<mps::Mps>,
    containers: Part<Procfs>,
    settings: Part<()>,
    infiniband: Part<infiniband::Ports>,
    topology: Part<Bus>,
}

impl Surveyor {
    pub fn new(roots: &Roots) -> Self {
        let procfs = Procfs::new(&roots.proc_root);
        Self {
            roots: Arc::new(roots.clone()),
            processes: Part::new("processes", ()),
            driver: Part::new("driver", driver::Driver::default()),
            mps: Part::new("mps", mps::Mps::new(procfs.clone(), PROGRAM_DEADLINE)),
            containers: Part::new("containers", procfs),
            settings: Part::new("settings", ()),
            infiniband: Part::new("infiniband", infiniband::Ports::default()),
            topology: Part::new("topology", Bus::default()),
        }
    }

    /// Comes back within 12 s. A part that has hung is null, and is not started again until it has ended.
    pub async fn survey(&self) -> Survey {
        let roots = &self.roots;
        let listed = self.processes.run(roots, |(), roots| Processes::list(&roots.proc_root)).await;
        let processes = Arc::new(listed.unwrap_or_default());
        let (for_mps, for_containers) = (Arc::clone(&processes), Arc::clone(&processes));
        let (driver, mps, containers, settings, infiniband, pcie_paths) = tokio::join!(
            self.driver.run(roots, driver::Driver::files),
            self.mps.run(roots, move |mps, roots| mps.daemons(roots, &for_mps)),
            self.containers.run(roots, move |procfs, roots| containers::list(procfs, roots, &for_containers)),
            self.settings.run(roots, |(), roots| settings(roots)),
            self.infiniband.run(roots, |ports, roots| ports.read(&roots.sys_root, Instant::now())),
            self.topology.run(roots, topology::paths),
        );
        Survey {
            driver: driver.unwrap_or_default(),
            mps: mps.flatten(),
            containers: containers.flatten(),
            infiniband: infiniband.unwrap_or_default(),
            // The kernel keeps 15 bytes of a name.
            fabric_manager_running: processes.runs(&["nv-fabricmanage"]),
            slurmd_running: processes.runs(&["slurmd"]),
            kubelet_running: processes.runs(&["kubelet", "k3s-server", "k3s-agent", "kubelite"]),
            device_plugin_running: processes.runs(&["nvidia-device-p"]),
            pcie_paths: pcie_paths.unwrap_or_default(),
            ..settings.unwrap_or_default()
        }
    }
}

/// The part of a survey that plain files tell.
fn settings(roots: &Roots) -> Survey {
    let has_nvswitch = !names_in(&roots.proc_root.join("driver/nvidia-nvswitch/devices")).is_empty();
    let Ok(host) = Tree::open(&roots.host_root) else { return Survey { has_nvswitch, ..Survey::default() } };
    Survey {
        has_nvswitch,
        engines: engines::installed(&host),
        cdi_specs: engines::cdi_specs(&host),
        device_plugin_registered: engines::device_plugin_registered(&host),
        ..Survey::default()
    }
}

/// In order, and none where the folder cannot be read.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Whether text from a file or a program is a version, such as `12.4.1` or `535.54.03`.
fn is_a_version(text: &str) -> bool {
    let is_a_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.len() <= 24 && text.contains('.') && text.split('.').all(is_a_number)
}
