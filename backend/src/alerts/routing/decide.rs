//! What one channel is told of one incident: a function of what it has heard, and of the time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use gpuward_protocol::api::Digest;
use gpuward_protocol::{Class, Severity, Timestamp};

/// A storm is announced while it is still small, so its size follows soon.
const FIRST_DIGEST_AFTER: TimeDelta = TimeDelta::minutes(1);
const DIGEST_EVERY: TimeDelta = TimeDelta::minutes(5);
const DIGEST_LINES: usize = 20;
/// A channel gets at most so many reminders within [`REMINDER_SPAN`]. The others wait their turn.
pub const MOST_REMINDERS: i64 = 10;
pub const REMINDER_SPAN: TimeDelta = TimeDelta::minutes(5);

pub type Labels = BTreeMap<String, String>;

/// What a channel asks for.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Audience {
    pub wants_incidents: bool,
    pub min_severity: Severity,
    pub classes: Vec<Class>,
    #[sqlx(json)]
    pub labels: Labels,
    pub remind_minutes: Option<i32>,
    pub recent_reminders: i64,
}

/// What a channel has been told of an incident.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub struct Heard {
    pub severity: Severity,
    pub opened_at: Timestamp,
    pub told_at: Timestamp,
    pub digested_at: Option<Timestamp>,
}

/// One host's fault. An ordinary incident has one; a storm or an outage is routed by all of its own.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Member {
    pub host: String,
    #[sqlx(json)]
    pub labels: Labels,
    pub title: String,
    pub class: Class,
    pub severity: Severity,
    pub is_muted: bool,
    pub is_taken: bool,
    /// Whether this is the first chance to tell of it, so that it is news even if it is over.
    pub is_new: bool,
    pub folded_at: Option<Timestamp>,
    pub unsilenced_at: Option<Timestamp>,
    pub resolved_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub struct Subject {
    pub members: Vec<Member>,
    pub is_storm: bool,
    /// By a silence, a window or a policy, or because a parent speaks for it.
    pub is_muted: bool,
    pub is_taken: bool,
    pub is_over: bool,
    pub unsilenced_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Opened(Severity),
    Escalated(Severity),
    Digest(Digest),
    OutlastedSilence,
    Reminder,
    Resolved,
}

impl Audience {
    fn wants(&self, member: &Member) -> bool {
        self.wants_incidents
            && member.severity >= self.min_severity
            && (self.classes.is_empty() || self.classes.contains(&member.class))
            && self.labels.iter().all(|(name, value)| member.labels.get(name) == Some(value))
    }

    fn is_due_a_reminder(&self, heard: Heard, now: Timestamp) -> bool {
        let is_due = |minutes: i32| now - heard.told_at >= TimeDelta::minutes(minutes.into());
        self.remind_minutes.is_some_and(is_due) && self.recent_reminders < MOST_REMINDERS
    }
}

/// A channel that has heard of a beginning hears of the end, whatever mutes or filters the incident by then.
pub fn decide(audience: &Audience, heard: Option<Heard>, subject: &Subject, now: Timestamp) -> Vec<Message> {
    let news = if subject.is_muted { None } else { news(audience, heard, subject, now) };
    let is_known = heard.is_some() || news.is_some();
    news.into_iter().chain((subject.is_over && is_known).then_some(Message::Resolved)).collect()
}

fn news(audience: &Audience, heard: Option<Heard>, subject: &Subject, now: Timestamp) -> Option<Message> {
    let wanted: Vec<_> = subject.members.iter().filter(|it| !it.is_muted && audience.wants(it)).collect();
    let is_open = |member: &Member| !subject.is_over && member.resolved_at.is_none();
    let severity = wanted.iter().filter(|it| it.is_new || is_open(it)).map(|it| it.severity).max();
    let Some(heard) = heard else { return severity.map(Message::Opened) };

    if let Some(severity) = severity.filter(|&severity| severity > heard.severity) {
        return Some(Message::Escalated(severity));
    }
    if let Some(digest) = due_digest(subject, &wanted, heard, now) {
        return Some(Message::Digest(digest));
    }
    let mut open = wanted.into_iter().filter(|it| is_open(it));
    if open.clone().any(|it| it.unsilenced_at.max(subject.unsilenced_at) > Some(heard.told_at)) {
        return Some(Message::OutlastedSilence);
    }
    let is_left_alone = !subject.is_taken && open.any(|it| !it.is_taken);
    (is_left_alone && audience.is_due_a_reminder(heard, now)).then_some(Message::Reminder)
}

fn due_digest(subject: &Subject, wanted: &[&Member], heard: Heard, now: Timestamp) -> Option<Digest> {
    let (since, gap) = match heard.digested_at {
        Some(last) => (last, DIGEST_EVERY),
        None => (heard.opened_at, FIRST_DIGEST_AFTER),
    };
    if !subject.is_storm || (!subject.is_over && now - since < gap) {
        return None;
    }
    let digest = digest(wanted, since);
    // The notice of a storm's end says that all are resolved, but not that more had opened.
    (digest.opened > 0 || (digest.resolved > 0 && !subject.is_over)).then_some(digest)
}

fn digest(members: &[&Member], since: Timestamp) -> Digest {
    let is_opened = |member: &Member| member.folded_at > Some(since);
    let is_resolved = |member: &Member| member.resolved_at > Some(since);
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let count = |is: &dyn Fn(&Member) -> bool| number(members.iter().filter(|it| is(it)).count());

    let mut changed: Vec<_> = members.iter().filter(|it| is_opened(it) || is_resolved(it)).collect();
    changed.sort_by_key(|it| (it.resolved_at.is_some(), Reverse(it.severity), &it.host));
    let line = |member: &&Member| {
        let state = if member.resolved_at.is_some() { " (resolved)" } else { "" };
        format!("{}: {}{state}", member.host, member.title)
    };
    Digest {
        since,
        opened: count(&is_opened),
        resolved: count(&is_resolved),
        open: count(&|member| member.resolved_at.is_none()),
        hosts: number(members.iter().map(|it| &it.host).collect::<BTreeSet<_>>().len()),
        lines: changed.into_iter().take(DIGEST_LINES).map(line).collect(),
    }
}
