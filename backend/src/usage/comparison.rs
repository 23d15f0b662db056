//! A job's GPUs side by side, over a few minutes of their samples.

use std::collections::HashMap;

use chrono::TimeDelta;
use gpuward_diagnosis::health::{self, Comparison, Member, Placing};
use gpuward_protocol::api::{Job, JobDetail, JobGpu, JobIncident};
use gpuward_protocol::{HostId, PciAddress, Timestamp};

use crate::app::App;
use crate::error::Result;
use crate::telemetry;

const COMPARED: TimeDelta = TimeDelta::minutes(5);
const MOST_SHOWN: usize = 256;

/// A GPU, and when in those minutes the job had it.
#[derive(sqlx::FromRow)]
struct Seat {
    id: String,
    host_id: HostId,
    host: String,
    pci: PciAddress,
    index: Option<i32>,
    model: Option<String>,
    since: Timestamp,
    until: Timestamp,
}

impl Seat {
    fn member(&self) -> Member {
        let gpu = self.index.map_or_else(|| format!("at {}", self.pci), |index| index.to_string());
        Member::new(format!("GPU {gpu} of {}", self.host), self.model.clone())
    }

    fn placed(self, Placing { readings, deviations, not_judged }: Placing) -> JobGpu {
        let Self { id, host, pci, index, model, .. } = self;
        JobGpu {
            id,
            host,
            pci,
            index,
            model,
            readings,
            deviations,
            not_judged: not_judged.map(str::to_owned),
        }
    }
}

pub async fn detail(app: &App, job: Job, to: Timestamp, incidents: Vec<JobIncident>) -> Result<JobDetail> {
    let from = job.started_at.max(to - COMPARED);
    let seats: Vec<Seat> = sqlx::query_as(
        "SELECT public_id AS id, seats.*, name AS host, (card ->> 'index')::integer AS index, card ->> 'model' AS model
         FROM (SELECT host_id, pci, max(gpu_id) AS gpu_id, min(since) AS since, max(coalesce(until, $3)) AS until
               FROM uses WHERE job_id = $1 AND (until IS NULL OR until >= $2) AND since <= $3
               GROUP BY host_id, pci) seats
         JOIN gpus ON gpus.id = gpu_id JOIN hosts ON hosts.id = seats.host_id ORDER BY name, seats.pci",
    )
    .bind(job.id)
    .bind(from)
    .bind(to)
    .fetch_all(&app.readers)
    .await?;
    let mut members: Vec<_> = seats.iter().map(Seat::member).collect();
    let places: HashMap<_, _> =
        seats.iter().enumerate().map(|(place, seat)| ((seat.host_id, seat.pci), place)).collect();
    let mut hosts: Vec<_> = seats.iter().map(|seat| seat.host_id).collect();
    hosts.dedup();
    telemetry::visit_samples(app, &hosts, &Member::METRICS, from..=to, |slot, at, sample| {
        if let Some(&place) =
            places.get(&slot).filter(|&&place| (seats[place].since..=seats[place].until).contains(&at))
        {
            members[place].add(sample);
        }
    })
    .await?;
    let Comparison { verdict, title, summary, placings } = health::compare(&members);
    let mut gpus: Vec<_> =
        seats.into_iter().zip(placings).map(|(seat, placing)| seat.placed(placing)).collect();
    gpus.sort_by_key(|gpu| (gpu.deviations.is_empty(), gpu.not_judged.is_none()));
    let gpu_count = gpus.len();
    gpus.truncate(MOST_SHOWN);
    Ok(JobDetail { job, from, to, verdict, title, summary, gpu_count, gpus, incidents })
}
