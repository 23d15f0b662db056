//! The jobs on a host, as a function of the time.

use std::f64::consts::TAU;

use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::{Process, Workload};

use crate::chance::Seed;
use crate::daemons::EARLY_TICKS;
use crate::model::{Build, Scheduler};

const USERS: [&str; 8] =
    ["svc-train", "svc-train", "svc-train", "svc-infer", "user03", "user07", "user12", "user21"];
const PROGRAMS: [&str; 4] = ["python3", "python3", "pt_main_thread", "tritonserver"];
const PODS: [&str; 4] = ["pretrain-worker", "finetune", "eval", "embed"];
const OWNER: &str = "user12";
/// The pause between one shift's jobs and the next's, and the time a job takes to get going.
const CHANGEOVER_SECONDS: i64 = 90;
const WARM_UP_SECONDS: f64 = 40.0;
const CHECKPOINT_SECONDS: i64 = 25;

/// How a host is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    /// Mostly one job over all its GPUs, at other times small jobs or none.
    Mixed,
    /// A job of its own on every GPU, which never ends or pauses.
    AlwaysBusy,
    /// Someone has left a notebook open on its first two GPUs.
    Forgotten,
}

/// What one process is doing on one GPU.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    /// The same for every process of one job.
    pub id: Seed,
    pub pid: u32,
    pub name: &'static str,
    pub user: &'static str,
    /// Of the card's memory, from 0 to 1.
    pub memory: f64,
    /// How hard it drives the card, from 0 to 1.
    pub load: f64,
    /// The same without its flicker, which is what a temperature follows.
    pub heat: f64,
}

impl Job {
    /// The job as NVML and /proc show it.
    pub fn process(&self, build: &Build) -> Process {
        Process {
            start_ticks: Some(EARLY_TICKS + self.id.of("start").below(1_000_000)),
            pid: self.pid,
            name: Some(self.name.to_owned()),
            user: Some(if build.scheduler == Scheduler::Owner { OWNER } else { self.user }.to_owned()),
            memory_mib: Some((self.memory * build.model.memory_mib as f64) as u64),
            gpu_instance: None,
            workload: self.workload(build.scheduler),
        }
    }

    fn workload(&self, scheduler: Scheduler) -> Workload {
        let container = || format!("{:012x}", self.id.of("container").below(1 << 48));
        match scheduler {
            Scheduler::Slurm => {
                let number = 400_000 + self.id.of("slurm").below(90_000);
                Workload { slurm_job: Some(number.to_string()), ..Workload::default() }
            }
            Scheduler::Kubernetes => {
                let namespace = self.user.strip_prefix("svc-").unwrap_or("research");
                let (name, suffix) = (self.id.of("pod").pick(&PODS), self.id.of("suffix").below(1 << 20));
                let pod = format!("{namespace}/{name}-{suffix:05x}");
                let container_name = Some("main".to_owned());
                Workload { container: Some(container()), container_name, pod: Some(pod), slurm_job: None }
            }
            Scheduler::Owner => Workload {
                container: self.id.of("docker").happens(0.5).then(container),
                ..Workload::default()
            },
        }
    }

    /// A process of an account that has no other job here, with no work running.
    pub fn of_stranger(id: Seed) -> Self {
        Self { name: "python3", user: "user34", load: 0.0, heat: 0.0, ..draw(id, 0) }
    }
}

impl Habit {
    pub fn leaves_idle(self, gpu: u32) -> bool {
        self == Self::Forgotten && gpu < 2
    }

    /// Time is cut into shifts of a length that is the host's own, and each shift draws its jobs afresh.
    pub fn job(self, host: Seed, gpu: u32, at: Timestamp) -> Option<Job> {
        if self.leaves_idle(gpu) {
            let job = draw(host.of("notebook"), gpu);
            return Some(Job { name: "python3", user: "user07", load: 0.0, heat: 0.0, ..job });
        }
        if self == Self::AlwaysBusy {
            return Some(run(host.of("endless").with(gpu.into()), gpu, at.timestamp(), at));
        }
        let length = 2400 + host.of("shift").below(6000) as i64;
        let clock = at.timestamp() + host.of("offset").below(86_400) as i64;
        let (shift, elapsed) = (host.with((clock / length) as u64), clock % length);
        let own = shift.with(gpu.into());
        let job = if shift.of("whole").happens(0.65) { shift } else { own };
        let is_running =
            elapsed < length - CHANGEOVER_SECONDS && (job == shift || job.of("taken").happens(0.6));
        is_running.then(|| pause_to_save(run(job, gpu, elapsed, at), elapsed))
    }
}

fn draw(job: Seed, gpu: u32) -> Job {
    let load = job.of("load").between(0.72, 0.98);
    Job {
        id: job,
        pid: 10_000 + job.of("pid").below(3_000_000) as u32 + gpu,
        name: job.of("program").pick(&PROGRAMS),
        user: job.of("user").pick(&USERS),
        memory: job.of("memory").between(0.35, 0.93),
        load,
        heat: load,
    }
}

/// A job warms up, and then sways a little.
fn run(job: Seed, gpu: u32, elapsed: i64, at: Timestamp) -> Job {
    let steady = draw(job, gpu);
    let warmth = (0.3 + elapsed as f64 / WARM_UP_SECONDS).min(1.0);
    let sway = 1.0 + 0.04 * (TAU * elapsed as f64 / job.of("sway").between(200.0, 700.0)).sin();
    let heat = (steady.load * warmth * sway).min(1.0);
    let flicker = job.with(gpu.into()).with(at.timestamp() as u64).between(0.95, 1.03);
    Job { load: (heat * flicker).min(1.0), heat, ..steady }
}

/// Now and then a job stops to write a checkpoint.
fn pause_to_save(job: Job, elapsed: i64) -> Job {
    let every = 900 + job.id.of("checkpoint").below(900) as i64;
    if elapsed % every >= every - CHECKPOINT_SECONDS { Job { load: 0.1, ..job } } else { job }
}
