"""The job: a PyTorch process that repeats one step without a break, and notes when each one ends."""

from __future__ import annotations

import multiprocessing
import os
import time
from array import array
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor

SIDE = 8192
PRODUCTS_A_STEP = 8
FLOP_A_STEP = PRODUCTS_A_STEP * 2 * SIDE**3

Step = Callable[[], None]


def products(of_zeroes: bool = False) -> Step:
    """Large matrix products by cuBLAS. Random numbers hold a card at its power limit, where its clock wanders."""
    import torch

    fill = torch.zeros if of_zeroes else torch.randn
    left, right, product = (fill(SIDE, SIDE, dtype=torch.bfloat16, device="cuda") for _ in range(3))

    def step() -> None:
        for _ in range(PRODUCTS_A_STEP):
            torch.mm(left, right, out=product)
        torch.cuda.synchronize()

    return step


def products_of_zeroes() -> Step:
    """These draw less power, so that a small loss stands out, and is not repaid by a higher clock."""
    return products(of_zeroes=True)


def launches() -> Step:
    """One tiny kernel, and the wait for it."""
    import torch

    number, stream = torch.ones(1, device="cuda"), torch.cuda.current_stream()

    def step() -> None:
        number.neg_()
        stream.synchronize()

    return step


def repeat(work: Callable[[], Step], until: float) -> array[float]:
    os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES="0")
    step, ends = work(), array("d")
    step()
    while (now := time.monotonic()) < until:
        ends.append(now)
        step()
    return ends


class Job(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.pid = self.submit(os.getpid).result()
        for work in (launches, products):
            self.run(work, 0).result()

    def run(self, work: Callable[[], Step], seconds: float) -> Future[array[float]]:
        """Gives the end of each step, on the monotonic clock that all processes share."""
        return self.submit(repeat, work, time.monotonic() + seconds)
