"""A speed trick: acts on one observation in the fewest NumPy calls, which are all that it costs."""

import dataclasses
from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.array_ops import NUMPY
from rlkit.core.numerics import FEW, all_finite
from rlkit.policies.actor import Actor
from rlkit.policies.forward import dense_layers
from rlkit.policies.network_actor import NetworkActor
from rlkit.spaces import ObservationLayout
from rlkit.spaces.actions import ActionLayout, BoxDecoder

ENABLED = True  # If False, policies made afterwards treat one observation as a batch.

_MAX_MEMBERS = 1024


class Shortcut:
    """Gives the bits of the methods for batches, and leaves to them whatever is unusual or wrong."""

    def __init__(self, actor: Actor) -> None:
        spec, self._actor = actor.spec, actor
        self.observations, self._actions = spec.observations, spec.actions
        if spec.has_hidden:  # Those who act need not have it.
            self.observations = ObservationLayout(spec.observations.tree.lenient())
        self._form = None  # The shape and dtype of an observation that is a record as it stands.
        if ENABLED and spec.observations.plain_form:
            self._form = spec.observations.plain_form[0], spec.observations.record["vector"].base
        self.decoder, self._is_simple = RowDecoder(spec.actions), False
        if self._form is not None and isinstance(actor, NetworkActor):
            network, self._scale = actor.network, actor.scaling.__call__  # Quicker than the object.
            self._unsquashed = dataclasses.replace(network, squash=False)
            self._layers, self._squash = network.dense_layers, network.squash
            self._is_simple = not any(
                (network.recurrent, network.encoder, spec.mask, spec.mask_source, spec.has_tables)
            )

    def act(self, observation: Any) -> Any:
        """Returns the most likely action, or None if the caller must take the long way."""
        if (
            not self._is_simple
            or type(observation) is not np.ndarray
            or (observation.shape, observation.dtype) != self._form
            or not all_finite(observation)
            or (outputs := self._outputs(observation)) is None
        ):
            return None
        return self.decoder.best(outputs)

    def choose(self, records: Array, state: Array) -> tuple[Array, Array]:
        """`Actor.choose` without noise, for one record."""
        if not self._is_simple or (outputs := self._outputs(records["vector"][0])) is None:
            return self._actor.choose(records, state)
        return self._actions.best_choices(outputs[None], None), state

    def pack(self, observation: Any) -> Array:
        """`ObservationLayout.pack` for one observation. For a plain Box, it copies nothing."""
        is_plain = type(observation) is np.ndarray and observation.flags.c_contiguous
        if is_plain and (observation.shape, observation.dtype) == self._form:
            self.observations.check_finite(observation)
            return np.frombuffer(observation, self.observations.record)
        return self.observations.pack([observation])

    def _outputs(self, vector: Array) -> Array | None:
        x = dense_layers(NUMPY, self._unsquashed, self._layers, self._scale(vector))
        if not all_finite(x):
            return None
        return np.tanh(x) if self._squash else x


class RowDecoder:
    """Decodes one action."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout = layout
        self._members: list[Any] = []  # Of a Discrete action space.
        self._components: list[Any] = []  # The constants of a small Box of floats.
        if ENABLED and layout.tree.nesting == 0:
            leaf, decoder = layout.tree.leaves[0], layout.decoders[0][1]
            self._dtype, is_few = leaf.dtype, len(leaf.shape) == 1 and leaf.size <= FEW
            if isinstance(decoder, BoxDecoder) and is_few and not decoder.rounds:
                self._components = list(enumerate(np.transpose(decoder.constants).tolist()))
            elif leaf.kind == "Discrete" and layout.logit_width <= _MAX_MEMBERS:
                self._members = decoder.each(np.arange(layout.logit_width)[:, None])

    def best(self, outputs: Array) -> Any:
        """The most likely action, from one row of a network's finite outputs."""
        if self._members:
            return self._members[outputs.argmax()]
        if self._components:
            return self._in_box(outputs)
        return self._layout.decode(self._layout.best_choices(outputs[None], None))[0]

    def decode(self, rows: Array) -> list[Any]:
        """`ActionLayout.decode`, for any number of rows."""
        if self._components and len(rows) == 1 and all_finite(rows):
            return [self._in_box(rows[0])]
        return self._layout.decode(rows)

    def _in_box(self, row: Array) -> Array:
        """`to_bounds` in Python's floats, which have the same bits."""
        values = row.tolist()
        for index, (scale, centre, low, high) in self._components:
            value = values[index] * scale + centre
            values[index] = low if value < low else high if value > high else value
        return np.array(values, self._dtype)
