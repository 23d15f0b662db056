//! Operators' rules, on a clock that the test moves.

use chrono::TimeDelta;
use gpuward_protocol::agent::{Frame, SlotSample};
use gpuward_protocol::api::{
    AuditEntry, GpuState, Incident, IncidentDetail, NoticeKind, ProblemCode, Reliability, Rule, RulePreview,
};
use gpuward_protocol::{Class, FindingKind, Metric, Severity};
use serde_json::{Value, json};

use crate::support::{Receiver, ScriptedHost, Site, eventually, slot, xid_line};
use crate::usage::{go_quiet, in_slurm, process, run_on};

const RULES: &str = "/api/v1/rules";

/// The memory temperature of a host's two GPUs. `None` is a card that does not give it.
type Degrees = [Option<i64>; 2];
const HOT: Degrees = [Some(97), Some(60)];
const COOL: Degrees = [Some(90), Some(60)];
const UNREAD: Degrees = [None, Some(60)];

fn hot_memory() -> Value {
    let trigger = json!({"kind": "above", "metric": "memory_temperature", "threshold": 90});
    json!({"name": "Hot memory", "trigger": trigger, "minutes": 2, "severity": "critical"})
}

fn with(mut rule: Value, field: &str, value: Value) -> Value {
    rule[field] = value;
    rule
}

pub async fn report(host: &mut ScriptedHost, degrees: Degrees) {
    let sample = |(gpu, degrees): (u8, Option<i64>)| {
        let heat = degrees.map(|degrees| (Metric::MemoryTemperature, degrees));
        SlotSample::new(slot(gpu), heat.into_iter().chain([(Metric::Power, 70_500)]).collect())
    };
    host.frames.push(Frame { at: host.stamp(host.now()), gpus: (0..).zip(degrees).map(sample).collect() });
    host.report().await.ok();
}

/// Waits for a round at the present time, and for what it calls for.
async fn round(site: &Site) {
    let due = site.clock.now() - TimeDelta::seconds(15);
    eventually("a round has been made", async || {
        site.advance(0);
        let done = sqlx::query(
            "SELECT FROM rule_rounds WHERE last_at > $1 AND NOT EXISTS (
                 SELECT FROM rule_alarms
                 WHERE outdated AND host_id NOT IN (SELECT host_id FROM covered_hosts WHERE ends_at > last_at))",
        );
        done.bind(due).fetch_optional(site.server.pool()).await.unwrap()
    })
    .await;
}

/// Reports of these readings 31 s apart, each of which one round sees. So five span two minutes, and eleven five.
async fn show(site: &Site, host: &mut ScriptedHost, reports: usize, degrees: Degrees) {
    for _ in 0..reports {
        let mut no_round = site.server.pool().begin().await.unwrap();
        sqlx::query("SELECT FROM rule_rounds FOR UPDATE").execute(&mut *no_round).await.unwrap();
        site.advance(31);
        report(host, degrees).await;
        no_round.commit().await.unwrap();
        round(site).await;
    }
}

async fn resolution(site: &Site, incident: &Incident) -> String {
    let path = format!("/api/v1/incidents/{}", incident.id);
    eventually("it is resolved", async || site.get(&path).await.json::<Incident>().resolution).await
}

