"""Fills Deep CFR's memories from traversals, in batches that fit in memory."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from rlkit import machine, seeding
from rlkit.config import Config, setting
from rlkit.errors import GameError
from rlkit.games.protocol import Game
from rlkit.games.reservoir import Reservoir
from rlkit.games.survey import survey
from rlkit.games.traversal import Samples, TooManyNodes, Traversal, traverse
from rlkit.games.tree import GameTree
from rlkit.policies.strategy import Strategies, with_player
from rlkit.storage import Array, State

_MAX_BATCH = 1 << 16  # Traversals.
_HALF_FADING_VISITS = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerConfig(Config):
    num_traversals: int | None = setting(
        None,
        f"Traversals for each player in an iteration. none is one batch: as many as visit "
        f"batch_nodes, up to {_MAX_BATCH:,}.",
        at_least=1,
    )
    sampling: str = setting(
        "external",
        "external follows all of the traverser's actions. outcome follows one, for wide or deep games.",
        choices=("external", "outcome"),
    )
    exploration: float = setting(
        0.6, "Share of uniform play in the traverser's outcome sampling.", above=0, at_most=1
    )
    batch_nodes: int = setting(
        100_000, "Nodes that one batch of traversals aims to visit. It bounds memory.", at_least=100
    )
    memory_capacity: int = setting(500_000, "Rows of each reservoir.", at_least=1)
    merge_samples: bool = setting(
        True, "Keeps one weighted mean for each information state, in place of single samples."
    )
    advantage_weight_power: float = setting(
        1.0, "Advantages of iteration t weigh t to this power.", at_least=0, at_most=10
    )
    negative_decay: float = setting(
        0.2,
        "Share of its negative advantages that a merged row loses in a batch of many visits.",
        at_least=0,
        at_most=1,
    )
    strategy_weight_power: float = setting(
        2.0, "Strategies of iteration t weigh t to this power.", at_least=0, at_most=10
    )


@dataclasses.dataclass
class Work:
    nodes: int = 0  # Counting each traversal apart.
    distinct_nodes: int = 0  # Counting a node that a batch's traversals share once.


class Sampler:
    """An advantage memory for each player, one strategy memory, and a cache of the game's tree."""

    def __init__(
        self, game: Game, config: SamplerConfig, seed: int, *, marks_player: bool = True
    ) -> None:
        """With `marks_player`, the strategy memory's inputs also say who is to act."""
        self._config, self._seed = config, seed
        facts = survey(game)
        self.input_scale, width = facts.input_scale, facts.tensor_width
        self._tree = GameTree(game, width)
        players, actions = self._tree.player_count, self._tree.action_count
        capacity, merge = config.memory_capacity, config.merge_samples
        row_bytes = (players + 1) * Reservoir.row_bytes(width + players, actions)
        machine.require_memory("memory_capacity", capacity, row_bytes)
        self.advantages = [Reservoir(capacity, width, actions, merge=merge) for _ in range(players)]
        self.strategies = Reservoir(capacity, width + players * marks_player, actions, merge=merge)
        self._batch_sizes = [1] * players
        self._work = Work()
        # Sees the tensors, legal flags and samples of each batch of strategies.
        self.on_strategies: Callable[[Array, Array, Samples], None] | None = None

    def collect(
        self, traverser: int, strategies: Strategies, iteration: int, *, averages: bool = True
    ) -> Work:
        """Runs one player's traversals of `iteration`, counted from 1.

        Without `averages`, the strategy memory is left alone.
        """
        config, players = self._config, self._tree.player_count
        rng = seeding.stream(self._seed, "traversals", iteration, traverser)
        self._work = Work()
        if config.num_traversals is None and iteration == 1:
            self._calibrate(traverser, strategies, rng)
        total = remaining = config.num_traversals or self._batch_sizes[traverser]
        advantage_weight = iteration**config.advantage_weight_power / total
        strategy_weight = iteration**config.strategy_weight_power / total
        while remaining:
            result = self._batch(traverser, strategies, remaining, rng)
            count = result.count
            self._store(self.advantages[traverser], result.advantages, advantage_weight, rng)
            remaining -= count
            if not averages:
                continue
            if players != 2:
                # An average strategy weighs each iteration by its own player's reach alone. The
                # traversal above has that only where there is exactly one other player.
                uniform = set(range(players)) - {(traverser + 1) % players}
                branching = traverser if players > 1 else None
                result = self._traverse(branching, strategies, count, rng, uniform)
            weight = strategy_weight * (count / result.count)
            self._store(self.strategies, result.strategies, weight, rng)
            if self.on_strategies is not None:
                infos, rows = self._tree.infos, result.strategies.infos
                self.on_strategies(infos["tensor"][rows], infos["legal"][rows], result.strategies)
        return self._work

    def _calibrate(self, traverser: int, strategies: Strategies, rng: np.random.Generator) -> None:
        """Grows the batch to its size before any sample is kept."""
        size = 0
        while self._batch_sizes[traverser] > 2 * size:
            size = self._batch(traverser, strategies, _MAX_BATCH, rng).count

    def _batch(
        self, traverser: int, strategies: Strategies, at_most: int, rng: np.random.Generator
    ) -> Traversal:
        """Runs one batch of traversals, and sizes the next after the work that it took."""
        count = min(self._batch_sizes[traverser], at_most)
        result = self._traverse(traverser, strategies, count, rng)
        fitting = math.ceil(result.count * self._config.batch_nodes / result.entries)
        self._batch_sizes[traverser] = min(fitting, 16 * self._batch_sizes[traverser], _MAX_BATCH)
        return result

    def _traverse(
        self,
        traverser: int | None,
        strategies: Strategies,
        count: int,
        rng: np.random.Generator,
        uniform_players: set[int] | None = None,
    ) -> Traversal:
        """Runs `count` traversals, or fewer if they turn out much larger than the last ones."""
        config = self._config
        if self._tree.nodes.size > 4 * config.batch_nodes:
            self._tree.keeps_states = False  # The game is too large for a cache to pay.
        if not self._tree.keeps_states:
            self._tree.clear()
        counts = np.array([count]) if config.merge_samples else np.ones(count, np.int64)
        try:
            result = traverse(
                self._tree,
                strategies,
                traverser,
                counts,
                rng,
                exploration=config.exploration if config.sampling == "outcome" else None,
                uniform_players=uniform_players or (),
                max_entries=20 * config.batch_nodes,
            )
        except TooManyNodes as error:
            if count > 1:
                return self._traverse(
                    traverser, strategies, max(count // 8, 1), rng, uniform_players
                )
            raise GameError(
                f"{error} External sampling follows every action of one player, and this game has "
                "too many such paths. Set sampling to outcome, or raise batch_nodes."
            ) from None
        self._work.nodes += result.nodes
        self._work.distinct_nodes += result.entries
        return result

    def _store(
        self, memory: Reservoir, samples: Samples, weight: float, rng: np.random.Generator
    ) -> None:
        infos, config = self._tree.infos, self._config
        has_choice = infos["legal"][samples.infos].sum(axis=1) > 1  # A forced move teaches nothing.
        rows, weights = samples.infos[has_choice], weight * samples.weights[has_choice]
        inputs = infos["tensor"][rows] * self.input_scale

        def fading(gained: Array) -> Array:
            # Fading a noisy mean would bias it, so this takes effect only with many visits.
            return config.negative_decay * gained / (gained + _HALF_FADING_VISITS * weight)

        if memory is self.strategies:
            inputs = with_player(inputs, infos["player"][rows], memory.inputs.shape[1])
        fades = memory is not self.strategies and config.sampling == "external"
        keys, legal, values = infos["key"][rows], infos["legal"][rows], samples.values[has_choice]
        memory.add(keys, inputs, legal, values, weights, rng, fading if fades else None)

    def get_state(self) -> State:
        return {
            "batch_sizes": list(self._batch_sizes),
            "advantages": [memory.get_state() for memory in self.advantages],
            "strategies": self.strategies.get_state(),
        }

    def set_state(self, state: State) -> None:
        self._batch_sizes = [int(size) for size in state["batch_sizes"]]
        for memory, saved in zip(self.advantages, state["advantages"], strict=True):
            memory.set_state(saved)
        self.strategies.set_state(state["strategies"])
