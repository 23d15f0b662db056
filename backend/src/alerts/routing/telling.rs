//! Reading what `decide` needs to know of one incident, and queueing what it concludes.

use gpuward_protocol::api::{Incident, IncidentState, Notice, NoticeKind, Topic};
use gpuward_protocol::{HostId, IncidentId, Timestamp};
use sqlx::AssertSqlSafe;

use super::decide::{Audience, Heard, Labels, Member, Message, REMINDER_SPAN, Subject, decide};
use crate::alerts::outbox::{self, Envelope};
use crate::error::Result;
use crate::hosts::FRESH_FOR;
use crate::work::Work;
use crate::{automation, incidents};

/// Where an incident stands, read under the lock of its row. That makes the telling of one incident serial.
#[derive(sqlx::FromRow)]
pub struct Standing {
    pub id: IncidentId,
    pub host_id: Option<HostId>,
    pub parent_id: Option<IncidentId>,
    pub unsettled: bool,
    pub is_over: bool,
    pub is_storm: bool,
    pub is_silenced: bool,
    pub is_taken: bool,
    pub unsilenced_at: Option<Timestamp>,
}

impl Standing {
    pub async fn lock(work: &mut Work, id: IncidentId) -> Result<Self> {
        let query = sqlx::query_as(
            "SELECT id, host_id, parent_id, unsettled, unsilenced_at, resolved_at IS NOT NULL AS is_over,
                    EXISTS (SELECT FROM storms WHERE incident_id = id) AS is_storm,
                    (silenced_until > $2 OR silence_id IS NOT NULL AND host_id IS NOT NULL) IS TRUE AS is_silenced,
                    coalesce(acknowledged_by, assignee) IS NOT NULL AS is_taken
             FROM incidents WHERE id = $1 FOR NO KEY UPDATE",
        );
        Ok(query.bind(id).bind(work.now).fetch_one(work.db()).await?)
    }

    pub async fn is_muted(&self, work: &mut Work) -> Result<bool> {
        let (Some(host), now) = (self.host_id, work.now) else { return Ok(self.is_silenced) };
        Ok(self.is_silenced
            || automation::is_muted(work.db(), host, now).await?
            || automation::is_observed(work.db(), self.id, now).await?)
    }

    async fn subject(&self, work: &mut Work) -> Result<Subject> {
        let members = match (self.host_id, self.is_storm) {
            (Some(_), _) => member_query(ITSELF).bind(self.id).bind(work.now),
            (None, true) => member_query(CHILDREN).bind(self.id).bind(work.now),
            (None, false) => member_query(DARK_HOSTS).bind(self.id).bind(work.now).bind(work.now - FRESH_FOR),
        };
        Ok(Subject {
            members: members.fetch_all(work.db()).await?,
            is_storm: self.is_storm,
            is_muted: self.parent_id.is_some() || self.is_muted(work).await?,
            is_taken: self.is_taken,
            is_over: self.is_over,
            unsilenced_at: self.unsilenced_at,
        })
    }
}

const ITSELF: &str = "title, class, severity, resolved_at, unsettled AS is_new, false AS is_muted
    FROM incidents JOIN hosts ON hosts.id = host_id WHERE incidents.id = $1";

const CHILDREN: &str = "title, class, severity, resolved_at, (folded_at = $2) IS TRUE AS is_new,
           (silence_id IS NOT NULL OR silenced_until > $2 OR hosts.id IN (TABLE covered)) IS TRUE AS is_muted
    FROM incidents JOIN hosts ON hosts.id = host_id WHERE parent_id = $1";

/// An outage is announced before most of its hosts have an incident, and is critical for each of them.
const DARK_HOSTS: &str = "'' AS title, 'unknown' AS class, 'critical' AS severity, false AS is_new,
           CASE WHEN last_report_at > $3 THEN last_report_at ELSE retired_at END AS resolved_at,
           (EXISTS (SELECT FROM silences_over($2, hosts.id, labels, 'host-silent', NULL, 'unknown'))
            OR silenced_until > $2 OR hosts.id IN (TABLE covered)) IS TRUE AS is_muted
    FROM outages CROSS JOIN unnest(host_ids) AS dark (id) JOIN hosts USING (id) JOIN liveness ON liveness.host_id = hosts.id
    LEFT JOIN incidents ON incidents.host_id = hosts.id AND parent_id = $1 AND incidents.resolved_at IS NULL
    WHERE outages.incident_id = $1";

