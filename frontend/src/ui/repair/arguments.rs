//! The fields for what a repair takes. An empty one leaves the choice to the incident and the server.

use gpuward_protocol::RepairKind::{
    self, ConfigureMps, Drain, Reboot, ReloadDriver, ReloadUvm, ResetGpu, RestartService, ReturnToService,
    SetComputeMode, StopProcess, TestGpus,
};
use gpuward_protocol::agent::ComputeMode;
use gpuward_protocol::api::{HostDetail, IncidentDetail};

use super::Subject;
use crate::data::{Client, Failure, Query, url};
use crate::prelude::*;
use crate::text::{Words, format, gpu_name};
use crate::ui::flow::switch;
use crate::ui::form::{Options, SelectField, options, options_or};
use crate::ui::states::loaded;

/// Stands for both `pid` and `start_ticks`, which only make sense together.
const PROCESS: &str = "process";

/// The controls of one repair, and the values that they hold.
pub struct Arguments {
    values: Vec<(&'static str, RwSignal<String>)>,
    fields: Vec<AnyView>,
}

/// What the fields say now, as the parameters of a preview.
pub type Parameters = Box<dyn Fn() -> Vec<(&'static str, Option<String>)> + Send + Sync>;

impl Arguments {
    pub fn of(subject: &Subject, repair: RepairKind) -> (AnyView, Parameters) {
        let mut all = Self { values: Vec::new(), fields: Vec::new() };
        all.essential(subject, repair);
        let essential = std::mem::take(&mut all.fields);
        all.optional(subject, repair);
        let Self { values, fields } = all;
        let optional = (!fields.is_empty()).then(
            || view! { <details><summary>"Options"</summary><div class="arguments">{fields}</div></details> },
        );
        let view = view! { <div class="arguments">{essential}</div>{optional} };
        (
            view,
            Box::new(move || {
                values.iter().flat_map(|(name, value)| parameters(name, &value.get())).collect()
            }),
        )
    }

    fn essential(&mut self, subject: &Subject, repair: RepairKind) {
        match repair {
            Drain => self.input("reason", "Reason, which the hold will show", "text", ""),
            StopProcess => self.on_host(PROCESS, "Process", subject, processes),
            RestartService => {
                let services = [
                    ("", "The incident’s, if it names one"),
                    ("persistence-daemon", "Persistence daemon"),
                    ("fabric-manager", "Fabric Manager"),
                    ("mps", "MPS daemon"),
                    ("device-plugin", "Device plugin"),
                ];
                self.select("service", "Service", options(services));
            }
            SetComputeMode => {
                let modes = ComputeMode::ALL.iter().map(|mode| (mode.as_str(), mode.words()));
                self.select("compute_mode", "Compute mode", options(modes));
            }
            ConfigureMps => {
                let modes =
                    [("", "As needed"), ("true", "One for all users"), ("false", "One user at a time")];
                self.select("multi_user", "Server", options(modes));
                self.input("thread_percentage", "Threads for each client (%)", "number", "As now");
                self.input("memory_limit_mib", "Memory for each client (MiB)", "number", "As now");
            }
            _ => {}
        }
        if matches!(repair, ResetGpu | SetComputeMode | TestGpus) {
            self.on_host("pci", "GPU", subject, gpus);
        }
    }

    fn optional(&mut self, subject: &Subject, repair: RepairKind) {
        let is_rung = matches!(repair, ReloadUvm | ResetGpu | ReloadDriver | Reboot);
        let is_test = matches!(repair, ReturnToService | TestGpus);
        if is_rung {
            let harsher = [ResetGpu, Reboot].into_iter().filter(|&rung| rung > repair || rung == Reboot);
            let harsher = harsher.map(|rung| (rung.as_str(), rung.label()));
            self.select("up_to", "If it fails, go on unasked as far as", options_or("Ask first", harsher));
        }
        if repair.is_tested_deeply() {
            self.input("test_seconds", "Test under load for (s)", "number", "60");
        }
        if (is_rung || repair == TestGpus) && matches!(subject, Subject::Host(_)) {
            self.input("reason", "Reason, which the hold will show", "text", "");
        }
        if is_rung || is_test {
            self.tick("keep_pods", "In Kubernetes, wait for pods instead of evicting them");
        }
        if matches!(repair, Reboot | ConfigureMps) {
            self.tick("interrupt_jobs", "Do not wait for running jobs: end them");
        }
    }

    fn value(&mut self, name: &'static str) -> RwSignal<String> {
        let value = RwSignal::default();
        self.values.push((name, value));
        value
    }

    fn input(&mut self, name: &'static str, label: &'static str, kind: &'static str, default: &'static str) {
        let value = self.value(name);
        self.fields.push(view! {
            <label class="field">
                <span>{label}</span>
                <input type=kind name=name placeholder=default autocomplete="off" bind:value=value />
            </label>
        });
    }

    fn tick(&mut self, name: &'static str, label: &'static str) {
        let value = self.value(name);
        let toggle = move |event| value.set(event_target_checked(&event).to_string());
        self.fields.push(view! { <label class="check"><input type="checkbox" name=name on:change=toggle />{label}</label> });
    }

    fn select(&mut self, name: &'static str, label: &'static str, options: Options) {
        let value = self.value(name);
        self.fields.push(view! { <SelectField label options value /> });
    }

    /// A choice among things that the host has now.
    fn on_host(
        &mut self,
        name: &'static str,
        label: &'static str,
        subject: &Subject,
        list: fn(&HostDetail) -> Options,
    ) {
        let (value, subject) = (self.value(name), subject.clone());
        let fetch = move |client, subject| async move { Ok(list(&host_of(client, subject).await?)) };
        self.fields.push(loaded(
            Query::load(&[], move || subject.clone(), fetch),
            move |choices: Memo<Options>| {
                switch(
                    move || choices.read().iter().map(|(value, _)| value.as_str()).collect(),
                    move |_| view! { <SelectField label options=choices.get() value /> },
                )
            },
        ));
    }
}

fn parameters(name: &'static str, value: &str) -> Vec<(&'static str, Option<String>)> {
    let given = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
    match value.split_once('@').filter(|_| name == PROCESS) {
        Some((pid, start)) => vec![("pid", given(pid)), ("start_ticks", given(start))],
        None => vec![(name, given(value))],
    }
}

async fn host_of(client: Client, subject: Subject) -> Result<HostDetail, Failure> {
    let name = match subject {
        Subject::Host(name) => name,
        Subject::Incident(id) => client.get::<IncidentDetail>(url::incident(id)).await?.incident.host,
    };
    client.get(url::host(&name)).await
}

fn gpus(host: &HostDetail) -> Options {
    let mut all = options([("", "The incident’s, or else all")]);
    let gpus = host.host.gpus.iter();
    all.extend(
        gpus.map(|gpu| (gpu.pci.to_string(), format!("{} ({})", gpu_name(gpu.index, gpu.pci), gpu.pci))),
    );
    all
}

fn processes(host: &HostDetail) -> Options {
    let mut all = options([("", "The incident’s, if it names one")]);
    let slots = host.gpu_details.iter().filter_map(|gpu| gpu.status.as_ref());
    for process in slots.flat_map(|slot| slot.processes.iter().flatten()) {
        let Some(start) = process.start_ticks else { continue };
        let [name, user] = [&process.name, &process.user].map(|text| format::or_unknown(text.as_ref()));
        let choice = (format!("{}@{start}", process.pid), format!("{name} of {user} (PID {})", process.pid));
        if !all.contains(&choice) {
            all.push(choice);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_is_split_and_an_empty_field_is_left_out() {
        let some = |text: &str| Some(text.to_owned());
        assert_eq!(parameters(PROCESS, "41@900"), [("pid", some("41")), ("start_ticks", some("900"))]);
        assert_eq!(parameters("reason", " ask ada@lab "), [("reason", some("ask ada@lab"))]);
        assert_eq!(parameters(PROCESS, ""), [(PROCESS, None)]);
    }
}
