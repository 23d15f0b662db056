//! Every scenario of the simulator, from its raw signals to its verified repair.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use gpuward_protocol::Class::{Application, Configuration, Driver, Hardware};
use gpuward_protocol::FindingKind::{
    CudaUnknownError, DeviceBusy, DriverHang, DriverLibraryMismatch, DriverTooOld, ForkAfterInit,
    LatencyStall, MpsUserWaiting, PcieDegraded, WrongResult, Xid,
};
use gpuward_protocol::RepairKind::{
    ConfigureMps, Drain, Reboot, ReloadDriver, ReloadUvm, ResetGpu, StopProcess,
};
use gpuward_protocol::api::{Fleet, Hold, Incident, Repair, RepairState, StepKind, StepState};
use gpuward_protocol::{Class, FindingKind, RepairKind, Severity};
use serde_json::{Value, json};

use crate::support::{Api, Installation, Receiver, eventually};

type Diagnosis = (FindingKind, Option<i64>, Class, Option<RepairKind>);

const SCENARIOS: [(&str, Diagnosis); 14] = [
    ("xid-79", (Xid, Some(79), Hardware, Some(Reboot))),
    ("xid-48", (Xid, Some(48), Hardware, Some(ResetGpu))),
    ("xid-31", (Xid, Some(31), Application, None)),
    ("cuda-999", (CudaUnknownError, Some(999), Driver, Some(ReloadUvm))),
    ("fork-after-init", (ForkAfterInit, Some(3), Application, None)),
    ("exclusive-holder", (DeviceBusy, Some(46), Configuration, Some(StopProcess))),
    ("mps-second-user", (MpsUserWaiting, None, Configuration, Some(ConfigureMps))),
    ("host-stalls", (LatencyStall, None, Configuration, None)),
    ("image-too-new", (DriverTooOld, None, Configuration, None)),
    ("driver-mismatch", (DriverLibraryMismatch, None, Driver, Some(ReloadDriver))),
    ("nvml-hang", (DriverHang, None, Driver, Some(Reboot))),
    ("pcie-narrow", (PcieDegraded, None, Hardware, Some(Drain))),
    ("wrong-result", (WrongResult, None, Hardware, Some(Drain))),
    ("lemon", (Xid, Some(79), Hardware, Some(Reboot))),
];
const HEALTHY_HOSTS: usize = 2;

async fn incident_on(api: &Api, host: usize) -> Incident {
    let path = format!("/api/v1/incidents?host=sim-{host:05}");
    eventually(&format!("host {host} has an incident"), async || api.list(&path).await.pop()).await
}

async fn repair(api: &Api, incident: &Incident, request: Value) -> Repair {
    let started: Repair =
        api.post(&format!("/api/v1/incidents/{}/repairs", incident.id), request).await.json();
    let ended = async || {
        Some(api.get(&format!("/api/v1/repairs/{}", started.id)).await.json::<Repair>())
            .filter(|repair| repair.ended_at.is_some())
    };
    eventually(&format!("the repair of {} ends", incident.host), ended).await
}

#[tokio::test]
async fn each_scenario_is_one_incident_which_its_repair_cures() {
    let installation = Installation::start(&[]).await;
    let api = &installation.api;
    let hosts = SCENARIOS.len() + HEALTHY_HOSTS;
    let receiver = Receiver::subscribe(api).await;
    let _fleet = installation.simulate(hosts, &SCENARIOS.map(|(name, _)| name));
    // A narrow link takes 20 s to show, in which the other faults have given all their later signs.
    for host in 1..=SCENARIOS.len() {
        incident_on(api, host).await;
    }
    let mut incidents = api.list::<Incident>("/api/v1/incidents").await;
    incidents.sort_by(|one, other| one.host.cmp(&other.host));
    let found =
        incidents.iter().map(|one| (one.host.clone(), (one.kind, one.code, one.class, one.recommended)));
    let expected =
        SCENARIOS.iter().zip(1..).map(|((_, diagnosis), host)| (format!("sim-{host:05}"), *diagnosis));
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    // So few are no storm: each has a notice of its own.
    let grave: BTreeSet<_> =
        incidents.iter().filter(|one| one.severity >= Severity::Warning).map(|one| one.id).collect();
    let told = || receiver.notices().iter().map(|(_, notice)| notice.data.id).collect::<BTreeSet<_>>();
    eventually("each is announced", async || (told() == grave).then_some(())).await;

    let (repairable, lasting): (Vec<_>, Vec<_>) = incidents.iter().partition(|one| one.recommended.is_some());
    for repair in join_all(repairable.iter().map(|incident| repair(api, incident, json!({})))).await {
        assert_eq!(repair.state, RepairState::Succeeded, "{repair:#?}");
    }
    let drained: Vec<_> = incidents.iter().filter(|one| one.recommended == Some(Drain)).collect();
    let held: BTreeSet<_> =
        api.list::<Hold>("/api/v1/holds").await.iter().map(|hold| hold.incident_id).collect();
    assert_eq!(held, drained.iter().map(|incident| Some(incident.id)).collect());

    let [.., lemon] = incidents.as_slice() else { unreachable!("there are 14") };
    let relapse = eventually("the lemon fails again", async || {
        api.open_incidents()
            .await
            .into_iter()
            .find(|incident| incident.host == lemon.host && incident.code == Some(79))
    })
    .await;
    assert_eq!((relapse.recommended, &relapse.slots), (Some(Reboot), &lemon.slots));
    let open: BTreeSet<_> = api.open_incidents().await.iter().map(|incident| incident.id).collect();
    assert_eq!(
        open,
        lasting.iter().chain(&drained).map(|incident| incident.id).chain([relapse.id]).collect()
    );
    assert_eq!(api.list::<Incident>("/api/v1/incidents").await.len(), SCENARIOS.len() + 1);

    // Two hosts are drained, and the lemon has lost a GPU.
    let gpus = api.get("/api/v1/fleet").await.json::<Fleet>().gpus;
    assert_eq!((gpus.total, gpus.degraded, gpus.out_of_service, gpus.unknown), (128, 0, 17, 0));
}

