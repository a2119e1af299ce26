"""Statistics for an observation with tables: a row's feature has the same ones in every slot."""

import dataclasses
from typing import Any

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.policies.normalizer import Normalizer, Scaling
from rlkit.spaces import EnvSpec


@dataclasses.dataclass
class _Part:
    places: Array  # The columns of `vector`, as [rows, width].
    flags: slice | None  # Of its real rows.
    is_critic_only: bool
    statistics: Normalizer


class LeafNormalizer(Normalizer):
    """Keeps each leaf's statistics apart. Padding counts for nothing."""

    def __init__(self, spec: EnvSpec, columns: Array, damps_sparse: bool = False) -> None:
        super().__init__(columns)
        self._spec, self._parts, placed = spec, list[_Part](), spec.observations.placed_leaves()
        flags = {leaf.axis: at for leaf, at in placed if leaf.treatment.part.endswith("mask")}
        for leaf, at in placed:
            if not leaf.is_image and columns[at].any():
                places = np.arange(at.start, at.stop).reshape(leaf.shape[0] if leaf.axis else 1, -1)
                own = Normalizer(columns[places[0]], damps_sparse)
                self._parts.append(
                    _Part(places, flags.get(leaf.axis), leaf.treatment.is_critic_only, own)
                )

    def add(self, rows: Array) -> None:
        for part in self._parts:
            (slots, width), first = part.places.shape, part.places[0, 0]
            own = rows[:, first : first + slots * width].reshape(len(rows), slots, width)
            is_real = slice(None) if part.flags is None else rows[:, part.flags] != 0
            part.statistics.add(own[is_real].reshape(-1, width))

    def blank(self) -> Normalizer:
        return LeafNormalizer(self._spec, self.columns)

    def merge(self, other: Any) -> None:
        for part, twin in zip(self._parts, other._parts, strict=True):
            part.statistics.merge(twin.statistics)

    def adopt(self, scaling: Scaling) -> None:
        """The critics start afresh, and so do the statistics of what only they see."""
        for part in (part for part in self._parts if not part.is_critic_only):
            own = (array[part.places[0]] for array in scaling.describe().values())
            part.statistics.adopt(Scaling(*own))

    def scaling(self) -> Scaling:
        arrays = np.outer([0, 1, np.inf], np.ones(len(self.columns)))
        for part in self._parts:
            own = part.statistics.scaling().describe().values()
            arrays[:, part.places] = np.array([*own])[:, None]
        return Scaling(*arrays)

    def get_state(self) -> State:
        return {"leaves": [part.statistics.get_state() for part in self._parts]}

    def set_state(self, state: State) -> None:
        for part, saved in zip(self._parts, state["leaves"], strict=True):
            part.statistics.set_state(saved)


def normalizer_for(spec: EnvSpec, is_on: bool, damps_sparse: bool) -> Normalizer:
    columns = spec.normalizable_columns() & is_on
    if spec.has_tables or spec.has_hidden:
        return LeafNormalizer(spec, columns, damps_sparse)
    return Normalizer(columns, damps_sparse)
