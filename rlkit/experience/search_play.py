"""Plays whole games with a search before each move, and draws batches from the latest positions."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.core import seeding
from rlkit.core.aliases import Array, Batch, State
from rlkit.core.arithmetic import users_arithmetic
from rlkit.core.errors import GameError
from rlkit.core.machine import Widths
from rlkit.experience.experience import Experience
from rlkit.games.game_spec import GameSpec
from rlkit.games.loading import GameSource
from rlkit.games.open_game import OpenGame
from rlkit.games.solving.deals import pick
from rlkit.games.trees.game_tree import MAX_DEPTH
from rlkit.games.trees.hidden import require_nothing_hidden
from rlkit.policies.strategies.search import search
from rlkit.policies.strategies.strategy import Strategy, player_marks
from rlkit.settings.search_play import SearchPlaySettings
from rlkit.workers.messages import Job

_WINDOW_ROWS, _WINDOW_BYTES = 200_000, 500e6
_REACH_WITHOUT_LUCK = 4
_BLOCK_NUMBERS = 1 << 22  # In one call of the train step.


class Games(NamedTuple):
    """`positions` has each decision's `vector`, `marks`, `legal`, `policies` and `values`."""

    positions: dict[str, Array]
    payoffs: Array  # [games, players]
    simulations: int


class Turn(NamedTuple):
    """One move in each of some games."""

    games: Array
    values: Array  # Of the searches.
    guesses: Array  # The network's values.
    lambdas: Array
    meets_chance: Array  # Whether chance acts next.


def lambda_returns(turns: Sequence[Turn], payoffs: Array) -> list[Array]:
    """Across a chance node, only the network's error at the next position is carried back.

    The search has averaged over the outcomes, so the one that came would add nothing but its luck.
    Without that noise, an error can be carried several times as far.
    """
    following, errors, targets = payoffs.copy(), np.zeros_like(payoffs), []
    for games, values, guesses, lambdas, meets_chance in reversed(turns):
        carried = np.where(meets_chance[:, None], errors[games], following[games] - values)
        rates = np.where(meets_chance, lambdas ** (1 / _REACH_WITHOUT_LUCK), lambdas)
        following[games] = values + rates[:, None] * carried
        errors[games] = following[games] - guesses
        targets.append(following[games])
    return targets[::-1]


class _Table:
    """What a worker holds."""

    def __init__(self, source: GameSource) -> None:
        self._game = source.game

    def play(self, strategy: Strategy, config: Any, jobs: Sequence[tuple[int, int]]) -> list[Games]:
        """Each job is a number of games, and a seed."""
        self._last = strategy  # While it lives, a worker need not build its Keras encoder again.
        return [self._play(strategy, config, n, np.random.default_rng(seed)) for n, seed in jobs]

    def _play(self, strategy: Strategy, config: Any, count: int, rng: np.random.Generator) -> Games:
        states = dict.fromkeys(range(count), self._game.new_initial_state())
        payoffs, unit = np.zeros((count, strategy.player_count)), strategy.value_unit or 1
        seen, turns, simulations = list[tuple[Array, ...]](), list[Turn](), 0
        while states := _at_decisions(states, payoffs, rng):
            if len(turns) == MAX_DEPTH:
                raise GameError(
                    f"A game did not end within {MAX_DEPTH:,} moves. Make the game finite."
                )
            roots = list(states.values())
            found = search(roots, strategy.evaluator(), config.simulations, unit, rng)
            players, tensors, legal = strategy.read_states(roots)
            strays = rng.random(len(roots)) < config.uniform_fraction
            actions = np.where(
                strays, (legal * (1 + rng.random(legal.shape))).argmax(axis=1), found.actions
            )
            seen.append((players, tensors, legal, found.policies))
            moves = zip(states, roots, actions.tolist(), strict=True)
            with users_arithmetic():
                states = {game: state.child(action) for game, state, action in moves}
                by_chance = [not x.is_terminal() and x.is_chance_node() for x in states.values()]
            # What follows a uniform move says nothing of the position before it.
            lambdas = config.td_lambda * (actions == found.actions)
            games = np.array(list(states))
            turns.append(Turn(games, found.values, found.guesses, lambdas, np.array(by_chance)))
            simulations += found.simulations
        if not seen:
            return Games({}, payoffs, 0)
        players, tensors, legal, policies = map(np.concatenate, zip(*seen, strict=True))
        values = np.concatenate(lambda_returns(turns, payoffs / unit))
        seats = (players[:, None] + np.arange(strategy.player_count)) % strategy.player_count
        positions = {
            "vector": strategy.inputs(tensors),
            "marks": player_marks(players, strategy.player_count),
            "policies": policies,
            "values": np.take_along_axis(values, seats, axis=1),
        }
        floats = {name: array.astype(np.float32) for name, array in positions.items()}
        return Games(floats | {"legal": legal}, payoffs, simulations)

    def close(self) -> None:
        """There is nothing to release."""


