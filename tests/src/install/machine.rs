//! A host to install on: a file tree with stand-ins for NVIDIA's libraries and for systemd.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuward_standin::{Host, Scenario};

use crate::support::{Program, command};

/// Fills a folder for `--agents-dir`. The agent is stripped, since every installation reads all of it.
pub fn agents_dir(folder: &Path) -> PathBuf {
    let agent = folder.join(format!("gpuward-agent-{}", std::env::consts::ARCH));
    let mut strip = Command::new(std::env::var_os("STRIP").unwrap_or_else(|| "strip".into()));
    assert!(
        strip.arg(command("gpuward-agent").get_program()).arg("-o").arg(&agent).status().unwrap().success()
    );
    agent
}

/// Its service is stopped when this is dropped.
pub struct Machine {
    host: Host,
    root: PathBuf,
}

impl Machine {
    pub fn new(root: PathBuf) -> Self {
        let machine = Self { host: Host::install(&root, Scenario::healthy(2)).unwrap(), root };
        for folder in ["run/systemd/system", "stand-ins"] {
            fs::create_dir_all(machine.path(folder)).unwrap();
        }
        let systemctl = concat!(env!("CARGO_MANIFEST_DIR"), "/src/install/systemctl");
        symlink(systemctl, machine.path("stand-ins/systemctl")).unwrap();
        machine
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// Empty for a file that is missing.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.path(path)).unwrap().permissions().mode() & 0o777
    }

    /// A shell writes it, since another test's child could inherit the open file and keep it from running.
    pub fn stand_in(&self, name: &str, body: &str) {
        let mut write = self.shell(r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#);
        assert!(write.arg(self.path("stand-ins").join(name)).arg(body).status().unwrap().success());
    }

    pub async fn succeeds(&self, line: &str, words: &str) {
        self.runs(line, true, words).await;
    }

    pub async fn fails(&self, line: &str, words: &str) {
        self.runs(line, false, words).await;
    }

    async fn runs(&self, line: &str, succeeds: bool, words: &str) {
        let mut shell = Program::spawn(&mut self.shell(line));
        assert_eq!(shell.ends().await.success(), succeeds, "{line}");
        assert!(shell.output().contains(words), "`{line}` did not say {words:?}");
    }

    fn shell(&self, line: &str) -> Command {
        let root = self.root.display();
        let path = format!("{root}/stand-ins:{root}/usr/local/bin:{root}/usr/bin:/usr/bin:/bin");
        let mut shell = Command::new("sh");
        shell.env_clear().envs(self.host.environment()).env("PATH", path).current_dir(&self.root);
        shell.env("GPUWARD_SYSTEMCTL", self.path("stand-ins/systemctl")).args(["-c", line]);
        shell
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.shell("stand-ins/systemctl stop").status();
        if std::thread::panicking() {
            eprintln!("--- the agent's journal ---\n{}", self.read("journal"));
        }
    }
}
