"""The agent's effect on a job that never stops, while the agent is switched on and off in short rounds."""

from __future__ import annotations

import bisect
import itertools
import signal
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from figures import Figures, Interval
from job import FLOP_A_STEP, Job, Step, launches, products, products_of_zeroes
from stack import Gpuward
from usage import Usage

WARMING_SECONDS = 3


@dataclass
class Switch:
    name: str
    round_seconds: float
    turn: Callable[[bool], None]


@dataclass
class Block:
    """The time of each step in three rounds that ran one after another."""

    on: list[float]
    off: list[float]
    off_again: list[float]


def measure(figures: Figures, gpuward: Gpuward, job: Job, seconds: int) -> None:
    # A frozen agent does all that is overdue when it wakes, so it works harder in its rounds than it usually does.
    def freeze(on: bool) -> None:
        gpuward.agent.signal_family(signal.SIGCONT if on else signal.SIGSTOP)

    # A frozen agent still has NVML open. A paused one has not, and each resume starts NVML and probes CUDA.
    def pause(on: bool) -> None:
        gpuward.command(*(["resume"] if on else ["pause", "--for=10m"]))

    def throughput(name: str, switch: Switch, work: Callable[[], Step], share: float) -> None:
        blocks = interleave(gpuward, job, work, switch, seconds * share)
        rate, change, noise = contrast(blocks, steps_a_second)
        figures.target(
            change.mean - change.margin >= -0.002,
            f"{switch.name}, {len(blocks)} blocks: {name} at {rate * FLOP_A_STEP / 1e12:.1f} TFLOP/s "
            f"change by {change}; at least -0.2%. Off against off: {noise}",
        )

    def latency(switch: Switch, share: float) -> None:
        blocks = interleave(gpuward, job, launches, switch, seconds * share)
        p99, change, noise = contrast(blocks, lambda steps: sorted(steps)[len(steps) * 99 // 100])
        figures.target(
            change.mean <= abs(noise.mean) + noise.margin,
            f"{switch.name}, {len(blocks)} blocks: a p99 launch of {p99 * 1e6:.1f} µs "
            f"changes by {change}; within off against off: {noise}",
        )
        rate, change, noise = contrast(blocks, steps_a_second)
        figures.note(f"{switch.name}: {rate:,.0f} launches a second change by {change}. Off against off: {noise}")

    frozen, paused = Switch("running against frozen", 1, freeze), Switch("restarting against paused", 1, pause)
    # The noisier a figure, the more time it gets.
    throughput("products", frozen, products, 2)
    throughput("products of zeroes", frozen, products_of_zeroes, 1.35)
    latency(replace(frozen, round_seconds=0.25), 0.6)
    throughput("products of zeroes", paused, products_of_zeroes, 0.65)
    latency(paused, 0.65)


def steps_a_second(steps: list[float]) -> float:
    return 1 / statistics.fmean(steps)


def interleave(gpuward: Gpuward, job: Job, work: Callable[[], Step], switch: Switch, seconds: float) -> list[Block]:
    running = job.run(work, WARMING_SECONDS + seconds)
    time.sleep(WARMING_SECONDS)
    # Each round of a block takes each place in turn, so that a drift favours none of them.
    names = itertools.chain.from_iterable(itertools.cycle(itertools.permutations(["on", "off", "off_again"])))
    rounds, is_on, agent_cpu = [], True, {True: 0.0, False: 0.0}
    while not running.done():
        name = next(names)
        if is_on != (name == "on"):
            is_on = not is_on
            switch.turn(is_on)
        before = Usage(gpuward.agent)
        began = time.monotonic()
        time.sleep(switch.round_seconds)
        rounds.append((name, began, time.monotonic()))
        agent_cpu[is_on] += Usage(gpuward.agent).cpu_seconds - before.cpu_seconds
    if not is_on:
        switch.turn(True)
    if agent_cpu[True] <= 2 * agent_cpu[False]:
        sys.exit(f"The switch does not work: the agent took {agent_cpu[True]} s on, and {agent_cpu[False]} s off.")

    ends = running.result()

    def steps_between(began: float, ended: float) -> list[float]:
        within = ends[bisect.bisect(ends, began) : bisect.bisect(ends, ended)]
        return [end - start for start, end in zip(within, within[1:])]

    whole = iter((name, steps_between(began, ended)) for name, began, ended in rounds if ended < ends[-1])
    return [Block(**dict(three)) for three in zip(whole, whole, whole)]


def contrast(blocks: list[Block], figure: Callable[[list[float]], float]) -> tuple[float, Interval, Interval]:
    """A figure with the agent off, how it changes with the agent on, and how it changes with no cause."""
    rows = [(figure(block.on), figure(block.off), figure(block.off_again)) for block in blocks]
    return (
        statistics.fmean(off for _, off, _ in rows),
        Interval([2 * on / (off + again) - 1 for on, off, again in rows]),
        Interval([again / off - 1 for _, off, again in rows]),
    )
