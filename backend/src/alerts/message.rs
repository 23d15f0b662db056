//! A notice in words, for the services that people read. It is plain text, which each service escapes.

use std::collections::BTreeMap;

use gpuward_protocol::agent::Process;
use gpuward_protocol::api::{
    Digest, FleetNotice, HostNotice, Incident, IncidentState, Notice, NoticeKind, Topic,
};
use gpuward_protocol::{Severity, Timestamp};

use super::sender::Letter;
use crate::text::count;

const PROCESSES_NAMED: usize = 5;

/// For a service that keeps alerts open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Firing,
    Over,
    /// Nothing will tell of its end.
    Once,
}

pub struct Message {
    pub kind: NoticeKind,
    /// The same for all the messages about one thing.
    pub thread: String,
    pub phase: Phase,
    pub severity: Severity,
    pub at: Timestamp,
    pub headline: String,
    pub body: String,
    /// At most four, which the services' size limits count on.
    pub facts: Vec<(&'static str, String)>,
    pub url: String,
    /// `None` if it is about many hosts.
    pub host: Option<String>,
    pub simulated: bool,
    pub labels: BTreeMap<String, String>,
    pub incident: Option<Incident>,
}

impl Message {
    pub fn read(letter: &Letter) -> serde_json::Result<Self> {
        use NoticeKind::{BreakerTripped, RolloutStopped, Test};

        let Letter { kind, body, .. } = letter;
        let mut message = match kind {
            _ if kind.topic() == Some(Topic::Incidents) => {
                Self::of_incident(letter, serde_json::from_str(body)?)
            }
            RolloutStopped | BreakerTripped | Test => Self::of_fleet(letter, serde_json::from_str(body)?),
            _ => Self::of_host(letter, serde_json::from_str(body)?),
        };
        if message.simulated {
            // At the front, where no limit cuts it off.
            message.headline.insert_str(0, "[Simulated] ");
        }
        message.facts.retain(|(_, text)| !text.trim().is_empty());
        if message.body.trim().is_empty() {
            message.body.clone_from(&message.headline);
        }
        Ok(message)
    }

    fn of_incident(letter: &Letter, notice: Notice) -> Self {
        let Notice { kind, data: incident, .. } = notice;
        let is_over = incident.state == IncidentState::Resolved;
        let host = letter.host_id.map(|_| incident.host.clone());
        let status = match (kind, incident.severity) {
            _ if is_over => "Resolved".to_owned(),
            (NoticeKind::Escalated, severity) => format!("Now {severity}"),
            (NoticeKind::StillOpen, severity) => format!("Still {severity}"),
            (NoticeKind::Digest, _) => "Digest".to_owned(),
            (_, Severity::Critical) => "Critical".to_owned(),
            (_, Severity::Warning) => "Warning".to_owned(),
            (_, Severity::Info) => "Info".to_owned(),
        };
        let place = host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        let since = ("Since", minute(incident.opened_at));
        let (body, facts) = match is_over {
            true => (
                incident.resolution.clone().unwrap_or_default(),
                vec![("Cause", incident.summary.clone()), since],
            ),
            false => (
                incident.summary.clone(),
                vec![
                    ("Who is hurt", hurt(&incident)),
                    ("Recommended repair", repair(&incident).to_owned()),
                    ("Advice", incident.advice.clone()),
                    since,
                ],
            ),
        };
        Self {
            kind,
            thread: format!("incident-{}", incident.id),
            phase: if is_over { Phase::Over } else { Phase::Firing },
            severity: incident.severity,
            at: if kind == NoticeKind::Opened { incident.opened_at } else { notice.timestamp },
            headline: format!("{status}{place}: {}", incident.title),
            body: notice.digest.as_ref().map_or(body, digest),
            facts,
            url: notice.url,
            host,
            simulated: incident.simulated,
            labels: notice.labels,
            incident: Some(incident),
        }
    }