def _at_decisions(
    states: dict[int, Any], payoffs: Array, rng: np.random.Generator
) -> dict[int, Any]:
    """Plays chance outcomes, and enters the payoffs of the games that end."""
    going_on = {}
    for game, state in states.items():
        while not state.is_terminal() and state.is_chance_node():
            with users_arithmetic():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                state = state.child(outcomes[pick(chances, rng.random())])
        if state.is_terminal():
            payoffs[game] = state.returns()
        else:
            going_on[game] = state
    return going_on


class Searching(Protocol):
    def strategy_snapshot(self) -> Strategy: ...


class SearchPlay(Experience):
    """Its batches are [gradient steps, batch size, ...]. It counts decisions as steps."""

    plays, work = "game", "simulations"
    config: SearchPlaySettings
    spec: GameSpec

    def __init__(self, game: OpenGame, config: SearchPlaySettings, seed: int) -> None:
        super().__init__(game.spec, config, seed)
        require_nothing_hidden(game.source.game, "AlphaZero")
        self._game = game

    def build(self) -> None:
        self._window: dict[str, Array] = {}
        self._total, self._length = 0, max(self.spec.facts.choices * self.spec.players, 1)
        table = functools.partial(_Table, self._game.source)
        self.pool, self._runners = self._game.start(table, self.config.jobs)

    def batches(self, learner: Searching, iteration: int) -> Iterator[Batch]:
        config, parts = self.config, self._play(learner.strategy_snapshot(), iteration)
        payoffs = np.concatenate([part.payoffs for part in parts])
        new = [part.positions for part in parts if part.positions]
        self._steps = sum(len(positions["legal"]) for positions in new)
        self._total += self._steps
        self._length = max((self._length + self._steps / len(payoffs)) / 2, 1)
        size = min(max(self._total // 2, self._steps), _most_rows(config, self._game.widths))
        pieces = [x for x in (self._window, *new) if x]
        for name in list(pieces[0]) if pieces else ():
            self._window[name] = np.concatenate([piece[name] for piece in pieces])[-size:]
        self._metrics = {f"payoff_{x}": float(mean) for x, mean in enumerate(payoffs.mean(axis=0))}
        self._metrics |= {"games": len(payoffs), "simulations": sum(x.simulations for x in parts)}
        steps = math.ceil(config.replay_ratio * config.rollout_steps / config.batch_size)
        blocks = math.ceil(
            steps * config.batch_size * (self.spec.width + self.spec.actions) / _BLOCK_NUMBERS
        )
        rng = seeding.stream(self.seed, "positions", iteration)
        for _ in range(min(blocks, steps) if self._window else 0):
            rows = rng.integers(
                len(self._window["legal"]), size=(math.ceil(steps / blocks), config.batch_size)
            )
            yield {name: array[rows] for name, array in self._window.items()}

    def report(self) -> tuple[int, dict[str, float]]:
        return self._steps, self._metrics

    def _play(self, strategy: Strategy, iteration: int) -> list[Games]:
        count, runners = math.ceil(self.config.rollout_steps / self._length), self._runners
        parts = min(self.config.jobs, count)
        seeds = (seeding.derived_seed(self.seed, "games", iteration, part) for part in range(parts))
        jobs = [((count + part) // parts, seed) for part, seed in enumerate(seeds)]
        names = "simulations", "uniform_fraction", "td_lambda"
        rules = SimpleNamespace(**{name: getattr(self.config, name) for name in names})

        def job_of(runner: int) -> Job:
            return operator.methodcaller("play", strategy, rules, jobs[runner::runners])

        by_runner = self.pool.run(job_of)
        return [by_runner[part % runners][part // runners] for part in range(parts)]

    def statistics(self) -> list[None]:
        return [None]

    @classmethod
    def memory_needed(cls, config: SearchPlaySettings, widths: Widths) -> tuple[float, int]:
        rows = _most_rows(config, widths) + 2 * config.rollout_steps + config.batch_size
        return rows * _row_bytes(widths), config.batch_size

    def get_state(self) -> State:
        return {"window": dict(self._window), "total": self._total, "length": self._length}

    def set_state(self, state: State) -> None:
        self._window, self._total = dict(state["window"]), int(state["total"])
        self._length = float(state["length"])


def _row_bytes(widths: Widths) -> int:
    return 4 * (widths.vector + widths.players) + 5 * widths.outputs


def _most_rows(config: SearchPlaySettings, widths: Widths) -> int:
    return config.window or int(min(_WINDOW_ROWS, _WINDOW_BYTES / _row_bytes(widths)))
