//! Slack, Discord, Teams and PagerDuty, against stand-ins that enforce their limits.

use chrono::TimeDelta;
use futures_util::future::join_all;
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::{Process, Workload};
use gpuward_protocol::api::{Channel, ChannelKind, DeliveryState, NoticeKind, Topic};
use serde_json::{Value, json};

use super::service::{KINDS, Service, Trouble};
use super::{close, fail};
use crate::support::{Receiver, Site, eventually};

async fn all_services(site: &Site, topics: &[&str]) -> Vec<Service> {
    join_all(KINDS.map(|kind| Service::subscribe(site, &site.clock, kind, topics))).await
}

/// Until nothing waits, moves the clock to each moment at which the server means to send. It never moves
/// under a request.
async fn empty_the_outbox(site: &Site) {
    let is_empty = async || {
        let next = sqlx::query_as(
            "SELECT min(greatest(next_attempt_at, ready_at)), bool_or(is_claimed) IS TRUE
             FROM (SELECT DISTINCT ON (channel_id, host_id) * FROM deliveries WHERE state = 'pending'
                   ORDER BY channel_id, host_id, id) first
             JOIN channels ON channels.id = channel_id",
        );
        let (next, is_busy): (Option<Timestamp>, bool) = next.fetch_one(site.server.pool()).await.unwrap();
        if let Some(next) = next.filter(|_| !is_busy) {
            site.clock.advance((next - site.clock.now()).max(TimeDelta::zero()));
        }
        next.is_none().then_some(())
    };
    eventually("the outbox is empty", is_empty).await;
}

#[tokio::test]
async fn nothing_is_lost_through_time_outs_a_restart_429s_and_500s_and_nobody_is_pinged() {
    let site = Site::start().await;
    let services = all_services(&site, &["incidents"]).await;
    let twin = Service::subscribe(&site, &site.clock, ChannelKind::PagerDuty, &["incidents"]).await;
    let healthy = Receiver::subscribe(&site).await;
    for service in &services {
        service.will(&[Trouble::Hang, Trouble::Hang, Trouble::Throttle, Trouble::Status(500)]);
    }
    let mut host = site.host("node-1").await;
    let workload = Workload { slurm_job: Some("4242".into()), ..Workload::default() };
    let (name, user) = (Some("@everyone <!channel>".into()), Some("alice".into()));
    host.status.slots[0].processes =
        Some(vec![Process { pid: 7, name, user, workload, ..Process::default() }]);
    fail(&mut host, 79).await;
    let incident = site.only_incident().await;
    close(&site).await;
    host.say_goodbye().await;
    healthy.wait_for(2).await;
    for service in &services {
        eventually("its request hangs", async || (service.requests() > 0).then_some(())).await;
        assert_eq!(service.log(&site).await[1].last_error, None, "the healthy one waited for a time-out");
    }

    // The first request times out, and the server stops during the second.
    site.advance(15);
    for service in &services {
        let error = async || site.get(&service.channel).await.json::<Channel>().last_error;
        assert!(eventually("it times out", error).await.contains("in time"));
        eventually("it is tried again", async || (service.requests() == 2).then_some(())).await;
    }
    let site = site.restart(TimeDelta::seconds(21)).await;
    empty_the_outbox(&site).await;

    for service in &services {
        let [opened, resolved] = service.posted().try_into().unwrap();
        let (text, link) = (opened.to_string(), format!("{}/incidents/{}", site.url, incident.id));
        let repair = incident.recommended.unwrap().label();
        for words in ["node-1", &incident.title, "everyone", "alice", "4242", repair, &link] {
            assert!(text.contains(words), "{words:?} is not in {text}");
        }
        if service.kind == ChannelKind::PagerDuty {
            assert_eq!(
                (&resolved["event_action"], &resolved["dedup_key"]),
                (&json!("resolve"), &opened["dedup_key"])
            );
            assert_ne!(twin.posted()[0]["dedup_key"], opened["dedup_key"]);
        } else {
            assert!(resolved.to_string().contains("The card was reseated"), "{resolved}");
        }
        assert_eq!(service.requests(), 6);
    }
}

