//! A Kubernetes node that offers pods fewer GPUs than its host has.

use std::fs;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use gpuward_protocol::FindingKind;
use gpuward_protocol::api::{GpuState, Kubernetes};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::kubernetes::kubeconfig;
use crate::support::{ScriptedHost, Site, eventually};

async fn nodes(State(offered): State<watch::Receiver<u8>>) -> Json<Value> {
    let gpus = json!({"nvidia.com/gpu": offered.borrow().to_string()});
    let status =
        json!({"capacity": gpus, "allocatable": gpus, "conditions": [{"type": "Ready", "status": "True"}]});
    Json(json!({"metadata": {}, "items": [{"metadata": {"name": "node-1"}, "status": status}]}))
}

/// Waits for a reading that began after the host's next report.
async fn read_again(site: &Site, host: &mut ScriptedHost) {
    host.report().await.ok();
    let now = site.clock.now();
    eventually("the cluster is read", async || {
        site.get("/api/v1/kubernetes").await.json::<Kubernetes>().read_at.filter(|&at| at > now)
    })
    .await;
}

#[tokio::test]
async fn a_lasting_shortfall_is_an_incident_until_the_node_offers_every_gpu() {
    let (offer, offered) = watch::channel(1);
    let cluster = Router::new()
        .route("/api/v1/nodes", get(nodes))
        .route("/api/v1/pods", get(async || Json(json!({"metadata": {}, "items": []}))))
        .with_state(offered);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("config");
    fs::write(&file, kubeconfig(&format!("http://{}", listener.local_addr().unwrap()))).unwrap();
    tokio::spawn(async { axum::serve(listener, cluster).await });
    let site = Site::start_with(&["--kubeconfig", file.to_str().unwrap()]).await;
    let mut host = site.host("node-1").await;

    read_again(&site, &mut host).await;
    assert_eq!((site.count("node_shortfalls").await, site.open_incidents().await), (1, vec![]));
    crate::usage::pass(&site, 5, &mut [&mut host]).await;
    read_again(&site, &mut host).await;
    let incident = site.only_incident().await;
    assert_eq!((incident.kind, incident.recommended), (FindingKind::K8sGpuUnschedulable, None));
    assert!(incident.summary.contains("offered 1 of the 2 GPUs that NVML sees"), "{}", incident.summary);
    assert_eq!(site.gpu_states("node-1").await, [GpuState::Free; 2]);

    offer.send_replace(2);
    read_again(&site, &mut host).await;
    assert_eq!((site.count("node_shortfalls").await, site.open_incidents().await), (0, vec![]));
}
