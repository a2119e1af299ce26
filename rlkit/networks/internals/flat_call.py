"""Calls a trace without TensorFlow's check of each argument, which outlasts a small network's step."""

from collections.abc import Sequence
from typing import Any

from rlkit.networks.backend import tf


def call_flat(trace: Any, tensors: Sequence[Any]) -> Any:
    """The arguments are nests of tensors, in just the form that `trace` was made for."""
    if not hasattr(trace, "_call_flat"):
        return trace(*tensors)
    return trace._call_flat(tf.nest.flatten(tensors), trace.captured_inputs)
