"""A speed trick: trains a dense network's weights as one vector.

A small network's time goes on the number of operations. With one vector, the optimiser, the
target's moving average and a snapshot each take a few in all, in place of a few for each layer.
"""

import dataclasses
import math
from collections.abc import Mapping

from rlkit.networks.backend import Tensor, keras
from rlkit.networks.models.network import Network
from rlkit.networks.variables import Slice, flatten, read, unflatten
from rlkit.policies.numpy_network import Dense, NumpyNetwork


def packed(network: keras.Model, *, is_frozen: bool = False) -> keras.Model:
    """Only plain dense layers with biases are packed. Other weights may have constraints."""
    if not isinstance(network, Network):
        return network
    if (
        network.encoder
        or network.recurrent
        or network.inputs_read
        or not network.architecture.use_bias
    ):
        return network
    copy = PackedNetwork(network)
    copy.trainable = not is_frozen  # Frozen layers have a quicker product.
    return copy


class PackedNetwork(Network):
    """A copy of a network. Its `weights` are slices of its one trainable variable."""

    def __init__(self, network: Network) -> None:
        shape = network.architecture, network.observations, network.head.units
        super().__init__(
            network.name, *shape, action_width=network.action_width, dense_class=PackedDense
        )
        self._first_snapshot, start = network.snapshot(), 0
        whole = keras.Variable(flatten(network.weights), dtype="float32", name="dense_layers")
        for part in self.weights:
            part.whole, part.span = whole, slice(start, start := start + math.prod(part.shape))

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return [self.head.bias.whole]

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        return self.trainable_variables if self.trainable else []

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        values = unflatten(self.head.bias.whole.value, self.weights)  # One operation for all.
        with keras.StatelessScope(zip(self.weights, values, strict=True)):
            return super().call(inputs)

    def snapshot(self) -> NumpyNetwork:
        whole = read(self.head.bias.whole)
        *hidden, head = (
            Dense(whole[x.kernel.span].reshape(-1, x.units).copy(), whole[x.bias.span].copy())
            for x in self.dense_layers
        )
        return dataclasses.replace(self._first_snapshot, hidden=tuple(hidden), head=head)


class PackedDense(keras.layers.Dense):
    def add_weight(self, shape: tuple[int, ...], *, name: str, **_: object) -> Slice:
        return Slice(shape, name)
