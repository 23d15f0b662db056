//! What keeps reports cheap and a fault ahead of them: remembered credentials, batches and lanes.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gpuward_protocol::agent::{ACTIONS_PATH, Command, REPORT_PATH, Report};
use gpuward_protocol::api::ProblemCode::{Revoked, Unauthenticated};
use sqlx::PgTransaction;

use crate::support::{Api, ScriptedHost, Site, eventually, xid_line};

const WAITING_FOR_A_ROW: &str = "pg_locks WHERE NOT granted AND locktype = 'transactionid'";

const FALLEN: &str = "GPU has fallen off the bus.";

async fn run(site: &Site, statement: &'static str) {
    sqlx::raw_sql(statement).execute(site.server.pool()).await.unwrap();
}

/// Holds the rows of the hosts called `stuck-…`, as a server that froze in mid-report would.
async fn lock_stuck_hosts(site: &Site) -> PgTransaction<'static> {
    let mut transaction = site.server.pool().begin().await.unwrap();
    let lock = "SELECT FROM hosts JOIN liveness ON host_id = id WHERE name LIKE 'stuck-%' FOR NO KEY UPDATE";
    sqlx::query(lock).execute(&mut *transaction).await.unwrap();
    transaction
}

fn routine(host: &mut ScriptedHost) -> Report {
    host.sample(host.now(), 300);
    Report { inventory: None, status: None, ..host.draft() }
}

fn backlog(host: &mut ScriptedHost) -> Report {
    (1..30).for_each(|age| host.sample(host.now() - chrono::TimeDelta::minutes(age), 300));
    routine(host)
}

fn poll_path(host: &ScriptedHost) -> String {
    format!("{ACTIONS_PATH}?run={}", host.run.id)
}

#[tokio::test]
async fn a_revocation_on_one_server_ends_a_poll_that_waits_on_another() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let second = site.second_server().await;
    let elsewhere = Api::anonymous(second.local_url()).with_token(&host.credential);
    elsewhere.post(REPORT_PATH, routine(&mut host)).await.ok();
    let path = poll_path(&host);
    let (poll, revocation) = tokio::join!(elsewhere.get(&path), site.post("/api/v1/hosts/node-1/revoke", ()));
    revocation.ok();
    poll.refused(Revoked, "revoked");
}

/// Changes made by SQL send no signal, as if each had been lost.
#[tokio::test]
async fn with_no_signal_an_action_still_arrives_and_a_dead_credential_gets_and_stores_nothing() {
    let site = Site::start().await;
    let mut hosts = Vec::new();
    for name in ["good", "revoked-1", "revoked-2", "replaced-1", "replaced-2"] {
        hosts.push(site.host(name).await);
    }
    run(
        &site,
        "UPDATE hosts SET revoked = true WHERE name LIKE 'revoked-%';
         UPDATE hosts SET credential_hash = name::bytea WHERE name LIKE 'replaced-%';
         INSERT INTO actions (id, host_id, action)
         SELECT run_id, host_id, jsonb_build_object('id', run_id, 'boot', boot_id, 'expires', 0,
                                                    'command', jsonb_build_object('kind', 'save_evidence'))
         FROM liveness",
    )
    .await;
    site.advance(5);
    assert_eq!(hosts[0].next_action().await.command, Command::SaveEvidence);
    for (pair, code) in hosts[1..].chunks_mut(2).zip([Revoked, Unauthenticated]) {
        let report = routine(&mut pair[0]);
        pair[0].send(&report).await.refused(code, "credential");
        pair[1].as_agent().get(&poll_path(&pair[1])).await.refused(code, "credential");
    }
    assert_eq!(site.count("frames").await, 0);
}

#[tokio::test]
async fn a_host_that_floods_and_whose_rows_are_locked_holds_up_no_other() {
    let site = Site::start().await;
    let (mut stuck, mut other) = (site.host("stuck-1").await, site.host("other").await);
    let lock = lock_stuck_hosts(&site).await;
    let mut reports = vec![routine(&mut stuck)];
    for _ in 0..6 {
        stuck.log(xid_line(0, 13, "Graphics Exception"));
        reports.push(stuck.draft());
    }
    let flood = futures_util::future::join_all(reports.iter().map(|report| stuck.send(report)));
    let others = async {
        eventually("the flood waits", async || (site.count(WAITING_FOR_A_ROW).await > 0).then_some(())).await;
        let report = routine(&mut other);
        other.send(&report).await.ok();
        other.log(xid_line(0, 79, FALLEN));
        other.report().await.ok();
        assert_eq!(site.only_incident().await.host, "other");
        lock.rollback().await.unwrap();
    };
    tokio::join!(flood, others);
}

#[tokio::test]
async fn a_fault_passes_a_full_queue_of_backlogs_and_a_host_that_was_turned_away_is_not_silent() {
    let site = Site::start().await;
    let _second = site.second_server().await;
    let (mut faulty, mut late) = (site.host("faulty").await, site.host("late").await);
    site.host("dead").await;
    let mut backlogs = Vec::new();
    for number in 0..6 {
        let mut host = site.host(&format!("stuck-{number}")).await;
        backlogs.extend((0..7).map(|_| (host.as_agent(), backlog(&mut host))));
    }
    site.advance(50);
    let lock = lock_stuck_hosts(&site).await;
    let mut answers: FuturesUnordered<_> =
        backlogs.iter().map(|(agent, report)| agent.post(REPORT_PATH, report)).collect();
    assert_eq!(answers.next().await.unwrap().status, 503);
    let both_turns_wait = async || (site.count(WAITING_FOR_A_ROW).await >= 2).then_some(());
    eventually("the lane is blocked", both_turns_wait).await;

    let report = backlog(&mut late);
    let refusal = late.send(&report).await;
    assert_eq!(refusal.status, 503);
    assert!(refusal.headers.contains_key("retry-after"));
    faulty.log(xid_line(0, 79, FALLEN));
    faulty.report().await.ok();
    assert_eq!(site.only_incident().await.host, "faulty");
    lock.rollback().await.unwrap();
    answers.count().await;

    let excused = "liveness JOIN hosts ON id = host_id WHERE name = 'late' AND turned_away_at IS NOT NULL";
    eventually("every server can know", async || (site.count(excused).await == 1).then_some(())).await;
    let is_silent = async |rows| (site.count(rows).await == 1).then_some(());
    site.advance(11);
    eventually("a host is silent", async || is_silent("hosts WHERE silent AND name = 'dead'").await).await;
    assert_eq!(site.count("hosts WHERE silent AND name = 'late'").await, 0);
    site.advance(50);
    eventually("its excuse ends", async || is_silent("hosts WHERE silent AND name = 'late'").await).await;
}
