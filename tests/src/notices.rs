//! Which channel hears of what, and the power-cycle webhook.

use axum::http::StatusCode;
use chrono::TimeDelta;
use gpuward_protocol::RepairId;
use gpuward_protocol::agent::Command;
use gpuward_protocol::api::NoticeKind::{
    HoldPlaced, HoldReleased, HostNotBack, Opened, PowerCycle, Resolved,
};
use gpuward_protocol::api::ProblemCode::{Conflict, Invalid};
use gpuward_protocol::api::{Delivery, DeliveryState, Hold, HostNotice, NoticeKind, Repair};
use serde_json::json;

use crate::support::{Receiver, ScriptedHost, Site, eventually, xid_line};

/// Oldest first.
async fn deliveries(site: &Site, receiver: &Receiver) -> Vec<Delivery> {
    let mut all = site.list(&format!("/api/v1/channels/{}/deliveries", receiver.channel.channel.id)).await;
    all.reverse();
    all
}

async fn queued(site: &Site, receiver: &Receiver) -> Vec<NoticeKind> {
    deliveries(site, receiver).await.iter().map(|delivery| delivery.kind).collect()
}

async fn last_once(site: &Site, receiver: &Receiver, holds: impl Fn(&Delivery) -> bool) -> Delivery {
    eventually("the delivery gets there", async || deliveries(site, receiver).await.pop().filter(&holds))
        .await
}

async fn drain(site: &Site, host: &str, reason: &str) {
    site.post(&format!("/api/v1/hosts/{host}/repairs"), json!({"repair": "drain", "reason": reason}))
        .await
        .ok();
}

async fn release_all(site: &Site) {
    for hold in site.list::<Hold>("/api/v1/holds").await {
        site.delete(&format!("/api/v1/holds/{}", hold.id)).await.ok();
    }
}

/// Has a GPU fall off the bus, and starts the reboot that it needs.
async fn begin_reboot(site: &Site, host: &mut ScriptedHost) -> RepairId {
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.report().await.ok();
    let repairs = format!("/api/v1/incidents/{}/repairs", site.only_incident().await.id);
    let repair: Repair = site.post(&repairs, json!({"repair": "reboot"})).await.json();
    host.carry_out(Command::SaveEvidence).await;
    host.carry_out(Command::Reboot { interrupt_jobs: false }).await;
    repair.id
}

/// Lets a reboot's time run out, and gives the route that cycles its host's power.
async fn stay_down(site: &Site, repair: RepairId) -> String {
    let path = format!("/api/v1/repairs/{repair}");
    site.advance(21 * 60);
    eventually("the host is overdue", async || {
        site.get(&path).await.json::<Repair>().host_not_back.then_some(())
    })
    .await;
    format!("{path}/power-cycle")
}

/// A site with a power-cycle webhook, and a host that did not come back.
async fn stranded() -> (Site, Receiver, ScriptedHost, String) {
    let site = Site::start().await;
    let bmc = Receiver::subscribe_with(&site, json!({"kind": "power-cycle"})).await;
    let mut host = site.host("node-1").await;
    let cycle = stay_down(&site, begin_reboot(&site, &mut host).await).await;
    (site, bmc, host, cycle)
}

#[tokio::test]
async fn a_repaired_fault_is_two_notices_to_people_and_its_hold_to_a_script() {
    let site = Site::start().await;
    let people = Receiver::subscribe_with(&site, json!({})).await;
    let script = Receiver::subscribe_with(&site, json!({"topics": ["holds"]})).await;
    let mut host = site.host("node-1").await;
    begin_reboot(&site, &mut host).await;
    host.reboot();
    host.report().await.ok();
    host.pass_deep_probe().await;
    assert_eq!(queued(&site, &people).await, [Opened, Resolved]);
    assert_eq!(queued(&site, &script).await, [HoldPlaced, HoldReleased]);
}

#[tokio::test]
async fn a_hosts_holds_arrive_in_order_with_what_is_left_and_delay_no_other_host() {
    let site = Site::start().await;
    let script = Receiver::subscribe_with(&site, json!({"topics": ["holds"]})).await;
    let _hosts = [site.host("node 1").await, site.host("node-2").await];
    script.will_answer((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "30")]));
    drain(&site, "node 1", "a new cable").await;
    last_once(&site, &script, |delivery| delivery.last_error.is_some()).await;
    drain(&site, "node 1", "new firmware").await;
    release_all(&site).await;
    drain(&site, "node-2", "a new fan").await;
    last_once(&site, &script, |delivery| delivery.state == DeliveryState::Delivered).await;
    site.advance(30);

    eventually("all have arrived", async || (script.requests() == 6).then_some(())).await;
    let notices: Vec<HostNotice> = script.bodies().into_iter().map(|(_, notice)| notice).collect();
    let heard: Vec<_> = notices.iter().map(|it| (&*it.data.host, it.kind, it.data.holds.len())).collect();
    assert_eq!(heard[..2], [("node 1", HoldPlaced, 1), ("node-2", HoldPlaced, 1)]);
    let in_order = [(HoldPlaced, 1), (HoldPlaced, 2), (HoldReleased, 1), (HoldReleased, 0)];
    assert_eq!(heard[2..], in_order.map(|(kind, holds)| ("node 1", kind, holds)));
    assert_eq!(notices[0].url, format!("{}/hosts/node%201", site.url));
}

