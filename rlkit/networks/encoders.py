"""Runs a Keras model, the user's or the built-in one, over the structured observation."""

import contextlib
import functools
import inspect
import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from rlkit.core import references, seeding
from rlkit.core.errors import ConfigError, brief
from rlkit.core.storage import Array, State
from rlkit.networks.backend import keras, require_usable_tensorflow, tf
from rlkit.networks.ids import require_unscaled_ids
from rlkit.networks.images import ImageEncoder
from rlkit.networks.keras_json import describe_model
from rlkit.networks.shared_images import as_tensor
from rlkit.networks.steps import Compiled
from rlkit.networks.xla_choice import suits_xla
from rlkit.spaces import ObservationLayout
from rlkit.spaces.observations import pixel_scale_of

Builder: TypeAlias = Callable[..., Any]

BUILT_IN_NAMES = ("auto", "flat", "cnn")
CNN_SOURCE = "pictures"  # What stored policies call the built-in convolutional network.
_UNNAMED = "custom"  # What a config calls a function that cannot be imported.


def check_encoder_name(text: str) -> None:
    if text not in (*BUILT_IN_NAMES, _UNNAMED) and ":" not in text:
        raise ValueError('an encoder is "auto", "flat", "cnn" or "package.module:function"')


def encoder_name(encoder: Builder | str | None) -> dict[str, str]:
    """Returns the config override that records the constructor's `encoder` argument."""
    if encoder is None:
        return {}
    if isinstance(encoder, keras.Layer) or not (isinstance(encoder, str) or callable(encoder)):
        raise ConfigError(
            f"encoder must be a function that builds a new Keras model, not {brief(encoder)}. "
            "The actor and the critic each need a model of their own."
        )
    name = encoder if isinstance(encoder, str) else references.reference_to(encoder)
    return {"encoder": name or _UNNAMED}


class EncoderFactory:
    """Makes an encoder for each of an agent's networks, or None where there is to be none."""

    def __init__(
        self,
        name: str,
        given: Builder | str | None,
        layout: ObservationLayout,
        seed: int,
        normalized: Array | None = None,
    ) -> None:
        """`normalized` flags the columns of `vector` that running statistics will rescale."""
        self._name, self._layout, self._seed, self._normalized = name, layout, seed, normalized
        self._made: list[ObservationEncoder] = []
        self._builder: Builder | None = None
        if callable(given):
            self._builder = given
        elif name == _UNNAMED:
            raise ConfigError("This encoder has no importable name. Pass it again, as encoder=.")
        elif name not in BUILT_IN_NAMES:
            self._builder = references.resolve(name)
        elif name != "flat" and any(leaf.is_spatial for leaf in layout.tree.leaves):
            self._name, self._builder = CNN_SOURCE, lambda: ImageEncoder(layout)
        elif name == "cnn":
            raise ConfigError(
                'encoder="cnn" needs an image in the observation, and none was recognised. If a '
                'part with 2 to 4 axes is one, say so: images="channels_last" or "channels_first".'
            )

    @property
    def is_used(self) -> bool:
        return self._builder is not None

    @property
    def reads_boards(self) -> bool:
        """Whether it is the built-in encoder, on planes or codes."""
        contents = {leaf.treatment.content for leaf in self._layout.tree.leaves}
        return self._name == CNN_SOURCE and bool(contents & {"planes", "codes"})

    @property
    def suits_xla(self) -> bool:
        return bool(self._made) and suits_xla(self._made[0]._apply.function.get_concrete_function())

    def make(self) -> "ObservationEncoder | None":
        if self._builder is None:
            return None
        seed = seeding.derived_seed(self._seed, "encoder", len(self._made))
        encoder = ObservationEncoder(self._builder, self._name, self._layout, seed)
        earlier = {id(v) for other in self._made for v in other.trainable_variables}
        if any(id(variable) in earlier for variable in encoder.trainable_variables):
            raise ConfigError(
                "The encoder function returned trainable layers that it had returned before. "
                "Create them inside the function: each network needs its own."
            )
        if not self._made:
            encoder.require_gradients()
            encoder.refuse_other_losses()
            if self._normalized is not None and self._name != CNN_SOURCE:
                require_unscaled_ids(encoder.features, self._layout, self._normalized)
        self._made.append(encoder)
        return encoder


