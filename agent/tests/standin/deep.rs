//! `gpuward-agent probe deep`. The stand-in imitates its kernels, so these test all but the kernels themselves.

use std::process::Stdio;

use gpuward_protocol::agent::ProbeOutcome::{Fail, Inconclusive, Pass, Skipped, Unsupported};
use gpuward_protocol::agent::{Action, Command, Deep, Measured, Observation, ProbeResult, ProbeStage};
use gpuward_protocol::{ActionId, Boottime};
use gpuward_standin::{Fault, MigInstance, Process, code};
use nix::pty::openpty;
use tokio::io::AsyncReadExt;
use uuid::Uuid;

use crate::agent::Agent;
use crate::machine::{Machine, wait_for, wait_for_end};
use crate::probe::{command, outcomes, output, probe, results};
use crate::server::Heard;

const SHORTEST: &str = "deep --duration 5s";

fn figures(result: &ProbeResult) -> &Deep {
    match result.measured.as_deref() {
        Some(Measured::Deep(deep)) => deep,
        _ => panic!("no figures in {result:?}"),
    }
}

/// Holds a GPU's child at its first look at the free memory, and gives its pid once it is there.
async fn held_child(machine: &Machine) -> u32 {
    wait_for("the probe to start", || machine.host.callers("cuMemGetInfo_v2").pop()).await
}

#[tokio::test]
async fn healthy_gpus_pass_together_and_say_what_was_tested() {
    let machine = Machine::new(3, |host| {
        host.gpus[1].speed_percent = 50;
        host.gpus[2].nvlinks.clear();
    });
    let (status, results) = results(&mut command(&machine, SHORTEST)).await;
    assert_eq!((status, outcomes(&results)), (0, vec![Pass; 3]), "{results:#?}");
    let [first, slow, lone] = [0, 1, 2].map(|index| figures(&results[index]));

    let memory = first.memory.as_ref().unwrap();
    assert_eq!((memory.free_mib, memory.tested_mib, memory.errors), (81_031, 76_978, 0));
    assert!(memory.passes >= 2 && memory.passes.is_multiple_of(2), "{memory:?}");
    let (tensor, ordinary) = (first.tensor.as_ref().unwrap(), first.ordinary.as_ref().unwrap());
    assert_eq!((tensor.kernel.as_str(), tensor.covered, ordinary.covered), ("wgmma-bf16", 132, 132));
    for (measured, true_rate) in [
        (memory.mb_per_s, 3_000_000),
        (memory.copy_mb_per_s, 3_000_000),
        (tensor.gflops, 700_000),
        (slow.tensor.as_ref().unwrap().gflops, 350_000),
        (ordinary.gflops, 50_000),
        (first.host_to_device_mb_per_s.unwrap(), 55_000),
        (first.device_to_host_mb_per_s.unwrap(), 55_000),
        (first.peers[0].mb_per_s, 370_000),
    ] {
        assert!(measured.abs_diff(true_rate) < true_rate / 1000, "{measured} for {true_rate}");
    }
    let peers = |deep: &Deep| deep.peers.iter().map(|link| link.pci).collect::<Vec<_>>();
    assert_eq!([first, slow, lone].map(peers), [vec![machine.slot(1)], vec![machine.slot(0)], vec![]]);
    for part in [" s, 76978 of 81031 free MiB held", "all 132 multiprocessors", "a copy to 1 other GPU."] {
        assert!(results[0].detail.contains(part), "{}", results[0].detail);
    }
}

#[tokio::test]
async fn each_fault_is_located_on_its_own_gpu() {
    // Beyond 64 GiB, where a vector's number no longer fits in 32 bits.
    let offset = (70 << 30) + 12;
    let machine = Machine::new(3, |host| {
        host.gpus[0].stuck_bit_at = Some(offset);
        host.gpus[1].wrong_multiprocessor = Some(77);
        host.gpus[2].fail("cuEventSynchronize", Fault::Error(code::CUDA_ECC_UNCORRECTABLE));
    });
    let (status, results) = results(&mut command(&machine, SHORTEST)).await;
    assert_eq!((status, outcomes(&results)), (1, vec![Fail; 3]), "{results:#?}");

    let memory = figures(&results[0]).memory.as_ref().unwrap();
    assert_eq!(memory.errors, memory.passes / 2, "a stuck bit is wrong in a pattern or in its inverse");
    assert!(memory.bad_words.iter().all(|word| word.offset == offset && word.found == word.expected + 1));
    assert!(results[0].wrong_result && results[0].detail.contains("at offset 0x118000000c: "));
    assert_eq!(
        results[1].detail,
        "Tensor cores: Multiprocessor 77 computed a wrong answer. \
         Ordinary units: Multiprocessor 77 computed a wrong answer."
    );
    assert_eq!(results[2].error.as_ref().unwrap().name, "CUDA_ERROR_ECC_UNCORRECTABLE");
}

