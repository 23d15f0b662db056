//! Two real Alertmanagers on loopback. They do not gossip, so each knows only what gpuward sends it.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use chrono::Utc;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{ChannelTest, CreatedChannel};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Api, Program, ScriptedHost, Site, eventually, xid_line};

struct Alertmanager {
    api: Api,
    program: Program,
    _folder: TempDir,
}

impl Alertmanager {
    async fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self::start_at(&address.to_string()).await
    }

    async fn start_at(address: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let config = folder.path().join("config.yml");
        fs::write(&config, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n").unwrap();
        let mut command = Command::new("alertmanager");
        command.arg("--config.file").arg(config).arg("--storage.path").arg(folder.path());
        let program =
            Program::spawn(command.args(["--cluster.listen-address=", "--web.listen-address", address]));
        let api = Api::anonymous(&format!("http://{address}"));
        let is_ready =
            async || api.request(Method::GET, "/-/ready").send().await.ok()?.error_for_status().ok();
        eventually("Alertmanager is ready", is_ready).await;
        Self { api, program, _folder: folder }
    }

    /// It keeps alerts only in memory.
    async fn restart(mut self) -> Self {
        self.program.kill();
        Self::start_at(self.api.url.trim_start_matches("http://")).await
    }

    async fn firing(&self, label: &str, value: &str) -> Vec<Value> {
        let alerts: Vec<Value> = self.api.get("/api/v2/alerts").await.json();
        alerts.into_iter().filter(|alert| alert["labels"][label] == value).collect()
    }

    /// Waits until the fault is one alert that satisfies `wanted`.
    async fn fault_where(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let only =
            async || <[Value; 1]>::try_from(self.firing("kind", "xid").await).ok().filter(|[it]| wanted(it));
        let [alert] = eventually(what, only).await;
        alert
    }
}

fn end_of(alert: &Value) -> Timestamp {
    serde_json::from_value(alert["endsAt"].clone()).unwrap()
}

async fn pass_a_minute(site: &Site, host: &mut ScriptedHost) {
    for _ in 0..2 {
        // A jump under a request would count as that request's server having died.
        let is_idle = async || {
            let ready_at = sqlx::query_scalar::<_, Timestamp>("SELECT ready_at FROM channels")
                .fetch_one(site.server.pool());
            (site.clock.now() >= ready_at.await.unwrap()).then_some(())
        };
        eventually("no request is under way", is_idle).await;
        site.advance(31);
        host.report().await.ok();
    }
}

#[tokio::test]
async fn an_incident_fires_stays_firing_escalates_and_resolves_on_every_instance() {
    let (first, second) = (Alertmanager::start().await, Alertmanager::start().await);
    let site = Site::start().await;
    // Alertmanager reads the real clock. So ours starts behind, and the test ends before it is ahead.
    site.advance(-130);
    let (url, peers, topics) = (&first.api.url, [&second.api.url], ["incidents", "holds"]);
    let channel = json!({"name": "am", "kind": "alertmanager", "url": url, "peers": peers, "topics": topics});
    let id = site.post("/api/v1/channels", channel).await.json::<CreatedChannel>().channel.id;
    let tested: ChannelTest = site.post(&format!("/api/v1/channels/{id}/test"), ()).await.json();
    assert!(tested.delivered, "{}", tested.answer);
    assert_eq!(second.firing("alertname", "GpuwardTest").await.len(), 1);

    let mut host = ScriptedHost::new(&site, "node-1");
    host.inventory.labels.insert("example.org/rack".into(), "r12".into());
    host.enrol().await.ok();
    host.log(xid_line(0, 92, "High single-bit ECC error rate"));
    host.report().await.ok();
    let fired = first.fault_where("it fires", |alert| alert["labels"]["severity"] == "warning").await;
    let incident = site.only_incident().await;
    assert_eq!(
        (&fired["labels"]["host"], &fired["labels"]["label_example_org_rack"]),
        (&json!("node-1"), &json!("r12"))
    );
    assert_eq!(fired["generatorURL"], format!("{}/incidents/{}", site.url, incident.id));
    assert!(fired["annotations"]["summary"].as_str().unwrap().contains(&incident.title));
    second.fault_where("it fires on the peer", |alert| alert["fingerprint"] == fired["fingerprint"]).await;

    // It stays the same alert though the host's labels change, and returns to an instance that has lost it.
    let second = second.restart().await;
    host.inventory.labels.insert("example.org/rack".into(), "r13".into());
    pass_a_minute(&site, &mut host).await;
    for instance in [&first, &second] {
        let later = instance.fault_where("it is sent again", |alert| end_of(alert) > end_of(&fired)).await;
        assert_eq!((&later["fingerprint"], &later["startsAt"]), (&fired["fingerprint"], &fired["startsAt"]));
    }

    host.log(xid_line(0, 48, "An uncorrectable double bit error (DBE) has been detected"));
    host.report().await.ok();
    let is_critical = |alert: &Value| alert["labels"]["severity"] == "critical";
    let graver = first.fault_where("the graver alert replaces it", is_critical).await;
    second.fault_where("it does on the peer", is_critical).await;

    let reason = json!({"reason": "The card was replaced"});
    site.post(&format!("/api/v1/incidents/{}/resolve", incident.id), reason).await.ok();
    let resolves = async |instance: &Alertmanager| {
        eventually("it resolves", async || instance.firing("kind", "xid").await.is_empty().then_some(()))
            .await;
        assert!(Utc::now() < end_of(&graver), "it only ran out");
    };
    resolves(&first).await;
    resolves(&second).await;

    // No notice ends the holds of a host that is retired.
    site.host("node-2").await;
    site.post("/api/v1/hosts/node-2/repairs", json!({"repair": "drain", "reason": "A new riser"})).await.ok();
    let is_held = async |is_so: bool| {
        let alerts = first.firing("host", "node-2").await;
        (alerts.iter().any(|alert| alert["labels"]["alertname"] == "GpuwardHostHeld") == is_so).then_some(())
    };
    eventually("its hold fires", async || is_held(true).await).await;
    site.delete("/api/v1/hosts/node-2").await.ok();

    // An instance that has missed the end is told again.
    let missed =
        json!([{"labels": graver["labels"], "startsAt": graver["startsAt"], "endsAt": graver["endsAt"]}]);
    second.api.post("/api/v2/alerts", missed).await.ok();
    pass_a_minute(&site, &mut host).await;
    resolves(&second).await;
    eventually("the retired host's hold ends", async || is_held(false).await).await;
}
