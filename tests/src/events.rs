//! Events are stored once each, at their own time.

use chrono::TimeDelta;
use gpuward_protocol::agent::{Observation, ProbeLevel, ProbeOutcome, ProbeResult};
use gpuward_protocol::api::{EventKind, EventRecord, IncidentDetail, IncidentState};
use gpuward_protocol::{Class, Severity};

use crate::support::{Site, eventually, xid_line};

#[tokio::test]
async fn an_event_that_is_sent_again_is_stored_once() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let event = host.log(xid_line(0, 79, "GPU has fallen off the bus.")).clone();
    host.events.push(event.clone());
    host.report().await.ok();
    // As after a lost acknowledgement, and then after a lost cursor.
    host.events.push(event.clone());
    host.report().await.ok();
    host.restart();
    host.observe(event.observation);
    host.report().await.ok();

    let [stored] = site.list::<EventRecord>("/api/v1/events").await.try_into().unwrap();
    assert_eq!((stored.kind, stored.code, stored.class), (EventKind::Xid, Some(79), Some(Class::Hardware)));
    assert_eq!(stored.incident_id, Some(site.only_incident().await.id));
}

#[tokio::test]
async fn a_backlog_behind_a_live_event_keeps_its_time_under_a_wrong_clock() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let began = site.clock.now();
    for (minute, days_wrong) in [(0, 1), (1, -300), (2, 0), (3, 1)] {
        host.clock_error = TimeDelta::days(days_wrong);
        host.log(format!("NVRM: minute {minute}"));
        site.advance(60);
    }
    let backlog: Vec<_> = host.events.drain(..3).collect();
    host.report().await.ok();
    host.events = backlog;
    host.report().await.ok();

    let stored = site.list::<EventRecord>("/api/v1/events?limit=3").await;
    let minutes: Vec<_> =
        stored.iter().map(|event| ((event.at - began).num_minutes(), event.message.as_str())).collect();
    assert_eq!(
        minutes,
        [(3, "NVRM: minute 3"), (2, "NVRM: minute 2"), (1, "NVRM: minute 1"), (0, "NVRM: minute 0")]
    );
}

#[tokio::test]
async fn an_applications_fault_closes_by_itself() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    host.log(xid_line(0, 31, "pid=7, name=trainer, MMU Fault"));
    host.report().await.ok();
    let incident = site.only_incident().await;
    assert_eq!(
        (incident.class, incident.severity, incident.recommended),
        (Class::Application, Severity::Info, None)
    );

    site.advance(11 * 60);
    let closed = eventually("the incident closes", async || {
        let detail: IncidentDetail = site.get(&format!("/api/v1/incidents/{}", incident.id)).await.json();
        (detail.incident.state == IncidentState::Resolved).then_some(detail)
    });
    let closed = closed.await;
    assert_eq!(
        (closed.evidence.len(), closed.gpus[0].id.as_str(), closed.timeline.len()),
        (1, "GPU-node-1-0", 2)
    );
}

#[tokio::test]
async fn passed_probes_go_with_the_samples_other_events_later_and_evidence_never() {
    let site = Site::start_with(&["--keep-samples", "1day", "--keep-events", "3days"]).await;
    let mut host = site.host("node-1").await;
    host.observe(Observation::Probe(ProbeResult::new(
        ProbeLevel::Init,
        None,
        ProbeOutcome::Pass,
        String::new(),
    )));
    host.observe(Observation::Paused { seconds: 1 });
    let evidence = host.log(xid_line(0, 79, "GPU has fallen off the bus.")).clone();
    host.report().await.ok();
    let kinds_become = async |expected: &[EventKind]| {
        eventually("old events are deleted", async || {
            let stored = site.list::<EventRecord>("/api/v1/events").await;
            stored.iter().map(|event| &event.kind).eq(expected).then_some(())
        })
        .await;
    };
    kinds_become(&[EventKind::Xid, EventKind::Agent, EventKind::Probe]).await;
    site.advance(2 * 86_400);
    kinds_become(&[EventKind::Xid, EventKind::Agent]).await;
    assert_eq!(site.count("error_counts").await, 1);
    site.advance(2 * 86_400);
    kinds_become(&[EventKind::Xid]).await;
    eventually("old counts are deleted", async || (site.count("error_counts").await == 0).then_some(()))
        .await;

    host.events.push(evidence);
    host.report().await.ok();
    assert_eq!(site.count("events").await, 1, "evidence that comes again is still known");
}
