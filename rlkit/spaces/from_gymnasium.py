"""Finds the leaves of a Gymnasium space, and refuses a space that rlkit cannot take."""

import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces as gym_spaces

from rlkit.core.errors import SpaceError, brief
from rlkit.spaces import ragged
from rlkit.spaces.leaf import Key, Kind, Leaf, Treatment, path_name
from rlkit.spaces.ragged import Padded

Nesting: TypeAlias = "int | dict[Key, Nesting] | tuple[Nesting, ...]"  # An int indexes the leaves.
MAX_DEPTH = 200  # Of Dicts and Tuples. Python's recursion limit is not much further.
MAX_OPTIONS = 2**23  # Of all discrete leaves together. Each is an input or an output of a network.
_SUPPORTED = (gym_spaces.Box, gym_spaces.Discrete, gym_spaces.MultiDiscrete, gym_spaces.MultiBinary)


def leaves_of(space: Any, role: str) -> tuple[Nesting, list[Leaf]]:
    """A Sequence or a Graph gets one row."""
    leaves: list[Leaf] = []

    def visit(node: Any, path: tuple[Key, ...], row_of: Treatment | None = None) -> Nesting:
        check_depth(role, path)
        if isinstance(node, gym_spaces.Dict):
            keys = [_plain_key(key, role, path) for key in node.spaces]
            ordered = sorted(keys, key=key_order)
            parts = {k: visit(node[k], (*path, k), row_of) for k in ordered}  # type: ignore[index]
            return {key: parts[key] for key in keys} if role == "action" else parts
        if isinstance(node, gym_spaces.Tuple):
            return tuple(visit(x, (*path, i), row_of) for i, x in enumerate(node.spaces))
        if (kind := ragged.kind_of(node)) and role == "observation" and not row_of:
            table, nested = "/".join(map(str, path)) or role, Padded(kind, {})
            for key, (part, child) in ragged.parts_of(node).items():
                own = Treatment(is_raw=part == "edge_links", table=table, part=part)
                nested[key] = visit(child, (*path, key), own)
            return nested
        if not isinstance(node, _SUPPORTED):
            raise _unsupported(node, role, path, space)
        leaf = _leaf_of(node, role, path)
        leaves.append(_as_one_row(leaf, row_of) if row_of else leaf)
        return len(leaves) - 1

    return visit(space, ()), leaves


def declared_paths(space: Any) -> list[tuple[Key, ...]]:
    """The paths of the leaves in the order that the space itself lists them."""
    if isinstance(space, gym_spaces.Dict):
        return [(key, *path) for key, child in space.items() for path in declared_paths(child)]
    if isinstance(space, gym_spaces.Tuple):
        return [(i, *path) for i, child in enumerate(space) for path in declared_paths(child)]
    return [()]


def _leaf_of(space: Any, role: str, path: tuple[Key, ...]) -> Leaf:
    kind: Kind
    if isinstance(space, gym_spaces.Box):
        kind, low, high = "Box", space.low, space.high
    elif isinstance(space, gym_spaces.Discrete):
        kind, low, high = "Discrete", space.start, space.start + (space.n - 1)
    elif isinstance(space, gym_spaces.MultiDiscrete):
        kind, low, high = "MultiDiscrete", space.start, space.start + (space.nvec - 1)
    else:
        check_options(math.prod(space.shape), path_name(role, path))  # Before the RAM is taken.
        kind, low, high = "MultiBinary", np.zeros(space.shape), np.ones(space.shape)
    return Leaf(role, path, kind, np.array(low, space.dtype), np.array(high, space.dtype))


def _as_one_row(leaf: Leaf, treatment: Treatment) -> Leaf:
    kind: Kind = "MultiDiscrete" if leaf.kind == "Discrete" else leaf.kind
    return Leaf(leaf.role, leaf.path, kind, leaf.low[None], leaf.high[None], treatment)


def check_depth(role: str, path: tuple[Key, ...]) -> None:
    if len(path) > MAX_DEPTH:
        raise SpaceError(
            f"The {role} space nests Dicts and Tuples more than {MAX_DEPTH} deep, which is the "
            "limit. Flatten it in a wrapper."
        )


def check_options(options: float, name: str) -> None:
    if options > MAX_OPTIONS:
        raise SpaceError(
            f"With {name}, the discrete parts of the space have {options:,.0f} options, and the "
            f"limit is {MAX_OPTIONS:,}: each is a unit of the network. Split a large Discrete into "
            "a MultiDiscrete, or observe ids in an integer Box and embed them in an encoder."
        )


def _unsupported(node: Any, role: str, path: tuple[Key, ...], whole: Any) -> SpaceError:
    remedy = "Convert it in a wrapper."
    if type(node).__module__.partition(".")[0] == "gym":
        remedy = "Use gymnasium.spaces, not gym.spaces."
    elif role == "observation" and path:
        parts = whole.items() if isinstance(whole, gym_spaces.Dict) else enumerate(whole)
        if kept := [_plain_key(key, role, ()) for key, part in parts if _is_supported(part)]:
            remedy = (
                f"Convert it in a wrapper, or drop {path_name(role, path[:1])} with: "
                f"env = gymnasium.wrappers.FilterObservation(env, {kept})"
            )
    return SpaceError(
        f"The space of {path_name(role, path)} is {type(node).__name__}, but rlkit takes Box, "
        f"Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict and Tuple. An "
        f"observation may also have a Sequence or a Graph of those. {remedy}"
    )


def _is_supported(space: Any) -> bool:
    nodes = [space]
    for node in nodes:
        if isinstance(node, gym_spaces.Dict | gym_spaces.Tuple):
            nodes += node.values() if isinstance(node, gym_spaces.Dict) else node.spaces
        elif not (isinstance(node, _SUPPORTED) or ragged.kind_of(node)):
            return False
    return True


def _plain_key(key: Any, role: str, path: tuple[Key, ...]) -> Key:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer):
        return int(key)
    raise SpaceError(
        f"The space of {path_name(role, path)} has the key {brief(key)}. Use strings or integers."
    )


def key_order(key: Key) -> tuple[bool, Key]:
    return isinstance(key, str), key
