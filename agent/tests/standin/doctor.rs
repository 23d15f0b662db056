//! `gpuward-agent doctor`, as a person or a script runs it.

use std::fs;

use gpuward_standin::{Fault, Process, Scenario, code};
use serde_json::Value;

use crate::machine::{Machine, patiently, wait_for_end};

/// The exit status and the standard output.
async fn run(machine: &Machine, arguments: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let mut command = machine.agent();
    command.arg("doctor").args(arguments).env("CUDA_MPS_PIPE_DIRECTORY", machine.path("mps"));
    let output = patiently("the doctor", command.envs(variables.iter().copied()).output()).await.unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// Checks that there is one finding, of this kind and failing this layer first, and gives it.
async fn fails(machine: &Machine, variables: &[(&str, &str)], layer: &str, kind: &str) -> Value {
    let (status, output) = run(machine, &["--json"], variables).await;
    let mut report: Value = serde_json::from_str(&output).unwrap();
    let kinds: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|one| one["kind"].as_str()).collect();
    assert_eq!(
        (status, report["first_failure"].as_str(), kinds),
        (1, Some(layer), vec![Some(kind)]),
        "{output}"
    );
    assert_ne!(report["findings"][0]["advice"], "");
    report["findings"][0].take()
}

#[track_caller]
fn says(finding: &Value, words: &str) {
    assert!(finding["summary"].as_str().unwrap().contains(words), "{finding:#}");
}

fn failing(function: &str, fault: Fault) -> Machine {
    Machine::new(2, |host| host.fail(function, fault))
}

#[tokio::test]
async fn a_healthy_host_passes_every_layer_up_to_the_kernel() {
    let machine = Machine::new(2, |host| host.gpus[0].processes.push(Process::new(4242, "python3", 20_000)));
    for variables in [&[("GPUWARD_JSON", "1")][..], &[("GPUWARD_JSON", "1"), ("CUDA_VISIBLE_DEVICES", "1")]] {
        let (status, output) = run(&machine, &[], variables).await;
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!((status, &report["first_failure"]), (0, &Value::Null), "{output}");
        assert_eq!(report["findings"], serde_json::json!([]));
        let layers = report["layers"].as_array().unwrap();
        assert!(layers.len() == 11 && layers[..8].iter().all(|rung| rung["outcome"] == "pass"), "{output}");
    }
    assert!(run(&machine, &[], &[]).await.1.ends_with("\n\nCUDA works here.\n"));
}

#[tokio::test]
async fn a_machine_with_no_gpu_or_no_library_is_told_so() {
    for (gpus, layer, kind) in [(0, "pci", "no-device"), (1, "nvml", "driver-not-loaded")] {
        let machine = Machine::new(gpus, |_| {});
        machine.host.remove_libraries().unwrap();
        fails(&machine, &[], layer, kind).await;
    }
}

#[tokio::test]
async fn an_upgrade_under_the_loaded_module_is_one_finding() {
    let mut machine = failing("nvmlInit_v2", Fault::Error(code::NVML_VERSION_MISMATCH));
    machine.change(|host| host.fail("cuInit", Fault::Error(803)));
    let finding = fails(&machine, &[], "nvml", "driver-library-mismatch").await;
    assert!(finding["evidence"].to_string().contains("lib/libnvidia-ml.so.1"), "{finding:#}");
}

#[tokio::test]
async fn error_999_is_retried_in_fresh_processes() {
    let machine = failing("cuInit", Fault::Error(code::CUDA_UNKNOWN));
    assert_eq!(fails(&machine, &[], "cuda_init", "cuda-unknown-error").await["code"], 999);
    let mut callers = machine.host.callers("cuInit");
    callers.dedup();
    assert_eq!(callers.len(), 3);
}

#[tokio::test]
async fn a_stub_is_named_by_the_file_that_was_loaded() {
    let machine = failing("cuInit", Fault::Error(code::CUDA_STUB_LIBRARY));
    let (link, stub) = (machine.host.libraries().join("libcuda.so.1"), machine.path("stubs/libcuda.so"));
    fs::create_dir(machine.path("stubs")).unwrap();
    fs::rename(&link, &stub).unwrap();
    std::os::unix::fs::symlink(&stub, &link).unwrap();
    let finding = fails(&machine, &[], "cuda_init", "driver-not-loaded").await;
    says(&finding, &format!("{} ({})", link.display(), stub.canonicalize().unwrap().display()));
}

