"""What the benchmark prints: one line for each figure, and whether it met its target."""

from __future__ import annotations

import statistics


class Figures:
    all_met = True

    def target(self, is_met: bool, figure: str) -> None:
        self.all_met &= is_met
        print(f"{'met' if is_met else 'MISSED':<7} {figure}", flush=True)

    def note(self, figure: str) -> None:
        print(f"{'':<7} {figure}", flush=True)


class Interval:
    """The mean of some relative changes, and its 95% confidence interval."""

    def __init__(self, changes: list[float]) -> None:
        freedom = len(changes) - 1
        # Student's t, to within 2% from 3 degrees of freedom.
        quantile = 1.96 + 2.4 / freedom + 3.5 / freedom**2
        self.mean = statistics.mean(changes)
        self.margin = quantile * statistics.stdev(changes) / len(changes) ** 0.5

    def __str__(self) -> str:
        return f"{self.mean:+.3%} ± {self.margin:.3%}"
