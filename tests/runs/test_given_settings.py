"""What the user gives holds, however it came. What a stranger's file names does not run."""

import dataclasses
import json
import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from tests.runs.test_going_on import FolderTest
from tests.support.agents import ON_ENVS, iterate, shown, tiny, without_timings
from tests.support.envs import Scripted, box, scripted
from tests.support.several_agents import InTurns, Signal

ROUTES = ("keyword", "dict", "object", "file", "flag")


def two_poles():
    return gymnasium.make_vec("CartPole-v1", 2)


class Masked(Scripted):
    """Only action 2 is legal."""

    def __init__(self):
        super().__init__(action_space=spaces.Discrete(3))

    def action_masks(self):
        return np.array([False, False, True])

    def step(self, action):
        assert action == 2
        return super().step(action)


class GivenTest(FolderTest):
    def config_by(self, route, env, **settings):
        path = self.run_path.with_suffix(".toml")
        path.write_text("\n".join(f"{name} = {json.dumps(x)}" for name, x in settings.items()))
        if route != "flag":
            config = {"dict": settings, "object": rlkit.PPOConfig(**settings), "file": path}
            return vars(
                rlkit.PPO(env, config.get(route), **settings if route == "keyword" else {}).config
            )
        flags = [f"--{name}={value}" for name, value in settings.items()]
        flags += f"--env={env.__module__}:{env.__name__}", f"--out={self.run_path}", "--steps=1"
        status, text = self.command("train", "--algo=ppo", "--num_envs=2", *flags)
        if status:
            raise rlkit.Error(text)
        return self.settings()

    @parameterized.parameters(*ROUTES)
    def test_setting_at_its_default_holds_in_a_vector_env(self, route):
        config = self.config_by(route, two_poles, rollout_steps=256, epochs=1)
        self.assertEqual((config["rollout_steps"], config["num_envs"]), (256, 2))

    @parameterized.parameters(*ROUTES)
    def test_number_of_envs_that_cannot_hold_is_refused(self, route):
        with self.assertRaisesRegex(rlkit.Error, "num_envs is 8"):
            self.config_by(route, two_poles if route == "flag" else Scripted(), num_envs=8)

    @parameterized.parameters(*ROUTES)
    def test_setting_at_its_default_beats_that_of_the_task(self, route):
        config = self.config_by(route, InTurns, discount=0.99, epochs=10, rollout_steps=8)
        self.assertEqual([config[x] for x in ("discount", "epochs", "gae_lambda")], [0.99, 10, 0.7])

    def test_config_keeps_what_was_given_through_a_copy(self):
        given = rlkit.PPOConfig(discount=0.99)
        for config in (pickle.loads(pickle.dumps(given)), dataclasses.replace(given, epochs=2)):
            self.assertEqual(rlkit.PPO(InTurns, config).config.discount, 0.99)
        self.assertEqual(rlkit.PPO(Scripted, rlkit.PPO(InTurns).config).config.discount, 0.95)

    @parameterized.parameters(
        ("DQN", "priority_exponent", 0.5, "prioritized_replay"),
        ("SAC", "importance_exponent", 0.5, "prioritized_replay"),
        ("SAC", "demonstration_fraction", 0.5, "demonstrations"),
        ("DDPG", "noise_reversion", 0.5, "noise=ou"),
        ("DDPG", "n_step_needs_termination", True, "n_step>1"),
        ("TD3", "offline_q_weight", 1, "offline"),
        ("PPO", "recurrent_size", 32, "recurrent"),
        ("PPO", "shared_value_weight", 1, "share_encoder"),
        ("BC", "sequence_length", 8, "recurrent"),
        ("DeepCFR", "hands_per_board", 3, "sampling=public"),
        ("DeepCFR", "exploration", 0.5, "sampling=outcome"),
        ("DeepCFR", "max_stored_networks", 3, "single_deep_cfr"),
    )
    def test_setting_without_effect_names_the_one_that_it_needs(self, algo, name, value, need):
        with self.assertRaisesRegex(rlkit.Error, f"{name} has no effect.*needs {need}"):
            tiny(algo, **{name: value})

    def test_activation_of_a_linear_policy_is_refused(self):
        with self.assertRaisesRegex(rlkit.Error, "activation has no effect.*needs hidden_sizes"):
            rlkit.ARS(Scripted, activation="relu")

    def test_sweep_or_file_is_only_warned_and_a_stored_run_loads_in_silence(self):
        with self.assertWarnsRegex(UserWarning, "recurrent_size has no effect"):
            self.config_by("file", Scripted, recurrent_size=5)
        with self.assertWarnsRegex(UserWarning, "recurrent_size has no effect"):
            iterate(tiny("PPO", recurrent=None, recurrent_size=5), out=self.run_path)
        with warnings.catch_warnings(action="error", category=UserWarning):
            rlkit.load_agent(self.run_path), rlkit.PPO("Pendulum-v1", self.run_path)
        with self.assertRaisesRegex(rlkit.Error, "sequence_length has no effect"):
            rlkit.load_agent(self.run_path, sequence_length=3)

    @parameterized.parameters(
        ("PPO", {"activation": "relu"}),
        ("SAC", {"initial_temperature": 0.5}),
    )
    def test_resume_refuses_what_would_change_the_policy_or_nothing(self, algo, changes):
        tiny(algo).save(self.run_path)
        with self.assertRaisesRegex(rlkit.Error, f"{next(iter(changes))} cannot change"):
            rlkit.load_agent(self.run_path, **changes)

    def test_run_keeps_its_own_copy_of_a_fixed_opponent(self):
        folder = self.run_path.with_name("opponent")
        iterate(rival := tiny("PPO", Signal, learning_rate=0.3), 2)
        rival.policy.save(folder)
        settings = {"fixed_policies": {"speaker_0": str(folder)}}
        expected = without_timings(iterate(tiny("PPO", Signal, **settings), 2))[1:]
        iterate(tiny("PPO", Signal, **settings), out=self.run_path)
        before = self.command("evaluate", self.run_path, "--trust", "--nodeterministic")
        tiny("PPO", Signal, seed=1).policy.save(folder)
        self.assertEqual(
            without_timings(iterate(rlkit.load_agent(self.run_path, Signal))), expected
        )
        self.assertEqual(
            self.command("evaluate", self.run_path, "--trust", "--nodeterministic"), before
        )
        replaced = rlkit.load_agent(self.run_path, Signal, **settings)
        self.assertNotEqual(without_timings(iterate(replaced)), expected)


