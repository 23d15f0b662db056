//! The limits, checked by the benchmark's own query, which shares no code with the server.

use futures_util::future::join_all;
use gpuward_protocol::api::RepairState;

use super::*;
use crate::support::{JOIN_TOKEN, Program, command};

/// The limits that were reached. None may have been exceeded.
async fn reached(site: &Site) -> Vec<String> {
    let rows = usage(site).await;
    assert!(rows.iter().all(|&(_, allowed, most_used, _)| most_used <= allowed), "{rows:?}");
    rows.into_iter().filter(|(_, allowed, most_used, _)| most_used == allowed).map(|row| row.0).collect()
}

async fn usage(site: &Site) -> Vec<(String, i64, i64, bool)> {
    sqlx::query_as(include_str!("../../bench/limits.sql")).fetch_all(site.server.pool()).await.unwrap()
}

async fn running(site: &Site) -> Vec<Repair> {
    repairs(site).await.into_iter().filter(|repair| repair.state == RepairState::Running).collect()
}

/// Waits until so many repairs have started, and all the other faults are held back.
async fn settles_at(site: &Site, started: i64, held_back: i64) {
    eventually(&format!("{started} repairs have started and {held_back} wait"), async || {
        let repairs = site.count("repairs").await;
        assert!(repairs <= started, "{repairs} repairs have started");
        (repairs == started && site.count("decisions WHERE outcome = 'held_back'").await == held_back)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn two_servers_keep_to_one_set_of_limits() {
    let site = Site::start().await;
    let other = site.second_server().await;
    let mut hosts = fleet(&site, 12, 3).await;
    automate(&site, json!({"rack_at_once": 1, "fleet_at_once": exactly(3), "fleet_per_hour": exactly(5)}))
        .await;
    site.post("/api/v1/automation/stop", json!({})).await.ok();
    join_all(hosts.iter_mut().map(|host| strike(&site, host, 79))).await;
    site.delete("/api/v1/automation/stop").await.ok();
    // A jump of the clock wakes both servers at the same moment.
    site.advance(1);
    settles_at(&site, 3, 9).await;

    for repair in running(&site).await {
        cancel(&site, &repair).await;
    }
    site.advance(1);
    settles_at(&site, 5, 7).await;
    // The faults came at once, so any of the hosts may be among those that wait.
    eventually("all 7 wait for the next hour", async || {
        (site.count("decisions WHERE reason LIKE '%5 repairs in an hour%'").await == 7).then_some(())
    })
    .await;

    for repair in running(&site).await {
        cancel(&site, &repair).await;
    }
    site.post("/api/v1/automation/stop", json!({})).await.ok();
    site.advance(3600);
    join_all(hosts.iter_mut().map(ScriptedHost::report)).await;
    site.delete("/api/v1/automation/stop").await.ok();
    site.advance(1);
    eventually("the next hour's repairs start", async || (site.count("repairs").await >= 8).then_some(()))
        .await;
    other.stop().await;
    assert_eq!(reached(&site).await, ["fleet_at_once", "fleet_per_hour", "rack_at_once"]);

    // The query can fail: under a lower limit, these same repairs are too many.
    put(&site, "limits", json!({"fleet_at_once": exactly(2)})).await.ok();
    assert!(usage(&site).await.contains(&("fleet_at_once".to_owned(), 2, 3, true)));
}

#[tokio::test]
async fn a_persons_repair_counts_against_the_hosts_day_but_is_never_refused() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let first = strike(&site, &mut host, 79).await;
    put(&site, "limits", json!({"host_per_day": 0})).await.ok();
    cancel(&site, &site.post(&format!("/api/v1/incidents/{}/repairs", first.id), json!({})).await.json())
        .await;
    site.post(&format!("/api/v1/incidents/{}/resolve", first.id), json!({"reason": "mended"})).await.ok();

    automate(&site, json!({"host_per_day": 1})).await;
    let second = strike(&site, &mut host, 79).await;
    decided(&site, &second, "limit of 1 repair in a day").await;
    site.post("/api/v1/automation/stop", json!({})).await.ok();
    site.advance(24 * 3600);
    host.report().await.ok();
    site.delete("/api/v1/automation/stop").await.ok();
    decided(&site, &second, "allows reboot").await;
    assert_eq!(reached(&site).await, ["host_per_day"]);
}

#[tokio::test]
async fn a_replayed_trace_is_repaired_within_the_limits() {
    let site = Site::start().await;
    automate(&site, json!({"fleet_at_once": exactly(2), "rack_at_once": 9})).await;
    let folder = tempfile::tempdir().unwrap();
    let entry = |(node, description): (u32, &str)| {
        json!({"node_id": format!("node-{node}"), "event_time": 3.0 + f64::from(node) / 4.0, "event_type": "fault_start",
               "fault_type": {"Level": "Hardware Failure", "Class": "GPU", "Desc": description}})
    };
    let faults = ["GPU Lost", "GPU DBE(Double Bit ECC) > Threshold", "GPU Lost", "GPU xid Error"];
    let trace = folder.path().join("trace.json");
    std::fs::write(&trace, Value::from_iter((0..).zip(faults).map(entry)).to_string()).unwrap();
    let mut simulate = command("gpuward");
    simulate.args([
        "simulate",
        "--server",
        &site.url,
        "--join-token",
        JOIN_TOKEN,
        "--hosts",
        "6",
        "--gpus",
        "2",
    ]);
    simulate
        .args(["--speed", "86400", "--trace"])
        .arg(trace)
        .arg("--state-dir")
        .arg(folder.path().join("fleet"));
    let mut simulator = Program::spawn(&mut simulate);

    simulator.says("the trace has ended").await;
    settles_at(&site, 2, 2).await;
    assert_eq!(site.count("incidents WHERE kind = 'xid' AND trusted").await, 4);
    eventually("a repair succeeds, and the next takes its place", async || {
        (site.count("repairs WHERE state = 'succeeded'").await > 0 && site.count("repairs").await > 2)
            .then_some(())
    })
    .await;
    assert_eq!(reached(&site).await, ["fleet_at_once"]);
}
