//! Choosing a repair, seeing what it would do, running it and following it.
//!
//! These own queries and dialogues, so they go under `each` or `when`, and never in a plain view.

mod arguments;
mod choice;
mod following;
mod preview;
mod progress;

use std::sync::Arc;

use gpuward_protocol::agent::Process;
use gpuward_protocol::api::{Change, IncidentDetail, IncidentState, Repair, RepairState, Role};
use gpuward_protocol::{IncidentId, PciAddress, RepairKind};

pub use self::following::Following;
use self::following::Offer;
pub use self::progress::progress;
use super::button::Button;
use super::flow::{each, show_if};
use crate::data::{List, url};
use crate::prelude::*;

/// What a repair is for.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Incident(IncidentId),
    /// By its name.
    Host(String),
}

impl Subject {
    fn path(&self) -> String {
        match self {
            Self::Incident(id) => url::incident(*id),
            Self::Host(name) => url::host(name),
        }
    }
}

/// Cards: the choice of a repair while none is running, and each repair with its steps.
pub fn of_incident(detail: Memo<IncidentDetail>) -> AnyView {
    let is_open = move || detail.read().incident.state == IncidentState::Open;
    let repairs = each(move || detail.read().repairs.clone(), key, progress);
    (show_if(is_open, move || choice::for_incident(detail)), repairs).into_any()
}

/// The same for a host, with only its latest repair.
pub fn of_host(name: String) -> AnyView {
    let path = url::with_query("/repairs", &[("host", Some(name.clone()))]);
    let latest = List::<Repair>::get(&[Change::Repairs], 1, move || path.clone());
    let is_free = move || latest.items().iter().all(|repair| repair.state != RepairState::Running);
    (show_if(is_free, move || choice::for_host(name.clone())), each(latest, key, progress)).into_any()
}

fn key(repair: &Repair) -> String {
    repair.id.to_string()
}

/// Opens the repair's preview, from where one click runs it. The dialogue then follows it.
pub fn button(subject: Subject, repair: RepairKind, about: String) -> AnyView {
    let button = Button::new(repair.label()).class("primary opens").testid("preview-repair");
    // An incident stops waiting for a person as soon as its repair starts.
    let show = if matches!(subject, Subject::Incident(_)) { Offer::outlasting } else { Offer::behind };
    let preview = Arc::new(move |started| preview::preview(subject.clone(), repair, Some(started)));
    show(Offer { repair, about, preview }, button)
}

/// A [`button`] that stops this very process. It keeps no state, so it can stand in a plain view.
pub fn stop_button(host: &str, process: &Process) -> AnyView {
    // Without its start, a later process with its pid could be hit.
    let Some(start) = process.start_ticks else { return ().into_any() };
    let parameters = vec![("pid", Some(process.pid.to_string())), ("start_ticks", Some(start.to_string()))];
    let button = Button::new("Stop…").needs(Role::Operator).testid("stop-process");
    fixed_offer(host, RepairKind::StopProcess, parameters).outlasting(button)
}

/// A [`button`] that runs the deep test on this very GPU.
pub fn test_button(host: &str, pci: PciAddress) -> AnyView {
    let button = Button::new("Test this GPU…").testid("test-gpu");
    fixed_offer(host, RepairKind::TestGpus, vec![("pci", Some(pci.to_string()))]).behind(button)
}

/// A repair whose arguments are given, so that its preview has no fields.
fn fixed_offer(host: &str, repair: RepairKind, given: Vec<(&'static str, Option<String>)>) -> Offer {
    let subject = Subject::Host(host.to_owned());
    let preview = move |started: RwSignal<String>| {
        let given = given.clone();
        let parameters: arguments::Parameters = Box::new(move || given.clone());
        preview::with_arguments((().into_any(), parameters), subject.clone(), repair, Some(started))
    };
    Offer { repair, about: host.to_owned(), preview: Arc::new(preview) }
}

/// A repair's label, for the middle of a sentence.
fn in_words(repair: RepairKind) -> String {
    let (first, rest) = repair.label().split_at(1);
    first.to_ascii_lowercase() + rest
}
