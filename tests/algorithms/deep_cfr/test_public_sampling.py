import collections
import itertools
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized
from hypothesis import given, strategies as st

import rlkit
from rlkit.algorithms.deep_cfr.sampling import public_sampling
from rlkit.algorithms.deep_cfr.sampling.jobs import Rules
from rlkit.algorithms.deep_cfr.sampling.traversal import Plan, traverse
from rlkit.core.errors import GameError
from rlkit.games.holdem.betting_tree import BettingTree
from rlkit.games.loading import GameSource
from rlkit.games.trees.game_tree import GameTree
from rlkit.policies.strategies.game_inputs import GameInputs
from tests.algorithms.deep_cfr.test_inputs import HOLDEM
from tests.algorithms.deep_cfr.test_traversal import exact_regrets, skewed
from tests.games.test_games import needs_openspiel
from tests.support.agents import eagerly, iterate, state_of, tiny


def poker(**changes):
    settings = {
        "betting": "limit",
        "numPlayers": 2,
        "numRounds": 2,
        "blind": "1 2",
        "raiseSize": "2 4",
        "firstPlayer": "1 2",
        "maxRaises": "1 1",
        "numSuits": 2,
        "numRanks": 3,
        "numHoleCards": 1,
        "numBoardCards": "0 1",
    }
    pairs = (f"{name}={value}" for name, value in (settings | changes).items())
    return f"openspiel:universal_poker({','.join(pairs)})"


def every_deal(deck):
    """Returns all boards, and all hands that each leaves."""
    cards = set(range(deck.ranks * deck.suits))
    boards = list(itertools.permutations(cards, deck.board_cards))
    hands = [list(itertools.combinations(cards - set(b), deck.hole_cards)) for b in boards]
    return np.array(boards), np.array(hands)


def tensor_bytes(state, player):
    return np.float32(state.information_state_tensor(player)).tobytes()


def summed(rows, count):
    sums = collections.defaultdict(float)
    for tensor, values, weight in zip(rows.tensors, rows.values, rows.weights, strict=True):
        sums[tensor.tobytes()] += values * weight / count
    return sums


