//! The page of a bundle that a person reads first.

use std::collections::BTreeMap;

use gpuward_diagnosis::fitness;
use gpuward_protocol::Class;
use gpuward_protocol::agent::Card;
use gpuward_protocol::api::{EventKind, GpuTest, StepState};

use super::dossier::{Attempt, Dossier, Fault, Line, MOST_LINES, MOST_RECORDS};
use super::time;
use crate::text::count;

const FILES: [&str; 9] = [
    "card.json          its identity and settings",
    "slots.csv          where it has been",
    "kernel.log         the raw lines that name its slot, with who vouches for each",
    "memory-errors.csv  each change of its ECC and remapping counters, by the hour",
    "probes.json        the quick probes that failed",
    "deep-probes.json   each load test, with its figures and what they were held against",
    "incidents.json     its incidents, except those of applications and settings",
    "repairs.json       the repairs that were tried, with what their programs printed",
    "evidence/          what was saved before each repair",
];

pub fn write(dossier: &Dossier) -> String {
    let stays = dossier.stays.iter().map(|stay| {
        let until = stay.until.map_or_else(|| "now".to_owned(), time);
        format!("{} to {until}  {}, slot {}", time(stay.since), stay.host, stay.pci)
    });
    let counters = dossier.counters.iter().map(|(metric, changes)| {
        let highest = changes.iter().map(|&(_, value)| value).max();
        match changes.last().zip(highest) {
            Some((&(_, last), highest)) => {
                format!("{}: {last} in the last hour read, {highest} at most", metric.label())
            }
            None => format!("{}: no reading is stored", metric.label()),
        }
    });
    let probes = dossier
        .probes
        .iter()
        .map(|probe| format!("{}  {}: {}", time(probe.at), probe.host, probe.result.detail));
    let notes = [
        "Times are in UTC. The names of programs, jobs and users are left out.".to_owned(),
        format!(
            "It holds at most {MOST_LINES} kernel lines, and the newest {MOST_RECORDS} records of each other kind."
        ),
        "These are gpuward's own tests, and no run of the vendor's field diagnostics.".to_owned(),
    ];
    let warning =
        dossier.identity.simulated.then(|| "SIMULATED: this card and its history are made up.\n".to_owned());
    let sections = [
        section("Card", identity(dossier)),
        section("Slots", stays),
        section("Xids", xids(&dossier.lines)),
        section("Memory errors and remapped rows", counters),
        section("Incidents", dossier.incidents.iter().map(incident)),
        section("Repairs tried", dossier.repairs.iter().map(repair)),
        section("Quick probes that failed", probes),
        section("Deep probes", dossier.tests.iter().map(test)),
        section("Files", FILES.map(str::to_owned)),
        section("Notes", notes),
    ];
    let title = format!(
        "History of one GPU, from gpuward {} at {}\n",
        env!("CARGO_PKG_VERSION"),
        time(dossier.made_at)
    );
    [title].into_iter().chain(warning).chain(sections).collect::<Vec<_>>().join("\n")
}

/// Each entry stays on one line, so that no text from a host can pass for another entry.
fn section(title: &str, entries: impl IntoIterator<Item = String>) -> String {
    let lines: String =
        entries.into_iter().map(|entry| format!("  {}\n", entry.replace(char::is_control, " "))).collect();
    format!("{title}\n{}", if lines.is_empty() { "  None.\n" } else { &lines })
}

fn identity(dossier: &Dossier) -> impl Iterator<Item = String> {
    let identity = &dossier.identity;
    let of_card =
        |field: fn(&Card) -> &Option<String>| identity.card.as_ref().and_then(|card| field(card).clone());
    let state =
        identity.removed_at.map_or_else(|| "installed".to_owned(), |at| format!("removed at {}", time(at)));
    let fields = [
        ("Model", of_card(|card| &card.model)),
        ("Serial", of_card(|card| &card.serial)),
        ("UUID", of_card(|card| &card.uuid)),
        ("VBIOS", of_card(|card| &card.vbios)),
        ("State", Some(state)),
        ("Driver", identity.driver.clone()),
        ("System", identity.operating_system.clone()),
        ("Kernel", identity.kernel.clone()),
    ];
    fields.into_iter().map(|(name, value)| format!("{name:8}{}", value.as_deref().unwrap_or("not reported")))
}

fn xids(lines: &[Line]) -> impl Iterator<Item = String> {
    let mut by_code = BTreeMap::<_, Vec<&Line>>::new();
    for line in lines.iter().filter(|line| line.kind == EventKind::Xid) {
        line.code.inspect(|&code| by_code.entry(code).or_default().push(line));
    }
    by_code.into_iter().map(|(code, lines)| {
        let (first, last) = (lines[0], lines[lines.len() - 1]);
        let caveat = if lines.iter().all(|line| !line.source.is_trusted()) {
            " (not read from the kernel itself)"
        } else if last.class == Some(Class::Application) {
            " (usually an application's fault)"
        } else {
            ""
        };
        let times = count(lines.iter().map(|line| line.count as usize).sum(), "time", "times");
        let meaning = last.meaning.as_deref().unwrap_or_default();
        format!("Xid {code}, {times} from {} to {}{caveat}: {meaning}", time(first.at), time(last.at))
    })
}

fn incident(fault: &Fault) -> String {
    let state = if fault.resolved_at.is_some() { "resolved" } else { "open" };
    format!("{}  {}: {} ({}, {state})", time(fault.opened_at), fault.host, fault.title, fault.class)
}

fn repair(attempt: &Attempt) -> String {
    let failed = attempt.steps.iter().find(|step| step.state == StepState::Failed);
    let cause = failed.and_then(|step| step.detail.as_deref()).unwrap_or_default();
    format!(
        "{}  {}: {}, {}. {cause}",
        time(attempt.started_at),
        attempt.host,
        attempt.repair.label(),
        attempt.state
    )
}

fn test(test: &GpuTest) -> String {
    let said = fitness::shortfall(&test.judgements).unwrap_or_else(|| test.result.detail.clone());
    format!("{}  {}: {}. {said}", time(test.at), test.host, test.verdict)
}
