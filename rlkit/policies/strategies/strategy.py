"""A game's strategy: a map from information states to probabilities of legal actions."""

import abc
import itertools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from rlkit.config.fields import Rule, checked, count
from rlkit.core.aliases import Array, PathLike, State
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.core.errors import ConfigError, DivergenceError, GameError
from rlkit.core.numerics import all_finite
from rlkit.policies import model_network
from rlkit.policies.numpy_network import Encoder, NumpyNetwork
from rlkit.policies.policy import KERAS_MODEL_OF
from rlkit.policies.strategies.board import BOARD_SOURCE, BoardEncoder
from rlkit.policies.strategies.cards import CARDS_SOURCE, CardEncoder
from rlkit.policies.strategies.counts import COUNTS_SOURCE, CountEncoder
from rlkit.policies.strategies.game_inputs import GameInputs
from rlkit.policies.strategies.information_states import tensor_method
from rlkit.policies.strategies.search import Evaluate, search, seeing_ends
from rlkit.storage import documents

# Maps a player, tensors [n, width] and legal flags [n, actions] to probabilities [n, actions].
Strategies: TypeAlias = Callable[[int, Array, Array], Array]
# Rebuilds a saved Keras encoder from its description.
Rebuild: TypeAlias = Callable[[State], Encoder]
GAME_ENCODERS: dict[str, Rebuild] = {
    CARDS_SOURCE: CardEncoder.from_description,
    BOARD_SOURCE: BoardEncoder.from_description,
    COUNTS_SOURCE: CountEncoder.from_description,
}

_BLOCK = 1024  # Rows whose activations stay in the CPU's cache.
_MAX_SIMULATIONS = 1_000_000  # For one move.
_SEARCHED_NODES = 100_000  # For all the moves that are searched at once.


def regret_matching(advantages: Array, legal: Array) -> Array:
    """Plays in proportion to positive advantages. If there is none, plays the best legal action."""
    advantages = np.where(legal, advantages.astype(np.float64), -np.inf)
    best = advantages.max(axis=1, keepdims=True)
    weights = np.where(best > 0, np.maximum(advantages, 0), advantages == best)
    return weights / weights.sum(axis=1, keepdims=True)


def strategy_of(advantages: Array, legal: Array, temperature: float) -> Array:
    """Regret matching, or with a temperature, Hedge (Freund and Schapire 1997)."""
    if not temperature:
        return regret_matching(advantages, legal)
    return legal_softmax(NUMPY, advantages.astype(np.float64) / temperature, legal)


def legal_softmax(ops: Ops, logits: Any, legal: Any) -> Any:
    probabilities = ops.softmax(ops.masked(ops.cast(logits, ops.real), legal))
    # Some runtimes' softmax leaves a trace where the logit is very low.
    return probabilities * ops.cast(legal, ops.real)


def network_outputs(network: NumpyNetwork, inputs: Array, marks: Array | None = None) -> Array:
    """`marks` go past any encoder, to the first dense layer."""
    blocks, no_pixels = [], np.zeros((_BLOCK, 0), np.uint8)
    for start in range(0, len(inputs) or 1, _BLOCK):
        block = inputs[rows := slice(start, start + _BLOCK)]
        more = None if marks is None else marks[rows]
        blocks.append(network(block, no_pixels[: len(block)], None, more=more)[0])
    outputs = np.concatenate(blocks)
    if not all_finite(outputs):
        raise DivergenceError(
            "A network's outputs are NaN or infinite, so it has diverged. Lower learning_rate."
        )
    return outputs


def player_marks(players: Array, width: int) -> Array:
    """Says who is to act, one-hot, as two players' tensors may be equal."""
    return (players[:, None] == np.arange(width)).astype(np.float32)


def by_seat(players: Sequence[Callable[..., Array]], width: int, states: Sequence[Any]) -> Array:
    """Asks each player once, about all the states in which it is to act."""
    table = np.zeros((len(states), width))
    seats = np.array([state.current_player() for state in states])
    for seat in np.unique(seats).tolist():
        rows = np.flatnonzero(seats == seat)
        table[rows] = players[seat]([states[row] for row in rows.tolist()])
    return table


def saved_network(description: State, rebuild: Rebuild | None) -> NumpyNetwork:
    saved = description["encoder"]
    rebuild = saved and GAME_ENCODERS.get(saved["source"], rebuild)
    return model_network.saved_network(description, rebuild(saved) if saved and rebuild else None)


