//! The real hardware: NVML, called from one thread for each GPU, so that a stuck card blocks only its own.

mod driver;
mod errors;
mod fabric;
mod fields;
mod gpu;
mod identity;
mod licence;
mod memory;
mod metrics;
mod mig;
mod nvlink;
mod pcie;
mod processes;
mod profiling;
mod rate;
mod sources;
mod wiring;
mod xids;

use std::path::PathBuf;
use std::sync::{OnceLock, mpsc};
use std::{io, thread};

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, DriverState, DriverStatus};
use tokio::sync::{Mutex, oneshot};

use self::gpu::{Gpu, LastQuestion};
use super::{Driver, GpuError, Hardware, Measurement};
use crate::procfs::Procfs;

/// NVML keeps large buffers on the stack. Only the pages that it touches cost memory.
const STACK_BYTES: usize = 1 << 20;
/// In a storm of Xids the rest wait in the driver's own queue.
const QUEUED_XIDS: usize = 64;

type Job = Box<dyn FnOnce(&mut Gpu) + Send>;

pub struct Nvidia {
    proc_root: PathBuf,
    profiling: bool,
    workers: OnceLock<Vec<Worker>>,
    xid_sender: xids::Sender,
    xids: Mutex<tokio::sync::mpsc::Receiver<(PciAddress, u32)>>,
}

struct Worker {
    jobs: mpsc::Sender<Job>,
    last_question: LastQuestion,
}

impl Nvidia {
    pub fn new(proc_root: PathBuf, profiling: bool) -> Self {
        let (xid_sender, xids) = tokio::sync::mpsc::channel(QUEUED_XIDS);
        Self { proc_root, profiling, workers: OnceLock::new(), xid_sender, xids: Mutex::new(xids) }
    }

    fn worker(&self, index: u32) -> Option<&Worker> {
        self.workers.get()?.get(index as usize)
    }

    async fn ask<T: Send + 'static>(
        &self,
        index: u32,
        question: fn(&mut Gpu) -> Result<T, GpuError>,
    ) -> Result<T, GpuError> {
        let (reply, answer) = oneshot::channel();
        if let Some(worker) = self.worker(index) {
            let _ = worker.jobs.send(Box::new(move |gpu| drop(reply.send(question(gpu)))));
        }
        // A worker ends only by a panic. That is no fault of the GPU's, and a new sampler is the cure.
        answer.await.expect("every GPU has a live worker")
    }
}

impl Hardware for Nvidia {
    async fn open(&self) -> Result<Driver, DriverStatus> {
        let (reply, answer) = oneshot::channel();
        let proc_root = self.proc_root.clone();
        spawn("nvml-init".to_owned(), move || drop(reply.send(driver::open(&proc_root)))).map_err(failed)?;
        let (nvml, driver) = answer.await.map_err(failed)??;

        let start = |index| {
            let procfs = Procfs::new(&self.proc_root);
            Worker::start(index, Gpu::new(nvml, index, procfs, self.xid_sender.clone(), self.profiling))
        };
        let workers = (0..driver.count).map(start).collect::<io::Result<_>>().map_err(failed)?;
        self.workers.get_or_init(|| workers);
        Ok(driver)
    }

    async fn identify(&self, index: u32) -> Result<Card, GpuError> {
        self.ask(index, Gpu::identify).await
    }

    async fn read(&self, index: u32) -> Result<Measurement, GpuError> {
        self.ask(index, Gpu::read).await
    }

    async fn next_xid(&self) -> (PciAddress, u32) {
        self.xids.lock().await.recv().await.expect("this struct keeps a sender")
    }

    fn last_question(&self, index: u32) -> Option<&'static str> {
        self.worker(index)?.last_question.get()
    }
}

impl Worker {
    fn start(index: u32, mut gpu: Gpu) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let last_question = gpu.last_question();
        spawn(format!("gpu-{index}"), move || queue.iter().for_each(|job| job(&mut gpu)))?;
        Ok(Self { jobs, last_question })
    }
}

fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(work).map(drop)
}

fn failed(error: impl std::fmt::Display) -> DriverStatus {
    let detail = format!("The sampler could not start a thread: {error}.");
    DriverStatus { state: DriverState::Failed, detail: Some(detail) }
}
