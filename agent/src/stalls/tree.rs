//! A process and its descendants, and what each has to do with CUDA.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuward_diagnosis::job::JobProcess;

use super::stat::Stat;
use crate::procfs::numbered;

const DEPARTED_KEPT: usize = 256;
const LONGEST_UNSEEN: Duration = Duration::from_secs(5);

pub struct Tree {
    proc_root: PathBuf,
    /// A member stays one when its parent dies.
    members: BTreeMap<u32, Member>,
    /// The last members to end that had started CUDA.
    departed: VecDeque<JobProcess>,
    /// Every process of the last listing, so that each stranger is read only once.
    listed: HashSet<u32>,
    /// The newest process or thread on the host at that listing. While it stands, there is nothing to find.
    newest: Option<String>,
}

struct Member {
    process: JobProcess,
    found: Instant,
    next_look: Instant,
}

impl Tree {
    pub fn new(proc_root: &Path, pid: u32) -> Option<Self> {
        let stat = Stat::read(&proc_root.join(pid.to_string()))?;
        Some(Self {
            proc_root: proc_root.to_owned(),
            members: BTreeMap::from([(pid, Member::new(pid, stat.parent, Instant::now()))]),
            departed: VecDeque::new(),
            listed: HashSet::from([pid]),
            newest: None,
        })
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members.keys().copied()
    }

    pub fn processes(&self) -> Vec<JobProcess> {
        self.members.values().map(|member| &member.process).chain(&self.departed).cloned().collect()
    }

    /// Says whether there may be new threads.
    pub fn update(&mut self, now: Instant) -> bool {
        let load = fs::read_to_string(self.proc_root.join("loadavg")).ok();
        let newest = load.and_then(|load| Some(load.split_ascii_whitespace().nth(4)?.to_owned()));
        let has_changed = newest.is_none() || newest != self.newest;
        if has_changed || self.members.values().any(|member| member.next_look <= now) {
            self.newest = newest;
            self.adopt(now);
            self.look(now);
            return true;
        }
        false
    }

    fn adopt(&mut self, now: Instant) {
        let listing: HashSet<u32> = numbered(&self.proc_root).collect();
        let parent_of = |&pid: &u32| Some((pid, Stat::read(&self.proc_root.join(pid.to_string()))?.parent));
        let mut newcomers: Vec<_> = listing.difference(&self.listed).filter_map(parent_of).collect();
        while let Some(at) = newcomers.iter().position(|(_, parent)| self.members.contains_key(parent)) {
            let (pid, parent) = newcomers.swap_remove(at);
            self.members.insert(pid, Member::new(pid, parent, now));
            // What the parent had done by the time of the fork is what matters.
            self.members.entry(parent).and_modify(|parent| parent.next_look = now);
        }
        self.listed = listing;
    }

    fn look(&mut self, now: Instant) {
        self.members.retain(|pid, member| {
            let is_there = self.listed.contains(pid)
                && (member.next_look > now || member.look(&self.proc_root.join(pid.to_string()), now));
            if !is_there && member.process.holds_uvm {
                self.departed.truncate(DEPARTED_KEPT - 1);
                self.departed.push_front(member.process.clone());
            }
            is_there
        });
    }
}

impl Member {
    fn new(pid: u32, parent: u32, now: Instant) -> Self {
        Self { process: JobProcess { pid, parent, ..JobProcess::default() }, found: now, next_look: now }
    }

    /// Says whether it is still there. The young are looked at most often, since they change most.
    fn look(&mut self, folder: &Path, now: Instant) -> bool {
        let Some(stat) = Stat::read(folder) else { return false };
        if stat.state == 'Z' && numbered(&folder.join("task")).nth(1).is_none() {
            return false;
        }
        self.next_look = now + (now.duration_since(self.found) / 4).min(LONGEST_UNSEEN);
        let process = &mut self.process;
        let has_executed = process.forked_without_exec && !stat.forked_without_exec;
        if has_executed || !process.maps_libcuda {
            process.holds_uvm = holds_uvm(folder);
            // Reading a large map holds up the process's own allocations, so it is done only for a reason.
            process.maps_libcuda = process.holds_uvm && maps_libcuda(folder);
        }
        (process.name, process.forked_without_exec) = (Some(stat.name), stat.forked_without_exec);
        true
    }
}

fn holds_uvm(folder: &Path) -> bool {
    let descriptors = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|file| file.ends_with("nvidia-uvm"))
}

fn maps_libcuda(folder: &Path) -> bool {
    let Ok(maps) = File::open(folder.join("maps")) else { return false };
    let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    lines.any(|line| String::from_utf8_lossy(&line).contains("/libcuda.so"))
}
