//! Group commit for routine reports: whatever arrives during one write and the pause after it goes into the next.

use std::collections::HashSet;
use std::time::Duration;

use gpuward_protocol::agent::Report;
use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::{HostId, Timestamp};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::Timeline;
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::{Agent, FRESH_FOR};
use crate::telemetry::{self, FrameRow};

const LARGEST_BATCH: usize = 1000;
/// It follows only a batch of several, so a quiet server never waits and a busy one makes few commits.
/// An agent's next fault waits for its report in flight, so this is part of the time to an alert.
const PAUSE: Duration = Duration::from_millis(100);

/// A report that changes nothing but liveness and telemetry, if its host is as this server remembers it.
pub struct Routine {
    agent: Agent,
    booted_at: Timestamp,
    run: Uuid,
    sequence: i64,
    sent: i64,
    received: Timestamp,
    frames: Option<FrameRow>,
}

impl Routine {
    pub fn of(agent: &Agent, report: &Report, received: Timestamp) -> Result<Option<Self>> {
        let Some((boot, known)) = agent.boot.clone() else { return Ok(None) };
        let booted_at = known.began_at;
        let has_news = report.inventory.is_some()
            || report.status.is_some()
            || !report.events.is_empty()
            || report.stopping
            || report.sent.boot != boot
            || report.frames.iter().any(|frame| frame.at.boot != boot);
        let timeline = Timeline::new(report.sent, received, [(boot, known)].into(), None);
        if has_news || timeline.booted_at() != booted_at {
            return Ok(None);
        }
        Ok(Some(Self {
            agent: agent.clone(),
            booted_at,
            run: report.run.id,
            sequence: report.sequence.cast_signed(),
            sent: report.sent.boottime.0.cast_signed(),
            received,
            frames: FrameRow::new(agent.host_id, &timeline, &report.frames)?,
        }))
    }

    /// Like [`Batcher::submit`], for one so large that it would hold up a batch.
    pub async fn write_alone(self, app: &App) -> Result<bool> {
        Ok(!write(app, vec![self]).await?.is_empty())
    }
}

/// The sender is dropped unused if the write fails.
type Entry = (Routine, oneshot::Sender<bool>);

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

    /// Returns once the report is committed, or with `false` if it has turned out not to be routine.
    pub async fn submit(&self, report: Routine) -> Result<bool> {
        let failed =
            || Error::new(ProblemCode::Unavailable, "The report could not be stored. Try again shortly.");
        let (sender, answer) = oneshot::channel();
        self.0.try_send((report, sender)).map_err(|_| failed())?;
        answer.await.map_err(|_| failed())
    }
}

impl Batches {
    pub async fn write(mut self, app: App) {
        let mut waiting = Vec::new();
        while let size @ 1.. = self.0.recv_many(&mut waiting, LARGEST_BATCH).await {
            write_and_answer(&app, waiting.drain(..)).await;
            if (2..LARGEST_BATCH).contains(&size) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

/// An answer fails only where its agent has hung up.
async fn write_and_answer(app: &App, entries: impl Iterator<Item = Entry>) {
    let (mut hosts, mut batch, mut answers) = (HashSet::new(), Vec::new(), Vec::new());
    for (report, answer) in entries {
        if hosts.insert(report.agent.host_id) {
            answers.push((report.agent.host_id, answer));
            batch.push(report);
        } else {
            let _ = answer.send(false);
        }
    }
    app.uptime.note_writing(Some(app.clock.now()));
    let written = write(app, batch).await;
    app.uptime.note_writing(None);
    match written {
        Ok(stored) => {
            for (host, answer) in answers {
                let _ = answer.send(stored.contains(&host));
            }
        }
        Err(Error::Unavailable(_)) => {}
        Err(error) => tracing::error!("cannot store {} reports: {error}", answers.len()),
    }
}

/// Stores each report that follows on from its host's last, and gives those hosts.
///
/// It checks all that was taken from memory, the credential included. It passes over a row that is locked,
/// so that no host can hold up the batch, and two servers' batches cannot deadlock.
async fn write(app: &App, batch: Vec<Routine>) -> Result<HashSet<HostId>> {
    let mut transaction = app.pool.begin().await?;
    let newest = || batch.iter().map(|report| report.frames.as_ref().map(|frames| &frames.newest));
    let stored: Vec<HostId> = sqlx::query_scalar(
        "UPDATE liveness SET sequence = report.sequence, last_report_at = report.received, last_sent = report.sent,
             readings = CASE WHEN at = greatest(at, sampled_at) THEN report.readings ELSE liveness.readings END,
             sampled_at = greatest(at, sampled_at)
         FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10)
             AS report (host, credential, booted_at, run, sequence, received, sent, at, readings),
         LATERAL (
             SELECT host_id FROM liveness last
             WHERE host_id = host AND run_id = run AND last.sequence < report.sequence
               AND NOT stopped AND last_report_at > received - $1
               AND (SELECT credential_hash = credential AND NOT revoked AND NOT silent AND state_run = run
                    FROM hosts WHERE id = host)
               AND (SELECT began_at = booted_at FROM boots WHERE host_id = host AND boot_id = last.boot_id)
             FOR NO KEY UPDATE SKIP LOCKED
         ) follows
         WHERE liveness.host_id = follows.host_id
         RETURNING liveness.host_id",
    )
    // A gap is news, for the account of who used what.
    .bind(FRESH_FOR)
    .bind(batch.iter().map(|report| report.agent.host_id).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.agent.credential_hash.as_slice()).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.booted_at).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.run).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.sequence).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.received).collect::<Vec<_>>())
    .bind(batch.iter().map(|report| report.sent).collect::<Vec<_>>())
    .bind(newest().map(|newest| Some(newest?.at)).collect::<Vec<_>>())
    .bind(newest().map(|newest| Some(newest?.readings.as_slice())).collect::<Vec<_>>())
    .fetch_all(&mut *transaction)
    .await?;
    let stored = HashSet::from_iter(stored);
    let reports = batch.into_iter().filter(|report| stored.contains(&report.agent.host_id));
    let frames: Vec<_> = reports.filter_map(|report| report.frames).collect();
    telemetry::insert(app, &mut transaction, &frames).await?;
    transaction.commit().await?;
    Ok(stored)
}
