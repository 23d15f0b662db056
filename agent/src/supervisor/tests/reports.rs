//! Enrolment and delivery.

use gpuward_protocol::agent::{DriverState, JobReport, Lost, Report, limits};
use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::{Class, Finding, FindingKind};

use super::*;

fn losses(rig: &Rig) -> Vec<(Lost, u64)> {
    rig.seen(|seen| if let Observation::Loss(loss) = seen { Some((loss.what, loss.count)) } else { None })
}

#[tokio::test(start_paused = true)]
async fn a_jobs_report_is_sent_at_once_and_cut_to_size() {
    let rig = Rig::settled().await;
    let long = "x".repeat(100_000);
    let finding = Finding {
        kind: FindingKind::ForkAfterInit,
        code: None,
        pci: None,
        class: Class::Application,
        summary: long.clone(),
        evidence: vec![long.clone(); 20],
        not_checked: long.clone(),
        advice: long.clone(),
    };
    rig.running().report_job(JobReport {
        ending: Some(long),
        findings: vec![finding; 20],
        ..JobReport::default()
    });
    pass(1).await;
    let sent = rig.seen(|seen| if let Observation::Job(report) = seen { Some(report) } else { None });
    assert_eq!(sent[0].findings.len(), limits::FINDINGS_PER_JOB);
    assert!(serde_json::to_vec(&sent).unwrap().len() < limits::REPORT_BYTES / 8);
}

#[tokio::test(start_paused = true)]
async fn the_first_report_is_whole_and_later_ones_hold_only_what_is_new() {
    let rig = Rig::settled().await;
    let first = rig.server().reports[0].clone();
    assert_eq!(first.status.unwrap().driver.state, DriverState::Ready);
    assert_eq!((first.inventory.unwrap().cards.len(), first.frames.len()), (2, 1));

    rig.server().reports.clear();
    pass(60).await;
    let is_plain =
        |report: &Report| report.frames.len() == 1 && report.status.is_none() && report.inventory.is_none();
    assert_eq!(rig.server().reports.len(), 6);
    assert!(rig.server().reports.iter().all(is_plain));

    rig.server().wants_state = true;
    rig.until(|rig| !rig.server().wants_state).await;
}

