//! What keeps the caller from every GPU. What the layers show above such a cause is only its echo.

use gpuward_protocol::agent::{DriverState, ProbeOutcome, ProbeResult, Reach};
use gpuward_protocol::api::Layer;
use gpuward_protocol::{Class, FindingKind};

use super::model::Cause;
use super::{Access, Caller, DeviceFile, Scene};
use crate::text::{abridged, excerpt, first_sentence};

const START_WITH_GPUS: &str = "Start the container with GPUs: docker run --gpus all, podman run --device \
    nvidia.com/gpu=all, apptainer --nv, or a limit of nvidia.com/gpu in the pod. The host needs the NVIDIA \
    Container Toolkit.";

pub fn cause(scene: &Scene, init: Option<&ProbeResult>) -> Option<Cause> {
    let state = scene.status.driver.state;
    let cuda_starts = init.is_some_and(|init| init.outcome == ProbeOutcome::Pass);
    let has_nvml = scene.answering().next().is_some();
    let is_broken = |reach| matches!(reach, Reach::Lost | Reach::Hung);
    let is_fault_of_host = matches!(state, DriverState::Hung | DriverState::VersionMismatch)
        || scene.status.slots.iter().any(|slot| is_broken(slot.reach));
    let cause = match (has_nvml, cuda_starts) {
        _ if is_fault_of_host => None,
        (true, true) => None,
        (true, false) => init.and_then(|init| in_spite_of_nvml(scene, init)),
        (false, true) => stub_nvml(scene).or_else(|| no_libraries(scene)),
        (false, false) => {
            let rules = [no_gpu, other_driver, no_module, stub_nvml, no_allocation, no_devices];
            let late_rules = [forbidden, no_libraries, no_permission];
            rules.into_iter().chain(late_rules).find_map(|rule| rule(scene))
        }
    };
    // NVML's own words end in a guess at the fix, which this cause replaces.
    let nvml = scene.status.driver.detail.as_deref().map(|detail| format!("{}.", first_sentence(detail)));
    cause.map(|cause| cause.shown_by(nvml))
}

fn in_spite_of_nvml(scene: &Scene, init: &ProbeResult) -> Option<Cause> {
    let finds_no_gpu = init.error.as_ref().is_some_and(|error| error.code == 100);
    no_allocation(scene).filter(|_| finds_no_gpu).or_else(|| forbidden(scene))
}

fn no_gpu(scene: &Scene) -> Option<Cause> {
    let advice = "Run this on a machine that has a GPU; on a cluster, a login node often has none. If one is \
                  fitted, check its seating and power, or that it is passed through to this virtual machine.";
    // Some sandboxes hide the bus and show the driver.
    let is_hidden = scene.caller.in_container && scene.caller.module_loaded;
    (scene.status.slots.is_empty() && !is_hidden)
        .then(|| Cause::new(Layer::Pci, FindingKind::NoDevice, "No NVIDIA GPU is on the PCI bus.", advice))
}

fn other_driver(scene: &Scene) -> Option<Cause> {
    let slots = &scene.status.slots;
    let owner = slots
        .first()?
        .detail
        .as_deref()
        .filter(|_| slots.iter().all(|slot| slot.reach == Reach::OtherDriver))?;
    let advice = match owner {
        "nouveau" => "Install NVIDIA's driver, blacklist nouveau, rebuild the initramfs and reboot.",
        _ => "If the GPUs are not meant for virtual machines, bind them to NVIDIA's driver and reboot.",
    };
    let summary = format!("The {} driver owns the GPUs, in place of NVIDIA's.", excerpt(owner, 40));
    Some(Cause::new(Layer::Module, FindingKind::DriverNotLoaded, summary, advice))
}

/// Without its library NVML cannot say that the module is missing too.
fn no_module(scene: &Scene) -> Option<Cause> {
    (scene.status.driver.state == DriverState::NoLibrary && !scene.caller.module_loaded).then(|| {
        let summary = "This host has an NVIDIA GPU, and neither the driver's module nor its libraries.";
        let advice = "Install the NVIDIA driver on the host, then reboot.";
        Cause::new(Layer::Module, FindingKind::DriverNotLoaded, summary, advice).of_class(Class::Driver)
    })
}

