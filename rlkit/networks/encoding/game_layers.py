"""The Keras forms of the encoders for games, whose snapshots need no TensorFlow."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.networks.backend import Tensor, keras
from rlkit.networks.models.dense_products import product
from rlkit.networks.tensor_ops import tensor_ops
from rlkit.networks.variables import read
from rlkit.policies.numpy_network import Dense, Encoder
from rlkit.policies.strategies.board import Board, BoardEncoder
from rlkit.policies.strategies.cards import CardEncoder
from rlkit.policies.strategies.counts import CountEncoder


class GameLayer(keras.Layer):
    """Stands in for an `ObservationEncoder`."""

    width: int

    def snapshot(self) -> Encoder:
        raise NotImplementedError


class FixedLayer(GameLayer):
    """For an encoder that learns nothing."""

    def __init__(self, encoder: CardEncoder | CountEncoder, tensor_width: int) -> None:
        super().__init__(name=encoder.describe()["source"], dtype="float32")
        self._encoder, self.built = encoder, True
        self.width = encoder(np.zeros((1, tensor_width), np.float32), None).shape[1]

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self._encoder.ops(inputs["vector"], None, tensor_ops())

    def snapshot(self) -> Encoder:
        return self._encoder


class BoardLayer(GameLayer):
    def __init__(self, board: Board, rng: np.random.Generator) -> None:
        super().__init__(name="board", dtype="float32")
        self._board, self.kernels, self.biases = list[Any](board), [], []
        for index, (inputs, filters) in enumerate(board.kernel_shapes()):
            self.kernels.append(self.add_weight((inputs, filters), "zeros", name=f"kernel_{index}"))
            self.biases.append(self.add_weight((filters,), "zeros", name=f"bias_{index}"))
            self.kernels[-1].assign(rng.normal(0, (2 / inputs) ** 0.5, (inputs, filters)))
        self.width, self.built = board.size + board.cells * filters, True

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        ops = tensor_ops(dense=lambda layer, x: product(x, layer.kernel) + layer.bias)
        return self._with(keras.ops.convert_to_tensor).ops(inputs["vector"], None, ops)

    def snapshot(self) -> Encoder:
        return self._with(read)

    def _with(self, value_of: Callable[[keras.Variable], Tensor]) -> BoardEncoder:
        layers = map(Dense, map(value_of, self.kernels), map(value_of, self.biases))
        return BoardEncoder(Board(*self._board), tuple(layers))


class GameLayers:
    """Stands in for an `EncoderFactory`."""

    is_used, made = False, ()  # No Keras model of the user's is, so XLA can compile the networks.

    def __init__(self, make: Callable[[], GameLayer]) -> None:
        self.make = make
