"""Plays a game at random, to find its faults early and to size a network's input."""

import dataclasses
import itertools
import math
import warnings

import numpy as np

from rlkit.config.fields import count
from rlkit.core import seeding
from rlkit.core.aliases import Array
from rlkit.core.errors import GameError
from rlkit.games.adapters import openspiel_games
from rlkit.games.protocol import Game, GameState
from rlkit.games.trees.game_tree import CHANCE, MAX_DEPTH, GameTree
from rlkit.games.trees.playouts import walk
from rlkit.games.trees.recall_checks import Names, findings, note_strings
from rlkit.policies.strategies.counts import Spans, one_hot_spans
from rlkit.policies.strategies.information_states import (
    INFORMATION_TENSOR,
    provides,
    string_of,
    tensor_method,
)

NODES = 5000
_MAX_BYTES = 100e6  # Of tensors and legal flags, where a longer survey than training's stops.
_REMEDY = (
    "Deep CFR needs information-state or observation tensors, as its networks' input. For a small "
    "game, rlkit.cfr_plus needs none"
)


@dataclasses.dataclass(frozen=True)
class Survey:
    tensor_shape: tuple[int, ...]
    input_scale: Array  # Brings the largest value seen in each column down to 1.
    one_hot_spans: Spans
    histories: int
    information_states: int
    payoff_range: tuple[float, float]
    is_constant_sum: bool
    tensor_method: str
    traversal_nodes: float  # Estimated for external sampling, and the player who branches most.
    choices: float  # The most that one player makes in a game, on average.
    warnings: dict[str, str]  # By their kind.

    @property
    def tensor_width(self) -> int:
        return math.prod(self.tensor_shape)


def survey(game: Game, nodes: int = NODES, seed: int = 0) -> Survey:
    """Visits about `nodes` histories. Raises for a break of the protocol, and warns of aliasing."""
    facts = examine(game, nodes, seed)
    for message in facts.warnings.values():
        warnings.warn(message, stacklevel=3)
    return facts


def examine(game: Game, nodes: int = NODES, seed: int = 0, *, is_strict: bool = True) -> Survey:
    """`survey`, without issuing its warnings.

    Training reads no strings. A string that says less than its tensor is still an error if
    `is_strict` and the user can mend the game, as that tensor often shows hidden information.
    """
    rng = seeding.stream(seed, "survey")
    with openspiel_games.errors_explained(game):
        count("The game's num_players()", game.num_players(), at_least=1)
        count("The game's num_distinct_actions()", game.num_distinct_actions(), at_least=1)
        _require_pure_children(game, rng)
        method, shape = _tensor_shape(game, rng)
        width = math.prod(shape)
        tree = GameTree(game, width, keeps_states=False)  # One state may take 100 kB.
        names, playouts = Names(), 1
        nodes = min(nodes, max(NODES, int(_MAX_BYTES / (4 * width + tree.action_count))))
        # A resumed run finds its input scale anew, so these numbers of playouts must not change.
        # They may overshoot `nodes` sixteen times.
        may_overshoot = is_strict and method == INFORMATION_TENSOR
        while True:
            traversal_nodes, choices = _play_at_random(tree, names, playouts, rng)
            size = tree.nodes.size
            factor = 1 + nodes // size * 3 if may_overshoot else max(nodes // size, 2)
            playouts *= min(16, factor)
            if size >= nodes or playouts > 20 * nodes:
                break
        messages = findings(tree, names, method, is_strict=is_strict)
    payoffs, tensors = tree.payoffs.used("value"), tree.infos.used("tensor")
    largest = np.maximum(tensors.max(axis=0, initial=1.0), -tensors.min(axis=0, initial=0.0))
    return Survey(
        shape,
        1 / largest,
        one_hot_spans(tensors),
        tree.nodes.size,
        len(set(names.values())),
        (payoffs.min(), payoffs.max()),
        is_constant_sum=bool(np.ptp(payoffs.sum(axis=1)) <= 1e-6 * np.abs(payoffs).max()),
        tensor_method=method,
        traversal_nodes=traversal_nodes,
        choices=choices,
        warnings=messages,
    )


