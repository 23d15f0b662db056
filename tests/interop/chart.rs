//! The Helm chart: its checks, its objects, and the real programs under its settings.

use std::env::{join_paths, split_paths};
use std::fs;
use std::os::unix::fs::symlink;

use gpuward_protocol::api::GpuState;
use gpuward_standin::{Host, Scenario};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::container::{PASSWORD, REPOSITORY};
use crate::control_plane::{ControlPlane, RBAC};
use crate::objects::GPU;
use crate::release::{APPS, CORE, helm, values};
use crate::support::{ADMIN_TOKEN, Answer, Api, Site, eventually};

const MONITORING: &str = "/apis/monitoring.coreos.com/v1/namespaces/gpuward";

fn everything() -> Value {
    values(json!({
        "adminTokenSecret": {"name": "tokens", "key": "admin"},
        "server": {"replicas": 3, "env": {"GPUWARD_KEEP_SAMPLES": "30days", "GPUWARD_HOLDING": false}},
        "ingress": {"enabled": true, "host": "gpuward.example.org", "className": "nginx", "tlsSecretName": "web"},
        "oidc": {
            "issuer": "https://127.0.0.1:1", "clientId": "gpuward", "clientSecret": {"name": "tokens"},
            "administratorGroups": ["cn=sre,dc=example"], "operatorGroups": ["on call", "$(ops)"],
            "viewerGroups": ["*"],
        },
        "kubernetes": {"act": true, "logNamespaces": ["kube-system"], "standingTaints": ["dedicated", "a.org/*"]},
        "serviceMonitor": {"enabled": true, "tokenSecret": {"name": "viewer"}},
        "agent": {
            "labels": {"cluster": "east", "row": "7"},
            "allowRepairs": ["stop-process", "set-compute-mode", "restart-service", "reset-gpu", "reboot"],
            "metrics": {"enabled": true, "podMonitor": {"enabled": true}},
            "hostNetwork": true,
            "tolerations": [],
        },
    }))
}

