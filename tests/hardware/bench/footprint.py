"""The agent's CPU and memory, beside its peers' over the same seconds."""

from __future__ import annotations

import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from figures import Figures
from job import Job, products
from stack import Gpuward, Peers
from usage import Usage

# The agent's paces.
PROBE_PERIOD_SECONDS = {"init": 5 * 60, "quick": 30 * 60}
# A job's start changes the status, and so do its first 20 busy seconds.
JOB_SETTLING_SECONDS = 35


def probes(figures: Figures, agent: Path) -> None:
    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def once(*arguments: str) -> tuple[float, float]:
        began, spent = time.monotonic(), children_cpu()
        subprocess.run([agent, "probe", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began, children_cpu() - spent

    for level, period in PROBE_PERIOD_SECONDS.items():
        runs = [once(level, *(["--gpu=0"] if level == "quick" else [])) for _ in range(5)]
        wall, cpu = map(statistics.median, zip(*runs))
        figures.note(
            f"the {level} probe: {wall * 1e3:.0f} ms, and {cpu * 1e3:.0f} ms of CPU, "
            f"which is {cpu / period:.3%} of a core over its {period // 60} minutes"
        )


def idle(figures: Figures, gpuward: Gpuward, peers: Peers, seconds: int) -> None:
    # The peers have only just started.
    time.sleep(5)
    compare(figures, "idle", gpuward, peers, lambda: time.sleep(seconds))


def under_a_job(figures: Figures, gpuward: Gpuward, peers: Peers, job: Job, seconds: int) -> None:
    work = job.run(products, JOB_SETTLING_SECONDS + seconds + 1)
    time.sleep(JOB_SETTLING_SECONDS)
    # The agent sends a status only when it differs, so the server shows each one that was sent.
    statuses = {}

    def watch() -> None:
        for _ in range(seconds // 2):
            host = gpuward.host()
            statuses[host["last_report_at"]] = ([gpu["status"] for gpu in host["gpu_details"]], host["survey"])
            time.sleep(2)

    compare(figures, "under a job", gpuward, peers, watch)
    work.result()
    gpuward.agent.wait_until("to list the job", lambda: f"'pid': {job.pid}," in repr(gpuward.gpu()))
    for peer in (peers.nvitop, peers.all_smi):
        peer.wait_to_serve(f'pid="{job.pid}"')
    seen = list(statuses.values())
    resent, reports = sum(before != after for before, after in zip(seen, seen[1:])), len(seen) - 1
    figures.target(resent < reports / 2, f"under a job, {resent} of {reports} reports held a new status")


def compare(figures: Figures, state: str, gpuward: Gpuward, peers: Peers, wait: Callable[[], None]) -> None:
    programs = [gpuward.agent, *(peer.program for peer in peers.exporters()), peers.bare]
    before = {program.name: Usage(program) for program in programs}
    wait()
    after = {program.name: Usage(program) for program in programs}
    cores = {name: usage.cores_since(before[name]) for name, usage in after.items()}
    private = {name: usage.private_mib() for name, usage in after.items()}
    for name, usage in after.items():
        memory = f"{private[name]:4.1f} MiB private, {usage.mib['VmRSS']:4.1f} MiB resident"
        figures.note(f"{state}: {name:<20} {cores[name]:6.3%} of a core, {memory}")

    ours, bare, all_smi = gpuward.agent.name, peers.bare.name, peers.all_smi.program.name
    figures.note(f"{state}: the agent's threads: {after[ours].profile_since(before[ours])}")
    lighter = min(peers.nvitop.program.name, all_smi, key=lambda name: cores[name])
    ratio = cores[ours] / cores[lighter]
    figures.target(ratio <= 0.5, f"{state}: {ratio:.2f} of the CPU of {lighter}; at most 0.50")
    plain = peers.all_smi_without_processes.program.name
    figures.note(f"{state}: {cores[ours] / cores[plain]:.2f} of the CPU of {plain}, which lists no processes")
    excess = private[ours] - private[bare]
    figures.target(excess <= 5, f"{state}: {excess:+.1f} MiB of private memory against {bare}; at most +5")
    ratio = private[ours] / private[all_smi]
    figures.target(ratio < 1, f"{state}: {ratio:.2f} of the private memory of {all_smi}; under 1")
