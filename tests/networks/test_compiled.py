"""A compiled step's choice of trace, and the flags that it compiles with."""

import os
from unittest import mock

import numpy as np
from absl.testing import parameterized

from rlkit.networks.backend import tf
from rlkit.networks.internals.compiler_flags import FLAGS, compiler_flags
from rlkit.networks.training.train_steps import Compiled


class CompiledTest(parameterized.TestCase):
    def test_each_form_of_arguments_gets_what_tf_function_gives(self):
        def step(batch, factor):
            return {name: tf.reduce_sum(x) * len(name) * factor for name, x in batch.items()}

        compiled, one, two = Compiled(step, xla=False), np.ones(3, "f"), np.full(3, 2, "f")
        for arguments in (
            ({"b": one, "aa": two}, one),
            ({"aa": one, "b": two}, one),
            ({"ccc": one, "b": two}, one),
            ({"b": one[:2], "aa": tf.constant(two)}, two[:1]),
            ({"b": np.arange(3)}, np.arange(2)),
            ({"b": one}, 2.0),
            ({"b": one}, 3.0),
        ):
            results = compiled(*arguments), tf.function(step)(*arguments)
            np.testing.assert_equal(*tf.nest.map_structure(np.asarray, results))

    @parameterized.parameters(
        ({}, tf.__version__, FLAGS), ({"XLA_FLAGS": ""}, tf.__version__, ""), ({}, "2.99.0", None)
    )
    def test_flags_yield_to_the_users_and_leave_no_trace(self, users, version, expected):
        with mock.patch.dict(os.environ, users, clear=True):
            with compiler_flags(version):
                self.assertEqual(os.environ.get("XLA_FLAGS"), expected)
            self.assertEqual(os.environ, users)
