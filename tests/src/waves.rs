//! One repair on many hosts, in waves.

use chrono::TimeDelta;
use gpuward_protocol::agent::{ActionOutcome, Command, ProbeOutcome};
use gpuward_protocol::api::ProblemCode::{Conflict, Invalid, NotFound};
use gpuward_protocol::api::TurnState::{Failed, Pending, Running, Skipped, Succeeded};
use gpuward_protocol::api::{
    FleetNotice, Hold, NoticeKind, Origin, Repair, Rollout, RolloutPreview, RolloutState, Turn, TurnState,
};
use serde_json::{Value, json};

use crate::support::{Receiver, ScriptedHost, Site, eventually, xid_line};

const ROLLOUTS: &str = "/api/v1/rollouts";

/// `node-1` and so on, all in the pool `a`, under limits that leave room for every wave here.
pub async fn pool<const HOSTS: usize>(site: &Site) -> [ScriptedHost; HOSTS] {
    limit_repairs_at_once(site, 10).await;
    let mut hosts = std::array::from_fn(|index| ScriptedHost::new(site, &format!("node-{}", index + 1)));
    for host in &mut hosts {
        host.inventory.labels.insert("pool".into(), "a".into());
        host.enrol().await.ok();
        host.report().await.ok();
    }
    hosts
}

async fn limit_repairs_at_once(site: &Site, most: u32) {
    let share = json!({"percent": 0, "at_least": most, "at_most": most});
    site.put("/api/v1/automation/limits", json!({"fleet_at_once": share})).await.ok();
}

/// A reload of the UVM module on the whole pool, with `changes`.
fn request(changes: Value) -> Value {
    let mut request = json!({"hosts": {"labels": {"pool": "a"}}, "request": {"repair": "reload-uvm"}});
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

async fn start(site: &Site, changes: Value) -> String {
    format!("{ROLLOUTS}/{}", site.post(ROLLOUTS, request(changes)).await.json::<Rollout>().id)
}

async fn turns_become(site: &Site, rollout: &str, states: &[TurnState]) -> Vec<Turn> {
    eventually(&format!("the hosts are {states:?}"), async || {
        let turns: Vec<Turn> = site.list(&format!("{rollout}/hosts")).await;
        turns.iter().map(|turn| &turn.state).eq(states).then_some(turns)
    })
    .await
}

async fn rollout_once(site: &Site, rollout: &str, holds: impl Fn(&Rollout) -> bool) -> Rollout {
    eventually("the rollout gets there", async || Some(site.get(rollout).await.json()).filter(&holds)).await
}

async fn waits_for(site: &Site, rollout: &str, words: &str) {
    let says = |rollout: &Rollout| rollout.detail.as_ref().is_some_and(|detail| detail.contains(words));
    assert_eq!(rollout_once(site, rollout, says).await.state, RolloutState::Running);
}

async fn reload(host: &mut ScriptedHost) {
    host.carry_out(Command::SaveEvidence).await;
    host.carry_out(Command::ReloadUvm).await;
}

async fn verify(host: &mut ScriptedHost) {
    let probe = host.next_action().await;
    host.answer(&probe, ActionOutcome::Done, &[ProbeOutcome::Pass; 2]).await;
}

pub async fn pass(host: &mut ScriptedHost) {
    reload(host).await;
    verify(host).await;
}

pub async fn fail(host: &mut ScriptedHost) {
    host.carry_out(Command::SaveEvidence).await;
    let reload = host.next_action().await;
    host.answer(&reload, ActionOutcome::Failed, &[]).await;
}

#[tokio::test]
async fn each_wave_begins_once_the_last_is_verified_on_any_server_and_after_a_restart() {
    let site = Site::start().await;
    let mut hosts = pool::<4>(&site).await;
    site.host("other").await;
    let settings = json!({"wave_size": 2, "canary": true});
    let preview = format!("{ROLLOUTS}/preview?limit=3");
    let first: RolloutPreview = site.post(&preview, request(settings.clone())).await.json();
    let rest = format!("{preview}&cursor={}", first.next.unwrap());
    let rest: RolloutPreview = site.post(&rest, request(settings.clone())).await.json();
    let planned: Vec<_> =
        first.items.iter().chain(&rest.items).map(|item| (&*item.host, item.wave)).collect();
    assert_eq!(planned, [("node-1", 1), ("node-2", 2), ("node-3", 2), ("node-4", 3)]);
    assert_eq!((first.hosts, first.waves, site.count("repairs").await), (4, 3, 0));

    let rollout = start(&site, settings).await;
    reload(&mut hosts[0]).await;
    let site = site.restart(TimeDelta::zero()).await;
    let second = site.second_server().await;
    turns_become(&site, &rollout, &[Running, Pending, Pending, Pending]).await;
    verify(&mut hosts[0]).await;
    turns_become(&site, &rollout, &[Succeeded, Running, Running, Pending]).await;
    pass(&mut hosts[2]).await;
    reload(&mut hosts[1]).await;
    turns_become(&site, &rollout, &[Succeeded, Running, Succeeded, Pending]).await;
    verify(&mut hosts[1]).await;
    pass(&mut hosts[3]).await;

    let finished = rollout_once(&site, &rollout, |rollout| rollout.ended_at.is_some()).await;
    assert_eq!((finished.state, finished.wave, finished.hosts.succeeded), (RolloutState::Finished, 3, 4));
    let turns = turns_become(&site, &rollout, &[Succeeded; 4]).await;
    assert!(turns.iter().map(|turn| turn.wave.unwrap()).eq([1, 2, 2, 3]));
    let repairs: Vec<Repair> = site.list("/api/v1/repairs").await;
    assert_eq!(repairs.len(), 4);
    assert!(
        repairs
            .iter()
            .all(|repair| (repair.origin, &repair.started_by) == (Origin::Rollout, &finished.started_by))
    );
    assert_eq!(site.list::<Hold>("/api/v1/holds").await, []);
    second.stop().await;
}

#[tokio::test]
async fn the_first_failure_stops_it_until_a_person_resumes_it() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe_with(&site, json!({"topics": ["attention"]})).await;
    let mut hosts = pool::<4>(&site).await;
    let rollout = start(&site, json!({"wave_size": 2, "canary": true})).await;
    let resume = format!("{rollout}/resume");
    site.post(&resume, json!({})).await.refused(Conflict, "not stopped");
    fail(&mut hosts[0]).await;
    turns_become(&site, &rollout, &[Failed, Pending, Pending, Pending]).await;
    let stopped: Rollout = site.get(&rollout).await.json();
    assert_eq!((stopped.state, site.count("repairs").await), (RolloutState::Stopped, 1));
    let notice: FleetNotice = receiver.first_of(NoticeKind::RolloutStopped).await;
    assert!(notice.data.summary.contains("node-1"));
    assert_eq!(Some(notice.data.summary), stopped.detail);

    // No host has passed yet, so the next one is a canary too.
    site.post(&resume, json!({})).await.ok();
    fail(&mut hosts[1]).await;
    turns_become(&site, &rollout, &[Failed, Failed, Pending, Pending]).await;
    site.post(&resume, json!({"retry": true})).await.ok();
    pass(&mut hosts[0]).await;
    turns_become(&site, &rollout, &[Succeeded, Running, Running, Pending]).await;
}

