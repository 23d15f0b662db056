//! The fleet's errors, counted over time and by code, model, driver and host.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, TimeDelta};
use gpuward_protocol::api::{ErrorBar, ErrorHistory};
use gpuward_protocol::{Class, Timestamp};
use utoipa_axum::routes;

use super::filter::Filter;
use super::tallies::{self, Group};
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
    let mut select = errors(&filter, from, to, step)?;
    select.push(
        "SELECT kind, class, code, model, driver, min(meaning) AS meaning, array_agg(host_id) AS hosts,
                array_agg(floor(date_part('epoch', at))::bigint) AS seconds, array_agg(errors) AS errors
         FROM errors GROUP BY kind, class, code, model, driver",
    );
    let groups: Vec<Group> = select.build_query_as().fetch_all(&app.readers).await?;
    let (bars, tallies) = (bars(&groups, step), tallies::largest(&app.readers, &groups).await?);
    Ok(Json(ErrorHistory {
        from,
        to,
        step_seconds: step,
        errors: bars.iter().map(|bar| bar.errors).sum(),
        bars,
        tallies,
    }))
}

fn bars(groups: &[Group], step: i64) -> Vec<ErrorBar> {
    let mut bars = BTreeMap::new();
    for group in groups {
        let is_of_machines = matches!(group.class, Class::Hardware | Class::Driver);
        for (second, &errors) in group.seconds.iter().zip(&group.errors) {
            let (all, of_machines) = bars.entry(second / step).or_insert((0, 0));
            *all += errors;
            *of_machines += if is_of_machines { errors } else { 0 };
        }
    }
    let bar = |(place, (errors, of_machines)): (i64, _)| {
        Some(ErrorBar { at: DateTime::from_timestamp(place * step, 0)?, errors, of_machines })
    };
    bars.into_iter().filter_map(bar).collect()
}

fn step(span: TimeDelta) -> i64 {
    const DAY: i64 = 86_400;
    let least = (span.num_seconds() + MOST_BARS - 1) / MOST_BARS;
    STEPS.into_iter().find(|&step| step >= least).unwrap_or((least + DAY - 1) / DAY * DAY)
}

/// Begins a query that can read `errors`: stored counts where they can answer, and events for the ragged ends.
fn errors(filter: &Filter, from: Timestamp, to: Timestamp, step: i64) -> Result<Select> {
    let (start, end) = if step >= GRAIN && !filter.has_words() { whole_grains(from, to) } else { (to, to) };
    let mut select = Select::new(
        "WITH errors AS (SELECT at, host_id, kind, class, code, model, driver, meaning, errors FROM error_counts WHERE true",
    );
    filter.by_facets(select.and("at >= ?", Some(start)).and("at < ?", Some(end)))?;
    for (after, before, until) in [(from, "at < ?", start), (end, "at <= ?", to)] {
        select.push(" UNION ALL SELECT date_bin(").push_bind(TimeDelta::seconds(step)).push(
            ", at, 'epoch'), host_id, kind, class, code, model, driver, min(meaning), sum(count)::bigint
             FROM events WHERE NOT routine AND class IS NOT NULL",
        );
        filter.by_facets(select.and("at >= ?", Some(after)).and(before, Some(until)))?;
        filter.by_words(&mut select)?;
        select.push(" GROUP BY 1, 2, 3, 4, 5, 6, 7");
    }
    select.push(") ");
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