#[tokio::test]
async fn the_self_test_finds_what_it_planted() {
    let machine = Machine::new(1, |_| {});
    let (status, result) = probe(&machine, &format!("{SHORTEST} --plant flipped-bit,wrong-product")).await;
    assert_eq!((status, result.outcome), (1, Fail), "{result:#?}");
    let Deep { memory: Some(memory), tensor: Some(tensor), ordinary: Some(ordinary), .. } = figures(&result)
    else {
        panic!("{result:#?}");
    };
    let ([word], [in_tensor], [in_ordinary]) =
        (&memory.bad_words[..], &tensor.wrong[..], &ordinary.wrong[..])
    else {
        panic!("{result:#?}");
    };
    assert_eq!((word.expected ^ word.found).count_ones(), 1);
    let confession = format!(
        "This was a self-test, which planted a flipped bit at offset {:#x} and a wrong fp32 product on multiprocessor \
         {in_ordinary} and a wrong wgmma-bf16 product on multiprocessor {in_tensor}.",
        word.offset
    );
    assert!(result.detail.ends_with(&confession), "{}", result.detail);
}

#[tokio::test]
async fn older_cards_and_drivers_get_a_kernel_that_they_can_run() {
    let machine = Machine::new(3, |host| {
        host.gpus.iter_mut().for_each(|gpu| (gpu.newest_ptx, gpu.nvlinks) = (7, Vec::new()));
        (host.gpus[1].compute_capability, host.gpus[1].largest_block_mib) = ((7, 0), Some(700));
        (host.gpus[2].compute_capability, host.gpus[2].memory_mib) = ((3, 7), 2048);
    });
    let (status, results) = results(&mut command(&machine, SHORTEST)).await;
    assert_eq!(status, 0, "{results:#?}");
    let kernels: Vec<_> =
        results.iter().map(|result| Some(figures(result).tensor.as_ref()?.kernel.as_str())).collect();
    assert_eq!(kernels, [Some("wmma-fp16"), Some("wmma-fp16"), None]);
    assert!(results[2].detail.contains("exact on the ordinary units of"), "{}", results[2].detail);
}

#[tokio::test]
async fn a_garbled_peer_copy_fails_its_sender_and_keeps_its_figures() {
    let machine = Machine::new(2, |host| host.gpus[1].garbles_peer_copies = true);
    let (_, results) = results(&mut command(&machine, SHORTEST)).await;
    assert_eq!(outcomes(&results), [Pass, Fail], "{results:#?}");
    let way = "from the GPU at 0000:1b:00 to the one at 0000:1a:00";
    assert_eq!(results[1].detail, format!("1 of 8388608 words changed on their way {way}."));
    assert!(figures(&results[1]).memory.is_some());
}

#[tokio::test]
async fn a_hang_between_gpus_blames_neither() {
    let machine = Machine::new(2, |host| host.fail("cuCtxEnablePeerAccess", Fault::Hang));
    let (status, results) = results(&mut command(&machine, &format!("{SHORTEST} --timeout 10s"))).await;
    assert_eq!((status, outcomes(&results)), (3, vec![Inconclusive; 2]), "{results:#?}");
    assert!(results[0].detail.starts_with("Its own tests passed, but copies between GPUs"));
}

#[tokio::test]
async fn an_error_between_gpus_blames_neither_and_a_refused_path_is_no_error() {
    let run = async |error| {
        let machine = Machine::new(2, |host| host.fail("cuCtxEnablePeerAccess", Fault::Error(error)));
        outcomes(&results(&mut command(&machine, SHORTEST)).await.1)
    };
    let map_failed = 205;
    assert_eq!(
        tokio::join!(run(code::CUDA_UNKNOWN), run(map_failed)),
        (vec![Inconclusive; 2], vec![Pass; 2])
    );
}

