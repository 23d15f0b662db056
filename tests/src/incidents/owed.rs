//! News that is easily lost: muted twice over, changed on the way, or outnumbered.

use chrono::TimeDelta;
use gpuward_protocol::Class;
use gpuward_protocol::api::NoticeKind::Opened;
use gpuward_protocol::api::{HostNotice, MaintenanceWindow, Silence};
use serde_json::json;

use super::routing::{channel, silence, storm_of, told, told_of, until_told};
use super::{path, rack, strike};
use crate::support::{Receiver, Site, eventually};

#[tokio::test]
async fn neither_overlapping_mutes_nor_a_change_of_class_loses_a_beginning() {
    let site = Site::start().await;
    let (all, hardware) =
        (channel(&site, json!({})).await, channel(&site, json!({"classes": ["hardware"]})).await);
    let mut hosts = rack(&site, "a", 2).await;

    // It opens under a silence, which ends inside a window.
    let quiet: Silence = silence(&site, 60, json!({"code": 79})).await.json();
    let muted = strike(&site, &mut hosts[0], 0, 79).await;
    let ends_at = site.clock.now() + TimeDelta::hours(1);
    let window =
        json!({"hosts": {"names": ["a-1"]}, "reason": "Risers", "ends_at": ends_at, "keep_sampling": true});
    let window: MaintenanceWindow = site.post("/api/v1/maintenance-windows", window).await.json();
    site.post(&format!("/api/v1/silences/{}/end", quiet.id), ()).await.ok();
    assert_eq!(told(&site, &all).await, []);
    site.post(&format!("/api/v1/maintenance-windows/{}/end", window.id), ()).await.ok();
    until_told(&site, &all, muted.id, &[Opened]).await;

    // It becomes a hardware fault, and no more severe.
    let first = strike(&site, &mut hosts[1], 0, 119).await;
    assert_eq!((first.class, told_of(&site, &hardware, first.id).await), (Class::Driver, vec![]));
    let then = strike(&site, &mut hosts[1], 0, 79).await;
    assert_eq!((then.id, then.class, then.severity), (first.id, Class::Hardware, first.severity));
    until_told(&site, &hardware, first.id, &[Opened]).await;
    assert_eq!(told_of(&site, &all, first.id).await, [Opened]);
}

#[tokio::test]
async fn an_odd_one_out_is_not_buried_in_the_storm_that_it_comes_with() {
    let site = Site::start().await;
    let all = channel(&site, json!({})).await;
    let mut hosts = rack(&site, "a", 20).await;
    let quiet: Silence = silence(&site, 60, json!({"kind": "xid"})).await.json();
    let odd = strike(&site, &mut hosts[0], 0, 48).await;
    for host in &mut hosts[1..] {
        strike(&site, host, 0, 79).await;
    }
    site.post(&format!("/api/v1/silences/{}/end", quiet.id), ()).await.ok();
    let storm = storm_of(&site, 19).await;
    let mut opened: Vec<_> = told(&site, &all).await.iter().map(|notice| notice.data.id).collect();
    opened.sort();
    assert_eq!(opened, [odd.id, storm.id]);
}

#[tokio::test]
async fn a_storms_calls_for_a_person_end_in_one_that_stands_for_the_rest() {
    let site = Site::start().await;
    let attention = Receiver::subscribe_with(&site, json!({"topics": ["attention"]})).await;
    let mut incidents = Vec::new();
    for host in &mut rack(&site, "a", 7).await {
        incidents.push(strike(&site, host, 0, 79).await);
    }
    let storm = storm_of(&site, 7).await;
    for incident in &incidents {
        site.post(&path(incident, "repairs"), json!({"repair": "drain", "reason": "Risers"})).await.ok();
        site.post(&path(incident, "resolve"), json!({"reason": "Reseated"})).await.ok();
    }
    assert_eq!(site.count("deliveries WHERE kind = 'host.needs_person'").await, 5);
    let last = eventually("the call for the rest arrives", async || {
        attention
            .bodies::<HostNotice>()
            .into_iter()
            .find(|(_, notice)| notice.data.incident_id == Some(storm.id))
    });
    assert_eq!(last.await.1.data.host, "a-5");
}
