//! `gpuward incidents`: a list of incidents, or one in detail.

use anyhow::Result;
use gpuward_protocol::Severity;
use gpuward_protocol::api::{Incident, IncidentDetail};
use serde::Serialize;

use super::listing::{Lister, one_of};
use super::output::{Sheet, cell, host_name, joined, moment, process};
use super::repair;

#[derive(clap::Args)]
pub struct Options {
    /// The number of the incident to show
    id: Option<u64>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    lister: Lister,
}

#[derive(clap::Args, Serialize)]
struct Filter {
    /// Which to list. Those under repair are open too
    #[arg(long, env = "GPUWARD_FILTER_INCIDENT_STATE", default_value = "open",
        value_parser = ["open", "repairing", "resolved", "all"])]
    #[serde(skip_serializing_if = "is_all")]
    state: String,

    /// A host's whole name
    #[arg(long, env = "GPUWARD_FILTER_HOST")]
    host: Option<String>,

    /// A GPU's UUID
    #[arg(long, env = "GPUWARD_FILTER_GPU")]
    gpu: Option<String>,

    /// Only those of this severity
    #[arg(long, env = "GPUWARD_FILTER_SEVERITY", value_parser = one_of(Severity::ALL, Severity::as_str))]
    severity: Option<Severity>,

    /// Whom they are assigned to
    #[arg(long, env = "GPUWARD_FILTER_ASSIGNEE")]
    assignee: Option<String>,
}

fn is_all(state: &str) -> bool {
    state == "all"
}

pub async fn run(Options { id, filter, lister }: Options) -> Result<()> {
    match id {
        Some(id) => lister.reader.one(&["incidents", &id.to_string()], detail).await,
        None => lister.list("incidents", &filter, table).await,
    }
}

fn place(incident: &Incident) -> String {
    let name = incident.hosts_under().map_or_else(|| incident.host.clone(), |hosts| format!("{hosts} hosts"));
    host_name(&name, incident.simulated)
}

fn table(sheet: &mut Sheet, incidents: &[Incident]) {
    let row = |incident: &Incident| {
        [
            incident.id.to_string(),
            incident.severity.to_string(),
            incident.state.to_string(),
            place(incident),
            moment(incident.opened_at),
            cell(incident.recommended),
            incident.title.clone(),
        ]
    };
    sheet.table(["ID", "SEVERITY", "STATE", "HOST", "OPENED", "REPAIR", "TITLE"], incidents.iter().map(row));
}

fn detail(sheet: &mut Sheet, detail: &IncidentDetail) {
    let incident = &detail.incident;
    let command = |repair| format!("{repair}, with `gpuward repair start --incident {}`", incident.id);
    sheet
        .line(format_args!("Incident {}: {}", incident.id, incident.title))
        .gap()
        .line(&incident.summary)
        .facts([
            ("Host", Some(place(incident))),
            ("State", Some(incident.state.to_string())),
            ("Severity", Some(incident.severity.to_string())),
            ("Cause", Some(incident.class.to_string())),
            ("Opened", Some(moment(incident.opened_at))),
            ("Resolved", incident.resolved_at.map(moment)),
            ("Resolution", incident.resolution.clone()),
            ("Acknowledged by", incident.acknowledged_by.clone()),
            ("Assigned to", incident.assignee.clone()),
            ("Hit", Some(joined(incident.affected.iter().map(process)))),
            ("Not checked", Some(incident.not_checked.clone())),
            ("Advice", Some(incident.advice.clone())),
            ("Repair", incident.recommended.filter(|_| incident.resolved_at.is_none()).map(command)),
        ]);
    let cards = detail
        .gpus
        .iter()
        .map(|gpu| [cell(gpu.index), gpu.pci.to_string(), cell(gpu.model.as_ref()), gpu.id.clone()]);
    sheet.table(["GPU", "SLOT", "MODEL", "ID"], cards);
    sheet.table(
        ["WHEN", "EVIDENCE"],
        detail.evidence.iter().map(|event| [moment(event.at), event.message.clone()]),
    );
    repair::table(sheet, &detail.repairs);
    let timeline = detail
        .timeline
        .iter()
        .rev()
        .map(|entry| [moment(entry.at), entry.actor.clone(), entry.summary.clone()]);
    sheet.table(["WHEN", "WHO", "WHAT"], timeline);
}
