"""Single Deep CFR (Steinberger 2019): the average strategy, from the advantage networks."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import GameError
from rlkit.policies.numpy_network import NumpyNetwork
from rlkit.policies.strategies.game_inputs import GameInputs
from rlkit.policies.strategies.information_states import tensor_of
from rlkit.policies.strategies.strategy import (
    Rebuild,
    Strategies,
    Strategy,
    by_seat,
    network_outputs,
    regret_matching,
    saved_network,
)


@dataclasses.dataclass
class NetworkArchive:
    """One player's past advantage networks, each with the weight of its iteration."""

    capacity: int
    networks: tuple[NumpyNetwork, ...] = ()
    weights: tuple[float, ...] = ()
    rebuild: Rebuild | None = None

    def add(self, network: NumpyNetwork, weight: float, rng: np.random.Generator) -> None:
        """When full, merges the two lightest neighbours: one, drawn by weight, gets both weights."""
        networks, weights = [*self.networks, network], [*self.weights, weight]
        if len(networks) > self.capacity:
            first = int(np.add(weights[:-1], weights[1:]).argmin())
            total = weights[first] + weights[first + 1]
            del networks[first + (rng.random() * total < weights[first])]
            weights[first : first + 2] = [total]
        self.networks, self.weights = tuple(networks), tuple(weights)

    def draw(self, rng: np.random.Generator) -> NumpyNetwork:
        chances = np.divide(self.weights, sum(self.weights))
        return self.networks[rng.choice(len(chances), p=chances)]

    def get_state(self) -> State:
        return {"networks": [n.describe() for n in self.networks], "weights": list(self.weights)}

    def set_state(self, state: State) -> None:
        pairs = list(zip(state["networks"], state["weights"], strict=True))
        self.networks = tuple(saved_network(network, self.rebuild) for network, _ in pairs)
        self.weights = tuple(float(weight) for _, weight in pairs)


class MixtureStrategy(Strategy):
    """Averages the networks' strategies, weighted by iteration and by own reach probability."""

    def __init__(self, archives: Sequence[NetworkArchive], inputs: GameInputs) -> None:
        super().__init__(inputs, len(archives), archives[0].networks[0].output_width)
        self._archives = [dataclasses.replace(archive, rebuild=None) for archive in archives]

    @classmethod
    def from_description(cls, content: State, inputs: GameInputs, rebuild: Rebuild | None) -> Self:
        archives = [NetworkArchive(0, rebuild=rebuild) for _ in content["archives"]]
        for archive, state in zip(archives, content["archives"], strict=True):
            archive.set_state(state)
            for network in archive.networks:
                network_outputs(network, inputs.scale[None])
        return cls(archives, inputs)

    def describe(self) -> State:
        return super().describe() | {"archives": [own.get_state() for own in self._archives]}

    def for_traversals(self, rng: np.random.Generator) -> Strategies:
        drawn = [archive.draw(rng) for archive in self._archives]
        return lambda player, tensors, legal: _play(drawn[player], self.inputs(tensors), legal)

    def probabilities_of(self, states: Sequence[Any]) -> Array:
        players = [functools.partial(self._average, seat) for seat in range(self.player_count)]
        return by_seat(players, self.action_count, states)

    def _average(self, player: int, states: Sequence[Any]) -> Array:
        archive = self._archives[player]
        if len(archive.networks) == 1:
            _, tensors, legal = self.read_states(states)
            return _play(archive.networks[0], self.inputs(tensors), legal)
        decisions, asked, steps = _own_decisions(player, states)
        _, tensors, legal = self.read_states(decisions)
        inputs = self.inputs(tensors)
        reached, fallback = np.zeros((2, len(states), self.action_count))
        for network, weight in zip(archive.networks, archive.weights, strict=True):
            played, reach = _play(network, inputs, legal), np.ones(len(states))
            np.multiply.at(reach, steps[:, 0], played[steps[:, 1], steps[:, 2]])
            reached += weight * reach[:, None] * played[asked]
            fallback += weight * played[asked]
        # In a state that no network reaches, the average ignores reach probabilities.
        totals = np.where(reached.any(axis=1, keepdims=True), reached, fallback)
        return totals / totals.sum(axis=1, keepdims=True)


def _play(network: NumpyNetwork, inputs: Array, legal: Array) -> Array:
    return regret_matching(network_outputs(network, inputs), legal)


def require_history(state: Any) -> None:
    if not (hasattr(state, "history") and hasattr(state, "get_game")):
        raise GameError(
            "Single Deep CFR weighs each network by the player's earlier moves, so states need "
            "history(), the actions and chance outcomes so far, and get_game()."
        )


def _own_decisions(player: int, states: Sequence[Any]) -> tuple[list[Any], list[int], Array]:
    """Replays each state's history.

    Returns a state for each distinct decision met, the decision of each of `states`, and a row
    (index in `states`, decision, action) for each earlier move of `player`.
    """
    known: dict[bytes, tuple[int, Any]] = {}

    def number(state: Any) -> int:
        # By the networks' input, as strings may say less.
        seen = np.concatenate([tensor_of(state, player), state.legal_actions()], dtype=np.float32)
        return known.setdefault(seen.tobytes(), (len(known), state))[0]

    steps = []
    for index, state in enumerate(states):
        require_history(state)
        earlier = state.get_game().new_initial_state()
        for action in state.history():
            if not earlier.is_chance_node() and earlier.current_player() == player:
                steps.append((index, number(earlier), action))
            earlier = earlier.child(action)
    asked = [number(state) for state in states]
    return [state for _, state in known.values()], asked, np.array(steps, np.int64).reshape(-1, 3)
