//! Where the GPU-hours went: by account, user and fault.

use chrono::TimeDelta;
use gpuward_protocol::agent::Process;
use gpuward_protocol::api::ProblemCode::Invalid;
use gpuward_protocol::api::{Account, FleetHours, Hold, IdleHolder, Job, JobHours, Reliability, UserHours};
use gpuward_protocol::{Class, FindingKind};
use serde_json::json;

use super::{counted, fail_and_repair, go_quiet, in_slurm, pass, process, run_on};
use crate::schedulers::{ALICES_DRAIN, Slurm, bound};
use crate::support::Site;

/// Rounded, since the clock also moves by itself.
fn minutes(hours: f64) -> i64 {
    (hours * 60.0).round() as i64
}

fn minutes_of(fleet: &FleetHours, account: Account) -> i64 {
    minutes(fleet.parts.iter().filter(|part| part.account == account).map(|part| part.hours).sum())
}

#[tokio::test]
async fn use_is_split_among_users_and_a_gap_goes_to_nobody() {
    let site = Site::start().await;
    let (began, mut host) = (site.clock.now(), site.host("node-1").await);
    let desktop = Process { name: Some("Xorg".into()), ..process(3, "gdm") };
    run_on(&mut host, 0, &[in_slurm("7", process(1, "ada")), desktop]);
    run_on(&mut host, 1, &[in_slurm("7", process(1, "ada")), process(2, "=bob")]);
    host.report().await.ok();
    let rows = site.count("uses").await;
    pass(&site, 4, &mut [&mut host]).await;
    host.status.slots[0].processes.as_mut().unwrap()[0].memory_mib = Some(9000);
    host.report().await.ok();
    assert_eq!(site.count("uses").await, rows);

    // The server is down, so that it cannot notice the silence, and the host then has nothing new to say.
    let site = site.restart(TimeDelta::hours(20)).await;
    let second_server = site.second_server().await;
    host.report_routinely().await.ok();
    pass(&site, 2, &mut [&mut host]).await;
    go_quiet(&mut host, 0, 60);
    run_on(&mut host, 1, &[]);
    host.report().await.ok();
    pass(&site, 2, &mut [&mut host]).await;
    run_on(&mut host, 0, &[]);
    host.report().await.ok();
    pass(&site, 4, &mut [&mut host]).await;

    let fleet = counted(&site).await;
    second_server.stop().await;
    let parts = [Account::Working, Account::Idle].map(|account| minutes_of(&fleet, account));
    assert_eq!(parts, [11, 3], "{fleet:?}");
    assert!((2400..=2401).contains(&minutes_of(&fleet, Account::NoData)), "{fleet:?}");
    assert!(
        (fleet.total_hours * 3600.0 - 2.0 * (fleet.to - began).as_seconds_f64()).abs() < 20.0,
        "{fleet:?}"
    );

    let users = site.list::<UserHours>("/api/v1/usage/users?limit=1").await;
    let row = |it: &UserHours| {
        (it.user.clone().unwrap(), it.jobs, minutes(it.working_hours), minutes(it.idle_hours))
    };
    assert_eq!(
        users.iter().map(row).collect::<Vec<_>>(),
        [("ada".into(), 1, 8, 3), ("=bob".into(), 1, 3, 0)]
    );
    let [job] = site.list::<JobHours>("/api/v1/usage/jobs?user=ada&minutes=120").await.try_into().unwrap();
    assert_eq!((job.name.as_str(), minutes(job.working_hours), minutes(job.idle_hours)), ("7", 2, 3));

    for (table, lines) in [("accounts", 5), ("users", 3), ("jobs", 3), ("idle", 1), ("faults", 1)] {
        let csv = site.get(&format!("/api/v1/usage/export?table={table}")).await;
        assert!(csv.body.starts_with("from,to,") && csv.body.lines().count() == lines, "{}", csv.body);
        assert_eq!(csv.body.contains(",'=bob,"), lines == 3, "{}", csv.body);
    }
}

