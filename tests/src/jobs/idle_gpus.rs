//! Who holds idle GPUs, and where are 20 GB free?

use std::time::Duration;

use gpuward_protocol::Metric;
use gpuward_protocol::agent::{Frame, SlotSample};
use gpuward_protocol::api::{Repair, Role};

use super::first_page;
use crate::support::{Site, eventually, slot};
use crate::usage::{go_quiet, in_slurm, process, run_on};

#[tokio::test]
async fn the_owner_is_known_and_nothing_is_killed_unasked() {
    let site = Site::start().await;
    let browser = first_page(&site, Role::Operator).await;
    let mut host = site.host("node-1").await;
    host.inventory.cards.iter_mut().for_each(|card| card.memory_mib = Some(81_920));
    run_on(&mut host, 0, &[in_slurm("77", process(4242, "<b>ada</b>"))]);
    run_on(&mut host, 1, &[process(5, "bob")]);
    go_quiet(&mut host, 0, 3 * 3600);
    tokio::spawn(async move {
        let used = |gpu, mib| SlotSample {
            instances: Vec::new(),
            pci: slot(gpu),
            values: [(Metric::MemoryUsed, mib)].into_iter().collect(),
        };
        loop {
            host.frames
                .push(Frame { at: host.stamp(host.now()), gpus: vec![used(0, 70_000), used(1, 30_000)] });
            host.report().await;
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    });

    browser.go_to("/usage").await;
    browser
        .shows("idle-holders", " tbody tr", &["<b>ada</b>", "Slurm job 77", "node-1", "3 h ago", "3.0"])
        .await;
    browser.counts("idle-holders", " tbody tr", 1).await;
    let (_, csv) = browser.download("export", "").await;
    assert!(String::from_utf8(csv).unwrap().contains(",<b>ada</b>,slurm,77,node-1,"));

    browser.click("find-room", "").await;
    let listed =
        "return [...document.querySelectorAll(`main tbody a[href^='/gpus/']`)].map(a => a.pathname).join()";
    eventually("only the GPU with room is listed", async || {
        (browser.run(listed).await == "/gpus/GPU-node-1-1").then_some(())
    })
    .await;

    browser.go_to("/usage").await;
    browser.click("stop-process", "").await;
    browser.shows("repair-preview", "", &["<b>ada</b>", "PID 4242"]).await;
    assert_eq!(site.list::<Repair>("/api/v1/repairs").await, []);
    browser.close().await;
}
