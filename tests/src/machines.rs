//! What the pages of one host and of one GPU are made from.

use gpuward_protocol::agent::{
    DriverFiles, DriverState, Observation, ProbeLevel, ProbeOutcome, ProbeResult, ProbeStage, SlotSample,
    Survey,
};
use gpuward_protocol::api::ProblemCode::{Invalid, NotFound};
use gpuward_protocol::api::{
    Containment, GpuMemory, HostDetail, HostEntry, HostTopic, Layer, PeerScope, Peers,
};
use gpuward_protocol::{Metric, Timestamp};
use serde_json::json;

use crate::support::{ScriptedHost, Site, deep_result, eventually, healthy_figures, slot, xid_line};

/// The module that is running, and the version of everything on disk.
pub fn set_driver(host: &mut ScriptedHost, loaded: &str, on_disk: &str) {
    let (loaded, on_disk) = (Some(loaded.to_owned()), Some(on_disk.to_owned()));
    host.inventory.versions.driver.clone_from(&loaded);
    host.status.driver.state =
        if loaded == on_disk { DriverState::Ready } else { DriverState::VersionMismatch };
    let driver = DriverFiles {
        loaded_version: loaded,
        installed_version: on_disk.clone(),
        library_version: on_disk,
        ..DriverFiles::default()
    };
    host.status.survey = Some(Survey { driver, ..Survey::default() });
}

fn start_cuda(host: &mut ScriptedHost, outcome: ProbeOutcome) {
    let result = ProbeResult::new(ProbeLevel::Init, None, outcome, format!("The probe says {outcome}."));
    let stage = (outcome == ProbeOutcome::Fail).then_some(ProbeStage::Init);
    host.observe(Observation::Probe(ProbeResult { stage, ..result }));
}

async fn detail(site: &Site) -> HostDetail {
    site.get("/api/v1/hosts/node-1").await.json()
}

fn messages(entries: &[HostEntry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.message.as_str()).collect()
}

fn seconds_ago(site: &Site, at: Timestamp) -> i64 {
    // The clock runs as well as being moved.
    (site.clock.now() - at).num_seconds() / 100 * 100
}

#[tokio::test]
async fn a_failing_layer_comes_with_what_changed_since_it_passed_and_nothing_older() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    for kernel in ["6.8.0-40", "6.8.0-45"] {
        host.inventory.kernel = Some(kernel.to_owned());
        host.report().await.ok();
        site.advance(100);
    }
    start_cuda(&mut host, ProbeOutcome::Pass);
    host.report().await.ok();
    site.advance(300);
    host.report().await.ok();
    let healthy = detail(&site).await;
    let ages: Vec<_> =
        healthy.checks.iter().map(|check| (check.layer, seconds_ago(&site, check.at))).collect();
    assert_eq!(ages, [(Layer::Pci, 0), (Layer::Module, 0), (Layer::Nvml, 0), (Layer::CudaInit, 300)]);
    assert_eq!(healthy.breakdown, None);

    host.observe(Observation::Resumed { asleep_seconds: 600 });
    host.report().await.ok();
    site.advance(100);
    start_cuda(&mut host, ProbeOutcome::Fail);
    host.report().await.ok();
    let breakdown = detail(&site).await.breakdown.unwrap();
    assert_eq!((breakdown.layer, seconds_ago(&site, breakdown.passed_at.unwrap())), (Layer::CudaInit, 400));
    assert_eq!(messages(&breakdown.changes), ["The host woke after 10 min asleep."]);
}

#[tokio::test]
async fn the_timeline_has_everything_in_order_and_a_restart_changes_no_version() {
    let site = Site::start().await;
    let (mut host, mut other) = (site.host("node-1").await, site.host("node-2").await);
    set_driver(&mut host, "580.65", "580.65");
    host.report().await.ok();
    host.say_goodbye().await;
    host.restart();
    host.status.survey = None;
    host.report().await.ok();
    set_driver(&mut host, "580.65", "580.65");
    host.inventory.kernel = Some("6.8".to_owned());
    start_cuda(&mut host, ProbeOutcome::Pass);
    host.report().await.ok();

    site.advance(10);
    host.inventory.kernel = Some("6.9".to_owned());
    host.report().await.ok();
    site.advance(10);
    for host in [&mut host, &mut other] {
        host.log(xid_line(0, 31, "pid=7, a bad address"));
        host.report().await.ok();
    }
    site.post("/api/v1/hosts/node-1/repairs", json!({"repair": "drain", "reason": "New fans"})).await.ok();

    let timeline =
        async |query| site.list::<HostEntry>(&format!("/api/v1/hosts/node-1/timeline?limit=2&{query}")).await;
    let entries = timeline("").await;
    let mut topics: Vec<_> = entries.iter().rev().map(|entry| entry.topic).collect();
    topics.dedup();
    use HostTopic::*;
    assert_eq!(topics, [Change, Event, Incident, Repair, Hold], "{:#?}", messages(&entries));
    assert_eq!(entries[0].message, "Held the whole host: New fans");
    let changes = timeline("topic=change").await;
    assert_eq!((changes.len(), changes[0].message.as_str()), (2, "The kernel changed from 6.8 to 6.9."));
    assert_eq!(timeline("topic=event").await.len(), 2, "the probe that passed is there when asked for");
    site.get("/api/v1/hosts/node-3/timeline").await.refused(NotFound, "node-3");
}

