from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.networks.backend import tf
from tests.support.agents import (
    OFF_POLICY,
    PLAIN,
    eagerly,
    flat_weights,
    iterate,
    tiny,
    weights_of,
)
from tests.support.envs import box, scripted


def layers_of(network):
    forward = network.snapshot()
    return [
        (layer.kernel.astype(float), layer.bias.astype(float))
        for layer in (*forward.hidden, forward.head)
    ]


def run(layers, x, kind):
    """Returns an MLP's output before any squashing, each layer's input, and each slope."""
    inputs, slopes = [x], []
    for kernel, bias in layers[:-1]:
        z = inputs[-1] @ kernel + bias
        inputs.append(np.where(z > 0, z, np.expm1(z) if kind == "elu" else 0))
        slopes.append(np.where(z > 0, 1, np.exp(z) if kind == "elu" else 0))
    return inputs[-1] @ layers[-1][0] + layers[-1][1], inputs, slopes


def backpropagate(layers, inputs, slopes, gradient):
    """Returns the flat gradient for the weights, and the gradient for the input."""
    parts = []
    for index in reversed(range(len(layers))):
        parts = [(inputs[index].T @ gradient).ravel(), gradient.sum(axis=0), *parts]
        gradient = gradient @ layers[index][0].T * (slopes[index - 1] if index else 1)
    return np.concatenate(parts), gradient


def random_batches(steps=1, size=16):
    rng = np.random.default_rng(0)
    widths = {"vector": (3,), "next_vector": (3,), "actions": (1,), "rewards": (), "noise": (1,)}
    batches = {
        k: rng.uniform(-1, 1, (steps, size, *w)).astype(np.float32) for k, w in widths.items()
    }
    return batches | {"discounts": np.float32(0.9) * (rng.random((steps, size)) < 0.8)}


def q(layers, vector, actions):
    return run(layers, np.hstack([vector, actions]), "relu")[0][:, 0]


class DDPGTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_classic_actor_takes_the_step_that_numpy_computes(self):
        agent = rlkit.DDPG("Pendulum-v1", "ddpg_classic_actor", steps_per_update=1)
        actor, batches = layers_of(agent.learner.actor.network), random_batches()
        states, before = batches["vector"][0], flat_weights(agent.learner.actor.network)
        self.assertEqual([kernel.shape for kernel, _ in actor], [(3, 40), (40, 30), (30, 1)])
        self.assertAlmostEqual(actor[1][0].std(), 0.3, delta=0.02)
        np.testing.assert_allclose(np.concatenate([bias for _, bias in actor]), 0.1)
        output, inputs, slopes = run(actor, states, "elu")
        np.testing.assert_allclose(agent.policy.step(states)[0], 2 * np.tanh(output), atol=1e-5)

        agent.learner._train_step(batches)
        critic = layers_of(agent.learner.critic.network)
        _, *trace = run(critic, np.hstack([states, np.tanh(output)]), "relu")
        by_action = backpropagate(critic, *trace, np.full((16, 1), 1 / 16))[1][:, 3:]
        ascent, _ = backpropagate(actor, inputs, slopes, by_action * (1 - np.tanh(output) ** 2))
        step = 0.1 * ascent / np.sqrt(0.1 + ascent**2)
        self.assertGreater(np.abs(step).max(), 1e-3)
        np.testing.assert_allclose(
            flat_weights(agent.learner.actor.network), before + step, atol=1e-6
        )
        np.testing.assert_allclose(
            flat_weights(agent.learner.actor.target), before + 0.01 * step, atol=2e-7
        )

    @pytest.mark.slow
    def test_critic_descends_on_the_error_against_the_targets(self):
        agent = tiny(
            "DDPG", steps_per_update=4, critic_optimizer="sgd", critic_learning_rate=0.1, **PLAIN
        )
        for learner in (agent.learner.actor, agent.learner.critic):
            target = learner.target
            target.initialize(np.random.default_rng(5))
        batches, before = random_batches(), flat_weights(agent.learner.critic.network)
        batch = {name: array[0] for name, array in batches.items()}
        next_actions = np.tanh(
            run(layers_of(agent.learner.actor.target), batch["next_vector"], "relu")[0]
        )
        targets = batch["rewards"] + batch["discounts"] * q(
            layers_of(agent.learner.critic.target), batch["next_vector"], next_actions
        )
        critic = layers_of(agent.learner.critic.network)
        values, *trace = run(critic, np.hstack([batch["vector"], batch["actions"]]), "relu")
        gradient, _ = backpropagate(critic, *trace, 2 * (values - targets[:, None]) / 16)
        agent.learner._train_step(batches)
        np.testing.assert_allclose(
            flat_weights(agent.learner.critic.network), before - 0.1 * gradient, atol=1e-6
        )


