//! What a process and its descendants use, read from /proc.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// /proc counts CPU time in these, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// Since each process started, with that of the children that it has waited for.
    pub cpu: Duration,
    /// The proportional set size in bytes, which counts a shared page once however many processes map it.
    pub memory: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let (_, fields) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
        let ticks = fields.split(' ').skip(11).take(4).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
        let maps = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let kib = maps.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB"));
        Ok(Self { cpu: TICK * ticks, memory: kib.context("the process has ended")?.parse::<u64>()? << 10 })
    }

    pub fn of_tree(pid: u32) -> Result<Self> {
        Self::of_branch(pid, &parentage())
    }

    fn of_branch(pid: u32, parentage: &[(u32, u32)]) -> Result<Self> {
        let children = parentage.iter().filter(|&&(parent, _)| parent == pid);
        // A child that ends meanwhile is counted in its parent next time.
        let children = children.filter_map(|&(_, child)| Self::of_branch(child, parentage).ok());
        Ok(children.fold(Self::of(pid)?, |sum, child| Self {
            cpu: sum.cpu + child.cpu,
            memory: sum.memory + child.memory,
        }))
    }

    pub fn mib(self) -> f64 {
        self.memory as f64 / f64::from(1 << 20)
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    parentage().into_iter().filter(|&(parent, _)| parent == pid).map(|(_, child)| child).collect()
}

/// Every process, as its parent's id and its own.
fn parentage() -> Vec<(u32, u32)> {
    let parent_of = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((parent_of(pid)?, pid))).collect()
}