#[tokio::test]
async fn a_lemon_gets_two_reboots_and_is_then_held_for_its_vendor() {
    let installation = Installation::start(&[]).await;
    let api = &installation.api;
    let _fleet = installation.simulate(1, &["lemon"]);
    for advised in [Reboot, Reboot, Drain] {
        let incident = eventually("the lemon has its fault", async || api.open_incidents().await.pop()).await;
        let repair = repair(api, &incident, json!({})).await;
        assert_eq!((repair.repair, repair.state), (advised, RepairState::Succeeded));
    }
    let incident = api.only_incident().await;
    assert_eq!((incident.recommended, incident.advice.contains("vendor")), (Some(Drain), true));
    let [hold] = api.list::<Hold>("/api/v1/holds").await.try_into().unwrap();
    assert_eq!((hold.pci, hold.incident_id), (None, Some(incident.id)));
}

#[tokio::test]
async fn a_wrong_repair_fails_its_verification() {
    let cases = [
        ("cuda-999", json!({"repair": "reset-gpu"})),
        ("xid-48", json!({"repair": "restore-device-files"})),
        ("xid-79", json!({"repair": "reload-uvm"})),
        ("host-stalls", json!({"repair": "restore-device-files"})),
        ("wrong-result", json!({"repair": "reset-gpu"})),
        ("pcie-narrow", json!({"repair": "reboot", "interrupt_jobs": true})),
    ];
    let installation = Installation::start(&[]).await;
    let api = &installation.api;
    let _fleet = installation.simulate(cases.len(), &cases.each_ref().map(|(name, _)| name));
    join_all(cases.iter().zip(1..).map(async |((name, request), host)| {
        let incident = incident_on(api, host).await;
        let wrong = repair(api, &incident, request.clone()).await;
        let failed = wrong.steps.iter().find(|step| step.state == StepState::Failed).map(|step| step.kind);
        assert_eq!(failed, Some(StepKind::Verify), "{name}: {wrong:#?}");
        assert!(api.open_incidents().await.iter().any(|open| open.id == incident.id), "{name}");
    }))
    .await;
}

#[tokio::test]
async fn neither_a_wrong_repair_nor_a_restart_cures_a_fault() {
    let installation = Installation::start(&[]).await;
    let api = &installation.api;
    let mut fleet = installation.simulate(1, &["xid-48"]);
    let incident = incident_on(api, 1).await;
    assert!(fleet.interrupt().await.success());
    let _fleet = installation.simulate(1, &["xid-48"]);
    eventually("the host is back", async || {
        (api.get("/api/v1/fleet").await.json::<Fleet>().hosts.reporting == 1).then_some(())
    })
    .await;

    let wrong = repair(api, &incident, json!({"repair": "reload-uvm"})).await;
    let failed = wrong.steps.iter().find(|step| step.state == StepState::Failed).map(|step| step.kind);
    assert_eq!((wrong.state, failed), (RepairState::Failed, Some(StepKind::Verify)), "{:#?}", wrong.steps);
    assert_eq!(api.only_incident().await.id, incident.id);

    assert_eq!(repair(api, &incident, json!({})).await.state, RepairState::Succeeded);
    assert_eq!((api.open_incidents().await, api.list::<Hold>("/api/v1/holds").await), (vec![], vec![]));
}