#[tokio::test]
async fn a_variable_that_hides_every_gpu_is_named_and_under_slurm_the_job_is() {
    let machine = Machine::new(2, |_| {});
    for (list, words) in [("", "set and empty"), ("-1", "is -1"), ("7", "is 7"), ("GPU-beef", "is GPU-beef")]
    {
        says(&fails(&machine, &[("CUDA_VISIBLE_DEVICES", list)], "cuda_init", "no-device").await, words);
    }
    let job = [("CUDA_VISIBLE_DEVICES", ""), ("SLURM_JOB_ID", "8114")];
    says(&fails(&machine, &job, "scheduler", "no-device").await, "job 8114");
    let (status, text) = run(&machine, &[], &job[..1]).await;
    assert!(status == 1 && text.contains("\n  Fix: Run unset CUDA_VISIBLE_DEVICES"), "{text}");
}

#[tokio::test]
async fn a_container_that_was_given_no_gpu_is_told_so() {
    let machine = Machine::new(1, |_| {});
    machine.host.remove_libraries().unwrap();
    fs::remove_file(machine.host.dev_root().join("nvidia0")).unwrap();
    fails(&machine, &[("container", "podman")], "container_runtime", "no-device").await;
}

#[tokio::test]
async fn a_held_gpu_is_not_touched_and_its_holder_is_named() {
    for (compute_mode, memory_mib, layer) in [(3, 500, "context"), (0, 81_000, "allocation")] {
        let machine = Machine::new(1, |host| {
            host.gpus[0].compute_mode = compute_mode;
            host.gpus[0].processes.push(Process::new(4242, "trainer", memory_mib));
            host.fail("cuDevicePrimaryCtxRetain", Fault::Error(code::CUDA_DEVICE_UNAVAILABLE));
        });
        says(&fails(&machine, &[], layer, "device-busy").await, "trainer (pid 4242, user root)");
        assert!(machine.host.callers("cuDevicePrimaryCtxRetain").is_empty());
    }
}

#[tokio::test]
async fn a_wrong_result_names_its_gpu() {
    let machine = Machine::new(2, |host| host.gpus[1].wrong_multiprocessor = Some(17));
    let finding = fails(&machine, &[], "kernel", "wrong-result").await;
    assert_eq!(
        (&finding["pci"], &finding["class"]),
        (&machine.slot(1).to_string().into(), &"hardware".into())
    );
}

#[tokio::test]
async fn a_crash_in_cuda_is_not_passed_as_healthy() {
    fails(&failing("cuInit", Fault::Crash), &[], "cuda_init", "probe-failed").await;
}

#[tokio::test]
async fn the_kernel_log_names_the_fault_behind_a_lost_gpu() {
    let lose = |host: &mut Scenario| host.gpus[1].lost = true;
    let machine = Machine::new(2, lose);
    let record =
        format!("3,901,1000,-;NVRM: Xid (PCI:{}): 79, GPU has fallen off the bus.\n", machine.slot(1));
    fs::write(machine.host.kernel_log(), record).unwrap();
    assert_eq!(fails(&machine, &[], "pci", "xid").await["code"], 79);
}

#[tokio::test]
async fn a_hang_in_nvml_or_cuda_is_given_up_and_its_process_ended() {
    let case = async |function, layer| {
        let machine = failing(function, Fault::Hang);
        fails(&machine, &[("GPUWARD_DOCTOR_TIMEOUT", "24s")], layer, "driver-hang").await;
        wait_for_end(machine.host.callers(function)[0]).await;
    };
    tokio::join!(
        case("nvmlInit_v2", "nvml"),
        case("nvmlDeviceGetTemperature", "nvml"),
        case("cuInit", "cuda_init")
    );
}

#[tokio::test]
async fn a_timeout_too_short_to_mean_anything_is_refused() {
    assert_eq!(run(&Machine::new(1, |_| {}), &["--timeout", "0s"], &[]).await, (2, String::new()));
}
