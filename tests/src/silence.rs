//! Hosts that stop reporting.

use chrono::TimeDelta;
use gpuward_protocol::api::{GpuState, ProblemCode};
use gpuward_protocol::{FindingKind, Severity};
use serde_json::json;

use crate::support::{Site, eventually};

async fn silent_hosts(site: &Site) -> Vec<String> {
    eventually("a host is found silent", async || {
        let incidents = site.open_incidents().await;
        assert!(incidents.iter().all(|incident| incident.kind == FindingKind::HostSilent));
        (!incidents.is_empty()).then(|| incidents.into_iter().map(|incident| incident.host).collect())
    })
    .await
}

#[tokio::test]
async fn a_silent_host_is_an_incident_until_it_reports_and_is_never_rebooted() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    site.advance(61);
    assert_eq!(silent_hosts(&site).await, ["node-1"]);
    let incident = site.only_incident().await;
    assert_eq!((incident.severity, incident.recommended), (Severity::Warning, None));
    assert_eq!(site.gpu_states("node-1").await, [GpuState::Unknown; 2]);
    let reboot =
        site.post(&format!("/api/v1/incidents/{}/repairs", incident.id), json!({"repair": "reboot"})).await;
    reboot.refused(ProblemCode::Conflict, "not reporting");

    host.report_routinely().await.ok();
    assert_eq!(
        (site.open_incidents().await, site.gpu_states("node-1").await),
        (vec![], vec![GpuState::Free; 2])
    );
}

#[tokio::test]
async fn an_agent_that_said_goodbye_has_time_for_a_reboot() {
    let site = Site::start().await;
    site.host("polite").await.say_goodbye().await;
    site.host("sudden").await;
    assert_eq!(site.gpu_states("polite").await, [GpuState::Unknown; 2]);
    site.advance(5 * 60);
    assert_eq!(silent_hosts(&site).await, ["sudden"]);
    site.advance(5 * 60);
    eventually("both are silent", async || (site.open_incidents().await.len() == 2).then_some(())).await;
}

#[tokio::test]
async fn the_servers_own_downtime_is_no_hosts_silence() {
    let site = Site::start().await;
    let mut alive = site.host("alive").await;
    site.host("dead").await;
    let site = site.restart(TimeDelta::hours(1)).await;
    site.advance(30);
    alive.report_routinely().await.ok();
    site.advance(31);
    assert_eq!(silent_hosts(&site).await, ["dead"]);
    assert_eq!(site.count("incidents").await, 1);
}

#[tokio::test]
async fn reports_that_hang_in_the_database_are_no_hosts_silence() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let mut obstacle = site.server.pool().begin().await.unwrap();
    sqlx::query("LOCK frames IN SHARE MODE").execute(&mut *obstacle).await.unwrap();
    let meanwhile = async {
        let waiting = "pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'INSERT INTO frames%'";
        eventually("the report waits", async || (site.count(waiting).await > 0).then_some(())).await;
        site.advance(61);
        sqlx::query("UPDATE hosts SET review_at = 'epoch'").execute(site.server.pool()).await.unwrap();
        let is_reviewed = async || (site.count("hosts WHERE review_at = 'epoch'").await == 0).then_some(());
        eventually("the host is reviewed", is_reviewed).await;
        assert_eq!(site.count("incidents").await, 0);
        obstacle.rollback().await.unwrap();
    };
    host.sample(site.clock.now(), 100);
    tokio::join!(host.report_routinely(), meanwhile).0.ok();
}
