//! Which node a host may act on.

use gpuward_protocol::agent::{ENROL_PATH, Enrolment};
use gpuward_protocol::api::ProblemCode::{Conflict, Invalid, NotFound};
use gpuward_protocol::api::{Binding, HostNotice, NoticeKind, RepairPreview, Scheduler};
use serde_json::json;

use super::{IDLE, Slurm, bound, read_again};
use crate::support::{Answer, JOIN_TOKEN, Patient, Receiver, ScriptedHost, Site, eventually};

async fn bindings(site: &Site) -> Vec<String> {
    let bindings = site.list::<Binding>("/api/v1/bindings").await;
    bindings.iter().map(|binding| format!("{} {}", binding.host, binding.node)).collect()
}

async fn bind(site: &Site, host: &str, node: &str) -> Answer {
    site.put(&format!("/api/v1/hosts/{host}/binding"), json!({"scheduler": "slurm", "node": node})).await
}

#[tokio::test]
async fn a_host_is_bound_by_the_name_it_first_gave_and_by_no_later_one() {
    let slurm =
        Slurm::with_nodes(&["gpu-1", "GPU-2.lab.org", "gpu-3", "gpu-4", "gpu-5.a", "gpu-5.b", "sim-1"]);
    let site = slurm.site(&[]).await;
    let mut first = site.host("gpu-1.lab.org").await;
    let mut stranger = site.host("late").await;
    site.host("gpu-2").await;
    site.host("gpu-5").await;
    let mut labelled = ScriptedHost::new(&site, "rack4-07");
    labelled.inventory.labels = [("slurm-node".into(), "gpu-3".into())].into();
    Patient::admit(&site, labelled).await;
    let mut simulated = ScriptedHost::new(&site, "sim-1");
    let enrolment =
        Enrolment { name: "sim-1".into(), credential: simulated.credential.clone(), simulated: true };
    site.with_token(JOIN_TOKEN).post(ENROL_PATH, enrolment).await.ok();
    simulated.report().await.ok();
    read_again(&site).await;
    let expected = ["gpu-1.lab.org gpu-1", "gpu-2 GPU-2.lab.org", "rack4-07 gpu-3"];
    assert_eq!(bindings(&site).await, expected);

    first.inventory.labels = [("slurm-node".into(), "gpu-4".into())].into();
    first.report().await.ok();
    stranger.inventory.name = "gpu-4".into();
    stranger.report().await.ok();
    site.host("gpu-1").await;
    read_again(&site).await;
    assert_eq!(bindings(&site).await, expected);

    slurm.set("late", IDLE);
    read_again(&site).await;
    assert!(bindings(&site).await.contains(&"gpu-4 late".to_owned()));
    let [scheduler] = site.list::<Scheduler>("/api/v1/schedulers").await.try_into().unwrap();
    assert_eq!((scheduler.cluster.unwrap().as_str(), scheduler.nodes, scheduler.bound_nodes), ("lab", 8, 4));

    bind(&site, "sim-1", "sim-1").await.ok();
    assert!(site.list::<Binding>("/api/v1/bindings?node=sim-1").await[0].simulated);
}

#[tokio::test]
async fn an_administrator_moves_a_binding_and_the_drain_follows() {
    let slurm = Slurm::with_nodes(&["gpu-1", "gpu-2", "gpu-3", "ALL"]);
    let site = slurm.site(&[]).await;
    let mut patient = bound(&site, "gpu-1").await;
    bound(&site, "gpu-2").await;
    bind(&site, "gpu-1", "gpu-2").await.refused(Conflict, "bound to another host");
    bind(&site, "gpu-1", "gpu-[1-3]").await.refused(Invalid, "one node's exact name");
    bind(&site, "nobody", "gpu-3").await.refused(NotFound, "nobody");

    let repair = patient.start_reset().await;
    bind(&site, "gpu-1", "gpu-3").await.refused(Conflict, "Cancel the repair");
    patient.until_node("the node is drained", |node| node.held_by_gpuward).await;
    patient.until_repaired(&repair).await;
    let drain = patient.hold("noisy fan").await;
    patient.until_repaired(&drain).await;
    bind(&site, "gpu-1", "gpu-3").await.ok();
    patient.until_node("the new node is drained", |node| node.node == "gpu-3" && node.held_by_gpuward).await;
    assert!(slurm.get("gpu-1").starts_with("idle|"));

    bind(&site, "gpu-1", "ALL").await.ok();
    let refused = patient.until_node("the name is refused", |node| node.error.is_some()).await;
    assert!(refused.error.unwrap().contains("more than one node"));
    assert!(!slurm.calls("").iter().any(|call| call.contains("ALL")));

    site.delete("/api/v1/hosts/gpu-1/binding").await.ok();
    site.delete("/api/v1/hosts/gpu-2").await.ok();
    read_again(&site).await;
    assert_eq!(patient.node().await, None);
    assert!(slurm.get("gpu-3").starts_with("idle|"));
    assert_eq!(bind(&site, "gpu-1", "gpu-2").await.json::<Binding>().cluster, "lab");
}

