"""A user's whole Keras model as an actor or a critic, and leaves that only critics see."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.networks.backend import keras
from tests.support.agents import (
    ON_GAMES,
    actor_of,
    eagerly,
    flat_weights,
    iterate,
    tiny,
    weights_of,
)
from tests.support.envs import Scripted, box
from tests.support.tables import Largest, Secret

layers = keras.layers
OUTPUTS = {"DQN": 2, "MMD": 2, "DeepCFR": 2}


def dense(outputs):
    return lambda inputs: keras.Model(
        inputs, layers.Dense(outputs)(layers.Dense(16, "tanh")(inputs))
    )


def q_function(observations, actions):
    hidden = layers.Dense(32, "relu")(
        layers.Concatenate()([*keras.tree.flatten(observations), actions])
    )
    return keras.Model([observations, actions], layers.Dense(1)(hidden))


def gaussian(inputs):
    return keras.Model(inputs, (layers.Dense(1)(inputs), layers.Dense(1)(inputs)))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.out = layers.Dense(1)

    def call(self, observations, actions=None):
        return self.out(observations)


class SubclassedQ(Subclassed):
    def call(self, observations, actions):
        return self.out(keras.ops.concatenate([observations, actions], 1))[:, 0]


def row_scores(inputs):
    return keras.Model(inputs, layers.Dense(1)(layers.Dense(8, "relu")(inputs["items"])))


def models_for(algo):
    if algo == "DQN":
        return {"critic": dense(2)}
    critics = dict.fromkeys(("DDPG", "TD3", "SAC"), q_function) | dict.fromkeys(
        ("PPO", "TRPO", "MMD"), dense(1)
    )
    return {"actor": dense(OUTPUTS.get(algo, 1))} | (
        {"critic": critics[algo]} if algo in critics else {}
    )


class OwnModelTest(parameterized.TestCase):
    @parameterized.parameters(
        "PPO", "TRPO", "ARS", "BC", "DDPG", "TD3", "SAC", "DQN", "MMD", "DeepCFR"
    )
    def test_it_trains_and_resumes_exactly_without_its_functions(self, algo):
        folder = self.create_tempdir().full_path
        with eagerly():
            before = flat_weights(self.acting(agent := tiny(algo, **models_for(algo))))
            iterate(agent, 1, out=folder)
            self.assertFalse(np.array_equal(before, flat_weights(self.acting(agent))))
            iterate(loaded := rlkit.load_agent(folder)), iterate(agent)
            np.testing.assert_equal(weights_of(loaded), weights_of(agent))
            if algo in ON_GAMES:
                agent.save(folder)
                scores = (
                    rlkit.nash_conv(x, "kuhn_poker")
                    for x in (rlkit.load_policy(folder), agent.policy)
                )
                self.assertAlmostEqual(*scores)
            else:
                tuned = tiny(algo, initial_policy=agent.policy, **models_for(algo)).policy
                seen = np.float32([0.1, -0.4, 0.3, 0.2][: 3 + (algo == "DQN")])
                np.testing.assert_allclose(tuned.act(seen), agent.policy.act(seen), atol=1e-5)

    def acting(self, agent):
        return agent.learner.advantages[0] if agent.algo_names[0] == "deep_cfr" else actor_of(agent)

    def test_nothing_comes_after_it_but_the_actions_decoding(self):
        def actor(inputs):
            outputs = {"move": layers.Dense(3)(inputs), "push": layers.Dense(2)(inputs)}
            return keras.Model(inputs, outputs | {"switch": layers.Dense(2)(inputs)})

        action = spaces.Dict(
            move=spaces.Discrete(3), push=box(0, 10, (2,)), switch=spaces.MultiBinary(2)
        )
        make = functools.partial(Scripted, box(-1, 1, (4,)), action)
        agent, seen = (
            tiny("PPO", make, actor=actor, normalize_observations=False),
            np.float32([1, -1, 0.5, 0]),
        )
        raw = {key: x.numpy()[0] for key, x in actor_of(agent).encoder.model(seen[None]).items()}
        chances = agent.policy.probabilities(seen)
        np.testing.assert_allclose(
            chances["move"], np.exp(raw["move"]) / np.exp(raw["move"]).sum(), 1e-5
        )
        np.testing.assert_allclose(chances["switch"], 1 / (1 + np.exp(-raw["switch"])), 1e-5)
        np.testing.assert_allclose(
            agent.policy.act(seen)["push"], 5 + 5 * raw["push"].clip(-1, 1), 1e-5
        )

    def test_sacs_actor_may_give_its_own_spread(self):
        folder, seen = self.create_tempdir().full_path, np.float32([0.1, -0.4, 0.3])
        with eagerly():
            iterate(
                agent := tiny("SAC", actor=gaussian, normalize_observations=False), 1, out=folder
            )
        mean, log_std = (float(x[0, 0]) for x in actor_of(agent).encoder.model(seen[None]))
        policy, rng = rlkit.load_policy(folder), np.random.default_rng(0)
        unsquashed = np.arctanh([policy.act(seen, rng)[0] / 2 * (1 - 1e-7) for _ in range(500)])
        self.assertAlmostEqual(policy.act(seen)[0], 2 * np.clip(mean, -1, 1), 5)
        self.assertAlmostEqual(np.log(unsquashed.std()), log_std, delta=0.15)

    def test_a_subclassed_model_needs_trust_or_its_function(self):
        folder, models = (
            self.create_tempdir().full_path,
            {"actor": Subclassed, "critic": SubclassedQ},
        )
        with eagerly():
            iterate(agent := tiny("DDPG", **models), 1, out=folder)
        with self.assertRaisesRegex(rlkit.Error, "actor=."):
            rlkit.load_policy(folder)
        with self.assertRaisesRegex(rlkit.Error, "critic=."):
            rlkit.load_agent(folder, actor=Subclassed)
        self.assertEqual(
            rlkit.load_policy(folder, actor=Subclassed).act([1, 0, 0]), agent.policy.act([1, 0, 0])
        )
        for loaded in (rlkit.load_agent(folder, **models), rlkit.load_agent(folder, trust=True)):
            np.testing.assert_equal(weights_of(loaded), weights_of(agent))

    def test_with_entities_it_serves_any_number_of_rows(self):
        with eagerly():
            iterate(agent := tiny("PPO", Largest, actor=row_scores, entities={"items": "real"}))
        policy, larger = agent.policy, functools.partial(Largest, rows=40)
        self.assertLen(rlkit.evaluate(policy, larger, 2).returns, 2)
        seen = larger().reset(seed=0)[0]
        self.assertEqual(
            policy.to_keras()({k: x[None] for k, x in seen.items()})[0], policy.act(seen)
        )
        self.assertLess(
            rlkit.export_policy(policy, f"{self.create_tempdir().full_path}/p.onnx").error, 1e-5
        )

    def test_one_that_flattens_a_table_keeps_to_its_rows(self):
        def actor(inputs):
            return keras.Model(inputs, layers.Dense(5)(layers.Flatten()(inputs["items"])))

        policy = tiny("PPO", Largest, actor=actor, entities={"items": "real"}).policy
        self.assertLen(rlkit.evaluate(policy, Largest, 2).returns, 2)
        with self.assertRaisesRegex(rlkit.Error, "only the number of rows"):
            policy.act(Largest(rows=6).reset(seed=0)[0])

    @parameterized.parameters(
        (
            "PPO",
            {"actor": dense(3)},
            r"For action, the actor must give .* \(batch, 1\).* shape \(batch, 3\)",
        ),
        ("PPO", {"actor": gaussian}, "It gives a tuple"),
        ("PPO", {"critic": dense(2)}, r"its value.*\(batch, 1\)"),
        ("PPO", {"actor": dense(1), "recurrent": "gru"}, "recurrent cannot"),
        ("PPO", {"actor": keras.Sequential()}, "must be a function"),
        ("SAC", {"critic": dense(1)}, "must depend on the actions"),
        ("DeepCFR", {"critic": dense(2), "sampling": "external"}, "there is no critic"),
    )
    def test_a_wrong_model_is_refused(self, algo, settings, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            tiny(algo, **settings)

    def test_a_missing_output_is_named(self):
        with self.assertRaisesRegex(
            rlkit.Error, r"nested like the action. action\['force'\] is missing"
        ):
            tiny(
                "PPO",
                functools.partial(Largest, has_box=True),
                actor=lambda x: keras.Model(x, {"row": layers.Dense(5)(x["time"])}),
            )

    @parameterized.parameters(("ARS", {"actor": dense(1)}), ("DeepCFR", {"actor": dense(2)}))
    def test_workers_change_no_bit(self, algo, models):
        with tiny(algo, **models) as alone, tiny(algo, workers=1, **models) as shared:
            iterate(alone), iterate(shared)
            np.testing.assert_equal(weights_of(shared), weights_of(alone))

    @pytest.mark.slow
    def test_compiled_it_learns(self):
        def actor(inputs):
            return keras.Model(inputs, layers.Dense(1)(inputs["seen"]))

        settings = {
            "critic_only": ["secret"],
            "warmup_steps": 200,
            "batch_size": 64,
            "learning_rate": 5e-3,
        }
        with rlkit.TD3(Secret, actor=actor, critic=q_function, **settings) as agent:
            policy = agent.train(2000, progress=False).policy
        np.testing.assert_allclose(
            [policy.act({"seen": [x]})[0] for x in (-0.6, 0.6)], [-0.6, 0.6], atol=0.2
        )


class CriticOnlyTest(parameterized.TestCase):
    @parameterized.parameters("PPO", "SAC", "TD3")
    def test_only_the_critic_depends_on_it(self, algo):
        folder, real = self.create_tempdir().full_path, functools.partial(Secret, has_secret=False)
        with eagerly():
            iterate(agent := tiny(algo, Secret, critic_only=["secret"]), 2, out=folder)
        policy, seen = rlkit.load_policy(folder), {"seen": np.float32([0.3])}
        for secret in ([1.0], [np.nan], None):
            self.assertEqual(policy.act(seen | {"secret": secret}), policy.act(seen))
        self.assertNotEqual(*(agent.value(seen | {"secret": [x]}) for x in (-1.0, 1.0)))
        self.assertEqual(*(rlkit.evaluate(policy, env).returns for env in (Secret, real)))
        self.assertEqual(policy.step({"seen": np.float32([[0.3]])})[0], policy.act(seen))
        np.testing.assert_allclose(
            policy.to_keras()({"seen": seen["seen"][None]})[0], policy.act(seen), atol=1e-6
        )
        tuned = tiny(algo, real, initial_policy=policy).policy
        np.testing.assert_allclose(tuned.act(seen), policy.act(seen), atol=1e-6)

    def test_an_export_has_no_input_for_it(self):
        policy = tiny("PPO", Secret, critic_only=["secret"]).policy
        export = rlkit.export_policy(policy, f"{self.create_tempdir().full_path}/p.onnx")
        self.assertEqual([*export.inputs], ["observation_seen"])


_LOAD = """
import sys
sys.modules["rlkit"] = None
import keras, numpy as np
for folder in sys.argv[1:]:
    model, arrays = keras.saving.load_model(folder + "/p.keras", safe_mode=True), np.load(folder + "/x.npz")
    np.testing.assert_allclose(model(arrays["observations"]), arrays["actions"], atol=1e-5)