fn member_query(
    rest: &str,
) -> sqlx::query::QueryAs<'static, sqlx::Postgres, Member, sqlx::postgres::PgArguments> {
    sqlx::query_as(AssertSqlSafe(format!(
        "WITH covered AS (SELECT host_id FROM covered_hosts WHERE starts_at <= $2 AND $2 < ends_at)
         SELECT name AS host, labels, folded_at, unsilenced_at,
                coalesce(acknowledged_by, assignee) IS NOT NULL AS is_taken, {rest}"
    )))
}

#[derive(sqlx::FromRow)]
struct Listener {
    id: i64,
    #[sqlx(flatten)]
    audience: Audience,
    #[sqlx(json(nullable))]
    heard: Option<Heard>,
}

async fn listeners(work: &mut Work, incident: IncidentId) -> Result<Vec<Listener>> {
    let query = sqlx::query_as(
        "SELECT id, $2 = ANY(topics) AS wants_incidents, min_severity, classes, labels, remind_minutes,
                (SELECT count(*) FROM announcements WHERE channel_id = id AND reminded_at > $3) AS recent_reminders,
                (SELECT to_jsonb(heard) FROM announcements heard WHERE channel_id = id AND incident_id = $1) AS heard
         FROM channels ORDER BY id FOR KEY SHARE",
    );
    Ok(query
        .bind(incident)
        .bind(Topic::Incidents)
        .bind(work.now - REMINDER_SPAN)
        .fetch_all(work.db())
        .await?)
}

/// Queues whatever each channel is owed.
pub async fn tell(work: &mut Work, standing: &Standing) -> Result<()> {
    let listeners = listeners(work, standing.id).await?;
    if !listeners.is_empty() {
        let subject = standing.subject(work).await?;
        let story = Story {
            host: standing.host_id,
            incident: incidents::find(work.db(), standing.id).await?,
            labels: shared_labels(&subject.members),
        };
        for listener in &listeners {
            for message in decide(&listener.audience, listener.heard, &subject, work.now) {
                story.send(work, listener, message).await?;
            }
        }
    }
    if standing.is_over {
        sqlx::query("DELETE FROM announcements WHERE incident_id = $1")
            .bind(standing.id)
            .execute(work.db())
            .await?;
    }
    Ok(())
}

fn shared_labels(members: &[Member]) -> Labels {
    let mut labels = members.first().map(|member| member.labels.clone()).unwrap_or_default();
    labels.retain(|name, value| members.iter().all(|member| member.labels.get(name) == Some(value)));
    labels
}

/// What every channel's notice of an incident is made from.
struct Story {
    host: Option<HostId>,
    incident: Incident,
    labels: Labels,
}

impl Story {
    async fn send(&self, work: &mut Work, listener: &Listener, message: Message) -> Result<()> {
        let (id, now, mut data) = (self.incident.id, work.now, self.incident.clone());
        let heard = listener.heard.map_or(data.severity, |heard| heard.severity);
        let is_reminder = message == Message::Reminder;
        let (kind, severity, digest) = match message {
            Message::Opened(severity) => (NoticeKind::Opened, severity, None),
            Message::Escalated(severity) => (NoticeKind::Escalated, severity, None),
            Message::Digest(digest) => (NoticeKind::Digest, heard, Some(digest)),
            Message::OutlastedSilence | Message::Reminder => (NoticeKind::StillOpen, heard, None),
            Message::Resolved => (NoticeKind::Resolved, heard, None),
        };
        // A parent is as grave as those of its hosts that this channel hears of.
        if self.host.is_none() {
            data.severity = severity;
        }
        // What is told late is told as it stood, since the notice of its end follows.
        if kind != NoticeKind::Resolved && data.state == IncidentState::Resolved {
            (data.state, data.resolved_at, data.resolution) = (IncidentState::Open, None, None);
        }
        sqlx::query(
            "INSERT INTO announcements AS known (incident_id, channel_id, severity, opened_at, told_at, digested_at, reminded_at)
             VALUES ($1, $2, $3, $4, $4, $5, $6)
             ON CONFLICT (incident_id, channel_id) DO UPDATE
             SET severity = $3, told_at = $4,
                 digested_at = coalesce($5, known.digested_at), reminded_at = coalesce($6, known.reminded_at)",
        )
        .bind(id)
        .bind(listener.id)
        .bind(severity)
        .bind(now)
        .bind(digest.is_some().then_some(now))
        .bind(is_reminder.then_some(now))
        .execute(work.db())
        .await?;
        let envelope = Envelope {
            host: self.host,
            incident: Some(id),
            severity: Some(data.severity),
            ..Envelope::default()
        };
        let url = format!("{}/incidents/{id}", work.app.site.url);
        let notice = Notice { kind, timestamp: now, data, url, labels: self.labels.clone(), digest };
        outbox::queue(work, &[listener.id], kind, &envelope, &notice).await
    }
}
