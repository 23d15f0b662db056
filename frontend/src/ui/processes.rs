//! What runs on the GPUs of one host, and stopping it.

use gpuward_protocol::agent::Process;
use gpuward_protocol::api::GpuDetail;

use super::flow::{rows, show_if};
use super::layout::{note, text};
use super::links::link;
use super::process::workload_links;
use super::repair;
use super::states::empty;
use super::table::{Columns, Sort};
use crate::data::url;
use crate::prelude::*;
use crate::text::{format, gpu_name};

#[derive(Clone, PartialEq)]
struct Running {
    host: String,
    gpu_id: String,
    gpu_name: String,
    process: Process,
}

const COLUMNS: Columns<7> = Columns(["GPU", "Process", "PID", "User", "Part of", "GPU memory", ""]);

pub fn processes(gpus: Memo<Vec<GpuDetail>>) -> AnyView {
    let sort = Sort::new(&[("GPU", "gpu"), ("User", "user"), ("GPU memory", "-memory")]);
    let running = Memo::new(move |_| sorted(gpus.read().iter().flat_map(running_on).collect(), &sort.get()));
    let unseen = Memo::new(move |_| gpus.with(|gpus| gpus.iter().filter(|gpu| hides_processes(gpu)).count()));
    let table = move || {
        let key = |Running { gpu_id, process, .. }: &Running| {
            let name = process.name.as_deref().unwrap_or_default();
            format!("{gpu_id} {} {} {name}", process.pid, process.start_ticks.unwrap_or(0))
        };
        COLUMNS.head().sorted(sort).table(rows(move || running.get(), key, process_row))
    };
    let caveat = move || {
        let gpus = format::count(unseen.get(), "GPU");
        (unseen.get() > 0).then(|| note(format!("What runs on {gpus} cannot be seen.")))
    };
    view! {
        {show_if(move || !running.read().is_empty(), table)}
        {show_if(move || running.read().is_empty() && unseen.get() == 0, || empty("Nothing is running."))}
        {caveat}
    }
}

/// A host's processes all come in one answer, so these alone are sorted in the browser.
fn sorted(mut running: Vec<Running>, order: &str) -> Vec<Running> {
    let key = order.trim_start_matches('-');
    running.sort_by(|Running { process: one, .. }, Running { process: other, .. }| match key {
        "user" => one.user.cmp(&other.user),
        "memory" => one.memory_mib.cmp(&other.memory_mib),
        _ => std::cmp::Ordering::Equal,
    });
    if key != order {
        running.reverse();
    }
    running
}

fn hides_processes(detail: &GpuDetail) -> bool {
    let Some(status) = &detail.status else { return true };
    status.processes.as_ref().is_none_or(|processes| processes.is_empty() && status.in_use)
}

fn running_on(detail: &GpuDetail) -> Vec<Running> {
    let processes = detail.status.iter().flat_map(|status| status.processes.iter().flatten());
    let gpu = &detail.gpu;
    let running = |process: &Process| Running {
        host: gpu.host.clone(),
        gpu_id: gpu.id.clone(),
        gpu_name: gpu_name(gpu.index, gpu.pci),
        process: process.clone(),
    };
    processes.map(running).collect()
}

fn process_row(Running { host, gpu_id, gpu_name, process }: &Running) -> AnyView {
    let parts = workload_links(process, Some(host)).into_iter().map(|part| view! { <span>{part}</span> });
    COLUMNS.row([
        link(url::gpu(gpu_id), gpu_name),
        text(format::or_unknown(process.name.as_ref())),
        text(process.pid),
        text(format::or_unknown(process.user.as_ref())),
        view! { <span class="parts">{parts.collect_view()}</span> },
        text(format::mebibytes(process.memory_mib)),
        repair::stop_button(host, process),
    ])
}