class ObservationEncoder(keras.Model):
    """Unpacks `vector` and `pixels` into the observation's nesting, and applies the model."""

    def __init__(self, builder: Builder, source: str, layout: ObservationLayout, seed: int) -> None:
        require_usable_tensorflow()
        super().__init__(name="encoder", dtype="float32")
        self._builder, self._source, self._layout, self._seed = builder, source, layout, seed
        self.build()
        # The weights are arguments, so that one trace serves every snapshot and every batch size.
        self._apply = Compiled(
            self._apply_with,
            xla=False,
            signature=[
                [tf.TensorSpec(v.shape, v.dtype) for v in self.weights],
                tf.TensorSpec((None, layout.vector_width), tf.float32),
                tf.TensorSpec((None, layout.pixel_width), tf.uint8),
            ],
        )

    def build(self, input_shape: Any = None) -> None:
        with _seeded_keras(self._seed):
            self.model = self._new_model()
            try:
                # An eager call builds whatever the model's own build() left out.
                self.width = self.call(self.probe()).shape[1]
            except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
                tree = self._layout.tree
                shapes = [(None, *self._layout.feature_shape(i)) for i in range(len(tree.leaves))]
                raise ConfigError(
                    f"The encoder cannot take the observation, which comes as float32 tensors of "
                    f"shape {tree.nest(shapes)}: {_summary(error)}"
                ) from error

    def call(self, inputs: Mapping[str, Any]) -> Any:
        layout, leaves = self._layout, []
        for index, (leaf, columns) in enumerate(layout.placed_leaves()):
            if leaf.is_image:
                values = tf.cast(inputs["pixels"][:, columns], tf.float32) * pixel_scale_of(leaf)
            else:
                values = inputs["vector"][:, columns]
            leaves.append(tf.reshape(values, (tf.shape(values)[0], *layout.feature_shape(index))))
        return self.features(leaves)

    def features(self, leaves: list[Any]) -> Any:
        observation = _as_wanted(self._layout.tree.nest(leaves), getattr(self.model, "input", None))
        features = self.model(observation, training=False)
        if not tf.is_tensor(features):
            raise TypeError(f"it must return one tensor, not a {type(features).__name__}")
        return tf.cast(tf.reshape(features, (-1, math.prod(features.shape[1:]))), tf.float32)

    def probe(self) -> dict[str, Array]:
        """A fixed input. Its output is saved, to recognise the encoder when it is rebuilt."""
        vector = np.sin(np.arange(2 * self._layout.vector_width)).astype(np.float32)
        pixels = (np.arange(2 * self._layout.pixel_width) * 37 % 251).astype("u1").reshape(2, -1)
        for leaf, columns in self._layout.placed_leaves():
            if leaf.is_image and (leaf.treatment.is_raw or leaf.dtype != np.uint8):
                pixels[:, columns] %= 2  # Any table has these rows.
        return {"vector": vector.reshape(2, -1), "pixels": pixels}

    def require_gradients(self) -> None:
        variables = self.trainable_variables
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(self.call(self.probe()))
        gradients = tape.gradient(total, variables) if variables else []
        if missing := [v.path for v, g in zip(variables, gradients, strict=True) if g is None]:
            raise ConfigError(
                f"These variables of the encoder get no gradient: {', '.join(missing)}. Use them in "
                "call() with differentiable ops, build each layer in build(), or freeze them."
            )

    def refuse_other_losses(self) -> None:
        """After a call, `losses` lists the weights' penalties, and then any other losses."""
        self(self.probe())
        if len(self.losses) > sum(v.regularizer is not None for v in self.trainable_weights):
            raise ConfigError(
                "The encoder has an activity_regularizer or calls add_loss, which rlkit would not "
                "apply. Remove it. Regularisers and constraints of weights, such as "
                "kernel_regularizer, work."
            )

    def snapshot(self) -> "FrozenEncoder":
        return FrozenEncoder(self, [tf.identity(variable.value) for variable in self.weights])

    def _apply_with(self, weights: list[Any], vector: Any, pixels: Any) -> Any:
        with keras.StatelessScope(list(zip(self.weights, weights, strict=True))):
            return self.call({"vector": vector, "pixels": pixels})

    def _new_model(self) -> Any:
        layout, arguments = self._layout, []
        if not callable(self._builder):
            raise ConfigError(f"The encoder {self._source!r} must be a function.")
        if _wants_argument(self._builder):
            # Keras warns unless an input in a dict is named after its key.
            names = ["_".join(map(str, leaf.path)).replace("/", "_") for leaf in layout.tree.leaves]
            inputs = [
                keras.Input(layout.feature_shape(i), dtype="float32", name=name or None)
                for i, name in enumerate(names)
            ]
            arguments = [layout.tree.nest(inputs)]
        model = self._builder(*arguments)
        if isinstance(model, keras.KerasTensor) and arguments:
            raise ConfigError("The encoder function must return keras.Model(inputs, features).")
        if not isinstance(model, keras.Layer):
            raise ConfigError(
                f"The encoder function must return a Keras model, not {brief(model)}."
            )
        return model


