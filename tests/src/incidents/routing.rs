//! Who is told what and when, as timelines on the server's clock.

use gpuward_protocol::api::NoticeKind::{self, Digest, HoldPlaced, Opened, Resolved, StillOpen};
use gpuward_protocol::api::ProblemCode::{Conflict, Invalid, NotFound};
use gpuward_protocol::api::{Incident, Needs, Notice, Role, Silence, StepBack};
use gpuward_protocol::{IncidentId, Severity};
use serde_json::{Value, json};

use super::{arrived, detail, path, rack, strike, until_dark};
use crate::jobs::first_page;
use crate::support::{Answer, Api, Receiver, ScriptedHost, Site, eventually, xid_line};

/// A program's bad address, which is only information.
const APPLICATION: u32 = 31;

pub async fn channel(site: &Site, mut filter: Value) -> Receiver {
    filter["topics"] = json!(["incidents"]);
    Receiver::subscribe_with(site, filter).await
}

/// Lets time pass in steps that are too short for a host to count as silent.
async fn wait(site: &Site, hosts: &mut [ScriptedHost], seconds: i64) {
    for _ in 0..seconds / 30 {
        site.advance(30);
        for host in &mut *hosts {
            host.report().await.ok();
        }
    }
}

/// Everything that a channel has been told, once the router and the courier have nothing left to do.
pub async fn told(site: &Site, receiver: &Receiver) -> Vec<Notice> {
    let is_settled = async || (site.count("incidents WHERE unsettled").await == 0).then_some(());
    eventually("the router is done", is_settled).await;
    arrived(site, receiver).await
}

pub async fn told_of(site: &Site, receiver: &Receiver, id: IncidentId) -> Vec<NoticeKind> {
    told(site, receiver)
        .await
        .iter()
        .filter(|notice| notice.data.id == id)
        .map(|notice| notice.kind)
        .collect()
}

pub async fn until_told(site: &Site, receiver: &Receiver, id: IncidentId, expected: &[NoticeKind]) {
    let what = format!("a channel is told {expected:?}");
    let kinds = eventually(&what, async || {
        Some(told_of(site, receiver, id).await).filter(|kinds| kinds.len() >= expected.len())
    });
    assert_eq!(kinds.await, expected);
}

pub async fn silence(site: &Site, minutes: i64, mut body: Value) -> Answer {
    body["reason"] = json!("Risers on order");
    body["ends_at"] = json!(site.clock.now() + chrono::TimeDelta::minutes(minutes));
    site.post("/api/v1/silences", body).await
}

async fn resolve(site: &Site, incident: &Incident) {
    site.post(&path(incident, "resolve"), json!({"reason": "Reseated"})).await.ok();
}

pub async fn storm_of(site: &Site, hosts: i32) -> Incident {
    eventually(&format!("a storm has {hosts} hosts"), async || {
        site.open_incidents().await.into_iter().find(|it| it.storm_hosts == Some(hosts))
    })
    .await
}

