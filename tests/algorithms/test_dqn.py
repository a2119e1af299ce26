import gymnasium
import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from tests.algorithms.test_off_policy import layers_of, run
from tests.experience.test_replay import RAW, drawn
from tests.support.agents import eagerly, flat_weights, iterate, tiny
from tests.support.envs import Scripted, box, clock, scripted
from tests.support.vector_envs import KINDS, vector_env

PARTS = spaces.Dict(a=spaces.MultiDiscrete([3, 3]), b=spaces.Discrete(4, start=5))
COUNTS = 3, 3, 4


def q_by_part(network, vector, dueling):
    outputs = run(layers_of(network), vector, "relu")[0]
    parts = np.split(outputs, np.cumsum(COUNTS), axis=1)[:-1]
    return [outputs[:, -1:] + x - x.mean(1, keepdims=True) if dueling else x for x in parts]


class UpdateTest(parameterized.TestCase):
    @parameterized.product(double=(False, True), dueling=(False, True))
    def test_loss_is_that_of_a_plain_calculation(self, double, dueling):
        settings = {"double": double, "dueling": dueling, "huber_delta": 0.5, "steps_per_update": 4}
        agent = tiny("DQN", scripted(action_space=PARTS), **settings)
        critic, rng, rows = agent.learner.critic, np.random.default_rng(0), np.arange(64)
        target = critic.target
        target.initialize(rng)
        vector, following = rng.normal(size=(2, 64, 2)).astype(np.float32)
        actions, legal = rng.integers(COUNTS, size=(64, 3)), rng.random((64, 10)) < 0.5
        rewards, discounts = rng.normal(size=64), 0.9 * (rng.random(64) < 0.8)
        later = q_by_part(critic.target, following, dueling)
        picking = q_by_part(critic.network, following, dueling) if double else later
        best = []
        for values, picks, flags in zip(later, picking, np.split(legal, [3, 6], 1), strict=True):
            flags = flags | ~flags.any(axis=1, keepdims=True)
            best.append(values[rows, np.where(flags, picks, -np.inf).argmax(axis=1)])
        now = q_by_part(critic.network, vector, dueling)
        errors = np.abs(
            [
                x[rows, a] - rewards - discounts * np.mean(best, 0)
                for x, a in zip(now, actions.T, strict=True)
            ]
        )
        losses = np.where(errors < 0.5, errors**2 / 2, 0.5 * (errors - 0.25))
        chosen = agent.policy.step(vector)[0]
        np.testing.assert_equal(chosen["a"].T, [now[0].argmax(1), now[1].argmax(1)])
        np.testing.assert_equal(chosen["b"], 5 + now[2].argmax(1))
        self.assertAlmostEqual(agent.value(vector[0]), np.mean([x[0].max() for x in now]), places=5)
        numbers = {"vector": vector, "next_vector": following, "actions": actions}
        numbers |= {"rewards": rewards, "discounts": discounts}
        batch = {name: np.float32(x[None]) for name, x in numbers.items()}
        with eagerly():
            metrics = agent.learner.update(batch | {"next_legal": legal[None]})
        self.assertAlmostEqual(float(metrics["critic_loss"]), losses.mean(), places=5)

    @pytest.mark.slow
    def test_target_network_is_copied_each_period(self):
        agent = tiny("DQN", steps_per_update=4, rollout_steps=4, target_period=3, target_rate=1)
        critic = agent.learner.critic
        iterate(agent, 2)
        for step in range(1, 7):
            iterate(agent)
            is_copy = np.allclose(
                flat_weights(critic.target), flat_weights(critic.network), 0, 1e-7
            )
            self.assertEqual(is_copy, step % 3 == 0)

    @parameterized.parameters(
        (box(), "action is Box.*DDPG, TD3 and SAC take"),
        (
            spaces.Tuple([spaces.Discrete(2), box()]),
            r"action\[1\] is Box.*TRPO, PPO, ARS and SAC take",
        ),
    )
    def test_boxes_are_refused_with_what_would_work(self, space, message):
        with self.assertRaisesRegex(rlkit.Error, f"DQN takes only discrete actions, but {message}"):
            rlkit.DQN(scripted(action_space=space))

    @parameterized.product(first=(False, True), second=(False, True))
    def test_starts_from_the_values_of_a_policy(self, first, second):
        source, seen = tiny("DQN", seed=1, dueling=first), np.float32([0.1, 0.2, 0, -1])
        agent = tiny("DQN", initial_policy=source.policy, dueling=second)
        self.assertAlmostEqual(agent.value(seen), source.value(seen), places=5)


