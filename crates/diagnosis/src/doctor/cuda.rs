//! Reads a probe that did not pass for what it says of the caller. The rest is left to the health rules.

use gpuward_protocol::agent::{ProbeOutcome, ProbeResult, ProbeStage};
use gpuward_protocol::api::Layer;
use gpuward_protocol::{Class, FindingKind};

use super::model::Cause;
use super::{Library, Scene, is_hidden, occupancy, visibility};
use crate::catalogue::errors::ERRORS;
use crate::health::layer_of;
use crate::text::excerpt;

pub fn cause(scene: &Scene, probe: &ProbeResult) -> Option<Cause> {
    if probe.outcome == ProbeOutcome::Pass || is_hidden(probe) {
        return None;
    }
    let code = probe.error.as_ref().map(|error| error.code);
    let libcuda = scene.caller.libcuda.as_ref();
    let is_stub = code == Some(34) || libcuda.is_some_and(|library| library.is_under("stubs"));
    let particular = match code {
        _ if probe.timed_out => Some(hang(scene, probe)),
        _ if is_stub => libcuda.map(|library| stub(Layer::CudaInit, library)),
        Some(code @ (803 | 804)) => libcuda.and_then(|library| foreign_library(scene, library, code)),
        Some(100 | 101) => hidden_by_variable(scene).or_else(|| no_instances(scene)),
        Some(code @ (2 | 46)) => probe.pci.and_then(|pci| occupancy::refusal(scene, pci, code)),
        Some(code @ 805..=810) => from_catalogue(Layer::Mps, code),
        None if probe.stage == Some(ProbeStage::Library) && probe.outcome == ProbeOutcome::Unsupported => {
            Some(no_libcuda(scene))
        }
        _ => None,
    };
    let mut cause = particular.or_else(|| unexplained(probe))?.shown_by([probe.detail.clone()]);
    (cause.finding.code, cause.finding.pci) = (code, probe.pci);
    Some(cause)
}

pub fn stub(layer: Layer, library: &Library) -> Cause {
    let summary =
        format!("Programs here load {library}, which is the toolkit's stub and not the driver's library.");
    Cause::new(layer, FindingKind::DriverNotLoaded, summary, take_off_the_path(library))
}

fn take_off_the_path(library: &Library) -> String {
    format!(
        "Take {} off LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and then run ldconfig.",
        library.folder()
    )
}

/// A libcuda that is not the loaded module's own, while NVML's is.
fn foreign_library(scene: &Scene, library: &Library, code: u32) -> Option<Cause> {
    let driver = scene.inventory.versions.driver.as_deref()?;
    let what = match (library.is_under("compat"), code) {
        (true, 804) => "a forward-compatibility library that this GPU does not support".to_owned(),
        (true, _) => format!("a forward-compatibility library that does not suit driver {driver}"),
        (false, _) if library.version() == Some(driver) => return None,
        (false, _) => format!("which does not belong to driver {driver}"),
    };
    let kind = if code == 804 { FindingKind::DriverTooOld } else { FindingKind::DriverLibraryMismatch };
    let advice = format!(
        "{} If it is the system's own library folder, or the program needs a newer CUDA, have the driver \
         installed afresh.",
        take_off_the_path(library)
    );
    Some(Cause::new(Layer::CudaInit, kind, format!("Programs here load {library}, {what}."), advice))
}

fn no_libcuda(scene: &Scene) -> Cause {
    let summary = "CUDA's driver library, libcuda.so.1, cannot be used.";
    if scene.caller.in_container {
        let advice = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility.";
        return Cause::new(Layer::CudaInit, FindingKind::ContainerRuntimeMissing, summary, advice);
    }
    let advice = "Install the NVIDIA driver's compute libraries, of the same version as its module.";
    Cause::new(Layer::CudaInit, FindingKind::DriverNotLoaded, summary, advice).of_class(Class::Driver)
}

fn hidden_by_variable(scene: &Scene) -> Option<Cause> {
    let list = scene.caller.visible_devices.as_deref()?;
    let entries: Vec<_> = list.split(',').map(str::trim).collect();
    let repeats = entries.iter().enumerate().any(|(place, entry)| entries[..place].contains(entry));
    let shown = excerpt(list, 80);
    let summary = match entries[0] {
        "" if entries.len() == 1 => {
            "CUDA_VISIBLE_DEVICES is set and empty, which hides every GPU.".to_owned()
        }
        "-1" => format!("CUDA_VISIBLE_DEVICES is {shown}, which hides every GPU."),
        _ if visibility::visible(scene).is_empty() => {
            format!("CUDA_VISIBLE_DEVICES is {shown}, which does not begin with a GPU that is here.")
        }
        _ if repeats => format!("CUDA_VISIBLE_DEVICES is {shown}, which names a GPU twice."),
        _ => return None,
    };
    let numbers = match scene.answering().count() {
        0 | 1 => "0".to_owned(),
        count => format!("numbers from 0 to {}", count - 1),
    };
    let advice =
        format!("Run unset CUDA_VISIBLE_DEVICES, or set it to {numbers}, or to a UUID from nvidia-smi -L.");
    Some(Cause::new(Layer::CudaInit, FindingKind::NoDevice, summary, advice))
}

fn no_instances(scene: &Scene) -> Option<Cause> {
    let cards = visibility::visible(scene);
    let is_bare = cards.iter().all(|card| card.mig_enabled == Some(true) && card.mig_instances.is_empty());
    (is_bare && !cards.is_empty()).then(|| {
        let summary = "MIG is on, and there is no instance that this process may use.";
        let advice = "Have an administrator create instances with nvidia-smi mig -cgi, or turn MIG off.";
        Cause::new(Layer::CudaInit, FindingKind::NoDevice, summary, advice)
    })
}

fn hang(scene: &Scene, probe: &ProbeResult) -> Cause {
    if let Some(pipe) = &scene.caller.mps_pipe {
        let summary = format!("CUDA did not answer, and it goes through the MPS daemon at {pipe}.");
        let advice = "Run the doctor with CUDA_MPS_PIPE_DIRECTORY set to an empty folder. If that passes, the \
                      daemon is stuck or is serving another user: read its control.log.";
        return Cause::new(Layer::Mps, FindingKind::MpsError, summary, advice)
            .without_checking("Whether CUDA answers outside MPS.");
    }
    let advice = "If the GPUs were idle and persistence mode is off, try a longer --timeout. Otherwise reboot the \
                  host: a hung driver cannot be unloaded.";
    Cause::new(layer_of(probe), FindingKind::DriverHang, "A call to CUDA did not return.", advice)
        .of_class(Class::Driver)
}

fn from_catalogue(layer: Layer, code: u32) -> Option<Cause> {
    ERRORS
        .iter()
        .find(|error| error.cuda == Some(code))
        .map(|error| Cause::from_catalogue(layer, error.finding()))
}

/// What says nothing against the GPU can still stop every program of the caller's. Only the probe's own
/// kernel, which is compiled as it runs, may need what theirs do not.
fn unexplained(probe: &ProbeResult) -> Option<Cause> {
    let layer = layer_of(probe);
    (probe.outcome != ProbeOutcome::Fail && layer != Layer::Kernel).then(|| {
        let summary = format!("A test of CUDA could not finish. {}", probe.detail);
        let advice = "Try again outside any sandbox, and with LD_LIBRARY_PATH and LD_PRELOAD unset.";
        Cause::new(layer, FindingKind::ProbeFailed, summary, advice).of_class(Class::Unknown)
    })
}
