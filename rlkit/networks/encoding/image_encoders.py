"""The built-in encoders for observations that hold images: photos, board planes or grids of codes."""

import math
from typing import Any

import numpy as np

from rlkit.core.errors import ConfigError
from rlkit.networks.backend import Tensor, keras, tf
from rlkit.spaces import Leaf, ObservationLayout
from rlkit.spaces.images import FEW_CODES
from rlkit.spaces.observations import pixel_scale_of

# What stored policies call the default network, and that of Mnih et al. 2015.
IMAGE_SOURCES = CNN_SOURCE, NATURE_SOURCE = "pictures", "nature"

_FEATURES = {CNN_SOURCE: 128, NATURE_SOURCE: 512}  # For each image.
_LIKELY_CODES = 16  # Where bytes may be codes or colours, so many values are told apart.
_EMBEDDING_WIDTH = 16


class ImageEncoder(keras.Model):
    """Passes each image through convolutions of its own, and appends the other leaves."""

    def __init__(self, layout: ObservationLayout, source: str) -> None:
        super().__init__(name=source, dtype="float32")
        self._layout = layout
        self.towers = [_Tower(leaf, source) for leaf in layout.tree.leaves if leaf.is_spatial]
        self.build()

    def build(self, input_shape: object = None) -> None:
        for tower in self.towers:
            tower.build()

    def call(self, observation: Any) -> Tensor:
        return self._joined(observation, self.towers)

    def of_stock_layers(self, observation: Any) -> Any:
        """The same on symbolic tensors, with none of rlkit's classes in the graph."""
        return self._joined(observation, [tower.call for tower in self.towers])

    def _joined(self, observation: Any, towers: list[Any]) -> Tensor:
        tree, each = self._layout.tree, iter(towers)
        parts = [
            next(each)(value)
            if leaf.is_spatial
            else keras.ops.reshape(value, (-1, math.prod(value.shape[1:])))
            for leaf, value in zip(tree.leaves, tree.split(observation), strict=True)
            if leaf.size
        ]
        return keras.ops.concatenate(parts, axis=1)


class _Tower(keras.layers.Layer):
    def __init__(self, leaf: Leaf, source: str) -> None:
        super().__init__(dtype="float32")
        content, first, shape = leaf.treatment.content, leaf.treatment.height_axis, leaf.shape
        if leaf.is_categorical:  # It comes one-hot and flat.
            shape = (*shape, int(leaf.choice_counts()[0]))
        # All axes but height and width become channels: colours, and stacked frames on either side.
        others = [axis for axis in range(len(shape)) if axis not in (first, first + 1)]
        sides, channels = shape[first : first + 2], math.prod(shape[axis] for axis in others)
        self._given_shape = shape
        self._order = [0, *(axis + 1 for axis in (first, first + 1, *others))]
        self._shape = (*sides, channels)
        self._scale = 1.0
        if content != "codes" and leaf.kind == "Box" and not leaf.is_image and leaf.bounded().all():
            self._scale /= max(-float(leaf.low.min()), float(leaf.high.max())) or 1.0

        common = {"activation": "relu", "kernel_initializer": "he_uniform", "dtype": "float32"}
        last = {"data_format": "channels_last"}  # A user's keras.json may set the other order.
        if source == NATURE_SOURCE:
            plan = _nature(sides)
        else:
            plan = _downsampling(max(sides)) if content == "pixels" else _on_board(sides, channels)
        self.stack = [_Codes(leaf)] if content == "codes" else []
        self.stack += [keras.layers.Conv2D(*arguments, **last, **common) for arguments in plan]
        self.stack += [
            keras.layers.Flatten(dtype="float32", **last),
            keras.layers.Dense(_FEATURES[source], **common),
        ]

    def build(self, input_shape: object = None) -> None:
        shape = (None, *self._shape)
        for layer in self.stack:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def call(self, image: Tensor) -> Tensor:
        x = keras.ops.reshape(
            image if self._scale == 1 else image * self._scale, (-1, *self._given_shape)
        )
        x = keras.ops.reshape(keras.ops.transpose(x, self._order), (-1, *self._shape))
        for layer in self.stack:
            x = layer.call(x) if isinstance(layer, _Codes) else layer(x)
        return x


class _Codes(keras.layers.Layer):
    """Replaces each code by its row of a table: one-hot and its size, or else a learned row."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(dtype="float32")
        self._low, self._unit = float(leaf.low.min()), pixel_scale_of(leaf)
        self._count = round(float(leaf.high.max()) - self._low) + 1
        self._is_learned = leaf.treatment.is_raw and self._count > FEW_CODES

    def build(self, input_shape: object = None) -> None:
        count = self._count
        if self._is_learned:
            start = keras.initializers.RandomNormal(stddev=_EMBEDDING_WIDTH**-0.5)
            self.table = self.add_weight((count, _EMBEDDING_WIDTH), start, name="embedding")
        else:
            one_hot = np.eye(count, count if count <= FEW_CODES else _LIKELY_CODES)
            self.table = np.column_stack([one_hot, np.linspace(0, 1, count)]).astype(np.float32)

    def compute_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        return (*input_shape[:-1], input_shape[-1] * self.table.shape[1])

    def call(self, values: Tensor) -> Tensor:
        codes = keras.ops.clip(values / self._unit - self._low + 0.5, 0, self._count - 1)
        indices = keras.ops.cast(keras.ops.reshape(codes, (-1,)), "int32")
        if isinstance(values, keras.KerasTensor):
            rows = keras.ops.take(keras.ops.convert_to_numpy(self.table), indices, axis=0)
        else:
            rows = tf.gather(tf.convert_to_tensor(self.table), indices)
        return keras.ops.reshape(rows, (-1, *self.compute_output_shape(values.shape)[1:]))


def _nature(sides: tuple[int, ...]) -> list[tuple[int, int, int, str]]:
    if min(sides) < 36:
        raise ConfigError(
            f'encoder="nature" needs images of 36 x 36 or more, not {sides}. Use "cnn".'
        )
    return [(32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")]


def _downsampling(side: int) -> list[tuple[int, int, int, str]]:
    """Returns filters, kernel, stride and padding of layers that leave at most 8 cells a side."""
    layers = [(16, 8, 4) if side >= 48 else (16, 4, 2) if side > 12 else (16, 3, 1)]
    side = math.ceil(side / layers[0][2])
    while side > 8 or len(layers) < 2:
        layers.append((32, 3, 2))
        side = math.ceil(side / 2)
    return [(*layer, "same") for layer in layers]


def _on_board(sides: tuple[int, ...], channels: int) -> list[tuple[int, int, int, str]]:
    """The first layer skips no cell, as each counts. Further ones leave at most 12 a side."""
    filters = 16 if channels <= 16 else 32
    layers, side = [(filters, 3, 1, "valid" if min(sides) >= 7 else "same")], max(sides)
    while side > 12:
        layers.append((32, 3, 2, "same"))
        side = math.ceil(side / 2)
    return layers
