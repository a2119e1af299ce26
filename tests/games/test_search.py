"""Gumbel search against exact values, AlphaZero, and strategies at other strengths."""

import functools
import io
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized
from hypothesis import given, strategies as st

import rlkit
from rlkit.experience.search_play import Turn, lambda_returns
from rlkit.games.trees.hidden import hidden_in
from rlkit.policies.strategies.search import search, seeing_ends
from scripts.examples.bluff import Bluff
from scripts.examples.briscola import Briscola
from scripts.examples.dice_race import DiceRace
from tests.analysis.test_figures import command
from tests.games.test_games import needs_openspiel
from tests.support.agents import eagerly, iterate, tiny
from tests.support.games import Move, TreeGame, chance
from tests.support.processes import start

TIC_TAC_TOE = "openspiel:tic_tac_toe"


def exact(state):
    """Every player's value, if each takes what is best for themselves."""
    if state.is_terminal():
        return np.array(state.returns(), float)
    if state.is_chance_node():
        return sum(p * exact(state.child(outcome)) for outcome, p in state.chance_outcomes())
    return max(
        (exact(state.child(x)) for x in state.legal_actions()),
        key=lambda v: v[state.current_player()],
    )


def searched(game, states, simulations, rng=None):
    """With a network that knows nothing."""

    def evaluate(states):
        actions = np.arange(game.num_distinct_actions())
        legal = [np.isin(actions, state.legal_actions()) for state in states]
        return np.where(legal, 0.0, -np.inf), np.zeros((len(states), game.num_players()))

    return search(states, evaluate, simulations, 1, rng)


def after_random_moves(game, moves, seed):
    rng, state = np.random.default_rng(seed), game.new_initial_state()
    while moves > 0 or state.is_chance_node():
        options = (
            [x for x, _ in state.chance_outcomes()]
            if state.is_chance_node()
            else state.legal_actions()
        )
        state, moves = state.child(int(rng.choice(options))), moves - 1
    return state