#[tokio::test]
async fn filters_silences_and_reminders_decide_the_news_and_never_keep_an_end_back() {
    let site = Site::start().await;
    let _second = site.second_server().await;
    let on_call = channel(&site, json!({"labels": {"rack": "a"}, "remind_minutes": 2})).await;
    let users = channel(&site, json!({"classes": ["application"], "min_severity": "info"})).await;
    let script = Receiver::subscribe_with(&site, json!({"topics": ["holds"], "labels": {"rack": "b"}})).await;
    let mut hosts = rack(&site, "a", 2).await;
    hosts.extend(rack(&site, "b", 1).await);

    let first = strike(&site, &mut hosts[0], 0, 79).await;
    let program = strike(&site, &mut hosts[2], 0, APPLICATION).await;
    for (receiver, incident) in [(&on_call, &first), (&users, &program)] {
        let notices = told(&site, receiver).await;
        assert_eq!(Vec::from_iter(notices.iter().map(|it| (it.kind, it.data.id))), [(Opened, incident.id)]);
    }
    for host in ["a-2", "b-1"] {
        site.post(&format!("/api/v1/hosts/{host}/repairs"), json!({"repair": "drain", "reason": "A fan"}))
            .await
            .ok();
    }
    assert_eq!(script.first_of::<Value>(HoldPlaced).await["data"]["host"], "b-1");

    wait(&site, &mut hosts, 120).await;
    until_told(&site, &on_call, first.id, &[Opened, StillOpen]).await;
    site.post(&path(&first, "acknowledgement"), ()).await.ok();

    silence(&site, 3, json!({})).await.refused(Invalid, "every alert");
    silence(&site, 0, json!({"code": 79})).await.refused(Invalid, "ends_at");
    silence(&site, 3, json!({"hosts": {"names": ["a-9"]}})).await.refused(NotFound, "a-9");
    let quiet: Silence =
        silence(&site, 3, json!({"hosts": {"labels": {"rack": "a"}}, "code": 79})).await.json();
    assert_eq!((quiet.incidents, quiet.active), (1, true));
    let second = strike(&site, &mut hosts[1], 0, 79).await;
    assert_eq!(second.silence_id, Some(quiet.id));
    let needs: Needs = site.get("/api/v1/fleet/needs").await.json();
    let need = needs.incidents.iter().find(|need| need.id == second.id).unwrap();
    assert_eq!(need.stepped_back, Some(StepBack::Silenced));
    wait(&site, &mut hosts, 150).await;
    assert_eq!(told(&site, &on_call).await.len(), 2);

    wait(&site, &mut hosts, 30).await;
    until_told(&site, &on_call, second.id, &[Opened]).await;
    until_told(&site, &on_call, first.id, &[Opened, StillOpen, StillOpen]).await;
    site.post(&format!("/api/v1/silences/{}/end", quiet.id), ()).await.refused(Conflict, "already ended");

    // Only the one that nobody has taken is brought up again.
    wait(&site, &mut hosts, 120).await;
    until_told(&site, &on_call, second.id, &[Opened, StillOpen]).await;

    silence(&site, 60, json!({"class": "hardware"})).await.ok();
    hosts[0].inventory.labels.insert("rack".into(), "elsewhere".into());
    hosts[0].report().await.ok();
    resolve(&site, &first).await;
    assert_eq!(told_of(&site, &on_call, first.id).await, [Opened, StillOpen, StillOpen, Resolved]);
    assert!(script.bodies::<Value>().iter().all(|(_, body)| body["data"]["host"] == "b-1"));
    assert_eq!(site.count("audit_log WHERE action = 'silence.added'").await, 2);
}

#[tokio::test]
async fn an_incident_that_was_busy_when_its_storm_began_joins_it_later() {
    let site = Site::start().await;
    let all = channel(&site, json!({})).await;
    let mut hosts = rack(&site, "a", 5).await;
    let first = strike(&site, &mut hosts[0], 0, 79).await;
    let mut busy = site.server.pool().begin().await.unwrap();
    let lock = sqlx::query("SELECT FROM incidents WHERE id = $1 FOR NO KEY UPDATE");
    lock.bind(first.id).execute(&mut *busy).await.unwrap();
    for host in &mut hosts[1..] {
        strike(&site, host, 0, 79).await;
    }
    let storm = storm_of(&site, 4).await;
    busy.rollback().await.unwrap();
    assert_eq!(storm_of(&site, 5).await.id, storm.id);
    assert_eq!(told_of(&site, &all, first.id).await, [Opened]);
}

#[tokio::test]
async fn a_storm_that_ends_just_as_a_child_is_news_again_is_told_of_once() {
    let site = Site::start().await;
    let all = channel(&site, json!({})).await;
    let mut hosts = rack(&site, "a", 5).await;
    for host in &mut hosts {
        strike(&site, host, 0, 79).await;
    }
    let storm = storm_of(&site, 5).await;
    wait(&site, &mut hosts, 90).await;
    let raised_and_resolved = sqlx::query(
        "UPDATE incidents SET raised_at = $2, resolved_at = $2, resolution = '', unsettled = true WHERE parent_id = $1",
    );
    raised_and_resolved.bind(storm.id).bind(site.clock.now()).execute(site.server.pool()).await.unwrap();
    let mut kinds = told_of(&site, &all, storm.id).await;
    kinds.retain(|&kind| kind != Digest);
    assert_eq!(kinds, [Opened, Resolved]);
}

