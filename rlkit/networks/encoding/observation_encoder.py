"""Runs a Keras model, the user's or a built-in one, over the structured observation."""

import contextlib
import inspect
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError, Error, brief
from rlkit.core.safe_text import plain
from rlkit.networks.backend import Tensor, keras, require_usable_tensorflow, tf
from rlkit.networks.encoding.image_encoders import ImageEncoder
from rlkit.networks.tensor_ops import tensor_ops
from rlkit.networks.training.train_steps import Compiled
from rlkit.spaces import Leaf, ObservationLayout
from rlkit.spaces.observations import pixel_scale_of

Builder: TypeAlias = Callable[..., keras.Layer]
_OPS = tensor_ops()


class ObservationEncoder(keras.Model):
    """Unpacks `vector` and `pixels` into the observation's nesting, and applies the model."""

    noun = "encoder"  # The argument that gave it.

    def __init__(
        self, builder: Builder, source: str, layout: ObservationLayout, seed: int = 0
    ) -> None:
        require_usable_tensorflow()
        super().__init__(name="encoder", dtype="float32")
        self.builder, self.source, self.layout, self.seed = builder, source, layout, seed
        self.build()
        # The weights are arguments, so that one trace serves every snapshot and every batch size.
        weights = [tf.TensorSpec(v.shape, v.dtype) for v in self.weights]
        self.compiled_apply = Compiled(
            self.apply_with, xla=False, signature=[weights, *self.signature()]
        )

    def build(self, input_shape: object = None) -> None:
        with seeded_keras(self.seed):
            self.model = self.new_model()
            with self.naming_faults():
                # An eager call builds whatever the model's own build() left out.
                self.width = self.call(self.probe()).shape[1]

    @contextlib.contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
            tree = self.layout.tree
            shapes = [(None, *self.layout.feature_shape(i)) for i in range(len(tree.leaves))]
            cause = plain(str(error).partition("Arguments received by")[0].replace("\t", " "))
            raise ConfigError(
                f"The {self.noun} cannot take the observation, which comes as float32 tensors of "
                f"shape {tree.nest(shapes)}: {' '.join(cause.split())}"
            ) from error

    def leaf_shape(self, index: int) -> tuple[int | None, ...]:
        return self.layout.feature_shape(index)

    def signature(self) -> list[Any]:
        """Of what `apply_with` takes after the weights."""
        dtypes = (tf.uint8 if leaf.is_image else tf.float32 for leaf in self.layout.tree.leaves)
        return [[tf.TensorSpec((None, *self.leaf_shape(i)), x) for i, x in enumerate(dtypes)]]

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        leaves = self.layout.leaves_in(_OPS, inputs["vector"], inputs.get("pixels"))
        return self.on_leaves(leaves, *([inputs["more"]] if "more" in inputs else []))

    def on_leaves(self, leaves: Sequence[Tensor], *more: Tensor) -> Tensor:
        """Takes them as `leaves_in` gives them. They may be Keras's symbolic tensors."""
        return self.features(self.scaled(leaves), *more)

    def scaled(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        return [
            keras.ops.cast(x, "float32") * pixel_scale_of(leaf) if leaf.is_image else x
            for leaf, x in zip(self.layout.tree.leaves, leaves, strict=True)
        ]

    def features(self, leaves: list[Tensor]) -> Tensor:
        observation = _as_wanted(self.layout.tree.nest(leaves), getattr(self.model, "input", None))
        if isinstance(self.model, ImageEncoder) and isinstance(leaves[0], keras.KerasTensor):
            return self.model.of_stock_layers(observation)
        features = self.model(observation, training=False)
        if not is_tensor(features):
            raise TypeError(f"it must return one tensor, not a {type(features).__name__}")
        return flat_floats(features)

    def probe(self) -> dict[str, Array]:
        return probe_of(self.layout)

    def apply_with(self, weights: list[Tensor], leaves: list[Tensor], *more: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(self.weights, weights, strict=True))):
            return self.on_leaves(leaves, *more)

    def copy(self) -> "ObservationEncoder":
        """One like it, with new weights."""
        return ObservationEncoder(self.builder, self.source, self.layout)

    def model_inputs(self) -> list[Any]:
        """The arguments of a function that takes them."""
        tree = self.layout.tree
        # Keras warns unless an input in a dict is named after its key.
        inputs = [
            keras.Input(self.leaf_shape(i), dtype="float32", name=input_name(leaf) or None)
            for i, leaf in enumerate(tree.leaves)
        ]
        return [tree.nest(inputs)]

    def new_model(self) -> keras.Layer:
        if not callable(self.builder):
            raise ConfigError(f"The {self.noun} {self.source!r} must be a function.")
        arguments = self.model_inputs()[: needed_arguments(self.builder)]
        model = self.builder(*arguments)
        if isinstance(model, keras.KerasTensor) and arguments:
            raise ConfigError(f"The {self.noun} function must return keras.Model(inputs, outputs).")
        if not isinstance(model, keras.Layer):
            raise ConfigError(
                f"The {self.noun} function must return a Keras model, not {brief(model)}."
            )
        return model


def input_name(leaf: Leaf) -> str:
    return "_".join(map(str, leaf.path)).replace("/", "_")


def is_tensor(value: object) -> bool:
    return isinstance(value, keras.KerasTensor) or bool(tf.is_tensor(value))


def flat_floats(values: Tensor) -> Tensor:
    """As [batch, width], in float32."""
    flat = keras.ops.reshape(values, (-1, math.prod(values.shape[1:])))
    return keras.ops.cast(flat, "float32")


def probe_of(layout: ObservationLayout) -> dict[str, Array]:
    """A fixed input. Its output is saved, to recognise the model when it is rebuilt."""
    vector = np.sin(np.arange(2 * layout.vector_width)).astype(np.float32).reshape(2, -1)
    pixels = (np.arange(2 * layout.pixel_width) * 37 % 251).astype("u1").reshape(2, -1)
    for leaf, columns in layout.placed_leaves():
        if leaf.is_image and (leaf.treatment.is_raw or leaf.dtype != np.uint8):
            pixels[:, columns] %= 2  # Any table has these rows.
        elif leaf.treatment.part not in ("rows", "edges"):
            vector[:, columns] = leaf.treatment.part != "edge_links"
    return {"vector": vector, "pixels": pixels}


def needed_arguments(function: Callable[..., Any]) -> int:
    """The fewest that it can be called with, if those are at most two."""
    signature = inspect.signature(function)
    for count in range(2):
        with contextlib.suppress(TypeError):
            signature.bind(*[None] * count)
            return count
    return 2


def _as_wanted(observation: Any, wanted: Any) -> Any:
    """Leaves out the keys that a functional model does not list among its inputs."""
    if isinstance(observation, dict) and isinstance(wanted, Mapping):
        return {key: _as_wanted(observation[key], part) for key, part in wanted.items()}
    return observation


@contextlib.contextmanager
def seeded_keras(seed: int) -> Iterator[None]:
    """Unseeded Keras initializers draw their seeds from Python's global generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
