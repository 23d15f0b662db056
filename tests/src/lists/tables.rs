//! Sorting, filtering and exporting.

use std::collections::HashMap;

use gpuward_protocol::api::Page;

use super::*;
use crate::support::eventually;

#[tokio::test]
async fn every_order_pages_through_ties_and_puts_the_unknown_last() {
    let site = Site::start().await;
    fleet(&site).await;
    for (sort, of_gpus, of_hosts) in [
        ("host", "a0 a1 b0 b1 c0 c1 d0 d1", "a b c d"),
        ("-host", "d1 d0 c1 c0 b1 b0 a1 a0", "d c b a"),
        ("state", "a0 b1 a1 b0 c0 c1 d0 d1", "a b c d"),
        ("-state", "a1 b0 c0 c1 d0 d1 a0 b1", "c d a b"),
        ("model", "c0 c1 a0 a1 b0 b1 d0 d1", "c a b d"),
        ("driver", "b0 b1 c0 c1 a0 a1 d0 d1", "b c a d"),
        ("-driver", "a0 a1 b0 b1 c0 c1 d0 d1", "a b c d"),
        ("utilization", "a1 b0 c0 c1 a0 b1 d0 d1", "c a b d"),
        ("-utilization", "b1 a0 c1 a1 b0 c0 d0 d1", "b a c d"),
        ("-temperature", "a0 b1 c1 a1 b0 c0 d0 d1", "a b c d"),
        ("-power", "b1 a0 c1 a1 b0 c0 d0 d1", "b a c d"),
        ("free", "c1 a0 b1 c0 a1 b0 d0 d1", "c a b d"),
    ] {
        assert_eq!(gpus(&site, &format!("sort={sort}")).await, of_gpus, "GPUs by {sort}");
        assert_eq!(hosts(&site, &format!("sort={sort}")).await, of_hosts, "hosts by {sort}");
    }

    let cursor = site.get("/api/v1/gpus?limit=1&sort=model").await.json::<Page<Value>>().next.unwrap();
    site.get(&format!("/api/v1/gpus?sort=power&cursor={cursor}")).await.refused(Invalid, "another `sort`");
    site.get("/api/v1/hosts?sort=name;--").await.refused(Invalid, "temperature");
    site.get("/api/v1/gpus?min_free_gib=lots").await.refused(Invalid, "min_free_gib");
}

#[tokio::test]
async fn a_host_passes_a_filter_if_one_of_its_gpus_passes_it_all() {
    let site = Site::start().await;
    let [mut a, ..] = fleet(&site).await;
    for (filter, of_gpus, of_hosts) in [
        ("min_free_gib=20", "a1 b0 c0", "a b c"),
        ("min_free_gib=20.5&label=rack=r1&sort=-free", "a1 b0", "a b"),
        ("min_free_gib=20&user=ada", "", ""),
        ("user=ada", "a0", "a"),
        ("user=vision", "b1", "b"),
        ("label=rack&state=free&max_utilization=5", "a1 b0 c0", "a b c"),
        ("model=NVIDIA%20A100", "c0 c1", "c"),
        ("driver=550.54.15&min_utilization=9", "b1 c1", "b c"),
        ("driver=unknown", "d0 d1", "d"),
        ("min_temperature=65&min_power=460", "b1", "b"),
        ("missing=true", "", ""),
        ("search=%25", "", ""),
    ] {
        assert_eq!(gpus(&site, filter).await, of_gpus, "GPUs with {filter}");
        assert_eq!(hosts(&site, filter).await, of_hosts, "hosts with {filter}");
    }

    site.post("/api/v1/hosts/b/repairs", json!({"repair": "drain", "reason": "a fan"})).await.ok();
    assert_eq!(gpus(&site, "min_free_gib=20").await, "a1 c0", "a held GPU has no room for anyone");
    a.say_goodbye().await;
    assert_eq!(hosts(&site, "reporting=false").await, "a");
    let silent = site.list::<ListedGpu>("/api/v1/gpus?host=a").await.remove(0);
    assert_eq!((silent.users, silent.temperature_celsius), (None, None));
    assert_eq!(gpus(&site, "user=ada").await, "");
}