"""


class ToKerasTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_its_file_loads_in_safe_mode_without_rlkit(self):
        cases = [
            ("SAC", box(1e7, 1e7 + 1, (3,), np.float64), box(-2, 5, (2,))),
            ("DQN", spaces.MultiDiscrete([3, 4]), spaces.Discrete(3, start=2)),
            ("PPO", box(0, 255, (36, 36, 1), np.uint8), spaces.MultiDiscrete([2, 3])),
            ("PPO", box(0, 5, (6, 6), np.uint8), box()),
        ]
        folders = [self.create_tempdir().full_path for _ in cases]
        for folder, (algo, seen, action) in zip(folders, cases, strict=True):
            with eagerly():
                iterate(agent := tiny(algo, functools.partial(Scripted, seen, action)))
            observations = np.array([seen.sample() for _ in range(8)])
            np.savez(
                f"{folder}/x.npz",
                observations=observations,
                actions=agent.policy.step(observations)[0],
            )
            agent.policy.to_keras().save(f"{folder}/p.keras")
        result = subprocess.run(
            [sys.executable, "-c", _LOAD, *folders], capture_output=True, text=True
        )
        self.assertEqual(result.returncode, 0, result.stderr[-1500:])

    def test_a_hidden_state_and_a_mask_stand_beside_the_observation(self):
        policy = tiny("PPO", Largest, recurrent="lstm", action_mask_from="method").policy
        seen = {key: x[None] for key, x in Largest().reset(seed=0)[0].items()}
        state, mask = policy.initial_state(1) + 0.3, np.float32([[0, 0, 1, 1, 0]])
        outputs = policy.to_keras()({"observation": seen, "state": state, "action_mask": mask})
        actions, state = policy.step(seen, state, mask=mask)
        self.assertEqual(outputs["action"], actions)
        np.testing.assert_allclose(outputs["next_state"], state, atol=1e-6)

    def test_a_strategy_has_one_too(self):
        with eagerly():
            iterate(agent := tiny("MMD"))
        model, tensor, legal = (
            agent.policy.to_keras(),
            np.eye(11, dtype="f")[[0]],
            np.ones((1, 2), bool),
        )
        inputs = {"tensor": tensor, "legal": legal, "player": np.zeros(1, int)}
        found = model({name: inputs[name] for name in model.input})["probabilities"]
        np.testing.assert_allclose(
            found, agent.policy.play(inputs["player"], tensor, legal), atol=1e-6
        )
