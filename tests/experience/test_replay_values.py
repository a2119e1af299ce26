"""What the off-policy algorithms learn from rewards with an offset, and from rare ones."""

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from tests.support.agents import PLAIN, TINY, eagerly, iterate, tiny
from tests.support.batches import batches_of
from tests.support.envs import Scripted, box, scripted
from tests.support.long import if_long

ALGORITHMS = ("DDPG", "TD3", "SAC", "DQN")


def halving(offset, algo="DDPG", terminates=True):
    """Shows a number and the time. The best action is half of that number."""
    return scripted(
        box(-1, 8, (2,)),
        spaces.Discrete(2) if algo == "DQN" else box(),
        observe=lambda env: np.float32([env.np_random.uniform(-1, 1), env.time]),
        reward=lambda env, action: offset - float(np.sum(action) - env.observation[0] / 2) ** 2,
        length=8,
        terminates=terminates,
        truncates=not terminates,
    )


class Exit(Scripted):
    """Each step costs. From the fifth episode on, action 1 ends one at a small further cost."""

    def __init__(self):
        super().__init__(box(0, 0), spaces.Discrete(2), reward=lambda _, x: -5.0 - x, length=8)
        self.steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, is_over, *rest = super().step(action)
        return observation, reward, is_over or bool(action and self.steps > 32), *rest


class OffsetTest(parameterized.TestCase):
    @parameterized.product(algo=ALGORITHMS, terminates=(True, False))
    def test_constant_in_episodes_of_fixed_length_changes_no_batch(self, algo, terminates):
        def rewards(offset):
            agent = tiny(algo, halving(offset, algo, terminates), **{} if algo == "DQN" else PLAIN)
            return [x["rewards"] for x in batches_of(agent, 3)]

        self.assertGreater(np.std(plain := rewards(0)), 0.1)
        np.testing.assert_allclose([rewards(-100), rewards(2)], [plain] * 2, atol=2e-3)

    @parameterized.parameters((True, 0), (False, 50))
    def test_nor_does_it_for_a_conditioned_critic(self, terminates, usual):
        first, second = (
            [x["rewards"] for x in batches_of(tiny("SAC", halving(offset, "SAC", terminates)), 3)]
            for offset in (usual, -100)
        )
        self.assertGreater(np.std(first), 0.02)
        np.testing.assert_allclose(first, second, atol=5e-3)

    @parameterized.parameters(["DDPG", *if_long("TD3", "SAC")])
    @pytest.mark.slow
    def test_learns_beside_a_large_cost_and_gives_values_with_it(self, algo):
        agent = getattr(rlkit, algo)(halving(-100), batch_size=64, warmup_steps=500)
        result = agent.train(2000, progress=False)
        self.assertGreater(rlkit.evaluate(result.policy, halving(0), 20).mean, -0.1)
        self.assertAlmostEqual(agent.value([0.2, 7]), -100, delta=2)
        self.assertAlmostEqual(agent.value([0.2, 0]), -772.6, delta=2)
        self.assertAlmostEqual(result.metrics[-1]["q_mean"], -439.7, delta=2)

    def test_cost_counts_in_full_once_an_episode_ends_early(self):
        agent = tiny("DQN", Exit, n_step=1, epsilon=1.0)
        first, *_, last = batches_of(agent, 4)
        self.assertBetween(first["rewards"].min(), -1, 0)
        np.testing.assert_equal(last["rewards"], -5 - last["actions"][..., 0])

    def test_resume_keeps_the_constant_out(self):
        self.enter_context(eagerly())
        folder, env = self.create_tempdir().full_path, halving(-100)
        iterate(agent := tiny("DDPG", env), out=folder)
        resumed = rlkit.load_agent(folder, env)
        self.assertEqual(resumed.value([0, 3]), agent.value([0, 3]))
        np.testing.assert_equal(batches_of(resumed, 1), batches_of(agent, 1))


class RareRewardTest(parameterized.TestCase):
    @parameterized.parameters(["DQN", *if_long("DDPG", "TD3", "SAC")])
    @pytest.mark.slow
    def test_priorities_do_not_make_a_gamble_look_good(self, algo):
        def reward(env, action):
            return 20.0 * (env.np_random.random() < 0.05) if np.sum(action) > 0 else 1.5

        actions = spaces.Discrete(2) if algo == "DQN" else box()
        env = scripted(box(0, 0), actions, reward=reward, length=1)
        settings = {"hidden_sizes": (32, 32), "batch_size": 64, "warmup_steps": 2000}
        agent = getattr(rlkit, algo)(env, prioritized_replay=True, **settings)
        self.assertLessEqual(np.sum(agent.train(3500, progress=False).policy.act([0.0])), 0)
        self.assertAlmostEqual(agent.value([0.0]), 1.5, delta=0.3)


class SettingsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("TD3", "policy_delay"), ("SAC", "policy_delay"), ("DQN", "target_period")
    )
    def test_period_that_no_counter_holds_is_refused_by_name(self, algo, name):
        with self.assertRaisesRegex(rlkit.Error, f"{name} must be .*at most"):
            getattr(rlkit, algo)("Pendulum-v1", TINY[algo], **{name: 10**30})

    @parameterized.parameters(*ALGORITHMS)
    def test_full_replay_buffer_can_grow_in_a_resume_but_not_shrink(self, algo):
        folder, env = self.create_tempdir().full_path, halving(0, algo)
        agent = tiny(algo, env, replay_capacity=21, n_step=3, normalize_observations=False)
        batches_of(agent, 2)
        agent.save(folder)
        with self.assertRaisesRegex(rlkit.Error, "replay_capacity is 20, but .* holds 21"):
            rlkit.load_agent(folder, env, replay_capacity=20)
        for batch in batches_of(rlkit.load_agent(folder, env, replay_capacity=40), 3):
            times = batch["vector"][..., 1]
            np.testing.assert_equal(batch["next_vector"][..., 1], np.minimum(times + 3, 8))
