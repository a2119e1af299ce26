"""An encoder or a whole model with its own copy of the weights, as a policy holds it."""

import functools
import json
import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import cloudpickle
import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.core.errors import SpaceError, StorageError
from rlkit.networks.backend import Tensor, keras, require_usable_tensorflow, tf
from rlkit.networks.encoding.image_encoders import IMAGE_SOURCES, ImageEncoder
from rlkit.networks.encoding.model_ports import Ports
from rlkit.networks.encoding.observation_encoder import Builder, ObservationEncoder, probe_of
from rlkit.networks.encoding.whole_model import WholeModel
from rlkit.networks.internals import keras_json
from rlkit.networks.variables import unflatten
from rlkit.spaces import ActionLayout, ObservationLayout
from rlkit.spaces.tree import SpaceTree

# A model is shared by all that were unpickled from it, as building one takes longer than most jobs.
_unpickled = weakref.WeakValueDictionary[tuple[str, bytes | None], ObservationEncoder]()


class FrozenEncoder:
    """Takes and returns NumPy arrays.

    An unpickled one builds its Keras model when first used. An error during unpickling would end a
    `multiprocessing.Pool`'s worker, and leave the pool waiting.
    """

    # If it was unpickled: the observation, and the user's function where the description needs it.
    _pickled: tuple[SpaceTree, bytes | None] | None = None

    def __init__(self, encoder: ObservationEncoder, weights: list[Tensor] | None = None) -> None:
        """By default, it copies the encoder's current weights."""
        self.encoder, self.layout = encoder, encoder.layout
        self.ports = encoder.ports if isinstance(encoder, WholeModel) else None
        self._weights = weights or [tf.identity(variable.value) for variable in encoder.weights]

    def __call__(self, vector: Array, pixels: Array, more: Array | None = None) -> Array:
        require_usable_tensorflow()
        leaves = self.layout.leaves_in(NUMPY, vector.astype(np.float32, copy=False), pixels)
        return self.encoder.compiled_apply(self._weights, [*leaves], *self._wanted(more)).numpy()

    def ops(self, vector: Tensor, pixels: Tensor, ops: Ops, more: Tensor = None) -> Tensor:
        # Either input is None where the observation has no such leaf, and is then never read.
        return self.through("on_leaves", self.layout.leaves_in(ops, vector, pixels), more)

    def through(self, method: str, leaves: Sequence[Tensor], more: Tensor = None) -> Any:
        """Calls a method of the encoder with these weights, on the tensors of an export."""
        with tf.init_scope():  # Export calls this while it traces.
            encoder, arrays = self.encoder, self._description["weights"]
        if isinstance(leaves[0], keras.KerasTensor):
            (encoder := encoder.copy()).set_weights(arrays)
            return getattr(encoder, method)(leaves, *self._wanted(more))
        with keras.StatelessScope([*zip(encoder.weights, map(tf.constant, arrays), strict=True)]):
            return getattr(encoder, method)(leaves, *self._wanted(more))

    def _wanted(self, more: Any) -> list[Any]:
        return [more] if self.ports and self.ports.more_width else []

    def probe(self) -> Array:
        more = self.ports.probe() if self.ports else {}
        return self(**probe_of(self.layout), **more)

    @property
    def weight_count(self) -> int:
        return sum(math.prod(variable.shape) for variable in self.encoder.trainable_variables)

    def shifted(self, offsets: Array) -> "FrozenEncoder":
        """Moves the trainable weights by a flat vector."""
        trainable = self.encoder.trainable_variables
        moves = dict(zip(map(id, trainable), unflatten(offsets, trainable), strict=True))
        pairs = zip(self.encoder.weights, self._weights, strict=True)
        moved = [x + tf.cast(moves[id(v)], x.dtype) if id(v) in moves else x for v, x in pairs]
        return FrozenEncoder(self.encoder, moved)

    def with_weights(self, description: State) -> "FrozenEncoder":
        return with_saved_weights(self.encoder, description)

    def fitted_to(self, layout: ObservationLayout, actions: ActionLayout) -> "FrozenEncoder":
        """A whole model, on tables of other sizes."""
        if layout.tree.sizes == self.layout.tree.sizes or self.ports is None:
            return self
        fitted = FrozenEncoder(self.encoder, self._weights)
        fitted.layout, fitted.ports = layout, self.ports.with_outputs(actions.tree)
        try:
            is_right = fitted.probe().shape[1] == fitted.ports.width + fitted.ports.log_std_width
        except (TypeError, ValueError, tf.errors.InvalidArgumentError):
            is_right = False
        if not is_right:
            raise SpaceError(
                "This policy's actor takes only the number of rows that it was trained with. For "
                "any number, build it on inputs whose first axis is None, with no Flatten or Reshape."
            )
        return fitted

    def describe(self) -> State:
        return dict(self._description)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes.

    def __getstate__(self) -> dict[str, object]:
        if self._pickled is None:
            is_described = safe_builder(self._description, self.layout) is not None
            function = None if is_described else cloudpickle.dumps(self.encoder.builder)
            self._pickled = self.layout.tree, function
        return {"_description": self._description, "_pickled": self._pickled, "ports": self.ports}

    @functools.cached_property
    def _description(self) -> State:
        return architecture_of(self.encoder) | {
            **({"ports": self.ports.describe()} if self.ports else {}),
            "weights": [np.asarray(weight) for weight in self._weights],
            "probe_features": self.probe(),
        }

    @functools.cached_property
    def _weights(self) -> list[Tensor]:
        return [tf.constant(weight) for weight in self._description["weights"]]

    @functools.cached_property
    def layout(self) -> ObservationLayout:
        assert self._pickled is not None
        return ObservationLayout(self._pickled[0])

    @functools.cached_property
    def encoder(self) -> ObservationEncoder:
        assert self._pickled is not None
        description, (tree, function) = self._description, self._pickled
        structure = {k: v for k, v in description.items() if k not in ("weights", "probe_features")}
        key = json.dumps([structure, tree.describe()], default=np.ndarray.tolist), function
        if (encoder := _unpickled.get(key)) is None:
            builder = safe_builder(description, self.layout) or cloudpickle.loads(function)
            encoder = _unpickled[key] = rebuilt(description, self.layout, builder)
        return with_saved_weights(encoder, description).encoder


