//! Who a process is: its short name, its user, and the container, job or pod that it is part of.
//!
//! Command lines and environments hold secrets, and are not read here. The [survey](crate::survey) keeps a few
//! named NVIDIA variables of a GPU container, and nothing else of either leaves the host.

pub(crate) mod cgroup;
mod pods;
mod stat;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpuward_protocol::agent::{Process, Workload};
use nix::unistd::{Uid, User};

pub(crate) use self::stat::Stat;

/// How long the first lookup of a user waits for the name. Until it comes, the user is a number.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
/// How long a pod's name, or the lack of one, is believed.
const POD_MEMORY: Duration = Duration::from_secs(60);
/// The parent of the kernel's threads.
const KTHREADD: u32 = 2;

/// Looks processes up under a /proc root.
#[derive(Debug, Clone)]
pub struct Procfs {
    root: PathBuf,
    user_names: HashMap<u32, Arc<OnceLock<String>>>,
    /// By the pod's UID and the container's id, which unlike a pid are never used again.
    pod_names: HashMap<(String, Option<String>), (Instant, pods::Names)>,
}

impl Procfs {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), user_names: HashMap::new(), pod_names: HashMap::new() }
    }

    /// Who a process is. What is hidden, or has gone with it, is null.
    ///
    /// This reads four small files that the kernel serves without waiting for the process.
    pub fn process(&mut self, pid: u32) -> Process {
        let workload = self.workload(pid);
        Process {
            pid,
            start_ticks: self.stat(pid).map(|stat| stat.start_ticks),
            name: self.name(pid),
            user: self.user(pid),
            memory_mib: None,
            gpu_instance: None,
            workload,
        }
    }

    /// The kernel's short name for a process, unless it has gone or is hidden.
    pub fn name(&self, pid: u32) -> Option<String> {
        let comm = self.read(pid, "comm")?;
        Some(comm.strip_suffix('\n').unwrap_or(&comm).to_owned()).filter(|name| !name.is_empty())
    }

    /// The name of the user who started a process, or the numeric id where it has none.
    pub fn user(&mut self, pid: u32) -> Option<String> {
        let uid = *self.status_numbers(pid, "Uid:").first()?;
        Some(self.user_name(uid))
    }

    /// A user's name, or the numeric id where it has none.
    pub fn user_name(&mut self, uid: u32) -> String {
        let name = self.user_names.entry(uid).or_insert_with(|| look_up(uid));
        name.get().cloned().unwrap_or_else(|| uid.to_string())
    }

    fn workload(&mut self, pid: u32) -> Workload {
        let place = cgroup::place(&self.read(pid, "cgroup").unwrap_or_default());
        let container = place.container.as_deref();
        let names = place.pod_uid.as_deref().map(|uid| self.pod_names(uid, container)).unwrap_or_default();
        Workload {
            container: container.map(cgroup::short_id),
            container_name: names.container,
            slurm_job: place.slurm_job,
            pod: names.pod.or(place.pod_uid),
        }
    }

    fn pod_names(&mut self, uid: &str, container: Option<&str>) -> pods::Names {
        self.pod_names.retain(|_, (found_at, _)| found_at.elapsed() < POD_MEMORY);
        let find = || {
            // The first process's root is the host's, even where the agent is in a container.
            let own_root = (self.root == Path::new("/proc")).then(|| PathBuf::from("/"));
            let mut roots = own_root.into_iter().chain([self.root.join("1/root")]);
            let names = roots.find_map(|root| pods::names(&root.join("var/log"), uid, container));
            (Instant::now(), names.unwrap_or_default())
        };
        self.pod_names.entry((uid.to_owned(), container.map(str::to_owned))).or_insert_with(find).1.clone()
    }

    /// Gives `None` for a process that has ended.
    pub(crate) fn stat(&self, pid: u32) -> Option<Stat> {
        Stat::parse(pid, &self.read(pid, "stat")?)
    }

    /// Every process that has not ended, in no order. The kernel's threads may be left out, except the first.
    pub(crate) fn stats(&self) -> impl Iterator<Item = Stat> {
        let skipped = self.started_by_the_kernel();
        numbered(&self.root).filter(move |pid| !skipped.contains(pid)).filter_map(|pid| self.stat(pid))
    }

    /// On a large host these are most processes, in their thousands, and one read names them all.
    fn started_by_the_kernel(&self) -> HashSet<u32> {
        // In a container the same pid is an ordinary process's.
        let parent = self.stat(KTHREADD).filter(|parent| parent.is_kernel_thread);
        let children = parent.and_then(|_| self.read(KTHREADD, &format!("task/{KTHREADD}/children")));
        children.unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// The pid that a process knows itself by.
    pub(crate) fn own_pid(&self, pid: u32) -> u32 {
        self.status_numbers(pid, "NSpid:").last().copied().unwrap_or(pid)
    }

    /// The numbers on one line of a process's status.
    pub(crate) fn status_numbers(&self, pid: u32, label: &str) -> Vec<u32> {
        let status = self.read(pid, "status").unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
        line.split_whitespace().map_while(|number| number.parse().ok()).collect()
    }

    /// A process chooses its own name, which need not be UTF-8.
    pub(crate) fn read(&self, pid: u32, file: &str) -> Option<String> {
        let bytes = fs::read(self.path(pid, file)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(crate) fn path(&self, pid: impl ToString, file: &str) -> PathBuf {
        self.root.join(pid.to_string()).join(file)
    }
}

/// The entries of a folder that are numbers: the processes of /proc, or the threads of one.
pub(crate) fn numbered(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Names can come from a directory server. The lookup has its own thread, so that a server that is down
/// does not look like a GPU that hangs.
fn look_up(uid: u32) -> Arc<OnceLock<String>> {
    let name = Arc::new(OnceLock::new());
    let (running, finished) = mpsc::channel::<()>();
    let found = Arc::clone(&name);
    let _ = thread::Builder::new().name("user-name".to_owned()).spawn(move || {
        if let Ok(Some(user)) = User::from_uid(Uid::from_raw(uid)) {
            found.get_or_init(|| user.name);
        }
        drop(running);
    });
    let _ = finished.recv_timeout(LOOKUP_PATIENCE);
    name
}
