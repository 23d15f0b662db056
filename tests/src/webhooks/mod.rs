//! The outbox and its retries.

mod chat;
mod rules;
mod service;
mod upkeep;

use axum::http::StatusCode;
use gpuward_protocol::agent::{Observation, ProbeLevel, ProbeOutcome, ProbeResult};
use gpuward_protocol::api::NoticeKind::{Escalated, Opened, Resolved};
use gpuward_protocol::api::{Channel, Delivery, DeliveryState, HostNotice, NoticeKind, Retried};
use serde_json::json;

use crate::support::{Api, Receiver, ScriptedHost, Site, eventually, slot, xid_line};

async fn fail(host: &mut ScriptedHost, code: u32) {
    host.log(xid_line(0, code, "something went wrong"));
    host.report().await.ok();
}

async fn close(site: &Api) {
    let id = site.only_incident().await.id;
    site.post(&format!("/api/v1/incidents/{id}/resolve"), json!({"reason": "The card was reseated"}))
        .await
        .ok();
}

/// Newest first.
async fn deliveries(site: &Site, receiver: &Receiver) -> Vec<Delivery> {
    site.list(&format!("/api/v1/channels/{}/deliveries", receiver.channel.channel.id)).await
}

async fn first_delivery_once(
    site: &Site,
    receiver: &Receiver,
    holds: impl Fn(&Delivery) -> bool,
) -> Delivery {
    eventually("the attempt is recorded", async || deliveries(site, receiver).await.pop().filter(&holds))
        .await
}

async fn kinds(receiver: &Receiver, count: usize) -> Vec<NoticeKind> {
    receiver.wait_for(count).await.into_iter().map(|(_, notice)| notice.kind).collect()
}

#[tokio::test]
async fn a_channel_hears_of_warnings_and_worse_from_beginning_to_end() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let mut host = site.host("node-1").await;
    fail(&mut host, 31).await;
    close(&site).await;
    assert_eq!(deliveries(&site, &receiver).await, []);

    fail(&mut host, 92).await;
    let latecomer = Receiver::subscribe(&site).await;
    fail(&mut host, 48).await;
    fail(&mut host, 48).await;
    close(&site).await;
    assert_eq!(kinds(&receiver, 3).await, [Opened, Escalated, Resolved]);
    assert_eq!(kinds(&latecomer, 2).await, [Opened, Resolved]);
    let (_, notice) = receiver.notices().remove(1);
    assert_eq!((notice.data.host.as_str(), notice.data.code), ("node-1", Some(48)));
    assert_eq!(notice.url, format!("{}/incidents/{}", site.url, notice.data.id));

    let listed = site.get("/api/v1/channels").await.body + &site.get("/api/v1/audit").await.body;
    assert!(!listed.contains("secret-path") && !listed.contains(receiver.channel.secret.as_ref().unwrap()));
}

#[tokio::test]
async fn a_refused_notice_is_sent_again_after_a_restart_and_nothing_overtakes_it() {
    let site = Site::start().await;
    let (receiver, other) = (Receiver::subscribe(&site).await, Receiver::subscribe(&site).await);
    receiver.will_answer((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "200")]));
    receiver.will_answer((StatusCode::FOUND, [("location", "/elsewhere")]));
    let mut host = site.host("node-1").await;
    fail(&mut host, 79).await;
    close(&site).await;
    host.say_goodbye().await;
    assert_eq!(kinds(&other, 2).await, [Opened, Resolved]);

    let refused = first_delivery_once(&site, &receiver, |delivery| delivery.last_error.is_some()).await;
    assert!((refused.next_attempt_at.unwrap() - refused.created_at).num_seconds() >= 200);
    let site = site.restart(chrono::TimeDelta::seconds(201)).await;
    first_delivery_once(&site, &receiver, |delivery| delivery.last_error.as_ref().unwrap().contains("302"))
        .await;
    site.advance(5);

    let notices = receiver.wait_for(4).await;
    assert_eq!(kinds(&receiver, 4).await, [Opened, Opened, Opened, Resolved]);
    assert!(notices[0] == notices[1] && notices[0] == notices[2] && notices[0].0 != notices[3].0);
}

