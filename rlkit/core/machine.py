"""Refuses at the start a run that could not fit in RAM, and names the setting to lower."""

import bisect
import contextlib
import copy
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlkit.core.errors import ConfigError, brief

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_USABLE_FRACTION = 0.8  # TensorFlow and the envs need the rest.


class Widths(NamedTuple):
    """What a task adds to the estimate. The defaults are the least that any task could."""

    vector: int = 1  # Numbers in an observation, apart from its images.
    pixels: int = 0
    outputs: int = 1
    players: int = 1
    actions: int = 1  # Numbers in a flat action.
    new_pixels: int = 0  # Those that an observation does not share with the one before.
    boxes: int = 0  # The action's components that are continuous.
    tables: int = 0  # Of entities, with each Sequence and Graph.


def require_memory(config: Any, bytes_for: Callable[[Any], float]) -> None:
    """`bytes_for` estimates from below, so that no run is refused that would have fitted."""
    total, needed = memory_limit(), _as_float(bytes_for, config)
    if total is None or needed <= _USABLE_FRACTION * total:
        return

    def with_value(name: str, value: Any) -> float:
        object.__setattr__(changed := copy.copy(config), name, value)
        return _as_float(bytes_for, changed)

    # The setting to blame is the one whose return to its default, or halving, saves the most.
    sizes = {n: v for n, v in vars(config).items() if type(v) in (int, float) or _is_widths(v)}
    lowered = {n: _lowered(v, getattr(type(config), n, None)) for n, v in sizes.items()}
    name = min(lowered, key=lambda n: with_value(n, lowered[n]))
    value, advice = sizes[name], "Lower it."
    if type(value) is int:
        candidates = range(1, min(value, 2**62))
        fitting = bisect.bisect(candidates, total / 2, key=lambda size: with_value(name, size))
        advice = f"Lower it to about {fitting:,}." if fitting else advice
    shown = f"{value:,}" if type(value) is int and value < 2**62 else brief(value)
    raise ConfigError(
        f"{name} is {shown}, so this run needs at least {needed / 1e9:,.1f} GB of RAM, and this "
        f"process may use {total / 1e9:,.1f} GB. {advice}"
    )


def memory_limit() -> int | None:
    """The least of the machine's RAM, and the limits of this process's cgroup and its parents."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError):
        for path in _limit_files():
            with contextlib.suppress(ValueError, OSError):  # It may say "max".
                limits.append(int(path.read_text()))
    return min(limits, default=None)


def _limit_files() -> Iterator[Path]:
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            if not controllers:  # Version 2.
                yield _CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def _as_float(bytes_for: Callable[[Any], float], config: Any) -> float:
    try:
        return float(bytes_for(config))
    except OverflowError:
        return math.inf


def _is_widths(value: Any) -> bool:
    return isinstance(value, tuple) and all(type(item) is int for item in value)


def _lowered(value: Any, default: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(min(item // 2, 256) for item in value)
    half = max(value // 2, 1) if type(value) is int else value / 2
    return min(half, default) if type(default) is type(value) else half