def architecture_of(encoder: ObservationEncoder) -> State:
    """What `safe_builder` needs."""
    is_built_in = encoder.source in IMAGE_SOURCES
    return {"source": encoder.source} | (
        {} if is_built_in else keras_json.describe_model(encoder.model)
    )


def rebuilt(description: State, layout: ObservationLayout, builder: Builder) -> ObservationEncoder:
    """With new weights."""
    if "ports" not in description:
        return ObservationEncoder(builder, description["source"], layout)
    ports = Ports.from_description(description["ports"])
    return WholeModel(builder, description["source"], layout, 0, ports)


def safe_builder(description: State, layout: ObservationLayout) -> Builder | None:
    """Returns a function that builds the described model, if that runs none of its author's code."""
    if (source := description["source"]) in IMAGE_SOURCES:
        return lambda: ImageEncoder(layout, source)
    if keras_json.is_stock(description):
        return lambda: keras_json.rebuild_model(description)
    return None


def with_saved_weights(encoder: ObservationEncoder, description: State) -> FrozenEncoder:
    saved = description["weights"]
    shapes = [tuple(variable.shape) for variable in encoder.weights]
    if shapes != [weight.shape for weight in saved]:
        raise StorageError(
            f"The {encoder.noun} has weights of shapes {shapes}, but the saved ones have "
            f"{[weight.shape for weight in saved]}. Pass the function that it was trained with."
        )
    frozen = FrozenEncoder(encoder, [tf.constant(weight) for weight in saved])
    features, expected = frozen.probe(), description["probe_features"]
    tolerance = 1e-2 * np.abs(expected).max()  # Wide enough for another device's arithmetic.
    if features.shape != expected.shape or np.abs(features - expected).max() > tolerance:
        raise StorageError(
            f"With the saved weights, the {encoder.noun} does not compute what it did when it was saved. "
            "Pass the function that it was trained with."
        )
    return frozen
