//! How long each thread of a job has waited: for a CPU, or uninterruptibly.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuward_diagnosis::job::Interval;

use super::stat::{Schedstat, Stat};
use crate::procfs::numbered;

/// A file that is kept open is several times cheaper to read. The usual limit is 1,024 for a whole process.
const KEPT_OPEN: usize = 512;
/// A wait that does not end is counted in pieces of this length.
const LONGEST_PIECE: Duration = Duration::from_secs(1);
/// How the functions in which NVIDIA's modules sleep begin.
const DRIVER_FUNCTIONS: [&str; 6] = ["os_", "nv_", "_nv", "nvidia", "rm_", "uvm_"];
/// Uninterruptible by choice: the parent of a vfork, and a frozen cgroup.
const HARMLESS_FUNCTIONS: [&str; 5] =
    ["kernel_clone", "_do_fork", "wait_for_vfork", "__refrigerator", "do_freezer"];

pub struct Threads {
    proc_root: PathBuf,
    threads: HashMap<u32, Thread>,
    has_accounts: bool,
    has_hidden_waits: bool,
}

struct Thread {
    folder: PathBuf,
    file: Option<File>,
    last: Schedstat,
    blocked: Option<Blocked>,
}

#[derive(Clone, Copy)]
struct Blocked {
    since: Instant,
    place: Place,
    /// One sighting may be of a wait of a microsecond.
    seen_again: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Driver,
    Elsewhere,
    Hidden,
}

impl Threads {
    pub fn new(proc_root: &Path) -> Self {
        let proc_root = proc_root.to_owned();
        Self { proc_root, threads: HashMap::new(), has_accounts: false, has_hidden_waits: false }
    }

    pub fn has_accounts(&self) -> bool {
        self.has_accounts
    }

    /// Whether the kernel has kept back where a thread waited, as it does for another user's.
    pub fn has_hidden_waits(&self) -> bool {
        self.has_hidden_waits
    }

    /// Begins to follow any new thread of these processes.
    pub fn list(&mut self, pids: impl Iterator<Item = u32>) {
        for pid in pids {
            let tasks = self.proc_root.join(format!("{pid}/task"));
            for id in numbered(&tasks) {
                if !self.threads.contains_key(&id)
                    && let Some(thread) =
                        Thread::open(tasks.join(id.to_string()), self.threads.len() < KEPT_OPEN)
                {
                    self.has_accounts |= thread.last.turns > 0;
                    self.threads.insert(id, thread);
                }
            }
        }
    }

    /// The worst that any one thread has met since the last reading.
    pub fn read(&mut self, now: Instant) -> Interval {
        let mut worst = Interval::default();
        self.threads.retain(|_, thread| {
            let Some(account) = thread.account() else { return false };
            let last = std::mem::replace(&mut thread.last, account);
            let waited = account.waited.saturating_sub(last.waited);
            if waited > worst.waited {
                (worst.waited, worst.ran) = (waited, account.ran.saturating_sub(last.ran));
            }
            if let Some((place, time)) = thread.follow_block(account != last, now) {
                let longest = if place == Place::Driver { &mut worst.in_driver } else { &mut worst.in_io };
                *longest = time.saturating_sub(waited).max(*longest);
                self.has_hidden_waits |= place == Place::Hidden;
            }
            self.has_accounts |= account.turns > 0;
            true
        });
        worst
    }
}

impl Thread {
    fn open(folder: PathBuf, keep: bool) -> Option<Self> {
        let file = File::open(folder.join("schedstat")).ok()?;
        let (last, blocked) = (Schedstat::read(&file)?, Blocked::look(&folder, Instant::now()));
        Some(Self { folder, file: keep.then_some(file), last, blocked })
    }

    fn account(&self) -> Option<Schedstat> {
        match &self.file {
            Some(file) => Schedstat::read(file),
            None => Schedstat::read(&File::open(self.folder.join("schedstat")).ok()?),
        }
    }

    /// Gives the uninterruptible wait that has just ended, if any. A thread that has not run cannot have begun
    /// one, so an idle thread costs nothing here.
    fn follow_block(&mut self, has_run: bool, now: Instant) -> Option<(Place, Duration)> {
        if !has_run && now.duration_since(self.blocked?.since) < LONGEST_PIECE {
            self.blocked.as_mut()?.seen_again = true;
            return None;
        }
        let ended = std::mem::replace(&mut self.blocked, Blocked::look(&self.folder, now))?;
        (ended.seen_again || !has_run).then(|| (ended.place, now.duration_since(ended.since)))
    }
}

impl Blocked {
    fn look(folder: &Path, now: Instant) -> Option<Self> {
        Stat::read(folder).filter(|stat| stat.state == 'D')?;
        let function = fs::read_to_string(folder.join("wchan")).unwrap_or_default();
        let is_among = |names: &[&str]| names.iter().any(|name| function.starts_with(name));
        let place = match function.as_str() {
            "" | "0" => Place::Hidden,
            _ if is_among(&HARMLESS_FUNCTIONS) => return None,
            _ if is_among(&DRIVER_FUNCTIONS) => Place::Driver,
            _ => Place::Elsewhere,
        };
        Some(Self { since: now, place, seen_again: false })
    }
}
