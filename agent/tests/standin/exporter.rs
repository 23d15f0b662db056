//! `gpuward-agent run --metrics-listen`, while its server is away.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use gpuward_standin::{MigInstance, Process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr};

use crate::machine::{Machine, patiently, wait_for};

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: agent\r\n\r\n";

struct Exporter {
    address: String,
    log: Lines<BufReader<ChildStderr>>,
    _agent: Child,
    /// It takes connections and never answers.
    _server: TcpListener,
}

impl Exporter {
    fn spawn(machine: &Machine, address: &str, options: &[&str]) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut command = machine.agent();
        command.args([
            "run",
            "--name",
            "node-1",
            "--join-token",
            &"j".repeat(32),
            "--metrics-listen",
            address,
        ]);
        command.args(["--server", &format!("http://{}", server.local_addr().unwrap())]).args(options);
        let mut agent =
            command.arg("--state-dir").arg(machine.path("state")).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(agent.stderr.take().unwrap()).lines();
        Self { address: address.to_owned(), log, _agent: agent, _server: server }
    }

    /// Gives the rest of the line.
    async fn says(&mut self, words: &str) -> String {
        loop {
            let line = patiently(words, self.log.next_line()).await.unwrap().expect("the agent has ended");
            if let Some((_, rest)) = line.split_once(words) {
                return rest.to_owned();
            }
        }
    }

    async fn listens(&mut self) {
        self.address = self.says("serving metrics on http://").await.replace("/metrics", "");
    }

    /// A connection that is cut gives what came before.
    async fn ask(&self, request: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).await.unwrap(), Vec::new());
        let _ = stream.write_all(request.as_bytes()).await;
        let _ = patiently("an answer", stream.read_to_end(&mut answer)).await;
        String::from_utf8(answer).unwrap()
    }

    async fn page_once(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let scrapes = async {
            loop {
                match self.ask(SCRAPE).await {
                    page if holds(&page) => return page,
                    _ => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        };
        patiently(what, scrapes).await
    }
}

fn values<'a>(page: &'a str, name: &str, label: &str) -> Vec<&'a str> {
    let series = page.lines().filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
    series.map(|line| line.rsplit_once(' ').unwrap().1).collect()
}

#[tokio::test]
async fn cards_and_mig_instances_are_served_and_a_lost_card_leaves_only_its_xid() {
    let mut machine = Machine::new(2, |host| {
        host.gpus.iter_mut().for_each(|gpu| gpu.profile.extend([(5, 61.0), (21, 2.0)]));
        let instance =
            |name: &str| MigInstance { uuid: name.into(), profile: "3g.40gb".into(), memory_mib: 40_448 };
        host.gpus[1].mig_instances = vec![instance("MIG-a"), instance("MIG-b")];
        host.gpus[1]
            .processes
            .push(Process { gpu_instance: Some(2), ..Process::new(4242, "python3", 9_000) });
    });
    let cgroup = "0::/system.slice/slurmstepd.scope/job_881/step_0\n";
    std::fs::write(machine.host.proc_root().join("4242/cgroup"), cgroup).unwrap();
    let mut exporter = Exporter::spawn(&machine, "127.0.0.1:0", &[]);
    exporter.listens().await;

    let tensor = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE";
    let page = exporter.page_once("profiling metrics", |page| values(page, tensor, "").len() == 3).await;
    assert!(page.contains("content-type: text/plain; version=0.0.4"), "{page}");
    assert_eq!(values(&page, tensor, ""), ["0.61", "0.61", "0.305"]);
    assert_eq!(values(&page, "DCGM_FI_PROF_PCIE_RX_BYTES", r#"gpu="0""#), ["2097152"]);
    assert_eq!(values(&page, "DCGM_FI_DEV_POWER_USAGE", r#"Hostname="node-1""#), ["71.5"; 3]);
    assert_eq!(values(&page, "DCGM_FI_DEV_FB_USED", r#"GPU_I_PROFILE="3g.40gb""#), ["0", "9000"]);
    assert_eq!(values(&page, "DCGM_FI_DEV_FB_TOTAL", r#"GPU_I_ID="2",hpc_job="881""#), ["40448"]);
    assert_eq!(values(&page, "DCGM_FI_DEV_GPU_UTIL", ""), ["0"]);

    wait_for("NVML's Xids to be heard", || (machine.host.xid_listeners() >= 2).then_some(())).await;
    machine.change(|host| host.gpus[0].xids.push(79));
    let xid = |page: &str| values(page, "DCGM_FI_DEV_XID_ERRORS", r#"err_code="79""#) == ["79"];
    exporter.page_once("the Xid", xid).await;
    machine.change(|host| host.gpus[0].lost = true);
    let page =
        exporter.page_once("the loss", |page| values(page, "gpuward_gpu_answering", "") == ["0", "1"]).await;
    assert!(xid(&page) && page.matches(r#"device="nvidia0""#).count() == 1, "{page}");

    let mut pause = machine.agent();
    pause.args(["pause", "--for", "1h", "--state-dir"]).arg(machine.path("state")).stdout(Stdio::null());
    assert!(pause.status().await.unwrap().success());
    let page = exporter.page_once("the pause", |page| page.contains(r#"state="paused""#)).await;
    assert!(!page.contains("DCGM_FI_"), "{page}");
}

#[tokio::test]
async fn it_waits_for_its_port_outlives_bad_clients_and_can_leave_profiling_alone() {
    let machine = Machine::new(1, |_| {});
    let earlier_exporter = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = earlier_exporter.local_addr().unwrap().to_string();
    let mut exporter = Exporter::spawn(&machine, &address, &["--no-profiling"]);
    exporter.says("is in use").await;
    drop(earlier_exporter);
    exporter.listens().await;

    let mut silent = TcpStream::connect(&exporter.address).await.unwrap();
    let endless = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(!exporter.ask(&endless).await.contains("200 OK"));
    for (request, status) in [
        ("\u{16}\u{3}\u{1}\r\n\r\n", "400"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("GET /state HTTP/1.1\r\n\r\n", "404"),
        ("GET /health HTTP/1.0\r\n\r\n", "200"),
    ] {
        assert_eq!(exporter.ask(request).await.split(' ').nth(1), Some(status), "{request:?}");
    }
    // This rate comes in the same round as the first profiling metrics would.
    let page = exporter.page_once("a rate", |page| page.contains("NVLINK_BANDWIDTH_TOTAL")).await;
    assert!(!page.contains("_ACTIVE") && machine.host.callers("gpm-sample").is_empty(), "{page}");
    assert_eq!(patiently("a silent client to be cut off", silent.read(&mut [0])).await.unwrap(), 0);
}
