//! A card's MIG instances, and their own readings.

use std::collections::BTreeMap;
use std::time::Instant;

use gpuward_protocol::agent::limits::INSTANCES_PER_GPU;
use gpuward_protocol::agent::{InstanceSample, MigInstance};
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::errors::optional;
use super::memory;
use super::profiling::Profile;
use super::sources::{COSTLY_PAUSE, Values};

pub fn instances(card: &Device) -> Result<Vec<MigInstance>, NvmlError> {
    let mut instances = Vec::new();
    for device in devices(card)? {
        let Some(uuid) = optional(device.uuid())? else { continue };
        // Its name is the parent's, followed by such as "MIG 3g.40gb".
        let name = optional(device.name())?;
        let profile = name.and_then(|name| Some(name.rsplit_once("MIG ")?.1.to_owned()));
        let memory_mib = optional(memory::read(&device))?.map(|memory| memory.total_mib);
        instances.push(MigInstance {
            uuid,
            gpu_instance: optional(gpu_instance(&device))?,
            profile,
            memory_mib,
        });
    }
    Ok(instances)
}

/// By GPU instance.
#[derive(Default)]
pub struct Readings {
    memory: BTreeMap<u32, Values>,
    memory_not_before: Option<Instant>,
    profiles: BTreeMap<u32, Profile>,
}

impl Readings {
    pub fn read(
        &mut self,
        card: &Device<'static>,
        profiling: bool,
    ) -> Result<Vec<InstanceSample>, NvmlError> {
        let now = Instant::now();
        if self.memory_not_before.is_none_or(|at| now >= at) {
            (self.memory, self.memory_not_before) = (memory_by_instance(card)?, Some(now + COSTLY_PAUSE));
        }
        let mut samples = Vec::new();
        for (&gpu_instance, memory) in self.memory.iter().take(INSTANCES_PER_GPU) {
            let profile = self.profiles.entry(gpu_instance).or_default();
            let activity = if profiling { profile.read(card, Some(gpu_instance))? } else { &[] };
            let activity = activity.iter().filter(|(metric, _)| metric.is_profiling());
            samples.push(InstanceSample {
                gpu_instance,
                values: memory.iter().chain(activity).copied().collect(),
            });
        }
        Ok(samples)
    }
}

/// The compute instances of one GPU instance all give its memory.
fn memory_by_instance(card: &Device) -> Result<BTreeMap<u32, Values>, NvmlError> {
    let mut by_instance = BTreeMap::new();
    for device in devices(card)? {
        if let Some(id) = optional(gpu_instance(&device))? {
            by_instance.insert(id, optional(memory::values(&device))?.unwrap_or_default());
        }
    }
    Ok(by_instance)
}

fn devices<'nvml>(card: &Device<'nvml>) -> Result<Vec<Device<'nvml>>, NvmlError> {
    // The count is of places for an instance, and any of them can be empty.
    let places = 0..optional(card.mig_device_count())?.unwrap_or(0);
    places.filter_map(|place| optional(card.mig_device_by_index(place)).transpose()).collect()
}

#[allow(unsafe_code)]
fn gpu_instance(device: &Device) -> Result<u32, NvmlError> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: the handle is live, and NVML writes one number.
    nvml_try(unsafe { function(device.handle(), &mut id) })?;
    Ok(id)
}