#[tokio::test]
async fn a_busy_or_partitioned_gpu_is_left_untouched() {
    let machine = Machine::new(2, |host| {
        host.gpus[0].processes.push(Process::new(4242, "trainer", 900));
        let instance =
            MigInstance { uuid: "MIG-1".to_owned(), profile: "3g.40gb".to_owned(), memory_mib: 40_000 };
        host.gpus[1].mig_instances.push(instance);
        host.fail("cuInit", Fault::Crash);
    });
    let (status, results) = results(&mut command(&machine, "deep")).await;
    assert_eq!((status, outcomes(&results)), (3, vec![Skipped, Unsupported]), "{results:#?}");
    assert_eq!(results[0].detail, "The GPU is in use by process 4242 (trainer).");
    assert!(machine.host.callers("cuInit").is_empty());
}

#[tokio::test]
async fn a_burn_in_gives_way_to_a_newcomer() {
    let mut machine = Machine::new(1, |host| host.fail("cuMemGetInfo_v2", Fault::Hang));
    let mut command = command(&machine, "deep --duration 24h");
    let arrival = async {
        let child = held_child(&machine).await;
        machine.change(|host| {
            host.faults.clear();
            host.gpus[0].processes =
                vec![Process::new(child, "own", 70_000), Process::new(4242, "trainer", 9)];
        });
        wait_for_end(child).await;
    };
    let ((status, results), ()) = tokio::join!(results(&mut command), arrival);
    assert_eq!((status, outcomes(&results)), (3, vec![Skipped]), "{results:#?}");
    assert_eq!(results[0].detail, "The test stopped, because process 4242 (trainer) began to use the GPU.");
}

#[tokio::test]
async fn a_newcomer_that_nvml_does_not_list_is_known_by_its_memory() {
    let mut machine = Machine::new(1, |host| host.fail("cuMemcpyDtoD_v2", Fault::Hang));
    let mut command = command(&machine, "deep --duration 24h");
    let arrival = async {
        wait_for("the probe to start", || machine.host.callers("cuMemcpyDtoD_v2").pop()).await;
        machine.change(|host| host.faults = [("cuLaunchKernel".to_owned(), Fault::Hang)].into());
        wait_for("the test to begin", || machine.host.callers("cuLaunchKernel").pop()).await;
        machine.change(|host| {
            host.faults.clear();
            host.gpus[0].processes.push(Process { kinds: Vec::new(), ..Process::new(4242, "hidden", 600) });
        });
    };
    let ((_, results), ()) = tokio::join!(results(&mut command), arrival);
    assert_eq!(outcomes(&results), [Skipped], "{results:#?}");
    assert_eq!(results[0].detail, "The test stopped, because other work took 600 MiB of this GPU's memory.");
}

#[tokio::test]
async fn silence_fails_a_burn_in_and_a_run_may_outlast_the_timeout() {
    let hung = Machine::new(1, |host| host.fail("cuMemcpyDtoD_v2", Fault::Hang));
    let healthy = Machine::new(1, |_| {});
    let ((status, result), (_, long)) = tokio::join!(
        probe(&hung, "deep --duration 24h --timeout 8s"),
        probe(&healthy, "deep --duration 12s --timeout 8s")
    );
    assert_eq!((status, result.timed_out, result.stage), (1, true, Some(ProbeStage::Copy)), "{result:#?}");
    wait_for_end(hung.host.callers("cuMemcpyDtoD_v2")[0]).await;

    assert!(long.outcome == Pass && long.duration_ms >= 12_000, "{long:#?}");
    let load = figures(&long).load.as_ref().unwrap();
    assert_eq!(
        (load.sm_clock_mhz, load.power_watts, load.power_limit_watts),
        (Some(1980), Some(72), Some(700))
    );
}

#[tokio::test]
async fn the_children_are_known_by_name_stay_outside_mps_and_end_with_the_command() {
    let machine = Machine::new(1, |host| host.fail("cuMemGetInfo_v2", Fault::Hang));
    let mut parent = command(&machine, "deep").spawn().unwrap();
    let child = held_child(&machine).await;
    let read = |file| std::fs::read_to_string(format!("/proc/{child}/{file}")).unwrap();
    assert_eq!(read("comm"), "gpuward-agent\n");
    assert!(read("environ").contains("CUDA_MPS_PIPE_DIRECTORY=/dev/null/"));
    parent.kill().await.unwrap();
    wait_for_end(child).await;
}