    fn of_host(letter: &Letter, HostNotice { kind, timestamp, data, url }: HostNotice) -> Self {
        let (status, severity) = match kind {
            NoticeKind::HoldPlaced => ("Hold placed on", Severity::Info),
            NoticeKind::HoldReleased if data.holds.is_empty() => ("Hold released on", Severity::Info),
            NoticeKind::HoldReleased => ("Other holds remain on", Severity::Info),
            NoticeKind::HostNotBack => ("Not back from its reboot:", Severity::Critical),
            _ => ("A person is needed on", Severity::Warning),
        };
        let (thread, phase) = match (kind.topic(), letter.host_id) {
            (Some(Topic::Holds), Some(host)) => {
                (format!("holds-{host}"), if data.holds.is_empty() { Phase::Over } else { Phase::Firing })
            }
            _ => (letter.id(), Phase::Once),
        };
        let holds = data.holds.iter().map(|hold| format!("{}: {}", hold.owner, hold.reason));
        Self {
            kind,
            thread,
            phase,
            severity,
            at: timestamp,
            headline: format!("{status} {}", data.host),
            body: data.summary,
            facts: vec![("Holds", holds.collect::<Vec<_>>().join("\n"))],
            url,
            host: Some(data.host),
            simulated: data.simulated,
            labels: data.labels,
            incident: None,
        }
    }

    fn of_fleet(letter: &Letter, FleetNotice { kind, timestamp, data, url }: FleetNotice) -> Self {
        let (headline, severity) = match kind {
            NoticeKind::BreakerTripped => ("The breaker has stopped automatic repairs", Severity::Critical),
            NoticeKind::RolloutStopped => ("A rollout has stopped", Severity::Warning),
            _ => ("A test from gpuward", Severity::Info),
        };
        Self {
            kind,
            thread: letter.id(),
            phase: Phase::Once,
            severity,
            at: timestamp,
            headline: headline.to_owned(),
            body: data.summary,
            facts: Vec::new(),
            url,
            host: None,
            simulated: false,
            labels: BTreeMap::new(),
            incident: None,
        }
    }
}

fn minute(at: Timestamp) -> String {
    at.format("%Y-%m-%d %H:%M UTC").to_string()
}

fn hurt(incident: &Incident) -> String {
    let mut lines: Vec<_> = incident.affected.iter().take(PROCESSES_NAMED).map(process).collect();
    // A parent keeps only a few of its children's processes, so their number would mislead.
    if let Some(hosts) = incident.outage_hosts.or(incident.storm_hosts) {
        let such_as = if lines.is_empty() { "" } else { ", such as:" };
        lines.insert(0, format!("The work on {}{such_as}", count(hosts as usize, "host", "hosts")));
    } else if lines.is_empty() {
        lines.push("No process is known to be hit".to_owned());
    } else if incident.affected.len() > PROCESSES_NAMED {
        lines.push(format!("and {} more", incident.affected.len() - PROCESSES_NAMED));
    }
    lines.join("\n")
}

fn repair(incident: &Incident) -> &'static str {
    match (incident.recommended, incident.storm_hosts) {
        (Some(repair), _) => repair.label(),
        (None, Some(_)) => "See each host's incident",
        (None, None) => "None",
    }
}

/// Such as `python (pid 7) of alice, slurm 4242`.
fn process(process: &Process) -> String {
    let name = process.name.as_deref().unwrap_or("A process");
    let user = process.user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
    let job = process.workload.job().map(|(kind, job)| format!(", {kind} {job}")).unwrap_or_default();
    format!("{name} (pid {}){user}{job}", process.pid)
}

fn digest(Digest { since, opened, resolved, open, hosts, lines }: &Digest) -> String {
    let (since, hosts) = (minute(*since), count(*hosts as usize, "host", "hosts"));
    let counts = format!("Since {since}: {opened} opened, {resolved} resolved. Now {open} open; {hosts}.");
    lines.iter().fold(counts, |text, line| text + "\n" + line)
}
