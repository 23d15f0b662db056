//! The chart's roles are enough for a drain, and the server misses each verb that is taken from them.

use gpuward::Clock;
use gpuward_protocol::api::Kubernetes;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::container::PASSWORD;
use crate::control_plane::{ControlPlane, RBAC};
use crate::objects::GPU;
use crate::release::values;
use crate::support::{ADMIN_TOKEN, Api, JOIN_TOKEN, Patient, ScriptedHost, Site, eventually};
use crate::view_where;

const ROLES: [&str; 2] = ["clusterroles/gpuward.gpuward", "namespaces/kube-system/roles/gpuward.gpuward"];
const TO_READ: [&str; 3] = ["list nodes", "list pods", "get pods/log"];
const TO_ACT: [&str; 3] = ["get nodes", "patch nodes", "create pods/eviction"];

/// What each of `ROLES` allows, as "VERB RESOURCE".
struct Grants([Vec<String>; 2]);

impl Grants {
    async fn of(cluster: &ControlPlane) -> Self {
        let mut all = [Vec::new(), Vec::new()];
        for (role, grants) in ROLES.iter().zip(&mut all) {
            let role: Value = cluster.api.get(&format!("{RBAC}/{role}")).await.json();
            for rule in role["rules"].as_array().unwrap() {
                assert_eq!(rule["apiGroups"], json!([""]));
                let words = |key: &str| serde_json::from_value::<Vec<String>>(rule[key].clone()).unwrap();
                for verb in words("verbs") {
                    grants.extend(words("resources").iter().map(|resource| format!("{verb} {resource}")));
                }
            }
        }
        Self(all)
    }

    /// Leaves all of them but one, and gives the words in which the API server refuses that one.
    async fn withhold(&self, cluster: &ControlPlane, withheld: &str) -> String {
        for (role, grants) in ROLES.iter().zip(&self.0) {
            let kept =
                grants.iter().filter(|grant| *grant != withheld).filter_map(|grant| grant.split_once(' '));
            let rules: Value = kept
                .map(|(verb, resource)| json!({"apiGroups": [""], "resources": [resource], "verbs": [verb]}))
                .collect();
            cluster.patch(&format!("{RBAC}/{role}"), json!({"rules": rules})).await;
        }
        let (verb, resource) = withheld.split_once(' ').unwrap();
        format!("\"system:serviceaccount:gpuward:gpuward\" cannot {verb} resource \"{resource}\"")
    }
}

fn complaint(view: &Kubernetes) -> Option<&String> {
    view.error.as_ref().or_else(|| view.nodes.items.first()?.device_plugin.as_ref()?.log_error.as_ref())
}

#[tokio::test]
async fn the_charts_roles_drain_a_node_and_no_verb_of_them_can_be_spared() {
    let (cluster, site) = tokio::join!(ControlPlane::start(), Site::start());
    let values = values(json!({
        "adminTokenSecret": {"name": "tokens", "key": "admin"},
        "joinTokenSecret": {"name": "tokens"},
        "kubernetes": {"act": true, "logNamespaces": ["kube-system"]},
    }));
    cluster.install(&values);
    cluster.add_secret("database", json!({"password": PASSWORD})).await;
    cluster.add_secret("tokens", json!({"admin": ADMIN_TOKEN, "token": JOIN_TOKEN})).await;
    cluster.node("gpu-1", GPU, 8, 8).await;
    cluster.daemon("nvidia-device-plugin-daemonset", "gpu-1", Some("CrashLoopBackOff")).await;
    cluster.running_pod("training", Some("Job"), 1).await;
    let grants = Grants::of(&cluster).await;
    let (mut granted, mut tried) = (grants.0.concat(), [TO_READ, TO_ACT].concat());
    granted.sort();
    tried.sort_unstable();
    assert_eq!(granted, tried);

    let root = TempDir::new().unwrap();
    let mut server = cluster.prepare_server(root.path()).await;
    server.provide_database(&site).await;
    let (_, port) = server.listen_on_loopback("GPUWARD_LISTEN");
    let mut running = server.start();
    running.says("gpuward is listening on ").await;
    let api = Api::anonymous(&format!("https://127.0.0.1:{port}")).with_token(ADMIN_TOKEN);
    let mut patient = Patient::admit(&api, ScriptedHost::calling(&api, &Clock::default(), "gpu-1")).await;
    patient.until_node("the host is bound", |_| true).await;

    for grant in TO_READ {
        let refusal = grants.withhold(&cluster, grant).await;
        view_where(&api, &refusal, |view| complaint(view).is_some_and(|said| said.contains(&refusal))).await;
    }
    let mut repair = None;
    for grant in TO_ACT {
        let refusal = grants.withhold(&cluster, grant).await;
        if repair.is_none() {
            repair = Some(patient.start_reset().await);
        }
        patient
            .until_node(&refusal, |node| node.error.as_ref().is_some_and(|said| said.contains(&refusal)))
            .await;
        assert_eq!((cluster.terminating().await, patient.treatments.len()), (vec![], 0));
    }

    cluster.reinstall(&values);
    eventually("the pod is evicted", async || {
        patient.host.report().await.ok();
        (cluster.terminating().await == ["training"]).then_some(())
    })
    .await;
    assert_eq!(cluster.taints().await, ["gpuward/held"]);
    cluster.finish("training").await;
    patient.until_repaired(&repair.unwrap()).await;
    patient.until_node("the taint is removed", |node| !node.held_by_gpuward).await;
    assert_eq!((cluster.taints().await, patient.treatments.len()), (vec![], 1));
    view_where(&api, "nothing is refused", |view| view.read_at.is_some() && complaint(view).is_none()).await;
}
