//! What each mode does, what is never acted on, holding, and rehearsals.

use chrono::TimeDelta;
use gpuward_protocol::RepairKind;
use gpuward_protocol::agent::{
    ActionOutcome, Command, LineOrigin, Observation, ProbeLevel, ProbeOutcome, ProbeResult,
};
use gpuward_protocol::api::ProblemCode::Invalid;
use gpuward_protocol::api::{DecisionOutcome, Hold, IncidentDecision, Origin, Rehearsal};

use super::*;
use crate::support::{Installation, Receiver, slot};

async fn holds(site: &Site) -> Vec<Hold> {
    site.list("/api/v1/holds").await
}

/// What someone who mends a host by hand leaves behind.
async fn reboot_and_pass(host: &mut ScriptedHost) {
    host.reboot();
    host.report().await.ok();
    for index in 0..2 {
        let pass =
            ProbeResult::new(ProbeLevel::Quick, Some(slot(index)), ProbeOutcome::Pass, "It passed.".into());
        host.observe(Observation::Probe(pass));
    }
    host.report().await.ok();
}

#[tokio::test]
async fn each_mode_does_what_it_says_and_no_more() {
    let site = Site::start().await;
    let receiver = Receiver::subscribe(&site).await;
    let mut hosts = fleet(&site, 4, 1).await;
    put(&site, "limits", json!({"breaker_hosts": exactly(9), "held": exactly(9)})).await.ok();
    put(&site, "holding", json!({"enabled": true})).await.ok();
    let policies = json!([
        {"name": "lab", "labels": {"rack": "r0"}, "mode": "observe"},
        {"name": "gentle", "labels": {"rack": "r1"}, "mode": "automatic", "up_to": "reset-gpu"},
        {"name": "lost", "labels": {"rack": "r2"}, "kinds": ["xid"], "codes": [79], "mode": "automatic", "up_to": "reboot"},
    ]);
    put(&site, "policies", policies).await.ok();
    let mut incidents = Vec::new();
    for host in &mut hosts {
        incidents.push(strike(&site, host, 79).await);
    }
    assert_eq!(decided(&site, &incidents[0], "only observes").await.outcome, DecisionOutcome::Observed);
    assert!(decided(&site, &incidents[1], "harsher than the policy allows").await.held);
    assert_eq!(decided(&site, &incidents[2], "allows reboot").await.outcome, DecisionOutcome::Started);
    assert_eq!(decision_where(&site, &incidents[3], "held", |decision| decision.held).await.policy, None);

    let [repair] = repairs(&site).await.try_into().unwrap();
    assert_eq!((repair.origin, repair.started_by.as_str()), (Origin::Policy, "policy:lost"));
    assert!(repair.arguments.keep_pods && !repair.arguments.interrupt_jobs);
    assert!(holds(&site).await.iter().all(|hold| hold.host != "node-0"));
    assert_eq!(site.count("deliveries").await, 3);
    let observed: Vec<IncidentDecision> = site.list("/api/v1/automation/decisions?outcome=observed").await;
    assert_eq!(observed.iter().map(|item| &item.host).collect::<Vec<_>>(), ["node-0"]);

    put(&site, "policies", json!([])).await.ok();
    assert_eq!(receiver.wait_for(4).await[3].1.data.host, "node-0");
}

#[tokio::test]
async fn an_old_or_untrusted_event_starts_nothing_even_after_a_restart() {
    let site = Site::start().await;
    automate(&site, json!({})).await;
    put(&site, "holding", json!({"enabled": true})).await.ok();
    let [mut mended, mut stale, mut rebooted, mut forged, mut user] =
        fleet(&site, 5, 1).await.try_into().ok().unwrap();

    site.post("/api/v1/automation/stop", json!({})).await.ok();
    let event = mended.log(xid_line(0, 79, "GPU has fallen off the bus.")).clone();
    mended.report().await.ok();
    reboot_and_pass(&mut mended).await;
    assert_eq!(site.open_incidents().await, []);
    site.delete("/api/v1/automation/stop").await.ok();
    let site = site.restart(TimeDelta::seconds(5)).await;

    // The same line under a new key, as from an agent that has lost its place in the log.
    mended.restart();
    mended.observe(event.observation).at = event.at;
    mended.report().await.ok();
    assert_eq!(site.count("incidents").await, 1);

    let long_ago = stale.stamp(site.clock.now() - TimeDelta::hours(3));
    stale.log(xid_line(0, 79, "GPU has fallen off the bus.")).at = long_ago;
    stale.report().await.ok();
    decided(&site, &newest_incident(&site, &stale).await, "already old").await;

    rebooted.log(xid_line(0, 79, "GPU has fallen off the bus."));
    rebooted.reboot();
    rebooted.report().await.ok();
    decided(&site, &newest_incident(&site, &rebooted).await, "earlier boot").await;

    let Observation::Kernel(line) = &mut forged.log(xid_line(0, 79, "made up")).observation else { panic!() };
    line.origin = LineOrigin::File;
    forged.report().await.ok();
    decided(&site, &newest_incident(&site, &forged).await, "vouches").await;

    decided(&site, &strike(&site, &mut user, 31).await, "application's fault").await;
    assert_eq!((site.count("repairs").await, site.count("holds").await), (0, 0));
}