class Strategy(abc.ABC):
    """An immutable strategy for all players of a game, from `agent.policy` or `load_policy`."""

    plays = "game"
    value_unit: float | None = None  # The payoff that its values count in, if it has values.

    def __init__(self, inputs: GameInputs, player_count: int, action_count: int) -> None:
        self.inputs = inputs
        self.player_count, self.action_count = player_count, action_count

    def action_probabilities(self, state: Any, player_id: int | None = None) -> dict[int, float]:
        """Returns `{legal action: probability}` for the player to act.

        Args:
            state: A state of the game in which one player is to act.
            player_id: For OpenSpiel's tools. If it is given, it must be that player.

        Example:
            ```python
            probabilities = strategy.action_probabilities(state)
            action = max(probabilities, key=probabilities.get)
            ```
        """
        if state.is_terminal() or state.is_chance_node() or state.current_player() < 0:
            raise GameError(
                "No single player is to act in this state. For a simultaneous game, take the "
                "states from rlkit.load_game(game), which converts it to turns."
            )
        if player_id not in (None, state.current_player()):
            raise GameError(f"Player {state.current_player()} is to act, not player {player_id}.")
        probabilities = self.probabilities_of([state])[0]
        return {int(action): float(probabilities[action]) for action in state.legal_actions()}

    def with_search(self, simulations: int) -> "Strategy":
        """Returns a strategy that looks ahead before each move, and plays the best that it finds.

        Args:
            simulations: For each move. More play better, and take longer. The strategy must have
                values, as one from `AlphaZero` does.

        Example:
            ```python
            hard = strategy.with_search(200)
            ```
        """
        return AdjustedStrategy(self, count("simulations", simulations, at_least=1), None)

    def with_temperature(self, temperature: float) -> "Strategy":
        """Returns a strategy whose probabilities are these to the power `1 / temperature`.

        Args:
            temperature: 0 takes the most likely action, 1 changes nothing, and more plays worse. Where
                information is hidden, a sharper strategy may beat a fixed bot by more, and is easier
                to exploit.

        Example:
            ```python
            easy = strategy.with_temperature(2)
            ```
        """
        return AdjustedStrategy(
            self, 0, checked("temperature", temperature, float, Rule(at_least=0))
        )

    def evaluator(self) -> Evaluate:
        """For a strategy with a `value_unit`."""
        raise NotImplementedError

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Writes the strategy, for `rlkit.load_policy`.

        Args:
            folder: Where to write. It is made if need be. A policy that was saved there is replaced.
            overwrite: Also replaces another program's `policy.json`, or a run's `policy/` or `best/`.

        Example:
            ```python
            strategy.save("policies/leduc")
            ```
        """
        documents.save_policy(folder, self.describe(), overwrite)

    def to_keras(self) -> Any:
        """Returns a Keras model with the inputs and the output of an export, by name.

        Example:
            ```python
            strategy.to_keras().save("strategy.keras")
            ```
        """
        return pkgutil.resolve_name(KERAS_MODEL_OF)(self)

    def describe(self) -> State:
        """A subclass adds its own parts. Its `from_description` must raise if they do not fit."""
        return {"plays": self.plays, "players": self.player_count} | self.inputs.describe()

    @abc.abstractmethod
    def probabilities_of(self, states: Sequence[Any]) -> Array:
        """Returns [states, actions]."""

    def for_traversals(self, rng: np.random.Generator) -> Strategies:
        """Returns a strategy that needs only tensors. The average over calls is this strategy."""
        raise NotImplementedError(f"A {type(self).__name__} needs whole states.")

    def check_game(self, player_count: int, action_count: int) -> None:
        if (player_count, action_count) != (self.player_count, self.action_count):
            raise GameError(
                f"The strategy is for another game: it has {self.player_count} players and "
                f"{self.action_count} actions, and this game has {player_count} and {action_count}."
            )

    def read_states(self, states: Sequence[Any]) -> tuple[Array, Array, Array]:
        """Returns the players, tensors and legal flags of `states`."""
        players, width = [state.current_player() for state in states], self.inputs.tensor_width
        read = tensor_method(states[0]) if len(states) else ""
        tensors, choices = np.empty((len(states), width), np.float32), []
        for row, state, player in zip(tensors, states, players, strict=True):
            tensor, actions = getattr(state, read)(player), state.legal_actions()
            if type(tensor) is not list or not tensor or type(tensor[0]) is not float:
                tensor = np.ravel(tensor)  # A flat list, as OpenSpiel's, is quicker without it.
            if (
                player >= self.player_count
                or max(actions) >= self.action_count
                or len(tensor) != width
            ):
                raise GameError(
                    f"The strategy is for another game, with {self.player_count} players, "
                    f"{self.action_count} actions and tensors of {width} numbers. "
                    f"This state's tensor has {len(tensor)}."
                )
            row[:] = tensor
            choices.append(actions)
        legal = np.zeros((len(states), self.action_count), bool)
        rows = np.arange(len(states)).repeat(list(map(len, choices)))
        legal[rows, list(itertools.chain.from_iterable(choices))] = True
        return np.array(players, np.int64), tensors, legal


class NetworkStrategy(Strategy):
    """One network, which gives the logits of the average strategy.

    It may take `marks` more inputs, which say who is to act. If the inputs themselves say that,
    their one-hot code starts at `player_column`. With a `value_unit`, each player's value follows the
    logits, starting with the player to act. The marks go past any encoder, unless it `encodes_marks`.
    """

    def __init__(
        self,
        network: NumpyNetwork,
        inputs: GameInputs,
        player_count: int,
        marks: int = 0,
        player_column: int | None = None,
        value_unit: float | None = None,
        encodes_marks: bool = False,
    ) -> None:
        super().__init__(
            inputs, player_count, network.output_width - bool(value_unit) * player_count
        )
        self.value_unit, self.encodes_marks = value_unit, encodes_marks
        self.network, self.marks, self.player_column = network, marks, player_column

    @classmethod
    def from_description(cls, content: State, inputs: GameInputs, rebuild: Rebuild | None) -> Self:
        network = saved_network(content["network"], rebuild)
        marks = content.get("marks", len(network.dense_layers[0].kernel) - len(inputs.scale))
        optional = (
            content.get("player_column"),
            content.get("value_unit"),
            "encodes_marks" in content,
        )
        strategy = cls(network, inputs, content["players"], marks, *optional)
        strategy._network_outputs(np.zeros(1), inputs.scale[None])
        return strategy

    def describe(self) -> State:
        marks: State = {"marks": self.marks, "player_column": self.player_column}
        marks |= {"value_unit": self.value_unit} if self.value_unit else {}
        marks |= {"encodes_marks": True} if self.encodes_marks else {}
        return super().describe() | {"network": self.network.describe()} | marks

    def probabilities_of(self, states: Sequence[Any]) -> Array:
        return self.play(*self.read_states(states))

    def for_traversals(self, rng: np.random.Generator) -> Strategies:
        return lambda player, tensors, legal: self.play(np.full(len(legal), player), tensors, legal)

    def play(self, players: Array, tensors: Array, legal: Array) -> Array:
        return legal_softmax(NUMPY, self._outputs(players, tensors)[:, : self.action_count], legal)

    def evaluator(self) -> Evaluate:
        def evaluate(states: Sequence[Any]) -> tuple[Array, Array]:
            players, tensors, legal = self.read_states(states)
            outputs, actions = self._outputs(players, tensors), self.action_count
            places = actions + (np.arange(self.player_count) - players[:, None]) % self.player_count
            values = outputs[np.arange(len(states))[:, None], places]
            return np.where(legal, outputs[:, :actions], -np.inf), values

        return evaluate

    def _outputs(self, players: Array, tensors: Array) -> Array:
        return self._network_outputs(players, self.inputs(tensors))

    def _network_outputs(self, players: Array, inputs: Array) -> Array:
        marks = player_marks(players, self.marks)
        if self.encodes_marks:
            return network_outputs(self.network, np.hstack([inputs, marks]))
        return network_outputs(self.network, inputs, marks)


class AdjustedStrategy(Strategy):
    """Another strategy, after a search if there are `simulations`, and then at a `temperature`."""

    def __init__(self, base: Strategy, simulations: int, temperature: float | None) -> None:
        super().__init__(base.inputs, base.player_count, base.action_count)
        if isinstance(base, AdjustedStrategy):  # The later of two of a kind holds.
            simulations = simulations or base.simulations
            temperature = base.temperature if temperature is None else temperature
            base = base.base
        if simulations and not base.value_unit:
            raise ConfigError(
                "A search needs a strategy with values, and a game with nothing hidden. Train with "
                "AlphaZero."
            )
        self.base: Strategy = base
        self.simulations: int = checked(
            "simulations", simulations, int, Rule(at_most=_MAX_SIMULATIONS)
        )
        self.temperature: float | None = temperature

    def describe(self) -> State:
        return self.base.describe() | {
            "simulations": self.simulations,
            "temperature": self.temperature,
        }

    def probabilities_of(self, states: Sequence[Any]) -> Array:
        if not self.simulations:
            return _tempered(self.base.probabilities_of(states), self.temperature or 0)
        table, unit = np.zeros((len(states), self.action_count)), self.base.value_unit or 1
        evaluate = seeing_ends(self.base.evaluator(), unit)
        step = max(_SEARCHED_NODES // self.simulations, 1)
        for start in range(0, len(states), step):
            rows = np.arange(len(states))[start : start + step]
            found = search(states[start : start + step], evaluate, self.simulations, unit)
            if self.temperature:
                table[rows] = _tempered(found.policies, self.temperature)
            else:
                table[rows, found.actions] = 1
        return table


def adjusted(strategy: Strategy, content: State) -> Strategy:
    """Applies any search and temperature that a strategy's description has."""
    if content.get("simulations"):
        strategy = strategy.with_search(content["simulations"])
    temperature = content.get("temperature")
    return strategy if temperature is None else strategy.with_temperature(temperature)


def _tempered(probabilities: Array, temperature: float) -> Array:
    ratios = probabilities / probabilities.max(axis=1, keepdims=True)
    weights = ratios ** (1 / temperature) if temperature else ratios == 1
    return weights / weights.sum(axis=1, keepdims=True)