class Turns(Scripted):
    """Forbids one of three actions in turn, and says so in three ways. A time limit ends it."""

    def __init__(self, log=None):
        space = spaces.Dict(action_mask=spaces.MultiBinary(3), time=box(0, 9, (2,)))
        ends = {"length": 4, "terminates": False, "truncates": True, "log": log}
        super().__init__(space, spaces.Discrete(3), observe=Turns.observe, **ends)

    def observe(self):
        return {"action_mask": self.action_masks(), "time": clock(self)}

    def action_masks(self):
        return np.int8(np.arange(3) != self.time % 3)

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.action_masks()}

    def step(self, action):
        assert self.action_masks()[action]
        return *super().step(action)[:4], {"action_mask": self.action_masks()}


class ExplorationTest(parameterized.TestCase):
    @parameterized.parameters(1, 3)
    def test_random_actions_follow_the_schedule(self, envs):
        log, rare = [], {"steps_per_update": 300, "updates_per_step": 1 / 300, "warmup_steps": 0}
        agent = tiny(
            "DQN",
            scripted(action_space=spaces.Discrete(4), log=log),
            epsilon="linear(1, 0.2, 3000)",
            num_envs=envs,
            rollout_steps=6000 // envs,
            weight_init="zeros",
            bias_init="zeros",
            **rare,
        )
        list(agent.trainer.experience.batches(agent.learner, 0))
        others = np.array([action for _, action in log]) != 0
        found = [others[part].mean() for part in (np.s_[:300], np.s_[1200:2100], np.s_[3000:])]
        np.testing.assert_allclose(found, 0.75 * np.array([1, 0.6, 0.2]), atol=0.05)

    @parameterized.parameters(
        *((place, None) for place in ("observation", "info", "method")),
        *(("info", kind) for kind in KINDS[:3]),
        ("method", KINDS[0]),
    )
    def test_masks_bind_each_action_and_the_target_after_a_time_limit(self, place, kind):
        key = "action_masks" if place == "method" else "action_mask"
        env = vector_env(kind, [Turns] * 2) if kind else Turns
        settings = RAW | {"warmup_steps": 8, "n_step": 1, "epsilon": 0.5, "num_envs": 2}
        agent = tiny("DQN", env, action_mask_from=place, action_mask_key=key, **settings)
        with eagerly():
            iterate(agent, 2)
        _, batch = drawn(agent)
        times = batch["next_vector"][:, 3]
        self.assertEqual(set(times), {1, 2, 3, 4})
        self.assertEqual(set(batch["actions"].ravel()), {0, 1, 2})
        np.testing.assert_equal(batch["next_legal"], np.arange(3) != times[:, None] % 3)

    def test_env_that_gives_no_mask_after_its_time_limit_allows_all(self):
        class Quiet(gymnasium.Wrapper):
            def step(self, action):
                *result, info = self.env.step(action)
                return *result, {} if result[3] else info

        agent = tiny("DQN", lambda: Quiet(Turns()), action_mask_from="info", n_step=1, **RAW)
        iterate(agent)
        _, batch = drawn(agent)
        np.testing.assert_equal(batch["next_legal"].all(axis=1), batch["next_vector"][:, 3] == 4)
