//! The shapes and answers are those of a real daemon, with driver 580.

use std::os::unix::fs::PermissionsExt;

use gpuward_protocol::agent::{MpsDaemon, Process};

use super::*;
use crate::survey::mps::Mps;
use crate::testing::script;

const SOCKETS: &str = "Num       RefCount Protocol Flags    Type St Inode Path
00000000bbac0559: 00000002 00000000 00010000 0005 01  7289 /tmp/pipes/control_privileged
000000000609c690: 00000002 00000000 00010000 0005 01  7290 /tmp/pipes/control
00000000d6c058a7: 00000003 00000000 00000000 0005 03 11281 /tmp/pipes/control
000000007bc86057: 00000003 00000000 00000000 0005 03 11288 /tmp/pipes/control
00000000a91a0125: 00000003 00000000 00000000 0005 03 11282 @b5bf0
00000000269512a7: 00000003 00000000 00000000 0005 03 13342 @a96a7
";

const CONTROL: &str = r#"cd "$CUDA_MPS_PIPE_DIRECTORY" && test -e control || exit 1
while read -r question; do
  echo "$question" >> questions
  case $question in
    get_default_active_thread_percentage) echo 100.0 ;;
    "get_client_list 695") echo 692 ;;
    "get_active_thread_percentage 695") echo 50.0 ;;
    "get_device_pinned_mem_limit 695 0") echo 10G ;;
    "get_server_status 695") echo ACTIVE ;;
  esac
done"#;