class InitialPolicyTest(FolderTest):
    @parameterized.parameters("PPO", "TRPO", "ARS", "DQN")
    def test_masks_come_with_the_policy(self, algo):
        policy = tiny("PPO", Masked, action_mask_from="method").policy
        layers = {"hidden_sizes": (8,), "activation": "tanh"}
        iterate(agent := tiny(algo, Masked, initial_policy=policy, **layers))
        self.assertEqual(agent.config.action_mask_from, "method")
        with self.assertRaisesRegex(rlkit.Error, "trained with action masks"):
            tiny(algo, Masked, initial_policy=policy, action_mask_from="observation", **layers)

    @parameterized.parameters(
        *(("BC", algo) for algo in ("DDPG", "TD3", "SAC")),
        *(("SAC", algo) for algo in ON_ENVS if algo != "DQN"),
    )
    def test_large_actions_stay_between_clipping_and_tanh(self, first, second):
        env, layers = (
            scripted(action_space=box(-2, 2)),
            {"hidden_sizes": (8,), "activation": "tanh"},
        )
        trained = tiny(first, env, **layers)
        trained.learner.actor.network.head.bias.assign([0.9, 0][: 1 + (first == "SAC")])
        seen = np.random.default_rng(0).uniform(-1, 1, (5, 2))
        expected = trained.policy.step(seen)[0]
        self.assertGreater(expected.min(), 0.5)
        agent = tiny(second, env, initial_policy=trained.policy, **layers)
        np.testing.assert_allclose(agent.policy.step(seen)[0], expected, atol=1e-5)
        iterate(agent, out=self.run_path)
        for policy in (
            rlkit.load_policy(self.run_path),
            rlkit.load_agent(self.run_path, env).policy,
        ):
            np.testing.assert_array_equal(policy.step(seen)[0], agent.policy.step(seen)[0])

    @parameterized.parameters("DDPG", "SAC")
    def test_clipped_actor_comes_back_from_beyond_its_bound(self, algo):
        env = scripted(reward=lambda env, action: -abs(action[0] + 0.5), length=1)
        settings = {
            "learning_rate": 0.02,
            "batch_size": 32,
            "warmup_steps": 64,
            "updates_per_step": 1,
        }
        agent = tiny(algo, env, squash_actions=False, **settings)
        agent.learner.actor.network.head.bias.assign([1.5, -1][: 1 + (algo == "SAC")])
        self.assertLess(agent.train(160, progress=False).policy.act([0, 0])[0], 0.3)


