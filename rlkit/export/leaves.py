"""Fits a policy's spaces and constants to a runtime, whose widest float is `real`."""

import re
from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.array_ops import Ops
from rlkit.export.graph import Port
from rlkit.networks.backend import Tensor
from rlkit.policies.normalizer import Scaling
from rlkit.spaces import Leaf, SpaceTree
from rlkit.spaces.actions import BoxDecoder, ChoiceDecoder, to_bounds

Real = type[np.float32] | type[np.float64]


def named_leaves(tree: SpaceTree) -> dict[str, int]:
    """Maps names that every format takes, such as "observation_arm_0", to the leaves that count."""
    names: dict[str, int] = {}
    for index, leaf in enumerate(tree.leaves):
        name = stem = re.sub(r"\W", "_", "_".join(map(str, (tree.role, *leaf.path))), flags=re.A)
        copy = 1
        while name.lower() in map(str.lower, names):  # A SavedModel ignores case.
            name = f"{stem}_{(copy := copy + 1)}"
        if leaf.size and not leaf.treatment.is_critic_only:
            names[name] = index
    return names


def port_of(leaf: Leaf, real: Real) -> Port:
    is_too_wide = leaf.dtype.kind == "f" and leaf.dtype.itemsize > np.dtype(real).itemsize
    return Port(leaf.shape, np.dtype(real) if is_too_wide else leaf.dtype, f"{leaf.name} in {leaf}")


def columns_of(ops: Ops, leaf: Leaf, value: Tensor) -> Tensor:
    """A leaf's columns of `pixels` or of the unscaled `vector`."""
    dtype = np.uint8 if leaf.is_image else ops.real
    flat = ops.reshape(ops.cast(value, np.int64 if leaf.is_categorical else dtype), (-1, leaf.size))
    return one_hot(ops, leaf, flat, dtype)


def one_hot(ops: Ops, leaf: Leaf, flat: Tensor, dtype: Any) -> Tensor:
    """Takes the leaf's values on the last axis. Those that are no categories are only cast."""
    if not leaf.is_categorical:
        return ops.cast(flat, dtype)
    counts, starts = leaf.choice_counts(), leaf.low.ravel().astype(np.int64)
    indices = ops.cast(ops.cast(flat, np.int64) - starts, np.float32)
    repeated = ops.columns(indices, np.repeat(np.arange(leaf.size), counts))
    options = np.concatenate([np.arange(count, dtype=np.float32) for count in counts])
    return ops.cast(ops.equal(repeated, options), dtype)


def both(first: Tensor, second: Tensor) -> Tensor:
    """Of two masks, of which the first may be None."""
    return second if first is None else first & second


def scaled(ops: Ops, scaling: Scaling, vector: Tensor) -> Tensor:
    limit = np.minimum(scaling.limit, np.finfo(np.float32).max)
    narrow = Scaling(*(array.astype(ops.real) for array in (scaling.mean, scaling.scale, limit)))
    remainder = ((scaling.mean - narrow.mean) * scaling.scale).astype(ops.real)
    return narrow(vector, ops, remainder if remainder.any() else None)


def action(ops: Ops, decoder: BoxDecoder | ChoiceDecoder, port: Port, columns: Tensor) -> Tensor:
    """Decodes a leaf's columns of the flat actions."""
    if isinstance(decoder, BoxDecoder):
        scale, centre = (array.astype(ops.real) for array in decoder.constants[:2])
        low, high = _inward(*decoder.constants[2:], ops.real)
        columns = ops.cast(columns, ops.real)
        values = to_bounds(ops, columns, scale, centre, low, high, decoder.rounds)
    else:
        values = ops.cast(columns, np.int64) + decoder.start
    return ops.cast(ops.reshape(values, (-1, *port.shape)), port.dtype)


def _inward(low: Array, high: Array, real: Real) -> tuple[Array, Array]:
    """The widest bounds of this type that lie within the given ones."""
    largest = float(np.finfo(real).max)
    inner_low, inner_high = (np.clip(x, -largest, largest).astype(real) for x in (low, high))
    inner_low = np.where(inner_low < low, np.nextafter(inner_low, real(largest)), inner_low)
    inner_high = np.where(inner_high > high, np.nextafter(inner_high, real(-largest)), inner_high)
    return inner_low, inner_high
