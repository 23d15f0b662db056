//! Policies, holding, limits, the stop, the breaker and maintenance windows.

mod halts;
mod limits;
mod policies;
mod windows;

use gpuward_protocol::api::{Automation, Decision, Incident, IncidentDetail, Repair};
use serde_json::{Value, json};

use crate::support::{Answer, Api, ScriptedHost, Site, eventually, xid_line};

async fn put(api: &Api, setting: &str, value: Value) -> Answer {
    api.put(&format!("/api/v1/automation/{setting}"), value).await
}

/// Repairs everything unasked, within limits that are out of the way except for `limits`.
async fn automate(api: &Api, limits: Value) {
    let mut all = json!({"fleet_at_once": exactly(99), "fleet_per_hour": exactly(99), "held": exactly(99),
                         "breaker_hosts": exactly(99)});
    all.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
    put(api, "limits", all).await.ok();
    put(api, "policies", json!([{"name": "all", "mode": "automatic", "up_to": "reboot"}])).await.ok();
}

fn exactly(hosts: u32) -> Value {
    json!({"percent": 0, "at_least": hosts, "at_most": hosts})
}

async fn overview(api: &Api) -> Automation {
    api.get("/api/v1/automation").await.json()
}

async fn repairs(api: &Api) -> Vec<Repair> {
    api.list("/api/v1/repairs").await
}

/// Its first GPU gives this Xid. Gives the host's newest incident.
async fn strike(site: &Site, host: &mut ScriptedHost, code: u32) -> Incident {
    host.log(xid_line(0, code, "something went wrong"));
    host.report().await.ok();
    newest_incident(site, host).await
}

async fn newest_incident(site: &Site, host: &ScriptedHost) -> Incident {
    site.list(&format!("/api/v1/incidents?host={}", host.inventory.name)).await.remove(0)
}

async fn decision_where(
    api: &Api,
    incident: &Incident,
    what: &str,
    test: impl Fn(&Decision) -> bool,
) -> Decision {
    let path = format!("/api/v1/incidents/{}", incident.id);
    let check = async || Some(api.get(&path).await.json::<IncidentDetail>().decision).filter(&test);
    eventually(&format!("the decision on {} is {what:?}", incident.host), check).await
}

/// Waits for a decision whose reason has these words.
async fn decided(api: &Api, incident: &Incident, words: &str) -> Decision {
    decision_where(api, incident, words, |decision| decision.reason.contains(words)).await
}

async fn cancel(api: &Api, repair: &Repair) {
    api.post(&format!("/api/v1/repairs/{}/cancel", repair.id), ()).await.ok();
}

async fn fleet(site: &Site, size: usize, hosts_per_rack: usize) -> Vec<ScriptedHost> {
    let mut hosts = Vec::new();
    for number in 0..size {
        let mut host = ScriptedHost::new(site, &format!("node-{number}"));
        host.inventory.labels.insert("rack".to_owned(), format!("r{}", number / hosts_per_rack));
        host.enrol().await.ok();
        host.report().await.ok();
        hosts.push(host);
    }
    hosts
}