#[tokio::test]
async fn automation_neither_restarts_a_cancelled_repair_nor_loops() {
    let site = Site::start().await;
    automate(&site, json!({})).await;
    let [mut cancelled, mut unwilling, mut failing] = fleet(&site, 3, 1).await.try_into().ok().unwrap();

    let incident = strike(&site, &mut cancelled, 79).await;
    decided(&site, &incident, "allows reboot").await;
    cancel(&site, &repairs(&site).await[0]).await;
    decided(&site, &incident, "was cancelled").await;

    let allowed = std::mem::take(&mut unwilling.inventory.allowed_repairs);
    let refused = strike(&site, &mut unwilling, 79).await;
    assert_eq!(decided(&site, &refused, "--allow-repairs").await.outcome, DecisionOutcome::HeldBack);

    let incident = strike(&site, &mut failing, 79).await;
    failing.carry_out(Command::SaveEvidence).await;
    let reboot = failing.next_action().await;
    failing.answer(&reboot, ActionOutcome::Refused, &[]).await;
    decided(&site, &incident, "Its repair failed").await;
    assert_eq!(site.count("repairs").await, 2);
    assert_eq!(site.count("audit_log WHERE action = 'policy.held_back'").await, 1);

    unwilling.inventory.allowed_repairs = allowed;
    site.advance(30);
    unwilling.report().await.ok();
    site.advance(31);
    unwilling.report().await.ok();
    decided(&site, &refused, "allows reboot").await;
}

#[tokio::test]
async fn a_failed_repair_leads_up_the_ladder_only_as_far_as_the_policy_allows() {
    let site = Site::start().await;
    automate(&site, json!({})).await;
    let policies = json!([{"name": "gentle", "labels": {"rack": "r1"}, "mode": "automatic", "up_to": "reset-gpu"},
                          {"name": "bold", "mode": "automatic", "up_to": "reboot"}]);
    put(&site, "policies", policies).await.ok();
    let outcomes = [("allows reboot", 0), ("harsher than the policy allows", 1)];
    for (host, (words, calls_for_a_person)) in fleet(&site, 2, 1).await.iter_mut().zip(outcomes) {
        let incident = strike(&site, host, 48).await;
        host.carry_out(Command::SaveEvidence).await;
        let reset = host.next_action().await;
        host.answer(&reset, ActionOutcome::Failed, &[]).await;
        decided(&site, &incident, words).await;
        assert_eq!(site.count("audit_log WHERE action = 'repair.needs_person'").await, calls_for_a_person);
    }
    assert_eq!(site.count("repairs WHERE origin = 'policy'").await, 3);
}

#[tokio::test]
async fn holding_stays_within_its_cap_and_ends_when_the_fault_is_proved_over() {
    let site = Site::start().await;
    assert_eq!(overview(&site).await.holding, None);
    put(&site, "limits", json!({"held": exactly(1), "breaker_hosts": exactly(9)})).await.ok();
    put(&site, "holding", json!({"enabled": true})).await.ok();
    let [mut first, mut second, mut third] = fleet(&site, 3, 1).await.try_into().ok().unwrap();

    decision_where(&site, &strike(&site, &mut first, 79).await, "held", |decision| decision.held).await;
    let [hold] = holds(&site).await.try_into().unwrap();
    assert_eq!((hold.pci, hold.owner.as_str()), (Some(slot(0)), "policy:holding"));
    let waiting = strike(&site, &mut second, 79).await;
    let decision =
        decision_where(&site, &waiting, "not held", |decision| decision.why_not_held.is_some()).await;
    assert!(decision.why_not_held.unwrap().contains("limit of 1 held host"));

    reboot_and_pass(&mut first).await;
    decision_where(&site, &waiting, "held", |decision| decision.held).await;
    let [hold] = holds(&site).await.try_into().unwrap();
    assert_eq!(hold.host, "node-1");

    // A person's release stands, and leaves room for the next.
    site.delete(&format!("/api/v1/holds/{}", hold.id)).await.ok();
    decision_where(&site, &strike(&site, &mut third, 79).await, "held", |decision| decision.held).await;
    assert_eq!((site.count("holds").await, site.count("repairs").await), (3, 0));
}