#[tokio::test]
async fn a_memory_error_is_the_latest_burst_of_its_own_card() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let memory =
        async |gpu| site.get(&format!("/api/v1/gpus/GPU-node-1-{gpu}/memory")).await.json::<GpuMemory>();
    for (codes, containment) in [
        (&[48, 94][..], Containment::Contained),
        (&[94, 95], Containment::Uncontained),
        (&[48], Containment::NotStated),
    ] {
        site.advance(600);
        codes.iter().chain(&[31]).for_each(|&code| _ = host.log(xid_line(0, code, "it went wrong")));
        host.report().await.ok();
        let error = memory(0).await.last_error.unwrap();
        assert_eq!(error.xids, codes.iter().map(|&code| i64::from(code)).collect::<Vec<_>>());
        assert_eq!(error.containment, containment);
    }
    assert_eq!(memory(1).await, GpuMemory { last_error: None, last_test: None });

    let mut figures = healthy_figures();
    figures.memory.as_mut().unwrap().errors = 2;
    host.observe(Observation::Probe(deep_result(slot(0), figures.clone())));
    site.advance(60);
    figures.memory = None;
    host.observe(Observation::Probe(deep_result(slot(0), figures)));
    host.report().await.ok();
    assert_eq!(memory(0).await.last_test.map(|test| (test.tested_mib, test.errors)), Some((77_000, 2)));
}

/// A host with a GPU for each of `watts`.
async fn drawing(site: &Site, name: &str, model: &str, watts: &[i64]) {
    let mut host = ScriptedHost::new(site, name);
    let (card, status) = (host.inventory.cards[0].clone(), host.status.slots[0].clone());
    (host.inventory.cards, host.status.slots) = Default::default();
    host.sample(host.now(), 0);
    host.frames[0].gpus.clear();
    for (index, watts) in (0..).zip(watts) {
        let (mut card, mut status, pci) = (card.clone(), status.clone(), slot(index));
        (card.pci, card.uuid, card.model) = (pci, Some(format!("{name}-{index}")), Some(model.to_owned()));
        status.pci = pci;
        host.inventory.cards.push(card);
        host.status.slots.push(status);
        host.frames[0].gpus.push(SlotSample::new(pci, [(Metric::Power, watts * 1000)].into_iter().collect()));
    }
    host.enrol().await.ok();
    host.report().await.ok();
}

#[tokio::test]
async fn peers_are_of_the_same_model_on_the_host_or_else_a_sample_of_the_fleet() {
    let site = Site::start().await;
    drawing(&site, "four", "H100", &[90, 600, 700, 620]).await;
    drawing(&site, "ten", "A100", &[300; 10]).await;
    drawing(&site, "one", "A100", &[50]).await;
    drawing(&site, "odd", "L4", &[70]).await;
    let peers = async |gpu: &str| {
        let path = format!("/api/v1/gpus/{gpu}/peers?metric=power&from=2020-01-01T00:00:00Z");
        let peers: Peers = site.get(&path).await.json();
        let points =
            peers.series.points.iter().map(|point| [point.min, point.value, point.max].map(Option::unwrap));
        (peers.scope, peers.count, points.collect::<Vec<_>>())
    };
    let neighbours = (PeerScope::Host, 3, vec![[600.0, 620.0, 700.0]]);
    assert_eq!(peers("four-0").await, neighbours);
    assert_eq!(peers("one-0").await, (PeerScope::Fleet, 8, vec![[300.0; 3]]));
    assert_eq!(peers("odd-0").await, (PeerScope::Host, 0, vec![]));

    site.advance(2 * 3600);
    eventually("the frames are packed", async || (site.count("frames").await == 0).then_some(())).await;
    assert_eq!(peers("four-0").await, neighbours);
    site.get("/api/v1/gpus/four-0/peers?metric=power&points=0").await.refused(Invalid, "`points`");
}
