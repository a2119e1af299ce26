"""The critic of DDPG, TD3 and SAC, against Keras's own layers and sums by hand."""

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces
from hypothesis import given, strategies as st

import rlkit
from rlkit.networks.backend import keras, tf
from rlkit.networks.models import value_bins
from rlkit.networks.models.batch_norm import batch_normalized
from tests.algorithms.test_off_policy import random_batches
from tests.support.agents import eagerly, iterate, tiny
from tests.support.batches import batches_of
from tests.support.envs import box, scripted

CENTRES = np.linspace(-5, 5, 51)


def logits_of(weights, rows, statistics=None):
    """One hidden layer, with a row for each example."""
    kernel, bias, gain, head, head_bias = weights
    sums = rows @ kernel.T
    mean, variance = statistics or (sums.mean(axis=0), sums.var(axis=0))
    hidden = np.maximum((sums - mean) / np.sqrt(variance + 1e-3) * gain.T + bias.T, 0)
    return hidden @ head.T + head_bias.T


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def weights_in(network):
    return [variable.numpy().astype(float) for variable in network.trainable_variables]


@given(st.floats(-4.4, 4.4))
def test_bins_keep_a_value(value):
    probabilities = value_bins.spread_over_bins(tf.constant([value]))
    assert float(CENTRES @ probabilities.numpy()[:, 0]) == pytest.approx(value, abs=1e-3)
    assert float(value_bins.mean_of(tf.math.log(probabilities))[0]) == pytest.approx(
        value, abs=1e-3
    )