class SearchTest(parameterized.TestCase):
    def assert_exact(self, game, states, simulations, tolerance):
        found = searched(game, states := [x for x in states if not x.is_terminal()], simulations)
        self.assertGreater(len(states), 5)
        for state, action, values in zip(states, found.actions.tolist(), found.values, strict=True):
            player, best = state.current_player(), exact(state)
            self.assertAlmostEqual(values[player], best[player], delta=tolerance)
            self.assertAlmostEqual(
                exact(state.child(action))[player], best[player], delta=tolerance / 2
            )

    @needs_openspiel
    def test_it_finds_the_minimax_values(self):
        game = rlkit.load_game(TIC_TAC_TOE)
        self.assert_exact(
            game, [after_random_moves(game, 4, seed) for seed in range(12)], 1500, 0.1
        )

    @parameterized.parameters(1, 2, 3)
    def test_it_finds_the_expectimax_values(self, players):
        game = DiceRace(goal=4, turns=2, players=players)
        self.assert_exact(
            game, [after_random_moves(game, seed % 3, seed) for seed in range(9)], 3000, 0.08
        )

    def test_chance_outcomes_count_by_their_probability(self):
        game = TreeGame(
            Move(0, "", [0], {0: chance((0.1, (1,)), (0.0, (9,)), (0.9, (0,))), 1: (0.2,)})
        )
        found = searched(game, [game.new_initial_state()], 200)
        self.assertEqual(found.actions[0], 1)
        self.assertAlmostEqual(found.values[0, 0], 0.2, delta=0.02)

    @given(st.integers(2, 8), st.integers(0, 99))
    def test_a_die_shows_every_face_before_it_repeats_one(self, faces, seed):
        die = chance(*((1 / faces, (2.0**-face,)) for face in range(faces)))
        game = TreeGame(Move(0, "", [0], {0: die, 1: (-9,)}))
        found = searched(game, [game.new_initial_state()], 2 * faces, np.random.default_rng(seed))
        self.assertAlmostEqual(found.values[0, 0], (2 - 2.0 ** (1 - faces)) / faces)

    def test_a_small_edge_beats_a_prior_that_is_sure_of_the_other_move(self):
        game = TreeGame(Move(0, "", [0], {0: chance((0.5, (1,)), (0.5, (-1,))), 1: (0.02,)}))
        sure = np.array([[15.0, 0.0]]), np.zeros((1, 1))
        self.assertEqual(search([game.new_initial_state()], lambda _: sure, 12, 1).actions[0], 1)

    @given(st.integers(1, 40), st.integers(1, 30), st.integers(0, 99))
    def test_it_spends_its_simulations_and_plays_a_legal_action(self, simulations, width, seed):
        game = TreeGame(
            Move(0, "", [0], {2 * x: chance((1, (x / 30,))) for x in range(width)}), actions=60
        )
        with mock.patch(
            "rlkit.policies.strategies.search._Tree.simulate", autospec=True
        ) as simulate:
            found = searched(
                game, [game.new_initial_state()] * 2, simulations, np.random.default_rng(seed)
            )
        spent = sum(len(call.args[1]) for call in simulate.call_args_list)
        self.assertEqual(
            (spent, found.simulations), (2 * simulations * (width > 1 and simulations > 1),) * 2
        )
        self.assertContainsSubset(found.actions, range(0, 2 * width, 2))
        np.testing.assert_allclose(found.policies[:, : 2 * width : 2].sum(axis=1), 1)

    def test_a_move_that_ends_the_game_bounds_a_states_value_from_below(self):
        def value_of(guess, end):
            game = TreeGame(Move(0, "", [0], {0: chance((1, (0,))), 1: (end,)}))
            evaluate = seeing_ends(lambda _: (np.zeros((1, 2)), np.full((1, 1), guess)), unit=2)
            logits, values = evaluate([game.new_initial_state()])
            return values.item(), logits.argmax()

        self.assertEqual(value_of(0.1, end=1), (0.5, 1))
        self.assertEqual(value_of(0.7, end=1), (0.7, 0))

    def test_a_states_result_does_not_depend_on_its_company(self):
        game = DiceRace()
        states = [after_random_moves(game, seed % 3, seed) for seed in range(6)]
        alone = [searched(game, [state], 30).values[0] for state in states]
        np.testing.assert_allclose(searched(game, states, 30).values, alone)


class HiddenTest(parameterized.TestCase):
    @parameterized.parameters("kuhn_poker", "leduc_poker", Bluff(), Briscola())
    def test_a_game_that_hides_something_is_refused(self, game):
        with self.assertRaisesRegex(rlkit.Error, "give one tensor.*Deep CFR"):
            rlkit.AlphaZero(game)

    def test_chance_and_transpositions_hide_nothing(self):
        self.assertIsNone(hidden_in(DiceRace(20, 6, 30)))

    @needs_openspiel
    def test_simultaneous_moves_are_hidden(self):
        self.assertIsNotNone(hidden_in(rlkit.load_game("openspiel:matrix_rps")))


class AlphaZeroTest(parameterized.TestCase):
    def test_a_values_target_mixes_the_later_searches_until_a_uniform_move(self):
        both, values, no = np.array([0, 1]), np.array([[0.2], [0.4]]), np.zeros(2, bool)
        turns = [
            Turn(both, values, -values, np.array([0.5, 0.0]), no),
            Turn(both[:1], np.array([[0.6]]), np.array([[0.1]]), np.array([0.5]), no[:1]),
        ]
        first, second = lambda_returns(turns, np.array([[1.0], [-1.0]]))
        np.testing.assert_allclose([*first[:, 0], *second[:, 0]], [0.5, 0.4, 0.8])

    def test_a_values_target_has_the_later_errors_and_none_of_the_luck(self):
        """A coin leads to positions worth 0.9 and -0.5. The network puts both 0.1 too low."""
        both, ones, worth = np.arange(2), np.ones(2), np.array([[0.9], [-0.5]])
        before = np.full((2, 1), worth.mean() - 0.1)
        turns = [
            Turn(both, before, before, ones, ones > 0),
            Turn(both, worth, worth - 0.1, ones, ones < 0),
        ]
        np.testing.assert_allclose(lambda_returns(turns, worth)[0], worth.mean())

    @pytest.mark.slow
    def test_it_learns_the_moves_and_the_values_of_a_race(self):
        game = DiceRace()
        with rlkit.AlphaZero(
            game, hidden_sizes=(64, 64), rollout_steps=1024, batch_size=64
        ) as agent:
            policy = agent.train(20_000, progress=False).policy
        self.assertLess(
            rlkit.nash_conv(policy.with_temperature(0), game), 0.03
        )  # Uniform play has 1.
        states = [after_random_moves(game, moves, 1) for moves in range(4)]
        np.testing.assert_allclose(policy.evaluator()(states)[1], [*map(exact, states)], atol=0.15)


