//! What follows a repair: the next rung, probation, a person or a power cycle.

use gpuward_protocol::api::HostDetail;

use super::*;

async fn attention(site: &Site) -> Receiver {
    Receiver::subscribe_with(site, json!({"topics": ["attention"]})).await
}

/// The one notice of this kind, from the outbox.
async fn queued(site: &Site, kind: NoticeKind) -> HostNotice {
    let bodies =
        sqlx::query_scalar::<_, String>("SELECT body FROM deliveries WHERE kind = $1").bind(kind.as_str());
    let [body] = bodies.fetch_all(site.server.pool()).await.unwrap().try_into().unwrap();
    serde_json::from_str(&body).unwrap()
}

async fn history(site: &Site) -> Vec<(RepairKind, Origin, RepairState)> {
    let repairs = site.list::<Repair>("/api/v1/repairs?host=node-1").await;
    repairs.iter().rev().map(|repair| (repair.repair, repair.origin, repair.state)).collect()
}

#[tokio::test]
async fn a_failed_repair_climbs_unasked_only_as_far_as_it_was_allowed() {
    let site = Site::start().await;
    let receiver = attention(&site).await;
    let (mut host, incident) = struck(&site, 48).await;
    start(&site, &incident, json!({"repair": "reload-uvm", "up_to": "reset-gpu", "test_seconds": 9}))
        .await
        .ok();
    host.carry_out(Command::SaveEvidence).await;
    host.carry_out(Command::ReloadUvm).await;
    verify(&mut host, &[Pass, Pass]).await;
    host.carry_out(Command::SaveEvidence).await;
    let act = host.next_action().await;
    assert_eq!(act.command, reset());
    host.answer(&act, Failed, &[]).await;

    let failed = [
        (RepairKind::ReloadUvm, Origin::Person, RepairState::Failed),
        (RepairKind::ResetGpu, Origin::Ladder, RepairState::Failed),
    ];
    assert_eq!(history(&site).await, failed);
    assert_eq!(latest(&site).await.arguments.test_seconds, Some(9));
    let incident = site.only_incident().await;
    assert_eq!(incident.recommended, Some(RepairKind::Reboot));
    assert!(incident.summary.contains("Tried so far: reload-uvm and reset-gpu"), "{}", incident.summary);
    let notice: HostNotice = receiver.first_of(NoticeKind::PersonNeeded).await;
    assert!(notice.data.summary.ends_with("The next repair to try is reboot."), "{}", notice.data.summary);

    start(&site, &incident, json!({})).await.ok();
    host.status = ScriptedHost::healthy_status();
    reboot(&mut host).await;
    verify(&mut host, &[Pass, Pass]).await;
    assert_eq!((site.open_incidents().await, holds(&site).await), (vec![], vec![]));
}

#[tokio::test]
async fn neither_a_refusal_nor_a_job_that_goes_on_is_a_reason_to_climb() {
    let site = Site::start().await;
    let _receiver = attention(&site).await;
    let (mut host, incident) = struck(&site, 48).await;
    run_on(&mut host, 0, Some(process(7, "user07")));
    start(&site, &incident, json!({"up_to": "reboot"})).await.ok();
    host.carry_out(Command::SaveEvidence).await;
    site.advance(4 * 3600 - 30);
    host.report().await.ok();
    waits_at(&site, StepKind::WaitForJobs, "Nothing will be killed").await;
    site.advance(30);
    fails_at(&site, StepKind::WaitForJobs, "within 4 hours").await;
    let notice = queued(&site, NoticeKind::PersonNeeded).await;
    assert!(
        notice.data.summary.contains("Still in use: GPU 0") && notice.data.holds.len() == 1,
        "{notice:?}"
    );

    run_on(&mut host, 0, None);
    host.report().await.ok();
    start(&site, &incident, json!({"up_to": "reboot"})).await.ok();
    host.carry_out(Command::SaveEvidence).await;
    let act = host.next_action().await;
    host.answer(&act, Refused, &[]).await;
    assert_eq!(history(&site).await, [(RepairKind::ResetGpu, Origin::Person, RepairState::Failed); 2]);
    assert_eq!(site.only_incident().await.recommended, Some(RepairKind::ResetGpu));
}

#[tokio::test]
async fn a_lemon_that_fails_its_verifications_gets_two_reboots_and_a_drain() {
    let site = Site::start().await;
    let (mut host, incident) = struck(&site, 79).await;
    start(&site, &incident, json!({"up_to": "reboot"})).await.ok();
    for _ in 0..2 {
        reboot(&mut host).await;
        site.advance(20);
        host.log(xid_line(0, 79, "GPU has fallen off the bus."));
        verify(&mut host, &[Skipped, Pass]).await;
    }
    assert_eq!(
        history(&site).await,
        [
            (RepairKind::Reboot, Origin::Person, RepairState::Failed),
            (RepairKind::Reboot, Origin::Ladder, RepairState::Failed),
            (RepairKind::Drain, Origin::Ladder, RepairState::Succeeded),
        ]
    );
    let lemon = site.only_incident().await;
    assert_eq!((lemon.id, lemon.recommended), (incident.id, Some(RepairKind::Drain)));
    assert!(holds(&site).await.iter().any(|hold| hold.reason.contains("vendor")));
}

