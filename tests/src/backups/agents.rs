//! Agents that are older or newer than the server.
//!
//! `fixtures/` has what each released agent says and must be told. Add a file for each release, and never edit one.

use gpuward_protocol::api::{EventKind, EventRecord, GpuState};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Answer, Api, JOIN_TOKEN, Site, xid_line};

const RELEASES: [&str; 2] = [include_str!("fixtures/0.1-least.json"), include_str!("fixtures/0.1.json")];

// The paths are promises too, so they are not taken from the protocol's constants.
async fn enrol(site: &Site, enrolment: &Value) -> Api {
    let enrolled: Value = site.with_token(JOIN_TOKEN).post("/agent/v1/enrol", enrolment).await.json();
    assert!(enrolled["host_id"].is_i64());
    site.with_token(enrolment["credential"].as_str().unwrap())
}

async fn report(agent: &Api, report: &Value) {
    assert!(agent.post("/agent/v1/reports", report).await.json::<Value>()["wants_state"].is_boolean());
}

/// Gives every object a field from the future.
fn add_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_fields),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| *name != "labels").for_each(|(_, value)| add_fields(value));
            fields.insert("from_the_future".into(), json!({"nested": [1]}));
        }
        _ => {}
    }
}

#[tokio::test]
async fn every_released_agent_is_understood() {
    let site = Site::start().await;
    for release in RELEASES {
        let release: Value = serde_json::from_str(release).unwrap();
        let (name, reports) =
            (release["enrolment"]["name"].as_str().unwrap(), release["reports"].as_array().unwrap());
        let agent = enrol(&site, &release["enrolment"]).await;
        for said in reports {
            report(&agent, said).await;
        }
        let events: usize = reports.iter().filter_map(|said| said["events"].as_array()).map(Vec::len).sum();
        let stored: Vec<EventRecord> = site.list(&format!("/api/v1/events?host={name}")).await;
        assert_eq!(stored.len(), events);
        assert!(stored.iter().all(|event| !event.message.contains("a newer gpuward")));
        assert_eq!(site.gpu_states(name).await.len(), release["gpus"]);

        site.post(&format!("/api/v1/hosts/{name}/repairs"), &release["repair"]).await.ok();
        let poll =
            agent.request(Method::GET, &format!("/agent/v1/actions?{}", release["poll"].as_str().unwrap()));
        let action: Value = Answer::to(poll).await.json();
        assert!(action["id"].is_string() && action["expires"].is_u64(), "{action}");
        assert_eq!((&action["boot"], &action["command"]), (&reports[0]["sent"]["boot"], &release["command"]));
    }
}

#[tokio::test]
async fn what_a_newer_agent_adds_costs_nothing_else() {
    let site = Site::start().await;
    let mut release: Value = serde_json::from_str(RELEASES[0]).unwrap();
    let first = &mut release["reports"][0];
    let event = |sequence: u64, observation: Value| json!({"spool": first["run"]["id"], "sequence": sequence, "at": first["sent"], "observation": observation});
    first["events"] = json!([
        event(1, json!({"kind": "coolant_leak", "litres": 2})),
        event(2, json!({"kind": "kernel", "text": "NVRM: a line", "origin": "firmware"})),
        event(3, json!({"kind": "resumed", "asleep_seconds": 600})),
    ]);
    let sample = json!({"pci": first["status"]["slots"][0]["pci"], "values": vec![7; 256]});
    first["frames"] = json!([{"at": first["sent"], "gpus": [sample]}]);
    add_fields(&mut release);

    report(&enrol(&site, &release["enrolment"]).await, &release["reports"][0]).await;
    let events: Vec<EventRecord> = site.list("/api/v1/events?host=least").await;
    let mut kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
    kinds.sort();
    assert_eq!(kinds, [EventKind::Resume, EventKind::Loss, EventKind::Loss]);
    assert!(events.iter().any(|event| event.message.contains("coolant_leak")), "{events:?}");
    assert_eq!(site.gpu_states("least").await, [GpuState::Free]);
    let series: Value = site.get("/api/v1/gpus/GPU-least/series?metric=temperature").await.json();
    assert_eq!(series["points"].as_array().unwrap().len(), 1, "{series}");
}

#[tokio::test]
async fn a_state_that_only_a_newer_agent_knows_is_neither_healthy_nor_a_fault() {
    let site = Site::start().await;
    let mut host = site.host("newer").await;
    host.log(xid_line(1, 31, "a line that must get through"));
    let mut said = serde_json::to_value(host.draft()).unwrap();
    said["inventory"]["cards"][0]["compute_mode"] = json!("timeshare");
    said["status"]["slots"][0]["reach"] = json!("asleep");
    let slot = &mut said["status"]["slots"][1];
    (slot["fabric"], slot["recovery_action"]) = (json!("rerouting"), json!("rinse"));
    slot["under_load"] = json!({"throttled_by": ["coolant", "power_cap"]});
    report(&host.as_agent(), &said).await;
    assert_eq!(site.gpu_states("newer").await, [GpuState::Unknown, GpuState::Free]);
    assert_eq!(site.only_incident().await.code, Some(31));
    let shown = async || site.get("/api/v1/hosts/newer").await.body;
    assert!(shown().await.contains("Only a newer server knows the state of GPUs 0 and 1"));

    let mut said = serde_json::to_value(host.draft()).unwrap();
    said["status"]["driver"]["state"] = json!("migrating");
    report(&host.as_agent(), &said).await;
    assert!(shown().await.contains("in a state that only a newer server knows"));
    assert_eq!(site.only_incident().await.code, Some(31));
}
