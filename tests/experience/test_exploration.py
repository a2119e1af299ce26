"""Bursts, the search for a first reward, and drawing newer transitions more often."""

import numpy as np
from absl.testing import parameterized

import rlkit
from tests.support.agents import eagerly, iterate, tiny
from tests.support.batches import batches_of
from tests.support.envs import box, scripted

STILL = {"noise_std": 0, "weight_init": "zeros", "bias_init": "zeros", "warmup_steps": 0}


def explored(reward, iterations, steps=6000, **settings):
    """The actions of each iteration and its metrics, for a policy that stays at 0."""
    env = scripted(action_space=box(shape=(3,)), reward=reward, length=None, log=(log := []))
    settings = STILL | {"rollout_steps": steps, "steps_per_update": 10**6} | settings
    rows = iterate(tiny("DDPG", env, updates_per_step=1e-6, **settings), iterations)
    return np.reshape([action for _, action in log], (iterations, steps, 3)), rows


def mean_length(actions):
    is_new = (actions[1:] != actions[:-1]).any(axis=1) & actions[1:].any(axis=1)
    return actions.any(axis=1).sum() / is_new.sum()


class BurstTest(parameterized.TestCase):
    def test_one_component_keeps_a_value_in_that_fraction_of_the_steps(self):
        (_, actions), rows = explored(None, 2, burst_fraction=0.3)
        self.assertAlmostEqual(actions.any(axis=1).mean(), 0.3, delta=0.04)
        self.assertEqual(np.count_nonzero(actions, axis=1).max(), 1)
        self.assertAlmostEqual(mean_length(actions), 3.5, delta=0.4)
        self.assertAlmostEqual(actions[actions != 0].std(), 1 / np.sqrt(3), delta=0.05)
        self.assertEqual(rows[-1]["reward_search"], 0)

    def test_search_lasts_until_a_reward_says_something_and_then_fades(self):
        actions, rows = explored(lambda env, x: (env.time == 15_000) - float(x @ x), 4)
        searches = [row["reward_search"] for row in rows]
        np.testing.assert_allclose(searches, [0, 1, 1, np.exp(-6000 / 20_000)])
        self.assertAlmostEqual(actions[1].all(axis=1).mean(), 0.5, delta=0.1)
        self.assertAlmostEqual(mean_length(actions[1]), 20, delta=4)

    def test_resume_can_turn_them_off_and_on(self):
        self.enter_context(eagerly())
        folder = self.create_tempdir().full_path
        iterate(tiny("DDPG", noise="ou"), out=folder)
        for fraction in (0, 0.5):
            row = iterate(rlkit.load_agent(folder, burst_fraction=fraction), out=folder)[0]
            self.assertEqual("reward_search" in row, bool(fraction))


class RecencyTest(parameterized.TestCase):
    @parameterized.parameters(0, 1, 3)
    def test_chance_grows_with_the_place_in_a_buffer_that_has_wrapped_round(self, exponent):
        env = scripted(reward=lambda env, _: env.time, length=None)
        agent = tiny("DDPG", env, replay_capacity=5, warmup_steps=99)
        batches_of(agent, 1)
        buffer = agent.trainer.experience.store.buffer
        times = buffer.take("rewards", buffer.draw(np.random.default_rng(0), (50_000,), exponent))
        expected = np.diff(np.linspace(0, 1, 6) ** (exponent + 1))
        np.testing.assert_allclose(
            np.bincount(times.astype(int) - 12) / 50_000, expected, atol=0.01
        )
