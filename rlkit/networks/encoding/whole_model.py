"""Runs a Keras model that is a user's whole actor or critic."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError
from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.encoding.model_ports import Ports
from rlkit.networks.encoding.observation_encoder import (
    Builder,
    ObservationEncoder,
    input_name,
    needed_arguments,
    seeded_keras,
)
from rlkit.spaces import ObservationLayout


class WholeModel(ObservationEncoder):
    """Its "features" are a network's flat outputs. Padding reaches the model as zeros."""

    ports: Ports

    def __init__(
        self, builder: Builder, source: str, layout: ObservationLayout, seed: int, ports: Ports
    ) -> None:
        # Keras takes no attribute before its own constructor has run, and that is to build this.
        self.__dict__.update(ports=ports, noun=ports.role, _is_sized=False)
        super().__init__(builder, source, layout, seed)

    def build(self, input_shape: object = None) -> None:
        try:
            self._build_models()
        except (ConfigError, TypeError, ValueError):
            if not self.layout.tree.sizes:
                raise
            self._is_sized = True  # It flattens a table, or reads its length.
            self._build_models()
        self.width = self.ports.width + self.ports.log_std_width

    def _build_models(self) -> None:
        with seeded_keras(self.seed):
            self.models = [self.new_model() for _ in range(self.ports.seats or 1)]
            with self.naming_faults():
                self.call(self.probe())

    @property
    def model(self) -> keras.Layer:
        return self.models[0]

    def copy(self) -> "WholeModel":
        return WholeModel(self.builder, self.source, self.layout, 0, self.ports)

    def probe(self) -> dict[str, Array]:
        return super().probe() | self.ports.probe()

    def leaf_shape(self, index: int) -> tuple[int | None, ...]:
        first, *others = super().leaf_shape(index)
        is_open = self.layout.tree.leaves[index].axis and not self._is_sized
        return (None if is_open else first, *others)

    def signature(self) -> list[Any]:
        width = self.ports.more_width
        return super().signature() + [tf.TensorSpec((None, width), tf.float32)] * (width > 0)

    def model_inputs(self) -> list[Any]:
        tree, ports = self.layout.tree, self.ports
        dtypes = ["int32" if x.treatment.part == "edge_links" else "float32" for x in tree.leaves]
        observed = [
            keras.Input(self.leaf_shape(i), dtype=dtypes[i], name=name)
            for i, name in enumerate(self._names())
        ]
        if not self._has_second:
            return [tree.nest(observed)]
        parts = zip(ports.second_names(), ports.second_parts(ports.probe()["more"]), strict=True)
        second = [keras.Input(tuple(x.shape[1:]), dtype="float32", name=name) for name, x in parts]
        return [tree.nest(observed), ports.nest_second(second)]

    def features(self, leaves: list[Tensor], more: Tensor = None) -> Tensor:
        outputs = [self._outputs(model, leaves, more) for model in self.models]
        if not self.ports.seats:
            return self.ports.joined(*outputs[0])
        own = [self.ports.joined(*x) * more[:, seat : seat + 1] for seat, x in enumerate(outputs)]
        return sum(own[1:], own[0])

    def by_leaf(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        """An actor's outputs for each leaf of the action, on tables of any size."""
        return self._outputs(self.model, self.scaled(leaves), None)[0]

    @property
    def _has_second(self) -> bool:
        return self.ports.more_width > 0 and not self.ports.seats

    def _names(self) -> list[str]:
        taken = self.ports.second_names() if self._has_second else ()
        names = (input_name(leaf) or "observation" for leaf in self.layout.tree.leaves)
        return [f"observation_{name}" if name in taken else name for name in names]

    def _outputs(self, model: keras.Layer, leaves: list[Tensor], more: Tensor) -> Any:
        ports, leaves = self.ports, self._without_padding(leaves)
        named = dict(zip(self._names(), leaves, strict=True))
        arguments = [self.layout.tree.nest(leaves)]
        if self._has_second:
            if more is None:  # The check for ids varies only the observation.
                more = tf.zeros((len(leaves[0]), ports.more_width))
            named |= zip(ports.second_names(), parts := ports.second_parts(more), strict=True)
            is_single = isinstance(model, keras.Sequential) or needed_arguments(self.builder) == 1
            arguments += [] if is_single else [ports.nest_second(parts)]
        wanted = getattr(model, "input", None)
        if wanted is not None and all(x.name in named for x in keras.tree.flatten(wanted)):
            arguments = [keras.tree.map_structure(lambda x: named[x.name], wanted)]
        elif len(arguments) > 1 and needed_arguments(model.call) < 2:
            arguments = [arguments]
        firsts, log_stds = ports.by_leaf(model(*arguments, training=False))
        if log_stds and not ports.has_log_std:
            self.ports = dataclasses.replace(ports, has_log_std=True)
        return firsts, log_stds

    def _without_padding(self, values: list[Tensor]) -> list[Tensor]:
        pairs, results = list(zip(self.layout.tree.leaves, values, strict=True)), []
        masks = {leaf.axis: x for leaf, x in pairs if leaf.treatment.part.endswith("mask")}
        for leaf, x in pairs:
            if leaf.axis in masks and x is not masks[leaf.axis]:
                flags = keras.ops.cast(keras.ops.not_equal(masks[leaf.axis], 0), "float32")
                x = x * flags[(slice(None), slice(None), *[None] * (len(x.shape) - 2))]
            results.append(keras.ops.cast(x, "int32") if leaf.treatment.part == "edge_links" else x)
        return results