@functools.cache
def untrained():
    with eagerly(), tiny("AlphaZero", DiceRace()) as agent:
        return agent.policy


class StrengthTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir().full_path)

    @parameterized.parameters((0, [0, 1]), (0.5, [0.1, 0.9]), (1, [0.25, 0.75]), (1e9, [0.5, 0.5]))
    def test_temperature_is_a_power_of_the_probabilities(self, temperature, expected):
        strategy = rlkit.cfr_plus("kuhn_poker", 1)
        state = rlkit.load_game("kuhn_poker").new_initial_state().child(0).child(1)
        with mock.patch.object(strategy, "probabilities_of", return_value=np.array([[0.25, 0.75]])):
            played = strategy.with_temperature(temperature).action_probabilities(state)
        np.testing.assert_allclose([*played.values()], expected, atol=1e-6)

    def test_more_search_plays_better(self):
        game, policy = DiceRace(), untrained()
        self.assertGreater(rlkit.match(policy.with_search(100), policy, game, 300).low, 0.2)
        soft = policy.with_temperature(50).with_search(100)
        self.assertLess(rlkit.match(soft, policy.with_search(100), game, 300).high, 0)

    def test_a_searching_strategy_is_saved_whole_and_needs_no_tensorflow(self):
        (strategy := untrained().with_search(90).with_temperature(9)).save(self.folder)
        code = "import sys, rlkit; sys.modules['tensorflow'] = None; "
        code += "from scripts.examples.dice_race import DiceRace; "
        code += "print(rlkit.load_policy(sys.argv[1]).action_probabilities(DiceRace().new_initial_state()))"
        expected = strategy.action_probabilities(DiceRace().new_initial_state())
        self.assertEqual(start("-c", code, self.folder).communicate()[0].strip(), str(expected))
        self.assertNotEqual(expected[0], 0.5)

    def test_what_cannot_be_done_is_refused(self):
        for call, message in (
            (lambda: rlkit.cfr_plus("kuhn_poker", 1).with_search(9), "Train with AlphaZero"),
            (lambda: untrained().with_search(0), "simulations"),
            (lambda: untrained().with_search(10**9), "simulations"),
            (lambda: untrained().with_temperature(-1), "temperature"),
            (
                lambda: rlkit.export_policy(untrained().with_search(9), self.folder / "p.onnx"),
                "network alone",
            ),
        ):
            with self.assertRaisesRegex(rlkit.Error, message):
                call()

    @needs_openspiel
    @pytest.mark.slow
    def test_commands_search_and_announce_the_moves(self):
        with eagerly(), tiny("AlphaZero", TIC_TAC_TOE) as agent:
            iterate(agent, out=self.folder)
        with mock.patch("sys.stdin", io.StringIO("4\n")):
            printed = command("play", self.folder, "--search=20", "--temperature=0")[1]
        self.assertRegex(printed, r"(?s)Player 1 plays o\(.,.\)\.\nYou see:\n...\n.x.\n")
        printed = command(
            "tournament", self.folder, "uniform", "mcts:9", "--search=200", "--deals=20"
        )[1]
        self.assertStartsWith(printed.splitlines()[1].strip(), str(self.folder))
