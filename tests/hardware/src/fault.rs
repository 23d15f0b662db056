//! A program with a bad pointer must be blamed, and the GPU must not be.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::api::{EventKind, EventRecord, EventSource, GpuState, Hold, Incident, NoticeKind};
use gpuward_protocol::{Class, FindingKind, IncidentId};

use crate::api::{Api, HOST, eventually};
use crate::job::{self, Kind};
use crate::smi::Smi;
use crate::verdicts::Verdicts;
use crate::webhook::Receiver;

const MEMORY_FAULT: i64 = 31;

pub async fn check(api: &Api, gpu: &Smi, receiver: &Receiver, verdicts: &mut Verdicts) -> Result<()> {
    // The kernel log can hold the Xids of an earlier run of this check.
    let since = Utc::now() - TimeDelta::seconds(5);
    let mut job = job::start(Kind::BadPointer, gpu).await?;
    let faulted = Instant::now();
    job.wait().await?;

    let event = one_event(api, gpu, since).await;
    let id = event.as_ref().ok().and_then(|event| event.incident_id);
    let seen = event.map(|event| format!("from {}: {}", event.source, event.message));
    if verdicts.record("a bad pointer is one Xid 31 event", seen) {
        verdicts.record("it is the application's incident", blames_application(api, id).await);
        verdicts.record("the webhook hears of it", is_delivered(receiver, id, faulted).await);
    }
    verdicts.record("the GPU stays in service", stays_in_service(api, gpu).await);
    Ok(())
}

async fn one_event(api: &Api, gpu: &Smi, since: DateTime<Utc>) -> Result<EventRecord> {
    let slot = api.gpu(gpu).await?.gpu.pci;
    let faults = async || -> Result<Vec<EventRecord>> {
        let mut events: Vec<EventRecord> = api.list(&format!("events?host={HOST}")).await?;
        events.retain(|event| {
            (event.kind, event.code, event.pci) == (EventKind::Xid, Some(MEMORY_FAULT), Some(slot))
                && event.at >= since
        });
        Ok(events)
    };
    eventually(async || faults().await?.pop().context("no event arrived")).await?;

    // A second copy would have arrived by the next report.
    let later = Utc::now() + REPORT_INTERVAL / 2;
    let host = eventually(async || {
        let host = api.host().await?.host;
        ensure!(host.last_report_at > Some(later), "the agent has stopped reporting");
        Ok(host)
    })
    .await?;

    let mut events = faults().await?;
    ensure!(events.len() == 1, "there are {}: {events:?}", events.len());
    let event = events.remove(0);
    // The kernel's own record does not wait for NVML's word.
    let expected: &[_] = match host.kernel_log_error {
        None => &[EventSource::Kernel, EventSource::KernelAndNvml],
        Some(_) => &[EventSource::Nvml],
    };
    ensure!(
        expected.contains(&event.source),
        "its source is {}, and should be in {expected:?}",
        event.source
    );
    Ok(event)
}

async fn blames_application(api: &Api, id: Option<IncidentId>) -> Result<String> {
    let open: Vec<Incident> = api.list("incidents?state=open").await?;
    let incident = open.iter().find(|incident| Some(incident.id) == id).context("it has no open incident")?;
    let seen = (incident.kind, incident.code, incident.class, incident.recommended);
    ensure!(seen == (FindingKind::Xid, Some(MEMORY_FAULT), Class::Application, None), "{incident:?}");
    Ok(format!("{} ({}, no repair)", incident.title, incident.severity))
}

async fn is_delivered(receiver: &Receiver, id: Option<IncidentId>, faulted: Instant) -> Result<String> {
    eventually(async || {
        let mut notices = receiver.notices().into_iter();
        let opened =
            notices.find(|(_, notice)| notice.kind == NoticeKind::Opened && Some(notice.data.id) == id);
        let (arrived, _) = opened.context("no notice arrived")?;
        Ok(format!("{} ms after the job saw its error", (arrived - faulted).as_millis()))
    })
    .await
}

async fn stays_in_service(api: &Api, gpu: &Smi) -> Result<String> {
    let holds: Vec<Hold> = api.list("holds").await?;
    ensure!(holds.is_empty(), "there are holds: {holds:?}");
    let mut blamed: Vec<Incident> = api.list("incidents?state=open").await?;
    blamed.retain(|incident| incident.class != Class::Application);
    let titles: Vec<_> = blamed.iter().map(|incident| &incident.title).collect();
    ensure!(titles.is_empty(), "other incidents are open: {titles:?}");
    let state = api.gpu(gpu).await?.gpu.state;
    ensure!(matches!(state, GpuState::Free | GpuState::Working), "the GPU is {state}");
    Ok(format!("no hold, no other incident, and the GPU is {state}"))
}
