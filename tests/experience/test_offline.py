"""Learning from recorded episodes without an env, and offline DQN."""

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.algorithms.dqn import conservative_penalty
from rlkit.cli.main import main
from rlkit.networks.backend import tf
from rlkit.spaces import ActionLayout, SpaceTree
from tests.support.agents import TINY, eagerly, iterate, shown, tiny, weights_of
from tests.support.batches import batches_of
from tests.support.envs import box, nested_space, scripted

OFFLINE = {"BC": {}, "TD3": {"offline": True}, "DQN": {"offline": True, "held_out_fraction": 0.5}}
TWO_STEPS = spaces.Discrete(2), spaces.Discrete(3)


def without_env(algo, data, **settings):
    return getattr(rlkit, algo)(None, demonstrations=data, **TINY[algo] | OFFLINE[algo] | settings)


def two_steps(episodes, unit):
    """Action 1 pays `unit` less than action 0 at first, and as much more next. None takes action 2."""
    actions = np.random.default_rng(0).choice(2, (episodes, 2), p=(0.3, 0.7))
    rewards = unit * (np.array([-1, 1]) * actions - 2.0)
    steps = {"observations": np.tile([0, 1], episodes), "terminals": np.tile([0, 1], episodes)}
    return steps | {"actions": actions.ravel(), "rewards": rewards.ravel()}


class NoEnvTest(parameterized.TestCase):
    @parameterized.parameters(*OFFLINE)
    def test_learns_what_it_would_beside_the_env_and_resumes(self, algo):
        self.enter_context(eagerly())
        env = scripted(nested_space(), box() if algo == "TD3" else spaces.Discrete(3, start=-1))
        data, folder = shown(env), self.create_tempdir().full_path
        settings = {"rollout_steps": 2} if algo != "BC" else {}
        iterate(beside := tiny(algo, env, demonstrations=data, **OFFLINE[algo], **settings), 2)
        stated = env().observation_space, env().action_space
        iterate(without_env(algo, data, spaces=stated, **settings), out=folder)
        iterate(resumed := rlkit.load_agent(folder))
        np.testing.assert_equal(weights_of(resumed), weights_of(beside))
        self.assertLen(rlkit.evaluate(resumed.policy, env, 2).returns, 2)

    @parameterized.parameters("run", "minari")
    def test_commands_take_the_spaces_from_the_data(self, kind):
        self.enter_context(eagerly())
        data, run = (f"{self.create_tempdir().full_path}/out" for _ in range(2))
        if kind == "run":
            iterate(tiny("DQN"), out=data)
        else:
            rlkit.collect(lambda _: 0, "CartPole-v1", 2, out=data)
        train = ["train", "--algo=bc", f"--demonstrations={data}", "--iterations=1", f"--out={run}"]
        self.assertEqual(main(train), 0)
        self.assertEqual(main(["resume", run, "--iterations=2"]), 0)
        self.assertEqual(main(["evaluate", run, "--env=CartPole-v1", "--episodes=2"]), 0)
        self.assertNotEqual(main(["evaluate", run]), 0)

    @parameterized.parameters(
        ({"spaces": None}, r"Give spaces=\("),
        ({"spaces": TWO_STEPS[0]}, "two Gymnasium spaces"),
        ({"spaces": (box(shape=(3,)), TWO_STEPS[1])}, "episode 0.*shape"),
        ({"evaluation_env": "CartPole-v1"}, "evaluation_env needs an env"),
        ({"evaluate_every": 1}, "evaluate_every and target_return need an env"),
        ({"offline": False, "held_out_fraction": 0.0}, "DQN needs an env.*offline=True"),
        ({"hindsight_goals": 4}, "hindsight_goals needs an env"),
    )
    def test_names_what_is_missing(self, settings, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            iterate(without_env("DQN", two_steps(2, 1), **{"spaces": TWO_STEPS} | settings))

    def test_spaces_beside_an_env_are_refused(self):
        with self.assertRaisesRegex(rlkit.Error, "spaces is for demonstrations without an env"):
            tiny("BC", spaces=TWO_STEPS)


class OfflineDQNTest(parameterized.TestCase):
    def test_penalty_is_a_soft_maximum_of_the_legal_values(self):
        layout = ActionLayout(SpaceTree.of(spaces.Discrete(3), "action"))
        arguments = [[2.0, 4.0, 90.0]], [[0.0]], [[True, True, False]], 2.0
        penalty = conservative_penalty(layout, *map(tf.constant, arguments))
        np.testing.assert_allclose(penalty, [4 * (np.log(np.e + np.e**2) - 1)], rtol=1e-6)

    def test_policy_and_estimate_learn_from_different_episodes(self):
        data = two_steps(10, 1) | {"observations": np.arange(20)}
        stated = spaces.Discrete(20), TWO_STEPS[1]
        agent = rlkit.DQN(None, demonstrations=data, spaces=stated, offline=True, rollout_steps=1)
        (batch,) = batches_of(agent, 1)
        own, held = (set(batch[x].argmax(axis=2).flat) for x in ("vector", "held_out_vector"))
        self.assertEqual((len(own), len(held), len(own | held)), (16, 4, 20))
        self.assertEqual({row ^ 1 for row in held}, held)

    @parameterized.parameters(1, 1e-4)
    @pytest.mark.slow
    def test_beats_the_data_avoids_what_they_lack_and_estimates_its_value(self, unit):
        settings = {"spaces": TWO_STEPS, "offline": True, "n_step": 1, "discount": 0.5}
        agent = rlkit.DQN(None, demonstrations=two_steps(200, unit), **settings)
        result = agent.train(1500, progress=False)
        self.assertEqual([result.policy.act(state) for state in (0, 1)], [0, 1])
        self.assertAlmostEqual(result.metrics[-1]["held_out_value"] / unit, -2.5, delta=0.05)
