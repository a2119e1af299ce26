"""Finds out what the networks that play a game must be built for."""

import dataclasses

import numpy as np

from rlkit.core import references, seeding
from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError, GameError, brief
from rlkit.games.holdem.betting_tree import deck_of, has_betting_tree
from rlkit.games.loading import GameSource
from rlkit.games.protocol import Game
from rlkit.games.trees.game_tree import GameTree
from rlkit.games.trees.playouts import Playouts, play_games, uniform_strategies
from rlkit.games.trees.survey import Survey, survey
from rlkit.policies.strategies.board import BOARD_SOURCE, Board
from rlkit.policies.strategies.cards import CARDS_SOURCE, Deck
from rlkit.policies.strategies.counts import COUNTS_SOURCE, Spans
from rlkit.policies.strategies.game_inputs import Canonical, GameInputs, canonical_tensors

LARGE_HISTORIES = 1e8
_SHARED_HISTORIES, _WIDE_TRAVERSAL = 1e7, 5000
_PLAYOUTS, _DECISIONS, _EXAMPLES = 64, 4000, 32


@dataclasses.dataclass(frozen=True)
class GameSpec:
    players: int
    actions: int
    inputs: GameInputs
    marks: int  # The columns that tell the strategy network who is to act.
    tensor_scale: Array  # For tensors that are not made canonical.
    payoff_unit: float
    deck: Deck | None  # For the card network.
    facts: Survey

    @property
    def width(self) -> int:
        return len(self.inputs.scale)

    @property
    def board(self) -> Board | None:
        return None if self.inputs.has_canonical else Board.of(self.facts.tensor_shape)

    @property
    def counts(self) -> Spans:
        return () if self.inputs.has_canonical else self.facts.one_hot_spans

    @classmethod
    def of(cls, source: GameSource, encoder: str, use_canonical: bool) -> "GameSpec":
        game, facts, deck = source.game, survey(source.game), deck_of(source.game)
        if encoder == CARDS_SOURCE and deck is None:
            raise ConfigError(
                'encoder="cards" is for OpenSpiel\'s universal_poker. For another game, pass a '
                "function that builds a Keras model."
            )
        inputs = GameInputs(facts.input_scale, source.identity())
        if use_canonical and (function := getattr(game, "canonical_tensor", None)) is not None:
            inputs = _with_function(inputs, function, game)
        elif use_canonical:
            inputs = dataclasses.replace(inputs, deck=deck)
        players, unit = game.num_players(), float(np.abs(facts.payoff_range).max()) or 1.0
        actions = game.num_distinct_actions()
        spec = cls(players, actions, inputs, players, facts.input_scale, unit, deck, facts)
        if encoder == BOARD_SOURCE and spec.board is None:
            raise ConfigError(
                'encoder="board" needs tensors of two or three dimensions, with at least 3 rows and '
                f"columns, and no canonical_tensor. This game's have the shape {facts.tensor_shape}."
            )
        if encoder == COUNTS_SOURCE and not spec.counts:
            raise ConfigError(
                'encoder="counts" needs tensors with a one-hot code of 16 to 1,024 columns, and no '
                "canonical_tensor. Random play of this game showed no such code."
            )
        return spec


def sampling_for(game: Game, facts: Survey, size: float) -> str:
    """The kind of traversals that suits a game of `size` histories."""
    if size > LARGE_HISTORIES and has_betting_tree(game):
        return "public"
    # Traversals of a small game share their nodes. In a large one, an iteration needs many deals.
    return (
        "outcome"
        if size > _SHARED_HISTORIES and facts.traversal_nodes > _WIDE_TRAVERSAL
        else "external"
    )


def default_encoder(spec: GameSpec, size: float) -> str:
    """On a CPU, a board's convolutions learn less in a second than plain layers do."""
    return CARDS_SOURCE if spec.deck and size > LARGE_HISTORIES else "flat"


def random_decisions(game: Game, width: int) -> Playouts:
    """Some games of random play, which are always the same."""
    tree, rng = GameTree(game, width, keeps_states=False), seeding.stream(0, "tensors")
    played = play_games(tree, uniform_strategies, 1, rng)
    count = min(_PLAYOUTS, _DECISIONS // (len(played.rows) or 1) + 1)
    while not len((played := play_games(tree, uniform_strategies, count, rng)).rows):
        pass  # The survey has shown that some player acts.
    return played


def player_column(tensors: Array, marks: Array) -> int | None:
    """Where the tensors hold the player to act, one-hot as in `marks`, if all of them do."""
    players = marks.shape[1]
    for first in range(tensors.shape[1] - players + 1) if players and marks.any(0).all() else ():
        block = tensors[:, first : first + players]
        if np.array_equal(block[:64], marks[:64]) and np.array_equal(block, marks):
            return first
    return None


def _with_function(inputs: GameInputs, given: Canonical | str, game: Game) -> GameInputs:
    """Tries a game's `canonical_tensor` on the tensors of random play, and scales its results."""
    function = references.resolve(given) if isinstance(given, str) else given
    if not (callable(function) and references.reference_to(function)):
        raise GameError(
            f"A saved strategy names the game's canonical_tensor, so that must be a static method "
            f"or a module's function, or its 'package.module:name'. It is {brief(function)}."
        )
    tensors = random_decisions(game, inputs.tensor_width).tensors
    results = canonical_tensors(function, tensors)
    picked = np.linspace(0, len(tensors) - 1, min(len(tensors), _EXAMPLES)).astype(int)
    alone = [canonical_tensors(function, tensors[[row]], results.shape[1])[0] for row in picked]
    if not np.allclose(alone, results[picked], atol=1e-5):
        raise GameError(
            "canonical_tensor gave another result for a tensor alone than in a batch. It must map "
            "each row by itself, and draw nothing at random."
        )
    scale = 1 / np.abs(results).max(axis=0, initial=1.0)
    return GameInputs(scale, inputs.game, function=function, examples=tensors[picked])
