//! The local socket through which the other commands reach a running agent: one line of JSON each way.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use gpuward_protocol::PciAddress;
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::DEFAULT_STATE_DIR;
use crate::supervisor::Supervisor;

const SOCKET: &str = "agent.sock";
const LINE_BYTES: u64 = 4096;
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
const REPLY_PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, clap::Args)]
pub struct PauseOptions {
    /// How long to pause, such as 90s, 30m or 2h
    #[arg(long = "for", env = "GPUWARD_PAUSE_FOR", value_name = "DURATION", value_parser = parse_pause)]
    duration: Duration,

    #[command(flatten)]
    agent: ResumeOptions,
}

#[derive(Debug, clap::Args)]
pub struct ResumeOptions {
    /// The running agent's state folder
    #[arg(long, env = "GPUWARD_STATE_DIR", value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
}

fn parse_pause(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_sensible = (Duration::from_secs(1)..=LONGEST_PAUSE).contains(&duration);
    is_sensible.then_some(duration).ok_or_else(|| "a pause lasts from 1 second to 7 days".to_owned())
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Pause {
        seconds: u64,
    },
    Resume,
    /// Is answered with addresses, separated by spaces.
    HungGpus,
    /// These two are answered with `true` or `false`.
    IsAccepted,
    IsRepairing,
}

/// What to tell the person, either way.
type Reply = Result<String, String>;

pub async fn pause(options: PauseOptions) -> anyhow::Result<()> {
    ask(&options.agent.state_dir, &Request::Pause { seconds: options.duration.as_secs() }).await
}

pub async fn resume(options: ResumeOptions) -> anyhow::Result<()> {
    ask(&options.state_dir, &Request::Resume).await
}

/// The GPUs that the running agent has found to hang, which takes longer than a glance.
pub(crate) async fn hung_gpus(state_dir: &Path) -> anyhow::Result<Vec<PciAddress>> {
    let answer = exchange(state_dir, &Request::HungGpus).await?;
    Ok(answer.split(' ').filter_map(|address| address.parse().ok()).collect())
}

/// Whether the server took the running agent's last report.
pub(crate) async fn is_accepted(state_dir: &Path) -> anyhow::Result<bool> {
    Ok(exchange(state_dir, &Request::IsAccepted).await?.parse()?)
}

pub(crate) async fn is_repairing(state_dir: &Path) -> anyhow::Result<bool> {
    Ok(exchange(state_dir, &Request::IsRepairing).await?.parse()?)
}

async fn ask(state_dir: &Path, request: &Request) -> anyhow::Result<()> {
    println!("{}", exchange(state_dir, request).await?);
    Ok(())
}

async fn exchange(state_dir: &Path, request: &Request) -> anyhow::Result<String> {
    let connecting = async { UnixStream::connect(&SocketPath::new(state_dir)?.path).await };
    let mut stream = connecting.await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("only root or the agent's own user may do this"),
        _ => anyhow!("no agent is running with the state folder {}: {error}", state_dir.display()),
    })?;
    write_line(&mut stream, request).await?;
    let reply: Reply = read_line(&mut stream, REPLY_PATIENCE).await.context("the agent did not answer")?;
    reply.map_err(anyhow::Error::msg)
}

/// A socket's path is limited to 107 bytes and a state folder's is not, so the folder is named by its
/// descriptor.
struct SocketPath {
    path: PathBuf,
    _folder: File,
}

impl SocketPath {
    fn new(state_dir: &Path) -> io::Result<Self> {
        let folder = File::open(state_dir)?;
        Ok(Self { path: format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into(), _folder: folder })
    }
}

pub(super) struct Listener {
    socket: UnixListener,
    place: SocketPath,
}

impl Listener {
    /// The caller holds the folder's lock, so a socket that is there already is a dead agent's.
    pub fn bind(state_dir: &Path) -> io::Result<Self> {
        let place = SocketPath::new(state_dir)?;
        let _ = fs::remove_file(&place.path);
        let socket = UnixListener::bind(&place.path)?;
        fs::set_permissions(&place.path, Permissions::from_mode(0o600))?;
        Ok(Self { socket, place })
    }

    pub async fn serve(&self, supervisor: &Supervisor) -> Infallible {
        loop {
            let answering = async { answer(self.socket.accept().await?.0, supervisor).await };
            if let Err(error) = answering.await {
                tracing::debug!("a local request failed: {error}");
                sleep(REQUEST_PATIENCE / 10).await;
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.place.path);
    }
}

async fn answer(mut stream: UnixStream, supervisor: &Supervisor) -> io::Result<()> {
    let caller = stream.peer_cred()?.uid();
    let request = read_line(&mut stream, REQUEST_PATIENCE).await;
    let reply: Reply = match request {
        _ if caller != 0 && caller != geteuid().as_raw() => {
            Err("only root or the agent's own user may do this".to_owned())
        }
        Ok(Request::Pause { seconds }) => {
            let duration = Duration::from_secs(seconds).min(LONGEST_PAUSE);
            let length = humantime::format_duration(duration);
            match supervisor.pause(duration).await {
                Ok(()) => Ok(format!("The agent has let go of the driver for {length}.")),
                Err(cause) => Err(format!("the agent is paused, but {cause}")),
            }
        }
        Ok(Request::Resume) if supervisor.resume() => Ok("The agent is watching the GPUs again.".to_owned()),
        Ok(Request::Resume) => Ok("The agent was not paused.".to_owned()),
        Ok(Request::HungGpus) => {
            Ok(supervisor.hung_gpus().iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
        }
        Ok(Request::IsAccepted) => Ok(supervisor.is_accepted().to_string()),
        Ok(Request::IsRepairing) => Ok(supervisor.is_repairing().to_string()),
        Err(error) => Err(format!("the agent does not understand this request: {error}")),
    };
    write_line(&mut stream, &reply).await
}

async fn write_line(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await
}

async fn read_line<T: DeserializeOwned>(stream: &mut UnixStream, patience: Duration) -> io::Result<T> {
    let mut line = String::new();
    timeout(patience, BufReader::new(stream.take(LINE_BYTES)).read_line(&mut line)).await??;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An upgrade's installer speaks to the older agent that it replaces.
    #[test]
    fn the_words_of_the_socket_do_not_change() {
        use Request::{HungGpus, IsAccepted, IsRepairing, Pause, Resume};
        let requests = [Pause { seconds: 9 }, Resume, HungGpus, IsAccepted, IsRepairing];
        assert_eq!(
            serde_json::to_string(&requests).unwrap(),
            r#"[{"pause":{"seconds":9}},"resume","hung_gpus","is_accepted","is_repairing"]"#
        );
        let replies: [Reply; 2] = [Ok("true".to_owned()), Err("no".to_owned())];
        assert_eq!(serde_json::to_string(&replies).unwrap(), r#"[{"Ok":"true"},{"Err":"no"}]"#);
    }
}
