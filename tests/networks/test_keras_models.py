"""Every network that a user can reach through `agent.learner` is an ordinary Keras model."""

import numpy as np
from absl.testing import parameterized

from rlkit.core.registry import BUILT_IN
from rlkit.networks.backend import keras, tf
from tests.support.agents import CLASS_NAMES, PLAIN, having, tiny

NETWORKS = ("actor", "critic", "critics", "magnet", "advantages", "baselines", "strategy")


def networks_of(learner):
    found = [getattr(learner, name, []) for name in NETWORKS]
    models = [x for part in found for x in (part if isinstance(part, list) else [part])]
    return models + [model.target for model in models if hasattr(model, "target")]


def outputs_of(model):
    network = getattr(model, "network", model)
    width = network.dense_layers[0].kernel.shape[0] - network.action_width
    inputs, actions = {"vector": tf.ones((2, width))}, tf.ones((2, network.action_width))
    if not network.action_width:
        return model(inputs)
    return (
        model(inputs, actions) if hasattr(model, "target") else model(inputs | {"actions": actions})
    )


class KerasModelTest(parameterized.TestCase):
    @parameterized.parameters(*BUILT_IN)
    def test_networks_have_a_summary_and_weights_that_they_compute_with(self, algo):
        name = CLASS_NAMES[algo]  # The conditioned critic has a test of its own.
        models = networks_of(
            tiny(name, **PLAIN if name in having("burst_fraction") else {}).learner
        )
        self.assertNotEmpty(models)
        for model in models:
            self.assertIsInstance(model, keras.Model)
            weights, lines = model.get_weights(), []
            model.summary(print_fn=lambda text, lines=lines, **_: lines.append(text))
            self.assertRegex("".join(lines), rf"Total params: {sum(x.size for x in weights):,}\b")
            self.assertEqual([x.shape for x in weights], [tuple(x.shape) for x in model.weights])
            self.assertIn(2, [x.ndim for x in weights])

            model.set_weights([np.zeros_like(x) for x in weights])
            np.testing.assert_array_equal(outputs_of(model), 0)
            model.set_weights([np.full_like(x, 0.01) for x in weights])
            self.assertGreater(np.min(outputs_of(model)), 0)
            for weight in model.get_weights():
                np.testing.assert_array_equal(weight, np.float32(0.01))

    @parameterized.parameters("TD3", "SAC", "PPO")
    def test_weights_of_another_actor_give_its_actions(self, algo):
        path, observation = f"{self.create_tempdir().full_path}/actor.weights.h5", [1, 0, 0.5]
        source, by_arrays, by_file = (tiny(algo, seed=seed) for seed in range(3))
        by_arrays.learner.actor.set_weights(source.learner.actor.get_weights())
        source.learner.actor.save_weights(path)
        by_file.learner.actor.load_weights(path)
        for agent in (by_arrays, by_file):
            self.assertEqual(agent.policy.act(observation), source.policy.act(observation))

    def test_layers_show_what_the_optimizer_has_done(self):
        actor = tiny("DDPG", optimizer="sgd", learning_rate=0.5).learner.actor
        before = actor.network.head.bias.numpy()
        actor.minimize(lambda: tf.reduce_sum(actor.network.head.bias))
        np.testing.assert_allclose(actor.network.head.bias.numpy(), before - 0.5, atol=1e-6)
        np.testing.assert_array_equal(actor.target.head.bias.numpy(), before)