#[tokio::test]
async fn a_storm_through_two_servers_is_one_parent_for_each_channel_that_wants_any_of_it() {
    let site = Site::start().await;
    let second = site.second_server().await;
    let (all, row_b) =
        (channel(&site, json!({})).await, channel(&site, json!({"labels": {"rack": "b"}})).await);
    let mut hosts = rack(&site, "a", 6).await;
    for number in 1..=6 {
        let mut host =
            ScriptedHost::calling(&Api::anonymous(second.url()), &site.clock, &format!("c-{number}"));
        host.inventory.versions.driver = Some("580.95.05".into());
        host.enrol().await.ok();
        hosts.push(host);
    }
    hosts.extend(rack(&site, "b", 2).await);

    let first = strike(&site, &mut hosts[0], 0, 79).await;
    assert_eq!(site.count("deliveries").await, 1, "the first notice waits for nothing");
    let reports = hosts[1..12].iter_mut().map(async |host| {
        host.log(xid_line(0, 79, "GPU has fallen off the bus."));
        host.report().await.ok();
    });
    futures_util::future::join_all(reports).await;
    let storm = storm_of(&site, 12).await;
    assert_eq!(
        (storm.title.as_str(), storm.code, storm.severity),
        ("Xid 79 on 12 hosts", Some(79), Severity::Critical)
    );
    let facts = detail(&site, &storm).await.storm.unwrap();
    assert!(facts.shared.contains(&"driver 580.95.05 (12 of its 14 hosts)".to_owned()), "{facts:?}");
    let needs: Needs = site.get("/api/v1/fleet/needs").await.json();
    assert_eq!(Vec::from_iter(needs.incidents.iter().map(|need| (need.id, need.gpus))), [(storm.id, 12)]);
    assert_eq!(told_of(&site, &all, storm.id).await, [Opened]);
    assert!(all.requests() <= 5, "{} notices", all.requests());
    assert_eq!(row_b.requests(), 0);

    // A channel that wanted none of it so far hears of it with its first host. The others get a digest.
    strike(&site, &mut hosts[12], 0, 79).await;
    until_told(&site, &row_b, storm.id, &[Opened]).await;
    resolve(&site, &first).await;
    assert_eq!(told_of(&site, &all, first.id).await, [Opened, Resolved]);
    wait(&site, &mut hosts, 90).await;
    until_told(&site, &all, storm.id, &[Opened, Digest]).await;
    let digest = all.first_of::<Notice>(Digest).await.digest.unwrap();
    assert_eq!((digest.resolved, digest.open, digest.hosts), (1, 12, 13));
    assert!(digest.lines.iter().any(|line| line.starts_with("b-1: ")), "{digest:?}");

    // Its silence covers what it held then, and no newcomer.
    site.post(&path(&storm, "silence"), json!({"minutes": 1})).await.ok();
    let late = strike(&site, &mut hosts[13], 0, 79).await;
    until_told(&site, &row_b, late.id, &[Opened]).await;
    wait(&site, &mut hosts, 60).await;
    until_told(&site, &row_b, storm.id, &[Opened, StillOpen]).await;

    site.post(&path(&storm, "resolve"), json!({"reason": "Enough"})).await.refused(Conflict, "many hosts");
    for child in site.list::<Incident>(&format!("/api/v1/incidents?state=open&parent={}", storm.id)).await {
        resolve(&site, &child).await;
    }
    until_told(&site, &all, storm.id, &[Opened, Digest, StillOpen, Resolved]).await;
    // It gets a digest as well if the router saw its host cured before the last.
    assert_eq!(told_of(&site, &row_b, storm.id).await.last(), Some(&Resolved));
    assert_eq!(site.only_incident().await.id, late.id);
    let notices = told(&site, &all).await;
    let count = |kind| notices.iter().filter(|notice| notice.kind == kind).count();
    assert_eq!(count(Opened), count(Resolved) + 1);
}

