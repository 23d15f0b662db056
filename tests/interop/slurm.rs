//! Repairs under a real Slurm.

use std::fs;

use gpuward::Clock;
use gpuward_protocol::api::{SchedulerNode, StepKind};
use serde_json::json;

use crate::slurm_cluster::SlurmCluster;
use crate::support::{Installation, Patient, ScriptedHost, eventually};

async fn serve(slurm: &SlurmCluster, more: &[&str]) -> (Installation, Patient) {
    let flags = slurm.flags();
    let site = Installation::start(&[&flags.each_ref().map(String::as_str), more].concat()).await;
    let host = ScriptedHost::calling(&site.api, &Clock::default(), "gpu-1.example.org");
    let mut patient = Patient::admit(&site.api, host).await;
    assert_eq!(patient.until_node("the host is bound", |_| true).await.cluster, "lab");
    (site, patient)
}

#[tokio::test]
async fn a_running_job_finishes_before_the_reset_and_the_next_starts_after_it() {
    let mut slurm = SlurmCluster::start().await;
    let running = slurm.submit("running");
    slurm.until_state("allocated").await;
    slurm.submit("queued");
    slurm.let_end("queued");
    let (_site, mut patient) = serve(&slurm, &[]).await;

    let repair = patient.start_reset().await;
    let node = patient.until_node("the node is drained", |node| node.closed).await;
    assert_eq!((node.state.as_str(), node.held_by_gpuward), ("allocated+drain", true));
    assert_eq!(
        node.jobs.iter().map(|job| (&job.id, &job.owner)).collect::<Vec<_>>(),
        [(&running, &slurm.user)]
    );
    assert!(slurm.show("Reason").starts_with("gpuward: "));
    patient.until_read_again().await;
    patient.until_step(&repair, StepKind::WaitForJobs).await;
    assert_eq!(patient.treatments, []);

    slurm.let_end("running");
    patient.until_step(&repair, StepKind::Act).await;
    assert!(slurm.has_ended("running"));
    patient.until_step(&repair, StepKind::Verify).await;
    assert_eq!((patient.treatments.len(), slurm.has_ended("queued")), (1, false));
    assert_eq!(slurm.show("StateComplete"), "idle+drain");
    patient.until_repaired(&repair).await;
    patient.until_node("the node is resumed", |node| !node.held_by_gpuward).await;
    // Slurm would otherwise take up to a minute to look at its queue.
    slurm.let_end("later");
    slurm.submit("later");
    eventually("the queued jobs run", async || slurm.has_ended("later").then_some(())).await;
    assert!(slurm.has_ended("queued"));
    slurm.until_state("idle").await;

    slurm.stop_controller();
    let repair = patient.start_reset().await;
    assert!(!patient.until_node("the controller is missed", |node| node.stale).await.closed);
    patient.until_step(&repair, StepKind::Hold).await;
}

#[tokio::test]
async fn an_administrators_drain_survives_whether_it_came_before_ours_or_over_it() {
    let slurm = SlurmCluster::start().await;
    let drain = |reason| slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=DRAIN", reason]);
    drain("Reason=new fan on Tuesday");
    let (_site, mut patient) = serve(&slurm, &[]).await;
    let repair = patient.start_reset().await;
    patient.until_repaired(&repair).await;
    let [hold] = patient.node().await.unwrap().outside_holds.try_into().unwrap();
    assert_eq!((hold.owner.as_ref(), hold.reason.as_str()), (Some(&slurm.user), "new fan on Tuesday"));
    assert!(hold.since.is_some());
    assert_eq!([slurm.show("StateComplete"), slurm.show("Reason")], ["idle+drain", "new fan on Tuesday"]);

    slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=UNDRAIN"]);
    let repair = patient.start_reset().await;
    patient.until_step(&repair, StepKind::Verify).await;
    assert!(slurm.show("Reason").starts_with("gpuward: "));
    drain("Reason=and a new cable");
    patient.until_repaired(&repair).await;
    let node = patient.until_read_again().await;
    assert_eq!((node.held_by_gpuward, node.outside_holds[0].reason.as_str()), (false, "and a new cable"));
    assert_eq!([slurm.show("StateComplete"), slurm.show("Reason")], ["idle+drain", "and a new cable"]);
}

#[tokio::test]
async fn slurm_reboots_the_node_once_and_it_stays_closed_until_it_is_verified() {
    let mut slurm = SlurmCluster::start().await;
    let (site, mut patient) = serve(&slurm, &["--slurm-reboot"]).await;

    // Slurm holds a reboot back while the node does not answer, which leaves time to cancel it.
    slurm.stop_slurmd();
    slurm.run("scontrol", &["update", "NodeName=gpu-1", "State=NoResp"]);
    let repair = patient.start(json!({"repair": "reboot"})).await;
    let is_queued = |node: &SchedulerNode| node.state.contains("reboot_requested");
    patient.until_node("the reboot is requested", is_queued).await;
    site.api.post("/api/v1/automation/stop", json!({})).await.ok();
    patient.until_node("the global stop withdraws it", |node| !is_queued(node)).await;
    assert!(patient.until_step(&repair, StepKind::Act).await.contains("global stop"));
    site.api.delete("/api/v1/automation/stop").await.ok();
    patient.until_node("the reboot is requested again", is_queued).await;
    site.api.post(&format!("/api/v1/repairs/{}/cancel", repair.id), json!({})).await.ok();
    slurm.until_state("idle+drain+not_responding").await;
    patient.discharge().await;
    slurm.start_slurmd(&[]);
    slurm.until_state("idle").await;

    let repair = patient.start(json!({"repair": "reboot"})).await;
    patient.until_node("the reboot is issued", |node| node.state.contains("reboot_issued")).await;
    slurm.reboot().await;
    patient.until_node("the node is back", |node| node.state == "down+drain" && node.held_by_gpuward).await;
    patient.host.reboot();
    patient.until_step(&repair, StepKind::Verify).await;
    assert_eq!(slurm.show("StateComplete"), "down+drain");
    patient.until_repaired(&repair).await;
    slurm.until_state("idle").await;
    assert_eq!(fs::read_to_string(slurm.path("reboots")).unwrap(), "rebooted\n");
    assert_eq!(patient.treatments, []);
}

#[tokio::test]
async fn a_node_that_the_agents_reboot_left_down_is_resumed() {
    let mut slurm = SlurmCluster::start().await;
    let (_site, mut patient) = serve(&slurm, &[]).await;
    let repair = patient.start(json!({"repair": "reboot"})).await;
    patient.until_step(&repair, StepKind::Verify).await;
    slurm.reboot().await;
    slurm.until_state("down+drain").await;
    patient.until_repaired(&repair).await;
    slurm.until_state("idle").await;
    assert_eq!((patient.treatments.len(), slurm.path("reboots").exists()), (1, false));
}
