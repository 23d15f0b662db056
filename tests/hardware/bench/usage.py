"""What a program and its descendants use."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import Counter
from pathlib import Path

from stack import Program


def cpu_seconds(pid: int) -> float:
    """Of all its threads, past and present, to the nanosecond; and of its past children, to the tick."""
    # The number that clock_getcpuclockid gives.
    own = time.clock_gettime(~pid << 3 | 2)
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return own + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


class Usage:
    def __init__(self, program: Program) -> None:
        program.wait_until("to be running", lambda: True)
        self.at = time.monotonic()
        self.cpu_seconds = 0.0
        self.mib = {"RssAnon": 0.0, "VmSwap": 0.0, "VmRSS": 0.0}
        # By the thread's name, with a child's marked as such.
        self.thread_nanoseconds: Counter[str] = Counter()
        for pid in program.family():
            # A child that ends meanwhile is counted in its parent next time.
            with contextlib.suppress(OSError):
                self.add(pid, "" if pid == program.process.pid else "child's ")

    def add(self, pid: int, owner: str) -> None:
        self.cpu_seconds += cpu_seconds(pid)
        for field, kib in re.findall(r"(RssAnon|VmSwap|VmRSS):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            self.mib[field] += int(kib) / 1024
        for thread in Path(f"/proc/{pid}/task").iterdir():
            name = "main" if thread.name == str(pid) else (thread / "comm").read_text().strip()
            self.thread_nanoseconds[owner + name] += int((thread / "schedstat").read_text().split()[0])

    def private_mib(self) -> float:
        return self.mib["RssAnon"] + self.mib["VmSwap"]

    def cores_since(self, before: Usage) -> float:
        return (self.cpu_seconds - before.cpu_seconds) / (self.at - before.at)

    def profile_since(self, before: Usage) -> str:
        spent = self.thread_nanoseconds - before.thread_nanoseconds
        cores = {name: nanoseconds / 1e9 / (self.at - before.at) for name, nanoseconds in spent.most_common()}
        cores["threads and children that ended"] = max(0, self.cores_since(before) - sum(cores.values()))
        return ", ".join(f"{name} {share:.3%}" for name, share in cores.items())
