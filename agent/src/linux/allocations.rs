//! Finds the GPUs that a scheduler has given to a job, which may not have opened them yet.
//!
//! Slurm and Kubernetes both name them in the job's environment. Nothing else of it is kept.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::procfs::numbered;

const SCHEDULER_CGROUPS: [&str; 3] = ["slurm", "/job_", "kubepods"];
/// Unlike `CUDA_VISIBLE_DEVICES`, these count the whole host's GPUs.
const VARIABLES: [&str; 3] = ["SLURM_JOB_GPUS=", "SLURM_STEP_GPUS=", "NVIDIA_VISIBLE_DEVICES="];

pub(super) fn find(proc_root: &Path) -> BTreeSet<String> {
    let jobs =
        numbered(proc_root).map(|pid| proc_root.join(pid.to_string())).filter(|folder| is_scheduled(folder));
    jobs.filter_map(|folder| fs::read(folder.join("environ")).ok()).flat_map(|all| named_in(&all)).collect()
}

fn is_scheduled(process: &Path) -> bool {
    let cgroups = fs::read_to_string(process.join("cgroup")).unwrap_or_default();
    SCHEDULER_CGROUPS.iter().any(|mark| cgroups.contains(mark))
}

/// `all` is left out: it is the default of CUDA images, and of monitors that hold nothing.
fn named_in(environment: &[u8]) -> Vec<String> {
    let variables = environment.split(|&byte| byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
    let lists = variables.filter_map(|entry| VARIABLES.iter().find_map(|name| entry.strip_prefix(name)));
    let ids = lists.flat_map(|list| list.split(','));
    ids.filter(|id| id.parse::<u32>().is_ok() || id.starts_with("GPU-")).map(str::to_owned).collect()
}
