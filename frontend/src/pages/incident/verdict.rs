//! What broke, where, whom it hurt, and whether it has happened before.

use gpuward_protocol::api::{EarlierCase, IncidentDetail, IncidentGpu, Kinship};

use crate::data::url;
use crate::prelude::*;
use crate::text::{format, gpu_name, short_model};
use crate::ui::ladder::ladder;
use crate::ui::layout::{code, dim, facts, note, text};
use crate::ui::states::notice;
use crate::ui::tags::{Tone, tag};
use crate::ui::{finding, links, process, time};

pub fn verdict(detail: &IncidentDetail) -> AnyView {
    let incident = &detail.incident;
    let doubt =
        "This comes from a line or a report that any user could have written. Nothing else has confirmed it.";
    let parent = incident.parent_id.map(|parent| {
        view! { <p class="notice active">"It came together with others: see "{links::incident(parent)}", whose alerts stand for it."</p> }
    });
    let hurt = match (incident.affected.as_slice(), detail.gpus.is_empty()) {
        ([], true) => None,
        ([], false) => Some(dim("No process was seen to be hit.")),
        (processes, _) => Some(process::list(processes)),
    };
    let mut known = place(&detail.gpus);
    known.extend(hurt.map(|hurt| ("Who is hurt", hurt)));
    known.extend(relapses(&detail.earlier).map(|words| ("Before", text(words))));
    view! {
        {parent}
        <p data-testid="summary">{incident.summary.clone()}</p>
        {(!incident.trusted).then(|| notice(Tone::Warn, doubt))}
        {(!known.is_empty()).then(|| view! { <div data-testid="incident-facts">{facts(known)}</div> })}
        {(!detail.ladder.is_empty()).then(|| view! { <h3>"Where it breaks, as of "{time::moment_utc(incident.last_seen_at)}</h3> })}
        {ladder(&detail.ladder)}
        {finding::not_checked(&incident.not_checked)}
    }
}

fn place(gpus: &[IncidentGpu]) -> Vec<(&'static str, AnyView)> {
    let link = |gpu: &IncidentGpu| links::link(url::gpu(&gpu.id), gpu_name(gpu.index, gpu.pci));
    match gpus {
        [] => Vec::new(),
        [gpu] => {
            let model = gpu.model.as_deref().map(|model| format!(", {}", short_model(model)));
            let serial = gpu.serial.as_ref().map(|serial| (", serial ", code(serial)));
            vec![("Card", (link(gpu), model, serial).into_any()), ("Slot", code(gpu.pci))]
        }
        gpus => vec![("Cards", view! { <span class="tags">{gpus.iter().map(link).collect_view()}</span> })],
    }
}

fn relapses(earlier: &[EarlierCase]) -> Option<String> {
    let cases = |same| earlier.iter().filter(|case| case.same == same && !case.false_alarm).count();
    let parts = Kinship::ALL.iter().filter(|&&same| cases(same) > 0);
    let parts: Vec<_> =
        parts.map(|&same| format!("{} on this {same}", format::count(cases(same), "case"))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

pub fn earlier(detail: &IncidentDetail) -> AnyView {
    let case = |case: &EarlierCase| {
        let tone = if case.same == Kinship::Host || case.false_alarm { Tone::Plain } else { Tone::Warn };
        let elsewhere = (case.host != detail.incident.host).then(|| format!("In {}. ", case.host));
        view! {
            <li data-testid="earlier-case" data-same=case.same.as_str()>
                {time::ago(case.opened_at)}
                <div>
                    <p>
                        {tag(tone, format!("Same {}", case.same))}" "
                        {case.false_alarm.then(|| (tag(Tone::Plain, "False alarm"), " "))}
                        {links::link(url::incident(case.id), &case.title)}
                    </p>
                    <small>{elsewhere}{case.resolution.clone().unwrap_or_else(|| "Still open.".to_owned())}</small>
                </div>
            </li>
        }
    };
    match detail.earlier.as_slice() {
        [] => note("None on this card, slot or host."),
        cases => view! { <ul class="events">{cases.iter().map(case).collect_view()}</ul> },
    }
}
