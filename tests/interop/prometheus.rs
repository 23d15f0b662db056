//! A real Prometheus, with the configuration and the rules that we ship, and `promtool`.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpuward_standin::{Host, Process, Scenario};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Answer, Api, JOIN_TOKEN, Program, Site, command, eventually};

const CONFIGURATION: &str = include_str!("../../deploy/prometheus/prometheus.yml");
const RULES: &str = include_str!("../../deploy/prometheus/alerts.yml");
const ODD_NAME: &str = r#"rack 1/node "7" \ 100%?#é"#;

const DEFAULTS: &str = "DEV_SM_CLOCK DEV_MEM_CLOCK DEV_MEMORY_TEMP DEV_GPU_TEMP DEV_POWER_USAGE
    DEV_TOTAL_ENERGY_CONSUMPTION DEV_PCIE_REPLAY_COUNTER DEV_GPU_UTIL DEV_MEM_COPY_UTIL DEV_ENC_UTIL DEV_DEC_UTIL
    DEV_XID_ERRORS DEV_FB_FREE DEV_FB_USED DEV_FB_RESERVED DEV_NVLINK_BANDWIDTH_TOTAL DEV_VGPU_LICENSE_STATUS
    DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_FAILURE PROF_GR_ENGINE_ACTIVE
    PROF_PIPE_TENSOR_ACTIVE PROF_DRAM_ACTIVE PROF_PCIE_TX_BYTES PROF_PCIE_RX_BYTES";

/// What the lint says of dcgm-exporter's own names.
const INHERITED_REMARKS: [&str; 3] = [
    "label names should be written in 'snake_case' not 'camelCase'",
    r#"counter metrics should have "_total" suffix"#,
    "metric name should not include type 'counter'",
];

struct Prometheus {
    api: Api,
    _program: Program,
}

