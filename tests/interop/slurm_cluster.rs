//! A real slurmctld and slurmd, which listen only on loopback. The one node is `gpu-1`.

use std::fs;
use std::net::{TcpListener, ToSocketAddrs};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::unistd::{User, gethostname, getuid};
use tempfile::TempDir;

use crate::support::{Program, eventually};

pub struct SlurmCluster {
    /// Who runs the jobs and places the drains.
    pub user: String,
    slurmd: Option<Program>,
    slurmctld: Option<Program>,
    programs: PathBuf,
    folder: TempDir,
}

impl SlurmCluster {
    pub async fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), "", 0).await
    }

    /// With more `settings`, and with up to two GPUs to give to jobs.
    pub async fn start_in(folder: TempDir, settings: &str, gpus: usize) -> Self {
        let slurm = std::env::var("SLURM_FOLDER").expect("run these tests with ./x interop");
        let host = gethostname().unwrap().into_string().unwrap();
        // Slurm can listen on every address, or on those of the machine's name, but on no other.
        let mut addresses = (host.as_str(), 0).to_socket_addrs().unwrap();
        assert!(addresses.all(|address| address.ip().is_loopback()), "{host} must resolve to loopback");
        let address =
            (host.as_str(), 0).to_socket_addrs().unwrap().find(|found| found.is_ipv4()).unwrap().ip();
        let listeners = [(); 2].map(|()| TcpListener::bind((address, 0)).unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());

        let user = User::from_uid(getuid()).unwrap().unwrap().name;
        let mut gres = String::new();
        for number in 0..gpus {
            // Slurm wants a device file, and takes the GPU's number from its name.
            let file = folder.path().join(format!("nvidia{number}"));
            symlink(["/dev/null", "/dev/zero"][number], &file).unwrap();
            gres += &format!("Name=gpu File={}\n", file.display());
        }
        fs::write(folder.path().join("gres.conf"), gres).unwrap();
        let (here, host) = (folder.path().display(), host.split('.').next().unwrap());
        let conf = format!(
            "ClusterName=lab
             SlurmctldHost={host}({address})
             SlurmctldPort={controller}
             SlurmdPort={node}
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
             AuthType=auth/none
             CredType=cred/none
             SlurmUser={user}
             SlurmdUser={user}
             PluginDir={slurm}/plugins
             ProctrackType=proctrack/linuxproc
             TaskPlugin=task/none
             MailProg=/bin/true
             RebootProgram={here}/reboot
             StateSaveLocation={here}/state
             SlurmdSpoolDir={here}/spool
             SlurmctldPidFile={here}/slurmctld.pid
             SlurmdPidFile={here}/slurmd.pid
             GresTypes=gpu
             NodeName=gpu-1 NodeHostname={host} NodeAddr={address} CPUs=1 Gres=gpu:{gpus}
             PartitionName=main Nodes=ALL Default=YES
             PartitionName=spare Nodes=ALL
             {settings}
            "
        );
        fs::write(folder.path().join("slurm.conf"), conf).unwrap();
        let reboot = folder.path().join("reboot");
        fs::write(&reboot, format!("#!/bin/sh\necho rebooted >>{here}/reboots\n")).unwrap();
        fs::set_permissions(&reboot, fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["state", "spool"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }

        let programs = PathBuf::from(slurm).join("bin");
        let mut cluster = Self { user, slurmd: None, slurmctld: None, programs, folder };
        cluster.slurmctld = Some(Program::spawn(cluster.command("slurmctld").arg("-D")));
        cluster.start_slurmd(&[]);
        cluster.until_state("idle").await;
        cluster
    }

    /// What `gpuward serve` needs to use it.
    pub fn flags(&self) -> [String; 3] {
        let conf = format!("--slurm-conf={}", self.path("slurm.conf").display());
        ["--slurm".to_owned(), format!("--slurm-bin={}", self.programs.display()), conf]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("SLURM_CONF", self.path("slurm.conf"));
        command.current_dir(self.folder.path());
        command
    }

    pub fn stop_slurmd(&mut self) {
        self.slurmd = None;
    }

    pub fn start_slurmd(&mut self, flags: &[&str]) {
        let mut slurmd = self.command("slurmd");
        slurmd.args(["-D", "-N", "gpu-1", "-d"]).arg(self.programs.join("slurmstepd")).args(flags);
        self.slurmd = Some(Program::spawn(&mut slurmd));
    }

    /// As far as Slurm can tell.
    pub async fn reboot(&mut self) {
        self.stop_slurmd();
        // Slurm compares boot times in whole seconds.
        tokio::time::sleep(Duration::from_secs(2)).await;
        self.start_slurmd(&["-b"]);
    }

    pub fn stop_controller(&mut self) {
        self.slurmctld = None;
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn submit(&self, name: &str) -> String {
        self.submit_with(name, &[])
    }

    /// Submits a job that makes `NAME.began`, runs until `NAME.may-end` exists, and makes `NAME.ended`. Gives its id.
    pub fn submit_with(&self, name: &str, options: &[&str]) -> String {
        let [may_end, ended, conf] =
            [format!("{name}.may-end"), format!("{name}.ended"), "slurm.conf".into()]
                .map(|file| self.path(&file));
        let (may_end, ended, conf) = (may_end.display(), ended.display(), conf.display());
        // It also ends once a failed test has removed the folder.
        let wait = format!("until [ -e {may_end} ] || [ ! -e {conf} ]; do sleep 0.1; done");
        let script = format!("touch {name}.began; {wait}; touch {ended}");
        self.run("sbatch", &[options, &["--parsable", "--output=/dev/null", "--wrap", &script]].concat())
    }

    pub fn let_end(&self, name: &str) {
        fs::write(self.path(&format!("{name}.may-end")), "").unwrap();
    }

    pub fn has_ended(&self, name: &str) -> bool {
        self.path(&format!("{name}.ended")).exists()
    }

    pub fn show(&self, field: &str) -> String {
        self.run("sinfo", &["--noheader", "--Node", "--partition=main", &format!("--Format={field}:0")])
    }

    pub async fn until_state(&self, state: &str) {
        eventually(&format!("the node is {state}"), async || {
            (self.show("StateComplete") == state).then_some(())
        })
        .await;
    }
}
