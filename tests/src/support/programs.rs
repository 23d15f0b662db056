//! The real programs, as child processes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use gpuward_standin::Host;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};

use super::{ADMIN_TOKEN, Api, JOIN_TOKEN, eventually};

/// A child in a process group of its own. It is ended when this is dropped.
pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let log = || fs::File::options().append(true).open(output.path()).unwrap();
        let child = command.stdout(log()).stderr(log()).process_group(0).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())),
            output,
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for a line with `words`, and gives the rest of it.
    pub async fn says(&mut self, words: &str) -> String {
        eventually(&format!("a program says {words:?}"), async || {
            let ended = self.child.try_wait().unwrap();
            let rest = self
                .output()
                .split_once(words)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(rest.is_some() || ended.is_none(), "it ended without saying {words:?}");
            rest
        })
        .await
    }

    pub async fn ends(&mut self) -> ExitStatus {
        eventually("a program ends", async || self.child.try_wait().unwrap()).await
    }

    /// As `kill -9` does: this process only, with no chance to tidy up.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// As Ctrl-C does: the whole process group.
    pub async fn interrupt(&mut self) -> ExitStatus {
        killpg(self.group(), Signal::SIGINT).unwrap();
        self.ends().await
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Until the child has been waited for, its id cannot belong to anyone else.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(self.group(), Signal::SIGTERM);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- output of a program ---\n{}", self.output());
        }
    }
}

/// One of the workspace's programs, with none of the developer's own settings.
pub fn command(name: &str) -> Command {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing: run these tests with ./x test", path.display());
    let mut command = Command::new(path);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// `gpuward serve`, with a folder for everything that a test runs against it.
pub struct Installation {
    pub server: Program,
    /// As an administrator.
    pub api: Api,
    pub folder: TempDir,
}

impl Installation {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_on("127.0.0.1:0", flags).await
    }

    pub async fn start_on(address: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let (server, url) = serve(folder.path(), address, flags).await;
        Self { server, api: Api::anonymous(&url).with_token(ADMIN_TOKEN), folder }
    }

    /// Starts the server again, on the same port.
    pub async fn start_again(&mut self, flags: &[&str]) {
        let address = self.api.url.split_once("://").unwrap().1;
        self.server = serve(self.folder.path(), address, flags).await.0;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The PostgreSQL that the server started.
    pub fn postmaster(&self) -> Option<Pid> {
        let file = fs::read_to_string(self.path("server/postgres/data/postmaster.pid")).ok()?;
        Some(Pid::from_raw(file.lines().next()?.parse().ok()?))
    }

    /// The agent of a stand-in host called `node-1`, with repairs off.
    pub fn agent(&self, host: &Host) -> Command {
        self.agent_calling(&self.api.url, host)
    }

    /// The same, for an agent that reaches the server at another URL.
    pub fn agent_calling(&self, url: &str, host: &Host) -> Command {
        let mut agent = command("gpuward-agent");
        agent.envs(host.environment()).env("GPUWARD_JOIN_TOKEN", JOIN_TOKEN);
        agent.args(["run", "--name", "node-1", "--server", url, "--state-dir"]).arg(self.path("agent"));
        agent
    }

    pub fn simulate(&self, hosts: usize, scenarios: &[impl AsRef<OsStr>]) -> Program {
        let mut simulator = command("gpuward");
        simulator.args(["simulate", "--server", &self.api.url, "--join-token", JOIN_TOKEN]);
        simulator.args(["--hosts", &hosts.to_string(), "--state-dir"]).arg(self.path("simulator"));
        for scenario in scenarios {
            simulator.arg("--scenario").arg(scenario);
        }
        Program::spawn(&mut simulator)
    }
}

async fn serve(folder: &Path, listen: &str, flags: &[&str]) -> (Program, String) {
    let mut server = command("gpuward");
    server.env("GPUWARD_ADMIN_TOKEN", ADMIN_TOKEN).env("GPUWARD_JOIN_TOKEN", JOIN_TOKEN);
    let mut server = Program::spawn(
        server.args(["serve", "--listen", listen, "--data-dir"]).arg(folder.join("server")).args(flags),
    );
    let url = server.says("gpuward is listening on ").await;
    (server, url)
}
