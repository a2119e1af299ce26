"""A call's budget, and its progress on standard error: a bar on a terminal, else plain lines."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

Report: TypeAlias = Callable[[int, Mapping[str, float]], None]

_SECONDS_BETWEEN_LINES = 5.0
_HEADLINES = {"return_mean": "return", "nash_conv": "NashConv", "payoff_vs_uniform": "vs uniform"}


@dataclasses.dataclass(frozen=True)
class Budget:
    """Ends at `stop` units or after `seconds`, whichever is given and comes first."""

    unit: str
    start: int
    stop: int | None
    seconds: float | None
    began: float = dataclasses.field(default_factory=time.monotonic)

    def share_spent(self, position: int) -> float:
        shares = [0.0]
        if self.stop is not None:
            is_reached = position >= self.stop
            shares.append(1.0 if is_reached else (position - self.start) / (self.stop - self.start))
        if self.seconds is not None:
            shares.append((time.monotonic() - self.began) / self.seconds)
        return min(max(shares), 1.0)

    def seconds_left(self) -> float | None:
        return self.seconds and self.seconds - (time.monotonic() - self.began)

    def is_spent(self, position: int) -> bool:
        return self.share_spent(position) == 1.0


class _Status:
    """Words the latest iteration. The first is left out of the time estimate, as it compiles."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._first: tuple[float, float] | None = None
        self._headlines: dict[str, float] = {}

    def text(self, position: int, metrics: Mapping[str, float]) -> str:
        budget, now = self._budget, time.monotonic()
        self._headlines |= {word: metrics[k] for k, word in _HEADLINES.items() if k in metrics}
        total = "" if budget.stop is None else f"/{budget.stop:,}"
        counted = "steps" if budget.unit == "steps" else "nodes"
        parts = [
            f"{position:,}{total} {budget.unit}",
            f"{metrics['steps_per_second']:,.0f} {counted}/s",
            *(f"{word} {value:.4g}" for word, value in self._headlines.items()),
        ]
        share = budget.share_spent(position)
        self._first = self._first or (now, share)
        if share == 1:
            parts.append(f"took {_clock(now - budget.began)}")
        elif share > self._first[1]:
            pace = (now - self._first[0]) / (share - self._first[1])
            parts.append(f"{_clock(pace * (1 - share))} left")
        return "  ".join(parts)


@contextlib.contextmanager
def show_progress(budget: Budget, title: str, enabled: bool) -> Iterator[Report]:
    """Yields `report(position, metrics)`, to call after each iteration."""
    if not enabled:
        yield lambda position, metrics: None
        return
    status, console = _Status(budget), Console(stderr=True)
    if not console.is_interactive or console.is_jupyter:
        last_line = -_SECONDS_BETWEEN_LINES

        def print_line(position: int, metrics: Mapping[str, float]) -> None:
            nonlocal last_line
            text, elapsed = status.text(position, metrics), time.monotonic() - budget.began
            if elapsed - last_line >= _SECONDS_BETWEEN_LINES or budget.is_spent(position):
                print(f"{title}  {text}", file=sys.stderr, flush=True)
                last_line = elapsed

        yield print_line
        return
    words = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    columns = (TextColumn(title, markup=False), BarColumn(bar_width=None), words)
    with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=1.0)
        yield lambda position, metrics: bar.update(
            task, completed=budget.share_spent(position), description=status.text(position, metrics)
        )


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
