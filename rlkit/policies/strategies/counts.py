"""Makes neighbouring values alike, where a game's tensor gives a count such as a score one-hot.

Otherwise a network must learn each value on its own.
"""

import dataclasses
import functools
from typing import Any, Self, TypeAlias

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.policies.numpy_network import Dense

COUNTS_SOURCE = "counts"
# Each has a first column, and the one past its last.
Spans: TypeAlias = tuple[tuple[int, int], ...]

_WIDTHS = range(16, 1025)  # A shorter code is soon learned, and a longer one's product is slow.
_LEAST_SEEN = 8


def one_hot_spans(tensors: Array) -> Spans:
    """The long runs of columns that are one-hot in every row. Each takes the unused columns after it."""
    flags = np.count_nonzero(tensors, axis=0)
    before, spans, end = np.r_[0, flags.cumsum()], [], 0
    for start in np.flatnonzero(flags).tolist():
        stop = int(before.searchsorted(before[start] + len(tensors), "right")) - 1
        if start < end or before[stop] - before[start] != len(tensors):
            continue
        if ((tensors[:, start:stop] == 1).sum(axis=1) == 1).all():
            end = stop
            if stop - start in _WIDTHS and np.count_nonzero(flags[start:stop]) >= _LEAST_SEEN:
                spans.append((start, stop))
    return tuple(spans)


@functools.cache
def _recoding(width: int) -> Dense:
    """Adds a thermometer code. The flag stays, as the values may be categories without an order."""
    thermometer = (2 * np.tri(width) - 1) / width**0.5
    return Dense((thermometer + np.eye(width) / 2).astype(np.float32), np.zeros(width, np.float32))


@dataclasses.dataclass(frozen=True)
class CountEncoder:
    """A fixed layer, as wide as the tensor."""

    spans: Spans

    @classmethod
    def from_description(cls, description: State) -> Self:
        return cls(tuple((int(start), int(stop)) for start, stop in description["spans"]))

    def describe(self) -> State:
        return {"source": COUNTS_SOURCE, "spans": [list(span) for span in self.spans]}

    def __call__(self, vector: Array, pixels: Any) -> Array:
        return self.ops(vector, pixels, NUMPY)

    def ops(self, vector: Any, pixels: Any, ops: Ops) -> Any:
        parts, end = [], 0
        for start, stop in self.spans:
            parts += [vector[:, end:start]] if start > end else []
            parts.append(ops.dense(_recoding(stop - start), vector[:, start : (end := stop)]))
        return ops.concat(parts + ([vector[:, end:]] if end < vector.shape[1] else []))
