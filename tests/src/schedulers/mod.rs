//! The server against stand-ins for Slurm's commands. `./x interop` has the real Slurm, and Kubernetes.

mod bindings;
mod drains;
mod reboots;

use std::fs;
use std::path::PathBuf;

use gpuward::{Clock, Server};
use tempfile::TempDir;

use crate::support::{Patient, ScriptedHost, Site, eventually, serve_options};

const IDLE: &str = "idle|Unknown|Unknown|none";
pub const ALICES_DRAIN: &str = "idle+drain|alice|1700000000|new fan on Tuesday";

pub struct Slurm(TempDir);

impl Slurm {
    pub fn with_nodes(names: &[&str]) -> Self {
        let slurm = Self(TempDir::new().unwrap());
        fs::create_dir(slurm.path("nodes")).unwrap();
        for program in ["scontrol", "sinfo", "squeue"] {
            let standin = concat!(env!("CARGO_MANIFEST_DIR"), "/src/schedulers/slurm-standin");
            std::os::unix::fs::symlink(standin, slurm.path(program)).unwrap();
        }
        for (file, text) in [("name", "lab"), ("jobs", ""), ("calls", "")] {
            slurm.write(file, text);
        }
        names.iter().for_each(|name| slurm.set(name, IDLE));
        slurm
    }

    fn flags(&self) -> Vec<&str> {
        vec!["--slurm", "--slurm-bin", self.0.path().to_str().unwrap()]
    }

    pub async fn site(&self, flags: &[&str]) -> Site {
        Site::start_with(&[&self.flags(), flags].concat()).await
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// The programs may be reading it.
    fn write(&self, file: &str, text: &str) {
        fs::write(self.path("new"), format!("{text}\n")).unwrap();
        fs::rename(self.path("new"), self.path(file)).unwrap();
    }

    fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    pub fn set(&self, node: &str, line: &str) {
        self.write(&format!("nodes/{node}"), line);
    }

    fn get(&self, node: &str) -> String {
        fs::read_to_string(self.path(&format!("nodes/{node}"))).unwrap().trim_end().to_owned()
    }

    fn calls(&self, beginning: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap();
        calls.lines().filter(|call| call.starts_with(beginning)).map(str::to_owned).collect()
    }

    /// Every command that changes something, without its program or any reason.
    fn changes(&self) -> Vec<String> {
        let changes = self.calls("scontrol ").into_iter().filter(|call| call != "scontrol show config");
        changes.map(|call| call["scontrol ".len()..].split(" Reason=").next().unwrap().to_owned()).collect()
    }
}

/// A host that has been bound to the node of its name.
pub async fn bound(site: &Site, name: &str) -> Patient {
    let mut patient = Patient::admit(site, ScriptedHost::new(site, name)).await;
    site.advance(1);
    patient.until_node("the host is bound", |_| true).await;
    patient
}

/// Has the whole cluster read, and waits for the end of that pass.
async fn read_again(site: &Site) {
    site.advance(31);
    let now = site.clock.now() - chrono::TimeDelta::seconds(30);
    let read = || {
        let read = sqlx::query("SELECT FROM schedulers WHERE read_at >= $1 AND leased_to IS NULL");
        read.bind(now).fetch_optional(site.server.pool())
    };
    eventually("the cluster is read again", async || read().await.unwrap()).await;
}

#[tokio::test]
async fn options_that_cannot_work_stop_the_server_with_their_fix() {
    let slurm = Slurm::with_nodes(&[]);
    let data_dir = slurm.path("data");
    let refusal = async |flags: &[&str]| {
        let serve = ["serve", "--listen", "127.0.0.1:0", "--data-dir", data_dir.to_str().unwrap()];
        let options = serve_options([&serve, flags].concat());
        match options {
            Ok(options) => Server::start(&options, Clock::default()).await.err().unwrap().to_string(),
            Err(error) => error.to_string(),
        }
    };
    assert!(refusal(&["--kube-act"]).await.contains("give --kubeconfig or --in-cluster"));
    assert!(refusal(&["--slurm-reboot"]).await.contains("needs --slurm"));
    slurm.remove("squeue");
    assert!(refusal(&slurm.flags()).await.contains("there is no squeue in"));
}
