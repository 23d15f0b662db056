//! Whether the quick answers are also right, by SQL that shares nothing with the server's.

use std::time::Instant;

use anyhow::{Result, ensure};
use gpuward_protocol::api::{ErrorHistory, Fleet, FleetMap, ListedGpu, Page, UserHours};
use reqwest::Method;

use crate::rig::{Api, Figures, Server};

pub async fn check(Server { api, sql, .. }: &Server, hosts: i64) -> Result<Figures> {
    let fleet: Fleet = api.get("/api/v1/fleet").await?;
    ensure!(
        fleet.gpus.total == hosts * 8 && fleet.hosts.reporting == hosts - 4,
        "the counts are wrong: {fleet:?}"
    );

    let map: FleetMap = api.get("/api/v1/fleet/map").await?;
    let mapped: u32 = map.small_groups.iter().flat_map(|tile| &tile.states).sum();
    ensure!(i64::from(mapped) == hosts * 8, "the map has {mapped} GPUs");

    let gpus: Page<ListedGpu> = api.get("/api/v1/gpus?user=user1&sort=-free&limit=1000").await?;
    let used = sqlx::query_scalar(
        r#"SELECT 8 * count(*) FROM hosts WHERE NOT silent AND status @> '{"slots": [{"processes": [{"user": "user1"}]}]}'"#,
    );
    let used: i64 = used.fetch_one(sql).await?;
    ensure!(
        gpus.items.len() as i64 == used,
        "{} GPUs are listed as a user's, who has {used}",
        gpus.items.len()
    );
    ensure!(
        gpus.items.is_sorted_by_key(|gpu| std::cmp::Reverse(gpu.memory_free_mib)),
        "GPUs are out of order"
    );

    let history: ErrorHistory = api.get("/api/v1/errors").await?;
    let errors =
        sqlx::query_scalar("SELECT count(class) FROM events WHERE NOT routine AND at BETWEEN $1 AND $2");
    let errors: i64 = errors.bind(history.from).bind(history.to).fetch_one(sql).await?;
    ensure!(history.errors == errors, "{} errors are counted, of {errors}", history.errors);

    let users: Page<UserHours> = api.get("/api/v1/usage/users?minutes=100000&limit=1000").await?;
    let ranked: f64 = users.items.iter().map(|user| user.working_hours).sum();
    let hours: f64 =
        sqlx::query_scalar("SELECT sum(working) / 3600 FROM ledger_jobs WHERE daily").fetch_one(sql).await?;
    // The ledger may have gained a minute between the two.
    ensure!((ranked / hours - 1.0).abs() < 1e-3, "users have {ranked} GPU-hours, of {hours}");

    let mut figures = Figures::default();
    figures.target(
        true,
        "The counts, the map, a user's GPUs, a week's errors and the users' hours agree with the tables",
    );
    let began = Instant::now();
    let export = Api::succeed(api.request(Method::GET, "/api/v1/gpus.csv?sort=-free")).await?;
    let (first, text) = (began.elapsed(), export.text().await?);
    let rows = text.lines().count() as i64 - 1;
    figures.target(
        rows == hosts * 8,
        format!("gpus.csv: {rows} rows in {:.0?}, the first after {first:.0?}", began.elapsed()),
    );
    Ok(figures)
}
