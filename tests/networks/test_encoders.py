import copy
import json
import pickle
import random
from pathlib import Path
from unittest import mock

import cloudpickle
import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.networks.backend import keras, tf
from tests.support.agents import (
    OFF_POLICY,
    actor_of,
    compiled_step,
    eagerly,
    flat_weights,
    iterate,
    tiny,
    without_timings,
)
from tests.support.envs import box, scripted
from tests.support.long import if_long

SPACE = spaces.Dict(window=box(shape=(4, 2)), side=spaces.Discrete(3), unused=box())
SPACE.seed(0)
IMAGE = box(0, 255, (5, 5), np.uint8)
PROBES = [SPACE.sample() for _ in range(3)]


def stock(inputs):
    x = keras.layers.Conv1D(3, 2, activation="tanh")(inputs["window"])
    x = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(x))
    x = keras.layers.Concatenate()([keras.layers.Flatten()(x[:, 1:] * 2), inputs["side"]])
    try:
        return keras.Model(inputs, x)
    except ValueError:  # An older Keras refuses an input that is not used.
        return keras.Model({key: inputs[key] for key in ("side", "window")}, x)


def with_lambda(inputs):
    x = keras.layers.Lambda(lambda x: x * 2)(inputs["side"])
    return keras.Model({"side": inputs["side"]}, keras.layers.Dense(3)(x))


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(3)

    def build(self, input_shape):
        self.dense.build(input_shape["side"])

    def call(self, observation):
        return self.dense(observation["side"])


class Doubled(Subclassed):
    def call(self, observation):
        return 2 * super().call(observation)


class HalfUsed(Subclassed):
    def build(self, input_shape):
        super().build(input_shape)
        self.forgotten = self.add_weight((2,), name="forgotten")


class OutsideXla(Subclassed):
    def call(self, observation):
        side = tf.numpy_function(np.sqrt, [observation["side"]], tf.float32)
        return self.dense(tf.reshape(side, (-1, 3)))


