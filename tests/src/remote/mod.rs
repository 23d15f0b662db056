//! Sending samples to a remote store that fails. The interoperability tests draw charts from real ones.

mod store;

use chrono::TimeDelta;
use gpuward_protocol::Metric;
use gpuward_protocol::agent::{Frame, SlotSample};
use gpuward_protocol::api::{GpuDetail, Problem, ProblemCode, RulePreview};
use reqwest::StatusCode;
use serde_json::json;
use tempfile::NamedTempFile;

use self::store::Store;
use crate::support::{ScriptedHost, Site, eventually, slot, xid_line};

async fn site_for(store: &Store, more: &[&str]) -> Site {
    let write = format!("{}/push", store.url);
    let flags = ["--remote-write-url", &write, "--remote-query-url", &store.url, "--remote-site", "lab"];
    Site::start_with(&[&flags, more].concat()).await
}

async fn emptied(site: &Site) {
    eventually("the queue is empty", async || (site.count("remote_queue").await == 0).then_some(())).await;
}

/// Reports these watts, as of that many seconds ago.
async fn report(host: &mut ScriptedHost, samples: &[(i64, i64)]) {
    for &(age, watts) in samples {
        host.sample(host.now() - TimeDelta::seconds(age), watts);
    }
    host.report_routinely().await.ok();
}

async fn assert_counted(site: &Site, outcome: &str, values: usize) {
    let line = format!("gpuward_remote_values_total{{outcome=\"{outcome}\"}} {values}\n");
    eventually(&line, async || site.get("/metrics").await.body.contains(&line).then_some(())).await;
}

#[tokio::test]
async fn samples_outlast_an_outage_and_a_restart_and_two_servers_send_each_once() {
    let store = Store::start().await;
    store.shelf().outage = Some(StatusCode::SERVICE_UNAVAILABLE);
    let site =
        site_for(&store, &["--remote-user=me", "--remote-secret=pw", "--remote-headers=X-Scope-OrgID=gpus"])
            .await;
    let mut odd = site.host(r#"rack "7" \ é"#).await;
    report(&mut odd, &[(0, 1)]).await;
    let mut host = site.host("node-1").await;
    for watts in 0..300 {
        let values = Metric::ALL.iter().map(|&metric| (metric, watts * 1000 + 500));
        let gpus = (0..4).map(|index| SlotSample::new(slot(index), values.clone().collect())).collect();
        host.frames.push(Frame { at: host.stamp(host.now() - TimeDelta::seconds(10 * (299 - watts))), gpus });
    }
    host.report_routinely().await.ok();

    // Everything but history works without the store.
    let gpu: GpuDetail = site.get("/api/v1/gpus/GPU-node-1-0").await.json();
    assert_eq!(gpu.metrics[&Metric::Power], 299.5);
    assert!(site.get("/metrics/hosts/node-1").await.body.contains("} 299.5\n"));
    let trigger = json!({"kind": "above", "metric": "power", "threshold": 299});
    let rule = json!({"name": "Hungry", "trigger": trigger, "minutes": 2, "severity": "warning"});
    assert_eq!(site.post("/api/v1/rules/preview", rule).await.json::<RulePreview>().matching, 2);
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.report().await.ok();
    site.only_incident().await;
    let chart = site.get("/api/v1/gpus/GPU-node-1-0/series?metric=power").await;
    let problem: Problem = serde_json::from_str(&chart.body).unwrap();
    assert_eq!((problem.status, problem.code), (503, ProblemCode::Unavailable));
    assert!(problem.detail.contains("remote store") && !problem.detail.contains(&store.url), "{problem:?}");

    let site = site.restart(TimeDelta::hours(1)).await;
    let second = site.second_server().await;
    store.shelf().script = [429, 500].map(|status| StatusCode::from_u16(status).unwrap()).into();
    store.shelf().outage = None;
    emptied(&site).await;
    second.stop().await;

    assert_eq!(site.count("frames").await, 0);
    let name = r#"gpuward_gpu_power_watts{host="node-1",host_id="2",pci="0000:10:00",site="lab"}"#;
    assert_eq!(store.values(name), (0..300).map(|watts| f64::from(watts) + 0.5).collect::<Vec<_>>());
    assert_eq!(store.values(r#"host="rack \"7\" \\ é""#), [1.0]);
    let shelf = store.shelf();
    assert_eq!(shelf.series.values().map(Vec::len).sum::<usize>(), 1 + 300 * 4 * Metric::ALL.len());
    assert!(shelf.script.is_empty());
    assert_eq!(shelf.last_headers["authorization"], "Basic bWU6cHc=");
    assert_eq!(shelf.last_headers["x-scope-orgid"], "gpus");
}

#[tokio::test]
async fn what_the_store_refuses_or_never_takes_is_counted_and_costs_nothing_else() {
    let (store, secret) = (Store::start().await, NamedTempFile::new().unwrap());
    std::fs::write(&secret, "old\n").unwrap();
    store.shelf().outage = Some(StatusCode::TEMPORARY_REDIRECT);
    let site = site_for(&store, &["--remote-secret-file", secret.path().to_str().unwrap()]).await;
    let mut host = site.host("node-1").await;

    // As after an outage of its own, the agent sends its newest sample before its backlog.
    report(&mut host, &[(90, 1), (60, 4)]).await;
    report(&mut host, &[(80, 2), (70, 3), (50, 5)]).await;
    store.shelf().outage = None;
    assert_counted(&site, "refused", 2).await;
    assert_eq!(store.values("power"), [1.0, 4.0, 5.0]);

    // A credential that has lapsed costs one request. Only empty ones follow, until it is put right.
    store.shelf().outage = Some(StatusCode::UNAUTHORIZED);
    report(&mut host, &[(40, 6)]).await;
    assert_counted(&site, "refused", 3).await;
    report(&mut host, &[(30, 7)]).await;
    let asked = store.shelf().empty_writes;
    eventually("the store is asked again", async || (store.shelf().empty_writes > asked).then_some(())).await;
    std::fs::write(&secret, "new\n").unwrap();
    store.shelf().outage = None;
    assert_counted(&site, "sent", 4).await;
    assert_eq!(store.values("power"), [1.0, 4.0, 5.0, 7.0]);
    assert_eq!(store.shelf().last_headers["authorization"], "Bearer new");
    emptied(&site).await;

    store.shelf().outage = Some(StatusCode::BAD_GATEWAY);
    report(&mut host, &[(20, 8)]).await;
    site.advance(11 * 3600);
    report(&mut host, &[(0, 9)]).await;
    site.advance(2 * 3600);
    assert_counted(&site, "expired", 1).await;
    store.shelf().outage = None;
    site.advance(30);
    emptied(&site).await;
    assert_eq!(store.values("power"), [1.0, 4.0, 5.0, 7.0, 9.0]);
}