class TD3Test(parameterized.TestCase):
    @pytest.mark.slow
    def test_target_is_the_smaller_twin_at_a_smoothed_action(self):
        agent, batches = tiny("TD3", steps_per_update=4, **PLAIN), random_batches()
        batches["noise"] *= 3
        batch = {name: array[0] for name, array in batches.items()}
        means = np.tanh(run(layers_of(agent.learner.actor.target), batch["next_vector"], "relu")[0])
        actions = np.clip(means + batch["noise"], -1, 1)
        twins = [
            q(layers_of(critic.target), batch["next_vector"], actions)
            for critic in agent.learner.critics
        ]
        targets = batch["rewards"] + batch["discounts"] * np.minimum(*twins)
        errors = [
            q(layers_of(c.network), batch["vector"], batch["actions"]) - targets
            for c in agent.learner.critics
        ]
        self.assertFalse(np.allclose(*twins))
        self.assertAlmostEqual(
            float(agent.learner._train_step(batches)["critic_loss"]),
            np.mean(np.square(errors)),
            places=5,
        )

    @pytest.mark.slow
    def test_actor_and_targets_wait_for_the_delay(self):
        agent = tiny("TD3", steps_per_update=4, policy_delay=3)
        models = (
            agent.learner.actor.network,
            agent.learner.actor.target,
            agent.learner.critics[1].target,
            agent.learner.critics[1].network,
        )
        for step in range(1, 7):
            before = [flat_weights(model) for model in models]
            agent.learner._train_step(random_batches())
            moved = [
                (flat_weights(model) != old).any()
                for model, old in zip(models, before, strict=True)
            ]
            self.assertEqual(moved, [step % 3 == 0] * 3 + [True])

    def test_smoothing_noise_is_clipped(self):
        agent = tiny("TD3", target_noise_std=0.2, target_noise_clip=0.5)
        agent.learner._train_step = lambda batch: batch["noise"]
        noise = agent.learner.update(random_batches(size=20_000))
        self.assertEqual((np.min(noise), np.max(noise)), (-0.5, 0.5))
        self.assertAlmostEqual(np.std(noise), 0.2, delta=0.01)


class PackingTest(parameterized.TestCase):
    @parameterized.parameters(
        ("adam", {"weight_decay": 0.1, "global_clipnorm": 0.01}),
        ("adagrad", {}),
        ("rmsprop", {}),
        ("rmsprop", {"momentum": 0.5}),
        ("sgd", {}),
        ("sgd", {"momentum": 0.5}),
    )
    @pytest.mark.slow
    @pytest.mark.long
    def test_one_vector_learns_and_is_stored_as_the_layers_would_be(self, optimizer, options):
        settings = PLAIN | {
            "steps_per_update": 8,
            "optimizer": optimizer,
            "optimizer_options": options,
        }
        packed, restored = tiny("TD3", **settings), tiny("TD3", seed=1, **settings)
        with mock.patch(
            "rlkit.networks.training.trained_networks.packed", lambda network, **_: network
        ):
            by_layer = tiny("TD3", **settings)
        self.assertEqual(
            [len(a.learner.actor.trainable_variables) for a in (packed, by_layer)], [1, 4]
        )
        with eagerly():
            for agent in (packed, by_layer):
                agent.learner._train_step(random_batches(steps=2))
            restored.learner.named_state().set_state(by_layer.trainer.get_state()["learner"])
            for agent in (packed, by_layer, restored):
                agent.learner._train_step(random_batches(steps=2))
        for agent in (packed, restored):
            self.assertCountEqual(weights_of(agent), weights_of(by_layer))
            for name, actual in weights_of(agent).items():
                wanted = weights_of(by_layer)[name]
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-7, strict=True)


