//! The shift handover, and the monthly account.

use gpuward_protocol::api::Role;
use serde_json::json;

use super::first_page;
use crate::schedulers::{ALICES_DRAIN, Slurm, bound};
use crate::usage::{counted, fail_and_repair, keep_reporting, pass};

#[tokio::test]
async fn every_hold_has_an_owner_and_a_gap_is_not_uptime() {
    let slurm = Slurm::with_nodes(&["gpu-1"]);
    slurm.set("gpu-1", ALICES_DRAIN);
    let site = slurm.site(&[]).await;
    let mut host = site.host("node-1").await;
    fail_and_repair(&site, &mut host, 3).await;
    fail_and_repair(&site, &mut host, 3).await;
    site.post("/api/v1/hosts/node-1/repairs", json!({"repair": "drain", "reason": "A loud fan"})).await.ok();
    let (mut drained, mut silent) = (bound(&site, "gpu-1").await.host, site.host("node-2").await);
    site.advance(5 * 3600);
    pass(&site, 4, &mut [&mut host, &mut drained, &mut silent]).await;
    counted(&site).await;
    keep_reporting(vec![host, drained, silent]);

    let browser = first_page(&site, Role::Viewer).await;
    browser.go_to("/usage").await;
    browser.click("tab", "[data-tab='handover']").await;
    browser.shows("handover", " tr", &["node-1", "Whole host", "token:", "5 h", "A loud fan"]).await;
    browser.shows("handover", " tr", &["gpu-1", "Slurm", "alice", "days", "new fan on Tuesday"]).await;
    browser.shows("reliability", " div", &["Relapses", "1"]).await;

    browser.click("tab", "[data-tab='reliability']").await;
    browser.shows("losses", " tr", &["Xid 79", "Hardware", "0.1"]).await;
    browser.shows("losses", " tr", &["Holds with no incident", "10."]).await;
    browser.shows("losses", " tr", &["No data, which is not counted as uptime"]).await;
    browser.shows("faults", " tbody tr", &["Xid 79", "3 min", "#2"]).await;
    let (name, csv) = browser.download("export", "[data-table='accounts']").await;
    assert!(
        name.starts_with("usage-accounts-")
            && String::from_utf8(csv).unwrap().contains(",fault,xid,79,hardware,")
    );
    browser.close().await;
}
