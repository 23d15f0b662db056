//! Who holds GPUs and does nothing with them, and where there is room instead.

use gpuward_protocol::agent::Process;
use gpuward_protocol::api::IdleHolder;
use leptos::ev::SubmitEvent;

use super::{export, gpu_hours, user};
use crate::data::{Address, List, url};
use crate::pages::{ROWS, job};
use crate::prelude::*;
use crate::text::format;
use crate::ui::flow::rows;
use crate::ui::form::Field;
use crate::ui::layout::{Card, dim, note, text};
use crate::ui::states::listed;
use crate::ui::table::Columns;
use crate::ui::{links, repair, time};

const COLUMNS: Columns<7> =
    Columns(["User", "Job", "Host", "GPUs", "Idle since (UTC)", "GPU-hours lost", "Processes"]);

pub fn tab() -> AnyView {
    let holders = List::<IdleHolder>::get(&[], ROWS, || "/usage/idle".to_owned());
    let key = |holder: &IdleHolder| format!("{} {}", holder.job_id, holder.host);
    let table = move || view! { <div class="holders" data-testid="idle-holders">{COLUMNS.table(rows(holders, key, row))}</div> };
    view! {
        <Card title="Find room">{room()}</Card>
        <Card title="Claimed but idle" aside=export("idle", None)>
            {note("A GPU is listed once it has done no work for 15 minutes or more. gpuward stops nothing unless an operator asks it to.")}
            {listed(holders, "Nobody holds an idle GPU.", table)}
        </Card>
    }
}

fn room() -> AnyView {
    let (wanted, address) = (RwSignal::new("20".to_owned()), Address::current());
    let find = move |event: SubmitEvent| {
        event.prevent_default();
        address.go(&url::with_query("/gpus", &[("min_free_gib", Some(wanted.get()))]));
    };
    view! {
        <form class="room" on:submit=find>
            <Field label="Free memory needed (GiB)" value=wanted kind="number" testid="free-memory" />
            <button data-testid="find-room">"Show the GPUs that have it"</button>
            <a href="/gpus?state=free">"GPUs that nobody is using"</a>
        </form>
    }
}

fn row(holder: &IdleHolder) -> AnyView {
    let ago = view! { <small>{time::ago(holder.idle_since)}</small> };
    COLUMNS.row([
        user(holder.user.as_ref()),
        job::link(holder.job_id, holder.kind, &holder.name),
        links::host(&holder.host, holder.simulated),
        text(format::number(holder.gpus)),
        (time::moment(holder.idle_since), " ", ago).into_any(),
        text(gpu_hours(holder.lost_hours)),
        processes(holder),
    ])
}

fn processes(holder: &IdleHolder) -> AnyView {
    let item = |process: &Process| {
        let name = format!("{} (PID {})", format::or_unknown(process.name.as_ref()), process.pid);
        view! { <li><span>{name}</span>{repair::stop_button(&holder.host, process)}</li> }
    };
    let list = view! { <ul>{holder.processes.iter().map(item).collect_view()}</ul> };
    match holder.processes.len() {
        0 => dim("Hidden from the agent"),
        1 => list,
        several => view! { <details><summary>{format::count(several, "process")}</summary>{list}</details> },
    }
}
