"""A Gymnasium space as plain data: its leaves in a fixed order, and how they nest."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Self, TypeAlias, get_args

import numpy as np
from gymnasium import spaces as gym_spaces

from rlkit.core.aliases import State
from rlkit.core.errors import SpaceError, brief
from rlkit.spaces import ragged
from rlkit.spaces.from_gymnasium import Nesting, check_depth, check_options, key_order, leaves_of
from rlkit.spaces.images import by_dtype, treatments
from rlkit.spaces.leaf import Key, Kind, Leaf, Treatment, path_name
from rlkit.spaces.ragged import Padded

Sizes: TypeAlias = dict[tuple[str, bool], int]  # By `Leaf.axis`.


class SpaceTree:
    """The leaves of a space, by sorted Dict keys, so that the order of declaration moves no column.

    The dicts in an action's `nesting` keep the declared order, as an env may read their values. A
    tree that `is_lenient` never reads the leaves that only critics see, so they may be missing.
    """

    def __init__(
        self, role: str, nesting: Nesting, leaves: Sequence[Leaf], is_lenient: bool = False
    ) -> None:
        self.role, self.nesting, self.leaves = role, nesting, tuple(leaves)
        self.is_lenient = is_lenient
        self.sizes: Sizes = {x.axis: x.shape[0] for x in leaves if x.axis and x.shape}
        self.ragged_tables = {leaves[node["mask"]].treatment.table for node in _padded_in(nesting)}
        self._unread = _hidden_paths(leaves) if is_lenient else set()
        if not any(leaf.size for leaf in leaves):
            raise SpaceError(f"The {role} space is empty. Give it at least one component.")
        options = 0.0
        for leaf in leaves:
            if leaf.kind != "Box":
                spans = leaf.high.astype(np.float64) - leaf.low + leaf.is_categorical
                options += float(spans.sum())
                check_options(options, leaf.name)

    @classmethod
    def of(cls, space: Any, role: str, images: str = "auto", mask_key: str | None = None) -> Self:
        nesting, leaves = leaves_of(space, role)
        plain = {index: leaf for index, leaf in enumerate(leaves) if not leaf.axis}
        rule = images if role == "observation" else "uint8"
        for index, own in zip(plain, treatments([*plain.values()], rule, mask_key), strict=True):
            leaves[index] = dataclasses.replace(leaves[index], treatment=own)
        return cls(role, nesting, leaves)

    def with_leaves(self, leaves: Sequence[Leaf]) -> "SpaceTree":
        return SpaceTree(self.role, self.nesting, leaves, self.is_lenient)

    def lenient(self) -> "SpaceTree":
        return SpaceTree(self.role, self.nesting, self.leaves, is_lenient=True)

    def resized(self, sizes: Sizes) -> "SpaceTree":
        """The same with other numbers of rows and edges."""
        leaves = [x.with_rows(sizes[x.axis]) if x.axis in sizes else x for x in self.leaves]
        return self.with_leaves(leaves)

    def only(self, kept: Container[Leaf]) -> "SpaceTree":
        """Leaves out the other leaves, and the Dicts and Tuples that they leave empty."""
        leaves = [leaf for leaf in self.leaves if leaf in kept]
        places = {leaf: place for place, leaf in enumerate(leaves)}

        def visit(nesting: Nesting) -> "Nesting | None":
            if isinstance(nesting, int):
                return places.get(self.leaves[nesting])
            items = nesting.items() if isinstance(nesting, dict) else enumerate(nesting)
            parts = {key: own for key, child in items if (own := visit(child)) is not None}
            if not parts or isinstance(nesting, tuple):
                return tuple(parts.values()) or None
            return Padded(nesting.kind, parts) if isinstance(nesting, Padded) else parts

        return SpaceTree(self.role, () if (own := visit(self.nesting)) is None else own, leaves)

    def split(self, value: Any, *, is_batch: bool = False) -> list[Any]:
        """Returns the value of each leaf, found by name. A Sequence or a Graph is padded."""
        if not (self.ragged_tables or self._unread):
            return self._values(value)
        if is_batch:
            return [list(x) for x in zip(*map(self.split, self.members(value)), strict=True)]
        found, counts = self._values(value), Sizes()
        for leaf, own in zip(self.leaves, found, strict=True):
            if leaf.axis and leaf.treatment.part.endswith("mask") and own is not None:
                counts[leaf.axis] = np.size(own)
        for index, leaf in enumerate(self.leaves):
            if leaf.path in self._unread:
                found[index] = leaf.blank
            elif leaf.axis and leaf.axis[0] in self.ragged_tables:
                count = (
                    None if leaf.treatment.is_raw else counts[leaf.axis]
                )  # A mask may be longer.
                found[index] = ragged.padded(leaf, found[index], count)
        return found

    def members(self, batch: Any) -> list[Any]:
        """Lists the members of a batch that is nested as the space is."""
        columns: dict[tuple[Key, ...], Any] = {}

        def gather(nesting: Nesting, value: Any, path: tuple[Key, ...]) -> Callable[[int], Any]:
            is_whole = isinstance(nesting, Padded) and not isinstance(value, Mapping)
            if path in self._unread:
                return lambda row: None
            if isinstance(nesting, int) or is_whole:
                return columns.setdefault(path, list(value)).__getitem__
            children = self._children(nesting, value, path)
            parts = {key: gather(child, own, (*path, key)) for key, child, own in children}
            if isinstance(nesting, tuple):
                return lambda row: tuple(part(row) for part in parts.values())
            return lambda row: {key: part(row) for key, part in parts.items()}

        member = gather(self.nesting, batch, ())
        (count,) = {len(column) for column in columns.values()}
        return [member(row) for row in range(count)]

    def sizes_in(self, value: Any) -> Sizes:
        """The rows and edges that one member has, padding included."""
        sizes = Sizes()
        for leaf, own in zip(self.leaves, self._values(value), strict=True):
            if leaf.axis and hasattr(own, "__len__") and getattr(own, "shape", None) != ():
                sizes[leaf.axis] = max(sizes.get(leaf.axis, 0), len(own))
        return sizes

    def _values(self, value: Any) -> list[Any]:
        found: list[Any] = [None] * len(self.leaves)
        self._split(self.nesting, value, (), found)
        return found

    def _split(self, nesting: Nesting, value: Any, path: tuple[Key, ...], found: list[Any]) -> None:
        if path in self._unread:
            return
        if isinstance(nesting, int):
            found[nesting] = value
            return
        if isinstance(nesting, Padded) and not ragged.is_padded(nesting, value):
            value = ragged.unpadded(nesting, value, path_name(self.role, path))
        for key, child, own in self._children(nesting, value, path):
            self._split(child, own, (*path, key), found)

    def _children(self, nesting: Any, value: Any, path: tuple[Key, ...]) -> list[Any]:
        """The key, the nesting and the value of each part of a Dict or a Tuple."""
        if isinstance(nesting, dict):
            if self._unread and isinstance(value, Mapping):
                value = {key: None for key in nesting if (*path, key) in self._unread} | dict(value)
            if not isinstance(value, Mapping) or value.keys() != nesting.keys():
                raise _wrong_keys(path_name(self.role, path), list(nesting), value)
            return [(key, child, value[key]) for key, child in nesting.items()]
        is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
        if not is_sequence or len(value) != len(nesting):
            raise SpaceError(
                f"{path_name(self.role, path)} should be a tuple of {len(nesting)} parts, "
                f"but is {brief(value)}."
            )
        return [(index, child, value[index]) for index, child in enumerate(nesting)]

    def nest(self, values: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        return _nest(self.nesting, values)

    def is_by_leaf(self, batch: Any) -> bool:
        """Whether a batch is nested as the space is, and is not a list of its members."""
        return isinstance(batch, Mapping) or (
            isinstance(batch, tuple) and isinstance(self.nesting, tuple)
        )

    def split_batch(self, batch: Any) -> list[Any]:
        """The values of each leaf, from a batch in either form."""
        if self.nesting == 0 or self.is_by_leaf(batch):
            return self.split(batch, is_batch=True)
        return [list(values) for values in zip(*map(self.split, batch), strict=True)]

    def difference(self, other: "SpaceTree", *, exact: bool) -> str | None:
        """Describes the first mismatch. Unless `exact`, Box bounds and dtypes may differ."""
        if self.nesting != other.nesting:
            mine, theirs = ([leaf.name for leaf in tree.leaves] for tree in (self, other))
            return f"has the leaves {', '.join(theirs)} in place of {', '.join(mine)}"
        for leaf, twin in zip(self.leaves, other.leaves, strict=True):
            # Bytes from 0 to 255 in place of floats are another space, whatever their treatment.
            same = (leaf.kind, leaf.shape) == (twin.kind, twin.shape)
            same = same and by_dtype(leaf) == by_dtype(twin)
            if same and (exact or leaf.kind != "Box"):
                same = np.array_equal(leaf.low, twin.low) and np.array_equal(leaf.high, twin.high)
            if not same or (exact and leaf.dtype != twin.dtype):
                return f"has {leaf.name} in {twin} in place of {leaf}"
        return None

    def to_space(self) -> gym_spaces.Space[Any]:
        """The inverse of `of`."""

        def visit(nesting: Nesting, is_row: bool = False) -> gym_spaces.Space[Any]:
            if isinstance(nesting, Padded):
                return ragged.space_of(
                    nesting.kind, {k: visit(x, True) for k, x in nesting.items()}
                )
            if isinstance(nesting, dict):
                return gym_spaces.Dict([(key, visit(x, is_row)) for key, x in nesting.items()])  # type: ignore[misc]
            if isinstance(nesting, tuple):
                return gym_spaces.Tuple(visit(x, is_row) for x in nesting)
            leaf = self.leaves[nesting]
            return (_first_row(leaf) if is_row else leaf).to_space()

        return visit(self.nesting)

    def describe(self) -> State:
        """Returns JSON values and arrays, from which `from_description` builds an equal tree."""

        def visit(nesting: Nesting) -> State:
            if isinstance(nesting, dict):
                keys = sorted(nesting, key=key_order)
                order: State = {} if keys == list(nesting) else {"order": list(nesting)}
                order |= {"padded": nesting.kind} if isinstance(nesting, Padded) else {}
                return {"kind": "Dict", "items": [[k, visit(nesting[k])] for k in keys], **order}
            if isinstance(nesting, tuple):
                return {"kind": "Tuple", "items": [visit(child) for child in nesting]}
            leaf = self.leaves[nesting]
            node: State = {"kind": leaf.kind, "low": leaf.low, "high": leaf.high}
            if leaf.treatment != by_dtype(leaf):
                node["treatment"] = leaf.treatment.describe()
            return node

        return visit(self.nesting)

    @classmethod
    def from_description(cls, description: State, role: str) -> Self:
        leaves: list[Leaf] = []

        def visit(node: State, path: tuple[Key, ...]) -> Nesting:
            check_depth(role, path)
            if node["kind"] == "Dict":
                parts = {key: visit(child, (*path, key)) for key, child in node["items"]}
                parts = {key: parts[key] for key in node.get("order", ())} | parts
                return Padded(node["padded"], parts) if "padded" in node else parts
            if node["kind"] == "Tuple":
                return tuple(visit(child, (*path, i)) for i, child in enumerate(node["items"]))
            if node["kind"] not in get_args(Kind):
                raise ValueError(f"{brief(node['kind'])} is not a kind of space")
            leaf = Leaf(role, path, node["kind"], node["low"], node["high"])
            treatment = Treatment(**node["treatment"]) if "treatment" in node else by_dtype(leaf)
            leaves.append(dataclasses.replace(leaf, treatment=treatment))
            return len(leaves) - 1

        return cls(role, visit(description, ()), leaves)


def _first_row(leaf: Leaf) -> Leaf:
    kind: Kind = "Discrete" if leaf.is_categorical and len(leaf.shape) == 1 else leaf.kind
    return Leaf(leaf.role, leaf.path, kind, leaf.low[0, ...], leaf.high[0, ...])


def _padded_in(nesting: Nesting) -> list[Padded]:
    nodes: list[Any] = [nesting]
    for node in nodes:
        nodes += () if isinstance(node, int) else node.values() if isinstance(node, dict) else node
    return [node for node in nodes if isinstance(node, Padded)]


def _hidden_paths(leaves: Sequence[Leaf]) -> set[tuple[Key, ...]]:
    """Those under which only critics see anything."""
    paths: dict[bool, set[tuple[Key, ...]]] = {False: set(), True: set()}
    for leaf in leaves:
        paths[leaf.treatment.is_critic_only] |= {leaf.path[:n] for n in range(len(leaf.path) + 1)}
    return paths[True] - paths[False]


def _nest(nesting: Nesting, values: Sequence[Any]) -> Any:
    if isinstance(nesting, int):
        return values[nesting]
    if isinstance(nesting, dict):
        return {key: _nest(child, values) for key, child in nesting.items()}
    return tuple(_nest(child, values) for child in nesting)


def _wrong_keys(name: str, keys: list[Key], value: Any) -> SpaceError:
    if not isinstance(value, Mapping):
        return SpaceError(f"{name} should be a dict with the keys {keys}, but is {brief(value)}.")
    for key in keys:
        if key not in value:
            return SpaceError(f"{name}[{key!r}] is missing: expected {keys}, got {list(value)}.")
    extra = next(key for key in value if key not in keys)
    return SpaceError(f"{name}[{extra!r}] is not in the space, whose keys are {keys}.")
