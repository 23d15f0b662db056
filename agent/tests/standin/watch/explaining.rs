//! Failures, explained against the stand-ins and reported through a real agent.

use std::fs;

use gpuward_protocol::FindingKind;
use gpuward_protocol::agent::Observation;
use gpuward_standin::{Fault, Process, code};
use tokio::process::Command;

use super::{output, watch};
use crate::machine::{Machine, wait_for};
use crate::server;

const BUSY: &str = "CUDA error: all CUDA-capable devices are busy or unavailable";

fn failing(machine: &Machine, error: &str) -> Command {
    watch(machine, &format!("echo '{error}' >&2; exit 7"))
}

/// What follows the job's own output.
async fn explanation(command: &mut Command) -> String {
    let output = output(command).await;
    assert_eq!((output.status.code(), output.stdout.as_slice()), (Some(7), &[][..]), "{output:?}");
    let told = String::from_utf8(output.stderr).unwrap();
    told.split_once("gpuward: the job ended with exit status 7.").expect(&told).1.to_owned()
}

#[track_caller]
fn assert_says(told: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| told.contains(phrase)), "{told}");
}

#[tokio::test]
async fn the_holder_of_an_exclusive_gpu_is_named() {
    let machine = Machine::new(1, |host| {
        host.gpus[0].compute_mode = 3;
        host.gpus[0].processes.push(Process::new(4_999_999, "orphan", 900));
    });
    let told = explanation(&mut failing(&machine, BUSY)).await;
    assert_says(&told, &["device-busy 46 at 0000:1a:00", "held by orphan (pid 4999999, user root)"]);
}

#[tokio::test]
async fn a_child_forked_after_cuda_started_is_found_in_the_tree() {
    let machine = Machine::new(1, |_| {});
    let uvm = machine.host.dev_root().join("nvidia-uvm");
    fs::write(&uvm, "").unwrap();
    // The tree is sampled, so on a slow machine the child must live for longer.
    for seconds in [0.5, 2.0, 8.0, 32.0] {
        let library = machine.host.libraries().join("libcuda.so.1");
        let forking = format!("exec 9<{}; (sleep {seconds}; echo {BUSY} >&2); exit 7", uvm.display());
        let script = format!("LD_PRELOAD={} exec sh -c '{forking}'", library.display());
        let told = explanation(&mut watch(&machine, &script)).await;
        if told.contains("fork-after-init 46 (application)") {
            return assert_says(&told, &["with no exec", "default compute mode"]);
        }
    }
    panic!("the forked child was never seen");
}

#[tokio::test]
async fn error_999_is_tried_again_in_fresh_processes() {
    let machine = Machine::new(1, |host| host.fail("cuMemAllocPitch_v2", Fault::Error(code::CUDA_UNKNOWN)));
    let told = explanation(&mut failing(&machine, "cudaMallocPitch failed with error 999")).await;
    assert_says(&told, &["3 of 3 fresh processes failed too", "NVML's state is ready"]);
    assert_eq!(machine.host.callers("cuMemAllocPitch_v2").len(), 3);
}

#[tokio::test]
async fn memory_is_measured_on_an_empty_gpu_and_never_on_one_in_use() {
    const ERROR: &str = "CUDA error: out of memory";
    let mut machine = Machine::new(1, |_| {});
    assert_says(&explanation(&mut failing(&machine, ERROR)).await, &["out-of-memory 2", "is not fragmented"]);

    machine.change(|host| host.gpus[0].largest_block_mib = Some(9_000));
    assert_says(&explanation(&mut failing(&machine, ERROR)).await, &["memory-fragmented 2 at 0000:1a:00"]);

    machine.change(|host| {
        host.gpus[0].processes.push(Process::new(4_999_999, "notebook", 600));
        host.fail("cuInit", Fault::Error(code::CUDA_UNKNOWN));
    });
    assert_says(&explanation(&mut failing(&machine, ERROR)).await, &["user root) holds 600 MiB"]);
    assert_eq!(machine.host.callers("cuInit"), [0; 0]);
}

#[tokio::test]
async fn a_driver_that_hangs_does_not_hang_the_explanation() {
    let machine = Machine::new(1, |host| host.fail("nvmlInit_v2", Fault::Hang));
    let told = explanation(failing(&machine, "CUDA error 999").env("GPUWARD_WATCH_TIMEOUT", "2s")).await;
    assert_says(&told, &["NVML's state is hung", "could not be tried in a fresh process"]);
}

#[tokio::test]
async fn only_findings_reach_the_server_and_a_second_agent_still_starts() {
    let machine = Machine::new(1, |_| {});
    let start = async |state: &str| {
        let (url, heard) = server::start().await;
        let mut command = machine.agent();
        command.args(["run", "--log", "error", "--server", &url, "--join-token", &"j".repeat(32)]);
        let child = command.arg("--state-dir").arg(machine.path(state)).spawn().unwrap();
        wait_for("a report", || (!heard.lock().unwrap().observations.is_empty()).then_some(())).await;
        (child, heard)
    };
    let ((_first, heard), _second) = (start("first").await, start("second").await);

    let script =
        "echo my password is $WORD, and this line is long; echo CUDA error 700; echo $WORD; exit 7 # $WORD";
    let told = output(watch(&machine, script).env("WORD", "swordfish")).await;
    assert!(!String::from_utf8_lossy(&told.stderr).contains("not reported"), "{told:?}");
    let report = wait_for("the job's report", || {
        heard.lock().unwrap().observations.iter().find_map(|observation| match observation {
            Observation::Job(report) => Some(report.clone()),
            _ => None,
        })
    })
    .await;
    assert_eq!(
        (report.findings[0].kind, report.ending.as_deref()),
        (FindingKind::ProgramFault, Some("exit status 7"))
    );
    assert!(report.process.user.is_some());
    let sent = format!("{report:?}");
    assert!(!sent.contains("swordfish") && !sent.contains("WORD"), "{sent}");
}