impl ControlPlane {
    /// The Prometheus Operator's kinds, with no schema.
    async fn define_monitors(&self) {
        for kind in ["ServiceMonitor", "PodMonitor"] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema =
                json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let definition = json!({
                "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
                "spec": {
                    "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            });
            self.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await.ok();
            let path = format!("{MONITORING}/{plural}");
            eventually("the kind is served", async || {
                self.api.get(&path).await.status.is_success().then_some(())
            })
            .await;
        }
    }

    /// As the workload's controller would.
    async fn make_pod(&self, workload: &str, name: &str) -> Answer {
        let mut pod = self.template(workload).await;
        pod["metadata"]["name"] = name.into();
        self.api.post(&format!("{CORE}/pods"), pod).await
    }
}

#[test]
fn the_chart_passes_lint_and_names_each_mistake() {
    let folder = TempDir::new().unwrap();
    let elsewhere = json!({
        "server": {"enabled": false},
        "joinTokenSecret": {"name": "join"},
        "agent": {"server": "https://gpuward.example.org", "pin": format!("sha256:{}", "ab".repeat(32))},
    });
    let render = |more| helm(folder.path(), &["template", "gpuward"], &values(more));
    for good in [values(json!({})), everything(), values(elsewhere.clone())] {
        helm(folder.path(), &["lint", "--strict"], &good).unwrap();
    }
    let agents = render(elsewhere).unwrap();
    assert_eq!(
        agents.lines().filter(|line| line.starts_with("kind: ")).collect::<Vec<_>>(),
        ["kind: DaemonSet"]
    );
    assert!(agents.contains("GPUWARD_PIN") && !agents.contains("SSL_CERT_FILE"));
    assert!(!render(json!({"kubernetes": {"read": false}})).unwrap().contains("Role"));
    assert_ne!(render(json!({})), render(json!({})), "no two installations share a secret");

    for (mistake, words) in [
        (json!({"image": {}}), "Set image.repository"),
        (json!({"database": {}}), "Set one of database.urlSecret.name and database.url"),
        (
            json!({"database": {"url": "postgres://gpuward:se/cret@db/gpuward"}}),
            "Use database.passwordSecret",
        ),
        (json!({"kubernetes": {"read": false, "act": true}}), "needs kubernetes.read"),
        (json!({"kubernetes": {"act": "false"}}), "/kubernetes/act"),
        (json!({"ingress": {"enabled": true}}), "needs ingress.host"),
        (json!({"oidc": {"issuer": "https://id.example.org"}}), "oidc.clientId"),
        (json!({"serviceMonitor": {"enabled": true}}), "a viewer's API token"),
        (json!({"server": {"enabled": false}}), "set agent.server"),
        (json!({"agent": {"allowRepairs": ["reload-driver"]}}), "/agent/allowRepairs"),
        (json!({"agent": {"allowrepairs": []}}), "allowrepairs"),
    ] {
        let complaint = render(mistake).unwrap_err();
        assert!(complaint.contains(words), "{complaint}");
    }
    let chart = fs::read_to_string(format!("{REPOSITORY}/deploy/helm/gpuward/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[tokio::test]
async fn a_cluster_accepts_the_release_and_an_upgrade_keeps_its_secrets() {
    let cluster = ControlPlane::start().await;
    assert!(cluster.install(&values(json!({}))).contains("port-forward service/gpuward"));
    let secrets = async || (cluster.secret("gpuward-join").await, cluster.secret("gpuward-tls").await);
    let before = secrets().await;
    let role: Value = cluster.api.get(&format!("{RBAC}/clusterroles/gpuward.gpuward")).await.json();
    assert_eq!(
        role["rules"],
        json!([{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}])
    );

    cluster.define_monitors().await;
    assert!(cluster.install(&everything()).contains("https://gpuward.example.org"));
    assert_eq!(secrets().await, before);
    for object in [
        format!("{CORE}/services/gpuward"),
        format!("{APPS}/daemonsets/gpuward-agent"),
        format!("{MONITORING}/servicemonitors/gpuward"),
        format!("{MONITORING}/podmonitors/gpuward-agent"),
        "/apis/networking.k8s.io/v1/namespaces/gpuward/ingresses/gpuward".to_owned(),
        "/apis/policy/v1/namespaces/gpuward/poddisruptionbudgets/gpuward".to_owned(),
    ] {
        cluster.api.get(&object).await.ok();
    }

    // The agent lands on a held node that has lost all its GPUs, and not on a node that never had one.
    for name in ["cpu-1", "gpu-1"] {
        cluster.node(name, GPU, 0, 0).await;
    }
    let held = json!({
        "metadata": {"labels": {"nvidia.com/gpu.present": "true"}},
        "spec": {"taints": [{"key": "gpuward/held", "effect": "NoSchedule"}]},
    });
    cluster.patch("/api/v1/nodes/gpu-1", held).await;
    cluster.make_pod("daemonsets/gpuward-agent", "agent").await.ok();
    let spec = eventually("the agent is placed", async || {
        let mut pod: Value = cluster.api.get(&format!("{CORE}/pods/agent")).await.json();
        Some(pod["spec"].take()).filter(|spec| spec.get("nodeName").is_some())
    });
    let spec = spec.await;
    assert_eq!((&spec["nodeName"], &spec["automountServiceAccountToken"]), (&json!("gpu-1"), &json!(false)));

    cluster
        .patch(CORE, json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}))
        .await;
    let mut attempts = (0..).map(|attempt| format!("agent-{attempt}"));
    eventually("the namespace refuses privileged pods", async || {
        let answer = cluster.make_pod("daemonsets/gpuward-agent", &attempts.next()?).await;
        answer.body.contains("violates PodSecurity").then_some(())
    })
    .await;
    cluster.make_pod("deployments/gpuward", "server").await.ok();
}

#[tokio::test]
async fn the_releases_agent_finds_the_hosts_driver_and_enrols_with_its_server() {
    let (cluster, site) = tokio::join!(ControlPlane::start(), Site::start());
    cluster.define_monitors().await;
    cluster.install(&everything());
    cluster.add_secret("database", json!({"password": PASSWORD})).await;
    cluster.add_secret("tokens", json!({"admin": ADMIN_TOKEN, "client-secret": PASSWORD})).await;
    let [servers, agents] = [(); 2].map(|()| TempDir::new().unwrap());

    let mut server = cluster.prepare_server(servers.path()).await;
    assert_eq!(server.variables["GPUWARD_OIDC_ADMINISTRATOR_GROUPS"], r"cn=sre\,dc=example");
    server.provide_database(&site).await;
    let (inner, port) = server.listen_on_loopback("GPUWARD_LISTEN");
    let mut running = server.start();
    running.says("gpuward is listening on https://gpuward.example.org").await;
    let api = Api::anonymous(&format!("https://127.0.0.1:{port}"));
    let spec = cluster.template("deployments/gpuward").await["spec"]["containers"][0].take();
    assert_eq!(spec["ports"][0]["containerPort"], inner);
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let answer = api.get(spec[probe]["httpGet"]["path"].as_str().unwrap()).await;
        assert!(answer.status.is_success() && !answer.body.contains("<html"), "{answer:?}");
    }

    // A host on which the GPU Operator has mounted the driver, beside a C library that must not be loaded.
    let root = agents.path();
    let host = Host::install(&root.join("host"), Scenario::healthy(2)).unwrap();
    fs::write(host.libraries().join("libc.so.6"), "").unwrap();
    fs::create_dir_all(root.join("host/run/nvidia/driver/usr")).unwrap();
    symlink(host.libraries(), root.join("host/run/nvidia/driver/usr/lib64")).unwrap();
    symlink(host.dev_root(), root.join("dev")).unwrap();
    let mut agent = cluster.prepare(&cluster.template("daemonsets/gpuward-agent").await, "gpu-1", root).await;
    assert!(!root.join("etc/gpuward/tls/tls.key").exists());
    let service = agent.replace("GPUWARD_SERVER", format!("https://localhost:{port}"));
    assert_eq!(service, "https://gpuward.gpuward.svc:8480");
    assert_eq!(agent.listen_on_loopback("GPUWARD_METRICS_LISTEN").0, 9400);
    // The image has a C library and no driver, whatever this machine has.
    let image = root.join("image");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    fs::create_dir(&image).unwrap();
    // The stand-in looks for its scenario in the first folder of the search path.
    symlink(host.libraries().join("scenario.json"), image.join("scenario.json")).unwrap();
    symlink(
        maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap(),
        image.join("libc.so.6"),
    )
    .unwrap();
    let folders = split_paths(&agent.variables["LD_LIBRARY_PATH"]);
    let folders =
        join_paths(folders.map(|folder| if folder.starts_with(root) { folder } else { image.clone() }));
    agent.replace("LD_LIBRARY_PATH", folders.unwrap().into_string().unwrap());
    // What a pod has of the host without a mount. With no PATH, no repair could find its program.
    agent.replace("PATH", root.join("nothing").to_str().unwrap());
    let shared = host
        .environment()
        .into_iter()
        .filter(|(name, _)| name.ends_with("PROC_ROOT") || name.ends_with("SOCKET"));
    agent.variables.extend(shared.map(|(name, value)| (name.to_owned(), value.into_string().unwrap())));

    let _agent = agent.start();
    let api = api.with_token(ADMIN_TOKEN);
    eventually("both GPUs are free", async || {
        let is_known = api.get("/api/v1/hosts/gpu-1").await.status.is_success();
        (is_known && api.gpu_states("gpu-1").await == [GpuState::Free; 2]).then_some(())
    })
    .await;
    let hosts: Vec<Value> = api.list("/api/v1/hosts").await;
    assert_eq!(hosts[0]["labels"], json!({"cluster": "east", "row": "7"}));
    let exporter = Api::anonymous(&format!("http://{}", agent.variables["GPUWARD_METRICS_LISTEN"]));
    let is_served =
        async || exporter.get("/metrics").await.body.contains("DCGM_FI_DEV_GPU_TEMP{").then_some(());
    eventually("the agent serves its metrics", is_served).await;
}
