"""Helpers for train steps that hold a whole update, loops included, in one compiled call."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.core.errors import ConfigError
from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.internals.compiler_flags import compiler_flags
from rlkit.networks.internals.flat_call import call_flat
from rlkit.networks.internals.freeing import STEP_NAME, call_freeably
from rlkit.networks.training.gpu import in_full_precision

_MAX_LOGGED = 32  # The loop's sums are allocated before the step says what it logs.


class Compiled:
    """A `tf.function` that can drop its traces. XLA compiles again for each shape, so keep them fixed.

    With `is_xla_optional`, a step that XLA cannot compile at its first call runs without it.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        *,
        xla: bool = True,
        is_xla_optional: bool = False,
        signature: Sequence[object] | None = None,
        on_leaving_xla: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self._step, self._signature, self._on_leaving_xla = step, signature, on_leaving_xla
        self._xla, self._may_leave_xla = xla, xla and is_xla_optional
        self.drop_traces()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        form = None if keywords else _form_of(arguments)
        if form is None:
            return self._run(lambda: self.function(*arguments, **keywords))
        tensors = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        # A trace would skip the user's breakpoints.
        if tf.config.functions_run_eagerly() or not tf.executing_eagerly():
            return self._run(lambda: self.function(*tensors))

        def call() -> Any:
            if form not in self._traces:
                self._traces[form] = self.function.get_concrete_function(*tensors)
            return call_flat(self._traces[form], tensors)

        return self._run(call)

    def _run(self, call: Callable[[], Any]) -> Any:
        if not self._may_leave_xla or tf.config.functions_run_eagerly():
            return in_full_precision(call)
        try:
            with compiler_flags(tf.__version__):
                results = in_full_precision(call)
        except (MemoryError, tf.errors.ResourceExhaustedError):
            raise
        except Exception as error:  # From tracing or compiling, so no variable has changed.
            self._use_xla(False)
            try:
                results = in_full_precision(call)
            except BaseException:  # So XLA was not the cause.
                self._use_xla(True)
                raise
            self._on_leaving_xla(error)
        self._may_leave_xla = False
        return results

    def _use_xla(self, xla: bool) -> None:
        self._xla = xla
        self.drop_traces()

    def drop_traces(self) -> None:
        # TensorFlow counts traces by code object, and would warn of retracing at the fifth network.
        body: Any = functools.partial(call_freeably, self._step, self._xla)
        body.__name__ = STEP_NAME
        self.function = tf.function(body, self._signature, jit_compile=self._xla, autograph=False)
        self._traces: dict[Hashable, Any] = {}


def _form_of(nest: Any) -> Hashable | None:
    """All that a trace depends on. It is None unless `nest` holds only arrays and tensors."""
    if isinstance(nest, np.ndarray | tf.Tensor):
        return tuple(nest.shape), nest.dtype
    if type(nest) is not dict and not isinstance(nest, list | tuple):
        return None
    keys, parts = (tuple(nest), nest.values()) if type(nest) is dict else (type(nest), nest)
    forms = tuple(map(_form_of, parts))
    return None if None in forms else (keys, forms)


def mean_over_steps(
    step: Callable[[Tensor], Mapping[str, Tensor]], count: Tensor
) -> dict[str, Tensor]:
    """Calls `step(0)`, `step(1)`, ... in a graph loop, and averages the named scalars it returns.

    The loop ends early after a step that returns a true "stop" among them.
    """
    names: list[str] = []

    def body(index: Tensor, sums: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values = dict(step(index))
        stop, names[:] = values.pop("stop", tf.constant(False)), values
        if len(names) > _MAX_LOGGED:
            raise ConfigError(f"A train step may log {_MAX_LOGGED} numbers, not {len(names)}.")
        padded = tf.pad(tf.stack(list(values.values())), [[0, _MAX_LOGGED - len(names)]])
        return index + 1, sums + padded, stop

    done, sums, _ = tf.while_loop(
        lambda index, _, stop: (index < count) & ~stop,
        body,
        (tf.constant(0), tf.zeros(_MAX_LOGGED), tf.constant(False)),
        parallel_iterations=1,
    )
    means = sums[: len(names)] / tf.cast(done, tf.float32)
    return dict(zip(names, tf.unstack(means), strict=True))


def minimize(
    optimizer: keras.Optimizer, variables: Sequence[keras.Variable], loss_of: Callable[[], Tensor]
) -> Tensor:
    """Takes one gradient step, and returns the loss before it. Regularisers and constraints apply.

    Args:
        optimizer: A Keras optimiser that is built for `variables`.
        variables: The Keras variables to change.
        loss_of: A function without arguments that computes a scalar loss.

    Example:
        ```python
        loss = rlkit.minimize(optimizer, critic.trainable_variables, lambda: value_loss(batch))
        ```
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([variable.value for variable in variables])
        loss = loss_of()
        total = regularized(loss, variables)
    optimizer.apply(tape.gradient(total, variables), variables)
    return loss


def regularized(loss: Tensor, variables: Sequence[keras.Variable]) -> Tensor:
    """Adds the penalties of the variables' regularisers."""
    penalized = [v for v in variables if v.regularizer is not None]
    return sum((tf.cast(v.regularizer(v.value), tf.float32) for v in penalized), loss)


def minibatch(batch: Mapping[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
    """Gathers sequences. Index -1 is padding, and gets weight 0."""
    rows = {name: tf.gather(array, tf.maximum(indices, 0)) for name, array in batch.items()}
    rows["weights"] *= tf.cast(indices >= 0, tf.float32)[:, None]
    return rows


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Averages `values`, so that padding with weight 0 does not count.

    Args:
        values: A tensor.
        weights: A tensor of the same shape.

    Example:
        ```python
        loss = rlkit.weighted_mean(tf.square(errors), batch["weights"])
        ```
    """
    values.shape.assert_is_compatible_with(weights.shape)  # A broadcast here is always a bug.
    # A minibatch may hold nothing but padding.
    return tf.reduce_sum(values * weights) / tf.maximum(tf.reduce_sum(weights), 1e-30)
