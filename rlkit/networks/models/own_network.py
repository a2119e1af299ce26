"""A user's whole Keras model, in the place of a `Network`."""

import math
from collections.abc import Mapping

import numpy as np

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.encoding.frozen_encoder import FrozenEncoder
from rlkit.networks.encoding.whole_model import WholeModel
from rlkit.networks.models.network import rows_of
from rlkit.networks.tensor_ops import tensor_ops
from rlkit.networks.variables import read
from rlkit.policies.model_network import ModelNetwork, constants
from rlkit.spaces.network_inputs import NetworkInputs

_FIRST_STD = 0.5


class OwnNetwork(keras.Model):
    """If the model gives fewer than `output_width`, the others are learned log standard deviations."""

    state_width = 0

    def __init__(
        self, name: str, model: WholeModel, inputs_read: NetworkInputs | None, output_width: int
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.encoder, self.inputs_read, self._output_width = model, inputs_read, output_width
        self.action_width = model.ports.more_width
        self.build()

    def build(self, input_shape: object = None) -> None:
        start = keras.initializers.Constant(math.log(_FIRST_STD))
        missing = self._output_width - self.encoder.width
        self.log_std = self.add_weight((missing,), start, name="log_std") if missing else None

    def initialize(self, rng: np.random.Generator) -> None:
        """The model keeps what its own initialisers drew."""

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        leading = tuple(inputs["vector"].shape[:-1])
        vector, pixels, more = (rows_of(inputs, name) for name in ("vector", "pixels", "actions"))
        if self.inputs_read is not None:
            vector, pixels = self.inputs_read.plain(tensor_ops(), vector, pixels)
        given = {"vector": vector, "pixels": pixels, "more": more if self.action_width else None}
        outputs = self.encoder({name: x for name, x in given.items() if x is not None})
        if self.log_std is not None:
            outputs = tf.concat(
                [outputs, tf.tile(self.log_std[None], (vector.shape[0], 1))], axis=1
            )
        return tf.reshape(outputs, (*leading, self._output_width))

    def snapshot(self) -> ModelNetwork:
        network = ModelNetwork.of(FrozenEncoder(self.encoder), inputs_read=self.inputs_read)
        if not self.encoder.ports.takes_log_std:
            return network
        return network.with_log_std(
            network.head if self.log_std is None else constants(read(self.log_std))
        )
