//! One GPU, as its own thread sees it. Every call here can block for ever.

use std::sync::{Arc, Mutex, PoisonError};

use gpuward_protocol::Sample;
use gpuward_protocol::agent::{Card, Fabric, InstanceSample};
use nvml_wrapper::{Device, Nvml};

use super::errors::{fatal, optional};
use super::metrics::Metrics;
use super::processes::Processes;
use super::profiling::Profile;
use super::{fabric, identity, mig, nvlink, xids};
use crate::procfs::Procfs;
use crate::sampler::{GpuError, Measurement};

pub struct Gpu {
    nvml: &'static Nvml,
    index: u32,
    card: Option<Card>,
    /// It changes rarely, and is read along with the card's identity.
    fabric: Option<Fabric>,
    meters: Meters,
    profiling: bool,
    processes: Processes,
    /// Until the thread that waits for Xids takes it.
    xids: Option<xids::Sender>,
    last_question: LastQuestion,
}

/// What is remembered from one round to the next.
#[derive(Default)]
struct Meters {
    metrics: Metrics,
    nvlink_traffic: nvlink::Traffic,
    profile: Profile,
    instances: mig::Readings,
}

/// What a GPU's thread is asking NVML for, which another thread can read if it never comes back.
#[derive(Clone, Default)]
pub struct LastQuestion(Arc<Mutex<Option<&'static str>>>);

impl LastQuestion {
    pub fn set(&self, question: &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(question);
    }

    pub fn get(&self) -> Option<&'static str> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gpu {
    pub fn new(nvml: &'static Nvml, index: u32, procfs: Procfs, xids: xids::Sender, profiling: bool) -> Self {
        Self {
            nvml,
            index,
            card: None,
            fabric: None,
            meters: Meters::default(),
            profiling,
            processes: Processes::new(procfs),
            xids: Some(xids),
            last_question: LastQuestion::default(),
        }
    }

    pub fn last_question(&self) -> LastQuestion {
        self.last_question.clone()
    }

    pub fn identify(&mut self) -> Result<Card, GpuError> {
        let device = self.device()?;
        self.last_question.set("identity");
        let card = identity::read(&device, self.index, self.card.as_ref())
            .map_err(|error| fatal("identity", &error))?;
        if self.card.as_ref() != Some(&card) {
            // What a card supports depends on its modes.
            self.meters = Meters::default();
            self.card = Some(card.clone());
        }
        self.last_question.set("fabric state");
        self.fabric =
            optional(fabric::read(&device)).map_err(|error| fatal("fabric state", &error))?.flatten();
        if let Some(sender) = self.xids.take() {
            xids::watch(device, card.pci, sender);
        }
        Ok(card)
    }

    pub fn read(&mut self) -> Result<Measurement, GpuError> {
        let device = self.device()?;
        let (sample, instances) = (self.sample(&device)?, self.instances(&device)?);
        self.last_question.set("processes");
        let processes = optional(self.processes.read(&device)).map_err(|error| fatal("processes", &error))?;
        Ok(Measurement { sample, instances, processes, fabric: self.fabric })
    }

    fn sample(&mut self, device: &Device<'static>) -> Result<Sample, GpuError> {
        self.last_question.set("profiling metrics");
        let profile = if self.profiling { self.meters.profile.read(device, None) } else { Ok(&[][..]) };
        let profile = profile.map_err(|error| fatal("profiling metrics", &error))?;
        let mut sample = self.meters.metrics.read(device, profile, &self.last_question)?;
        self.last_question.set("NVLink traffic");
        let traffic =
            self.meters.nvlink_traffic.read(device).map_err(|error| fatal("NVLink traffic", &error))?;
        traffic.iter().chain(profile).for_each(|&(metric, value)| sample.set(metric, Some(value)));
        Ok(sample)
    }

    fn instances(&mut self, device: &Device<'static>) -> Result<Vec<InstanceSample>, GpuError> {
        if self.card.as_ref().is_none_or(|card| card.mig_instances.is_empty()) {
            return Ok(Vec::new());
        }
        self.last_question.set("MIG instances");
        self.meters.instances.read(device, self.profiling).map_err(|error| fatal("MIG instances", &error))
    }

    /// The first lookup initialises the card. Later ones are cheap, and notice a card that has gone.
    fn device(&self) -> Result<Device<'static>, GpuError> {
        self.last_question.set("handle");
        self.nvml.device_by_index(self.index).map_err(|error| fatal("handle", &error))
    }
}