#[tokio::test]
async fn a_threshold_counts_only_time_that_was_seen_and_opens_one_incident_that_touches_no_hardware() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    run_on(&mut host, 0, &[in_slurm("77", process(4242, "ada"))]);
    let rule: Rule = site.post(RULES, hot_memory()).await.json();

    // A dip starts the count again. An unread metric and a server's downtime only pause it.
    show(&site, &mut host, 2, HOT).await;
    show(&site, &mut host, 1, COOL).await;
    show(&site, &mut host, 2, HOT).await;
    show(&site, &mut host, 5, UNREAD).await;
    show(&site, &mut host, 2, HOT).await;
    let site = site.restart(TimeDelta::minutes(10)).await;
    let receiver = Receiver::subscribe(&site).await;
    site.put("/api/v1/automation/holding", json!({"enabled": true})).await.ok();
    let policy = json!([{"name": "all", "mode": "automatic", "up_to": "reboot"}]);
    site.put("/api/v1/automation/policies", policy).await.ok();
    let second = site.second_server().await;
    show(&site, &mut host, 1, HOT).await;
    assert_eq!(site.open_incidents().await, []);
    show(&site, &mut host, 2, HOT).await;

    let incident = site.only_incident().await;
    assert_eq!((incident.kind, incident.severity), (FindingKind::Threshold, Severity::Critical));
    assert_eq!((&*incident.title, incident.code), ("Hot memory: GPU 0 reads 97 °C", Some(rule.id)));
    assert_eq!(
        incident.summary,
        "GPU 0 reads 97 °C. In use by Slurm job 77 (user ada). \
         The rule “Hot memory” is: Memory temperature above 90 °C for 2 min."
    );
    let path = format!("/api/v1/incidents/{}", incident.id);
    assert_eq!(site.get(&path).await.json::<IncidentDetail>().gpus[0].id, "GPU-node-1-0");
    assert_eq!(site.gpu_states("node-1").await, [GpuState::Working, GpuState::Free]);
    let repair = site.post(&format!("{path}/repairs"), json!({"repair": "reboot"})).await;
    repair.refused(ProblemCode::Conflict, "no fault of the host");

    // Neither a gap nor a reading that hovers ends it, and a second GPU joins it.
    show(&site, &mut host, 11, UNREAD).await;
    show(&site, &mut host, 6, COOL).await;
    show(&site, &mut host, 5, [Some(91), Some(99)]).await;
    let revised = site.only_incident().await;
    assert_eq!((revised.id, &*revised.title), (incident.id, "Hot memory: GPUs 0 and 1 read up to 99 °C"));
    show(&site, &mut host, 6, COOL).await;
    assert_eq!(site.only_incident().await.id, incident.id);
    show(&site, &mut host, 5, COOL).await;
    assert_eq!(resolution(&site, &incident).await, "No GPU of the host has matched the rule for 5 minutes.");

    let told: Vec<_> = receiver.wait_for(2).await.into_iter().map(|(_, notice)| notice.kind).collect();
    assert_eq!(told, [NoticeKind::Opened, NoticeKind::Resolved]);
    assert_eq!(site.count("incidents WHERE kind = 'threshold'").await, 1);
    assert_eq!((site.count("holds").await, site.count("repairs").await), (0, 0));
    assert_eq!(site.list::<Value>("/api/v1/offenders").await, Vec::<Value>::new());
    let record: Reliability = site.get("/api/v1/usage/reliability").await.json();
    assert!(record.by_kind.iter().all(|faults| faults.kind != Some(FindingKind::Threshold)));
    second.stop().await;
}

#[tokio::test]
async fn rules_are_checked_previewed_changed_and_deleted_and_their_incidents_follow() {
    let site = Site::start().await;
    let (mut host, mut other) = (site.host("node-1").await, site.host("node-2").await);
    let below = |metric, threshold| json!({"kind": "below", "metric": metric, "threshold": threshold});
    for (field, value, code, words) in [
        ("name", json!(" "), ProblemCode::Invalid, "name is empty"),
        ("name", json!("Idle holder"), ProblemCode::Conflict, "already a rule"),
        ("minutes", json!(0), ProblemCode::Invalid, "from 1 to 10080"),
        ("trigger", below("heat", 1), ProblemCode::Invalid, "temperature"),
        ("trigger", below("utilization", 101), ProblemCode::Invalid, "from 0 to 100%"),
        ("trigger", below("power", 0), ProblemCode::Invalid, "never fire"),
        ("hosts", json!({"names": ["node-9"]}), ProblemCode::NotFound, "node-9"),
        ("hosts", json!({"labels": {"pool": "typo"}}), ProblemCode::Invalid, "No host"),
    ] {
        site.post(RULES, with(hot_memory(), field, value)).await.refused(code, words);
    }

    report(&mut host, HOT).await;
    report(&mut other, [Some(99), None]).await;
    let preview = async |rule: Value| {
        let found: RulePreview = site.post("/api/v1/rules/preview", rule).await.json();
        let readings: Vec<_> = found.examples.iter().map(|example| example.reading).collect();
        (found.gpus, found.matching_hosts, found.unread, readings)
    };
    assert_eq!(preview(hot_memory()).await, (4, 2, 1, vec![99.0, 97.0]));
    let rule = with(hot_memory(), "hosts", json!({"names": ["node-1"]}));
    assert_eq!(preview(with(rule.clone(), "trigger", below("power", 71))).await, (2, 1, 0, vec![70.5; 2]));
    other.say_goodbye().await;
    assert_eq!(preview(hot_memory()).await, (4, 1, 2, vec![97.0]));
    site.delete("/api/v1/hosts/node-2").await.ok();

    // It waits for the end of a maintenance window.
    let rule = with(with(rule, "severity", json!("warning")), "minutes", json!(1));
    let path = format!("{RULES}/{}", site.post(RULES, &rule).await.json::<Rule>().id);
    let ends_at = site.clock.now() + TimeDelta::hours(1);
    let window = json!({"hosts": {"names": ["node-1"]}, "ends_at": ends_at, "reason": "Burn-in"});
    site.post("/api/v1/maintenance-windows", window).await.ok();
    show(&site, &mut host, 3, HOT).await;
    assert_eq!(site.open_incidents().await, []);
    site.post("/api/v1/maintenance-windows/1/end", ()).await.ok();
    let first = eventually("it opens", async || site.open_incidents().await.pop()).await;

    site.put(&path, with(rule.clone(), "severity", json!("critical"))).await.ok();
    let is_critical = async || (site.only_incident().await.severity == Severity::Critical).then_some(());
    eventually("it becomes critical", is_critical).await;
    assert_eq!(site.get(&path).await.json::<Rule>().open_incidents, 1);
    site.put(&path, with(rule.clone(), "enabled", json!(false))).await.ok();
    assert!(resolution(&site, &first).await.starts_with("The rule was turned off by token:"));

    // Closed by hand it stays closed, until another GPU fires.
    site.put(&path, &rule).await.ok();
    show(&site, &mut host, 3, HOT).await;
    let close = format!("/api/v1/incidents/{}/resolve", site.only_incident().await.id);
    site.post(&close, json!({"reason": "The fans are on order"})).await.ok();
    show(&site, &mut host, 1, COOL).await;
    show(&site, &mut host, 1, HOT).await;
    assert_eq!(site.open_incidents().await, []);
    show(&site, &mut host, 3, [Some(97); 2]).await;
    let last = site.only_incident().await;

    // A real fault on the same GPU is an incident of its own, and outlives the rule.
    host.log(xid_line(0, 48, "An uncorrectable double bit error"));
    host.report().await.ok();
    site.delete(&path).await.ok();
    assert!(resolution(&site, &last).await.starts_with("The rule was deleted by"));
    assert_eq!(site.only_incident().await.kind, FindingKind::Xid);
    site.get(&path).await.refused(ProblemCode::NotFound, "no rule");
    let log = site.list::<AuditEntry>("/api/v1/audit?action=rule").await;
    let actions: Vec<_> = log.iter().rev().map(|entry| entry.action.as_str()).collect();
    assert_eq!(actions, ["rule.added", "rule.changed", "rule.changed", "rule.changed", "rule.deleted"]);
}

