"""Running statistics, and the frozen scaling that a policy takes from them."""

import dataclasses
from typing import Any

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.spaces import ObservationLayout
from rlkit.storage.documents import copy_into

_LIMIT = 10.0  # In standard deviations.
_INHERITED_SAMPLES = 100_000
_FLOAT32 = np.dtype(np.float32)


class Moments:
    """The mean and variance of each column of all rows seen, in float64."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.mean = np.zeros(width)
        self._squared_deviations = np.zeros(width)

    def add(self, rows: Array) -> None:
        """Merges rows of shape [n, width]."""
        if len(rows):
            # NumPy is slow along a short last axis.
            rows = np.array(rows, np.float64, order="F" if len(rows) > rows.shape[1] else "C")
            rows -= (mean := rows.sum(axis=0) / len(rows))
            self._pool(len(rows), mean, np.square(rows, out=rows).sum(axis=0))

    def merge(self, other: "Moments") -> None:
        if other.count:
            self._pool(other.count, other.mean, other._squared_deviations)

    def _pool(self, count: int, mean: Array, squared_deviations: Array) -> None:
        """The pairwise rule of Chan, Golub and LeVeque."""
        if not self.count:
            self.count, self.mean = count, mean.copy()
            self._squared_deviations = squared_deviations.copy()
            return
        shift, total = mean - self.mean, self.count + count
        self._squared_deviations += squared_deviations
        self._squared_deviations += np.square(shift) * (self.count * count / total)
        self.mean = self.mean + shift * (count / total)
        self.count = total

    def inverse_std(self) -> Array:
        """It is 1 for a constant column."""
        return 1 / np.where((std := self.std()) > 0, std, 1.0)

    def std(self) -> Array:
        """It is 0 for a column that has varied by rounding at most."""
        std = np.sqrt(self._squared_deviations / max(self.count, 1))
        return std * (std > 1e-11 * np.abs(self.mean) + 1e-12)

    def get_state(self) -> State:
        return {"count": self.count, "mean": self.mean, "deviations": self._squared_deviations}

    def set_state(self, state: State) -> None:
        self.count = int(state["count"])
        copy_into(self.mean, state["mean"])
        copy_into(self._squared_deviations, state["deviations"])


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """Maps raw vectors to float32 network inputs: centre, scale, then clip to `limit`."""

    mean: Array
    scale: Array
    limit: Array
    _floor: Array = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_floor", -self.limit)

    def __call__(self, vector: Any, ops: Ops = NUMPY, remainder: Array | None = None) -> Any:
        """`remainder` is the scaled part of the mean that `ops.real` is too narrow to hold."""
        scaled = ops.cast(vector, ops.real)
        scaled -= self.mean
        scaled *= self.scale
        if remainder is not None:  # After the scale, where no converter can fold it into the mean.
            scaled -= remainder
        return ops.cast(ops.maximum(ops.minimum(scaled, self.limit), self._floor), _FLOAT32)

    def describe(self) -> State:
        return {"mean": self.mean, "scale": self.scale, "limit": self.limit}

    def moved(self, old: ObservationLayout, new: ObservationLayout) -> "Scaling":
        """For a layout with other numbers of rows. A leaf that `old` lacks is left as it is."""
        arrays = np.outer([0, 1, np.inf], np.ones(new.vector_width))
        places = {leaf.path: (leaf, at) for leaf, at in old.placed_leaves() if not leaf.is_image}
        for leaf, columns in new.placed_leaves():
            if leaf.path in places and leaf.size:
                twin, at = places[leaf.path]
                rows = (twin.shape[0], leaf.shape[0]) if leaf.axis else (1, 1)
                own = np.array([self.mean[at], self.scale[at], self.limit[at]])
                arrays[:, columns] = np.tile(own[:, : own.shape[1] // rows[0]], rows[1])
        return Scaling(*arrays)


class Normalizer(Moments):
    """Statistics of observation vectors, applied only to the `columns` that are flagged."""

    def __init__(self, columns: Array, damps_sparse: bool = False) -> None:
        super().__init__(len(columns))
        self.columns, self.is_on = columns, bool(columns.any())
        self._nonzeros = np.zeros(len(columns)) if damps_sparse else None

    def add(self, rows: Array) -> None:
        super().add(rows)
        if self._nonzeros is not None:
            self._nonzeros += np.count_nonzero(rows, axis=0)

    def observe(self, records: Array) -> None:
        if self.is_on:
            self.add(records.ravel()["vector"])

    def scaling(self) -> Scaling:
        scale = self.inverse_std()
        if self._nonzeros is not None:  # A rare value then has about size 1, however rare it is.
            scale *= np.sqrt((self._nonzeros + 1) / (self.count + 1))
        return Scaling(
            mean=np.where(self.columns, self.mean, 0.0),
            scale=np.where(self.columns, scale, 1.0),
            limit=np.where(self.columns, _LIMIT, np.inf),
        )

    def blank(self) -> "Normalizer":
        """One like it that has seen nothing, to `merge` later."""
        return Normalizer(self.columns)

    def adopt(self, scaling: Scaling) -> None:
        """Takes over a trained policy's scaling, with the weight of many samples."""
        deviations = _INHERITED_SAMPLES / np.square(scaling.scale)
        self.set_state(
            {"count": _INHERITED_SAMPLES, "mean": scaling.mean, "deviations": deviations}
        )

    def get_state(self) -> State:
        return super().get_state() | (
            {} if self._nonzeros is None else {"nonzeros": self._nonzeros}
        )

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self._nonzeros is not None:
            self._nonzeros[...] = state.get("nonzeros", self.count)