#[tokio::test]
async fn a_host_that_passed_and_broke_again_stops_the_next_wave() {
    let site = Site::start().await;
    let mut hosts = pool::<3>(&site).await;
    let rollout = start(&site, json!({"wave_size": 2})).await;
    pass(&mut hosts[0]).await;
    site.advance(1);
    hosts[0].log(xid_line(0, 79, "GPU has fallen off the bus."));
    hosts[0].report().await.ok();
    pass(&mut hosts[1]).await;
    let turns = turns_become(&site, &rollout, &[Failed, Succeeded, Pending]).await;
    assert!(turns[0].detail.as_ref().unwrap().contains(&site.only_incident().await.title));
    assert_eq!(site.get(&rollout).await.json::<Rollout>().state, RolloutState::Stopped);
}

#[tokio::test]
async fn a_host_that_cannot_take_the_repair_stops_it_unless_it_may_be_skipped() {
    let site = Site::start().await;
    let mut hosts = pool::<3>(&site).await;
    hosts[0].inventory.allowed_repairs.clear();
    hosts[0].report().await.ok();
    let preview: RolloutPreview = site.post(&format!("{ROLLOUTS}/preview"), request(json!({}))).await.json();
    assert!(preview.items.iter().map(|item| item.preview.obstacle.is_some()).eq([true, false, false]));

    let strict = start(&site, json!({"wave_size": 3})).await;
    let turns = turns_become(&site, &strict, &[Failed, Pending, Pending]).await;
    assert_eq!((&turns[0].detail, site.count("repairs").await), (&preview.items[0].preview.obstacle, 0));

    let lenient = start(&site, json!({"wave_size": 3, "canary": true, "skip_blocked": true})).await;
    reload(&mut hosts[1]).await;
    turns_become(&site, &lenient, &[Skipped, Running, Pending]).await;
    let stopped: Vec<Rollout> = site.list(&format!("{ROLLOUTS}?state=stopped")).await;
    assert_eq!((stopped.len(), stopped[0].hosts.failed, stopped[0].hosts.pending), (1, 1, 2));
}

#[tokio::test]
async fn cancelling_calls_off_what_has_changed_nothing_and_verifies_the_rest() {
    let site = Site::start().await;
    let mut hosts = pool::<3>(&site).await;
    let rollout = start(&site, json!({"wave_size": 2})).await;
    turns_become(&site, &rollout, &[Running, Running, Pending]).await;
    reload(&mut hosts[0]).await;
    let cancel = format!("{rollout}/cancel");
    assert_eq!(site.post(&cancel, ()).await.json::<Rollout>().state, RolloutState::Cancelled);
    turns_become(&site, &rollout, &[Running, Skipped, Skipped]).await;

    verify(&mut hosts[0]).await;
    turns_become(&site, &rollout, &[Succeeded, Skipped, Skipped]).await;
    assert_eq!((site.list::<Hold>("/api/v1/holds").await, site.count("repairs").await), (vec![], 2));
    site.post(&cancel, ()).await.refused(Conflict, "already cancelled");
}

