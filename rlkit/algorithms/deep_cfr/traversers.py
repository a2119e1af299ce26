"""Traversals as jobs, which a worker runs on its own copy of the game."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np

from rlkit.algorithms.deep_cfr.baseline import Baseline, ValueSamples
from rlkit.algorithms.deep_cfr.packed_rows import PackedRows
from rlkit.algorithms.deep_cfr.traversal import Samples, traverse
from rlkit.core import phases
from rlkit.core.storage import Array
from rlkit.games.loading import GameSource
from rlkit.games.reading import keys_of
from rlkit.games.tree import GameTree
from rlkit.policies.game_inputs import GameInputs
from rlkit.policies.strategy import Strategies


@dataclasses.dataclass(frozen=True)
class Rules:
    inputs: GameInputs
    cached_nodes: int
    shares_histories: bool
    exploration: float | None  # For outcome sampling.
    hands: int = 2  # On each board, for public sampling.


@dataclasses.dataclass(frozen=True)
class Plan:
    """Who plays how in a batch of traversals."""

    traverser: int | None
    strategies: Strategies
    baseline: Baseline | None = None
    uniform_players: Collection[int] = ()


@dataclasses.dataclass(frozen=True)
class Rows:
    """Samples with their information states' canonical tensors, so that they need no tree."""

    keys: Array
    players: Array
    tensors: Array
    legal: Array
    values: Array
    weights: Array

    @classmethod
    def of(cls, samples: Samples, tree: GameTree, inputs: GameInputs) -> Self:
        names = "key", "player", "tensor", "legal"
        keys, players, tensors, legal = (tree.infos[name][samples.infos] for name in names)
        if inputs.has_canonical:
            return cls.canonical(players, tensors, legal, samples.values, samples.weights, inputs)
        return cls(keys, players, tensors, legal, samples.values, samples.weights)

    @classmethod
    def canonical(
        cls,
        players: Array,
        tensors: Array,
        legal: Array,
        values: Array,
        weights: Array,
        inputs: GameInputs,
    ) -> Self:
        tensors = inputs.canonical(tensors)
        return cls(keys_of(players, tensors, legal), players, tensors, legal, values, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """Between processes, the tensors go packed. Most of their columns then take a bit."""
        tensors = PackedRows.of(self.tensors, np.ones(self.tensors.shape[1]))
        return _unpacked_rows, (vars(self) | {"tensors": tensors},)

    def with_choice(self) -> "Rows":
        """Leaves out forced moves, which teach nothing."""
        kept = self.legal.sum(axis=1) > 1
        return self if kept.all() else Rows(*(column[kept] for column in vars(self).values()))


def _unpacked_rows(fields: dict[str, Any]) -> Rows:
    return Rows(**fields | {"tensors": fields["tensors"][np.arange(len(fields["keys"]))]})


@dataclasses.dataclass(frozen=True)
class Batch:
    """The fields are those of a `Traversal`."""

    advantages: Rows
    strategies: Rows
    count: int
    nodes: int
    entries: int
    values: ValueSamples | None


def joined(parts: Sequence[Any]) -> Any:
    """Joins batches, or equal fields of them: numbers are added, and arrays put end to end."""
    first = parts[0]
    if len(parts) == 1 or first is None:
        return first
    if isinstance(first, Batch | Rows | ValueSamples):
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return type(first)(*map(joined, fields))
    return np.concatenate(parts) if isinstance(first, np.ndarray) else sum(parts)


class JobRunner(abc.ABC):
    """What a worker holds: one way of sampling, on its own copy of the game."""

    def run(
        self, plan: Plan, jobs: Sequence[tuple[int, int]], max_entries: int, nodes_before: int
    ) -> list[Batch]:
        """Each job is a number of traversals, and a seed."""
        batches = list[Batch]()

        def announce(nodes: int) -> None:
            nodes += nodes_before + sum(batch.nodes for batch in batches)
            phases.announce(traversing(plan.traverser, nodes))

        for count, seed in jobs:
            rng = np.random.default_rng(seed)
            batches.append(self._sample(plan, count, rng, max_entries, announce))
        self._last_plan = plan  # While it lives, a worker need not build its Keras encoders again.
        return batches

    @abc.abstractmethod
    def _sample(
        self,
        plan: Plan,
        count: int,
        rng: np.random.Generator,
        max_entries: int,
        announce: Callable[[int], None],
    ) -> Batch: ...

    def close(self) -> None:  # noqa: B027
        """There is nothing to release."""


class Traverser(JobRunner):
    """A cache of the game's tree. What it holds changes the speed of a job, and not its result."""

    def __init__(self, source: GameSource, rules: Rules) -> None:
        self.tree, self._rules = GameTree(source.game, rules.inputs.tensor_width), rules

    def _sample(
        self,
        plan: Plan,
        count: int,
        rng: np.random.Generator,
        max_entries: int,
        announce: Callable[[int], None],
    ) -> Batch:
        tree, rules = self.tree, self._rules
        if tree.nodes.size > rules.cached_nodes:
            tree.keeps_states = False  # The game is too large for a cache to pay.
        if not tree.keeps_states:
            tree.clear()
        result = traverse(
            tree,
            plan.strategies,
            plan.traverser,
            np.array([count]) if rules.shares_histories else np.ones(count, np.int64),
            rng,
            exploration=rules.exploration,
            uniform_players=plan.uniform_players,
            baseline=plan.baseline,
            max_entries=max_entries,
            on_level=announce,
        )
        rows = (Rows.of(x, tree, rules.inputs) for x in (result.advantages, result.strategies))
        work = result.count, result.nodes, result.entries
        return Batch(next(rows), next(rows), *work, result.values)


def traversing(player: int | None, nodes: int) -> str:
    return f"traversing for player {player or 0}: {nodes:,} nodes"