class TrustTest(FolderTest):
    def setUp(self):
        super().setUp()
        folder = self.run_path.parent
        self.marker, self.module = folder / "ran", "harmless_marker"
        (folder / f"{self.module}.py").write_text(f"open({str(self.marker)!r}, 'w').close()")
        self.enter_context(mock.patch.object(sys, "path", [str(folder), *sys.path]))
        self.addCleanup(sys.modules.pop, self.module, None)

    def named(self, key):
        name = f"{self.module}:thing"
        return {key: {"a": name} if key in ("fixed_policies", "env_kwargs") else name}

    def assert_runs_only_with_trust(self, *arguments):
        self.assertIn("--trust", self.command(*arguments)[1])
        self.assertFalse(self.marker.exists())
        self.command(*arguments, "--trust")
        self.assertTrue(self.marker.exists())

    @parameterized.product(
        key=("algo", "env", "evaluation_env", "encoder", "fixed_policies"),
        route=("resume", "folder", "file"),
    )
    def test_run_that_has_not_started(self, key, route):
        tiny("PPO").train(0, out=self.run_path, progress=False)
        for name in ("checkpoint", "policy") if key in ("algo", "encoder") else ():
            (self.run_path / name).rename(self.run_path.with_name(name))
        self.edit(**self.named(key), steps=1)
        config = self.run_path / ("config.json" if route == "file" else "")
        command = (
            ("resume", self.run_path) if route == "resume" else ("train", f"--config={config}")
        )
        self.assert_runs_only_with_trust(*command)

    def test_encoder_that_is_edited_in_after_an_empty_checkpoint(self):
        tiny("PPO").train(0, out=self.run_path, progress=False)
        self.edit(**self.named("encoder"))
        for load in (rlkit.load_agent, lambda run: rlkit.PPO("Pendulum-v1", run)):
            with self.assertRaisesRegex(rlkit.Error, "encoder"):
                load(self.run_path)
        self.assertFalse(self.marker.exists())

    def test_winner_of_a_study_needs_trust_and_a_file_of_ones_own_does_not(self):
        self.run_path.mkdir()
        winner = self.run_path / "best.toml"
        winner.write_text(f'algo = "ppo"\nenv = "Pendulum-v1"\nencoder = "{self.module}:thing"')
        (self.run_path / "study.log").touch()
        self.assert_runs_only_with_trust("train", f"--config={winner}")
        own = Path(winner).rename(self.run_path / "mine.toml")
        self.assertIn("has no 'thing'", self.command("train", f"--config={own}")[1])

    def test_argument_of_an_env_that_names_code(self):
        iterate(tiny("BC", demonstrations=shown("Pendulum-v1")), out=self.run_path)
        self.edit(**self.named("env_kwargs"))
        for command in ("resume", "evaluate"):
            self.assertIn("--trust", self.command(command, self.run_path)[1])