class EncoderTest(parameterized.TestCase):
    def saved(self, encoder):
        agent, folder = (
            tiny("PPO", scripted(SPACE), encoder=encoder),
            self.create_tempdir().full_path,
        )
        with eagerly():
            iterate(agent)
        agent.save(folder)
        return folder, agent.policy.step(PROBES)[0]

    @parameterized.parameters(
        *((algo, {}) for algo in ("PPO", "DDPG", *if_long("TRPO", "TD3"))),
        ("TRPO", {"recurrent": "gru"}),
    )
    @pytest.mark.slow
    def test_stock_encoder_trains_and_loads_by_itself(self, algo, overrides):
        state, folder = random.getstate(), self.create_tempdir().full_path
        agent = tiny(algo, scripted(SPACE), encoder=stock, **overrides)
        self.assertEqual(random.getstate(), state)
        early, before = agent.policy, flat_weights(actor_of(agent).encoder)
        first = early.episode().act(PROBES[0])
        twin = tiny(
            algo, scripted(SPACE), encoder="tests.networks.test_encoders:stock", **overrides
        )
        np.testing.assert_array_equal(flat_weights(actor_of(twin).encoder), before)

        iterate(agent, 3, out=folder)
        self.assertTrue((flat_weights(actor_of(agent).encoder) != before).any())
        self.assertEqual(compiled_step(agent).experimental_get_tracing_count(), 1)
        self.assertFalse(compiled_step(agent)._jit_compile)  # It has a convolution.
        self.assertEqual(early.episode().act(PROBES[0]), first)
        for policy in (rlkit.load_policy(folder), rlkit.load_agent(folder, scripted(SPACE)).policy):
            self.assertEqual(policy.episode().act(PROBES[0]), agent.policy.episode().act(PROBES[0]))

    @parameterized.parameters(
        with_lambda, Subclassed, lambda: Subclassed(), lambda i: with_lambda(i)
    )
    def test_other_encoders_need_the_function_or_trust(self, encoder):
        folder, expected = self.saved(encoder)
        with self.assertRaisesRegex(rlkit.Error, "trust=True.*encoder="):
            rlkit.load_policy(folder)
        for policy in (
            rlkit.load_policy(folder, encoder=encoder),
            rlkit.load_policy(folder, trust=True),
        ):
            np.testing.assert_array_equal(policy.step(PROBES)[0], expected)

    @parameterized.parameters((Subclassed, True), (OutsideXla, False))
    def test_xla_trains_the_encoders_that_it_suits(self, encoder, is_xla):
        agent = tiny("DQN", scripted(SPACE, spaces.Discrete(2)), encoder=encoder)
        before = actor_of(agent).encoder.get_weights()[0]
        iterate(agent)
        self.assertEqual(compiled_step(agent)._jit_compile, is_xla)
        self.assertTrue((actor_of(agent).encoder.get_weights()[0] != before).any())

    @parameterized.parameters(0, 1)
    def test_error_in_a_step_is_raised_and_leaves_xla_on(self, good_iterations):
        agent = tiny("PPO", scripted(SPACE), encoder=Subclassed)
        iterate(agent, good_iterations)
        with mock.patch("rlkit.networks.training.train_steps.call_flat") as step:
            step.side_effect = RuntimeError("The device is gone.")
            with self.assertRaisesRegex(RuntimeError, "The device is gone"):
                iterate(agent)
        if good_iterations:
            step.assert_called_once()
        self.assertTrue(compiled_step(agent)._jit_compile)

    def test_another_function_is_noticed(self):
        folder, _ = self.saved(Subclassed)
        for encoder in (Doubled, stock):
            with self.assertRaisesRegex(rlkit.Error, "function that it was trained with"):
                rlkit.load_policy(folder, encoder=encoder)

    def test_file_cannot_name_a_module_without_trust(self):
        path = Path(self.saved(stock)[0], "policy", "policy.json")
        document = json.loads(path.read_text())
        encoder = document["content"]["network"]["encoder"]
        encoder["architecture"] = encoder["architecture"].replace(
            "keras.layers", "tests.support.envs", 1
        )
        path.write_text(json.dumps(document | {"checksum": None}))
        with self.assertRaisesRegex(rlkit.Error, "trust=True"):
            rlkit.load_policy(path.parent)

    def test_encoder_sees_the_structured_observation(self):
        seen = []

        class Spy(keras.Model):
            def call(self, observation):
                seen.append(observation)
                return observation["side"]

        space = spaces.Dict(
            side=spaces.Discrete(3),
            rest=spaces.Tuple((box(shape=()), box(0, 255, (1, 2), np.uint8))),
        )
        with eagerly():
            tiny("PPO", scripted(space), encoder=Spy).policy.act(
                {"side": 2, "rest": (0.5, [[0, 255]])}
            )
        values = tf.nest.map_structure(lambda tensor: tensor.numpy().tolist(), seen[-1])
        self.assertEqual(values, {"side": [[0, 0, 1]], "rest": ([[0.5]], [[[0, 1]]])})

    def test_bad_encoder_is_refused_at_construction(self):
        shared = Subclassed()
        for encoder, message in [
            (HalfUsed, "get no gradient: .*forgotten"),
            (lambda: shared, "returned before"),
            (shared, "function that builds"),
            (lambda inputs: inputs["side"], "keras.Model"),
            (lambda: keras.Sequential([keras.layers.Dense(2)]), r"'side': \(None, 3\)"),
            ("nowhere:encoder", "Cannot import"),
        ]:
            with self.assertRaisesRegex(rlkit.Error, message):
                tiny("TRPO", scripted(SPACE), encoder=encoder)


