//! The tables of usage as CSV.

use std::ops::Range;

use axum::extract::State;
use axum::response::Response;
use chrono::SecondsFormat;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{FaultRecord, HoursPart, IdleHolder, JobHours, UserHours};
use serde::Deserialize;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgPool};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::hours::{self, Whose};
use super::period::Period;
use super::{idle, reliability};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Query, Routes, download};
use crate::sql::Select;

/// About as many as a spreadsheet opens with ease.
const MOST_ROWS: usize = 250_000;

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(export_usage));
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Table {
    Accounts,
    Users,
    Jobs,
    Idle,
    Faults,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    #[param(inline)]
    table: Table,
}

/// One table of usage, as CSV. Only `jobs` and `idle` take a user, and `idle` is always of the present
#[utoipa::path(get, path = "/api/v1/usage/export", tag = "usage", params(Wanted, Period, Whose),
    responses((status = OK, content_type = "text/csv", body = String)))]
async fn export_usage(
    State(app): State<App>,
    Query(wanted): Query<Wanted>,
    Query(period): Query<Period>,
    Query(whose): Query<Whose>,
) -> Result<Response> {
    let (pool, now, counted) = (&app.readers, app.clock.now(), period.counted(&app).await?);
    match wanted.table {
        Table::Accounts => {
            let fleet = hours::of_fleet(pool, &counted).await?;
            let row = |HoursPart { account, kind, code, class, hours }| {
                let simulated = fleet.simulated_hours > 0.0;
                [
                    account.to_string(),
                    blank(kind),
                    blank(code),
                    blank(class),
                    simulated.to_string(),
                    figure(hours),
                ]
            };
            let heading = ["account", "kind", "code", "class", "simulated", "gpu_hours"];
            file("accounts", counted.range, heading, fleet.parts.iter().cloned().map(row))
        }
        Table::Users => {
            let row = |UserHours { user, simulated, jobs, working_hours, idle_hours }| {
                [
                    blank(user),
                    simulated.to_string(),
                    jobs.to_string(),
                    figure(working_hours),
                    figure(idle_hours),
                ]
            };
            let rows = all(pool, hours::by_user(&counted)).await?.map(row);
            file("users", counted.range, ["user", "simulated", "jobs", "working_hours", "idle_hours"], rows)
        }
        Table::Jobs => {
            let row = |JobHours { id, kind, name, user, simulated, working_hours, idle_hours }| {
                let (working, idle) = (figure(working_hours), figure(idle_hours));
                [id.to_string(), kind.to_string(), name, blank(user), simulated.to_string(), working, idle]
            };
            let rows = all(pool, hours::by_job(&counted, whose.user, None)).await?.map(row);
            let heading = ["id", "kind", "name", "user", "simulated", "working_hours", "idle_hours"];
            file("jobs", counted.range, heading, rows)
        }
        Table::Idle => {
            let row =
                |IdleHolder { kind, name, user, host, simulated, gpus, idle_since, lost_hours, .. }| {
                    let (since, lost) = (time(idle_since), figure(lost_hours));
                    [
                        blank(user),
                        kind.to_string(),
                        name,
                        host,
                        simulated.to_string(),
                        gpus.to_string(),
                        since,
                        lost,
                    ]
                };
            let rows = all(pool, idle::holders(now, whose.user)).await?.map(row);
            let heading = ["user", "kind", "name", "host", "simulated", "gpus", "idle_since", "lost_hours"];
            file("idle", now..now, heading, rows)
        }
        Table::Faults => {
            let range = period.range(now)?;
            let rows = reliability::within(pool, range.clone()).await?.by_kind.into_iter().map(fault_row);
            file("faults", range, FAULT_HEADING, rows)
        }
    }
}

const FAULT_HEADING: [&str; 10] = [
    "kind",
    "code",
    "class",
    "simulated",
    "opened",
    "still_open",
    "resolved",
    "median_repair_seconds",
    "longest_repair_seconds",
    "relapses",
];

fn fault_row(record: FaultRecord) -> [String; 10] {
    [
        blank(record.kind),
        blank(record.code),
        blank(record.class),
        record.simulated.to_string(),
        record.opened.to_string(),
        record.still_open.to_string(),
        record.resolved.to_string(),
        blank(record.median_repair_seconds.map(f64::round)),
        blank(record.longest_repair_seconds.map(f64::round)),
        record.relapses.to_string(),
    ]
}

async fn all<T>(pool: &PgPool, mut select: Select) -> Result<std::vec::IntoIter<T>>
where
    T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
{
    let rows =
        select.push(" LIMIT ").push_bind(MOST_ROWS as i64 + 1).build_query_as().fetch_all(pool).await?;
    if rows.len() > MOST_ROWS {
        return Err(Error::invalid("That is more than 250,000 rows. Choose a shorter range, or one user."));
    }
    Ok(rows.into_iter())
}

/// Each row begins with the range that it covers, so that files can be joined.
fn file<const N: usize>(
    name: &str,
    range: Range<Timestamp>,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<Response> {
    let heading: Vec<_> = ["from", "to"].into_iter().chain(heading).map(str::to_owned).collect();
    let ends = [range.start, range.end].map(time);
    let rows = rows.map(|row| ends.iter().cloned().chain(row).collect());
    let table = download::csv(std::iter::once(heading).chain(rows))?;
    Ok(download::attachment(&format!("usage-{name}-{}.csv", range.end.date_naive()), download::CSV, table))
}

fn blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn figure(hours: f64) -> String {
    format!("{hours:.3}")
}

fn time(at: Timestamp) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}
