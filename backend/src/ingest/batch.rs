//! Group commit for routine reports: whatever arrives during one write goes into the next.

use std::collections::HashSet;

use gpuward_protocol::agent::Report;
use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::{HostId, Timestamp};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::FRESH_FOR;
use crate::telemetry::{self, FrameRow};

const LARGEST_BATCH: usize = 1000;

struct Entry {
    host: HostId,
    run: Uuid,
    sequence: i64,
    sent: i64,
    received: Timestamp,
    frames: Option<FrameRow>,
    /// Dropped unanswered if the write fails.
    accepted: oneshot::Sender<bool>,
}

pub struct Batcher(mpsc::Sender<Entry>);

pub struct Batches(mpsc::Receiver<Entry>);

impl Batcher {
    pub fn new() -> (Self, Batches) {
        let (sender, receiver) = mpsc::channel(4 * LARGEST_BATCH);
        (Self(sender), Batches(receiver))
    }

    pub fn queued(&self) -> usize {
        self.0.max_capacity() - self.0.capacity()
    }

    /// Returns once the report is committed, or with `false` if it does not follow on from the stored one.
    pub async fn submit(
        &self,
        host: HostId,
        report: &Report,
        received: Timestamp,
        frames: Option<FrameRow>,
    ) -> Result<bool> {
        let failed =
            || Error::new(ProblemCode::Unavailable, "The report could not be stored. Try again shortly.");
        let (accepted, answer) = oneshot::channel();
        let entry = Entry {
            host,
            run: report.run.id,
            sequence: report.sequence.cast_signed(),
            sent: report.sent.boottime.0.cast_signed(),
            received,
            frames,
            accepted,
        };
        self.0.try_send(entry).map_err(|_| failed())?;
        answer.await.map_err(|_| failed())
    }
}

impl Batches {
    pub async fn write(mut self, app: App) {
        let mut waiting = Vec::new();
        while self.0.recv_many(&mut waiting, LARGEST_BATCH).await > 0 {
            let mut hosts = HashSet::new();
            let (mut batch, repeats): (Vec<_>, Vec<_>) =
                waiting.drain(..).partition(|entry| hosts.insert(entry.host));
            let accepted = match write(&app, &mut batch).await {
                Ok(accepted) => accepted,
                Err(Error::Unavailable(_)) => continue,
                Err(error) => {
                    tracing::error!("cannot store {} reports: {error}", batch.len());
                    continue;
                }
            };
            let answers = batch.into_iter().map(|entry| (accepted.contains(&entry.host), entry));
            for (is_accepted, entry) in answers.chain(repeats.into_iter().map(|entry| (false, entry))) {
                // It fails only where the agent has hung up.
                let _ = entry.accepted.send(is_accepted);
            }
        }
    }
}

async fn write(app: &App, batch: &mut [Entry]) -> Result<HashSet<HostId>> {
    let mut transaction = app.pool.begin().await?;
    let newest = || batch.iter().map(|entry| entry.frames.as_ref().map(|frames| &frames.newest));
    let accepted: Vec<HostId> = sqlx::query_scalar(
        "UPDATE liveness SET sequence = report.sequence, last_report_at = report.received, last_sent = report.sent,
             sampled_slots = CASE WHEN at = greatest(at, sampled_at) THEN slots::text[] ELSE sampled_slots END,
             readings = CASE WHEN at = greatest(at, sampled_at) THEN report.readings::integer[] ELSE liveness.readings END,
             sampled_at = greatest(at, sampled_at)
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8) AS report (host_id, run_id, sequence, received, sent, at, slots, readings)
         WHERE liveness.host_id = report.host_id AND liveness.run_id = report.run_id
           AND liveness.sequence < report.sequence AND last_report_at > report.received - $9
         RETURNING liveness.host_id",
    )
    .bind(batch.iter().map(|entry| entry.host).collect::<Vec<_>>())
    .bind(batch.iter().map(|entry| entry.run).collect::<Vec<_>>())
    .bind(batch.iter().map(|entry| entry.sequence).collect::<Vec<_>>())
    .bind(batch.iter().map(|entry| entry.received).collect::<Vec<_>>())
    .bind(batch.iter().map(|entry| entry.sent).collect::<Vec<_>>())
    .bind(newest().map(|newest| Some(newest?.at)).collect::<Vec<_>>())
    .bind(newest().map(|newest| Some(newest?.slots.as_str())).collect::<Vec<_>>())
    .bind(newest().map(|newest| Some(newest?.readings.as_str())).collect::<Vec<_>>())
    // A gap is news, for the account of who used what.
    .bind(FRESH_FOR)
    .fetch_all(&mut *transaction)
    .await?;
    let accepted = HashSet::from_iter(accepted);
    let entries = batch.iter_mut().filter(|entry| accepted.contains(&entry.host));
    let frames: Vec<_> = entries.filter_map(|entry| entry.frames.take()).collect();
    telemetry::insert(&mut transaction, &frames).await?;
    transaction.commit().await?;
    Ok(accepted)
}
