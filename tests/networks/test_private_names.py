"""Training, checkpoints and closing go on when TensorFlow or Keras drops a private name."""

import contextlib
import sys
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

import rlkit
from rlkit.networks.backend import keras, tf
from rlkit.networks.internals import freeing
from rlkit.networks.internals.runtime import has_started
from rlkit.networks.training.train_steps import Compiled
from tests.networks.test_freeing import gradient_in_a_loop
from tests.support.agents import eagerly, iterate, tiny

CONTEXT = sys.modules["tensorflow.python.eager.context"]
OPS = sys.modules[tf.Graph.__module__]
CONCRETE = sys.modules["tensorflow.python.eager.polymorphic_function.concrete_function"]
ATOMIC = sys.modules["tensorflow.python.eager.polymorphic_function.atomic_function"]
OF_STEPS = {
    "_registry": type(OPS._gradient_registry),
    "_functions": tf.Graph,
    "_cached_graph": ATOMIC.AtomicFunction,
    "function_def": CONCRETE.ConcreteFunction,
    "captured_inputs": CONCRETE.ConcreteFunction,
    "_call_flat": CONCRETE.ConcreteFunction,
    "add_to_graph": CONCRETE.ConcreteFunction,
    "list_function_names": CONTEXT.Context,
    "get_function_def": CONTEXT.Context,
    "clear_kernel_cache": CONTEXT.Context,
}
OF_KERAS = {
    "_trainable_variables": keras.Optimizer,
    "_get_variable_index": keras.Optimizer,
    "_momentums": keras.Optimizer,
    "_velocities": keras.Optimizer,
    "_flatten_layers": keras.Layer,
}


@contextlib.contextmanager
def hidden(names):
    """Takes attributes of classes away from rlkit alone, as a renaming would. Yields those missed."""
    missed = set()

    def guard(owner):
        original = owner.__getattribute__

        def guarded(self, name):
            if names.get(name) is owner and sys._getframe(1).f_globals["__name__"].startswith(
                "rlkit."
            ):
                missed.add(name)
                raise AttributeError(name)
            return original(self, name)

        return mock.patch.object(owner, "__getattribute__", guarded)

    with contextlib.ExitStack() as stack:
        for owner in set(names.values()):
            stack.enter_context(guard(owner))
        yield missed


def recurrent_encoder(inputs):
    return keras.Model(inputs, keras.layers.GRU(2)(keras.layers.Reshape((3, 1))(inputs)))


class OwnOptimizerLearner(rlkit.PPO.learner_class):
    def build(self):
        super().build()
        self.own = keras.optimizers.Adam()
        self.own.build(self.actor.trainable_variables + self.critic.trainable_variables)


class OwnOptimizer(rlkit.PPO):
    learner_class = OwnOptimizerLearner


class PrivateNamesTest(parameterized.TestCase):
    @parameterized.parameters(*OF_STEPS)
    def test_step_runs_and_is_freed(self, name):
        self.enter_context(mock.patch.object(freeing, "_MAX_DEAD_STEPS", 0))
        # Emptying the cache would make other tests compile again.
        self.enter_context(mock.patch.object(freeing, "_empty_xla_cache"))
        with hidden({name: OF_STEPS[name]}):
            self.assertEqual(Compiled(gradient_in_a_loop)(tf.constant(0.0)), 3)
            freeing.free_dropped_traces()

    @parameterized.parameters("barrier", "context")
    @pytest.mark.slow
    def test_agent_trains_and_closes_without_any_of_tensorflows(self, missing):
        if missing == "barrier":
            self.enter_context(
                mock.patch.dict(sys.modules, {"tensorflow.compiler.tf2xla.python.xla": None})
            )
        else:
            self.enter_context(
                mock.patch.object(
                    tf.__internal__, "get_enclosing_xla_context", side_effect=AttributeError
                )
            )
        with hidden(OF_STEPS | {"_initialized": CONTEXT.Context}) as missed, tiny("DQN") as agent:
            self.assertGreater(iterate(agent)[0]["critic_loss"], 0)
            agent.save(self.create_tempdir().full_path)
        self.assertContainsSubset({"_initialized", "function_def", "_registry"}, missed)

    def test_unknown_start_is_not_taken_for_a_fork(self):
        with hidden({"_initialized": CONTEXT.Context}):
            self.assertFalse(has_started(if_unknown=False))

    @parameterized.parameters(("TD3", {}), ("TRPO", {"encoder": recurrent_encoder}))
    def test_checkpoint_goes_on_alike_without_kerass(self, algo, settings):
        first, second = (self.create_tempdir().full_path for _ in range(2))
        agent = tiny(algo, **settings)
        with eagerly():
            iterate(agent)
            agent.save(first)
            with hidden(OF_KERAS), rlkit.load_agent(first) as resumed:
                iterate(resumed)
                resumed.save(second)
            iterate(agent)
            observation = np.float32([1, 0, 0.5])
            self.assertEqual(
                rlkit.load_agent(second).policy.act(observation), agent.policy.act(observation)
            )

    def test_optimizer_that_a_user_has_built_is_stored_whole(self):
        folder = self.create_tempdir().full_path
        with hidden(OF_KERAS) as missed:
            agent = OwnOptimizer("Pendulum-v1", hidden_sizes=(4,))
            for index, slot in enumerate(agent.learner.own.variables):
                slot.assign(np.full(slot.shape, index))
            agent.save(folder)
            loaded = rlkit.load_agent(folder, trust=True).learner.own.variables
        self.assertEqual([slot.numpy().max() for slot in loaded], list(range(len(loaded))))
        self.assertEqual(missed, {"_trainable_variables"})
