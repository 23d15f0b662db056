//! The tables of hosts and of GPUs, which the server sorts and filters.

pub mod filters;
pub mod gpus;
pub mod hosts;

use gpuward_protocol::Unit;
use gpuward_protocol::api::Role;

use crate::data::{Operation, url};
use crate::prelude::*;
use crate::text::{format, lists};
use crate::ui::button::Destructive;
use crate::ui::layout::{dim, text};

/// Downloads every row that the filters pass, and not only those that are shown.
fn export(path: impl Fn() -> String + Send + Sync + 'static) -> AnyView {
    view! { <a class="button" download="" data-testid="export" href=move || format!("/api/v1{}", path())>"Export CSV"</a> }
}

fn reading(value: Option<impl Into<i64>>, unit: Unit) -> AnyView {
    match value {
        Some(value) => text(format::quantity(value.into() as f64, unit)),
        None => dim(format::UNKNOWN),
    }
}

fn retire(label: &'static str, question: String, paths: Vec<String>, operation: Operation) -> AnyView {
    Destructive { label, role: Role::Administrator, question, operation }.deleting_each(paths)
}

fn retire_hosts(names: &[String], operation: Operation) -> AnyView {
    let question = format!(
        "Retire {}: {}? Their agents are shut out and their GPUs are no longer expected. Their history is kept.",
        format::count(names.len(), "host"),
        lists::first_few(names)
    );
    retire("Retire", question, names.iter().map(|name| url::host(name)).collect(), operation)
}
