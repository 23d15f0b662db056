//! What people make of incidents, and hosts that go dark together.

mod false_alarms;
mod heartbeat;
mod outages;
mod owed;
mod routing;
mod triage;

use std::collections::HashMap;

use gpuward_protocol::api::{Incident, IncidentDetail, Notice, NoticeKind};

pub use self::outages::{rack, until_dark};
use crate::support::{Api, Receiver, ScriptedHost, Site, eventually, xid_line};

fn path(incident: &Incident, part: &str) -> String {
    format!("/api/v1/incidents/{}/{part}", incident.id)
}

async fn detail(api: &Api, incident: &Incident) -> IncidentDetail {
    api.get(&format!("/api/v1/incidents/{}", incident.id)).await.json()
}

/// One of its GPUs gives this Xid. Gives the host's newest incident.
async fn strike(site: &Site, host: &mut ScriptedHost, gpu: u8, code: u32) -> Incident {
    host.log(xid_line(gpu, code, "something went wrong"));
    host.report().await.ok();
    site.list(&format!("/api/v1/incidents?host={}", host.inventory.name)).await.remove(0)
}

/// All the notices that have been queued, once each has arrived.
async fn arrived(site: &Site, receiver: &Receiver) -> Vec<Notice> {
    let is_empty = async || (site.count("deliveries WHERE state = 'pending'").await == 0).then_some(());
    eventually("the outbox is empty", is_empty).await;
    // A jump of the clock can end the lease of one that is on its way, which is then sent again under its id.
    // Only such a copy is left out: a notice that was queued twice has two ids.
    let mut seen = HashMap::new();
    let first_of_its_id = |(id, notice): (String, Notice)| match seen.insert(id, notice.clone()) {
        None => Some(notice),
        Some(first) => {
            assert_eq!(first, notice);
            None
        }
    };
    receiver.notices().into_iter().filter_map(first_of_its_id).collect()
}

/// Their kinds.
pub async fn heard(site: &Site, receiver: &Receiver) -> Vec<NoticeKind> {
    arrived(site, receiver).await.iter().map(|notice| notice.kind).collect()
}
