//! GPU-hours over a range: the fleet's by account, and those in use by user and by job.

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use gpuward_protocol::api::{FleetHours, HoursPart, JobHours, Page, UserHours};
use serde::Deserialize;
use serde_json::Value;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgPool};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Rankings;
use super::period::{Counted, Period};
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Paging, Query, Routes};
use crate::sql::{Conditions, Select};

pub(super) fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(get_fleet_hours))
        .add(Access::VIEWER, routes!(list_user_hours))
        .add(Access::VIEWER, routes!(list_job_hours));
}

/// Where the fleet's GPU-hours went
#[utoipa::path(get, path = "/api/v1/usage", tag = "usage", params(Period),
    responses((status = OK, body = FleetHours)))]
async fn get_fleet_hours(State(app): State<App>, Query(period): Query<Period>) -> Result<Json<FleetHours>> {
    Ok(Json(of_fleet(&app.readers, &period.counted(&app).await?).await?))
}

pub(super) async fn of_fleet(pool: &PgPool, counted: &Counted) -> Result<FleetHours> {
    #[derive(FromRow)]
    struct Row {
        #[sqlx(flatten)]
        part: HoursPart,
        simulated_hours: f64,
    }
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT account, kind, code, class, sum(seconds) / 3600 AS hours,
                coalesce(sum(seconds) FILTER (WHERE simulated), 0) / 3600 AS simulated_hours
         FROM ledger_fleet WHERE hour >= $1 AND hour < $2 GROUP BY account, kind, code, class ORDER BY hours DESC",
    )
    .bind(counted.range.start)
    .bind(counted.range.end)
    .fetch_all(pool)
    .await?;
    Ok(FleetHours {
        from: counted.range.start,
        to: counted.range.end,
        total_hours: rows.iter().fold(0.0, |sum, row| sum + row.part.hours),
        simulated_hours: rows.iter().fold(0.0, |sum, row| sum + row.simulated_hours),
        parts: rows.into_iter().map(|row| row.part).collect(),
    })
}

/// Begins a query that can read `job_hours`. It has every job, or only so many of the largest.
fn with_job_hours(Counted { range, days }: &Counted, largest: Option<i64>) -> Select {
    let mut select = Select::new("WITH lines AS (SELECT * FROM ledger_jobs WHERE false");
    for (daily, from, to) in
        [(false, range.start, days.start), (true, days.start, days.end), (false, days.end, range.end)]
    {
        select.push(" UNION ALL SELECT * FROM ledger_jobs WHERE true").and("daily = ?", Some(daily));
        select.and("start >= ?", Some(from)).and("start < ?", Some(to));
    }
    select.push(
        "), job_hours AS (
             SELECT job_id AS id, kind, name, owner AS user, simulated, working_hours, idle_hours
             FROM (SELECT job_id, sum(working) / 3600 AS working_hours, sum(idle) / 3600 AS idle_hours
                   FROM lines GROUP BY job_id",
    );
    if let Some(largest) = largest {
        select
            .push(" ORDER BY sum(working) / 3600 + sum(idle) / 3600 DESC, job_id LIMIT ")
            .push_bind(largest);
    }
    select.push(") sums JOIN jobs ON id = job_id) ");
    select
}

pub(super) fn by_user(counted: &Counted) -> Select {
    let mut select = with_job_hours(counted, None);
    select.push(
        "SELECT \"user\", bool_or(simulated) AS simulated, count(*) AS jobs,
                sum(working_hours) AS working_hours, sum(idle_hours) AS idle_hours
         FROM job_hours GROUP BY \"user\" ORDER BY sum(working_hours + idle_hours) DESC, \"user\"",
    );
    select
}

/// Where no more than the `wanted` first rows will be read, only those jobs are looked up.
pub(super) fn by_job(counted: &Counted, user: Option<String>, wanted: Option<i64>) -> Select {
    let mut select = with_job_hours(counted, wanted.filter(|_| user.is_none()));
    select.push("SELECT * FROM job_hours WHERE true").and("\"user\" = ?", user);
    select.push(" ORDER BY working_hours + idle_hours DESC, id");
    select
}

/// Pages through a ranking by place, since the figures that it is ordered by change every minute.
pub(super) async fn page_of_ranking<T>(pool: &PgPool, paging: &Paging, mut select: Select) -> Result<Page<T>>
where
    T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
{
    let before = paging.after::<u32>()?.unwrap_or(0);
    select.push(" OFFSET ").push_bind(i64::from(before)).push(" LIMIT ").push_bind(paging.limit() as i64 + 1);
    let items: Vec<T> = select.build_query_as().fetch_all(pool).await?;
    let Page { items, next } = paging.page_of((u64::from(before) + 1..).zip(items), |(place, _)| *place)?;
    Ok(Page { items: items.into_iter().map(|(_, item)| item).collect(), next })
}

/// Rank users by their GPU-hours
#[utoipa::path(get, path = "/api/v1/usage/users", tag = "usage", params(Period, Paging),
    responses((status = OK, body = Page<UserHours>)))]
async fn list_user_hours(
    State(app): State<App>,
    Query(period): Query<Period>,
    paging: Paging,
    uri: Uri,
) -> Result<Json<Value>> {
    Rankings::page(&app.clone(), uri, async move {
        page_of_ranking::<UserHours>(&app.readers, &paging, by_user(&period.counted(&app).await?)).await
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Whose {
    /// A user's name, or a namespace.
    pub user: Option<String>,
}

/// Rank jobs by their GPU-hours
#[utoipa::path(get, path = "/api/v1/usage/jobs", tag = "usage", params(Period, Whose, Paging),
    responses((status = OK, body = Page<JobHours>)))]
async fn list_job_hours(
    State(app): State<App>,
    Query(period): Query<Period>,
    Query(whose): Query<Whose>,
    paging: Paging,
    uri: Uri,
) -> Result<Json<Value>> {
    Rankings::page(&app.clone(), uri, async move {
        let wanted = i64::from(paging.after::<u32>()?.unwrap_or(0)) + paging.limit() as i64 + 1;
        let select = by_job(&period.counted(&app).await?, whose.user, Some(wanted));
        page_of_ranking::<JobHours>(&app.readers, &paging, select).await
    })
    .await
}
