//! How many GPUs a rule matches now.

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{NewRule, RulePreview, Trigger};
use utoipa_axum::routes;

use super::editing::{check_condition, check_hosts};
use super::readings::visit_hosts;
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Body, Routes};

const EXAMPLES: usize = 5;

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(preview_rule));
}

/// Count the GPUs that a rule matches now, without saving it
#[utoipa::path(post, path = "/api/v1/rules/preview", tag = "rules",
    request_body = NewRule, responses((status = OK, body = RulePreview)))]
async fn preview_rule(State(app): State<App>, Body(rule): Body<NewRule>) -> Result<Json<RulePreview>> {
    check_condition(&rule)?;
    let mut db = app.readers.acquire().await?;
    check_hosts(&mut db, &rule.hosts).await?;
    let (mut preview, mut matches) = (RulePreview::default(), Vec::new());
    visit_hosts(&mut db, app.clock.now(), rule.trigger.metric().is_some(), |host| {
        let earlier = matches.len();
        for (gpu, reading) in host.readings(&rule) {
            preview.gpus += 1;
            preview.unread += i64::from(reading.is_none());
            matches.extend(reading.filter(|reading| reading.matches).map(|reading| (gpu, reading.value)));
        }
        preview.matching_hosts += i64::from(matches.len() > earlier);
    })
    .await?;
    preview.matching = matches.len() as i64;

    let is_floor = matches!(rule.trigger, Trigger::Below { .. });
    matches
        .sort_by(|(_, one), (_, other)| if is_floor { one.total_cmp(other) } else { other.total_cmp(one) });
    let (gpus, readings): (Vec<i64>, Vec<f64>) = matches.into_iter().take(EXAMPLES).unzip();
    let examples = sqlx::query_as(
        "SELECT public_id AS gpu, name AS host, simulated, pci, (card ->> 'index')::integer AS index, reading
         FROM unnest($1, $2) WITH ORDINALITY AS found (id, reading, place)
         JOIN gpus USING (id) JOIN hosts ON hosts.id = host_id ORDER BY place",
    );
    preview.examples = examples.bind(gpus).bind(readings).fetch_all(&mut *db).await?;
    Ok(Json(preview))
}