impl Prometheus {
    async fn start(folder: &Path, site: &Site, agent: &str) -> Self {
        let certificate: String =
            sqlx::query_scalar("SELECT encode(certificate, 'base64') FROM own_certificate")
                .fetch_one(site.server.pool())
                .await
                .unwrap();
        let token: Value = site
            .post("/api/v1/tokens", json!({"name": "prometheus", "kind": "api", "role": "viewer"}))
            .await
            .json();
        let configuration = CONFIGURATION
            .replace("gpuward.example.com:8480", &format!("localhost:{}", site.server.address().port()))
            .replace("scrape_interval: 30s", "scrape_interval: 2s\n  evaluation_interval: 2s")
            + &format!("  - job_name: agent\n    static_configs: [{{targets: ['{agent}']}}]\n");
        for (name, text) in [
            ("prometheus.yml", configuration.as_str()),
            ("alerts.yml", RULES),
            ("gpuward.token", token["secret"].as_str().unwrap()),
            (
                "gpuward.pem",
                &format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"),
            ),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        let check =
            Command::new("promtool").args(["check", "config", "prometheus.yml"]).current_dir(folder).output();
        let check = check.expect("promtool is missing: run these tests with ./x interop");
        assert!(check.status.success(), "{check:?}");

        let flags =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
        let mut program = Program::spawn(Command::new("prometheus").args(flags).current_dir(folder));
        let listening = program.says("\"Listening on\"").await;
        program.says("Server is ready").await;
        Self {
            api: Api::anonymous(&format!("http://{}", listening.split_once("address=").unwrap().1)),
            _program: program,
        }
    }

    /// Waits until a query gives this many series, and gives each one's labels and value.
    async fn series(&self, query: &str, count: usize) -> Vec<(Value, f64)> {
        eventually(&format!("{query} has {count} series"), async || {
            let request = self.api.request(Method::GET, "/api/v1/query").query(&[("query", query)]);
            let answer: Value = Answer::to(request).await.json();
            let found = answer["data"]["result"].as_array().unwrap();
            let read =
                |one: &Value| (one["metric"].clone(), one["value"][1].as_str().unwrap().parse().unwrap());
            (found.len() == count).then(|| found.iter().map(read).collect())
        })
        .await
    }
}

/// Fails on a page that does not parse, and on any remark but those about dcgm-exporter's names.
async fn lint(folder: &Path, api: &Api, path: &str) {
    let page = api.get(path).await;
    page.ok();
    fs::write(folder.join("page"), &page.body).unwrap();
    let input = fs::File::open(folder.join("page")).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(input).output().unwrap();
    let remarks = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    for remark in remarks.lines().filter(|line| !line.is_empty()) {
        let (name, words) = remark.split_once(' ').unwrap();
        assert!(name.starts_with("DCGM_FI_") && INHERITED_REMARKS.contains(&words), "{path}: {remark}");
    }
    // It exits with 3 where it has only remarks.
    assert_eq!(output.status.code(), Some(if page.body.contains("DCGM_FI_") { 3 } else { 0 }), "{path}");
}

#[tokio::test]
async fn prometheus_discovers_and_scrapes_the_server_and_an_agent() {
    let (site, folder) = (Site::start_with(&["--tls"]).await, TempDir::new().unwrap());
    let reach =
        ["--server", site.server.url(), "--pin", site.server.pin().unwrap(), "--join-token", JOIN_TOKEN];
    let mut scenario = Scenario::healthy(1);
    scenario.gpus[0].processes.push(Process::new(4242, "trainer", 20_000));
    scenario.gpus[0].vgpu_licensed = Some(true);
    let host = Host::install(&folder.path().join("host"), scenario).unwrap();
    let mut agent = command("gpuward-agent");
    agent.envs(host.environment()).arg("run").args(reach).arg("--state-dir").arg(folder.path().join("agent"));
    let mut agent = Program::spawn(agent.args([
        "--name",
        ODD_NAME,
        "--label",
        "rack=r12",
        "--metrics-listen=127.0.0.1:0",
    ]));
    let exporter = agent.says("serving metrics on http://").await.replace("/metrics", "");
    let mut simulator = command("gpuward");
    simulator.arg("simulate").args(reach).args(["--hosts", "2", "--gpus", "2", "--state-dir"]);
    let _simulator = Program::spawn(simulator.arg(folder.path().join("simulator")));
    // No host has this label, so nothing is ever sent.
    let channel = json!({"name": "unused", "kind": "webhook", "url": format!("http://{exporter}/"), "labels": {"rack": "none"}});
    site.post("/api/v1/channels", channel).await.ok();
    let has_all = async || (site.get("/metrics/targets").await.json::<Vec<Value>>().len() == 3).then_some(());
    eventually("every host has enrolled", has_all).await;
    eventually("the agent's labels are known", async || {
        site.get("/metrics/targets").await.body.contains("r12").then_some(())
    })
    .await;

    let prometheus = Prometheus::start(folder.path(), &site, &exporter).await;
    prometheus.series("up == 1", 5).await;
    for name in DEFAULTS.split_whitespace() {
        // Once from the agent, and once through the server.
        prometheus.series(&format!("DCGM_FI_{name}{{simulated=''}}"), 2).await;
    }
    let [(labels, watts)] = &prometheus.series("DCGM_FI_DEV_POWER_USAGE{label_rack='r12'}", 1).await[..]
    else {
        unreachable!()
    };
    let expected = json!({
        "__name__": "DCGM_FI_DEV_POWER_USAGE", "job": "dcgm-exporter", "instance": ODD_NAME, "label_rack": "r12",
        "Hostname": ODD_NAME, "hostname": ODD_NAME, "gpu": "0", "UUID": host.scenario().gpus[0].uuid,
        "pci_bus_id": "00000000:1A:00.0", "device": "nvidia0", "modelName": "NVIDIA H100 80GB HBM3",
        "DCGM_FI_DRIVER_VERSION": "580.65.06",
    });
    assert_eq!((labels, *watts), (&expected, 71.5));
    prometheus
        .series(
            "DCGM_FI_DEV_FB_USED{job='agent'} == on (UUID) DCGM_FI_DEV_FB_USED{job='dcgm-exporter'} == 20000",
            1,
        )
        .await;
    // The shape of the queries in dcgm-exporter's own dashboard.
    prometheus
        .series("DCGM_FI_DEV_GPU_TEMP{instance=~'sim-00001|sim-00002', gpu=~'0|1', simulated='true'}", 4)
        .await;
    prometheus.series("sum(gpuward_gpus{simulated='true'}) == 4", 1).await;
    let words = RULES.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    for name in words.filter(|word| word.starts_with("gpuward_") || word.starts_with("DCGM_FI_")) {
        prometheus.series(&format!("count({name})"), 1).await;
    }

    lint(folder.path(), &site, "/metrics").await;
    lint(folder.path(), &site, "/metrics/hosts/sim-00001").await;
    lint(folder.path(), &Api::anonymous(&format!("http://{exporter}")), "/metrics").await;

    assert!(agent.interrupt().await.success());
    prometheus.series("{__name__=~'DCGM_FI_.+', simulated=''}", 0).await;
    let alerts = prometheus.series("ALERTS{alertname='GpuHostIsSilent'}", 1).await;
    assert_eq!(alerts[0].0["Hostname"], ODD_NAME);
}
