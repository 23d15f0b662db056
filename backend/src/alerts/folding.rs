//! Calls for a person from the hosts of one storm: a few alone, and then one that stands for the rest.

use chrono::TimeDelta;
use gpuward_protocol::IncidentId;
use gpuward_protocol::api::NoticeKind;

use crate::error::Result;
use crate::work::Work;

/// As many as there can be incidents before they are a storm.
const ALONE: i64 = 4;
/// A host that needs a person after this long is news again.
const SPAN: TimeDelta = TimeDelta::hours(1);

/// The storm or outage of an incident, and the channels that have heard enough of its hosts one by one.
pub(super) struct Fold {
    pub parent: IncidentId,
    /// Those that have yet to be told that there are more.
    pub owed: Vec<i64>,
}

/// Takes those channels out of `channels`.
pub(super) async fn fold(
    work: &mut Work,
    incident: IncidentId,
    kind: NoticeKind,
    channels: &mut Vec<i64>,
) -> Result<Option<Fold>> {
    let query = sqlx::query_as(
        "SELECT channel_id, own.parent_id, bool_or(kin.id = own.parent_id)
         FROM incidents own JOIN incidents kin ON kin.parent_id = own.parent_id OR kin.id = own.parent_id
         JOIN deliveries ON incident_id = kin.id
         WHERE own.id = $1 AND deliveries.kind = $2 AND channel_id = ANY($3) AND deliveries.created_at > $4
         GROUP BY 1, 2 HAVING count(*) >= $5",
    );
    let query = query.bind(incident).bind(kind).bind(&*channels).bind(work.now - SPAN).bind(ALONE);
    let sated: Vec<(i64, IncidentId, bool)> = query.fetch_all(work.db()).await?;
    channels.retain(|channel| sated.iter().all(|(sated, ..)| sated != channel));
    let owed = sated.iter().filter(|(.., was_told)| !was_told).map(|&(channel, ..)| channel).collect();
    Ok(sated.first().map(|&(_, parent, _)| Fold { parent, owed }))
}