fn stub_nvml(scene: &Scene) -> Option<Cause> {
    let library = scene.caller.nvml.as_ref().filter(|library| library.is_under("stubs"))?;
    Some(super::cuda::stub(Layer::Nvml, library))
}

fn no_allocation(scene: &Scene) -> Option<Cause> {
    let job = scene.caller.slurm_job.as_ref().filter(|job| !job.has_gpus && scene.caller.module_loaded)?;
    let summary = format!("Slurm job {} was given no GPU.", excerpt(&job.id, 24));
    let advice = "Ask for one, as with --gpus=1 or --gres=gpu:1, on sbatch, salloc and srun alike.";
    Some(Cause::new(Layer::Scheduler, FindingKind::NoDevice, summary, advice))
}

fn no_devices(scene: &Scene) -> Option<Cause> {
    let caller = &scene.caller;
    (caller.in_container && caller.module_loaded && !caller.device_files.iter().any(DeviceFile::is_card))
        .then(|| {
            let summary = "The host has the NVIDIA driver, and this container was given no GPU.";
            Cause::new(Layer::ContainerRuntime, FindingKind::NoDevice, summary, START_WITH_GPUS)
        })
}

fn no_libraries(scene: &Scene) -> Option<Cause> {
    (scene.caller.in_container && scene.status.driver.state == DriverState::NoLibrary).then(|| {
        let summary = "This container has a GPU, and lacks the driver's libraries.";
        let advice =
            "Start it through the NVIDIA runtime or CDI, with NVIDIA_DRIVER_CAPABILITIES=compute,utility.";
        Cause::new(Layer::ContainerRuntime, FindingKind::ContainerRuntimeMissing, summary, advice)
    })
}

fn forbidden(scene: &Scene) -> Option<Cause> {
    let caller = &scene.caller;
    if let Some(files) = shut(caller, Access::Denied) {
        let user =
            caller.user.as_deref().map_or_else(|| "This user".to_owned(), |user| format!("User {user}"));
        let advice = "See with ls -l /dev/nvidia* which group owns them, often video. Have this user added to it, \
                      then log in again.";
        let summary = format!("{user} has no permission to open {files}.");
        return Some(Cause::new(Layer::DeviceFiles, FindingKind::NoDevice, summary, advice));
    }
    let files = shut(caller, Access::Barred)?;
    Some(if caller.in_container {
        let summary = format!("This container has {files}, and its cgroup no longer lets it open them.");
        let usual = crate::catalogue::errors::finding(FindingKind::ContainerLostGpu, summary);
        Cause::from_catalogue(Layer::ContainerRuntime, usual)
    } else {
        let summary = format!("This process's cgroup does not let it open {files}.");
        let advice = "Run it in a job that was given a GPU, or allow the devices in its systemd unit.";
        Cause::new(Layer::DeviceFiles, FindingKind::NoDevice, summary, advice)
    })
}

/// Names the files that are shut in one way, if CUDA cannot do without them. One open card is enough.
fn shut(caller: &Caller, how: Access) -> Option<String> {
    const NAMED: usize = 3;
    let has_card = caller.device_files.iter().any(|file| file.is_card() && file.access == Access::Allowed);
    let needed =
        caller.device_files.iter().filter(|file| file.access == how && !(has_card && file.is_card()));
    let names = abridged(needed.map(|file| format!("/dev/{}", file.name)), NAMED);
    (!names.is_empty()).then_some(names)
}

fn no_permission(scene: &Scene) -> Option<Cause> {
    (scene.status.driver.state == DriverState::NoPermission).then(|| {
        let summary = "The operating system does not let this process use the NVIDIA device files.";
        let advice =
            "Check the mode of /dev/nvidia*, and any SELinux, AppArmor or sandbox rules for this process.";
        Cause::new(Layer::DeviceFiles, FindingKind::NoDevice, summary, advice)
    })
}
