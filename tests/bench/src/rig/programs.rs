//! The programs under test, as child processes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};

use super::eventually;

/// The folder that holds `gpuward` and `gpuward-agent`.
pub struct Programs(PathBuf);

impl Programs {
    pub fn beside_this_one() -> Result<Self> {
        Self::within(std::env::current_exe()?.with_file_name(""))
    }

    /// Also readies this process for TLS and for a connection from each of thousands of hosts.
    pub fn within(folder: PathBuf) -> Result<Self> {
        ensure!(folder.join("gpuward").exists(), "{} holds no gpuward: use ./x", folder.display());
        // It fails only where a provider is installed already.
        #[allow(deprecated, reason = "it is the provider that the programs use")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The caller's own settings could name a real database or server, and are left out.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.path(name));
        let kept = ["PATH", "GPUWARD_POSTGRES_BIN"];
        command.env_clear().envs(kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }
}

/// A temporary folder that PostgreSQL's unprivileged user can pass through.
pub fn scratch() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("gpuward-bench-").tempdir()?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
    Ok(folder)
}

/// A child in a process group of its own. Dropping it ends that group.
pub struct Child {
    process: std::process::Child,
    log: NamedTempFile,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = || fs::File::options().append(true).open(log.path());
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?).process_group(0);
        let process = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { process, log })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a line with `words`, and gives the rest of it.
    pub async fn says(&mut self, words: &str) -> Result<String> {
        let what = format!("a program says {words:?}");
        let said = eventually(&what, Duration::from_secs(180), async || {
            let has_ended = !self.is_running();
            let output = self.output();
            let rest = output.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            let rest = rest.map(|(line, _)| line.to_owned());
            Ok((rest.is_some() || has_ended).then_some(rest))
        });
        said.await?.with_context(|| format!("a program ended without saying {words:?}:\n{}", self.output()))
    }

    /// As `kill -9` does: this process only, with no chance to tidy up.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Until the child has been waited for, its id cannot belong to anyone else.
        if self.is_running() {
            let _ = killpg(Pid::from_raw(self.pid().cast_signed()), Signal::SIGTERM);
            let _ = self.process.wait();
        }
    }
}