#[tokio::test]
async fn a_fault_whose_automatic_repair_is_cancelled_is_held_for_a_person() {
    let site = Site::start().await;
    automate(&site, json!({})).await;
    put(&site, "holding", json!({"enabled": true})).await.ok();
    let incident = strike(&site, &mut fleet(&site, 1, 1).await[0], 79).await;
    decided(&site, &incident, "allows reboot").await;
    cancel(&site, &repairs(&site).await[0]).await;
    decision_where(&site, &incident, "held", |decision| decision.held).await;
    let [hold] = holds(&site).await.try_into().unwrap();
    assert_eq!(hold.owner, "policy:holding");
}

#[tokio::test]
async fn the_holding_option_yields_to_an_administrators_choice() {
    let mut installation = Installation::start(&["--holding"]).await;
    assert_eq!(overview(&installation.api).await.holding, Some(true));
    put(&installation.api, "holding", json!({"enabled": false})).await.ok();
    installation.server.interrupt().await;
    installation.start_again(&["--holding"]).await;
    assert_eq!(overview(&installation.api).await.holding, Some(false));
}

#[tokio::test]
async fn a_rehearsal_foretells_what_the_policy_then_does() {
    let site = Site::start().await;
    let mut hosts = fleet(&site, 4, 4).await;
    strike(&site, &mut hosts[0], 79).await;
    // Its verdict now recommends nothing, and the rehearsal must go by what it was.
    reboot_and_pass(&mut hosts[0]).await;
    site.advance(16 * 60);
    for host in &mut hosts {
        host.report().await.ok();
    }
    let mut incidents = Vec::new();
    for (host, code) in hosts[1..].iter_mut().zip([79, 79, 31]) {
        incidents.push(strike(&site, host, code).await);
    }

    let policies = json!([{"name": "all", "kinds": ["xid"], "mode": "automatic", "up_to": "reboot"}]);
    let limits = json!({"breaker_hosts": exactly(9)});
    let rehearsal: Rehearsal = site
        .post("/api/v1/automation/rehearsal", json!({"policies": policies, "limits": limits}))
        .await
        .json();
    let counts = rehearsal.counts;
    assert_eq!((counts.started, counts.held_back, rehearsal.repairs[&RepairKind::Reboot]), (2, 1, 2));
    assert_eq!((overview(&site).await.policies, site.count("repairs").await), (vec![], 0));

    put(&site, "limits", limits).await.ok();
    put(&site, "policies", policies).await.ok();
    for incident in &incidents {
        let foretold = rehearsal.decisions.iter().find(|item| item.incident_id == incident.id).unwrap();
        decision_where(&site, incident, "as foretold", |decision| *decision == foretold.decision).await;
    }
}

#[tokio::test]
async fn settings_that_cannot_be_meant_are_refused() {
    let site = Site::start().await;
    let before = overview(&site).await;
    let (any, xids) =
        (json!({"name": "any", "mode": "ask"}), json!({"name": "xids", "mode": "ask", "kinds": ["xid"]}));
    let cases = [
        ("policies", json!([{"name": "a", "mode": "automatic"}]), "needs `up_to`"),
        ("policies", json!([{"name": "a", "mode": "automatic", "up_to": "stop-process"}]), "only a person"),
        ("policies", json!([{"name": "a", "mode": "ask", "label": {}}]), "unknown field"),
        ("policies", json!([{"name": "holding", "mode": "ask"}]), "choose another"),
        ("policies", json!([xids, xids]), "twice"),
        ("policies", json!([any, xids]), "would never apply"),
        ("limits", json!({"held": {"percent": 101, "at_least": 0, "at_most": 1}}), "`held`"),
        ("limits", json!({"breaker_failures": 0}), "trip on nothing"),
        ("limits", json!({"breaker_minutes": 0}), "from 1 to"),
    ];
    for (setting, value, words) in cases {
        put(&site, setting, value).await.refused(Invalid, words);
    }
    site.post("/api/v1/automation/rehearsal", json!({"days": 0})).await.refused(Invalid, "from 1 to");
    assert_eq!(overview(&site).await, before);
}