def _play_at_random(
    tree: GameTree, names: Names, playouts: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Grows the tree along uniform playouts, which advance together, level by level.

    Returns `Survey.traversal_nodes`, from the branching on the way (Knuth 1975), and
    `Survey.choices`.
    """

    def rates_at(nodes: Array, edges: Array, parents: Array) -> Array:
        players, branches = (tree.nodes[name][nodes[parents]] for name in ("player", "edge_count"))
        return np.where(players == CHANCE, tree.edges["probability"][edges], 1 / branches)

    widths, (sizes, choices) = np.ones((1, tree.player_count)), np.zeros((2, tree.player_count))
    for nodes, counts, _, parents, followed in walk(tree, rates_at, playouts, rng):
        note_strings(tree, nodes, names)
        sizes += counts @ widths / playouts
        starts = nodes[parents, None]
        is_own = tree.nodes["player"][starts] == np.arange(tree.player_count)
        branches = np.where(is_own, tree.nodes["edge_count"][starts], 1)
        widths = np.minimum(widths[parents] * branches, 1e100)
        choices += followed @ (branches > 1) / playouts
    return float(sizes.max()), float(choices.max())


def _tree_of_histories(game: Game) -> GameTree:
    """A tree that reads neither tensors nor strings."""
    numbers = itertools.count()
    return GameTree(game, read_string=lambda *_: str(next(numbers)))


def _require_pure_children(game: Game, rng: np.random.Generator) -> None:
    """The tree keeps states, so `child` must leave its state alone, and draw nothing at random."""
    for _ in range(4):
        tree, node = _tree_of_histories(game), 0
        while (state := tree.states[node]) is not None and tree.nodes.size < 200:
            edge = rng.choice(tree.edges_of(np.array([node]))[0], 1)
            action, before = int(tree.edges["action"][edge[0]]), _appearance(state)
            first, is_changed = _appearance(state.child(action)), _appearance(state) != before
            if is_changed or first != _appearance(state.child(action)):
                fault = "changed its state" if is_changed else "gave two different states"
                raise tree.fault(
                    node,
                    f"child({action}) {fault}. Return a new state, and leave all that is random "
                    "to chance nodes.",
                )
            node = int(tree.children(edge, np.array([node]))[0])


def _appearance(state: GameState) -> str:
    if state.is_terminal():
        return repr(state.returns())
    if state.is_chance_node():
        return repr(getattr(state, "chance_outcomes", list)())
    player = state.current_player()
    return repr((player, state.legal_actions(), player >= 0 and string_of(state, player)))


def _tensor_shape(game: Game, rng: np.random.Generator) -> tuple[str, tuple[int, ...]]:
    """Reads the tensor of a first decision. Returns the method that gave it, and its shape."""
    tree = _tree_of_histories(game)
    nodes = np.zeros(1, np.int64)
    while len(nodes) and not tree.infos.size and tree.nodes.size < MAX_DEPTH:
        edges, parents = tree.edges_of(nodes)
        chosen = rng.permutation(len(edges))[:64]
        nodes = tree.children(edges[chosen], nodes[parents[chosen]])
    if not tree.infos.size:
        raise GameError("No player ever acts in this game, so there is nothing to solve.")
    node = tree.infos["node"][0]
    state = tree.states[node]
    method = tensor_method(state)
    if openspiel_games.is_stock(game) and not provides(state, method):
        raise GameError(f"It provides no tensors. {_REMEDY}.")
    try:
        tensor = np.asarray(getattr(state, method)(state.current_player()), np.float32)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise tree.fault(node, f"{method}() failed ({error!r}). {_REMEDY}.") from error
    if not tensor.size or np.isnan(tensor).all():
        raise tree.fault(node, f"{method}() returned no numbers. {_REMEDY}.")
    # OpenSpiel's tensors are flat, and its games say what shape they have.
    declared = tuple(getattr(game, f"{method}_shape", lambda: tensor.shape)())
    return method, declared if math.prod(declared) == tensor.size else tensor.shape
