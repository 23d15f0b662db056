//! The outbox and its retries.

mod chat;
mod rules;
mod service;
mod upkeep;

use axum::http::StatusCode;
use gpuward_protocol::agent::{Observation, ProbeLevel, ProbeOutcome, ProbeResult};
use gpuward_protocol::api::NoticeKind::{Escalated, Opened, Resolved};
use gpuward_protocol::api::{Channel, Delivery, DeliveryState, NoticeKind};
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
async fn a_notice_is_given_up_in_the_end() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    for _ in 0..40 {
        receiver.will_answer(StatusCode::INTERNAL_SERVER_ERROR);
    }
    let mut host = site.host("node-1").await;
    fail(&mut host, 79).await;
    site.post("/api/v1/hosts/node-1/revoke", ()).await.ok();
    let given_up = eventually("it is given up", async || {
        site.advance(86_400);
        deliveries(&site, &receiver).await.pop().filter(|delivery| delivery.state == DeliveryState::Abandoned)
    });
    assert!(given_up.await.attempts >= 15);
    assert_ne!(site.count("audit_log WHERE action = 'notice.abandoned'").await, 0);
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    receiver.will_answer(StatusCode::GONE);
    let mut host = site.host("node-1").await;
    fail(&mut host, 79).await;
    first_delivery_once(&site, &receiver, |delivery| delivery.state == DeliveryState::Abandoned).await;
    close(&site).await;
    assert_eq!(deliveries(&site, &receiver).await.len(), 1);
    assert!(
        site.list::<Channel>("/api/v1/channels").await[0].disabled_reason.as_ref().unwrap().contains("410")
    );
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
