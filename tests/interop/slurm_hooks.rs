//! deploy/slurm under a real slurmd, with the real agent and the stand-in NVIDIA libraries.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpuward_standin::{Host, Scenario};
use tempfile::TempDir;

use crate::container::REPOSITORY;
use crate::slurm_cluster::SlurmCluster;
use crate::support::{command, eventually};

const ONE_GPU: &[&str] = &["--gres=gpu:1"];

/// Slurm gives a script no variable of ours, so each is behind one that sets them, and counts its runs.
fn install_hooks(folder: &Path, host: &Host) -> String {
    let slurm = std::env::var("SLURM_FOLDER").expect("run these tests with ./x interop");
    let mut variables = host.environment();
    variables.extend([
        ("GPUWARD_AGENT", command("gpuward-agent").get_program().into()),
        ("GPUWARD_STATE_DIR", folder.join("state").into()),
        ("GPUWARD_EPILOG_TIMEOUT", "50s".into()),
        ("GPUWARD_SLURM_BIN", format!("{slurm}/bin").into()),
        ("SLURM_CONF", folder.join("slurm.conf").into()),
    ]);
    let exports: String =
        variables.iter().map(|(name, value)| format!("export {name}='{}'\n", value.display())).collect();
    for hook in ["gpuward-epilog", "gpuward-health-check"] {
        let script = format!(
            "#!/bin/sh\n{exports}{REPOSITORY}/deploy/slurm/{hook}\nstatus=$?\necho >>\"$0.runs\"\nexit $status\n"
        );
        fs::write(folder.join(hook), script).unwrap();
        fs::set_permissions(folder.join(hook), fs::Permissions::from_mode(0o755)).unwrap();
    }
    include_str!("../../deploy/slurm/gpuward.conf").replace("/etc/slurm", folder.to_str().unwrap())
}

/// A node with two GPUs, under the shipped settings as `edit` leaves them.
async fn start(edit: impl FnOnce(String) -> String) -> (SlurmCluster, Host) {
    let folder = TempDir::new().unwrap();
    let host = Host::install(&folder.path().join("host"), Scenario::healthy(2)).unwrap();
    let settings = edit(install_hooks(folder.path(), &host)) + "SelectType=select/cons_tres";
    (SlurmCluster::start_in(folder, &settings, 2).await, host)
}

fn pend_a_remap(host: &mut Host, gpu: usize, is_pending: bool) {
    host.change(|scenario| _ = scenario.gpus[gpu].fields.insert(144, is_pending.into())).unwrap();
}

async fn until_checked_twice(slurm: &SlurmCluster) {
    let runs = || fs::read(slurm.path("gpuward-health-check.runs")).map_or(0, |lines| lines.len());
    let before = runs();
    eventually("the health check runs twice", async || (runs() >= before + 2).then_some(())).await;
}

#[tokio::test]
async fn a_fault_in_a_jobs_gpu_drains_the_node_after_that_job_and_before_the_next() {
    let without_health_check = |settings: String| settings.replace("\nHealthCheck", "\n#HealthCheck");
    let (slurm, mut host) = start(without_health_check).await;
    // Slurm gives out GPU 0 first.
    pend_a_remap(&mut host, 1, true);
    slurm.let_end("unhurt");
    slurm.submit_with("unhurt", ONE_GPU);
    eventually("the job ends", async || slurm.has_ended("unhurt").then_some(())).await;
    slurm.until_state("idle").await;

    slurm.submit_with("hurt", ONE_GPU);
    eventually("the job begins", async || slurm.path("hurt.began").exists().then_some(())).await;
    pend_a_remap(&mut host, 0, true);
    slurm.let_end("hurt");
    slurm.until_state("idle+drain").await;
    assert_eq!(slurm.show("Reason"), "Epilog error");

    slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=UNDRAIN"]);
    let spared = slurm.submit_with("spared", ONE_GPU);
    slurm.until_state("idle+drain").await;
    assert!(slurm.show("Reason").starts_with("Prolog error"), "{}", slurm.show("Reason"));
    let state = || slurm.run("squeue", &["--noheader", "--format=%T", "--jobs", &spared]);
    eventually("the job is queued again", async || (state() == "PENDING").then_some(())).await;
    assert!(!slurm.path("spared.began").exists());
}

#[tokio::test]
async fn the_health_check_drains_an_idle_node_and_leaves_another_drain_alone() {
    let (slurm, mut host) = start(|settings| settings.replace("Interval=300", "Interval=1")).await;
    until_checked_twice(&slurm).await;
    assert_eq!(slurm.show("StateComplete"), "idle");

    slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=DRAIN", "Reason=new fan on Tuesday"]);
    pend_a_remap(&mut host, 1, true);
    until_checked_twice(&slurm).await;
    assert_eq!(slurm.show("Reason"), "new fan on Tuesday");

    slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=UNDRAIN"]);
    slurm.until_state("idle+drain").await;
    assert_eq!(slurm.show("Reason"), "GPU health check: GPU 0000:1b:00 has a row remap pending.");
    pend_a_remap(&mut host, 1, false);
    until_checked_twice(&slurm).await;
    assert_eq!(slurm.show("StateComplete"), "idle+drain");
}
