"""Runs a measurement in a fresh process, so that start-up and memory count. Needs Linux."""

import concurrent.futures
import dataclasses
import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from absl import app, flags

PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "The Python that has the peers.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The seeds.")
CORE = flags.DEFINE_integer("core", 0, "The core to run on.")


@dataclasses.dataclass(frozen=True)
class Measured:
    value: Any
    seconds: float
    peak_gigabytes: float


def process() -> concurrent.futures.Executor:
    context = multiprocessing.get_context("spawn")  # A fork after TensorFlow has run would hang.
    return concurrent.futures.ProcessPoolExecutor(1, context)


def isolated(job: Callable[[], Any]) -> Measured:
    started = time.monotonic()
    with process() as pool:
        value, peak = pool.submit(_with_peak, job).result()
        return Measured(value, time.monotonic() - started, peak)


def resident_gigabytes(pid: object = "self") -> tuple[float, float]:
    """A process's memory now, and at its peak."""
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    now, peak = (round(int(status[name].split()[0]) * 1024 / 1e9, 3) for name in ("VmRSS", "VmHWM"))
    return now, peak


def print_row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print("| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |", flush=True)


def chosen_part(argv: list[str], parts: Mapping[str, Callable[[], None]]) -> Callable[[], None]:
    if len(argv) != 2 or argv[1] not in parts:
        raise app.UsageError(f"Name one part: {', '.join(parts)}.")
    return parts[argv[1]]


def _with_peak(job: Callable[[], Any]) -> tuple[Any, float]:
    return job(), resident_gigabytes()[1]