#[tokio::test]
async fn a_rule_that_fires_on_many_hosts_is_a_storm_under_its_name() {
    let site = Site::start().await;
    for number in 1..=5 {
        let mut host = site.host(&format!("node-{number}")).await;
        run_on(&mut host, 0, &[process(5, &format!("user{number}"))]);
        go_quiet(&mut host, 0, 3 * 3600);
        report(&mut host, COOL).await;
    }
    let rule: Rule = site
        .post(RULES, json!({"name": "Squatting", "trigger": {"kind": "idle"}, "minutes": 60}))
        .await
        .json();
    let find = async || site.open_incidents().await.into_iter().find(|it| it.storm_hosts == Some(5));
    let storm = eventually("they are one storm", find).await;
    assert_eq!((&*storm.title, storm.code), ("Squatting, on 5 hosts", Some(rule.id)));
}

#[tokio::test]
async fn the_idle_holder_rule_is_there_and_off_and_names_who_lost_how_much() {
    let site = Site::start().await;
    let [idle]: [Rule; 1] = site.list(RULES).await.try_into().unwrap();
    assert_eq!((idle.enabled, idle.settings().to_string()), (false, "Claimed but idle for 2 h".to_owned()));
    let mut host = site.host("node-1").await;
    run_on(&mut host, 0, &[in_slurm("77", process(4242, "ada"))]);
    run_on(&mut host, 1, &[process(5, "bob")]);
    go_quiet(&mut host, 0, 90 * 60);
    go_quiet(&mut host, 1, 30 * 60);
    let on = with(with(json!(idle.settings()), "enabled", json!(true)), "minutes", json!(60));
    site.put(&format!("{RULES}/{}", idle.id), on).await.ok();
    show(&site, &mut host, 1, COOL).await;

    let incident = site.only_incident().await;
    assert_eq!((incident.kind, incident.class), (FindingKind::IdleHolder, Class::Application));
    assert_eq!(incident.title, "Idle holder: GPU 0 held by Slurm job 77 (user ada), 1.5 GPU-hours lost");
    assert_eq!(incident.affected.iter().map(|process| process.pid).collect::<Vec<_>>(), [4242]);

    site.advance(30 * 60);
    show(&site, &mut host, 1, COOL).await;
    let detail: Incident = site.get(&format!("/api/v1/incidents/{}", incident.id)).await.json();
    for words in
        ["(user ada) and unused for 2 h", "user bob) and unused for 1 h", "1.0 GPU-hours lost so far"]
    {
        assert!(detail.summary.contains(words), "{}", detail.summary);
    }
    (0..2).for_each(|gpu| run_on(&mut host, gpu, &[]));
    show(&site, &mut host, 11, COOL).await;
    assert!(resolution(&site, &incident).await.starts_with("No GPU"));
}