#[tokio::test]
async fn a_binding_does_not_carry_over_to_another_cluster() {
    let slurm = Slurm::with_nodes(&["gpu-1"]);
    let site = slurm.site(&[]).await;
    let mut patient = bound(&site, "gpu-1").await;
    slurm.write("name", "other");
    let site = site.restart(chrono::TimeDelta::minutes(1)).await;
    let node = patient.until_node("the change is noticed", |node| node.stale).await;
    assert!(node.error.unwrap().contains("the cluster other, not lab"));
    patient.hold("noisy fan").await;
    read_again(&site).await;
    assert_eq!(slurm.changes(), [""; 0]);
}

#[tokio::test]
async fn no_host_is_taken_to_have_no_scheduler_until_the_cluster_has_been_read() {
    let slurm = Slurm::with_nodes(&["gpu-1"]);
    slurm.write("down", "");
    let site = slurm.site(&[]).await;
    let mut hosts = [site.host("gpu-1").await, site.host("desk").await, site.host("spare").await];
    let obstacle = async |host: &str| {
        let preview = site.get(&format!("/api/v1/hosts/{host}/repairs/preview?repair=reboot")).await;
        preview.json::<RepairPreview>().obstacle
    };
    eventually("Slurm is missed", async || obstacle("gpu-1").await).await;
    let reboot = site.post("/api/v1/hosts/gpu-1/repairs", json!({"repair": "reboot"})).await;
    reboot.refused(Conflict, "whether gpu-1 is a node of slurm");
    site.post("/api/v1/hosts/gpu-1/repairs", json!({"repair": "drain", "reason": "fan"})).await.ok();
    site.delete("/api/v1/hosts/spare/binding").await.ok();
    assert_eq!((obstacle("spare").await, obstacle("desk").await.is_some()), (None, true));

    slurm.remove("down");
    read_again(&site).await;
    for host in &mut hosts {
        host.report().await.ok();
        assert_eq!(obstacle(&host.inventory.name).await, None);
    }
    assert_eq!(bindings(&site).await, ["gpu-1 gpu-1"]);
}

#[tokio::test]
async fn retiring_a_held_host_leaves_its_node_drained() {
    let slurm = Slurm::with_nodes(&["gpu-1"]);
    let site = slurm.site(&[]).await;
    let receiver = Receiver::subscribe_with(&site, json!({"topics": ["attention", "holds"]})).await;
    let mut patient = bound(&site, "gpu-1").await;
    // It is still running when the host is retired, and a cancelled repair usually lifts its hold.
    patient.start(json!({"repair": "reboot", "reason": "for the vendor"})).await;
    patient.until_node("the node is drained", |node| node.held_by_gpuward).await;
    site.delete("/api/v1/hosts/gpu-1").await.ok();
    receiver.first_of::<HostNotice>(NoticeKind::PersonNeeded).await;
    read_again(&site).await;
    assert_eq!((slurm.changes().len(), site.count("deliveries WHERE kind = 'hold.released'").await), (1, 0));
    let successor = bound(&site, "gpu-1").await.node().await.unwrap();
    assert!(
        successor.closed && successor.outside_holds[0].reason.contains("for the vendor"),
        "{successor:?}"
    );
}
