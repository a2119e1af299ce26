"""Runs a measurement in a fresh process, so that start-up and memory count. Needs Linux."""

import concurrent.futures
import dataclasses
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Measured:
    value: Any
    seconds: float
    peak_gigabytes: float


def isolated(job: Callable[[], Any]) -> Measured:
    started = time.monotonic()
    context = multiprocessing.get_context("spawn")  # A fork after TensorFlow has run would hang.
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        value, peak = pool.submit(_with_peak, job).result()
        return Measured(value, time.monotonic() - started, peak)


def resident_gigabytes() -> tuple[float, float]:
    """This process's memory now, and at its peak."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    now, peak = (round(int(status[name].split()[0]) * 1024 / 1e9, 2) for name in ("VmRSS", "VmHWM"))
    return now, peak


def markdown_row(*cells: object) -> str:
    return "| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |"


def _with_peak(job: Callable[[], Any]) -> tuple[Any, float]:
    return job(), resident_gigabytes()[1]