#[tokio::test]
async fn a_failing_notice_is_tried_every_few_minutes_and_given_up_after_two_days() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    for _ in 0..40 {
        receiver.will_answer(StatusCode::INTERNAL_SERVER_ERROR);
    }
    let mut host = site.host("node-1").await;
    fail(&mut host, 79).await;
    site.post("/api/v1/hosts/node-1/revoke", ()).await.ok();
    for failures in 1..=17 {
        let is_recorded = async || {
            let recorded = sqlx::query(
                "SELECT FROM deliveries WHERE failures >= $1 AND next_attempt_at > $2 AND NOT is_claimed",
            );
            recorded.bind(failures).bind(site.clock.now()).fetch_optional(site.server.pool()).await.unwrap()
        };
        eventually("it is tried again", is_recorded).await;
        assert_eq!(site.count("deliveries WHERE state = 'abandoned'").await, 0);
        site.advance(if failures < 17 { 331 } else { 2 * 86_400 });
    }
    first_delivery_once(&site, &receiver, |delivery| delivery.state == DeliveryState::Abandoned).await;
    assert_ne!(site.count("audit_log WHERE action = 'notice.abandoned'").await, 0);
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more_and_catches_up_once_enabled() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let script = Receiver::subscribe_with(&site, json!({"topics": ["holds"]})).await;
    let witness = Receiver::subscribe(&site).await;
    let (mut host, _spare) = (site.host("node-1").await, site.host("node-2").await);
    let hold = async |reason| {
        let drain = json!({"repair": "drain", "reason": reason});
        site.post("/api/v1/hosts/node-2/repairs", drain).await.ok();
    };
    receiver.will_answer(StatusCode::OK);
    receiver.will_answer(StatusCode::GONE);
    script.will_answer(StatusCode::GONE);
    fail(&mut host, 92).await;
    fail(&mut host, 48).await;
    hold("A new riser").await;
    eventually("both are disabled", async || {
        let channels = site.list::<Channel>("/api/v1/channels").await;
        let is_gone =
            |channel: &Channel| channel.disabled_reason.as_ref().is_some_and(|it| it.contains("410"));
        channels[..2].iter().all(is_gone).then_some(())
    })
    .await;

    // One that it has heard of ends, one comes and goes, and one stays open.
    close(&site).await;
    fail(&mut host, 79).await;
    close(&site).await;
    fail(&mut host, 92).await;
    hold("A new fan").await;
    witness.wait_for(6).await;
    assert_eq!((receiver.requests(), script.requests()), (2, 1));
    let enable = async |gone: &Receiver| {
        gone.forget();
        site.post(&format!("/api/v1/channels/{}/enable", gone.channel.channel.id), ()).await.ok();
    };
    enable(&receiver).await;
    assert_eq!(kinds(&receiver, 3).await, [Escalated, Resolved, Opened]);
    assert_eq!(receiver.notices()[2].1.data.code, Some(92));
    enable(&script).await;
    let held: HostNotice = script.first_of(NoticeKind::HoldPlaced).await;
    assert_eq!(held.data.holds.len(), 2, "only the latest is sent");

    // An opening that is sent by hand brings its end along.
    let passed_over = deliveries(&site, &receiver).await.remove(2);
    let retried: Retried =
        site.post(&format!("/api/v1/deliveries/{}/retry", passed_over.id), ()).await.json();
    assert_eq!((passed_over.state, retried.deliveries), (DeliveryState::Abandoned, 2));
    assert_eq!(kinds(&receiver, 5).await[3..], [Opened, Resolved]);
}

#[tokio::test]
async fn an_incident_its_audit_row_and_its_notice_commit_together() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let mut host = site.host("node-1").await;
    let alter = async |statement| sqlx::raw_sql(statement).execute(site.server.pool()).await.unwrap();
    alter("ALTER TABLE deliveries ADD CONSTRAINT broken CHECK (false)").await;
    let (event, before) =
        (host.log(xid_line(0, 79, "GPU has fallen off the bus.")).clone(), site.dump().await);
    assert_eq!(host.report().await.status, StatusCode::INTERNAL_SERVER_ERROR);
    assert_eq!(site.dump().await, before);

    alter("ALTER TABLE deliveries DROP CONSTRAINT broken").await;
    host.events.push(event);
    host.report().await.ok();
    assert_eq!(kinds(&receiver, 1).await, [Opened]);
}

#[tokio::test]
async fn a_fault_that_came_and_went_during_an_outage_is_still_told() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let mut host = site.host("node-1").await;
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.reboot();
    host.observe(Observation::Probe(ProbeResult::new(
        ProbeLevel::Quick,
        Some(slot(0)),
        ProbeOutcome::Pass,
        String::new(),
    )));
    host.report().await.ok();
    assert_eq!((site.open_incidents().await, kinds(&receiver, 2).await), (vec![], vec![Opened, Resolved]));
}
