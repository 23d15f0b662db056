//! The fleet's errors, counted over time and by code, model, driver and host.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, TimeDelta};
use futures_util::TryStreamExt;
use gpuward_protocol::api::{ErrorBar, ErrorHistory};
use gpuward_protocol::{Class, Timestamp};
use utoipa_axum::routes;

use super::filter::Filter;
use super::tallies::{Group, Tallies};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Query, Routes};
use crate::sql::{Conditions, Select};

const DEFAULT_SPAN: TimeDelta = TimeDelta::days(7);
const MOST_BARS: i64 = 96;
/// The seconds in a row of `error_counts`.
const GRAIN: i64 = 300;
/// From `GRAIN` up they are multiples of it, so that no row of `error_counts` straddles two bars.
const STEPS: [i64; 12] = [1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400];

/// The planner cannot tell that there are few bars, and would sort every count to group them.
const BY_HASHING: &str = "BEGIN READ ONLY; SET LOCAL enable_sort = off";

/// The events behind the counts of which a search may match some lines and not others.
const UNDECIDED_EVENTS: &str = "(
    SELECT events.* FROM undecided JOIN events USING (host_id, kind, class)
    WHERE events.at >= undecided.at AND events.at < undecided.at + interval '5 minutes'
      AND (events.code, nullif(events.model, ''), nullif(events.driver, ''))
          IS NOT DISTINCT FROM (undecided.code, undecided.model, undecided.driver)
) events";

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_error_history));
}

/// Count errors over time, and by code, model, driver and host. The last 7 days by default
#[utoipa::path(get, path = "/api/v1/errors", tag = "events", params(Filter),
    responses((status = OK, body = ErrorHistory)))]
async fn get_error_history(
    State(app): State<App>,
    Query(filter): Query<Filter>,
) -> Result<Json<ErrorHistory>> {
    let to = filter.to.unwrap_or_else(|| app.clock.now());
    let from = filter.from.or(to.checked_sub_signed(DEFAULT_SPAN));
    let Some(from) = from.filter(|&from| Timestamp::UNIX_EPOCH <= from && from < to) else {
        return Err(Error::invalid("from must be before to, and not before 1970."));
    };
    let step = step(to - from);
    let mut select = groups(&filter, from, to, step)?;
    let (mut bars, mut tallies) = (BTreeMap::new(), Tallies::default());
    let mut db = app.readers.begin_with(BY_HASHING).await?;
    // They are added up as they come, so memory grows with the fleet and not with the range.
    let mut groups = select.build_query_as::<Group>().fetch(&mut *db);
    while let Some(group) = groups.try_next().await? {
        let bar = bars.entry(group.bar).or_insert(ErrorBar { at: group.bar, errors: 0, of_machines: 0 });
        bar.errors += group.total();
        if matches!(group.class, Class::Hardware | Class::Driver) {
            bar.of_machines += group.total();
        }
        tallies.add(group);
    }
    drop(groups);
    db.commit().await?;
    Ok(Json(ErrorHistory {
        from,
        to,
        step_seconds: step,
        errors: bars.values().map(|bar| bar.errors).sum(),
        bars: bars.into_values().collect(),
        tallies: tallies.largest(&app).await?,
    }))
}

fn step(span: TimeDelta) -> i64 {
    const DAY: i64 = 86_400;
    let least = (span.num_seconds() + MOST_BARS - 1) / MOST_BARS;
    STEPS.into_iter().find(|&step| step >= least).unwrap_or((least + DAY - 1) / DAY * DAY)
}

/// The query for the [`Group`]s. It reads stored counts where they can answer, and events for the rest.
fn groups(filter: &Filter, from: Timestamp, to: Timestamp, step: i64) -> Result<Select> {
    let (start, end) = if step >= GRAIN { whole_grains(from, to) } else { (to, to) };
    let (step, words) = (TimeDelta::seconds(step), filter.words()?);
    let narrow = |select: &mut Select, after: Timestamp, before: &'static str, until: Timestamp| {
        filter.by_facets(select.and("at >= ?", Some(after)).and(before, Some(until)))
    };
    let add_events = |select: &mut Select, source: &'static str, after, before, until| {
        select.push(" UNION ALL SELECT date_bin(").push_bind(step).push(
            ", at, 'epoch'), host_id, kind, class, code, model, driver, min(meaning), sum(count)::bigint FROM ",
        );
        select.push(source).push(" WHERE NOT routine AND class IS NOT NULL");
        narrow(select.and("words @@ ?::tsquery", words.as_deref()), after, before, until)?;
        select.push(" GROUP BY 1, 2, 3, 4, 5, 6, 7");
        Ok::<_, Error>(())
    };

    let mut select = Select::new("WITH ");
    if let Some(words) = &words {
        select.push("undecided AS NOT MATERIALIZED (SELECT * FROM error_counts WHERE is_varied");
        narrow(select.and("NOT common_words @@ ?::tsquery", Some(words)), start, "at < ?", end)?;
        select.push("), ");
    }
    select.push("errors AS (SELECT date_bin(").push_bind(step).push(
        ", at, 'epoch') AS bar, host_id, kind, class, code, model, driver, meaning, errors FROM error_counts WHERE true",
    );
    narrow(select.and("common_words @@ ?::tsquery", words.as_deref()), start, "at < ?", end)?;
    if words.is_some() {
        add_events(&mut select, UNDECIDED_EVENTS, start, "at < ?", end)?;
    }
    add_events(&mut select, "events", from, "at < ?", start)?;
    add_events(&mut select, "events", end, "at <= ?", to)?;
    select.push(
        ") SELECT bar, kind, class, code, model, driver, min(meaning) AS meaning,
                  array_agg(host_id) AS hosts, array_agg(errors) AS errors
           FROM errors GROUP BY bar, code, kind, class, model, driver",
    );
    Ok(select)
}

fn whole_grains(from: Timestamp, to: Timestamp) -> (Timestamp, Timestamp) {
    let at = |grains: i64| DateTime::from_timestamp(grains * GRAIN, 0).unwrap_or(to).clamp(from, to);
    (at(from.timestamp() / GRAIN + 1), at(to.timestamp() / GRAIN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_has_a_round_step_and_few_enough_bars() {
        let steps = [1, 15, 60, 1440, 7 * 1440, 30 * 1440, 365 * 1440]
            .map(|minutes| step(TimeDelta::minutes(minutes)));
        assert_eq!(steps, [1, 15, 60, 900, 7200, 43_200, 4 * 86_400]);
    }
}