#[tokio::test]
async fn it_waits_for_the_global_stop_and_for_room_under_the_limits() {
    let site = Site::start().await;
    let mut hosts = pool::<2>(&site).await;
    limit_repairs_at_once(&site, 1).await;
    site.post("/api/v1/automation/stop", json!({"reason": "a change freeze"})).await.ok();
    let rollout = start(&site, json!({"wave_size": 2})).await;
    waits_for(&site, &rollout, "a change freeze").await;
    assert_eq!(site.count("repairs").await, 0);

    site.delete("/api/v1/automation/stop").await.ok();
    waits_for(&site, &rollout, "limit of 1 repair at once").await;
    let [first]: [Repair; 1] = site.list("/api/v1/repairs").await.try_into().unwrap();
    hosts.sort_by_key(|host| host.inventory.name != first.host);
    for host in &mut hosts {
        pass(host).await;
    }
    turns_become(&site, &rollout, &[Succeeded; 2]).await;
}

#[tokio::test]
async fn an_open_breaker_keeps_its_repairs_from_acting_and_from_starting() {
    let site = Site::start().await;
    let mut hosts = pool::<2>(&site).await;
    let mut other = site.host("other").await;
    let one = json!({"percent": 0, "at_least": 1, "at_most": 1});
    site.put("/api/v1/automation/limits", json!({"breaker_hosts": one})).await.ok();
    site.put("/api/v1/automation/holding", json!({"enabled": true})).await.ok();
    let first = start(&site, json!({"hosts": {"names": ["node-1"]}})).await;
    turns_become(&site, &first, &[Running]).await;
    other.log(xid_line(0, 79, "GPU has fallen off the bus."));
    other.report().await.ok();
    eventually("it trips", async || {
        (site.count("automation WHERE breaker IS NOT NULL").await == 1).then_some(())
    })
    .await;

    hosts[0].carry_out(Command::SaveEvidence).await;
    let second = start(&site, json!({"hosts": {"names": ["node-2"]}})).await;
    waits_for(&site, &second, "breaker is open").await;
    assert_eq!((site.count("repairs").await, site.count("actions WHERE offered").await), (1, 0));

    site.delete("/api/v1/automation/breaker").await.ok();
    hosts[0].carry_out(Command::ReloadUvm).await;
    verify(&mut hosts[0]).await;
    pass(&mut hosts[1]).await;
    turns_become(&site, &second, &[Succeeded]).await;
}

#[tokio::test]
async fn a_set_of_incidents_is_repaired_except_where_one_has_ended_meanwhile() {
    let site = Site::start().await;
    let mut hosts = pool::<2>(&site).await;
    for host in &mut hosts {
        host.log(xid_line(0, 48, "An uncorrectable double bit error was detected."));
        host.report().await.ok();
    }
    let mut incidents = site.open_incidents().await;
    incidents.sort_by(|a, b| a.host.cmp(&b.host));
    let ids = [incidents[1].id, incidents[0].id];
    let rollout =
        start(&site, json!({"hosts": {}, "incidents": ids, "request": {"repair": "reset-gpu"}})).await;
    hosts[0].carry_out(Command::SaveEvidence).await;
    site.post(&format!("/api/v1/incidents/{}/resolve", ids[0]), json!({"reason": "Replaced"})).await.ok();
    let reset = hosts[0].next_action().await;
    hosts[0].answer(&reset, ActionOutcome::Done, &[]).await;
    hosts[0].pass_deep_probe().await;
    turns_become(&site, &rollout, &[Succeeded, Skipped]).await;
    assert_eq!(site.open_incidents().await, []);
}

#[tokio::test]
async fn a_wrong_rollout_names_its_fault_and_starts_nothing() {
    let site = Site::start().await;
    pool::<1>(&site).await;
    for (changes, code, words) in [
        (json!({"hosts": {}}), Invalid, "either"),
        (json!({"incidents": [1]}), Invalid, "either"),
        (json!({"hosts": {"names": ["node-1", "node-9"]}}), NotFound, "node-9"),
        (json!({"hosts": {"labels": {"pool": "a", "rack": "r1"}}}), Invalid, "labels"),
        (json!({"hosts": {}, "incidents": [7]}), NotFound, "incident 7"),
        (json!({"request": {}}), Invalid, "request.repair"),
        (json!({"request": {"repair": "stop-process"}}), Invalid, "one host"),
        (json!({"request": {"repair": "reload-uvm", "interrupt_jobs": true}}), Invalid, "interrupt"),
        (json!({"wave_size": 0}), Invalid, "from 1 to"),
    ] {
        site.post(ROLLOUTS, request(changes)).await.refused(code, words);
    }
    assert_eq!(site.count("rollouts").await, 0);
}
