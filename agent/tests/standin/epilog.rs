//! The Slurm epilog, through its script and with no PATH.

use std::fs;
use std::path::Path;

use gpuward_protocol::agent::{DriverState, Reach};
use gpuward_standin::{Fault, Process, Scenario, code};

use crate::agent::Agent;
use crate::machine::{AGENT, Machine, patiently};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/slurm/gpuward-epilog");
/// Only a hang waits for the deadline, and a busy machine must not pass for one.
const PATIENT: (&str, &str) = ("GPUWARD_EPILOG_TIMEOUT", "100s");
const BRIEF: (&str, &str) = ("GPUWARD_EPILOG_TIMEOUT", "6s");

/// Whether Slurm would drain the node, and what was said.
async fn epilog(machine: &Machine, gpus: &str, variables: &[(&str, &str)]) -> (bool, String) {
    let mut command = machine.command(Path::new(SCRIPT));
    command.env("GPUWARD_AGENT", AGENT).env("GPUWARD_STATE_DIR", machine.path("state"));
    command.envs([("SLURM_JOB_ID", "81"), ("SLURM_JOB_GPUS", gpus), PATIENT]).envs(variables.iter().copied());
    let output = patiently("the epilog", command.output()).await.unwrap();
    (!output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn a_fault_drains_the_node_only_after_a_job_that_had_that_gpu() {
    type Damage = fn(&mut Scenario);
    let faults: [(Damage, &str); 5] = [
        (|host| host.gpus[5].lost = true, "has fallen off the bus"),
        (|host| _ = host.gpus[5].fields.insert(144, 1), "has a row remap pending"),
        (|host| _ = host.gpus[5].fields.insert(145, 1), "has failed to remap a row of its memory"),
        (|host| _ = host.gpus[5].fields.insert(4, 2), "has 2 uncorrected memory error(s)"),
        (|host| _ = host.gpus[5].fields.insert(230, 1), "needs the recovery action reset"),
    ];
    for (fault, words) in faults {
        let machine = Machine::new(8, fault);
        assert_eq!(
            epilog(&machine, "4-7", &[]).await,
            (true, format!("job 81: fault: GPU 0000:1f:00 {words}.\n"))
        );
        assert_eq!(epilog(&machine, "0,6", &[]).await, (false, String::new()));
    }
}

#[tokio::test]
async fn a_missing_gpu_or_a_mismatched_driver_drains_the_node() {
    let mut machine = Machine::new(3, |_| {});
    assert!(epilog(&machine, "3", &[]).await.1.contains("fault: The job had GPU 3"));
    machine.change(|host| _ = host.gpus.remove(1));
    let (drains, said) = epilog(&machine, "1", &[]).await;
    assert!(drains && said.contains("0000:1b:00 is on the PCI bus"), "{said}");
    assert!(!epilog(&machine, "2", &[]).await.0);

    machine.change(|host| host.fail("nvmlInit_v2", Fault::Error(code::NVML_VERSION_MISMATCH)));
    assert!(epilog(&machine, "0", &[]).await.0);
    assert_eq!(epilog(&machine, "", &[]).await, (false, String::new()), "that job had no GPU");
}

#[tokio::test]
async fn a_leftover_process_is_named_and_drains_nothing() {
    let machine = Machine::new(1, |host| {
        host.gpus[0].processes = vec![Process::new(4242, "python3", 900), Process::new(4243, "other", 900)];
    });
    for (pid, job) in [(4242, 81), (4243, 82)] {
        let cgroup = format!("0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0\n");
        fs::write(machine.host.proc_root().join(format!("{pid}/cgroup")), cgroup).unwrap();
    }
    let said = "job 81: left over: GPU 0000:1a:00 is still used by python3 (pid 4242).\n";
    assert_eq!(epilog(&machine, "0", &[]).await, (false, said.to_owned()));
}

#[tokio::test]
async fn a_check_that_cannot_run_drains_nothing() {
    let mut machine = Machine::new(1, |host| host.gpus[0].lost = true);
    for variable in [
        ("GPUWARD_AGENT", "/no/such/agent"),
        ("GPUWARD_AGENT", "/bin/cat"),
        ("GPUWARD_EPILOG_TIMEOUT", "soon"),
        ("SLURM_JOB_GPUS", "0;x"),
    ] {
        let (drains, said) = epilog(&machine, "0", &[variable]).await;
        assert!(!drains && !said.is_empty(), "{variable:?}: {said}");
    }
    for fault in [Fault::Crash, Fault::Error(code::NVML_NO_PERMISSION)] {
        machine.change(|host| host.fail("nvmlInit_v2", fault));
        let (drains, said) = epilog(&machine, "0", &[]).await;
        assert!(!drains && said.contains("not checked"), "{fault:?}: {said}");
    }
    machine.change(|host| host.fail("nvmlInit_v2", Fault::Hang));
    assert!(
        !epilog(&machine, "0", &[("GPUWARD_EPILOG_TIMEOUT", "500ms")]).await.0,
        "it may only be waking its cards"
    );
}

#[tokio::test]
async fn a_gpu_hangs_if_it_is_silent_while_the_others_answer_and_no_agent_knows_better() {
    let machine = Machine::new(2, |host| host.gpus[1].fail("nvmlDeviceGetUtilizationRates", Fault::Hang));
    assert_eq!(
        epilog(&machine, "1", &[BRIEF]).await,
        (true, "job 81: fault: GPU 0000:1b:00 hangs.\n".to_owned())
    );
    assert_eq!(epilog(&machine, "0", &[]).await, (false, String::new()));

    let twin = Machine::new(2, |_| {});
    let mut agent = Agent::start(&twin).await;
    agent.until_reaches(&[Reach::Answering; 2]).await;
    let state = twin.path("state");
    let (drains, said) =
        epilog(&machine, "1", &[BRIEF, ("GPUWARD_STATE_DIR", state.to_str().unwrap())]).await;
    assert!(!drains && said.contains("did not answer in time"), "the agent has seen it answer: {said}");
}

#[tokio::test]
async fn a_whole_driver_hangs_only_if_the_running_agent_has_found_it_so() {
    let machine = Machine::new(1, |host| host.fail("nvmlDeviceGetUtilizationRates", Fault::Hang));
    let mut agent = Agent::start(&machine).await;
    assert!(!epilog(&machine, "0", &[BRIEF, ("GPUWARD_STATE_DIR", "/no/such/agent")]).await.0);
    agent.until("the hang", |heard| heard.status.driver.state == DriverState::Hung).await;
    assert!(epilog(&machine, "0", &[("GPUWARD_EPILOG_TIMEOUT", "3s")]).await.0);
}
