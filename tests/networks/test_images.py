import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.networks.backend import keras, tf
from rlkit.networks.encoding.factory import EncoderFactory
from rlkit.networks.encoding.frozen_encoder import FrozenEncoder
from rlkit.spaces import EnvSpec
from tests.support.agents import actor_of, eagerly, flat_weights, iterate, tiny
from tests.support.envs import Scripted, box, scripted

MINIGRID = box(0, 255, (7, 7, 3), np.uint8)
IDS = box(0, 49, (1,), np.int64)
QUICK = {"num_envs": 16, "rollout_steps": 16, "epochs": 4, "batch_size": 64}


def encoder_for(space, images="auto"):
    layout = EnvSpec.of(Scripted(space), None, images).observations
    return EncoderFactory("auto", None, layout, 0).make(), layout


def features_of(space, observation, images="auto"):
    encoder, layout = encoder_for(space, images)
    record = layout.pack([observation])
    return FrozenEncoder(encoder)(record["vector"].astype(np.float32), record["pixels"])


def embedding(ids, count=50):
    return keras.Model(ids, keras.layers.Embedding(count, 8)(ids))


def last_column_embedded(row):
    parts = [row[:, :-1], keras.layers.Embedding(50, 8)(row[:, -1])]
    return keras.Model(row, keras.layers.Concatenate()(parts))


class OneHot(keras.Model):
    @tf.function
    def call(self, observation):
        return tf.one_hot(tf.cast(observation["user"], tf.int32), 50)


class NetworkTest(parameterized.TestCase):
    @parameterized.parameters(
        (box(0, 1, (8, 8, 119), np.uint8), [(3, 3, 119, 32), (6 * 6 * 32, 128)]),
        (box(0, 1, (4, 10, 10), bool), [(3, 3, 4, 16), (8 * 8 * 16, 128)]),
        (spaces.MultiDiscrete(np.full((5, 6), 3)), [(3, 3, 3, 16), (5 * 6 * 16, 128)]),
        (box(-1, 1, (15, 15), np.int8), [(3, 3, 4, 16), (3, 3, 16, 32), (7 * 7 * 32, 128)]),
        (MINIGRID, [(3, 3, 51, 16), (5 * 5 * 16, 128)]),
    )
    def test_boards_axes_are_convolved(self, space, kernels):
        weights = encoder_for(space)[0].weights
        self.assertEqual([tuple(w.shape) for w in weights if w.name == "kernel"], kernels)

    def test_policy_on_a_board_stays_put_until_the_first_reward(self):
        env = scripted(MINIGRID, spaces.Discrete(3), reward=lambda *_: 0.0)
        settings = {"epochs": 1, "normalize_values": False, "entropy_bonus": 0}
        for images, moves in (("auto", False), ("uint8", True)):
            agent = tiny("PPO", env, images=images, rollout_steps=2, **settings)
            before = flat_weights(agent.learner.actor)
            with eagerly():
                iterate(agent)
            self.assertEqual((flat_weights(agent.learner.actor) != before).any(), moves)

    def test_either_channel_order_gives_the_same_features(self):
        image = np.random.default_rng(0).integers(256, size=(16, 16, 16), dtype=np.uint8)
        space = box(0, 255, image.shape, np.uint8)
        expected = features_of(space, image, "channels_last")
        self.addCleanup(keras.config.set_image_data_format, keras.config.image_data_format())
        keras.config.set_image_data_format("channels_first")
        moved = features_of(space, np.moveaxis(image, 2, 0), "channels_first")
        np.testing.assert_array_equal(moved, expected)

    @parameterized.parameters((255, (40, 40, 3)), (5, (5, 5)))
    def test_dtype_does_not_change_the_features(self, high, shape):
        image = np.random.default_rng(0).integers(high + 1, size=shape)
        features = [features_of(box(0, high, shape, t), image) for t in (np.uint8, np.int32)]
        np.testing.assert_allclose(*features, atol=1e-5)

    @parameterized.parameters((MINIGRID, 8, 9), (box(0, 1, (10, 10, 4), bool), 0, 1))
    @pytest.mark.slow
    def test_defaults_learn_to_read_one_cell(self, space, *codes):
        def observe(env):
            grid = np.zeros(space.shape, space.dtype)
            grid[3, 3, 0] = env.np_random.choice(codes)
            return grid

        def reward(env, action):
            return float(env.observation[3, 3, 0] == codes[action])

        env = scripted(space, spaces.Discrete(2), observe=observe, reward=reward, length=1)
        policy = rlkit.PPO(env, **QUICK).train(1500, progress=False).policy
        self.assertEqual(rlkit.evaluate(policy, env, 16).mean, 1)

    @pytest.mark.slow
    def test_every_kind_of_image_is_trained_saved_and_exported(self):
        space = spaces.Dict(
            flags=spaces.MultiBinary((3, 3, 2)),
            floats=box(0, 1, (2, 5, 5)),
            glyphs=box(0, 999, (4, 4), np.int16),
            view=MINIGRID,
            seed=0,
        )
        agent, folder = tiny("TRPO", scripted(space), images="glyphs=codes"), self.create_tempdir()
        towers = actor_of(agent).encoder.model.towers
        before = [
            flat_weights(tower.stack[0] if i == 2 else tower) for i, tower in enumerate(towers)
        ]
        with eagerly():
            iterate(agent, out=folder)
        self.assertLen(towers, 4)
        for i, (tower, old) in enumerate(zip(towers, before, strict=True)):
            self.assertTrue((flat_weights(tower.stack[0] if i == 2 else tower) != old).any())
        loaded, observation = rlkit.load_policy(folder), space.sample()
        self.assertEqual(loaded.act(observation), agent.policy.act(observation))
        self.assertLess(
            rlkit.export_policy(loaded, self.create_tempdir(), "savedmodel").error, 1e-4
        )

    def test_guess_leaves_the_inputs_of_other_networks_alone(self):
        space = spaces.Dict(board=box(0, 1, (5, 5, 2)), ram=box(0, 255, (4, 128), np.uint8))

        def own(inputs):
            return keras.Model(inputs, keras.layers.Flatten()(inputs["board"]))

        for algo, options in [("PPO", {"encoder": own}), ("PPO", {"encoder": "flat"}), ("ARS", {})]:
            layout = tiny(algo, scripted(space), **options).policy.actor.spec.observations
            self.assertEqual((layout.is_continuous.sum(), layout.pixel_width), (50, 512))


class IdsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("PPO", IDS, embedding, 'images="raw", or normalize_observations=False'),
        ("PPO", box(0, 49, (40,)), last_column_embedded, 'images="raw"'),
        ("TRPO", spaces.Dict(speed=box(), user=IDS), OneHot, r"\['user'\].*\"user=raw\""),
        ("DDPG", box(0, 1, (1,), np.int8), lambda ids: embedding(ids, 2), 'images="raw"'),
        ("TD3", MINIGRID, embedding, 'divided by 255.*images="codes"'),
    )
    def test_rescaled_ids_are_refused_with_the_setting(self, algo, space, encoder, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            tiny(algo, scripted(space), encoder=encoder)

    @parameterized.parameters(
        (IDS, lambda x: keras.layers.Dense(2, "relu")(x), {}),
        (IDS, keras.layers.Embedding(50, 2), {"normalize_observations": False}),
        (MINIGRID, keras.layers.Embedding(11, 2), {"images": "codes"}),
        (MINIGRID, lambda x: keras.layers.Embedding(256, 2)(x * 255), {}),
        (box(0, 1, (2,)), lambda x: keras.ops.cast(x > 0.5, "float32"), {}),
    )
    def test_other_uses_of_whole_numbers_are_taken(self, space, layer, options):
        layout = EnvSpec.of(Scripted(space), None, options.get("images", "uint8")).observations
        normalized = layout.is_continuous & options.get("normalize_observations", True)
        factory = EncoderFactory("own", lambda x: keras.Model(x, layer(x)), layout, 0, normalized)
        self.assertGreater(factory.make().width, 1)

    def test_normalisation_can_be_turned_off_instead(self):
        with eagerly():
            agent = tiny("PPO", scripted(IDS), encoder=embedding, normalize_observations=False)
            before = flat_weights(agent.learner.critic.encoder)
            iterate(agent)
        self.assertGreater((flat_weights(agent.learner.critic.encoder) != before).sum(), 8 * 10)

    @pytest.mark.slow
    def test_raw_ids_are_learned(self):
        def reward(env, action):
            return float(action == env.observation[0] % 2)

        env = scripted(IDS, spaces.Discrete(2), reward=reward, length=1)
        agent = rlkit.PPO(env, encoder=embedding, images="raw", learning_rate=1e-3, **QUICK)
        policy = agent.train(2000, progress=False).policy
        self.assertEqual([policy.act([user]) for user in range(50)], [0, 1] * 25)
