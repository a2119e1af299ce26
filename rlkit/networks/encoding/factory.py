"""Makes the encoders and whole models of an agent's networks, and refuses one that could not be trained."""

import functools
import re

from rlkit.core import references, seeding
from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError, brief
from rlkit.networks.backend import keras, tf
from rlkit.networks.encoding.id_check import require_unscaled_ids
from rlkit.networks.encoding.image_encoders import (
    CNN_SOURCE,
    IMAGE_SOURCES,
    NATURE_SOURCE,
    ImageEncoder,
)
from rlkit.networks.encoding.model_ports import Ports
from rlkit.networks.encoding.observation_encoder import Builder, ObservationEncoder
from rlkit.networks.encoding.whole_model import WholeModel
from rlkit.networks.options import BUILT_IN_ENCODERS, UNNAMED_ENCODER
from rlkit.spaces import ObservationLayout
from rlkit.spaces.network_inputs import NetworkInputs

# On a CPU, XLA's convolutions are slow inside a loop. Its random ops ignore the seed.
_UNSUITED_TO_XLA = re.compile(r"Conv\d|Pool|Random|TruncatedNormal|Multinomial")


def model_name(role: str, given: Builder | str) -> str:
    """What a config records of the constructor's `encoder`, `actor` or `critic` argument."""
    if isinstance(given, keras.Layer) or not (isinstance(given, str) or callable(given)):
        raise ConfigError(
            f"{role} must be a function that builds a new Keras model, not {brief(given)}. "
            "The actor, each critic and each target network need a model of their own."
        )
    return (given if isinstance(given, str) else references.reference_to(given)) or UNNAMED_ENCODER


def _users_builder(role: str, name: str, given: Builder | str | None) -> Builder:
    if callable(given):
        return given
    if name == UNNAMED_ENCODER:
        raise ConfigError(f"This {role} has no importable name. Pass it again, as {role}=.")
    return references.resolve(name)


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
        self.made: list[ObservationEncoder] = []
        self._builder: Builder | None = None
        if callable(given) or name not in BUILT_IN_ENCODERS:
            self._builder = _users_builder("encoder", name, given)
        elif name != "flat" and any(leaf.is_spatial for leaf in layout.tree.leaves):
            self._name = NATURE_SOURCE if name == "nature" else CNN_SOURCE
        elif name in ("cnn", "nature"):
            raise ConfigError(
                f'encoder="{name}" needs an image in the observation, and none was recognised. If a '
                'part with 2 to 4 axes is one, say so: images="channels_last" or "channels_first".'
            )

    @property
    def is_used(self) -> bool:
        return self._builder is not None or self._name in IMAGE_SOURCES

    @property
    def reads_boards(self) -> bool:
        """Whether it is the built-in encoder, on planes or codes."""
        contents = {leaf.treatment.content for leaf in self._layout.tree.leaves}
        return self._name == CNN_SOURCE and bool(contents & {"planes", "codes"})

    def make(self, inputs: NetworkInputs | None = None) -> ObservationEncoder | None:
        """With `inputs`, it gets only the leaves that are in their layout."""
        layout, builder = self._layout if inputs is None else inputs.layout, self._builder
        if builder and layout is None:
            raise ConfigError(
                "An encoder gets what is in no table, and here that is nothing. To read the tables "
                "yourself, give actor= and critic=."
            )
        if layout and self._name in IMAGE_SOURCES and any(x.is_spatial for x in layout.tree.leaves):
            builder = functools.partial(ImageEncoder, layout, self._name)
        if builder is None or layout is None:
            return None
        seed = seeding.derived_seed(self._seed, "encoder", len(self.made))
        encoder = ObservationEncoder(builder, self._name, layout, seed)
        is_users = self._name not in IMAGE_SOURCES
        return _admitted(encoder, self.made, _seen(self._normalized, inputs) if is_users else None)


class ModelFactory:
    """Makes the whole models of one role, from the user's function."""

    def __init__(
        self, role: str, name: str, given: Builder | str | None, seed: int, normalized: Array | None
    ) -> None:
        self._name, self._seed, self._normalized = name, seed, normalized
        self._builder, self.made = _users_builder(role, name, given), list[ObservationEncoder]()

    def make(
        self, layout: ObservationLayout, inputs: NetworkInputs | None, ports: Ports
    ) -> WholeModel:
        seed = seeding.derived_seed(self._seed, ports.role, len(self.made))
        model = WholeModel(
            self._builder, self._name, (inputs and inputs.layout) or layout, seed, ports
        )
        if not self.made and ports.needs_more and (ports.actions or ports.more):
            _require_second_input(model)
        _admitted(model, self.made, _seen(self._normalized, inputs))
        return model


def _seen(columns: Array | None, inputs: NetworkInputs | None) -> Array | None:
    return columns if columns is None or not inputs else inputs.of_columns(columns)


def _admitted(
    encoder: ObservationEncoder, made: list[ObservationEncoder], normalized: Array | None
) -> ObservationEncoder:
    """Checks it, and adds it to those that were `made` before."""
    earlier = {id(v) for other in made for v in other.trainable_variables}
    if any(id(variable) in earlier for variable in encoder.trainable_variables):
        raise ConfigError(
            f"The {encoder.noun} function returned trainable layers that it had returned before. "
            "Create them inside the function: each network needs its own."
        )
    if not made:
        _require_gradients(encoder)
        _refuse_other_losses(encoder)
        if normalized is not None:
            require_unscaled_ids(encoder.features, encoder.layout, normalized)
    made.append(encoder)
    return encoder


def _require_second_input(model: WholeModel) -> None:
    inputs = {name: tf.constant(array) for name, array in model.probe().items()}
    with tf.GradientTape() as tape:
        tape.watch(inputs["more"])
        total = tf.reduce_sum(model.call(inputs))
    if tape.gradient(total, inputs["more"]) is None:
        second = "actions" if model.ports.actions else "state"
        raise ConfigError(
            f"This critic's value must depend on the {second}. Write its function as "
            f"critic(observations, {second}), and return keras.Model([observations, {second}], value)."
        )


def suits_xla(encoder: ObservationEncoder) -> bool:
    """Whether it trains quicker with XLA. `costs_benchmark` measures each kind both ways."""
    graph = encoder.compiled_apply.function.get_concrete_function().graph.as_graph_def()
    nested = (node for function in graph.library.function for node in function.node_def)
    return not any(_UNSUITED_TO_XLA.search(node.op) for node in (*graph.node, *nested))


def _require_gradients(encoder: ObservationEncoder) -> None:
    variables = encoder.trainable_variables
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(encoder.call(encoder.probe()))
    gradients = tape.gradient(total, variables) if variables else []
    if missing := [v.path for v, g in zip(variables, gradients, strict=True) if g is None]:
        raise ConfigError(
            f"These variables of the {encoder.noun} get no gradient: {', '.join(missing)}. Use them in "
            "call() with differentiable ops, build each layer in build(), or freeze them."
        )


def _refuse_other_losses(encoder: ObservationEncoder) -> None:
    """After a call, `losses` lists the weights' penalties, and then any other losses."""
    encoder(encoder.probe())
    if len(encoder.losses) > sum(v.regularizer is not None for v in encoder.trainable_weights):
        raise ConfigError(
            f"The {encoder.noun} has an activity_regularizer or calls add_loss, which rlkit would not "
            "apply. Remove it. Regularisers and constraints of weights, such as "
            "kernel_regularizer, work."
        )
