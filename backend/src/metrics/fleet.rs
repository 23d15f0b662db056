//! Counts from the database, which are the same on every server that shares it.

use std::collections::BTreeMap;

use gpuward_protocol::api::GpuState;
use gpuward_protocol::{Severity, Timestamp};
use prometheus::GaugeVec;

use super::Snapshot;
use crate::app::App;
use crate::census;
use crate::error::Result;

/// A label's value, whether the hosts are simulated, and how many there are.
type Count = (String, bool, i64);

pub async fn measure(app: &App, snapshot: &Snapshot) -> Result<()> {
    let now = app.clock.now();
    let (gpus, hosts) = census::examine(app, |census| {
        let gpus = census.gpus().map(|gpu| (gpu.state().as_str(), gpu.host.simulated));
        let hosts =
            census.hosts().map(|host| (if host.reporting { "reporting" } else { "silent" }, host.simulated));
        Ok((count(gpus), count(hosts)))
    })
    .await?;
    let gauges = snapshot.gauges("gpuward_gpus", "Expected GPUs.", &["state", "simulated"])?;
    let states = GpuState::ALL.iter().map(|state| state.as_str());
    fill(&gauges, states, gpus);

    let gauges =
        snapshot.gauges("gpuward_hosts", "Hosts that have not been retired.", &["state", "simulated"])?;
    fill(&gauges, ["reporting", "silent"].into_iter(), hosts);

    // A parent has no host, and is simulated if all of its children are.
    let select = sqlx::query_as(
        "SELECT severity, coalesce(
                    (SELECT simulated FROM hosts WHERE id = incidents.host_id),
                    (SELECT bool_and(simulated) FROM incidents child JOIN hosts ON hosts.id = child.host_id
                     WHERE child.parent_id = incidents.id),
                    false), count(*)
         FROM incidents WHERE resolved_at IS NULL AND parent_id IS NULL GROUP BY 1, 2",
    );
    let help = "Incidents that are not resolved. Those under one parent count once.";
    let gauges = snapshot.gauges("gpuward_open_incidents", help, &["severity", "simulated"])?;
    fill(&gauges, Severity::ALL.iter().map(|severity| severity.as_str()), select.fetch_all(&app.pool).await?);

    measure_outbox(app, snapshot, now).await
}

fn count(things: impl Iterator<Item = (&'static str, bool)>) -> Vec<Count> {
    let mut counts = BTreeMap::new();
    things.for_each(|thing| *counts.entry(thing).or_default() += 1);
    counts.into_iter().map(|((value, simulated), count)| (value.to_owned(), simulated, count)).collect()
}

/// A count of none is a zero. A fleet with no simulated host gets no series for them.
fn fill(gauges: &GaugeVec, values: impl Iterator<Item = &'static str>, counts: Vec<Count>) {
    values.for_each(|value| gauges.with_label_values(&[value, "false"]).set(0.0));
    for (value, simulated, count) in counts {
        gauges.with_label_values(&[value, simulated.to_string()]).set(count as f64);
    }
}

async fn measure_outbox(app: &App, snapshot: &Snapshot, now: Timestamp) -> Result<()> {
    let channels: Vec<(String, i64, Option<Timestamp>)> = sqlx::query_as(
        "SELECT name, pending, oldest FROM channels, LATERAL (
             SELECT count(*) AS pending, min(created_at) AS oldest FROM deliveries
             WHERE channel_id = channels.id AND state = 'pending'
         ) outbox",
    )
    .fetch_all(&app.pool)
    .await?;
    let sizes =
        snapshot.gauges("gpuward_outbox_pending", "Notices that wait to be delivered.", &["channel"])?;
    let lags = snapshot.gauges(
        "gpuward_outbox_lag_seconds",
        "How long the oldest of them has waited.",
        &["channel"],
    )?;
    for (name, pending, oldest) in channels {
        sizes.with_label_values(&[&name]).set(pending as f64);
        lags.with_label_values(&[&name]).set((now - oldest.unwrap_or(now)).as_seconds_f64().max(0.0));
    }
    Ok(())
}