class FrozenEncoder:
    """An encoder with its own copy of the weights, which takes and returns NumPy arrays."""

    def __init__(self, encoder: ObservationEncoder, weights: list[Any]) -> None:
        self._encoder, self._weights = encoder, weights

    @functools.cached_property
    def _arrays(self) -> list[Array]:
        return [np.asarray(weight) for weight in self._weights]

    def __call__(self, vector: Array, pixels: Array) -> Array:
        require_usable_tensorflow()
        inputs = tf.constant(vector), as_tensor(pixels)
        return self._encoder._apply.call_first_trace(self._weights, *inputs).numpy()

    def ops(self, vector: Any, pixels: Any, ops: Any) -> Any:
        # Either is None where the observation has no such leaf, and is then never read.
        weights = [tf.constant(weight) for weight in self._arrays]
        return self._encoder._apply_with(weights, vector, pixels)

    def describe(self) -> State:
        encoder = self._encoder
        return {
            "source": encoder._source,
            **({} if encoder._source == CNN_SOURCE else describe_model(encoder.model)),
            "weights": self._arrays,
            "probe_features": self(**encoder.probe()),
        }

    def __deepcopy__(self, memo: Any) -> "FrozenEncoder":
        return self  # It never changes.

    def __reduce__(self) -> tuple[Any, ...]:
        from rlkit.networks.saved_encoders import PickledEncoder  # That module imports this one.

        encoder = self._encoder
        return PickledEncoder.reduce(self.describe(), encoder._layout.tree, encoder._builder)


def _wants_argument(builder: Builder) -> bool:
    try:
        inspect.signature(builder).bind()
    except TypeError:
        return True
    return False


def _as_wanted(observation: Any, wanted: Any) -> Any:
    """Leaves out the keys that a functional model does not list among its inputs."""
    if isinstance(observation, dict) and isinstance(wanted, Mapping):
        return {key: _as_wanted(observation[key], part) for key, part in wanted.items()}
    return observation


@contextlib.contextmanager
def _seeded_keras(seed: int) -> Iterator[None]:
    """Unseeded Keras initializers draw their seeds from Python's global generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _summary(error: Exception) -> str:
    text = str(error).partition("Arguments received by")[0]
    return " ".join(text.replace("\x1b[1m", "").replace("\x1b[0m", "").split())
