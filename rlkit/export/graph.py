"""What every exported graph has: named inputs and outputs, and a check against the policy."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.array_ops import Ops
from rlkit.networks.backend import Tensor, tf
from rlkit.networks.tensor_ops import tensor_ops


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output. Its `shape` follows the batch dimension, and has None for a table's rows."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    meaning: str


class Graph(abc.ABC):
    """A policy as a function from named batches to named batches."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    real: Any = np.float32  # Its widest float.
    narrowed: Sequence[str] = ()  # The leaves whose own floats are wider.

    @abc.abstractmethod
    def __call__(self, tensors: Mapping[str, Tensor], ops: Ops) -> dict[str, Tensor]: ...

    def in_tensorflow(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self(tensors, tensor_ops(real=self.real))

    def nested(self, tensors: Mapping[str, Any], *, are_inputs: bool) -> Any:
        """Arranges its inputs or its outputs as a Keras model has them."""
        return dict(tensors)

    @abc.abstractmethod
    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, Array]:
        """Inputs like those that the policy has met, in its own dtypes, which may be wider."""

    @abc.abstractmethod
    def error(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> float:
        """The largest difference from the policy, as a fraction of that component's range."""

    def coarse_inputs(self) -> list[str]:
        """The inputs that lie so far from 0 that the file's float32 loses their variation."""
        return []

    def signature(self) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec((None, *x.shape), x.dtype, name) for name, x in self.inputs.items()
        }


def random_flags(rng: np.random.Generator, rows: int, options: int) -> Array:
    """Masks for one choice, each of which allows an option."""
    numbers = rng.random((rows, options))
    return numbers >= np.minimum(numbers.max(axis=1, keepdims=True), 0.5)