#[tokio::test]
async fn a_channel_that_heard_of_a_hold_hears_of_its_release_after_a_relabelling() {
    let site = Site::start().await;
    let script = Receiver::subscribe_with(&site, json!({"topics": ["holds"], "labels": {"rack": "a"}})).await;
    let mut host = site.host("node-1").await;
    for rack in ["a", "b"] {
        host.inventory.labels.insert("rack".into(), rack.into());
        host.report().await.ok();
        drain(&site, "node-1", rack).await;
    }
    release_all(&site).await;
    drain(&site, "node-1", "none of its business").await;
    assert_eq!(queued(&site, &script).await, [HoldPlaced, HoldPlaced, HoldReleased, HoldReleased]);
}

#[tokio::test]
async fn a_maintenance_window_puts_off_alerts_and_not_holds() {
    let site = Site::start().await;
    let all = Receiver::subscribe_with(&site, json!({"topics": ["incidents", "attention", "holds"]})).await;
    let mut host = site.host("node-1").await;
    let ends_at = site.clock.now() + TimeDelta::hours(1);
    let window = json!({"hosts": {"names": ["node-1"]}, "ends_at": ends_at, "reason": "cabling", "keep_sampling": true});
    site.post("/api/v1/maintenance-windows", window).await.ok();
    stay_down(&site, begin_reboot(&site, &mut host).await).await;
    assert_eq!(queued(&site, &all).await, [HoldPlaced]);
    site.advance(3600);
    let late: HostNotice = all.first_of(HostNotBack).await;
    assert_eq!((late.data.holds.len(), site.count("muted_notices").await), (1, 0));
}

#[tokio::test]
async fn a_power_cycle_goes_to_its_own_endpoint_alone() {
    let site = Site::start().await;
    let people = Receiver::subscribe_with(&site, json!({"topics": ["attention"]})).await;
    let mut host = site.host("node-1").await;
    host.inventory.labels.insert("rack".into(), "r12".into());
    let cycle = stay_down(&site, begin_reboot(&site, &mut host).await).await;
    site.post(&cycle, ()).await.refused(Conflict, "No power-cycle webhook");

    let bmc = Receiver::subscribe_with(&site, json!({"kind": "power-cycle"})).await;
    let repair: Repair = site.post(&cycle, ()).await.json();
    let HostNotice { data, timestamp, .. } = bmc.first_of(PowerCycle).await;
    assert_eq!((&*data.host, &*data.labels["rack"], data.repair_id), ("node-1", "r12", Some(repair.id)));
    assert_eq!(data.expires_at, Some(timestamp + TimeDelta::minutes(5)));
    assert_eq!(
        (queued(&site, &people).await, queued(&site, &bmc).await),
        (vec![HostNotBack], vec![PowerCycle])
    );

    for (kind, topics, code, words) in [
        ("power-cycle", json!(null), Conflict, "already a power-cycle channel"),
        ("power-cycle", json!(["holds"]), Invalid, "nothing else"),
        ("webhook", json!([]), Invalid, "no topics"),
    ] {
        let channel = json!({"name": "another", "kind": kind, "url": site.url, "topics": topics});
        site.post("/api/v1/channels", channel).await.refused(code, words);
    }
}

#[tokio::test]
async fn a_power_cycle_that_has_to_wait_is_withdrawn_and_not_sent_late() {
    let (site, bmc, mut host, cycle) = stranded().await;
    for (attempts, reason) in (1..).zip(["expired", "repair has ended", "global stop", "reporting again"]) {
        bmc.will_answer((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "200")]));
        let repair: Repair = site.post(&cycle, ()).await.json();
        let cancel = async || site.post(&format!("/api/v1/repairs/{}/cancel", repair.id), ()).await;
        last_once(&site, &bmc, |delivery| {
            delivery.state == DeliveryState::Pending && delivery.last_error.is_some()
        })
        .await;
        match reason {
            "expired" => site.advance(301),
            "repair has ended" => cancel().await.ok(),
            "global stop" => site.post("/api/v1/automation/stop", json!({})).await.ok(),
            _ => {
                host.reboot();
                host.report().await.ok();
            }
        }
        // The next attempt is due, so the courier must have decided against it.
        site.advance(200);
        let withdrawn = last_once(&site, &bmc, |delivery| delivery.state != DeliveryState::Pending).await;
        assert_eq!((withdrawn.state, bmc.requests()), (DeliveryState::Withdrawn, attempts), "{reason}");
        assert!(withdrawn.last_error.unwrap().contains(reason), "{reason}");
        cancel().await;
    }
}

#[tokio::test]
async fn a_power_cycle_is_repeated_only_where_it_cannot_have_happened() {
    let (site, bmc, _host, cycle) = stranded().await;
    bmc.will_answer(StatusCode::SERVICE_UNAVAILABLE);
    bmc.will_answer(StatusCode::GATEWAY_TIMEOUT);
    site.post(&cycle, ()).await.ok();
    let ended = last_once(&site, &bmc, |delivery| delivery.state != DeliveryState::Pending).await;
    assert_eq!((ended.state, bmc.requests()), (DeliveryState::Abandoned, 2));
}
