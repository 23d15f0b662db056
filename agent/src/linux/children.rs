//! Runs the sampler and the probes as children: this same program, executed again.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::ProbeResult;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::launcher::{Launcher, RunningSampler};
use crate::probe::deep::host::{Board, Run};
use crate::probe::{ProbeRequest, child};
use crate::sampler::{self, SamplerMessage};

const MESSAGE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct ChildProcesses {
    proc_root: PathBuf,
    /// Whether the sampler reads the profiling metrics.
    profiling: bool,
    probes: child::Children,
}

impl ChildProcesses {
    pub fn new(proc_root: PathBuf, profiling: bool) -> Self {
        Self { proc_root, profiling, probes: child::Children::default() }
    }
}

#[async_trait]
impl Launcher for ChildProcesses {
    fn start_sampler(&self) -> io::Result<Box<dyn RunningSampler>> {
        Ok(Box::new(SamplerChild::start_with(&self.proc_root, self.profiling, Stdio::inherit())?))
    }

    async fn probe(&self, request: ProbeRequest) -> ProbeResult {
        child::run(request, child::Settings::DAEMON, &self.probes).await
    }

    async fn deep_probe(&self, gpus: &[PciAddress], seconds: u32) -> Vec<ProbeResult> {
        let run = Run {
            proc_root: &self.proc_root,
            duration: Duration::from_secs(seconds.into()),
            plants: &[],
            settings: child::Settings::DAEMON,
            children: &self.probes,
            board: &Board::default(),
        };
        run.on(gpus).await
    }

    fn owns(&self, pid: u32) -> bool {
        self.probes.owns(pid)
    }
}

pub(crate) struct SamplerChild {
    child: Child,
    /// The sampler exits when this closes, which it does even if the supervisor is killed.
    _stdin: Option<ChildStdin>,
    lines: FramedRead<ChildStdout, AnyDelimiterCodec>,
}

impl SamplerChild {
    pub fn start(proc_root: &Path, stderr: Stdio) -> io::Result<Self> {
        Self::start_with(proc_root, false, stderr)
    }

    fn start_with(proc_root: &Path, profiling: bool, stderr: Stdio) -> io::Result<Self> {
        let mut command = child::this_program(sampler::SUBCOMMAND);
        command.arg(proc_root).args(profiling.then_some(sampler::PROFILING));
        let mut child = command.stdin(Stdio::piped()).stderr(stderr).spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MESSAGE_BYTES);
        Ok(Self { _stdin: child.stdin.take(), lines: FramedRead::new(stdout, lines), child })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }
}

#[async_trait]
impl RunningSampler for SamplerChild {
    async fn next(&mut self) -> Option<SamplerMessage> {
        loop {
            match serde_json::from_slice(&self.lines.next().await?.ok()?) {
                Ok(message) => return Some(message),
                // NVIDIA's libraries sometimes print warnings on standard output.
                Err(error) => tracing::debug!("the sampler wrote something that is not a message: {error}"),
            }
        }
    }

    async fn end(&mut self) -> String {
        // This fails only if it has gone already.
        let _ = self.child.start_kill();
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}
