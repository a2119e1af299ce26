import gc
import threading
import types
from pathlib import Path

import pytest
from absl.testing import absltest

from rlkit.networks.backend import keras, tf
from rlkit.networks.internals import freeing
from rlkit.networks.training.train_steps import Compiled
from tests.networks.test_host_process import in_new_process
from tests.support.agents import iterate, tiny


@tf.custom_gradient
def doubled(x):
    return 2 * x, lambda gradient: gradient * x


def gradient_in_a_loop(x):
    def body(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = doubled(x)
        return [tape.gradient(y, x) + 1]

    return tf.while_loop(lambda x: x < 3, body, [x])[0]


def used_step(xla=True):
    owner = types.SimpleNamespace(step=Compiled(gradient_in_a_loop, xla=xla))
    assert owner.step(tf.constant(0.0)) == 3
    return owner


def use_and_free():
    used_step()
    freeing.free_dropped_traces()


def code_maps():
    """Counts the pieces of machine code that no file backs, which are XLA's."""
    rows = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    return sum("x" in row[1] and (len(row) == 5 or "memfd" in row[5]) for row in rows)


def live_graphs():
    gc.collect()
    return sum(issubclass(type(found), tf.Graph) for found in gc.get_objects())


def closed_agents_leave_nothing():
    counts = []
    for algo, width in [("TD3", 6), ("PPO", 4), ("TD3", 7)]:  # TD3 loads kernels once.
        with tiny(algo, hidden_sizes=(width,)) as agent:
            iterate(agent)
            in_use = code_maps()
        assert code_maps() < in_use
        counts.append((code_maps(), live_graphs()))
    assert len(set(counts)) == 1, counts
    agent.policy.act([1.0, 0.0, 0.0])


def live_functions_are_spared_for_a_while():
    function, live = tf.function(tf.sin, jit_compile=True), used_step()
    expected, alone = function(1.0), code_maps()
    for _ in range(freeing._MAX_DEAD_STEPS - 1):
        use_and_free()
        assert code_maps() > alone
    use_and_free()
    assert code_maps() < alone
    assert (function(1.0), live.step(tf.constant(0.0))) == (expected, 3)


def programs_stay_while_another_thread_may_run_them():
    function, done = tf.function(tf.sin, jit_compile=True), threading.Event()
    function(1.0)
    alone, thread = code_maps(), threading.Thread(target=done.wait, daemon=True)
    thread.start()
    for _ in range(freeing._MAX_DEAD_STEPS):
        use_and_free()
    assert code_maps() > alone
    done.set()
    thread.join()
    freeing.free_dropped_traces()
    assert code_maps() < alone


def seeded_sequence_goes_on():
    first = tf.random.uniform((), seed=1)
    use_and_free()
    assert tf.random.uniform((), seed=1) != first


class FreeingTest(absltest.TestCase):
    @pytest.mark.slow
    def test_closed_agents_leave_no_programs_or_graphs(self):
        in_new_process(closed_agents_leave_nothing)

    @pytest.mark.slow
    @pytest.mark.long
    def test_other_functions_are_not_disturbed(self):
        in_new_process(
            seeded_sequence_goes_on,
            live_functions_are_spared_for_a_while,
            programs_stay_while_another_thread_may_run_them,
        )

    def test_custom_gradients_do_not_keep_a_graph(self):
        used_step()
        before = live_graphs()
        used_step(), used_step(xla=False)
        self.assertEqual(live_graphs(), before)

    def test_custom_gradients_last_as_long_as_their_graph(self):
        step, x = Compiled(doubled, xla=False), tf.constant(5.0)
        step(x)
        gc.collect()
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = step(x)
        self.assertEqual(tape.gradient(y, x), 5)

    def test_function_that_xla_keeps_holds_none_of_the_work(self):
        graph = used_step().step.function.get_concrete_function(tf.constant(0.0)).graph
        kinds = {op.type for op in graph.get_operations()}
        self.assertEmpty([kind for kind in kinds if "While" in kind or "PartitionedCall" in kind])

    def test_step_may_make_variables_and_return_nothing(self):
        weight, optimizer = keras.Variable(1.0), keras.optimizers.SGD(0.25, momentum=0.5)
        step = Compiled(lambda *, size: optimizer.apply([size], [weight]))
        for _ in range(2):
            self.assertIsNone(step(size=tf.constant(1.0)))
        self.assertEqual(weight.numpy(), 0.375)