class ExplorationTest(parameterized.TestCase):
    @parameterized.product(algo=OFF_POLICY, noise=("gaussian", "ou"))
    @pytest.mark.slow
    def test_all_parts_share_one_unit_and_noise_scales_with_width(self, algo, noise):
        low, high, log = np.float32([10, -0.01]), np.float32([20, 0.03]), []
        agent = tiny(
            algo,
            scripted(action_space=spaces.Box(low, high), log=log),
            noise=noise,
            noise_std=0.1,
            burst_fraction=0,
            squash_actions=True,
            warmup_steps=2000,
            rollout_steps=6000,
            steps_per_update=4000,
            replay_capacity=6000,
            weight_init="zeros",
            bias_init="zeros",
        )
        (batches,) = agent.trainer.experience.batches(agent.learner, 0)
        executed = np.array([action for _, action in log])
        stored = agent.trainer.experience.store.buffer.get_state()["actions"]
        np.testing.assert_allclose(
            stored, (executed - (low + high) / 2) / ((high - low) / 2), atol=1e-5
        )
        self.assertContainsSubset(batches["actions"].ravel(), stored.ravel())
        np.testing.assert_allclose(stored[:2000].std(axis=0), 1 / np.sqrt(3), rtol=0.05)
        np.testing.assert_allclose(executed[2000:].std(axis=0), [0.5, 0.002], rtol=0.1)
        self.assertLess(abs(np.corrcoef(executed[2000:].T)[0, 1]), 0.1)
        target = agent.learner.actor.target
        target.head.bias.assign([50, -50])
        self.assertEqual(
            agent.learner.actor.target({"vector": tf.zeros((1, 2))}).numpy().tolist(), [[1, -1]]
        )

    @parameterized.parameters(*OFF_POLICY)
    @pytest.mark.slow
    def test_gradient_steps_follow_the_env_steps(self, algo):
        agent = tiny(
            algo,
            num_envs=3,
            rollout_steps=5,
            warmup_steps=10,
            steps_per_update=2,
            updates_per_step=1.5,
        )
        with eagerly():
            iterate(agent, 2)
        critic = agent.learner.critic if algo == "DDPG" else agent.learner.critics[0]
        self.assertEqual(int(critic.optimizer.iterations), (30 - 10) // 2 * 3)

    def test_replay_keeps_the_newest_steps(self):
        agent = tiny(
            "DDPG",
            scripted(reward=lambda env, _: env.time, length=None),
            warmup_steps=99,
            replay_capacity=20,
        )
        iterate(agent, 3)
        self.assertCountEqual(
            agent.trainer.experience.store.buffer.get_state()["rewards"], range(29, 49)
        )

    @parameterized.product(
        algo=OFF_POLICY,
        case=(
            (spaces.Discrete(2), r"action is Discrete\(2\)"),
            (spaces.Dict(a=box(), b=spaces.MultiBinary(2)), r"action\['b'\] is MultiBinary"),
            (spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])), r"component \[1\] of action"),
            (box(-np.finfo(np.float32).max, 0), r"component \[0\] of action"),
        ),
    )
    def test_action_space_is_refused_with_the_algorithms_that_take_it(self, algo, case):
        with self.assertRaisesRegex(rlkit.Error, f"{case[1]}.*TRPO, PPO(,| and) ARS"):
            tiny(algo, scripted(action_space=case[0]))

    @parameterized.parameters(*OFF_POLICY)
    def test_replay_too_big_for_memory_is_refused_at_the_start(self, algo):
        env = scripted(spaces.Dict(image=box(0, 255, (500, 500, 3), np.uint8), speed=box()))
        with self.assertRaisesRegex(
            rlkit.Error, r"replay_capacity is 10,000,000.*7,500\.\d GB.*Lower"
        ):
            tiny(algo, env, replay_capacity=10_000_000)
