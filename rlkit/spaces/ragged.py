"""Gymnasium's Sequence and Graph, as Dicts of arrays that are padded to a fixed number of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rlkit.core.aliases import Array
from rlkit.core.errors import SpaceError, brief
from rlkit.spaces.leaf import Leaf, Part

MAX_ROWS, MAX_EDGES = 4096, 65_536


class Padded(dict[Any, Any]):
    """The nesting of a Sequence or a Graph. `kind` is "Graph", "Sequence" or "StackedSequence"."""

    def __init__(self, kind: str, parts: Mapping[Any, Any]) -> None:
        super().__init__(parts)
        self.kind = kind


def kind_of(space: Any) -> str | None:
    if isinstance(space, gym_spaces.Sequence):
        return "StackedSequence" if space.stack else "Sequence"
    return "Graph" if isinstance(space, gym_spaces.Graph) else None


def parts_of(space: Any) -> dict[str, tuple[Part, Any]]:
    """For each key of the padded form, in order: its part, and the space of one row of it."""
    flag = gym_spaces.MultiBinary(())
    if isinstance(space, gym_spaces.Sequence):
        return {"mask": ("mask", flag), "rows": ("rows", space.feature_space)}
    ends = gym_spaces.Box(0, MAX_ROWS - 1, (2,), np.uint16)
    parts: dict[str, tuple[Part, Any]] = {"edge_links": ("edge_links", ends)}
    parts["edge_mask"] = "edge_mask", flag
    if space.edge_space is not None:
        parts["edges"] = "edges", space.edge_space
    return parts | {"mask": ("mask", flag), "nodes": ("rows", space.node_space)}


def space_of(kind: str, one_row: Mapping[str, Any]) -> gym_spaces.Space[Any]:
    """Undoes `parts_of`."""
    if kind == "Graph":
        return gym_spaces.Graph(one_row["nodes"], one_row.get("edges"))
    return gym_spaces.Sequence(one_row["rows"], stack=kind == "StackedSequence")


def is_padded(nesting: Padded, value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == nesting.keys()


def unpadded(nesting: Padded, value: Any, name: str) -> dict[str, Any]:
    """Gives a member the keys of the padded form, with arrays of its own length."""
    try:
        if nesting.kind == "Graph":
            return _of_graph(nesting, value, name)
        is_stacked = nesting.kind == "StackedSequence" or isinstance(value, Mapping)
        rows = value if is_stacked else _stacked(nesting["rows"], value)
        return {"mask": np.ones(_length(nesting["rows"], rows), bool), "rows": rows}
    except SpaceError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        form = "GraphInstance" if nesting.kind == "Graph" else "sequence"
        raise SpaceError(
            f"{name} should be a {form} of its space, but is {brief(value)}."
        ) from None


def padded(leaf: Leaf, value: Any, count: int | None) -> Array:
    """Pads a leaf's value, which must have `count` rows if that is given."""
    rows = len(value) if hasattr(value, "__len__") and np.ndim(value[:1]) else 1
    is_edges = leaf.treatment.part.startswith("edge")
    if rows > leaf.shape[0]:
        setting = "max_edges" if is_edges else "max_rows"
        raise SpaceError(
            f"{leaf.name} has {rows:,} entries, and there is room for {leaf.shape[0]:,}. Raise "
            f"{setting}. Where an action picks a row, its Discrete needs an option for each."
        )
    if count not in (None, rows):
        noun = "edges" if is_edges else "rows"
        raise SpaceError(f"{leaf.name} has {rows:,} entries, but there are {count:,} {noun}.")
    if not rows:
        return leaf.blank
    is_plain = type(value) is np.ndarray and value.shape[1:] == leaf.shape[1:]
    array = (
        value if is_plain and value.dtype.kind in "biuf" else leaf.with_rows(rows).as_array(value)
    )
    # Flags and other narrow types are then quick to check.
    whole = leaf.blank.astype(
        array.dtype if array.dtype == bool else np.result_type(array, leaf.dtype)
    )
    whole[:rows] = array
    return whole


def _of_graph(nesting: Padded, graph: Any, name: str) -> dict[str, Any]:
    count = _length(nesting["nodes"], graph.nodes)
    links = np.asarray(() if graph.edge_links is None else graph.edge_links)
    if links.size and (links.shape[1:] != (2,) or links.dtype.kind not in "iu"):
        raise SpaceError(
            f"The edge_links of {name} should be whole numbers of shape (edges, 2), but are "
            f"{links.dtype} of shape {links.shape}."
        )
    if links.size and not 0 <= links.min() <= links.max() < count:
        wrong = links.min() if links.min() < 0 else links.max()
        raise SpaceError(f"An edge of {name} ends at node {wrong}, and there are {count} nodes.")
    links = links.reshape(-1, 2).astype(np.uint16)
    parts = {"mask": np.ones(count, bool), "nodes": graph.nodes, "edge_links": links}
    parts["edge_mask"] = np.ones(len(links), bool)
    if "edges" in nesting:
        parts["edges"] = _stacked(nesting["edges"], ()) if graph.edges is None else graph.edges
    return parts


def _stacked(nesting: Any, members: Sequence[Any]) -> Any:
    if isinstance(nesting, int):
        return members
    if isinstance(nesting, dict):
        return {key: _stacked(part, [x[key] for x in members]) for key, part in nesting.items()}
    return tuple(_stacked(part, [x[i] for x in members]) for i, part in enumerate(nesting))


def _length(nesting: Any, stacked: Any) -> int:
    while not isinstance(nesting, int):
        key = next(iter(nesting)) if isinstance(nesting, dict) else 0
        nesting, stacked = nesting[key], stacked[key]
    return len(stacked)