class CopyTest(parameterized.TestCase):
    @parameterized.parameters("cnn", stock, with_lambda, Subclassed, lambda: Doubled())
    @pytest.mark.slow
    def test_copies_act_the_same(self, encoder):
        space = spaces.Dict({**SPACE, "image": IMAGE}, seed=0) if encoder == "cnn" else SPACE
        agent, probes = tiny("PPO", scripted(space), encoder=encoder), [space.sample()] * 2
        with eagerly():
            iterate(agent)
        policy, folder = agent.policy, self.create_tempdir().full_path
        pickle.loads(pickle.dumps(policy)).save(folder)
        for original in (policy, rlkit.load_policy(folder, trust=True)):
            pickled = pickle.loads(pickle.dumps(original))
            again = cloudpickle.loads(cloudpickle.dumps(copy.deepcopy(pickled)))
            for twin in (copy.deepcopy(original), pickled, again):
                np.testing.assert_array_equal(twin.step(probes)[0], policy.step(probes)[0])

    def test_unpickled_policy_is_exported(self):
        policy = pickle.loads(pickle.dumps(tiny("PPO", scripted(IMAGE)).policy))
        self.assertLess(
            rlkit.export_policy(policy, self.create_tempdir(), "savedmodel").error, 1e-4
        )

    @pytest.mark.slow
    def test_opponent_inside_an_env_acts_the_same_in_workers(self):
        opponent = tiny("PPO", scripted(SPACE), encoder=lambda: Doubled()).policy

        def make():
            own = copy.deepcopy(opponent)
            return scripted(SPACE, reward=lambda env, _: 100 * own.act(env.observation)[0])()

        rows = []
        for workers in (0, 1):
            with tiny("PPO", make, workers=workers) as agent, eagerly():
                rows.append(without_timings(iterate(agent)))
        self.assertEqual(*rows)


class ImageTest(parameterized.TestCase):
    def test_cnn_is_what_auto_picks(self):
        auto = tiny("PPO", scripted(IMAGE))
        for named in (
            tiny("PPO", scripted(IMAGE), encoder="cnn"),
            tiny("PPO", scripted(IMAGE), config={"encoder": "cnn"}),
        ):
            self.assertEqual(named.config.encoder, "cnn")
            np.testing.assert_array_equal(*(flat_weights(actor_of(a)) for a in (named, auto)))
            self.assertEqual(named.policy.actor.network.encoder.describe()["source"], "pictures")

    def test_cnn_needs_an_image(self):
        with self.assertRaisesRegex(rlkit.Error, "images=.channels_last"):
            tiny("PPO", scripted(box(-np.inf, np.inf, (8, 8, 3))), encoder="cnn")

    @parameterized.parameters(
        ("TRPO", (14, 8, 3)),
        ("PPO", (3, 20, 16)),
        ("DDPG", (13, 5)),
        *if_long(("TD3", (2, 50, 50, 3))),
    )
    @pytest.mark.slow
    @pytest.mark.long
    def test_image_beside_a_vector_gets_convolutions(self, algo, shape):
        space, folder = (
            spaces.Dict(image=box(0, 255, shape, np.uint8), speed=box()),
            self.create_tempdir().full_path,
        )
        agent = tiny(algo, scripted(space))
        iterate(agent, 2, out=folder)
        channels = {(14, 8, 3): 3, (3, 20, 16): 3, (13, 5): 1, (2, 50, 50, 3): 6}[shape]
        self.assertEqual(actor_of(agent).encoder.model.towers[0].stack[0].kernel.shape[2], channels)
        observation, flat = space.sample(), agent.policy.actor
        record = flat.spec.observations.pack([observation])
        learned = actor_of(agent)(
            {"vector": flat.scaling(record["vector"]), "pixels": record["pixels"]}
        )
        np.testing.assert_allclose(
            rlkit.load_policy(folder).act(observation), np.clip(learned[0], -1, 1), atol=1e-5
        )
        if algo in OFF_POLICY:
            stored = agent.trainer.experience.store.buffer.get_state()["observations"]
            self.assertLessEqual(stored.itemsize, np.prod(shape) + 8)
