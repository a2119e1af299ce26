import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces
from hypothesis import given, strategies as st

import rlkit
from rlkit.algorithms.sac import squashed_sample
from rlkit.networks.backend import tf
from tests.algorithms.test_off_policy import layers_of, q, random_batches, run
from tests.support.agents import PLAIN, eagerly, flat_weights, iterate, tiny
from tests.support.envs import box, scripted


def sampled(actor, vector, normal):
    """The textbook's change of variables, for one component."""
    mean, log_std = run(actor, vector, "relu")[0].T
    actions = np.tanh(mean + np.exp(log_std) * normal[:, 0])
    density = np.exp(-(normal[:, 0] ** 2) / 2) / (np.exp(log_std) * np.sqrt(2 * np.pi))
    return actions[:, None], np.log(density / (1 - actions**2))


def normalized_q(layers, vector, actions):
    x = np.hstack([vector, actions])
    for kernel, bias in layers[:-1]:
        x = x @ kernel + bias
        x = np.maximum(x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-6), 0)
    return (x @ layers[-1][0] + layers[-1][1])[:, 0]


@given(st.floats(-1e4, 1e4), st.floats(-1e3, 1e3), st.floats(-6, 6))
def test_log_probability_and_its_gradient_stay_finite_at_the_bounds(mean, log_std, normal):
    outputs = tf.constant([[mean, log_std]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        actions, log_probs = squashed_sample(outputs, tf.constant([[normal]], tf.float32))
    assert abs(actions[0, 0]) <= 1
    assert np.isfinite([*log_probs, *tape.gradient(log_probs, outputs)[0]]).all()


class UpdateTest(parameterized.TestCase):
    @parameterized.parameters((q, 1.0), (normalized_q, 0.4))
    @pytest.mark.slow
    def test_takes_the_step_that_numpy_computes(self, q, pessimism):
        def mixed(twins):
            return pessimism * np.min(twins, axis=0) + (1 - pessimism) * np.mean(twins, axis=0)

        settings = {"initial_temperature": 0.3, "optimizer": "sgd", "learning_rate": 0.1}
        settings |= PLAIN | {"pessimism": pessimism, "normalize_critic": q is normalized_q}
        learner = tiny("SAC", steps_per_update=4, target_entropy=2.0, **settings).learner
        for index, critic in enumerate(learner.critics):
            target = critic.target
            target.initialize(np.random.default_rng(index))
        batches = random_batches()
        batches["next_noise"] = 2 * batches["noise"][:, ::-1]
        batch = {name: array[0].astype(float) for name, array in batches.items()}
        actor, before = layers_of(learner.actor.network), flat_weights(learner.actor.network)
        actions, log_probs = sampled(actor, batch["next_vector"], batch["next_noise"])
        twins = [q(layers_of(c.target), batch["next_vector"], actions) for c in learner.critics]
        targets = batch["rewards"] + batch["discounts"] * (mixed(twins) - 0.3 * log_probs)
        values = [
            q(layers_of(c.network), batch["vector"], batch["actions"]) for c in learner.critics
        ]
        metrics = learner._train_step(batches)
        self.assertAlmostEqual(metrics["critic_loss"], np.mean((values - targets) ** 2), places=5)

        def actor_loss(weights):
            parts = np.split(weights, np.cumsum([x.size for layer in actor for x in layer]))
            layers = [
                (parts[2 * i].reshape(k.shape), parts[2 * i + 1]) for i, (k, _) in enumerate(actor)
            ]
            actions, log_probs = sampled(layers, batch["vector"], batch["noise"])
            twins = [q(layers_of(c.network), batch["vector"], actions) for c in learner.critics]
            return np.mean(0.3 * log_probs - mixed(twins))

        shifts = 1e-6 * np.eye(len(before))
        slopes = np.array([actor_loss(before + d) - actor_loss(before - d) for d in shifts]) / 2e-6
        np.testing.assert_allclose(
            flat_weights(learner.actor.network), before - 0.1 * slopes, atol=1e-6
        )
        self.assertAlmostEqual(metrics["entropy"], -log_probs.mean(), places=5)
        # The entropy is below its target, and Adam's first step has the size of the rate.
        self.assertAlmostEqual(float(learner.log_temperature.value), np.log(0.3) + 0.1, places=4)

    def test_policy_delay_spaces_the_steps_of_the_actor_and_the_temperature(self):
        with eagerly():
            iterate(agent := tiny("SAC", policy_delay=3), 3)
        learner = agent.learner
        optimizers = (
            learner.critics[1].optimizer,
            learner.actor.optimizer,
            learner.temperature_optimizer,
        )
        self.assertEqual([int(x.iterations.value) for x in optimizers], [10, 3, 3])

    def test_temperature_can_be_fixed(self):
        with eagerly():
            rows = iterate(tiny("SAC", learn_temperature=False, initial_temperature=0.25), 2)
        np.testing.assert_allclose([row["temperature"] for row in rows], 0.25, rtol=1e-6)

    def test_unbounded_box_is_refused_with_what_would_work(self):
        space = spaces.Tuple([spaces.Discrete(2), box(0, np.inf)])
        with self.assertRaisesRegex(rlkit.Error, r"SAC .* of action\[1\].*PPO and ARS take"):
            rlkit.SAC(scripted(action_space=space))


class PolicyTest(parameterized.TestCase):
    def policy(self, action_space, biases):
        agent = tiny("SAC", scripted(action_space=action_space), weight_init="zeros")
        actor = agent.learner.actor.network
        actor.head.bias.assign(biases)
        agent.policy.save(folder := self.create_tempdir().full_path)
        return rlkit.load_policy(folder)

    def test_saved_policy_samples_with_the_density_that_it_reports(self):
        policy, seen = self.policy(box(10, 14), [0.5, np.log(0.6)]), np.zeros(2, np.float32)
        self.assertAlmostEqual(policy.act(seen)[0], 12 + 2 * np.tanh(0.5), places=5)
        samples = policy.step([seen] * 20_000, rng=np.random.default_rng(0))[0]
        found, edges = np.histogram(samples, 20, (10, 14), density=True)
        densities = [np.exp(policy.log_probability(seen, [x + 0.1])) for x in edges[:-1]]
        np.testing.assert_allclose(found, densities, atol=0.04)
        self.assertTrue(np.isfinite(policy.log_probability(seen, [14.0])))
        self.assertEqual(policy.log_probability(seen, [14.1]), -np.inf)

    def test_each_part_of_a_nested_action_has_its_own_spread(self):
        space = spaces.Dict(a=box(0, 2), b=box(-100, 100))
        policy = self.policy(space, [0, 0, np.log(0.1), np.log(0.01)])
        actions = policy.step(np.zeros((4000, 2)), rng=np.random.default_rng(0))[0]
        np.testing.assert_allclose([actions["a"].std(), actions["b"].std()], [0.1, 1], rtol=0.05)

    @parameterized.parameters(("SAC", "SAC"), ("TD3", "SAC"), ("SAC", "DDPG"))
    def test_starts_from_a_policy_and_gives_one(self, first, second):
        source, seen = tiny(first, seed=3).policy, np.float32([0.6, 0.8, 1])
        policy = tiny(second, initial_policy=source).policy
        np.testing.assert_allclose(policy.act(seen), source.act(seen), atol=1e-6)
        if first == second:
            self.assertAlmostEqual(*(x.log_probability(seen, [0.3]) for x in (policy, source)), 5)
