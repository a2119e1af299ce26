"""Finds, reads and writes Keras variables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlkit.core.aliases import Array
from rlkit.networks.backend import Tensor, keras, tf


class Slice(keras.Variable):
    """A variable whose numbers lie in a span of the vector `whole`."""

    whole: keras.Variable
    span: slice

    def __init__(self, shape: Sequence[int], name: str) -> None:
        super().__init__("zeros", tuple(shape), "float32", name=name)

    @property
    def value(self) -> Tensor:
        if not isinstance(own := super().value, tf.Variable):  # A `StatelessScope` gives it.
            return own
        return tf.reshape(self.whole.value[self.span], self.shape)

    def assign(self, value: Tensor | Array) -> Tensor:
        super().assign(value)  # That checks and converts it.
        self.whole.value[self.span].assign(tf.reshape(super().value, (-1,)))
        return self.value

    def within(self, whole: keras.Variable) -> "Slice":
        """The same span of another vector."""
        other = Slice(self.shape, self.name)
        other.whole, other.span = whole, self.span
        return other


def leaves(parts: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and value of everything in nested lists, tuples and dicts."""
    for key, part in parts.items():
        if isinstance(part, list | tuple | dict):
            yield from leaves(
                part if isinstance(part, dict) else dict(enumerate(part)), f"{prefix}{key}/"
            )
        else:
            yield f"{prefix}{key}", part


def layers_within(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layer and all that it holds, at any depth. Keras lists only a model's own."""
    found = [layer]
    for parent in found:
        children = {id(x): x for _, x in leaves(vars(parent)) if isinstance(x, keras.Layer)}
        found += [child for child in children.values() if child not in found]
    return found


def read(variable: keras.Variable) -> Array:
    """A copy of the value. `variable.numpy()` takes four times as long."""
    value = variable.value
    return tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype).numpy()


def write(variable: keras.Variable | tf.Variable, number: float) -> None:
    """Sets a scalar, without the checks of Keras's `assign`."""
    value = variable.value if isinstance(variable, keras.Variable) else variable
    tf.raw_ops.AssignVariableOp(resource=value.handle, value=tf.constant(number, value.dtype))


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return tf.concat([tf.reshape(tf.convert_to_tensor(t), (-1,)) for t in tensors], axis=0)


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = tf.split(vector, [math.prod(variable.shape) for variable in like])
    return [tf.reshape(part, variable.shape) for part, variable in zip(parts, like, strict=True)]


def assign_flat(variables: Sequence[keras.Variable], vector: Tensor) -> None:
    for variable, value in zip(variables, unflatten(vector, variables), strict=True):
        variable.assign(value)