#[tokio::test]
async fn a_mixed_flood_that_outlasts_its_silence_is_one_notice() {
    let site = Site::start().await;
    let all = channel(&site, json!({})).await;
    let mut hosts = rack(&site, "a", 24).await;
    let quiet: Silence = silence(&site, 60, json!({"kind": "xid"})).await.json();
    // Four hosts for each, which is one short of a storm of its own.
    for (host, code) in hosts.iter_mut().zip([48, 62, 64, 74, 79, 119].into_iter().cycle()) {
        strike(&site, host, 0, code).await;
    }
    assert_eq!(told(&site, &all).await, []);

    site.post(&format!("/api/v1/silences/{}/end", quiet.id), ()).await.ok();
    let storm = storm_of(&site, 24).await;
    let [notice] = told(&site, &all).await.try_into().unwrap();
    assert_eq!((notice.kind, notice.data.title.as_str()), (Opened, "24 incidents at once, on 24 hosts"));
    assert!(storm.summary.contains("Xid 48 (4)") && storm.summary.contains("rack=a"), "{}", storm.summary);

    // A fifth of one kind is not lost among the rest.
    strike(&site, &mut rack(&site, "b", 1).await[0], 0, 79).await;
    let alike = storm_of(&site, 5).await;
    assert_eq!(alike.title, "Xid 79 on 5 hosts");
    assert_eq!(told_of(&site, &all, alike.id).await, [Opened]);

    // After its hour a storm takes in no more.
    let age = sqlx::query("UPDATE storms SET grows_until = grows_until - interval '1 hour'");
    age.execute(site.server.pool()).await.unwrap();
    let late = strike(&site, &mut rack(&site, "c", 1).await[0], 0, 79).await;
    until_told(&site, &all, late.id, &[Opened]).await;
}

#[tokio::test]
async fn an_outage_is_routed_and_silenced_by_its_hosts() {
    let site = Site::start().await;
    let mut channels = Vec::new();
    for name in ["a", "b", "c"] {
        channels.push(channel(&site, json!({"labels": {"rack": name}, "min_severity": "critical"})).await);
    }
    let (_a, _b, mut alive) =
        (rack(&site, "a", 2).await, rack(&site, "b", 2).await, rack(&site, "c", 1).await);
    let quiet: Silence = silence(&site, 60, json!({"hosts": {"labels": {"rack": "b"}}})).await.json();
    until_dark(&site, &mut alive, 62, 4).await;
    let [notice] = told(&site, &channels[0]).await.try_into().unwrap();
    assert_eq!((notice.data.outage_hosts, channels[1].requests()), (Some(4), 0));

    site.post(&format!("/api/v1/silences/{}/end", quiet.id), ()).await.ok();
    until_told(&site, &channels[1], notice.data.id, &[Opened]).await;
    assert_eq!((told(&site, &channels[0]).await.len(), channels[2].requests()), (1, 0));
}

#[tokio::test]
async fn an_operator_opens_a_storm_silences_its_fault_and_ends_the_silence() {
    let site = Site::start().await;
    let browser = first_page(&site, Role::Operator).await;
    let mut hosts = rack(&site, "a", 5).await;
    for host in &mut hosts {
        strike(&site, host, 0, 79).await;
    }
    browser.click_saying("incident-row", "", "Xid 79 on 5 hosts").await;
    browser.shows("storm", "", &["5 of 5 incidents", "rack=a (5 of its 5 hosts)", "reboot"]).await;
    browser.counts("storm-child", "", 5).await;

    browser.go_to("/incidents").await;
    browser.click("silences", "").await;
    browser.click("new-silence", "").await;
    browser.fill("host-labels", "rack=a").await;
    browser.fill("silence-code", "79").await;
    browser.fill("silence-reason", "Risers on order").await;
    browser.click("add-silence", "").await;
    browser.shows("silence", "[data-active='true']", &["rack=a", "code 79"]).await;
    browser.go_to("/incidents").await;
    browser.reads("standing", "Silenced").await;

    browser.click("silences", "").await;
    browser.click("end-silence", " button").await;
    browser.click("confirm", "").await;
    browser.counts("silence", "[data-active='false']", 1).await;
    browser.close().await;
}
