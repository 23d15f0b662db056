//! What is out of service, who took it out and why.

use gpuward_protocol::RepairKind;
use gpuward_protocol::api::{Hold, Role};

use super::button::Destructive;
use super::flow::each;
use super::layout::text;
use super::repair::{self, Subject};
use super::selection::Selection;
use super::states::outcome;
use super::table::Columns;
use super::{links, time};
use crate::data::Operation;
use crate::prelude::*;
use crate::text::format::{count, sentence};

const COLUMNS: Columns<6> = Columns(["Host", "Holds", "Reason", "Owner", "Placed", ""]);

pub fn hold_table(holds: impl Fn() -> Vec<Hold> + Copy + Send + Sync + 'static) -> AnyView {
    let release = Operation::new();
    let selection = Selection::new(move || holds().iter().map(key).collect());
    // A hold does not change while it is in force, and its row owns a dialogue, so it is drawn once.
    let rows = each(holds, key, move |hold| row(&hold.read_untracked(), selection, release));
    view! {
        <div class="holds" data-testid="holds">{COLUMNS.head().selecting(selection).table(rows)}</div>
        {selection.bar("hold", move || (move || release_all(selection.keys(), release)).into_any())}
        {outcome(release)}
    }
}

fn key(hold: &Hold) -> String {
    hold.id.to_string()
}

fn release_all(ids: Vec<String>, operation: Operation) -> AnyView {
    let question = format!("Release {}? No probe is run first.", count(ids.len(), "hold"));
    let paths = ids.iter().map(|id| format!("/holds/{id}")).collect();
    Destructive { label: "Release", role: Role::Operator, question, operation }.deleting_each(paths)
}

fn row(hold: &Hold, selection: Selection, operation: Operation) -> AnyView {
    let extent = hold.pci.map_or_else(|| "every GPU".to_owned(), |pci| format!("the GPU at {pci}"));
    let question = format!(
        "Release the hold that {} placed on {extent} of {}? No probe is run first.",
        hold.owner, hold.host
    );
    let checkbox = selection.checkbox(key(hold), &format!("the hold on {extent} of {}", hold.host));
    let back =
        repair::button(Subject::Host(hold.host.clone()), RepairKind::ReturnToService, hold.host.clone());
    let release = Destructive { label: "Release", role: Role::Operator, question, operation };
    COLUMNS.selectable_row(
        checkbox,
        [
            links::host(&hold.host, hold.simulated),
            text(hold.pci.map_or_else(|| "Whole host".to_owned(), |pci| pci.to_string())),
            (sentence(&hold.reason), " ", hold.incident_id.map(links::incident)).into_any(),
            text(&hold.owner),
            time::ago(hold.since),
            (back, release.deleting(format!("/holds/{}", hold.id))).into_any(),
        ],
    )
}