/// A daemon (639) whose server (695) has a client (692) with a forked worker (693), while 704 waits.
fn with_daemon() -> Host {
    let host = Host::new();
    // Where root runs the tests, some daemons are asked as another user.
    fs::set_permissions(host.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let process = |pid, parent, name, files: &[&str]| {
        host.process(pid, parent, name);
        host.write(&format!("proc/{pid}/net/unix"), SOCKETS);
        host.write(
            &format!("proc/{pid}/maps"),
            "7f00-7f10 r-xp 0 fe:00 1 /usr/lib64/libcuda.so.580.178.04\n",
        );
        for (number, file) in files.iter().enumerate() {
            host.link(&format!("proc/{pid}/fd/{number}"), file);
        }
    };
    process(
        639,
        1,
        "nvidia-cuda-mps",
        &["socket:[7289]", "socket:[7290]", "socket:[11281]", "socket:[11288]"],
    );
    process(695, 639, "nvidia-cuda-mps", &["/dev/nvidia-uvm"]);
    process(692, 1, "python3", &["/dev/nvidia-uvm", "socket:[11282]"]);
    process(693, 692, "python3", &["socket:[11282]"]);
    process(704, 1, "python3", &["/dev/nvidiactl", "socket:[13342]"]);
    process(800, 1, "nvidia-cuda-mps", &[]);
    host.write("proc/639/cmdline", "nvidia-cuda-mps-control\0-d\0");
    host.write("proc/695/cmdline", "nvidia-cuda-mps-server\0\0");
    host.write("proc/800/cmdline", "nvidia-cuda-mps-control\0");
    host.link("proc/639/root", host.path(""));
    host.link("proc/639/exe", &host.roots.mps_control);
    host.write("tmp/pipes/control", "");
    script(&host.roots.mps_control, CONTROL);
    host
}

async fn daemon(host: &Host) -> MpsDaemon {
    let [daemon] = host.survey().await.mps.unwrap().try_into().unwrap();
    daemon
}

fn pids(processes: &[Process]) -> Vec<u32> {
    processes.iter().map(|process| process.pid).collect()
}

#[tokio::test]
async fn a_daemon_is_read_with_its_server_its_client_and_who_waits() {
    let host = with_daemon();
    let daemon = daemon(&host).await;
    assert_eq!((daemon.pid, daemon.answering, daemon.multi_user), (639, Some(true), false));
    assert_eq!(
        (daemon.pipe_directory.as_deref(), daemon.default_thread_percentage),
        (Some("/tmp/pipes"), Some(100))
    );
    let [server] = &daemon.servers[..] else { panic!("{daemon:?}") };
    assert_eq!((server.pid, server.state.as_deref()), (695, Some("ACTIVE")));
    assert_eq!((server.thread_percentage, server.memory_limit_mib), (Some(50), Some(10240)));
    assert_eq!((pids(&server.clients), pids(&daemon.waiting)), (vec![692], vec![704]));
    assert_eq!(server.clients[0].name.as_deref(), Some("python3"));
    let questions = fs::read_to_string(host.path("tmp/pipes/questions")).unwrap();
    assert!(questions.lines().all(|question| question.starts_with("get_")), "{questions}");
}

#[tokio::test]
async fn a_daemon_has_as_many_servers_as_a_report_can_hold() {
    let host = with_daemon();
    (900..920).for_each(|pid| host.process(pid, 639, "nvidia-cuda-mps"));
    assert_eq!(daemon(&host).await.servers.len(), 16);
}

#[tokio::test]
async fn nobody_waits_on_a_daemon_whose_only_connection_is_its_servers() {
    let host = with_daemon();
    host.remove("proc/639/fd/3");
    host.write("proc/639/cmdline", "nvidia-cuda-mps-control\0-d\0-multiuser-server\0");
    let daemon = daemon(&host).await;
    assert_eq!((daemon.multi_user, daemon.waiting), (true, Vec::new()));
}

#[tokio::test]
async fn another_users_daemon_is_found_by_its_pid_file() {
    let host = with_daemon();
    fs::remove_dir_all(host.path("proc/639/fd")).unwrap();
    host.remove("proc/639/root");
    host.remove("proc/639/exe");
    host.link("proc/self/root", host.path(""));
    assert_eq!(daemon(&host).await.pipe_directory, None);
    host.write("tmp/pipes/nvidia-cuda-mps-control.pid", "639");
    let daemon = daemon(&host).await;
    assert_eq!((daemon.pipe_directory.as_deref(), pids(&daemon.waiting)), (Some("/tmp/pipes"), vec![704]));
}

#[tokio::test]
async fn a_container_numbers_its_clients_differently() {
    let host = with_daemon();
    for (pid, inner) in [(639, 5), (695, 6), (692, 7)] {
        host.write(
            &format!("proc/{pid}/status"),
            &format!("Uid:\t{}\nGid:\t{}\nNSpid:\t{pid}\t{inner}\n", geteuid(), getegid()),
        );
        host.link(&format!("proc/{pid}/ns/pid"), "pid:[4026532001]");
    }
    script(&host.roots.mps_control, &CONTROL.replace("695", "6").replace("692", "7"));
    assert_eq!(pids(&daemon(&host).await.servers[0].clients), [692]);
}

#[tokio::test]
async fn only_the_hosts_daemon_is_believed_about_another_users_process() {
    let host = with_daemon();
    host.write("proc/639/status", "Uid:\t0\nGid:\t0\n");
    host.write("proc/692/status", "Uid:\t61002\nGid:\t61002\n");
    let hosts = daemon(&host).await;
    assert_eq!((hosts.owned_by_host, pids(&hosts.servers[0].clients)), (true, vec![692]));
    host.remove("proc/639/exe");
    let other = daemon(&host).await;
    assert_eq!((other.owned_by_host, other.answering), (false, Some(true)));
    assert_eq!(other.servers[0].clients, []);
}

#[tokio::test]
async fn a_daemon_that_cannot_be_asked_is_not_called_wedged() {
    let host = with_daemon();
    host.remove("tmp/pipes/control");
    assert_eq!(daemon(&host).await.answering, None);
    host.remove("mps-control");
    let daemon = daemon(&host).await;
    assert_eq!((daemon.answering, daemon.servers.len()), (None, 1));
}

#[test]
fn a_daemon_that_does_not_answer_in_time_is_wedged() {
    let host = with_daemon();
    script(&host.roots.mps_control, "exec tail -f /dev/null");
    let mut mps = Mps::new(Procfs::new(&host.roots.proc_root), Duration::from_millis(50));
    let daemons = mps.daemons(&host.roots, &Processes::list(&host.roots.proc_root)).unwrap();
    assert_eq!((daemons[0].answering, daemons[0].servers.len()), (Some(false), 1));
}