@needs_openspiel
class PublicSamplingTest(parameterized.TestCase):
    @parameterized.parameters(
        (poker(), 0),
        (poker(betting="nolimit", stack="5 9", bettingAbstraction="fcpa"), 1),
        (poker(numHoleCards=2, numBoardCards="1 1", maxRaises="1 0"), 1),
    )
    def test_regrets_over_all_deals_are_exact(self, name, player):
        source = GameSource.of(name)
        inputs = GameInputs(np.ones(source.game.information_state_tensor_size()))
        traverser = public_sampling.PublicTraverser(source, Rules(inputs, 0, True, None, hands=3))
        boards, hands = every_deal(traverser._tree.deck)
        with mock.patch.object(public_sampling, "_thinned", lambda w, *_: (w.nonzero(), w[w != 0])):
            rows = traverser._advantages(Plan(player, skewed), boards, hands, hands, None)
        found, exact = summed(rows, len(boards)), exact_regrets(source.game, player, tensor_bytes)
        self.assertEqual(set(found), set(exact))
        np.testing.assert_allclose([found[key] for key in exact], list(exact.values()), atol=1e-6)

    @parameterized.parameters(0, 1)
    def test_strategies_are_sampled_as_external_sampling_does(self, player):
        source, rng, count = GameSource.of(poker()), np.random.default_rng(0), 5000
        inputs = GameInputs(np.ones(width := source.game.information_state_tensor_size()))
        traverser = public_sampling.PublicTraverser(source, Rules(inputs, 0, True, None, hands=3))
        found = summed(traverser._strategies(Plan(player, skewed), count, rng), count)
        tree = GameTree(source.game, width)
        external = traverse(tree, Plan(player, skewed), np.array([10**9]), rng, max_entries=10**6)
        exact = summed(external.strategies, 10**9)
        self.assertEqual(set(found), set(exact))
        np.testing.assert_allclose([found[key] for key in exact], list(exact.values()), atol=0.008)

    def test_sampled_regrets_have_no_bias(self):
        source, count = GameSource.of(poker(maxRaises="2 1")), 10_000
        inputs = GameInputs(np.ones(source.game.information_state_tensor_size()))
        traverser = public_sampling.PublicTraverser(source, Rules(inputs, 0, True, None, hands=3))
        with mock.patch.object(public_sampling, "_LEAST_REACH", 0.5):
            (batch,) = traverser.run(Plan(0, skewed), [(count, 0)], 10**8, 0)
        found, exact = summed(batch.advantages, count), exact_regrets(source.game, 0, tensor_bytes)
        np.testing.assert_allclose([found[key] for key in exact], list(exact.values()), atol=0.012)

    def test_spread_hands_are_fair_and_vary_less_than_a_deal(self):
        tree, rng = BettingTree(rlkit.load_game(HOLDEM)), np.random.default_rng(0)
        boards, rests = (part.repeat(2000, axis=0) for part in tree.deal(1, rng))
        every = np.array([list(itertools.combinations(rests[0], 2))])
        wins = tree.meetings(boards[:1], every, every)[1][0].mean(axis=1)
        by_cards = np.zeros((52, 52))
        by_cards[tuple(every[0].T)] = by_cards[tuple(every[0].T[::-1])] = wins
        means = by_cards[tuple(tree.spread_hands(boards, rests, 12, rng).T)].mean(axis=0)
        self.assertAlmostEqual(means.mean(), 0, delta=0.005)
        self.assertLess(means.var(), wins.var() / 12 / 8)

    @parameterized.parameters(
        (13, 4, 2, 3), (13, 4, 2, 5), (6, 4, 2, 5), (13, 1, 2, 4), (7, 2, 3, 5), (4, 4, 1, 2)
    )
    def test_showdowns_agree_with_openspiel(self, ranks, suits, hole, board):
        sizes = {"numRanks": ranks, "numSuits": suits, "numHoleCards": hole}
        game = rlkit.load_game(poker(**sizes, numBoardCards=f"0 {board}"))
        tree = BettingTree(game)
        boards, rests = tree.deal(3000, np.random.default_rng(0))
        expected = []
        for cards in np.hstack([rests[:, : 2 * hole], boards]).tolist():
            state = game.new_initial_state()
            while not state.is_terminal():
                state.apply_action(cards.pop(0) if state.is_chance_node() else 1)
            expected.append(np.sign(state.returns()[0]))
        _, wins = tree.meetings(boards, rests[:, None, :hole], rests[:, None, hole : 2 * hole])
        np.testing.assert_array_equal(np.sign(wins).ravel(), expected)

    @parameterized.parameters(
        ("leduc_poker", "universal_poker with two players"),
        (poker(numPlayers=3, blind="1 2 0"), "universal_poker with two players"),
        (
            poker(betting="nolimit", stack="60 60", maxRaises="9 9", bettingAbstraction="fullgame"),
            "has over 20,000. Set sampling to external",
        ),
    )
    def test_other_games_are_refused(self, name, message):
        with self.assertRaisesRegex(GameError, message):
            rlkit.DeepCFR(name, sampling="public")

    @pytest.mark.slow
    def test_learns(self):
        sizes = {"batch_nodes": 5000, "traversal_jobs": 1, "hidden_sizes": (64, 64)}
        solver = rlkit.DeepCFR(
            poker(), sizes, sampling="public", temperature=0.1, strategy_steps=1000
        )
        self.assertLess(rlkit.nash_conv(solver.train(30).policy, poker()), 0.4)  # Uniform has 3.4.

    @pytest.mark.long
    def test_workers_change_nothing(self):
        def trained(workers):
            with tiny("DeepCFR", poker(), sampling="public", workers=workers) as solver:
                iterate(solver, 2)
                return state_of(solver)

        with eagerly():
            np.testing.assert_equal(trained(0), trained(2))


@given(st.floats(0.001, 3), st.integers(0, 99))
def test_thinning_keeps_the_expected_weight(weight, seed):
    rng = np.random.default_rng(seed)
    _, weights = public_sampling._thinned(np.full((200, 100), weight), 0.2, rng)
    assert weights.min() >= 0.2
    assert weights.sum() / 20_000 == pytest.approx(weight, abs=0.004)
