"""`cost_limits`: the multipliers, what they make each algorithm learn, and what a run then says."""

import functools
import itertools
import types
import warnings

import gymnasium
import numpy as np
import pytest
from absl.testing import parameterized
from hypothesis import given, strategies as st

import rlkit
from rlkit.analysis.evaluation import Evaluation
from rlkit.analysis.limit_checks import score_within, verdicts
from rlkit.experience.multipliers import Multipliers
from scripts.examples.constrained import ConstrainedMDP
from tests.support.agents import eagerly, iterate, tiny, weights_of
from tests.support.envs import box


class Throttle(gymnasium.Env):
    """More throttle pays more and costs more. Five steps at a throttle of x cost 5 (1 + x) `unit`."""

    observation_space, action_space = box(0, 5), box()

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time, throttle = self.time + 1, float(action[0])
        info = {"fuel": (1 + throttle) * self.unit, "noise": throttle**2}
        return np.float32([self.time]), throttle, self.time == 5, False, info


def one_step_episodes(rewards, costs):
    ended, episodes = np.ones((len(costs), 1), bool), np.empty((len(costs), 1), object)
    episodes[:, 0] = [{"info_sum/cost": cost, "length_mean": 1} for cost in costs]
    arrays = {
        "rewards": rewards[:, None],
        "signals": costs[:, None, None],
        "ended": ended,
        "idle": ~ended,
    }
    return types.SimpleNamespace(**arrays, episodes=episodes, transitions=lambda x: x[:, 0])


def prices(limit, costs, reward_unit=1.0):
    multipliers, rewards = Multipliers({"cost": limit}), np.linspace(0, reward_unit, len(costs))
    for _ in range(5):
        multipliers.observe(one_step_episodes(rewards, costs))
        yield multipliers.values[0]


class MultipliersTest(parameterized.TestCase):
    COSTS = np.linspace(0, 2, 200)

    def test_a_price_rises_over_the_limit_and_falls_under_it(self):
        self.assertTrue((np.diff([*prices(0.5, self.COSTS)]) > 0).all())
        self.assertTrue((np.diff([*prices(1.5, self.COSTS)]) < 0).all())

    @given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 2).map(lambda x: round(x, 2)))
    def test_other_units_only_convert_the_price(self, reward_unit, cost_unit, limit):
        converted = np.array([*prices(limit * cost_unit, self.COSTS * cost_unit, reward_unit)])
        np.testing.assert_allclose(
            converted * cost_unit / reward_unit, [*prices(limit, self.COSTS)], 1e-6
        )

    def test_a_limit_of_0_that_holds_leaves_the_price_alone(self):
        self.assertLen({*prices(0, np.zeros(50))}, 1)


class VerdictTest(parameterized.TestCase):
    def result(self, cost, total=1.0):
        return Evaluation(
            [total] * 4, [9999] * 4, 0, info_sums={"cost": [cost - 0.1, cost + 0.1] * 2}
        )

    @parameterized.parameters(
        (1.0, 1.0, False, "within its limit of 2"),
        (2.05, 1.0, False, "within chance"),
        (3.0, 1.0, True, "Only sampled actions meet it"),
        (3.0, 4.0, True, "Sampled actions break it too, with 4"),
    )
    def test_it_says_which_actions_meet_the_limit(self, greedy, sampled, is_broken, text):
        (found,) = verdicts(
            lambda _, is_greedy: self.result(greedy if is_greedy else sampled), {"cost": 2}
        )
        self.assertEqual(found[0], is_broken)
        self.assertIn(text, found[1])

    def test_any_policy_within_its_limits_beats_any_other(self):
        results = self.result(9, 1e6), self.result(3, 5), self.result(1, -1e6), self.result(1.5, 7)
        scores = [score_within(result, {"cost": 2}) for result in results]
        self.assertEqual((sorted(scores), scores[-1]), (scores, 7))


class RunTest(parameterized.TestCase):
    @parameterized.parameters(("PPO", {}), ("TRPO", {}), ("SAC", {"n_step": 3}))
    def test_two_limits_are_logged_and_resumed_and_a_broken_one_is_named(self, algo, settings):
        folder, limits = self.create_tempdir().full_path, {"noise": 99, "fuel": -1}
        agent = tiny(
            algo, Throttle, cost_limits=limits, evaluate_every=1, evaluation_episodes=2, **settings
        )
        with eagerly(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            row = agent.train(32, out=folder, progress=False).metrics[-1]
            iterate(loaded := rlkit.load_agent(folder, Throttle)), iterate(agent)
        np.testing.assert_equal(weights_of(loaded), weights_of(agent))
        names = itertools.product(("multiplier", "info_sum", "evaluation_sum"), limits)
        self.assertContainsSubset({f"{kind}/{key}" for kind, key in names}, row)
        self.assertRegex(str(caught[0].message), "breaks its limit of -1.*fuel is")
        with self.assertRaisesRegex(rlkit.Error, "cost_limits"):
            rlkit.load_agent(folder, Throttle, cost_limits={"fuel": 3})

    @parameterized.parameters(({"fuel": "low"},), ({"fuel": np.nan},), ({1: 2},))
    def test_a_wrong_limit_is_refused(self, limits):
        with self.assertRaisesRegex(rlkit.Error, "cost_limits"):
            rlkit.PPOConfig(cost_limits=limits)

    def test_the_linear_program_agrees_with_the_best_of_all_fixed_policies(self):
        env = ConstrainedMDP(states=3)
        policies = (np.eye(3)[list(choices)] for choices in itertools.product(range(3), repeat=3))
        self.assertAlmostEqual(env.best_return(1e9), max(env.sums_of(x)[0] for x in policies))


@pytest.mark.slow
class LearningTest(parameterized.TestCase):
    @parameterized.parameters(
        ("PPO", 1e-4, 40_000, {"rollout_steps": 128}),
        ("TRPO", 1e4, 40_000, {"rollout_steps": 128}),
        (
            "SAC",
            1.0,
            8000,
            {"hidden_sizes": (16,), "batch_size": 32, "rollout_steps": 100},
        ),
    )
    def test_it_spends_about_what_it_may_in_any_units(self, algo, unit, steps, settings):
        make = functools.partial(Throttle, unit)
        agent = getattr(rlkit, algo)(make, cost_limits={"fuel": 3 * unit}, **settings)
        with agent, warnings.catch_warnings(action="ignore"):
            policy = agent.train(steps, progress=False).policy
        result = rlkit.evaluate(policy, make, 100, deterministic=False, info_keys=["fuel"])
        self.assertBetween(
            np.mean(result.info_sums["fuel"]) / unit, 2, 3.8
        )  # Without the limit, 10.
