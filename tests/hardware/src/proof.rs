//! The test that proves a repair, from the request to the release of its hold.

use anyhow::{Context, Result, ensure};
use gpuward_protocol::RepairKind;
use gpuward_protocol::api::{GpuTest, NewRepair, Repair, RepairState, TestVerdict};

use crate::api::{Api, HOST, eventually};
use crate::smi::Smi;

/// `test-gpus` changes nothing on the host, so an agent with repairs off takes it.
pub async fn deep_test_passes(api: &Api, gpu: &Smi) -> Result<String> {
    let request = NewRepair {
        repair: Some(RepairKind::TestGpus),
        pci: Some(gpu.text("pci.bus_id").await?.parse()?),
        test_seconds: Some(10),
        ..NewRepair::default()
    };
    let started: Repair = api.post(&format!("hosts/{HOST}/repairs"), &request).await?;
    let ended = eventually(async || {
        let repair: Repair = api.get(&format!("repairs/{}", started.id)).await?;
        ensure!(repair.state != RepairState::Running, "it is still running: {:?}", repair.steps);
        Ok(repair)
    })
    .await?;
    ensure!(ended.state == RepairState::Succeeded, "{}: {:?}", ended.state, ended.conclusion);
    let holds = api.host().await?.holds;
    ensure!(holds.is_empty(), "the host is still held: {holds:?}");

    let tests: Vec<GpuTest> = api.list(&format!("gpus/{}/tests", gpu.uuid)).await?;
    let test = tests.first().context("the card's history has no test")?;
    ensure!(test.verdict == TestVerdict::Passed, "{}: {:?}", test.verdict, test.judgements);
    Ok(test.result.detail.clone())
}