#[tokio::test]
async fn two_servers_together_keep_to_each_services_rate() {
    let site = Site::start().await;
    let second = site.second_server().await;
    let services = all_services(&site, &["holds"]).await;
    for number in 0..27 {
        let mut host = site.host(&format!("node-{number}")).await;
        let drain = json!({"repair": "drain", "reason": "A new riser"});
        site.post(&format!("/api/v1/hosts/node-{number}/repairs"), drain).await.ok();
        host.say_goodbye().await;
    }
    empty_the_outbox(&site).await;
    for service in &services {
        assert_eq!((service.posted().len(), service.requests()), (27, 27), "{}", service.kind);
    }
    second.stop().await;
}

#[tokio::test]
async fn every_kind_of_notice_fits_every_service_however_long_its_texts() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let mut host = site.host("node-1").await;
    fail(&mut host, 79).await;
    host.say_goodbye().await;
    let mut of_incident: Value = receiver.first_of(NoticeKind::Opened).await;
    let services = all_services(&site, &["attention"]).await;

    let long = "<@U1> @everyone \"&\" *[a](b)* 🔥\n".repeat(400);
    for field in ["host", "title", "summary", "advice", "resolution"] {
        of_incident["data"][field] = json!(long);
    }
    of_incident["data"]["simulated"] = json!(true);
    of_incident["data"]["affected"] = json!(vec![json!({"pid": 7, "name": long, "user": long}); 32]);
    let (now, url) = (site.clock.now(), &site.url);
    let hold = json!({"id": 1, "host": long, "simulated": true, "owner": long, "reason": long, "since": now});
    let news = json!({"host": long, "simulated": true, "labels": {}, "summary": long, "holds": [hold]});
    let kinds = NoticeKind::ALL.iter().filter(|kind| kind.topic().is_some());
    for &kind in kinds.clone() {
        let mut body = match kind.topic() {
            Some(Topic::Incidents) => of_incident.clone(),
            _ if kind.as_str().starts_with("ho") => json!({"timestamp": now, "url": url, "data": news}),
            _ => json!({"timestamp": now, "url": url, "data": {"summary": long}}),
        };
        body["type"] = json!(kind);
        if kind == NoticeKind::Digest {
            let lines = vec![&long; 20];
            (body["data"]["storm_hosts"], body["data"]["recommended"]) = (json!(214), Value::Null);
            body["digest"] = json!({"since": now, "opened": 214, "resolved": 3, "open": 211, "hosts": 214, "lines": lines});
        } else if kind == NoticeKind::Resolved {
            body["data"]["state"] = json!("resolved");
        }
        let queue = sqlx::query(
            "INSERT INTO deliveries (channel_id, host_id, kind, body, created_at, next_attempt_at)
             SELECT channels.id, hosts.id, $1, $2, $3, $3 FROM channels, hosts WHERE kind <> 'webhook'",
        );
        queue.bind(kind).bind(body.to_string()).bind(now).execute(site.server.pool()).await.unwrap();
    }
    empty_the_outbox(&site).await;

    for service in &services {
        let posted = service.posted();
        assert_eq!(posted.len(), kinds.clone().count(), "{}", service.kind);
        assert!(service.log(&site).await.iter().all(|delivery| delivery.state == DeliveryState::Delivered));
        for (&kind, body) in kinds.clone().zip(posted).filter(|(_, body)| body["event_action"] != "resolve") {
            let (text, is_of_a_host) = (body.to_string(), kind.as_str().starts_with(['i', 'h']));
            assert_eq!(text.contains("Simulated"), is_of_a_host, "{kind} to {}", service.kind);
            for words in ["214 opened, 3 resolved", "The work on 214 hosts, such as", "each host's incident"]
            {
                assert_eq!(text.contains(words), kind == NoticeKind::Digest, "{words} in {kind}");
            }
            assert_eq!(text.contains("Other holds remain"), kind == NoticeKind::HoldReleased);
        }
    }
}
