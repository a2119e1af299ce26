"""A Q function with batch normalisation, unit-length weights, and a distribution over values.

It is XQC's critic (Palenicek et al. 2025, https://arxiv.org/abs/2509.25174), made for a CPU.
"""

import math
from collections.abc import Mapping

import numpy as np

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.models import value_bins
from rlkit.networks.models.batch_norm import NormalizedDense, UnitDense
from rlkit.networks.models.dense_products import transposed
from rlkit.networks.models.initializers import parse_initializer
from rlkit.networks.models.network import Architecture, features_of, plain_inputs
from rlkit.spaces import EnvSpec


class ConditionedNetwork(keras.Model):
    """Maps a dict of `vector`, `pixels` and `actions`, or of `features`, to logits [bins, batch]."""

    def __init__(
        self, name: str, architecture: Architecture, spec: EnvSpec, encoder: keras.Layer | None
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.architecture, self.encoder, self.inputs_read = architecture, encoder, None
        width, self.pixel_scale = plain_inputs(spec.observations, None, encoder)
        self._input_width = width + spec.actions.output_width
        # Among many inputs, the weights of a few actions would be too small to tell them apart.
        self._action_gain = max(math.sqrt(width / spec.actions.width) / 2, 1.0)
        sizes = enumerate(architecture.hidden_sizes)
        self.hidden = [NormalizedDense(size, f"hidden_{i}") for i, size in sizes]
        self.head = UnitDense(value_bins.COUNT, "head")
        self.build()

    def build(self, input_shape: object = None) -> None:
        width = self._input_width
        for layer in (*self.hidden, self.head):
            layer.build((width, None))
            width = layer.units

    def initialize(self, rng: np.random.Generator) -> None:
        draw = parse_initializer(self.architecture.weight_init)
        for layer in (*self.hidden, self.head):
            kernel = draw(rng, tuple(layer.kernel.shape), layer.kernel.shape[1])
            layer.kernel.assign(kernel / (np.linalg.norm(kernel, axis=1, keepdims=True) + 1e-12))

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        parts = [features_of(self, inputs), self._action_gain * inputs["actions"]]
        columns = transposed(tf.concat(parts, axis=1))
        activate = keras.activations.get(self.architecture.activation)
        for layer in self.hidden:
            columns = activate(layer(columns, training=training))
        return self.head(columns)
