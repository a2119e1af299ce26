"""A snapshot of a user's whole Keras model, which stands where a `NumpyNetwork` does."""

import dataclasses
from typing import Any, Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.policies.numpy_network import Dense, Encoder, Members, NumpyNetwork
from rlkit.spaces import EnvSpec


def constants(values: Array) -> Dense:
    return Dense(np.zeros((0, len(values)), np.float32), values)


@dataclasses.dataclass(frozen=True, eq=False)
class ModelNetwork(NumpyNetwork):
    """Its `encoder` is the model, and it has no layers.

    For SAC, log standard deviations follow the outputs: the model's own, or else the `head`'s biases.
    """

    encoder: Any = None
    gives_log_std: bool = False

    @classmethod
    def of(cls, model: Encoder, **more: Any) -> Self:
        return cls((), constants(np.zeros(0, np.float32)), "relu", encoder=model, **more)

    @property
    def output_width(self) -> int:
        return int(self.encoder.ports.width)

    def __call__(
        self, vector: Any, pixels: Any, state: Any, ops: Ops = NUMPY, more: Any = None
    ) -> tuple[Any, Any]:
        if self.inputs_read is not None:
            vector, pixels = self.inputs_read.plain(ops, vector, pixels)
        outputs = ops.encode(self.encoder, vector, pixels, more)
        if not self.gives_log_std:
            return outputs[:, : self.output_width], state
        return np.hstack([outputs, np.tile(self.head.bias, (len(outputs), 1))]), state

    def unroll(
        self, vector: Array, pixels: Array, state: Array, ended: Array, more: Array | None = None
    ) -> tuple[Array, Array]:
        vector, pixels = (x.reshape(ended.size, -1) for x in (vector, pixels))
        more = None if more is None else more.reshape(ended.size, -1)
        outputs = self(vector, pixels, state, more=more)[0].reshape(*ended.shape, -1)
        return outputs, np.zeros((*ended.shape, 0), np.float32)

    def fitted_to(self, spec: EnvSpec) -> Self:
        inputs = spec.network_inputs(keeps_tables=True)
        model = self.encoder.fitted_to(inputs.layout if inputs else spec.observations, spec.actions)
        return dataclasses.replace(self, encoder=model, inputs_read=inputs)

    def with_log_std(self, log_std: Dense) -> Self:
        head = self.head if self.encoder.ports.has_log_std else log_std
        return dataclasses.replace(self, head=head, gives_log_std=True)

    def without_log_std(self, boxes: int) -> tuple[Self, Dense]:
        return self.of(self.encoder, inputs_read=self.inputs_read), self.head

    def weight_count(self, with_biases: bool) -> int:
        return int(self.encoder.weight_count)

    def shifted(self, offsets: Array, shift_biases: bool) -> NumpyNetwork:
        models = map(self.encoder.shifted, offsets)
        return Members.of(self, [dataclasses.replace(self, encoder=model) for model in models])


def is_whole_model(encoder: State | None) -> bool:
    """Takes the description of a network's encoder."""
    return encoder is not None and "ports" in encoder


def saved_network(description: State, encoder: Encoder | None) -> NumpyNetwork:
    kind = ModelNetwork if is_whole_model(description["encoder"]) else NumpyNetwork
    return kind.from_description(description, encoder)
