//! What Prometheus would scrape from the server. `./x interop` has a real one do it.

use gpuward_protocol::Metric;
use gpuward_protocol::agent::{Frame, InstanceSample, MigInstance, Reach, SlotSample};
use gpuward_protocol::api::ProblemCode;
use serde_json::{Value, json};

use crate::support::{Api, ScriptedHost, Site, eventually, slot, xid_line};

/// The values of the series of one metric whose labels have this text.
async fn values(api: &Api, path: &str, name: &str, labels: &str) -> Vec<f64> {
    let page = api.get(path).await;
    page.ok();
    assert_eq!(page.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    let series =
        page.body.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(labels));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_host_is_a_target_whose_metrics_go_when_they_are_stale() {
    const PAGE: &str = "/metrics/hosts/node-1";
    let site = Site::start().await;
    let mut host = ScriptedHost::new(&site, "node-1");
    let labels = [("topology.example/rack", "r12"), ("__address__", "elsewhere:80"), ("instance", "node-2")];
    host.inventory.labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    host.inventory.labels.insert("topology.example.rack".into(), "r1".into());
    host.inventory.cards[1].mig_instances =
        vec![MigInstance { uuid: "MIG-1".into(), gpu_instance: Some(5), profile: None, memory_mib: None }];
    host.enrol().await.ok();
    host.report().await.ok();

    let targets: Value = site.get("/metrics/targets").await.json();
    let labels = json!({
        "__metrics_path__": PAGE, "instance": "node-1",
        "label_topology_example_rack": "r1", "label_topology_example_rack_": "r12",
        "label___address__": "elsewhere:80", "label_instance": "node-2",
    });
    assert_eq!(targets, json!([{"targets": [site.server.address()], "labels": labels}]));
    site.get("/metrics/hosts/node-2").await.refused(ProblemCode::NotFound, "host called node-2");

    let of_host = async |name| values(&site, PAGE, name, r#"Hostname="node-1""#).await;
    assert_eq!(of_host("DCGM_FI_DEV_POWER_USAGE").await, [0.0; 0]);
    let watts = |watts: i64| [(Metric::Power, watts * 1000)].into_iter().collect();
    let instance =
        InstanceSample { gpu_instance: 5, values: [(Metric::MemoryUsed, 700)].into_iter().collect() };
    let gpus = vec![
        SlotSample::new(slot(0), watts(312)),
        SlotSample { instances: vec![instance], ..SlotSample::new(slot(1), watts(90)) },
    ];
    host.frames.push(Frame { at: host.stamp(host.now()), gpus });
    host.report_routinely().await.ok();
    // A backlog does not take the newest sample's place.
    host.sample(host.now() - chrono::TimeDelta::seconds(10), 1);
    host.report_routinely().await.ok();
    assert_eq!(of_host("DCGM_FI_DEV_POWER_USAGE").await, [312.0, 90.0]);
    assert_eq!(values(&site, PAGE, "DCGM_FI_DEV_FB_USED", r#"GPU_I_ID="5""#).await, [700.0]);
    assert_eq!(of_host("DCGM_FI_DEV_GPU_TEMP").await, [0.0; 0]);

    (host.status.slots[0].reach, host.status.slots[0].last_xid) = (Reach::Lost, Some(79));
    host.report().await.ok();
    assert_eq!(of_host("DCGM_FI_DEV_POWER_USAGE").await, [90.0]);
    assert_eq!(of_host("DCGM_FI_DEV_XID_ERRORS").await, [79.0, 0.0]);
    assert_eq!(of_host("gpuward_gpu_answering").await, [0.0, 1.0]);

    site.advance(40);
    assert_eq!(of_host("gpuward_agent_up").await, [0.0]);
    assert!(!site.get(PAGE).await.body.contains("DCGM_FI_"));
    host.report().await.ok();
    assert_eq!(of_host("gpuward_agent_up").await, [1.0]);
    assert_eq!(of_host("DCGM_FI_DEV_POWER_USAGE").await, [0.0; 0]);
}

#[tokio::test]
async fn the_server_counts_its_work_and_the_fleet_under_a_bounded_set_of_labels() {
    let site = Site::start().await;
    let own = async |name, labels| values(&site, "/metrics", name, labels).await;
    // It takes connections and never answers.
    let receiver = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", receiver.local_addr().unwrap());
    site.post("/api/v1/channels", json!({"name": "on \"call\"", "kind": "webhook", "url": url})).await.ok();
    assert_eq!(own("gpuward_outbox_pending", r#"channel="on \"call\"""#).await, [0.0]);

    let mut host = site.host("node-1").await;
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    site.advance(15);
    let report = host.draft();
    host.send(&report).await.ok();
    host.send(&report).await.refused(ProblemCode::Replayed, "already");
    assert_eq!(own("gpuward_reports_total", "").await, [0.0, 1.0, 2.0], "failed, refused and stored");
    assert_eq!(own("gpuward_events_total", "").await, [1.0]);
    assert_eq!(own("gpuward_ingest_lag_seconds_bucket", r#"le="10""#).await, [0.0]);
    assert_eq!(own("gpuward_ingest_lag_seconds_bucket", r#"le="300""#).await, [1.0]);
    assert_eq!(own("gpuward_gpus", r#"state="out_of_service""#).await, [1.0]);
    assert_eq!(own("gpuward_gpus", r#"state="working""#).await, [0.0]);
    assert_eq!(own("gpuward_hosts", "").await, [1.0, 0.0], "reporting and silent");
    assert_eq!(own("gpuward_open_incidents", r#"severity="critical""#).await, [1.0]);
    site.advance(20);
    assert!(own("gpuward_outbox_pending", "").await[0] >= 1.0);
    assert!(own("gpuward_outbox_lag_seconds", "").await[0] >= 20.0);

    for name in ["a", "b", "c"] {
        site.get(&format!("/api/v1/hosts/made-up-{name}")).await;
        site.get(&format!("/api/made-up-{name}")).await;
    }
    let requests = "gpuward_http_requests_total";
    assert_eq!(own(requests, r#"method="GET",route="/api/v1/hosts/{name}",status="404""#).await, [3.0]);
    assert_eq!(own(requests, r#"route="other""#).await, [3.0]);
    assert!(!site.get("/metrics").await.body.contains("made-up"));
    for name in
        ["process_cpu_seconds_total", "process_resident_memory_bytes", "gpuward_database_connections_max"]
    {
        assert!(own(name, "").await[0] > 0.0, "{name}");
    }

    assert_eq!(own("gpuward_scrape_complete", "").await, [1.0]);
    sqlx::query("ALTER TABLE channels RENAME TO nowhere").execute(site.server.pool()).await.unwrap();
    assert_eq!(own("gpuward_scrape_complete", "").await, [0.0]);
    assert_eq!(own("gpuward_outbox_pending", "").await, [0.0; 0]);

    let packer = r#"worker="packing telemetry""#;
    eventually("a pass is counted", async || own("gpuward_worker_passes_total", packer).await.pop()).await;
    assert_eq!(own("gpuward_worker_failures_total", packer).await, [0.0]);
    sqlx::query("ALTER TABLE frames RENAME TO elsewhere").execute(site.server.pool()).await.unwrap();
    site.advance(6 * 3600);
    let has_failed =
        async || own("gpuward_worker_failures_total", packer).await.pop().filter(|&count| count > 0.0);
    eventually("a failure is counted", has_failed).await;
}