#[tokio::test]
async fn a_relapse_on_probation_starts_at_the_next_rung() {
    let site = Site::start().await;
    let (mut host, incident) = struck(&site, 48).await;
    let probation = async || site.get("/api/v1/hosts/node-1").await.json::<HostDetail>().probation;
    let relapse = async |host: &mut ScriptedHost, hours: i64| {
        site.advance(hours * 3600);
        host.log(xid_line(0, 48, "a double-bit error"));
        host.report().await.ok();
        site.only_incident().await
    };
    start(&site, &incident, json!({})).await.ok();
    host.carry_out(Command::SaveEvidence).await;
    host.status = ScriptedHost::healthy_status();
    host.carry_out(reset()).await;
    assert_eq!(probation().await, None);
    verify(&mut host, &[Pass]).await;
    let repair = latest(&site).await;
    assert_eq!(
        probation().await.map(|it| (it.repair_id, it.until)),
        Some((repair.id, repair.ended_at.unwrap() + TimeDelta::hours(24)))
    );

    for _ in 0..2 {
        let incident = relapse(&mut host, 23).await;
        assert!(incident.summary.contains("It is a relapse"), "{}", incident.summary);
        start(&site, &incident, json!({})).await.ok();
        reboot(&mut host).await;
        verify(&mut host, &[Pass, Pass]).await;
    }
    let lemon = relapse(&mut host, 1).await;
    assert_eq!((lemon.recommended, lemon.advice.contains("vendor")), (Some(RepairKind::Drain), true));

    site.post(&format!("/api/v1/incidents/{}/resolve", lemon.id), json!({"reason": "reseated"})).await.ok();
    assert_eq!(relapse(&mut host, 24).await.recommended, Some(RepairKind::ResetGpu));
    assert_eq!(probation().await, None);
}

#[tokio::test]
async fn a_host_that_does_not_come_back_can_be_power_cycled_and_is_then_verified() {
    let site = Site::start().await;
    let _receiver = attention(&site).await;
    let (mut host, incident) = struck(&site, 79).await;
    let first: Repair = start(&site, &incident, json!({"up_to": "reboot"})).await.json();
    let cycle = async || site.post(&format!("/api/v1/repairs/{}/power-cycle", first.id), ()).await;
    host.carry_out(Command::SaveEvidence).await;
    host.carry_out(REBOOT).await;
    cycle().await.refused(Conflict, "did not come back");
    site.advance(20 * 60);
    assert!(fails_at(&site, StepKind::WaitForBoot, "did not come back").await.host_not_back);
    assert!(queued(&site, NoticeKind::HostNotBack).await.data.summary.contains("20 minutes"));
    cycle().await.refused(Conflict, "No power-cycle webhook");

    let power = Receiver::subscribe_with(&site, json!({"kind": "power-cycle"})).await;
    let second: Repair = cycle().await.json();
    cycle().await.refused(Conflict, "already running");
    eventually("the site is asked", async || (power.requests() > 0).then_some(())).await;
    let request = queued(&site, NoticeKind::PowerCycle).await;
    assert_eq!((request.data.host.as_str(), request.data.repair_id), ("node-1", Some(second.id)));
    host.reboot();
    host.report().await.ok();
    verify(&mut host, &[Pass, Pass]).await;
    assert_eq!((latest(&site).await.state, power.requests()), (RepairState::Succeeded, 1));
    assert_eq!((site.open_incidents().await, holds(&site).await), (vec![], vec![]));
    cycle().await.refused(Conflict, "has come back");
}

#[tokio::test]
async fn a_repair_with_no_incident_climbs_too_and_lifts_only_its_own_holds() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    start_on_host(&site, json!({"repair": "drain", "reason": "new cables"})).await.ok();
    start_on_host(&site, json!({"repair": "reload-driver", "up_to": "reboot"})).await.ok();
    host.carry_out(Command::SaveEvidence).await;
    let act = host.next_action().await;
    host.answer(&act, Failed, &[]).await;
    reboot(&mut host).await;
    verify(&mut host, &[Pass, Pass]).await;
    let [hold] = holds(&site).await.try_into().unwrap();
    assert_eq!(hold.reason, "new cables");
    assert!(
        latest(&site)
            .await
            .conclusion
            .unwrap()
            .contains("still held by token:GPUWARD_ADMIN_TOKEN (new cables)")
    );
}
