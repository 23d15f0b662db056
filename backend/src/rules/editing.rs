//! Listing, adding, changing and deleting rules.

use std::ops::RangeInclusive;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::Unit;
use gpuward_protocol::api::{Change, HostSelector, NewRule, Page, Rule, Trigger};
use sqlx::PgConnection;
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts;
use crate::http::{Body, Paging, Path, Routes};
use crate::sql::{Conditions, Select};
use crate::text::{check_name, count};
use crate::work::{About, Work};

const MOST_RULES: i64 = 100;
const MINUTES: RangeInclusive<i32> = 1..=7 * 24 * 60;
const HIGHEST_THRESHOLD: f64 = 1e15;

const SELECT: &str = "
    SELECT *, (SELECT count(*) FROM rule_alarms JOIN incidents ON incidents.id = incident_id
               WHERE rule_id = rules.id AND resolved_at IS NULL) AS open_incidents
    FROM rules WHERE true";

pub(super) fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(list_rules))
        .add(Access::VIEWER, routes!(get_rule))
        .add(Access::OPERATOR, routes!(add_rule))
        .add(Access::OPERATOR, routes!(change_rule))
        .add(Access::OPERATOR, routes!(delete_rule));
}

/// List rules, oldest first
#[utoipa::path(get, path = "/api/v1/rules", tag = "rules", params(Paging),
    responses((status = OK, body = Page<Rule>)))]
async fn list_rules(State(app): State<App>, paging: Paging) -> Result<Json<Page<Rule>>> {
    let mut select = Select::new(SELECT);
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.readers, &mut select, |rule: &Rule| rule.id).await?))
}

/// One rule
#[utoipa::path(get, path = "/api/v1/rules/{id}", tag = "rules", params(("id" = i64, Path)),
    responses((status = OK, body = Rule)))]
async fn get_rule(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Rule>> {
    let mut db = app.readers.acquire().await?;
    Ok(Json(find(&mut db, id).await?))
}

/// Add a rule
#[utoipa::path(post, path = "/api/v1/rules", tag = "rules",
    request_body = NewRule, responses((status = CREATED, body = Rule)))]
async fn add_rule(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewRule>,
) -> Result<(StatusCode, Json<Rule>)> {
    let mut work = begin(&app, &caller).await?;
    check(work.db(), &new, None).await?;
    let rules: i64 = sqlx::query_scalar("SELECT count(*) FROM rules").fetch_one(work.db()).await?;
    if rules >= MOST_RULES {
        return Err(Error::conflict(format!("There can be at most {MOST_RULES} rules. Delete one first.")));
    }
    let rule = write(&mut work, None, &new).await?;
    work.audit(About::Server, "rule.added", &format!("Added the rule {}", in_words(&new))).await?;
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(rule)))
}

/// Replace a rule's settings. Turning it off or changing its trigger ends its incidents
#[utoipa::path(put, path = "/api/v1/rules/{id}", tag = "rules", params(("id" = i64, Path)),
    request_body = NewRule, responses((status = OK, body = Rule)))]
async fn change_rule(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Body(new): Body<NewRule>,
) -> Result<Json<Rule>> {
    let mut work = begin(&app, &caller).await?;
    let old = find(work.db(), id).await?;
    if old.settings() == new {
        return Ok(Json(old));
    }
    check(work.db(), &new, Some(&old)).await?;
    if !new.enabled {
        end_alarms(&mut work, id, "turned off").await?;
    } else if new.trigger != old.trigger {
        end_alarms(&mut work, id, "changed").await?;
    } else {
        let revise = sqlx::query("UPDATE rule_alarms SET outdated = true WHERE rule_id = $1");
        revise.bind(id).execute(work.db()).await?;
    }
    let rule = write(&mut work, Some(id), &new).await?;
    let summary = format!("Changed the rule {} to {}", in_words(&old.settings()), in_words(&new));
    work.audit(About::Server, "rule.changed", &summary).await?;
    work.commit().await?;
    Ok(Json(rule))
}

/// Delete a rule, which ends its incidents
#[utoipa::path(delete, path = "/api/v1/rules/{id}", tag = "rules", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_rule(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    let mut work = begin(&app, &caller).await?;
    let rule = find(work.db(), id).await?.settings();
    end_alarms(&mut work, id, "deleted").await?;
    sqlx::query("DELETE FROM rules WHERE id = $1").bind(id).execute(work.db()).await?;
    work.audit(About::Server, "rule.deleted", &format!("Deleted the rule {}", in_words(&rule))).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Waits for any round, so that none stores what it made of the old settings.
