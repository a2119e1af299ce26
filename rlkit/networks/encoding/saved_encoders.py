"""Rebuilds the encoder of a saved policy."""

from typing import Any

from rlkit.core import references
from rlkit.core.aliases import State
from rlkit.core.errors import ConfigError
from rlkit.core.trust import Holder
from rlkit.networks.encoding.frozen_encoder import (
    FrozenEncoder,
    rebuilt,
    safe_builder,
    with_saved_weights,
)
from rlkit.networks.encoding.observation_encoder import Builder
from rlkit.networks.internals.keras_json import rebuild_model
from rlkit.spaces import ObservationLayout


def builder_for(description: State, layout: Any, *, trust: bool, role: str = "encoder") -> Builder:
    """Returns a function that builds the saved model. Only with `trust` may that run its code."""
    if builder := safe_builder(description, layout):
        return builder
    holder = Holder("this policy" if role != "critic" else "this run", trust)
    source = holder.admit(description["source"], role, f"pass its function again as {role}=")
    try:
        return references.resolve(source)
    except ConfigError:
        return lambda: rebuild_model(description)


def load_encoder(description: State, layout: ObservationLayout, builder: Builder) -> FrozenEncoder:
    return with_saved_weights(rebuilt(description, layout, builder), description)
