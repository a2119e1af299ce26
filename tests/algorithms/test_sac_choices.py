"""SAC on discrete and mixed actions."""

import itertools

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.networks.backend import tf
from rlkit.networks.models.choices import Choices
from rlkit.spaces import ActionLayout, SpaceTree
from tests.support.agents import eagerly, iterate, tiny
from tests.support.envs import box, scripted

MIXED = spaces.Dict(amount=box(0, 2), kind=spaces.Discrete(3), flags=spaces.MultiBinary(2))


def masked(log=None):
    """Allows two of three kinds. The forbidden one would pay most."""

    def observe(env):
        return {"mask": (np.arange(3) != env.np_random.integers(3)).astype(np.int8)}

    return scripted(
        spaces.Dict(mask=spaces.MultiBinary(3)),
        spaces.Discrete(3),
        observe=observe,
        reward=lambda env, action: float(action) + 9 * (1 - env.observation["mask"][action]),
        log=log,
    )


class GradientTest(parameterized.TestCase):
    @parameterized.parameters(([4], 1e-6), ([12], 0.01), ([3, 2], 0.01))
    def test_candidates_give_the_gradient_of_the_expected_value(self, options, tolerance):
        rng, rows = np.random.default_rng(0), 20_000
        layout = ActionLayout(SpaceTree.of(spaces.MultiDiscrete(options), "action"))
        logits, legal = rng.normal(size=sum(options)), np.arange(sum(options)) != 1
        table, starts = rng.normal(size=options), np.cumsum([0, *options])

        def expected_value(logits):
            parts = np.split(np.exp(logits) * legal, starts[1:-1])
            return sum(
                table[own] * np.prod([p[i] / p.sum() for p, i in zip(parts, own, strict=True)])
                for own in itertools.product(*map(range, options))
            )

        shifts = 1e-6 * np.eye(len(logits))
        slopes = [(expected_value(logits + d) - expected_value(logits - d)) / 2e-6 for d in shifts]
        with tf.GradientTape() as tape:
            tape.watch(shared := tf.constant([logits], tf.float32))
            choices = Choices(layout, tf.tile(shared, (rows, 1)), np.tile(legal, (rows, 1)))
            codes, weights = choices.candidates(
                tf.constant(rng.random((4, rows, len(options)), "f"))
            )
            picked = [x.argmax(axis=2) for x in np.split(codes.numpy(), starts[1:-1], axis=2)]
            values = table[tuple(picked)].astype(np.float32)
            gain = tf.reduce_sum(weights * (values - np.sum(weights * values, axis=0))) / rows
        np.testing.assert_allclose(tape.gradient(gain, shared)[0], slopes, atol=tolerance + 1e-4)
        self.assertAlmostEqual(
            float(choices.largest_entropy()[0]), np.log(table[1:].size), places=5
        )


class TrainingTest(parameterized.TestCase):
    def test_takes_no_illegal_action_in_the_warm_up_in_bursts_or_afterwards(self):
        with eagerly():
            agent = tiny("SAC", masked(log := []), action_mask_key="mask", burst_fraction=0.5)
            row = iterate(agent, 4)[-1]
        self.assertEqual({seen["mask"][action] for seen, action in log}, {1})
        self.assertEqual({action for _, action in log}, {0, 1, 2})
        self.assertBetween(row["choice_entropy"], 0.1, np.log(2) + 1e-6)
        self.assertEqual(agent.policy.probabilities({"mask": np.int8([1, 0, 1])})[1], 0)

    def test_saved_policy_samples_with_the_probabilities_that_it_reports(self):
        agent = tiny("SAC", scripted(action_space=MIXED), weight_init="zeros")
        agent.learner.actor.network.head.bias.assign([0.5, 0, 1, 0, 0, 0, 1, 2, np.log(0.01)])
        agent.policy.save(folder := self.create_tempdir().full_path)
        policy, seen = rlkit.load_policy(folder), np.zeros((5000, 2), np.float32)
        actions, reported = (
            policy.step(seen, rng=np.random.default_rng(0))[0],
            policy.probabilities(seen[0]),
        )
        np.testing.assert_allclose(
            reported["kind"], np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum(), 1e-5
        )
        np.testing.assert_allclose(np.bincount(actions["kind"]) / 5000, reported["kind"], atol=0.02)
        np.testing.assert_allclose(actions["flags"].mean(axis=0), reported["flags"], atol=0.02)
        np.testing.assert_allclose(actions["amount"], 1.5, atol=0.04)
        self.assertEqual(policy.act(seen[0])["kind"], 2)

    @pytest.mark.slow
    def test_learns_parts_that_pay_only_together(self):
        def reward(env, action):
            kind, flags = int(env.observation[0] > 0), action["flags"].tolist()
            return (action["kind"] == kind and flags == [1, kind]) - abs(action["amount"][0] - kind)

        env = scripted(box(), MIXED, reward=reward, length=1)
        agent = rlkit.SAC(env, hidden_sizes=(32, 32), batch_size=64, learning_rate=3e-3)
        self.assertGreater(
            rlkit.evaluate(agent.train(3500, progress=False).policy, env, 100).mean, 0.7
        )
        self.assertAlmostEqual(agent.value([0.8]), 1, delta=0.3)
