"""Timing, and the statistics that are computed from it."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ParamSpec

from .support import MIB, T

P = ParamSpec("P")


@dataclass(frozen=True)
class Figure:
    median: float
    p99: float
    samples: int
    unit: str


class Recorder:
    """Collects one contender's figures in one suite."""

    def __init__(self, seconds: float, selected_workloads: set[str] | None) -> None:
        self.seconds, self.selected_workloads = seconds, selected_workloads
        self.samples: dict[tuple[str, str], list[float]] = {}

    def is_selected(self, *workloads: str) -> bool:
        return self.selected_workloads is None or not self.selected_workloads.isdisjoint(workloads)

    def add(self, workload: str, seconds: float) -> None:
        self.samples.setdefault((workload, "ms"), []).append(seconds * 1000)

    def add_size(self, workload: str, size: int) -> None:
        self.samples.setdefault((workload, "MiB"), []).append(size / MIB)

    def time(self, workload: str, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        started_at = time.perf_counter()
        result = action(*args, **kwargs)
        self.add(workload, time.perf_counter() - started_at)
        return result

    def iter_rounds(self, weight: float = 1, min_rounds: int = 5) -> Iterator[int]:
        """Yields up to 2,000 round indexes for `seconds * weight` seconds; only one if `seconds` is 0."""
        deadline, min_rounds = time.monotonic() + self.seconds * weight, min_rounds if self.seconds else 1
        return itertools.takewhile(lambda n: n < min_rounds or time.monotonic() < deadline, range(2000))

    def compute_figures(self) -> dict[str, Figure]:
        def compute_figure(sorted_samples: list[float], unit: str) -> Figure:
            median, p99 = (
                sorted_samples[math.ceil(quantile * len(sorted_samples)) - 1] for quantile in (0.5, 0.99)
            )
            return Figure(median, p99, len(sorted_samples), unit)

        return {name: compute_figure(sorted(samples), unit) for (name, unit), samples in self.samples.items()}
