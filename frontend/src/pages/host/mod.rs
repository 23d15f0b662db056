//! One host: its standing, its layers, its GPUs side by side, and its history.

mod administration;
mod gpu_card;
mod layers;
mod standing;
mod survey;
mod system;
mod timeline;
mod topology;

use gpuward_protocol::api::{Change, HostDetail};

use super::LATEST_INCIDENTS;
use crate::data::url::{self, with_query};
use crate::data::{List, Query};
use crate::prelude::*;
use crate::ui::flow::{draw, rows, show_if, when};
use crate::ui::holds::hold_table;
use crate::ui::incidents::incident_list;
use crate::ui::layout::{Card, set_title, text};
use crate::ui::processes::processes;
use crate::ui::states::{loaded, notice};
use crate::ui::tags::{Tone, tag};
use crate::ui::{labels, repair, tags, time};

pub fn page(name: String) -> AnyView {
    set_title(&name);
    let path = url::host(&name);
    loaded(Query::get(Change::ALL, move || path.clone()), content)
}

fn content(detail: Memo<HostDetail>) -> AnyView {
    let name = Memo::new(move |_| detail.read().host.name.clone());
    let is_in_fleet = move || detail.read().retired_at.is_none();
    let path = move || with_query("/incidents", &[("host", Some(name.get()))]);
    let incidents = List::get(&[Change::Incidents], LATEST_INCIDENTS, path);
    let holds =
        move || view! { <Card title="Holds">{hold_table(move || detail.read().holds.clone())}</Card> };
    view! {
        <div class="subject-row">
            {draw(detail, heading)}
            {show_if(is_in_fleet, move || labels::button(move || vec![name.get()]))}
        </div>
        {draw(detail, caveat)}
        {show_if(is_in_fleet, move || standing::facts(detail))}
        <div class="columns">
            {show_if(is_in_fleet, move || layers::card(detail))}
            <div class="stack">
                <Card title="Incidents">{incident_list(incidents, "This host has had no incidents.")}</Card>
                {show_if(is_in_fleet, move || repair::of_host(name.get()))}
            </div>
        </div>
        {show_if(move || !detail.read().holds.is_empty(), holds)}
        {show_if(is_in_fleet, move || gpus(detail))}
        <div class="columns">
            {timeline::card(name.get())}
            <div class="stack">
                {when(move || detail.read().scheduler.clone(), standing::scheduler)}
                {when(move || detail.read().survey.clone(), survey::cards)}
                {draw(detail, system::mig)}
                {draw(detail, system::card)}
                {show_if(is_in_fleet, move || administration::card(detail))}
            </div>
        </div>
    }
}

fn gpus(detail: Memo<HostDetail>) -> AnyView {
    let gpus = Memo::new(move |_| detail.read().gpu_details.clone());
    view! {
        <div class="gpu-cards">{rows(move || gpus.get(), |detail| detail.gpu.id.clone(), gpu_card::card)}</div>
        <Card title="Processes">{processes(gpus)}</Card>
        {draw(detail, topology::card)}
    }
}

fn heading(detail: &HostDetail) -> AnyView {
    let host = &detail.host;
    let last_report = match host.last_report_at {
        Some(at) => ("last report ", time::ago(at)).into_any(),
        None => text("no report yet"),
    };
    let condition = match (detail.retired_at, detail.revoked) {
        (Some(_), _) => tag(Tone::Plain, "Retired"),
        (None, true) => tag(Tone::Bad, "Credential revoked"),
        (None, false) => tags::reporting(host),
    };
    view! {
        <header class="subject">
            <small><a href="/hosts">"Hosts"</a>" / "{host.name.clone()}</small>
            <h1>{host.name.clone()}</h1>
            <p class="tags">
                {condition}
                {tags::simulated(host.simulated)}
                {tags::labels(host)}
                <small>{last_report}</small>
            </p>
        </header>
    }
}

fn caveat(detail: &HostDetail) -> AnyView {
    let stale = "This host is not reporting. Its GPUs’ state is unknown, and the rest is what it said last.";
    match detail.retired_at {
        Some(at) => {
            view! { <p class="notice plain">"Retired on "{time::moment_utc(at)}". Its history is kept."</p> }
        }
        None => (!detail.host.reporting).then(|| notice(Tone::Warn, stale)).into_any(),
    }
}
