"""What users do after a first result: change settings, change envs, fine-tune and look inside."""

import contextlib
import io
import json
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.cli.main import main
from rlkit.networks.backend import keras
from tests.support.agents import (
    ALGORITHMS,
    ENV_ALGORITHMS,
    eagerly,
    iterate,
    rows_in,
    tiny,
    weights_of,
)
from tests.support.envs import Scripted, box, scripted

OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def paying(reward=1.0):
    return Scripted(reward=lambda *_: reward)


def small_encoder(inputs):
    return keras.Model(inputs, keras.layers.Dense(4, "tanh")(inputs))


class FolderTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(eagerly())
        self.run_path = Path(self.create_tempdir().full_path, "run")

    def command(self, *arguments):
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
            return main(list(map(str, arguments))), text.getvalue()

    def settings(self):
        return json.loads((self.run_path / "config.json").read_text())

    def edit(self, encoding="utf-8", **changes):
        (self.run_path / "config.json").write_text(json.dumps(self.settings() | changes), encoding)


class ChangedSettingsTest(FolderTest):
    @parameterized.parameters(*ALGORITHMS)
    def test_new_learning_rate_takes_effect_and_is_kept(self, algo):
        iterate(tiny(algo), out=self.run_path)
        same, still = (
            rlkit.load_agent(self.run_path),
            rlkit.load_agent(self.run_path, learning_rate=1e-30),
        )
        before = weights_of(still)
        name = max(
            n
            for n in before
            if n.endswith("head/kernel") and not re.search("optim|target|magnet", n)
        )
        iterate(same), iterate(still, out=self.run_path)
        np.testing.assert_allclose(weights_of(still)[name], before[name], rtol=1e-6)
        self.assertFalse(np.allclose(weights_of(same)[name], before[name], atol=1e-9, rtol=0))
        self.assertEqual(rlkit.load_agent(self.run_path).config.learning_rate, 1e-30)

    @parameterized.parameters(
        ("PPO", "hidden_sizes", (9,)),
        ("PPO", "num_envs", 3),
        ("TRPO", "recurrent", "gru"),
        ("DDPG", "critic_optimizer", "sgd"),
        ("DDPG", "replay_capacity", 5),
        ("DeepCFR", "single_deep_cfr", True),
        ("ARS", "seed", 1),
        ("ARS", "learning_rat", 1),
    )
    def test_setting_that_shapes_what_is_stored_is_refused(self, algo, name, value):
        iterate(tiny(algo), out=self.run_path)
        with self.assertRaisesRegex(rlkit.Error, name) as caught:
            rlkit.load_agent(self.run_path, **{name: value})
        self.assertNotIn("damaged", str(caught.exception))

    def test_population_takes_a_new_number_of_envs(self):
        iterate(tiny("ARS"), out=self.run_path)
        self.assertEqual(rlkit.load_agent(self.run_path, num_envs=3).config.num_envs, 3)
        self.edit(num_envs=4)
        iterate(rlkit.load_agent(self.run_path), out=self.run_path)
        self.assertEqual(self.settings()["num_envs"], 4)

    def test_resume_takes_settings_as_flags(self):
        iterate(tiny("PPO"), out=self.run_path)
        self.assertEqual(self.command("resume", "--epochs", 1, self.run_path, "--steps=64")[0], 0)
        self.assertEqual([row["gradient_steps"] for row in rows_in(self.run_path)], [2, 1])
        self.assertIn("--epochs", self.command("resume", self.run_path, "--epoch=1")[1])

    @parameterized.parameters("utf-8-sig", "utf-16")
    def test_edit_of_the_config_takes_effect(self, encoding):
        iterate(tiny("PPO"), out=self.run_path)
        self.edit(encoding, epochs=3, env_kwargs={"max_episode_steps": 2})
        with warnings.catch_warnings(action="ignore"):
            (row,) = iterate(rlkit.load_agent(self.run_path), out=self.run_path)
        self.assertEqual(
            (row["gradient_steps"], row["length_mean"], self.settings()["epochs"]), (3, 2, 3)
        )

    @parameterized.parameters(
        {"seed": 5}, {"hidden_sizes": [3]}, {"epoch": 1}, {"epochs": -1}, {"algo": "trpo"}
    )
    def test_edit_that_cannot_take_effect_is_refused_and_kept(self, **edit):
        iterate(tiny("PPO"), out=self.run_path)
        self.edit(**edit)
        status, text = self.command("resume", self.run_path, "--steps=64")
        self.assertEqual(status, 1)
        self.assertIn(*edit, text)
        self.assertEqual(self.settings(), self.settings() | edit)

    @parameterized.parameters(("PPO", "normalize_observations", False), ("ARS", "variant", "V1"))
    def test_change_of_what_the_network_is_fed_is_refused(self, algo, name, value):
        tiny(algo).save(self.run_path)
        with self.assertRaisesRegex(rlkit.Error, f"{name}.*initial_policy"):
            rlkit.load_agent(self.run_path, **{name: value})

    def test_edit_while_the_agent_is_open_is_not_overwritten(self):
        iterate(agent := tiny("ARS"), out=self.run_path)
        agent.train(
            seconds=60,
            out=self.run_path,
            progress=False,
            callback=lambda row: self.edit(noise_std=0.5) or row["iteration"] == 3,
        )
        with self.assertRaisesRegex(rlkit.Error, "config.json was edited"):
            iterate(agent, out=self.run_path)
        self.assertEqual(rlkit.load_agent(self.run_path).config.noise_std, 0.5)

    @parameterized.parameters(
        {"env": lambda: paying(0.5)},
        {"env": paying, "env_kwargs": {"reward": 0.5}},
        {"env": paying, "evaluation_env": paying(0.5)},
    )
    def test_old_scores_pick_neither_the_stop_nor_the_best_policy(self, **harder):
        first = tiny("ARS", paying, evaluate_every=1).train(
            99, target_return=4, out=self.run_path, progress=False
        )
        self.assertEqual(first.stopped_by, "target_return")
        result = rlkit.load_agent(self.run_path, **harder).train(
            40, target_return=4, progress=False
        )
        self.assertEqual((len(result.metrics), result.stopped_by), (2, "budget"))
        self.assertIs(result.best_policy, result.policy)

    def test_same_env_given_again_has_still_reached_its_target(self):
        tiny("ARS", lambda: paying(), evaluate_every=1).train(1, out=self.run_path, progress=False)
        result = rlkit.load_agent(self.run_path, lambda: paying()).train(
            40, target_return=4, progress=False
        )
        self.assertEmpty(result.metrics)

    @parameterized.parameters("policy.json", "policy-*.npz")
    def test_resume_rebuilds_a_damaged_policy(self, pattern):
        policy = tiny("ARS").train(until=48, out=self.run_path, progress=False).policy
        os.truncate(next((self.run_path / "policy").glob(pattern)), 50)
        self.assertEqual(self.command("resume", self.run_path)[0], 0)
        np.testing.assert_equal(
            rlkit.load_policy(self.run_path).step(OBSERVATIONS), policy.step(OBSERVATIONS)
        )

    def test_damaged_policy_with_an_encoder_is_rebuilt_with_trust(self):
        iterate(tiny("PPO", encoder=small_encoder), out=self.run_path)
        os.truncate(self.run_path / "policy/policy.json", 50)
        self.assertIn("--trust", self.command("resume", self.run_path)[1])
        self.assertEqual(self.command("resume", self.run_path, "--trust")[0], 0)
        rlkit.load_policy(self.run_path).act(OBSERVATIONS[0])

    def test_env_given_again_needs_no_trust_for_its_variant_in_evaluation(self):
        kwargs = {"env_kwargs": {"reward": 2}, "evaluation_env_kwargs": {"reward": 3}}
        tiny("ARS", paying, evaluate_every=1, **kwargs).save(self.run_path)
        (row,) = iterate(rlkit.load_agent(self.run_path, paying))
        self.assertEqual((row["return_mean"], row["evaluation_return"]), (10, 15))

    def test_overwrite_replaces_the_run_and_keeps_other_files(self):
        iterate(tiny("ARS", paying, evaluate_every=1), 2, out=self.run_path)
        (self.run_path / "notes.txt").write_text("mine")
        with self.assertRaisesRegex(rlkit.Error, "overwrite=True"):
            iterate(agent := tiny("PPO"), out=self.run_path)
        iterate(agent, 2, out=self.run_path, overwrite=True)
        self.assertEqual([row["steps"] for row in rows_in(self.run_path)], [32, 64])
        self.assertEqual(
            [(self.run_path / name).exists() for name in ("notes.txt", "best")], [True, False]
        )
        flags = "--algo=ars", "--env=CartPole-v1", "--steps=1", f"--out={self.run_path}"
        self.assertEqual(self.command("train", *flags, "--overwrite")[0], 0)
        self.assertIsInstance(rlkit.load_agent(self.run_path), rlkit.ARS)