#[tokio::test]
async fn a_terminal_shows_progress_and_a_person_gets_the_figures() {
    let machine = Machine::new(1, |_| {});
    let terminal = openpty(None, None).unwrap();
    let running = command(&machine, SHORTEST).stdout(Stdio::piped()).stderr(terminal.slave).spawn().unwrap();
    let (mut screen, mut shown) = (tokio::fs::File::from_std(terminal.master.into()), String::new());
    let mut bytes = [0; 4096];
    while !shown.contains("0000:1a:00  memory") {
        let count = screen.read(&mut bytes).await.unwrap();
        shown += &String::from_utf8_lossy(&bytes[..count]);
    }
    assert!(shown.contains("-] 0 of 5 s"), "{shown}");

    let text = String::from_utf8(running.wait_with_output().await.unwrap().stdout).unwrap();
    assert!(text.starts_with("0000:1a:00  deep  pass  In "), "{text}");
    assert!(text.contains("\n  tensor cores    700.0 TFLOP/s with wgmma-bf16\n"), "{text}");
}

#[tokio::test]
async fn a_wrong_duration_or_self_test_is_refused() {
    let machine = Machine::new(1, |_| {});
    for (arguments, cause) in [
        ("deep --duration 4s", "the deep probe lasts from 5s to 1day"),
        ("deep --duration 25h", "the deep probe lasts from 5s to 1day"),
        ("latency --duration 11m", "the latency probe lasts from 100ms to 10m"),
        ("quick --plant flipped-bit", "only the deep probe can plant faults"),
        ("deep --plant fire", "flipped-bit, wrong-product"),
    ] {
        let output = output(&mut command(&machine, arguments)).await;
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(complaint.contains(cause), "{complaint}");
        assert_eq!(output.status.code(), Some(2));
    }
}

/// Starts an agent, and asks it for a deep probe of its only GPU once its own probes are over.
async fn ask_agent(machine: &Machine, seconds: u32) -> Agent {
    let mut agent = Agent::start(machine).await;
    let boot = agent.until("its first probes", |heard| heard.probes().count() >= 2).await.boot.unwrap();
    let (id, command) =
        (ActionId(Uuid::new_v4()), Command::DeepProbe { gpus: vec![machine.slot(0)], seconds });
    agent.heard.lock().unwrap().offered = Some(Action { id, boot, expires: Boottime(u64::MAX), command });
    agent
}

async fn answer(agent: &mut Agent) -> ProbeResult {
    let find = |heard: &Heard| {
        heard.observations.iter().find_map(|observation| match observation {
            Observation::Action(result) => result.probes.first().cloned(),
            _ => None,
        })
    };
    find(&agent.until("the result", |heard| find(heard).is_some()).await).unwrap()
}

#[tokio::test]
async fn an_agent_does_not_take_its_own_deep_probe_for_a_job() {
    let mut machine = Machine::new(1, |host| host.fail("cuMemGetInfo_v2", Fault::Hang));
    let mut agent = ask_agent(&machine, 5).await;
    let child = held_child(&machine).await;
    machine.change(|host| {
        host.faults.clear();
        host.gpus[0].processes.push(Process::new(child, "own", 70_000));
    });
    let result = answer(&mut agent).await;
    assert_eq!((result.outcome, result.pci), (Pass, Some(machine.slot(0))), "{result:#?}");
    assert_eq!(figures(&result).tensor.as_ref().unwrap().covered, 132);
}

#[tokio::test]
async fn pausing_the_agent_ends_its_burn_in() {
    let machine = Machine::new(1, |host| host.fail("cuMemGetInfo_v2", Fault::Hang));
    let mut agent = ask_agent(&machine, 86_400).await;
    let child = held_child(&machine).await;
    let paused =
        output(machine.agent().args(["pause", "--for", "1h", "--state-dir"]).arg(machine.path("state")))
            .await;
    assert!(paused.status.success(), "{paused:?}");
    wait_for_end(child).await;
    assert_eq!(answer(&mut agent).await.outcome, Skipped);
}
