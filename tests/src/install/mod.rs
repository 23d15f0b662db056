//! The command that the API gives, run by a real shell and a real curl against a real server.

pub mod machine;

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;

use gpuward_protocol::api::GpuState::Free;
use gpuward_protocol::api::{HostDetail, IssuedToken};
use serde_json::json;
use tempfile::TempDir;

use self::machine::{Machine, agents_dir};
use crate::support::{Api, Installation, Site, eventually};

const PROGRAM: &str = "usr/local/bin/gpuward-agent";
const SETTINGS: &str = "etc/gpuward/agent.env";
const UNIT: &str = "etc/systemd/system/gpuward-agent.service";
const IDENTITY: &str = "var/lib/gpuward-agent/identity.json";

/// A join token's id, and its command for a host called `node-1`.
async fn issue(api: &Api, name: &str) -> (i64, String) {
    let token = json!({"name": name, "kind": "join", "labels": {"rack": "r12"}});
    let issued: IssuedToken = api.post("/api/v1/tokens", token).await.json();
    (issued.token.id, format!("{} --name node-1", issued.install_command.unwrap()))
}

async fn labels(api: &Api) -> BTreeMap<String, String> {
    api.get("/api/v1/hosts/node-1").await.json::<HostDetail>().host.labels
}

fn reloads(machine: &Machine) -> usize {
    let calls = machine.read("systemctl.calls");
    let reloads =
        |call: &&str| *call == "daemon-reload" || call.contains("able ") && !call.contains("--no-reload");
    calls.lines().filter(reloads).count()
}

