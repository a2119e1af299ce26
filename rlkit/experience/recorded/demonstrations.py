"""Recorded episodes, packed end to end, and read as a replay buffer is."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import SpaceError
from rlkit.experience.off_policy.replay_buffer import ReplayBuffer
from rlkit.policies.normalizer import Normalizer
from rlkit.spaces import EnvSpec

_BLOCK_BYTES = 1 << 20  # Work on all rows goes in blocks, so that it copies little at a time.


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """A row for each observation, which is stored once. An episode's last has no step."""

    records: Array
    actions: Array
    remaining: Array  # The steps of the episode after this one's. It is -1 where there is no step.
    rewards: Array  # This and the next are empty if the episodes did not have both.
    terminated: Array
    # The last steps whose next observation was not recorded, and only repeats their own.
    unfinished: Array = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    spec: EnvSpec | None = None  # If they come from a checkpoint.

    @classmethod
    def blank(cls, spec: EnvSpec, lengths: list[int], *, has_outcomes: bool = True) -> Self:
        """Room for episodes of so many steps."""
        remaining = np.concatenate([np.arange(n - 1, -2, -1, dtype=np.int32) for n in lengths])
        rows, outcomes = len(remaining), len(remaining) * has_outcomes
        actions = np.zeros((rows, spec.actions.width), np.float32)
        records = np.zeros(rows, spec.record)
        return cls(records, actions, remaining, np.zeros(outcomes), np.zeros(outcomes, bool))

    @classmethod
    def of_replay(cls, spec: EnvSpec, buffer: ReplayBuffer) -> Self:
        rows = buffer.by_episode()
        lasts = np.flatnonzero(buffer.steps_after(rows) == 0)
        data = cls.blank(spec, np.diff(lasts, prepend=-1).tolist())
        for name in ("actions", "rewards", "terminated"):
            getattr(data, name)[data.steps] = buffer.take(name, rows)
        for side, shift in (("next_observations", 1), ("observations", 0)):
            for block in data.blocks(len(rows)):
                for field, values in buffer.observed(side, rows[block]).items():
                    data.records[field][data.steps[block] + shift] = values
        return data

    @functools.cached_property
    def steps(self) -> Array:
        """The rows that have a step."""
        return np.flatnonzero(self.remaining >= 0).astype(
            np.min_scalar_type(-len(self.remaining) - 1)
        )

    def lengths(self) -> Array:
        """The steps of each episode."""
        return np.diff(np.flatnonzero(self.remaining < 0), prepend=-1) - 1

    def whole_transitions(self, *, needs_every_next: bool) -> Self:
        """Leaves out the steps that lack their next observation. A termination can do without."""
        dropped = self.unfinished[needs_every_next | ~self.terminated[self.unfinished]]
        if not len(dropped):
            return self
        arrays = {name: np.delete(x, dropped + 1, axis=0) for name, x in self.get_state().items()}
        lengths = self.lengths()
        is_shorter = np.isin(np.flatnonzero(self.remaining < 0), dropped + 1)
        arrays["remaining"] -= np.repeat(is_shorter, lengths + 1 - is_shorter)
        return type(self)(**arrays)

    def held_out(self, fraction: float, rng: np.random.Generator) -> Array:
        """Flags this fraction of the episodes, but never all."""
        count = np.count_nonzero(self.remaining < 0)
        return rng.permutation(count) < min(math.ceil(fraction * count), count - 1)

    def require_fit(self, spec: EnvSpec) -> None:
        if (self.records.dtype, self.actions.shape[1]) != (spec.record, spec.actions.width):
            raise SpaceError("The demonstrations were made for other spaces than this env's.")

    def blocks(self, count: int) -> Iterator[slice]:
        size = max(_BLOCK_BYTES // self.records.itemsize, 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def show_to(self, normalizer: Normalizer, rows: Array) -> None:
        for block in self.blocks(len(rows)):
            normalizer.observe(self.records[rows[block]])

    def take(self, name: str, rows: Array) -> Array:
        return getattr(self, name).take(rows, axis=0)

    def vectors(self, name: str, rows: Array) -> Array:
        return self.records["vector"][rows + (name == "next_observations")]

    def observed(self, name: str, rows: Array) -> dict[str, Array]:
        records = self.records.take(rows + (name == "next_observations"))
        names = (x for x in records.dtype.names or () if x != "pixels" or records[x].shape[-1])
        return {field: records[field] for field in names}

    def steps_after(self, rows: Array) -> Array:
        return self.remaining[rows]

    def later(self, rows: Array, steps: Array) -> Array:
        return rows + steps

    def get_state(self) -> State:
        names = "records", "actions", "remaining", "rewards", "terminated"
        return {name: getattr(self, name) for name in names}
