//! Starting one repair on many hosts.

use gpuward_protocol::api::{NewRepair, NewRollout, Rollout, RolloutPreview};
use gpuward_protocol::{RepairKind, Service};

use super::Hosts;
use super::acceptance::test_lengths;
use super::preview::Steps;
use crate::data::{Address, Operation};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::flow::show_if;
use crate::ui::form::{Field, SelectField, checkbox, options};

/// Those that mean the same on every host. The others need a process, or one host's settings.
const REPAIRS: [RepairKind; 10] = [
    RepairKind::TestGpus,
    RepairKind::Drain,
    RepairKind::ReturnToService,
    RepairKind::RefreshCdi,
    RepairKind::RestoreDeviceFiles,
    RepairKind::RestartService,
    RepairKind::ReloadUvm,
    RepairKind::ResetGpu,
    RepairKind::ReloadDriver,
    RepairKind::Reboot,
];

pub fn form(hosts: Hosts, _is_open: RwSignal<bool>) -> AnyView {
    let [kind, service, reason, seconds, wave_size] =
        [REPAIRS[0].as_str(), Service::ALL[0].as_str(), "", "60", "1"]
            .map(|text| RwSignal::new(text.to_owned()));
    let [canary, skip_blocked, keep_pods] = [true, false, false].map(RwSignal::new);
    let repair = move || kind.read().parse().unwrap_or(REPAIRS[0]);

    let services = move || {
        let services = options(Service::ALL.iter().map(|service| (service.as_str(), service.words())));
        view! { <SelectField label="Service" options=services value=service /> }
    };
    let lengths =
        move || view! { <SelectField label="Test each host for" options=test_lengths() value=seconds /> };
    let fields = move || {
        let repairs = options(REPAIRS.map(|repair| (repair.as_str(), repair.label())));
        view! {
            {hosts.fields()}
            <SelectField label="Repair" options=repairs value=kind testid="task-repair" />
            {show_if(move || repair() == RepairKind::RestartService, services)}
            {show_if(move || repair().is_tested_deeply(), lengths)}
            <Field label="Reason, for the holds" value=reason example="Driver 580" testid="task-reason" />
            <Field label="Hosts in each wave" value=wave_size kind="number" testid="wave-size" />
            {checkbox("Go one host at a time until one has passed", canary)}
            {checkbox("Pass over a host where it cannot start, instead of stopping", skip_blocked)}
            {checkbox("Wait for Kubernetes pods to end, instead of evicting them", keep_pods)}
        }
    };
    let plan = move || {
        let repair = untrack(repair);
        let wave_size = wave_size.get_untracked().parse().ok().filter(|&size| size > 0);
        Ok(NewRollout {
            hosts: hosts.selector()?,
            incidents: Vec::new(),
            request: NewRepair {
                repair: Some(repair),
                reason: Some(reason.get_untracked()),
                service: service
                    .get_untracked()
                    .parse()
                    .ok()
                    .filter(|_| repair == RepairKind::RestartService),
                test_seconds: seconds.get_untracked().parse().ok().filter(|_| repair.is_tested_deeply()),
                keep_pods: keep_pods.get_untracked(),
                ..NewRepair::default()
            },
            wave_size: Some(wave_size.ok_or("A wave has a whole number of hosts, 1 or more.")?),
            canary: canary.get_untracked(),
            skip_blocked: skip_blocked.get_untracked(),
        })
    };
    let address = Address::current();
    let start = move |plan: NewRollout, operation: Operation| {
        let follow = move |rollout: Rollout| address.go(&format!("/rollouts/{}", rollout.id));
        operation.run_then(|client| client.post("/rollouts".to_owned(), plan), follow);
    };
    Steps { has_waves: true, fields: Box::new(fields), plan: Box::new(plan), effect, start: Box::new(start) }
        .view()
}

fn effect(plan: &NewRollout, preview: &RolloutPreview) -> String {
    format!(
        "“{}” runs on {}, in {}. It stops at the first host that fails.",
        plan.request.repair.map_or("", RepairKind::label),
        format::count(preview.hosts, "host"),
        format::count(preview.waves, "wave"),
    )
}
