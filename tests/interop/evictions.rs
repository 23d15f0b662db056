//! Repairs under a real Kubernetes API server, with only the roles in the manual.

use gpuward::Clock;
use gpuward_protocol::api::{SchedulerNode, StepKind};
use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::objects::{GPU, PODS, container};
use crate::support::{Installation, Patient, ScriptedHost, eventually};

const NODE: &str = "/api/v1/nodes/gpu-1";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const OURS: &str = "gpuward/held";

async fn serve(kubeconfig: &str) -> (Installation, Patient) {
    let site = Installation::start(&["--kubeconfig", kubeconfig, "--kube-act"]).await;
    let mut patient =
        Patient::admit(&site.api, ScriptedHost::calling(&site.api, &Clock::default(), "gpu-1")).await;
    patient.until_node("the host is bound", |_| true).await;
    (site, patient)
}

fn stays_because(node: &SchedulerNode, pod: &str, words: &str) -> bool {
    let job = node.jobs.iter().find(|job| job.id == format!("default/{pod}"));
    job.and_then(|job| job.stays_because.as_ref()).is_some_and(|why| why.contains(words))
}

impl ControlPlane {
    pub async fn running_pod(&self, name: &str, controller: Option<&str>, gpus: u64) {
        let owner = |kind| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true});
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": Vec::from_iter(controller.map(owner))},
            "spec": {"nodeName": "gpu-1", "containers": [container("main", json!({GPU: gpus}))]},
        });
        self.api.post(PODS, pod).await.ok();
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.patch(&format!("{PODS}/{name}/status"), json!({"status": status})).await;
    }

    pub async fn terminating(&self) -> Vec<String> {
        let pods: Value = self.api.get(PODS).await.json();
        let pods = pods["items"].as_array().unwrap().iter().map(|pod| &pod["metadata"]);
        let ending = pods.filter(|pod| pod.get("deletionTimestamp").is_some());
        ending.map(|pod| pod["name"].as_str().unwrap().to_owned()).collect()
    }

    /// As its kubelet would.
    pub async fn finish(&self, pod: &str) {
        self.api.delete(&format!("{PODS}/{pod}?gracePeriodSeconds=0")).await.ok();
    }

    /// As the disruption controller would.
    async fn allow_disruptions(&self, allowed: u64) {
        let status = json!({
            "observedGeneration": 1, "disruptionsAllowed": allowed,
            "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 1 + allowed,
        });
        self.patch(&format!("{BUDGETS}/serving/status"), json!({"status": status})).await;
    }

    async fn set_taints(&self, keys: &[&str]) {
        let taints: Value = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        self.patch(NODE, json!({"spec": {"taints": taints}})).await;
    }

    pub async fn taints(&self) -> Vec<String> {
        let node: Value = self.api.get(NODE).await.json();
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        taints.map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn a_reset_respects_a_disruption_budget_and_a_reboot_evicts_the_rest() {
    let cluster = ControlPlane::start().await;
    let kubeconfig = cluster.grant_documented_roles().await;
    cluster.grant_documented_role_to_act().await;
    cluster.node("gpu-1", GPU, 8, 8).await;
    for (name, controller, gpus) in [
        ("serving", Some("ReplicaSet"), 1),
        ("training", Some("Job"), 1),
        ("notebook", None, 1),
        ("exporter", Some("DaemonSet"), 1),
        ("web", Some("ReplicaSet"), 0),
    ] {
        cluster.running_pod(name, controller, gpus).await;
    }
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "serving"}}});
    cluster.api.post(BUDGETS, json!({"metadata": {"name": "serving"}, "spec": spec})).await.ok();
    cluster.allow_disruptions(0).await;
    let (_site, mut patient) = serve(&kubeconfig).await;

    let repair = patient.start_reset().await;
    patient
        .until_node("the budget refuses", |node| stays_because(node, "serving", "disruption budget"))
        .await;
    let node = patient.until_read_again().await;
    assert!(
        stays_because(&node, "notebook", "No controller")
            && stays_because(&node, "training", "shutting down")
    );
    assert_eq!(cluster.terminating().await, ["training"]);
    let newcomer = json!({"containers": [container("main", json!({}))]});
    assert!(cluster.schedule("newcomer", "gpu", newcomer).await.unwrap_err().contains("untolerated taint"));
    for pod in ["newcomer", "training", "notebook"] {
        cluster.finish(pod).await;
    }
    patient.until_read_again().await;
    patient.until_step(&repair, StepKind::WaitForJobs).await;
    assert_eq!((cluster.terminating().await, patient.treatments.len()), (vec![], 0));

    cluster.allow_disruptions(1).await;
    patient.until_node("the budget allows it", |node| stays_because(node, "serving", "shutting down")).await;
    assert_eq!(patient.treatments, []);
    cluster.finish("serving").await;
    patient.until_repaired(&repair).await;
    patient.until_node("the taint is removed", |node| !node.held_by_gpuward).await;
    assert_eq!((cluster.taints().await, cluster.terminating().await), (vec![], vec![]));

    let repair = patient.start(json!({"repair": "reboot"})).await;
    patient.until_node("the last pod is evicted", |node| stays_because(node, "web", "shutting down")).await;
    assert_eq!((cluster.terminating().await, patient.treatments.len()), (vec!["web".to_owned()], 1));
    cluster.finish("web").await;
    patient.until_repaired(&repair).await;
}

#[tokio::test]
async fn a_cordon_and_other_peoples_taints_survive_and_a_missing_role_is_named() {
    let cluster = ControlPlane::start().await;
    let kubeconfig = cluster.grant_documented_roles().await;
    cluster.node("gpu-1", GPU, 8, 8).await;
    cluster.set_taints(&[GPU]).await;
    let (_site, mut patient) = serve(&kubeconfig).await;
    assert_eq!(patient.node().await.unwrap().outside_holds, []);

    let repair = patient.start_reset().await;
    let refused = patient.until_node("the taint is refused", |node| node.error.is_some()).await;
    assert!(!refused.closed && refused.error.unwrap().contains("Grant the roles in docs/kubernetes.md"));
    patient.until_step(&repair, StepKind::Hold).await;
    cluster.grant_documented_role_to_act().await;
    patient.until_step(&repair, StepKind::Verify).await;
    assert_eq!(cluster.taints().await, [GPU, OURS]);

    cluster.set_taints(&[GPU, OURS, "ops.example.org/cable"]).await;
    cluster
        .patch(&format!("{NODE}?fieldManager=kubectl-cordon"), json!({"spec": {"unschedulable": true}}))
        .await;
    patient.until_repaired(&repair).await;
    eventually("our taint goes", async || (cluster.taints().await.len() < 3).then_some(())).await;
    assert_eq!(cluster.taints().await, [GPU, "ops.example.org/cable"]);
    assert_eq!(cluster.api.get(NODE).await.json::<Value>()["spec"]["unschedulable"], true);
    let node = patient.until_node("that is seen", |node| !node.held_by_gpuward).await;
    let owners: Vec<_> = node.outside_holds.iter().map(|hold| hold.owner.as_deref()).collect();
    assert_eq!(owners, [Some("kubectl-cordon"), Some("ops.example.org")]);
}
