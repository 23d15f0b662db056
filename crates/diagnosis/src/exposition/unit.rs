//! What one series of a family is about: a card or one of its MIG instances, and who is using it.

use std::collections::{BTreeMap, BTreeSet};

use gpuward_protocol::agent::limits::INSTANCES_PER_GPU;
use gpuward_protocol::agent::{Card, MigInstance, Process, Reach, SlotSample, Status};
use gpuward_protocol::{Metric, Sample};

use super::Host;
use super::labels::Labels;

/// Each Slurm job repeats all of a GPU's series, so their number has a bound. A card's MIG instances share it.
const JOBS_PER_CARD: usize = 16;

pub struct Unit<'a> {
    pub labels: Labels,
    pub last_xid: Option<u32>,
    card: &'a Card,
    instance: Option<&'a MigInstance>,
    /// `None` unless the card is answering.
    sample: Option<&'a SlotSample>,
}

impl<'a> Unit<'a> {
    /// As in dcgm-exporter, a card's MIG instances take its place.
    pub fn all(host: &Host<'a>, status: &Status, card: &'a Card, of_host: &Labels) -> Vec<Self> {
        let slot = status.slot(card.pci);
        let is_answering = slot.is_some_and(|slot| slot.reach == Reach::Answering);
        let sample = host.samples.iter().find(|sample| sample.pci == card.pci).filter(|_| is_answering);
        let processes = slot.and_then(|slot| slot.processes.as_deref()).unwrap_or_default();
        let last_xid = slot.and_then(|slot| slot.last_xid);
        let of_card = of_host
            .clone()
            .with_card(card)
            .with("device", Some(&format!("nvidia{}", card.index)))
            .with("modelName", card.model.as_deref())
            .with("DCGM_FI_DRIVER_VERSION", host.driver_version);

        let mut units = Vec::new();
        let instances = gpu_instances(card);
        let most_jobs = JOBS_PER_CARD.div_ceil(instances.len());
        for instance in instances {
            let id = instance.and_then(|instance| instance.gpu_instance);
            let labels = of_card
                .clone()
                .with("GPU_I_PROFILE", instance.and_then(gpu_instance_profile))
                .with("GPU_I_ID", id.map(|id| id.to_string()).as_deref());
            let users = processes.iter().filter(|process| id.is_none() || process.gpu_instance == id);
            let unit = |labels| Self { labels, last_xid, card, instance, sample };
            units.extend(with_users(labels, users).into_iter().take(most_jobs).map(unit));
        }
        units
    }

    pub fn is_read(&self) -> bool {
        self.sample.is_some()
    }

    /// A metric as samples hold it.
    pub fn raw(&self, metric: Metric) -> Option<f64> {
        Some(self.sample_with(metric)?.get(metric)? as f64)
    }

    pub fn memory_mib(&self) -> Option<f64> {
        let total = self.instance.map_or(self.card.memory_mib, |instance| instance.memory_mib);
        total.filter(|_| self.is_read()).map(|total| total as f64)
    }

    /// An instance has its own memory and multiprocessors, and shares everything else with its card.
    fn sample_with(&self, metric: Metric) -> Option<&Sample> {
        let sample = self.sample?;
        let is_memory = matches!(metric, Metric::MemoryUsed | Metric::MemoryFree | Metric::MemoryReserved);
        match self.instance {
            Some(instance) if is_memory || metric.is_profiling() => {
                let own = sample.instances.iter().find(|own| Some(own.gpu_instance) == instance.gpu_instance);
                Some(&own?.values)
            }
            _ => Some(&sample.values),
        }
    }
}

/// One MIG instance for each GPU instance, or `None` for a card that is whole.
fn gpu_instances(card: &Card) -> Vec<Option<&MigInstance>> {
    let numbered = card.mig_instances.iter().filter_map(|instance| Some((instance.gpu_instance?, instance)));
    let by_id: BTreeMap<_, _> = numbered.collect();
    match by_id.is_empty() {
        true => vec![None],
        false => by_id.into_values().take(INSTANCES_PER_GPU).map(Some).collect(),
    }
}

/// The compute instance `1c.3g.40gb` is a part of the GPU instance `3g.40gb`.
fn gpu_instance_profile(instance: &MigInstance) -> Option<&str> {
    let profile = instance.profile.as_deref()?;
    Some(profile.split_once("c.").map_or(profile, |(_, whole)| whole))
}

/// As in dcgm-exporter, a GPU has one pod however many share it, and a set of series for each Slurm job.
fn with_users<'p>(labels: Labels, processes: impl Iterator<Item = &'p Process> + Clone) -> Vec<Labels> {
    let workloads = processes.map(|process| &process.workload);
    let pods = workloads.clone().filter_map(|workload| {
        Some((workload.pod.as_deref()?.split_once('/')?, workload.container_name.as_deref()))
    });
    let labels = match pods.min() {
        Some(((namespace, pod), container)) => {
            labels.with("container", container).with("namespace", Some(namespace)).with("pod", Some(pod))
        }
        None => labels,
    };
    let jobs: BTreeSet<_> = workloads.filter_map(|workload| workload.slurm_job.as_deref()).collect();
    match jobs.is_empty() {
        true => vec![labels],
        false => jobs.iter().map(|job| labels.clone().with("hpc_job", Some(job))).collect(),
    }
}