class InitialPolicyTest(FolderTest):
    @parameterized.parameters(
        *((algo, algo, {}) for algo in ENV_ALGORITHMS),
        ("PPO", "TRPO", {"recurrent": "lstm"}),
        ("ARS", "PPO", {"hidden_sizes": (8,)}),
        ("DDPG", "TD3", {"encoder": small_encoder}),
    )
    @pytest.mark.slow
    def test_new_run_starts_by_acting_as_the_policy(self, first, second, settings):
        iterate(trained := tiny(first, **settings), 2, out=self.run_path)
        agent = tiny(second, seed=1, initial_policy=self.run_path, **settings)
        state = trained.policy.initial_state(5)
        seen = np.resize(OBSERVATIONS, (5, agent.learner.spec.observations.width))
        expected, actual = (x.policy.step(seen, state)[0] for x in (trained, agent))
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        self.assertEqual(iterate(agent)[0]["iteration"], 1)

    def test_exploration_and_the_target_network_start_from_it_too(self):
        policy = tiny("PPO", initial_std=0.2).policy
        np.testing.assert_allclose(
            tiny("TRPO", initial_policy=policy).policy.actor.std, 0.2, rtol=1e-6
        )
        weights = weights_of(tiny("DDPG", initial_policy=policy, activation="tanh"))
        np.testing.assert_equal(
            weights["actor/target/head/kernel"], policy.actor.network.head.kernel
        )

    @parameterized.parameters(
        ({"hidden_sizes": (9,)}, r"hidden_0.*\(3, 8\).*\(3, 9\)"),
        ({"hidden_sizes": (8, 8)}, "hidden_1: missing"),
        ({"recurrent": "gru"}, "recurrent: missing"),
        ({"encoder": small_encoder}, "encoder: missing"),
        ({"activation": "relu"}, "activation.*hidden_0"),
        ({"normalize_observations": False}, "normalize_observations"),
        ({"env": "CartPole-v1"}, "other spaces"),
    )
    def test_mismatch_is_named(self, settings, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            tiny("PPO", initial_policy=tiny("PPO").policy, **settings)


class LookingInsideTest(FolderTest):
    def test_probabilities_are_those_of_sampling_and_of_training(self):
        action_space = spaces.Dict(
            a=spaces.Discrete(3, start=2),
            b=spaces.MultiDiscrete([2, 3]),
            c=spaces.MultiBinary(2),
            d=box(0, 8),
        )
        agent, observation = tiny("PPO", scripted(action_space=action_space)), np.float32([0.3, -1])
        head = agent.learner.actor.network.head
        head.bias.assign(np.random.default_rng(0).normal(size=head.bias.shape) / 2)
        policy, rng = agent.policy, np.random.default_rng(0)
        odds, samples = (
            policy.probabilities(observation),
            policy.step([observation] * 20_000, rng=rng)[0],
        )
        np.testing.assert_allclose(odds["a"], np.bincount(samples["a"])[2:] / 20_000, atol=0.01)
        np.testing.assert_allclose(
            odds["b"][1], np.bincount(samples["b"][:, 1]) / 20_000, atol=0.01
        )
        np.testing.assert_allclose(odds["c"], samples["c"].mean(axis=0), atol=0.01)
        self.assertIsNone(odds["d"])
        action = {"a": 4, "b": [1, 0], "c": [0, 1], "d": [6.0]}
        trained = agent.learner.distribution({"vector": observation[None]})
        expected = trained.log_prob(np.float32([[0.5, 2, 1, 0, 0, 1]]))[0] - np.log(4)
        self.assertAlmostEqual(
            policy.log_probability(observation, action), float(expected), places=4
        )
        masked = policy.probabilities(observation, mask={"a": [1, 0, 1]})["a"]
        np.testing.assert_allclose(masked, odds["a"] * [1, 0, 1] / (1 - odds["a"][1]))
        with self.assertRaisesRegex(rlkit.Error, r"action\['a'\] should be in"):
            policy.log_probability(observation, action | {"a": 1})

    def test_deterministic_and_recurrent_policies_say_what_they_can(self):
        self.assertEqual(
            tiny("ARS", "CartPole-v1").policy.probabilities(np.zeros(4)).tolist(), [1, 0]
        )
        with self.assertRaisesRegex(rlkit.Error, "deterministic"):
            tiny("DDPG").policy.log_probability(np.zeros(3), [0.0])
        policy = tiny("PPO", "CartPole-v1", recurrent="gru").policy
        with self.assertRaisesRegex(rlkit.Error, "episode.probabilities"):
            policy.probabilities(np.ones(4))
        first = (episode := policy.episode()).probabilities(np.ones(4))
        np.testing.assert_equal(episode.probabilities(np.ones(4)), first)
        episode.act(np.ones(4))
        self.assertNotEqual(episode.probabilities(np.ones(4))[0], first[0])

    def test_sampled_evaluation_differs_from_the_greedy_one_and_repeats(self):
        policy = tiny("PPO").policy
        greedy, sampled, again = (
            rlkit.evaluate(
                policy, "Pendulum-v1", 2, max_episode_steps=5, deterministic=is_greedy
            ).returns
            for is_greedy in (True, False, False)
        )
        self.assertEqual(sampled, again)
        self.assertNotEqual(sampled, greedy)

    @parameterized.parameters("ARS", "DeepCFR")
    def test_agent_without_a_critic_has_no_value(self, algo):
        with self.assertRaisesRegex(rlkit.Error, "value"):
            tiny(algo).value(np.zeros(3))


class CallbackTest(FolderTest):
    def test_numbers_that_it_adds_are_logged_and_it_changes_no_other(self):
        def callback(row):
            row.update(level=np.int64(3), steps=-1, note="text")
            return {"returned": 0.5}

        with self.assertWarnsRegex(UserWarning, "'note' is not logged"):
            rows = iterate(tiny("ARS"), callback=callback, out=self.run_path)
        self.assertEqual(rows, rows_in(self.run_path))
        self.assertEqual(
            [rows[0].get(k) for k in ("level", "returned", "steps", "note")], [3, 0.5, 48, None]
        )

    def test_stop_is_reported(self):
        with (
            self.assertWarnsRegex(UserWarning, "Stable-Baselines3, True means to go on"),
            contextlib.redirect_stderr(text := io.StringIO()),
        ):
            result = tiny("ARS").train(1000, callback=lambda row: True)
        self.assertEqual(result.stopped_by, "callback")
        self.assertIn("callback stopped training at iteration 1", text.getvalue())

    def test_rolling_return_is_logged_when_no_episode_ends(self):
        rows = iterate(tiny("PPO", scripted(reward=lambda *_: 1.0, length=20), rollout_steps=10), 3)
        self.assertEqual([row.get("return_mean") for row in rows], [None, 20, None])
        self.assertEqual([row.get("rolling_return") for row in rows], [None, 20, 20])