#[tokio::test]
async fn lost_time_goes_to_one_cause_and_a_fault_that_returns_is_a_relapse() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    fail_and_repair(&site, &mut host, 2).await;
    fail_and_repair(&site, &mut host, 4).await;
    site.post("/api/v1/hosts/node-1/repairs", json!({"repair": "drain", "reason": "A new fan"})).await.ok();
    pass(&site, 1, &mut [&mut host]).await;
    let ends_at = site.clock.now() + TimeDelta::minutes(2);
    let window =
        json!({"hosts": {"names": ["node-1"]}, "ends_at": ends_at, "reason": "Fans", "keep_sampling": true});
    site.post("/api/v1/maintenance-windows", window).await.ok();
    pass(&site, 1, &mut [&mut host]).await;
    for hold in site.list::<Hold>("/api/v1/holds").await {
        site.delete(&format!("/api/v1/holds/{}", hold.id)).await.ok();
    }
    pass(&site, 5, &mut [&mut host]).await;

    let fleet = counted(&site).await;
    assert_eq!([Account::Held, Account::Maintenance].map(|account| minutes_of(&fleet, account)), [2, 4]);
    let fault = fleet.parts.iter().find(|part| part.account == Account::Fault).unwrap();
    assert_eq!(
        (fault.kind, fault.code, fault.class),
        (Some(FindingKind::Xid), Some(79), Some(Class::Hardware))
    );
    assert!((6..=7).contains(&minutes(fault.hours)), "{fleet:?}");

    let Reliability { all, by_kind, repairs_succeeded, repairs_failed, .. } =
        site.get("/api/v1/usage/reliability").await.json();
    assert_eq!((all.opened, all.resolved, all.still_open, all.relapses), (2, 2, 0, 1));
    assert_eq!((repairs_succeeded, repairs_failed), (2, 0), "the drain is no repair");
    let took = [all.median_repair_seconds, all.longest_repair_seconds].map(|it| (it.unwrap() / 60.0) as i64);
    assert_eq!((took, by_kind[0].code, by_kind[0].relapsed[0].0), ([3, 4], Some(79), 2));
    let Reliability { all, .. } = site.get("/api/v1/usage/reliability?minutes=1").await.json();
    assert_eq!((all.opened, all.median_repair_seconds), (0, None));
}

#[tokio::test]
async fn someone_elses_drain_is_lost_time() {
    let slurm = Slurm::with_nodes(&["gpu-1"]);
    slurm.set("gpu-1", ALICES_DRAIN);
    let site = slurm.site(&[]).await;
    let mut host = bound(&site, "gpu-1").await.host;
    pass(&site, 4, &mut [&mut host]).await;
    counted(&site).await;
    pass(&site, 8, &mut [&mut host]).await;
    let fleet = counted(&site).await;
    assert!(minutes_of(&fleet, Account::HeldOutside) >= 8, "{fleet:?}");
}

#[tokio::test]
async fn idle_holders_are_named_only_while_their_host_vouches_for_it() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    run_on(&mut host, 0, &[process(1, "ada"), process(2, "bob")]);
    run_on(&mut host, 1, &[process(1, "ada")]);
    go_quiet(&mut host, 0, 7200);
    go_quiet(&mut host, 1, 14 * 60);
    host.report().await.ok();
    let holders = async || {
        let row = |it: IdleHolder| {
            let pids: Vec<_> = it.processes.iter().map(|process| process.pid).collect();
            format!("{} {} {} {pids:?}", it.user.unwrap(), it.gpus, minutes(it.lost_hours))
        };
        site.list("/api/v1/usage/idle").await.into_iter().map(row).collect::<Vec<_>>()
    };
    assert_eq!(holders().await, ["ada 1 60 [1]", "bob 1 60 [2]"]);
    pass(&site, 2, &mut [&mut host]).await;
    assert_eq!(holders().await, ["ada 2 77 [1]", "bob 1 61 [2]"]);
    site.advance(40);
    assert_eq!(holders().await, [""; 0]);
}

#[tokio::test]
async fn totals_outlive_the_detail_and_then_go_too() {
    let mut site = Site::start_with(&["--keep-samples", "1day", "--keep-rollups", "5days"]).await;
    let mut host = site.host("node-1").await;
    run_on(&mut host, 0, &[process(1, "ada")]);
    host.report().await.ok();
    pass(&site, 3, &mut [&mut host]).await;

    site = site.restart(TimeDelta::days(3)).await;
    assert_eq!(minutes_of(&counted(&site).await, Account::Working), 3);
    assert_eq!((site.count("uses").await, site.count("ledger_jobs WHERE NOT daily").await), (0, 0));
    let [job] = site.list::<Job>("/api/v1/jobs?state=ended").await.try_into().unwrap();
    assert_eq!(
        (job.gpus, minutes(job.working_hours), (job.ended_at.unwrap() - job.started_at).num_minutes()),
        (None, 3, 3)
    );
    assert_eq!(minutes(site.list::<UserHours>("/api/v1/usage/users").await[0].working_hours), 3);

    site = site.restart(TimeDelta::days(4)).await;
    counted(&site).await;
    for rows in ["jobs", "ledger_jobs", "ledger_fleet WHERE account = 'working'"] {
        assert_eq!(site.count(rows).await, 0, "{rows}");
    }
}

#[tokio::test]
async fn a_range_that_makes_no_sense_is_refused_and_a_vast_one_is_not() {
    let site = Site::start().await;
    site.get("/api/v1/usage?minutes=0").await.refused(Invalid, "must end after it begins");
    site.get("/api/v1/usage/users?from=2020-01-01T00:00:00Z&minutes=5").await.refused(Invalid, "not both");
    site.get("/api/v1/usage/export?table=secrets").await.refused(Invalid, "accounts");
    for path in ["usage", "usage/jobs", "usage/reliability"] {
        site.get(&format!("/api/v1/{path}?from=0001-01-01T00:00:00Z&to=9999-01-01T00:00:00Z")).await.ok();
        site.get(&format!("/api/v1/{path}?minutes=4294967295")).await.ok();
    }
}
