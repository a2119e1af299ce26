"""Gumbel search (Danihelka et al. 2022, https://openreview.net/forum?id=bERaNdoegnO), from many states.

At a root, sequential halving shares the simulations among the most promising actions. Their subtrees are
apart, so one wave simulates them all, in every root, with one call of the network. Further down, a
simulation takes the action whose visits lag most behind the improved policy. At a chance node, it takes
the next outcome of an evenly spread sequence, and new outcomes first.

Two departures make its values converge to the expectimax ones. A node is worth what its children are under
the improved policy, in place of the mean of its simulations. And each action gets a number of visits that
grows as the root of its node's, so that one unlucky outcome does not bury it.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlkit.core import garbage
from rlkit.core.aliases import Array
from rlkit.core.arithmetic import users_arithmetic
from rlkit.core.array_ops import NUMPY

# Maps states to logits [n, actions], which are -inf if illegal, and all players' values [n, players].
Evaluate: TypeAlias = Callable[[Sequence[Any]], tuple[Array, Array]]

_CHANCE, _TERMINAL = -1, -2
_CONSIDERED = 16  # Actions at a root.
_VISITS, _SCALE = 50, 0.25  # The paper's c_visit and c_scale, for values from -1 to 1.
# Where the moves differ little, as in a dice game, their values count in units of their range.
_RANGE_SCALE, _LEAST_RANGE = 0.05, 0.02
_MOST_TRIED, _ENDS_LEAD = 64, 5.0  # Moves of one state, and the logit that a good end gains.
_GUESS_OUTCOMES = 3  # How many sampled outcomes the network's value before them counts as.
# Luck dilutes what a move is worth. Before a chance node, a prior that was sure too early would
# outweigh the values for good, so its lead in logits is capped, and they count for more.
_MOST_LEAD, _CHANCE_GAIN = 2.0, 2.0
_GOLDEN = (math.sqrt(5) - 1) / 2


class Found(NamedTuple):
    actions: Array  # The best at each root.
    policies: Array  # Improved ones, as [roots, actions].
    values: Array  # Under those, as [roots, players].
    guesses: Array  # The network's own values.
    simulations: int


def search(
    roots: Sequence[Any],
    evaluate: Evaluate,
    simulations: int,
    unit: float,
    rng: np.random.Generator | None = None,
) -> Found:
    """Values are in `unit`s of payoff. With `rng`, the actions are samples, as training needs."""
    with garbage.collection_paused():
        tree = _Tree(
            roots, evaluate, unit, np.zeros(len(roots)) if rng is None else rng.random(len(roots))
        )
        nodes = 1 + np.arange(len(roots))
        priors = tree.logits[nodes]
        scores = priors = priors + (0 if rng is None else rng.gumbel(size=priors.shape))
        considered = np.clip(simulations // 2, min(simulations, 2), _CONSIDERED)
        kept = np.minimum(np.isfinite(priors).sum(axis=1), considered)
        alive, slots = _best(scores, kept), priors.shape[1]
        left = np.where(kept > 1, simulations, 0)
        total, each_phase = int(left.sum()), simulations / np.ceil(np.log2(np.maximum(kept, 2)))
        waves = np.maximum(each_phase // kept, 1)
        while left.any():
            rows, chosen = np.nonzero(_best(scores, np.minimum(kept, left)))
            tree.simulate(nodes[rows], chosen)
            left, waves = np.maximum(left - kept, 0), waves - 1
            scores = np.where(alive, priors + tree.bonuses(nodes)[0][:, :slots], -np.inf)
            kept = np.where(waves, kept, np.maximum((kept + 1) // 2, np.minimum(kept, 2)))
            alive, waves = (
                _best(scores, kept),
                np.where(waves, waves, np.maximum(each_phase // kept, 1)),
            )
        best = tree.actions[nodes, scores.argmax(axis=1)]
        return Found(best, *tree.improved(nodes), tree.guesses[nodes], total)


def seeing_ends(evaluate: Evaluate, unit: float) -> Evaluate:
    """Also tries each move. A state is worth at least what its player gets by ending the game there.

    A network misses some wins in one move, and a few hundred simulations do not find them all.
    """

    def with_ends(states: Sequence[Any]) -> tuple[Array, Array]:
        logits, values = evaluate(states)
        with users_arithmetic():
            ends = [_best_end(state) for state in states]
        for row, (state, end) in enumerate(zip(states, ends, strict=True)):
            player = state.current_player()
            if end and end[1][player] / unit >= min(values[row, player], 1):
                values[row] = np.divide(end[1], unit)
                logits[row, end[0]] = logits[row].max() + _ENDS_LEAD
        return logits, values

    return with_ends


def _best_end(state: Any) -> tuple[int, Sequence[float]] | None:
    """The best of the moves that end the game, with its payoffs."""
    player, legal = state.current_player(), state.legal_actions()
    children = ((x, state.child(x)) for x in legal if len(legal) <= _MOST_TRIED)
    ends = [(action, child.returns()) for action, child in children if child.is_terminal()]
    return max(ends, key=lambda end: end[1][player], default=None)


def _best(scores: Array, counts: Array) -> Array:
    """Flags so many of the highest scores in each row."""
    return np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1) < counts[:, None]


class _Chance(NamedTuple):
    outcomes: Sequence[int]
    chances: Sequence[float]
    cumulative: Sequence[float]
    children: dict[int, int]  # By the outcome's place.

    def place_at(self, draw: float) -> int:
        """An outcome comes again only once every other that is as likely has come."""
        place = bisect.bisect_left(self.cumulative, (1 - draw) * self.cumulative[-1])
        if place not in self.children or len(self.children) == len(self.chances):
            return place
        later = itertools.chain(range(place, len(self.chances)), range(place))
        new = (
            x for x in later if x not in self.children and self.chances[x] >= self.chances[place]
        )
        return next(new, place)

    def value(self, values: Array, guess: Array) -> Array:
        """The outcomes that have not come count as a mixture of the others and `guess`."""
        weights = [self.chances[place] for place in self.children]
        seen = sum(weights)
        mean = np.dot(weights, values[[*self.children.values()]]) / seen
        doubt = (
            (1 - seen / self.cumulative[-1]) * _GUESS_OUTCOMES / (_GUESS_OUTCOMES + len(weights))
        )
        return mean + doubt * (guess - mean)


class _Tree:
    """Node 0 stands for every child that has not been visited, and the roots follow it.

    A decision's legal actions fill its first slots. A game may have thousands, of which few are legal.
    """

    def __init__(
        self, roots: Sequence[Any], evaluate: Evaluate, unit: float, offsets: Array
    ) -> None:
        self._evaluate, self._unit = evaluate, unit
        logits, values = evaluate(roots)
        self._action_count, self._states = logits.shape[1], list[Any]([None, *roots])
        self._offsets = [0.0, *offsets.tolist()]  # Where each node's chance outcomes start.
        self._chances: dict[int, _Chance] = {}
        size = 1 + len(roots)
        self._movers = np.array([_TERMINAL, *(root.current_player() for root in roots)])
        self._visits, self._next_slots = np.zeros(size), np.zeros(size, np.int64)
        self.guesses, self._values = np.zeros((2, size, values.shape[1]))
        self.actions, self._children = np.zeros((2, size, 1), np.int64)
        self.logits = np.full((size, 1), -np.inf)
        self._enter(np.arange(1, size), logits, values)

    def simulate(self, nodes: Array, slots: Array) -> None:
        """Goes down from each of these moves to a new decision or an end. No two share a node."""
        first, path = len(self._states), list[Array]()
        while len(nodes):
            with users_arithmetic():
                nodes = self._follow(nodes, slots)
            self._visits[nodes] += 1
            movers = self._movers[nodes]
            path.append(nodes := nodes[(movers == _CHANCE) | ((movers >= 0) & (nodes < first))])
            slots = self._next_slots[nodes]
        if len(new := first + np.flatnonzero(self._movers[first : len(self._states)] >= 0)):
            self._enter(new, *self._evaluate([self._states[node] for node in new.tolist()]))
        for nodes in reversed(path):
            is_choice = self._movers[nodes] >= 0
            if is_choice.any():
                self._back_up(nodes[is_choice])
            for node in nodes[~is_choice].tolist():
                self._values[node] = self._chances[node].value(self._values, self.guesses[node])

    def bonuses(self, nodes: Array) -> tuple[Array, Array, Array]:
        """What the search adds to each slot's logit, the slot's visits, and all players' values there.

        A slot without visits is worth a mixture of all that is known.
        """
        children = self._children[nodes]
        visits, values = self._visits[children], self._values[children]
        shares, count = (
            np.exp(self.logits[nodes]) * (children > 0),
            visits.sum(axis=1, keepdims=True),
        )
        usual = (shares[:, None] @ values)[:, 0] / (shares.sum(axis=1, keepdims=True) + 1e-300)
        mixed = (self.guesses[nodes] + count * usual) / (1 + count)
        values = np.where(children[..., None], values, mixed[:, None])
        own = values[np.arange(len(nodes)), :, self._movers[nodes]]
        scale = np.maximum(_SCALE, _RANGE_SCALE / np.maximum(np.ptp(own, axis=1), _LEAST_RANGE))
        bonuses = ((_VISITS + visits.max(axis=1)) * scale)[:, None] * own
        if self._chances:
            meets_chance = (self._movers[children] == _CHANCE).any(axis=1, keepdims=True)
            lift = np.maximum(-_MOST_LEAD - np.nan_to_num(self.logits[nodes], neginf=0), 0)
            bonuses = np.where(meets_chance, _CHANCE_GAIN * bonuses + lift, bonuses)
        return bonuses, visits, values

    def improved(self, nodes: Array) -> tuple[Array, Array]:
        """The improved policies by action, and every player's value under them."""
        bonuses, _, values = self.bonuses(nodes)
        by_slot = NUMPY.softmax(self.logits[nodes] + bonuses)
        policies, (rows, slots) = np.zeros((len(nodes), self._action_count)), np.nonzero(by_slot)
        policies[rows, self.actions[nodes[rows], slots]] = by_slot[rows, slots]
        return policies, (by_slot[:, None] @ values)[:, 0]

    def _back_up(self, nodes: Array) -> None:
        """Also chooses the next simulation's move, as nothing below changes until then."""
        (bonuses, visits, values), logits = self.bonuses(nodes), self.logits[nodes]
        improved, count = NUMPY.softmax(logits + bonuses), self._visits[nodes, None]
        below = (improved[:, None] @ values)[:, 0]
        self._values[nodes] = below + (self.guesses[nodes] - below) / count
        wanted = np.maximum(improved * count, NUMPY.softmax(logits) * np.sqrt(count))
        self._next_slots[nodes] = np.where(logits > -np.inf, wanted - visits, -np.inf).argmax(
            axis=1
        )

    def _follow(self, nodes: Array, slots: Array) -> Array:
        """Returns the children, which it makes if need be."""
        children, states, offsets = self._children[nodes, slots], self._states, self._offsets
        if children.all():
            return children
        first, open_rows = len(states), np.flatnonzero(children == 0)
        parents, slots = nodes[open_rows], slots[open_rows]
        found = []
        for node, action in zip(
            parents.tolist(), self.actions[parents, slots].tolist(), strict=True
        ):
            child = len(states)
            if node in self._chances:
                chance = self._chances[node]
                place = chance.place_at((offsets[node] + _GOLDEN * self._visits[node]) % 1)
                action, child = chance.outcomes[place], chance.children.setdefault(place, child)
            if child == len(states):
                states.append(states[node].child(action))
                # Moves that are compared meet the same chance outcomes, as far as they can.
                offsets.append(offsets[node] + math.sqrt(2))
            found.append(child)
        children[open_rows] = found
        is_choice = self._movers[parents] >= 0
        self._children[parents[is_choice], slots[is_choice]] = children[open_rows[is_choice]]
        self._classify(first)
        if self._chances:  # A new chance node has its parent's guess.
            is_new = children[open_rows] >= first
            self.guesses[children[open_rows[is_new]]] = self.guesses[parents[is_new]]
        return children

    def _classify(self, first: int) -> None:
        if len(self._states) > len(self._visits):
            self._grow(2 * len(self._states), self.logits.shape[1])
        movers = []
        for node, state in enumerate(self._states[first:], first):
            if state.is_terminal():
                movers.append(_TERMINAL)
                self._values[node] = [payoff / self._unit for payoff in state.returns()]
            elif state.is_chance_node():
                movers.append(_CHANCE)
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                self._chances[node] = _Chance(
                    outcomes, chances, [*itertools.accumulate(chances)], {}
                )
            else:
                movers.append(state.current_player())
        self._movers[first : first + len(movers)] = movers

    def _enter(self, nodes: Array, logits: Array, values: Array) -> None:
        rows, actions = np.nonzero(logits > -np.inf)
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        if slots.max() >= self.logits.shape[1]:
            self._grow(len(self._visits), slots.max() + 1)
        self.actions[nodes[rows], slots] = actions
        self.guesses[nodes] = self._values[nodes] = values
        self.logits[nodes[rows], slots] = logits[rows, actions] - logits.max(axis=1)[rows]
        self._next_slots[nodes] = self.logits[nodes].argmax(axis=1)

    def _grow(self, size: int, slots: int) -> None:
        def grown(array: Array, *shape: int, fill: float = 0) -> Array:
            larger = np.full((*shape, *array.shape[len(shape) :]), fill, array.dtype)
            larger[tuple(map(slice, array.shape))] = array
            return larger

        self._movers, self._visits = grown(self._movers, size), grown(self._visits, size)
        self.guesses, self._values = grown(self.guesses, size), grown(self._values, size)
        self._next_slots = grown(self._next_slots, size)
        self.actions, self._children = (
            grown(self.actions, size, slots),
            grown(self._children, size, slots),
        )
        self.logits = grown(self.logits, size, slots, fill=-np.inf)
