"""Calls a trace without TensorFlow's check of each argument, which outlasts a small network's step."""

from collections.abc import Sequence
from typing import Any

from rlkit.networks.backend import tf


def call_flat(trace: Any, tensors: Sequence[Any]) -> Any:
    """The arguments are nests of tensors, in just the form that `trace` was made for."""
    try:
        call, captured = trace._call_flat, trace.captured_inputs
    except AttributeError:
        return trace(*tensors)
    return call(tf.nest.flatten(tensors), captured)