def test_normalisation_has_the_values_and_gradients_of_keras():
    rng = np.random.default_rng(0)
    sums, cotangent = tf.constant(rng.normal(1, 2, (2, 3, 20)), tf.float32)
    gain, bias = tf.constant(rng.normal(size=(2, 3, 1)), tf.float32)
    (layer := keras.layers.BatchNormalization(axis=0)).build((3, 20))
    layer.gamma.assign(gain[:, 0]), layer.beta.assign(bias[:, 0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([sums, gain, bias])
        ours, theirs = batch_normalized(sums, gain, bias)[0], layer(sums, training=True)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    expected = tape.gradient(theirs, [sums, layer.gamma, layer.beta], cotangent)
    for actual, wanted in zip(
        tape.gradient(ours, [sums, gain, bias], cotangent), expected, strict=True
    ):
        np.testing.assert_allclose(np.squeeze(actual), wanted, atol=1e-5)


class UpdateTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_takes_the_step_that_numpy_computes(self):
        settings = {"critic_optimizer": "sgd", "critic_learning_rate": 0.5, "target_rate": 0.1}
        learner = tiny("DDPG", steps_per_update=4, **settings).learner
        critic, batches = learner.critic, random_batches()
        critic.target.initialize(np.random.default_rng(5))
        batch = {name: array[0] for name, array in batches.items()}
        next_actions = learner.actor.next(batch).numpy()
        now = np.hstack([batch["vector"], batch["actions"]])
        rows = np.vstack([now, np.hstack([batch["next_vector"], next_actions])])
        before, target = weights_in(critic.network), weights_in(critic.target)
        next_q = softmax(logits_of(target, rows)[16:]) @ CENTRES
        targets = batch["rewards"] + batch["discounts"] * next_q
        wanted = softmax(-0.5 * np.square((CENTRES - targets[:, None]) / 0.15))

        def loss(index, change):
            weights = [x + change if i == index else x for i, x in enumerate(before)]
            return -np.sum(wanted * np.log(softmax(logits_of(weights, rows)[:16]))) / 16

        learner._train_step(batches)
        for index, (old, new) in enumerate(zip(before, weights_in(critic.network), strict=True)):
            shifts = 1e-6 * np.eye(old.size).reshape(-1, *old.shape)
            slopes = (
                np.reshape([loss(index, d) - loss(index, -d) for d in shifts], old.shape) / 2e-6
            )
            expected = old - 0.5 * slopes
            expected /= np.linalg.norm(expected, axis=1, keepdims=True) if old.shape[1] > 1 else 1
            np.testing.assert_allclose(new, expected, atol=1e-5)
            followed = 0.9 * target[index] + 0.1 * new
            np.testing.assert_allclose(weights_in(critic.target)[index], followed, atol=1e-6)
        sums = rows @ before[0].T
        averages = 0.01 * sums.mean(axis=0), 0.99 + 0.01 * sums.var(axis=0)
        q_values = softmax(logits_of(weights_in(critic.network), now, averages)) @ CENTRES
        np.testing.assert_allclose(
            critic(batch, tf.constant(batch["actions"])), q_values, atol=1e-5
        )


def test_is_a_keras_model_with_a_summary():
    critic, lines = tiny("DDPG").learner.critic, []
    critic.summary(print_fn=lambda text, **_: lines.append(text))
    assert f"Total params: {8 * 4 + 4 * 8 + 51 * 8 + 51}" in "".join(lines)


class RangeTest(parameterized.TestCase):
    @parameterized.product(size=(1e-4, 1, 1e5), terminates=(True, False))
    def test_largest_return_takes_three_fifths_of_it(self, size, terminates):
        env = scripted(
            reward=lambda env, _: -size * (env.time != 4),
            terminates=terminates,
            truncates=not terminates,
        )
        agent = tiny("DDPG", env, discount=0.5, warmup_steps=15, batch_size=200)
        *_, batch = batches_of(agent, 2)
        units = agent.trainer.experience.store.units
        unit = units.undone_at_start(1) - units.undone_at_start(0)
        # Less their usual value, the rewards are 0, 0, 0, 1, 0. An endless run of them keeps it.
        self.assertAlmostEqual(3 * unit / size, 1 if terminates else 2, delta=0.15)
        self.assertAlmostEqual(np.ptp(batch["rewards"]) * unit / size, 1, places=4)

    def test_grows_at_once_for_a_first_large_reward_and_survives_a_resume(self):
        self.enter_context(eagerly())
        env = scripted(reward=lambda env, _: 0.01 * env.time + 1e3 * (env.time == 40), length=99)
        iterate(agent := tiny("DDPG", env, batch_size=64), 3, out=self.create_tempdir().full_path)
        resumed = rlkit.load_agent(agent.writer.run.path, env)
        self.assertEqual(resumed.value([0, 0]), agent.value([0, 0]))
        self.assertBetween(max(x["rewards"].max() for x in batches_of(resumed, 1)), 0.3, 3.001)


class DefaultsTest(parameterized.TestCase):
    @parameterized.parameters("DDPG", "TD3", "SAC")
    def test_is_the_default_and_warms_up_for_five_episodes(self, algo):
        envs = "Pendulum-v1", "MountainCarContinuous-v0"
        short, long = (getattr(rlkit, algo)(env).config for env in envs)
        self.assertEqual((short.conditioned_critic, short.critic_hidden_sizes), (True, (128,) * 3))
        self.assertEqual((short.warmup_steps, long.warmup_steps), (1000, 4995))

    @parameterized.parameters(
        {"conditioned_critic": False},
        {"normalize_critic": True},
        {"normalize_rewards": False},
        {"learn_temperature": False},
    )
    def test_plain_critics_come_with_their_own_defaults(self, **settings):
        config = rlkit.SAC("Pendulum-v1", **settings).config
        names = "conditioned_critic", "initial_temperature", "hidden_sizes", "recency_exponent"
        self.assertEqual([vars(config)[name] for name in names], [False, 1, (64, 64), 0])
        if "conditioned_critic" not in settings:
            with self.assertRaisesRegex(rlkit.Error, f"cannot go with {next(iter(settings))}"):
                rlkit.SAC("Pendulum-v1", conditioned_critic=True, **settings)

    def test_images_get_it_only_on_request(self):
        env = scripted(spaces.Dict(image=box(0, 255, (8, 8, 1), np.uint8), speed=box()))
        self.assertFalse(tiny("TD3", env).config.conditioned_critic)
        for encoder in ("cnn", "flat"):
            with eagerly():
                row = iterate(tiny("TD3", env, conditioned_critic=True, encoder=encoder))[0]
            self.assertGreater(row["critic_loss"], 0)

    @parameterized.parameters(("TD3", "SAC"), ("SAC", "PPO"))
    def test_initial_policy_brings_its_layers(self, first, second):
        source, seen = tiny(first, hidden_sizes=(5, 6)).policy, np.float32([0.6, 0.8, 1])
        agent = getattr(rlkit, second)("Pendulum-v1", initial_policy=source, activation="relu")
        np.testing.assert_allclose(agent.policy.act(seen), source.act(seen), atol=1e-6)
