//! Labels, the tables of hosts and GPUs, versions, the search, and the commands that read them.

mod commands;
mod labels;
mod pages;
mod repair_command;
mod search;
mod tables;
mod versions;

use gpuward_protocol::Metric;
use gpuward_protocol::agent::{Container, DriverFiles, Frame, Process, SlotSample, Survey};
use gpuward_protocol::api::ProblemCode::{Invalid, NotFound};
use gpuward_protocol::api::{ListedGpu, ListedHost};
use serde_json::{Value, json};

use crate::support::{Answer, ScriptedHost, Site, slot, xid_line};

pub const OLD: &str = "535.183.01";
pub const NEW: &str = "580.65.06";

/// Loads and installs this driver.
pub fn install(host: &mut ScriptedHost, driver: &str) {
    let version = Some(driver.to_owned());
    host.inventory.versions.driver = version.clone();
    let survey =
        host.status.survey.get_or_insert(Survey { containers: Some(Vec::new()), ..Survey::default() });
    survey.driver = DriverFiles {
        loaded_version: version.clone(),
        installed_version: version.clone(),
        library_version: version,
        ..DriverFiles::default()
    };
}

pub fn survey(host: &mut ScriptedHost) -> &mut Survey {
    host.status.survey.as_mut().unwrap()
}

pub fn process(name: &str, user: &str) -> Process {
    Process { pid: 7, name: Some(name.into()), user: Some(user.into()), ..Process::default() }
}

pub fn run_on(host: &mut ScriptedHost, gpu: usize, process: Process) {
    let slot = &mut host.status.slots[gpu];
    (slot.in_use, slot.processes) = (true, Some(vec![process]));
}

pub fn container(id: &str, cuda: Option<&str>, requires: Option<&str>) -> Container {
    let mut process = process("trainer", "ada");
    process.workload.container = Some(id.into());
    let (cuda_version, requires) = (cuda.map(Into::into), requires.map(Into::into));
    Container { id: id.into(), process, cuda_version, requires, ..Container::default() }
}

/// Gives each GPU's utilisation, temperature and GiB in use. It draws five watts for each percent.
pub fn read(host: &mut ScriptedHost, gpus: [[i64; 3]; 2]) {
    let sample = |(index, [utilization, temperature, used]): (u8, [i64; 3])| {
        let values = [
            (Metric::Utilization, utilization),
            (Metric::Temperature, temperature),
            (Metric::Power, utilization * 5000),
            (Metric::MemoryUsed, used * 1024),
        ];
        SlotSample::new(slot(index), values.into_iter().collect())
    };
    host.frames.push(Frame { at: host.stamp(host.now()), gpus: (0..).zip(gpus).map(sample).collect() });
}

/// Keeps the hosts from falling silent for as long as `work` takes.
pub async fn while_reporting(hosts: &mut [ScriptedHost], work: impl Future<Output = ()>) {
    let mut work = std::pin::pin!(work);
    loop {
        for host in &mut *hosts {
            host.report().await.ok();
        }
        if tokio::time::timeout(std::time::Duration::from_secs(2), &mut work).await.is_ok() {
            return;
        }
    }
}

/// Hosts `a` to `d`, with 80 GiB cards. `c` has another model, and `d` has no readings and no driver's version.
async fn fleet(site: &Site) -> [ScriptedHost; 4] {
    let mut hosts = ["a", "b", "c", "d"].map(|name| ScriptedHost::new(site, name));
    let [a, b, c, _] = &mut hosts;
    for (host, rack, driver) in
        [(&mut *a, "r1", "550.127.05"), (b, "r1", "550.54.15"), (c, "r2", "550.54.15")]
    {
        host.inventory.labels.insert("rack".into(), rack.into());
        install(host, driver);
    }
    c.inventory.cards.iter_mut().for_each(|card| card.model = Some("NVIDIA A100".into()));
    run_on(a, 0, process("trainer", "ada"));
    let mut pod = process("server", "root");
    pod.workload.pod = Some("vision/serve-0".into());
    run_on(b, 1, pod);
    read(a, [[90, 80, 70], [0, 30, 0]]);
    read(b, [[0, 30, 0], [100, 65, 61]]);
    read(c, [[0, 30, 60], [9, 41, 75]]);
    for host in &mut hosts {
        for card in &mut host.inventory.cards {
            card.memory_mib = Some(80 * 1024);
            card.serial = Some(format!("165{}{}42", host.inventory.name, card.index));
        }
        host.enrol().await.ok();
        host.report().await.ok();
    }
    hosts
}

/// Such as `a b`, from pages of one.
async fn hosts(site: &Site, query: &str) -> String {
    let hosts = site.list::<ListedHost>(&format!("/api/v1/hosts?limit=1&{query}")).await;
    hosts.into_iter().map(|row| row.host.name).collect::<Vec<_>>().join(" ")
}

/// Such as `a0 b1`, from pages of one.
async fn gpus(site: &Site, query: &str) -> String {
    let gpus = site.list::<ListedGpu>(&format!("/api/v1/gpus?limit=1&{query}")).await;
    gpus.iter().map(|row| format!("{}{}", row.gpu.host, row.gpu.index.unwrap())).collect::<Vec<_>>().join(" ")
}
