//! One repair: its steps as they happen, and what it was asked to do.

use gpuward_protocol::api::{Change, NewRepair, Repair};
use gpuward_protocol::{RepairId, RepairKind};

use crate::data::{Query, url};
use crate::pages::not_found;
use crate::prelude::*;
use crate::text::Words;
use crate::ui::flow::draw;
use crate::ui::layout::{Card, code, facts, text};
use crate::ui::repair::progress;
use crate::ui::states::loaded;
use crate::ui::{links, tags, time};

pub fn page(id: String) -> AnyView {
    let Ok(id) = id.parse::<RepairId>() else { return not_found() };
    loaded(Query::get(&[Change::Repairs], move || url::repair(id)), |repair: Memo<Repair>| {
        view! {
            {draw(repair, heading)}
            <div class="columns">{progress(repair)}<Card title="What was asked">{draw(repair, request)}</Card></div>
        }
    })
}

fn heading(repair: &Repair) -> AnyView {
    let title = format!("{}: {}", repair.host, repair.repair.label());
    super::heading(
        ("repairs", "Repairs"),
        repair.id.to_string(),
        title,
        repair.simulated,
        tags::repair_state(repair.state),
    )
}

fn request(repair: &Repair) -> AnyView {
    let slots = repair.slots.iter().map(code).collect_view();
    let audit = url::with_query("/repairs?tab=audit", &[("host", Some(repair.host.clone()))]);
    let known = [
        ("Host", Some(links::host(&repair.host, repair.simulated))),
        ("For", repair.incident_id.map(links::incident)),
        ("Slots", (!repair.slots.is_empty()).then(|| view! { <span class="tags">{slots}</span> })),
        ("Started", Some(time::moment_utc(repair.started_at))),
        ("Ended", repair.ended_at.map(time::moment_utc)),
    ];
    let known = known.into_iter().filter_map(|(name, value)| Some((name, value?)));
    view! {
        {facts(known.chain(arguments(&repair.arguments)).collect())}
        <p>{links::link(audit, "This host in the audit log")}</p>
    }
}

/// Those that were given.
pub fn arguments(given: &NewRepair) -> Vec<(&'static str, AnyView)> {
    let mode = |is_shared| if is_shared { "One for all users" } else { "One user at a time" };
    let all = [
        ("Reason", given.reason.as_ref().map(text)),
        ("Test", given.test_seconds.map(|seconds| text(format!("{seconds} s")))),
        ("May go on to", given.up_to.map(RepairKind::label).map(text)),
        ("Jobs", given.interrupt_jobs.then(|| text("Ended, and not waited for"))),
        ("Pods", given.keep_pods.then(|| text("Waited for, and not evicted"))),
        ("Process", given.pid.map(text)),
        ("Service", given.service.map(Words::words).map(text)),
        ("Compute mode", given.compute_mode.map(Words::words).map(text)),
        ("MPS server", given.multi_user.map(mode).map(text)),
        ("Threads a client", given.thread_percentage.map(|share| text(format!("{share}%")))),
        ("Memory a client", given.memory_limit_mib.map(|limit| text(format!("{limit} MiB")))),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