async fn begin(app: &App, caller: &str) -> Result<Work> {
    let mut work = Work::begin(app, caller).await?;
    sqlx::query("SELECT FROM rule_rounds FOR UPDATE").execute(work.db()).await?;
    work.changed(Change::Automation);
    Ok(work)
}

async fn find(db: &mut PgConnection, id: i64) -> Result<Rule> {
    let rule = Select::new(SELECT).and("id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    rule.ok_or_else(|| Error::not_found(format!("rule {id}")))
}

async fn write(work: &mut Work, id: Option<i64>, rule: &NewRule) -> Result<Rule> {
    let statement = match id {
        None => {
            "INSERT INTO rules (name, trigger, minutes, severity, hosts, enabled, changed_by, changed_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING id"
        }
        Some(_) => {
            "UPDATE rules SET (name, trigger, minutes, severity, hosts, enabled, changed_by, changed_at)
                              = ($1, $2, $3, $4, $5, $6, $7, $8)
             WHERE id = $9 RETURNING id"
        }
    };
    let mut query = sqlx::query_scalar(statement)
        .bind(&rule.name)
        .bind(Jsonb(rule.trigger))
        .bind(rule.minutes)
        .bind(rule.severity)
        .bind(Jsonb(&rule.hosts))
        .bind(rule.enabled)
        .bind(work.actor.clone())
        .bind(work.now);
    if let Some(id) = id {
        query = query.bind(id);
    }
    let id = query.fetch_one(work.db()).await?;
    find(work.db(), id).await
}

/// There may be thousands of incidents, so the worker resolves them, each under its host's lock.
async fn end_alarms(work: &mut Work, rule: i64, deed: &str) -> Result<()> {
    sqlx::query(
        "WITH forgotten AS (DELETE FROM rule_streaks WHERE rule_id = $1)
         UPDATE rule_alarms SET outdated = true, ending = $2 WHERE rule_id = $1",
    )
    .bind(rule)
    .bind(format!("The rule was {deed} by {}.", work.actor))
    .execute(work.db())
    .await?;
    Ok(())
}

async fn check(db: &mut PgConnection, new: &NewRule, old: Option<&Rule>) -> Result<()> {
    check_name("rule's name", &new.name)?;
    check_condition(new)?;
    let namesake = sqlx::query("SELECT FROM rules WHERE name = $1 AND id IS DISTINCT FROM $2");
    if namesake.bind(&new.name).bind(old.map(|old| old.id)).fetch_optional(&mut *db).await?.is_some() {
        return Err(Error::conflict(format!("There is already a rule called {}.", new.name)));
    }
    // A rule whose hosts have since been retired can still be turned off.
    if old.is_none_or(|old| old.hosts != new.hosts) {
        check_hosts(db, &new.hosts).await?;
    }
    Ok(())
}

pub(super) fn check_condition(rule: &NewRule) -> Result<()> {
    if !MINUTES.contains(&rule.minutes) {
        return Err(Error::invalid(format!("A rule waits from 1 to {} minutes.", MINUTES.end())));
    }
    let (Trigger::Above { metric, threshold } | Trigger::Below { metric, threshold }) = rule.trigger else {
        return Ok(());
    };
    let highest = if metric.unit() == Unit::Percent { 100.0 } else { HIGHEST_THRESHOLD };
    if !(0.0..=highest).contains(&threshold) {
        let highest = rule.trigger.quantity(highest);
        Err(Error::invalid(format!("A threshold for {metric} must be from 0 to {highest}.")))
    } else if rule.trigger == (Trigger::Below { metric, threshold: 0.0 }) {
        Err(Error::invalid("No reading is below 0, so the rule would never fire. Try 1."))
    } else {
        Ok(())
    }
}

/// With a misspelt name or label a rule would watch nothing, and nobody would know.
pub(super) async fn check_hosts(db: &mut PgConnection, selector: &HostSelector) -> Result<()> {
    if !selector.is_empty() {
        hosts::select(db, selector).await?;
    }
    Ok(())
}

fn in_words(rule: &NewRule) -> String {
    let HostSelector { names, labels } = &rule.hosts;
    let mut hosts: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    hosts.extend((!names.is_empty()).then(|| count(names.len(), "named host", "named hosts")));
    let hosts = if hosts.is_empty() { "every host".to_owned() } else { hosts.join(", ") };
    format!(
        "“{}” ({rule}; {}; {hosts}; {})",
        rule.name,
        rule.severity,
        if rule.enabled { "on" } else { "off" }
    )
}