#[tokio::test(start_paused = true)]
async fn the_smaller_a_change_in_memory_the_longer_it_waits() {
    let rig = Rig::settled().await;
    let reported = |rig: &Rig| rig.status().slots[0].processes.as_ref().unwrap()[0].memory_mib.unwrap();
    for (memory_mib, wait, expected) in [
        (9000, 20, 9000),
        (8000, 20, 9000),
        (8000, 50, 8000),
        (14_000, 12, 14_000),
        (14_010, 500, 14_000),
        (14_010, 120, 14_010),
    ] {
        rig.host().run_job(A, memory_mib);
        pass(wait).await;
        assert_eq!(reported(&rig), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_needs_no_token_and_names_the_run_before() {
    let mut rig = Rig::settled().await;
    rig.stop().await.unwrap();
    let last = rig.server().reports.last().cloned().unwrap();
    assert!(last.stopping);
    assert_eq!(rig.host().samplers_alive, 0);

    rig.settings.join_token = None;
    rig.start();
    pass(5).await;
    assert_ne!(rig.server().reports.last().unwrap().run.id, last.run.id);
    assert_eq!(rig.server().enrolments.len(), 1);
    let firsts = rig.seen(|seen| match seen {
        Observation::AgentStarted { first_of_boot, .. } => Some(first_of_boot),
        _ => None,
    });
    assert_eq!(firsts, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_first_enrolment_needs_a_token_that_the_server_takes() {
    let mut rig = Rig::new();
    rig.server().enrolment_refusal = Some(ProblemCode::Unauthenticated);
    rig.start();
    pass(1).await;
    assert!(rig.stop().await.unwrap_err().to_string().contains("join token was refused"));
    rig.settings.join_token = None;
    assert!(rig.supervisor().err().unwrap().to_string().contains("--join-token"));
}

#[tokio::test(start_paused = true)]
async fn an_outage_from_the_start_loses_nothing() {
    let mut rig = Rig::new();
    rig.server().down = true;
    rig.start();
    pass(600).await;
    rig.server().down = false;
    pass(12).await;
    assert!(rig.server().reports.iter().map(|report| report.frames.len()).sum::<usize>() >= 60);
    assert!(!rig.probes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn news_goes_on_while_a_busy_server_turns_the_backlog_away() {
    let rig = Rig::settled().await;
    rig.server().down = true;
    pass(300).await;
    rig.server().rule = Some(|report| (report.frames.len() > 3).then_some(ProblemCode::Unavailable));
    rig.server().down = false;
    pass(60).await;
    rig.host().log_xid(79);
    pass(1).await;
    assert!(rig.lines().len() == 1 && rig.running().is_accepted());

    rig.server().rule = None;
    pass(70).await;
    assert!(rig.server().reports.iter().map(|report| report.frames.len()).sum::<usize>() > 40);
    assert_eq!(losses(&rig), []);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_time_is_given_it() {
    let rig = Rig::settled().await;
    rig.server().retry_after = Some(Duration::from_secs(20));
    rig.server().next_refusal = Some(ProblemCode::Unavailable);
    rig.host().log_xid(79);
    pass(20).await;
    assert!(rig.lines().is_empty());
    pass(21).await;
    assert_eq!(rig.lines().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_refusal_has_its_remedy() {
    use ProblemCode::{Claimed, Cloned, Replayed, Revoked, Unauthenticated};
    for (code, enrolments, credentials, wait) in [
        (Unauthenticated, 2, 1, 1),
        (Cloned, 2, 2, 1),
        (Replayed, 1, 1, 1),
        (Claimed, 1, 1, 5),
        (Revoked, 1, 1, 301),
    ] {
        let rig = Rig::settled().await;
        rig.server().next_refusal = Some(code);
        rig.host().log_xid(79);
        pass(wait).await;
        assert_eq!(rig.lines().len(), 1, "{code}");
        let mut made = rig.server().enrolments.clone();
        assert_eq!(made.len(), enrolments, "{code}");
        made.dedup();
        assert_eq!(made.len(), credentials, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_never_accepted_is_set_aside_alone() {
    let rig = Rig::settled().await;
    rig.server().rule =
        Some(|report| format!("{:?}", report.events).contains("line 13\"").then_some(ProblemCode::Invalid));
    (0..40).for_each(|_| rig.host().log_xid(31));
    pass(15).await;
    assert_eq!((rig.lines().len(), losses(&rig)), (39, vec![(Lost::Events, 1)]));
    assert!(
        std::fs::read_to_string(rig.folder.path().join("spool/rejected.jsonl")).unwrap().contains("line 13")
    );
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_refuses_everything_or_large_bodies_costs_nothing() {
    let rig = Rig::settled().await;
    rig.server().rule = Some(|_| Some(ProblemCode::Invalid));
    (0..40).for_each(|_| rig.host().log_xid(31));
    pass(120).await;
    rig.server().rule =
        Some(|report| (report.events.len() + report.frames.len() > 3).then_some(ProblemCode::TooLarge));
    pass(20).await;
    assert_eq!((rig.lines().len(), losses(&rig)), (40, vec![]));
}

#[tokio::test(start_paused = true)]
async fn events_arrive_while_the_inventory_is_refused() {
    let mut rig = Rig::new();
    rig.server().wants_state = true;
    rig.server().rule = Some(|report| report.inventory.as_ref().map(|_| ProblemCode::Invalid));
    rig.start();
    rig.host().log_xid(79);
    pass(50).await;
    assert_eq!((rig.lines().len(), rig.status().slots.len()), (1, 2));
    assert!(rig.server().attempts < 30, "{}", rig.server().attempts);
}

#[tokio::test(start_paused = true)]
async fn every_line_arrives_once_whenever_the_agent_is_killed() {
    let mut rig = Rig::settled().await;
    for millis in (0..300).step_by(5) {
        rig.host().log_xid(millis as u32);
        sleep(Duration::from_millis(millis)).await;
        rig.kill().await;
        rig.start();
        sleep(Duration::from_millis(millis % 7)).await;
    }
    pass(5).await;
    assert_eq!(rig.lines(), rig.host().log);
}
