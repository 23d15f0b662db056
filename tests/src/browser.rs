//! The dashboard in Chromium, against the real programs.

use gpuward_protocol::api::{Fleet, Host, NoticeKind, Role};
use gpuward_protocol::{FindingKind, RepairKind};
use gpuward_standin::Scenario;
use tempfile::TempDir;

use crate::sign_in::{PASSWORD, add_user};
use crate::support::{ADMIN_TOKEN, Api, Browser, Installation, Program, Receiver, command, eventually};

#[tokio::test]
async fn the_first_administrator_sets_up_signs_in_again_and_has_an_error_explained() {
    let mut installation = Installation::start(&[]).await;
    let browser = Browser::open().await;
    browser.visit(&installation.server.says("Set up the first administrator: ").await).await;
    for (field, text) in [("setup-name", "first"), ("setup-password", PASSWORD), ("setup-repeat", PASSWORD)] {
        browser.fill(field, text).await;
    }
    browser.click("setup-submit", "").await;
    browser.click("make-join-token", "").await;
    browser.reads("secret", "/install.sh").await;
    browser.click("sign-out", "").await;
    browser.sign_in("first", PASSWORD).await;

    browser.click("section", "[href='/explain']").await;
    let error = "<b>RuntimeError</b>: Cannot re-initialize CUDA in forked subprocess.";
    browser.fill("explain-text", error).await;
    browser.click("explain-submit", "").await;
    browser.find("finding", "[data-kind='fork-after-init']").await;
    browser.reads("finding", error).await;
    browser.close().await;
}

#[tokio::test]
async fn a_fault_arrives_live_and_one_click_repairs_it() {
    let installation = Installation::start(&[]).await;
    let api = &installation.api;
    add_user(api, "on-call", Role::Administrator).await;
    let receiver = Receiver::subscribe(api).await;
    let browser = Browser::open().await;
    browser.visit(&api.url).await;
    browser.sign_in("on-call", PASSWORD).await;
    browser.run("window.neverReloaded = true").await;

    let _fleet = installation.simulate(2, &["cuda-999"]);
    browser.find("incident-row", "[data-kind='cuda-unknown-error']").await;
    browser.reads("fleet-headline", "8 of 16").await;
    browser.click("incident-row", "[data-kind='cuda-unknown-error']").await;
    browser.reads("incident-state", "Open").await;
    browser.click("run-repair", ":enabled").await;
    browser.find("repair-step", "[data-kind='verify'][data-state='done']").await;
    browser.find("repair-state", "[data-state='succeeded']").await;
    browser.reads("incident-state", "Resolved").await;
    browser.page.back().await.unwrap();
    browser.reads("fleet-headline", "16 of 16").await;
    assert_eq!(browser.run("return window.neverReloaded").await, true);
    browser.close().await;

    let [(_, opened), (_, resolved)] = receiver.wait_for(2).await.try_into().unwrap();
    assert_eq!((opened.kind, resolved.kind), (NoticeKind::Opened, NoticeKind::Resolved));
    assert_eq!(
        (opened.data.kind, opened.data.recommended),
        (FindingKind::CudaUnknownError, Some(RepairKind::ReloadUvm))
    );
    assert_eq!((resolved.data.id, resolved.data.host.as_str()), (opened.data.id, "sim-00001"));
}

#[tokio::test]
async fn the_demo_opens_from_its_link_with_a_fleet_a_past_and_faults() {
    let folder = TempDir::new().unwrap();
    // The demo watches this machine's own GPUs, so it is shown a machine that has none.
    let machine =
        gpuward_standin::Host::install(&folder.path().join("machine"), Scenario::healthy(0)).unwrap();
    let mut demo = command("gpuward");
    demo.envs(machine.environment()).env("GPUWARD_ADMIN_TOKEN", ADMIN_TOKEN);
    let mut demo = Program::spawn(
        demo.args(["demo", "--listen", "127.0.0.1:0", "--hosts", "12", "--data-dir"]).arg(folder.path()),
    );
    let api = Api::anonymous(&demo.says("gpuward is listening on ").await).with_token(ADMIN_TOKEN);
    let browser = Browser::open().await;
    browser.visit(&demo.says("Sign in: ").await).await;
    browser.find("incident-row", "").await;
    eventually("all hosts report", async || {
        let hosts = api.get("/api/v1/fleet").await.json::<Fleet>().hosts;
        (hosts.simulated == 12 && hosts.reporting >= 12).then_some(())
    })
    .await;

    let incident = eventually("an Xid is open", async || {
        api.open_incidents().await.into_iter().find(|incident| incident.kind == FindingKind::Xid)
    })
    .await;
    let host: Host = api.get(&format!("/api/v1/hosts/{}", incident.host)).await.json();
    let gpu = host.gpus.iter().find(|gpu| incident.slots.contains(&gpu.pci)).unwrap();
    for (page, landmark, more) in [
        (format!("/hosts/{}", host.name), "gpu-card", ""),
        (format!("/gpus/{}", gpu.id), "chart", " path"),
        (format!("/gpus/{}", gpu.id), "event-row", ""),
        (format!("/incidents/{}", incident.id), "event-row", ""),
        ("/incidents".to_owned(), "incident-row", ""),
        ("/errors".to_owned(), "event-row", ""),
    ] {
        browser.visit(&format!("{}{page}", api.url)).await;
        browser.find(landmark, more).await;
        let text = browser.run("return document.querySelector('main').innerText.toLowerCase()").await;
        assert!(text.as_str().unwrap().contains("simulated"), "{page} does not say that it is simulated");
    }
    browser.close().await;
    assert!(demo.interrupt().await.success());
}