#[tokio::test]
async fn an_export_has_every_row_that_passes_in_order() {
    let site = Site::start().await;
    fleet(&site).await;
    let export = async |path: &str, columns: &[&str]| {
        let answer = site.get(path).await;
        answer.ok();
        assert!(answer.headers["content-disposition"].to_str().unwrap().ends_with("Z.csv\""));
        let mut reader = csv::Reader::from_reader(answer.body.as_bytes());
        let rows = reader.deserialize::<HashMap<String, String>>().map(Result::unwrap);
        rows.map(|row| columns.iter().map(|&name| &row[name][..]).collect::<Vec<_>>().join("|"))
            .collect::<Vec<_>>()
    };
    let columns = ["uuid", "users", "power_watts", "memory_free_mib", "driver"];
    assert_eq!(
        export("/api/v1/gpus.csv?state=working&sort=-power&limit=1", &columns).await,
        ["GPU-b-1|vision|500|19456|550.54.15", "GPU-a-0|ada|450|10240|550.127.05"]
    );
    let columns = ["host", "labels", "working", "mean_utilization_percent", "most_memory_free_mib"];
    assert_eq!(
        export("/api/v1/hosts.csv?sort=-host", &columns).await,
        ["d||0||", "c|rack=r2|0|5|20480", "b|rack=r1|1|50|81920", "a|rack=r1|1|45|81920"]
    );
}

#[tokio::test]
async fn a_change_that_commits_after_later_ones_were_read_is_not_missed() {
    let site = Site::start().await;
    let [_, mut b, ..] = fleet(&site).await;
    let mut slow = site.server.pool().begin().await.unwrap();
    let changes = "UPDATE hosts SET name = 'e' WHERE name = 'c';
                   UPDATE liveness SET stopped = true WHERE host_id = (SELECT id FROM hosts WHERE name = 'a')";
    sqlx::raw_sql(changes).execute(&mut *slow).await.unwrap();
    b.say_goodbye().await;
    assert_eq!(hosts(&site, "reporting=true").await, "a c d");
    slow.commit().await.unwrap();
    assert_eq!(hosts(&site, "reporting=true").await, "d e");
}

#[tokio::test]
async fn a_damaged_status_hides_only_its_host_and_a_card_that_is_taken_leaves_its_old_one() {
    let site = Site::start().await;
    let _hosts = fleet(&site).await;
    assert_eq!(gpus(&site, "state=unknown").await, "");
    let changes = r#"UPDATE hosts SET status = '{"slots": 7}' WHERE name = 'a';
                     UPDATE gpus SET host_id = (SELECT id FROM hosts WHERE name = 'd'), pci = '0000:ff:00'
                     WHERE uuid = 'GPU-c-1'"#;
    sqlx::raw_sql(changes).execute(site.server.pool()).await.unwrap();
    assert_eq!(gpus(&site, "state=unknown&label=rack%3Dr1").await, "a0 a1");
    assert_eq!(gpus(&site, "model=NVIDIA+A100").await, "c0 d1");
}

#[tokio::test]
async fn questions_that_hang_keep_no_report_and_no_count_waiting() {
    let site = Site::start().await;
    let mut host = site.host("a").await;
    let mut jam = site.server.pool().begin().await.unwrap();
    sqlx::query("LOCK TABLE ledger_fleet").execute(&mut *jam).await.unwrap();
    let questions = futures_util::future::join_all((0..30).map(|_| site.get("/api/v1/usage")));
    let meanwhile = async {
        let waiting = "pg_locks WHERE relation = 'ledger_fleet'::regclass AND NOT granted";
        eventually("the questions hang", async || (site.count(waiting).await >= 8).then_some(())).await;
        host.log(xid_line(0, 79, "GPU has fallen off the bus."));
        host.report().await.ok();
        assert_eq!(gpus(&site, "state=out_of_service").await, "a0");
        jam.rollback().await.unwrap();
    };
    tokio::join!(questions, meanwhile);
}
