"""No GPU is needed: these tests use logical CPU devices, and stand-ins for the list of GPUs."""

import textwrap
from unittest import mock

import pytest
from absl.testing import parameterized

from rlkit.networks import backend
from rlkit.networks.backend import keras, tf
from rlkit.networks.training import gpu
from rlkit.networks.training.train_steps import Compiled
from tests.support.agents import actor_of, eagerly, iterate, tiny
from tests.support.envs import box, scripted
from tests.support.processes import start

CONFIG = tf.config.experimental


def recurrent(window):
    x = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))(window)
    return keras.Model(window, keras.layers.GRU(2)(x))


class GpuTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_trpo_keeps_an_encoder_off_cudnn(self):
        for algo, choice in (("PPO", "auto"), ("TRPO", False)):
            agent = tiny(algo, scripted(box(shape=(2, 2))), encoder=recurrent)
            both, gru = actor_of(agent).encoder.model.layers[1:]
            layers = both.forward_layer, both.backward_layer, gru
            self.assertEqual([layer.use_cudnn for layer in layers], [choice] * 3)
        with eagerly():
            self.assertEqual(iterate(agent)[0]["step_accepted"], 1)

    def test_tf32_is_off_inside_steps_alone(self):
        self.enter_context(mock.patch.object(gpu, "_has_gpu", lambda: True))
        self.addCleanup(CONFIG.enable_tensor_float_32_execution, True)
        is_on = CONFIG.tensor_float_32_execution_enabled
        step = Compiled(lambda: tf.numpy_function(is_on, [], tf.bool), xla=False)
        for users in (False, True):
            CONFIG.enable_tensor_float_32_execution(users)
            self.assertEqual([step(), step(), is_on()], [False, False, users])
        self.assertFalse(gpu.in_full_precision(lambda: step() or is_on()))
        self.assertRaises(ZeroDivisionError, gpu.in_full_precision, lambda: 1 / 0)
        self.assertTrue(is_on())

    @parameterized.parameters(
        ({}, 2),
        ({"started": True}, 0),
        ({"growth": False}, 0),
        ({"logical": ["a limit"]}, 0),
        ({"variables": {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}}, 0),
    )
    def test_memory_grows_unless_the_user_has_chosen(self, users, changed):
        for owner, name, value in [
            (backend, "has_started", users.get("started")),
            (tf.config, "list_physical_devices", ["first", "second"]),
            (tf.config, "get_logical_device_configuration", users.get("logical")),
            (CONFIG, "get_memory_growth", users.get("growth")),
        ]:
            self.enter_context(mock.patch.object(owner, name, return_value=value))
        self.enter_context(mock.patch.dict("os.environ", users.get("variables", {})))
        with mock.patch.object(CONFIG, "set_memory_growth") as grow:
            backend.require_usable_tensorflow()
        self.assertEqual(
            grow.mock_calls, [mock.call(g, True) for g in ("first", "second")][:changed]
        )

    @pytest.mark.slow
    @pytest.mark.long
    def test_agent_trains_on_a_chosen_device_with_op_determinism(self):
        program = """
            from unittest import mock
            import rlkit
            from rlkit.networks import backend
            from tests.support.agents import iterate, tiny
            from tests.support.envs import box, scripted

            tf, _ = backend.tf, rlkit.PPO  # Importing must leave the devices open to change.
            halves = [tf.config.LogicalDeviceConfiguration()] * 2
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
            tf.config.experimental.enable_op_determinism()
            with mock.patch.object(backend, "_let_gpu_memory_grow") as grow:
                backend.require_usable_tensorflow()
            with tf.device("CPU:1"):
                agent = tiny("PPO", scripted(box(0, 1, (5, 5, 2), bool)))
            iterate(agent)
            parts = agent.learner.actor, agent.learner.critic, agent.learner.optimizer
            print(grow.called, {v.value.device[-5:] for part in parts for v in part.variables})
        """
        output = start("-c", textwrap.dedent(program)).communicate()[0]
        self.assertEndsWith(output, "True {'CPU:1'}\n")