#[tokio::test]
async fn the_command_installs_over_pinned_tls_and_the_agent_upgrades_and_uninstalls() {
    let agents = TempDir::new().unwrap();
    let served = agents_dir(agents.path());
    let installation = Installation::start(&["--tls", "--agents-dir", agents.path().to_str().unwrap()]).await;
    let (api, machine) = (&installation.api, Machine::new(installation.path("host")));
    let (token, line) = issue(api, "rack").await;

    let key_pin = line.split(' ').find(|word| word.starts_with("sha256//")).unwrap();
    let other_key = format!("sha256//{}=", "A".repeat(43));
    machine.fails(&line.replace(key_pin, &other_key), "does not match pinned public key").await;
    assert!(!machine.path("usr").exists());

    machine.stand_in("curl", r#"echo "$*" >>curl.calls; exec /usr/bin/curl "$@""#);
    // The repair that this test starts waits here, for as long as the file `busy` exists.
    machine.stand_in(
        "nvidia-ctk",
        r#"cd "$GPUWARD_HOST_ROOT"; touch began; while [ -e busy ]; do sleep 0.1; done"#,
    );
    let line = format!("{line} --allow-repairs=refresh-cdi --label 'room=a $b'");
    machine.succeeds(&line, "The server is accepting reports from node-1.").await;
    eventually("both GPUs report", async || (api.gpu_states("node-1").await == [Free, Free]).then_some(()))
        .await;
    assert_eq!(json!(labels(api).await), json!({"rack": "r12", "room": "a $b"}));
    assert_eq!([SETTINGS, PROGRAM, UNIT].map(|file| machine.mode(file)), [0o600, 0o755, 0o644]);
    assert!(machine.read("systemctl.calls").contains("enable --no-reload"));
    let calls = machine.read("curl.calls");
    assert!(calls.contains("/agent/v1/install/") && !calls.contains("gwj"), "{calls}");

    // A second run restarts nothing, and undoes nobody's edit.
    let pid = machine.read("pid");
    api.post("/api/v1/labels", json!({"hosts": {"names": ["node-1"]}, "set": {"rack": "r13"}})).await.ok();
    machine.succeeds(&line, "nothing has changed").await;
    assert_eq!((machine.read("pid"), labels(api).await["rack"].as_str()), (pid, "r13"));

    // Settings that do not work are taken back, and so is the unit that came with them.
    machine.write(UNIT, &format!("{}# An older unit.\n", machine.read(UNIT)));
    let (settings, wrong_pin) = (machine.read(SETTINGS), format!("sha256:{}", "0".repeat(64)));
    machine.fails(&format!("gpuward-agent install --wait 1s --pin {wrong_pin}"), "back in place").await;
    assert_eq!((machine.read(SETTINGS), reloads(&machine)), (settings.clone(), 2));

    // `systemctl restart` would report this as a success.
    machine.write(SETTINGS, &format!("{settings}GPUWARD_SPOOL_LIMIT=lots\n"));
    machine.fails("gpuward-agent restart", "a size is a whole number").await;
    machine.write(SETTINGS, &settings);
    machine.succeeds("gpuward-agent install", "accepting reports from node-1").await;
    machine.write("systemctl.calls", "");

    machine.write("busy", "");
    api.post("/api/v1/hosts/node-1/repairs", json!({"repair": "refresh-cdi"})).await.ok();
    eventually("the repair begins", async || machine.path("began").exists().then_some(())).await;
    for verb in ["restart", "uninstall", "install --name other"] {
        machine.fails(&format!("gpuward-agent {verb} --wait 100ms"), "a repair is still under way").await;
    }
    fs::remove_file(machine.path("busy")).unwrap();

    // A new release, with a new unit, while a container has a GPU and no join token is valid.
    api.delete(&format!("/api/v1/tokens/{token}")).await.ok();
    machine.fails(&line, "The join token has been revoked").await;
    OpenOptions::new().append(true).open(&served).unwrap().write_all(b"newer").unwrap();
    machine.write(UNIT, "an older unit");
    machine.write("proc/77/cgroup", &format!("0::/system.slice/docker-{}.scope\n", "a".repeat(64)));
    machine.write("proc/77/root/dev/nvidiactl", "");
    let pid = machine.read("pid");
    machine.succeeds("gpuward-agent upgrade", "Skipped `systemctl daemon-reload`").await;
    assert!(fs::read(machine.path(PROGRAM)).unwrap() == fs::read(&served).unwrap());
    assert_ne!(machine.read("pid"), pid);
    assert_eq!((machine.read(SETTINGS), reloads(&machine)), (settings, 0));

    fs::remove_dir_all(machine.path("proc/77")).unwrap();
    machine.succeeds("gpuward-agent uninstall", "Uninstalled").await;
    assert_eq!(fs::read_dir(machine.path("usr/local/bin")).unwrap().count(), 0);
    assert_eq!(
        [UNIT, "pid", SETTINGS, IDENTITY].map(|file| machine.path(file).exists()),
        [false, false, true, true]
    );
    assert_eq!(reloads(&machine), 1);
    machine.succeeds(&format!("{} uninstall --purge", served.display()), "Uninstalled").await;
    assert_eq!([SETTINGS, IDENTITY].map(|file| machine.path(file).exists()), [false, false]);

    // With a new credential, as after a new disk image, the host still has the label that a person gave it.
    machine.succeeds(&issue(api, "again").await.1, "accepting reports from node-1").await;
    assert_eq!(labels(api).await["rack"], "r13");
}

#[tokio::test]
async fn the_command_says_why_it_cannot_install_and_respects_a_package() {
    let folder = TempDir::new().unwrap();
    let served = agents_dir(folder.path());
    let other_cpu = if std::env::consts::ARCH == "aarch64" { "x86_64" } else { "aarch64" };
    let too_new = "#!/bin/sh\necho GLIBC_2.99 not found; exit 1\n";
    fs::write(folder.path().join(format!("gpuward-agent-{other_cpu}")), too_new).unwrap();
    let site = Site::start_with(&["--agents-dir", folder.path().to_str().unwrap()]).await;
    let machine = Machine::new(folder.path().join("host"));
    let (_, line) = issue(&site, "rack").await;

    let uname = |cpu| format!(r#"[ "$1" = -m ] && echo {cpu} || echo Linux"#);
    machine.stand_in("uname", &uname("ppc64le"));
    machine.fails(&line, "no agent for the architecture ppc64le, only for aarch64").await;
    machine.stand_in("uname", &uname(other_cpu));
    machine.fails(&line, "needs glibc 2.17 or later. It said: GLIBC_2.99 not found").await;
    let damage =
        r#"for agent in usr/local/bin/.gpuward.*/gpuward-agent; do [ ! -e $agent ] || echo >>$agent; done"#;
    machine.stand_in("curl", &format!(r#"/usr/bin/curl "$@"; {damage}"#));
    machine.fails(&line, "its checksum is wrong").await;
    machine.succeeds("rm stand-ins/uname stand-ins/curl", "").await;

    let _namesake = site.host("node-1").await;
    machine.fails(&line, "A host called node-1 is already enrolled").await;
    let line = line.replace("node-1", "node-2");
    fs::remove_dir(machine.path("run/systemd/system")).unwrap();
    machine.fails(&line, "systemd is not running here").await;
    assert_eq!(fs::read_dir(machine.path("usr/local/bin")).unwrap().count(), 0);
    assert!(!machine.path(SETTINGS).exists());

    // As in a disk image that has the package.
    let unit = include_str!("../../../deploy/systemd/gpuward-agent.service");
    machine.write("usr/lib/systemd/system/gpuward-agent.service", unit);
    machine.succeeds(&format!("mkdir usr/bin && cp {} usr/bin/gpuward-agent", served.display()), "").await;
    machine.succeeds(&format!("{line} --no-start"), "started nothing").await;
    assert_eq!(site.count("hosts").await, 1);
    fs::create_dir(machine.path("run/systemd/system")).unwrap();
    machine.succeeds("gpuward-agent install", "accepting reports from node-2").await;
    assert_eq!([PROGRAM, UNIT].map(|file| machine.path(file).exists()), [false, false]);
    for verb in ["upgrade", "uninstall"] {
        machine.fails(&format!("gpuward-agent {verb}"), "from a package").await;
    }
}
