"""Applies the settings that make tables of entities, name the actions that pick rows, and hide leaves."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlkit.core.errors import SpaceError, brief, suggestion
from rlkit.spaces.leaf import Leaf
from rlkit.spaces.ragged import MAX_EDGES, MAX_ROWS
from rlkit.spaces.tree import Sizes, SpaceTree

WHOLE = "observation"  # The name of an observation that has no keys.
EVALUATION_MARGIN = 4  # One env's observation takes little room, so it gets so much more.
_MOST_MOVES = 9  # A Discrete of no more options is as likely to be a set of moves.
_LEAST_ROWS, _UNSEEN_ROWS, _EDGES_PER_ROW = 32, 128, 8


@dataclasses.dataclass(frozen=True)
class EntityOptions:
    """Each field but the last is the setting of that name."""

    entities: Mapping[str, Any] | None = None
    picks: str = "auto"
    max_rows: int | None = None
    max_edges: int | None = None
    critic_only: Sequence[str] = ()
    margin: int = 1  # Of room in a Sequence or a Graph, beyond the usual.


UNTRAINED = EntityOptions(picks="none", margin=EVALUATION_MARGIN)  # For a function, or for a check.


def parse_picks(text: str) -> dict[str, str] | None:
    """Maps keys of the action to keys of the observation. It is None for "auto"."""
    if text in ("auto", "none"):
        return None if text == "auto" else {}
    pairs = [[word.strip() for word in x.rpartition("=")[::2]] for x in text.split(",")]
    if not all(table for _, table in pairs):
        raise ValueError("it takes auto, none, a table's key, or pairs such as job=jobs,tool=tools")
    return {pair[0]: pair[1] for pair in pairs}


def declared(
    observations: SpaceTree,
    actions: SpaceTree,
    options: EntityOptions,
    mask_key: str | None,
    seen: Callable[[], Sizes],
) -> tuple[SpaceTree, SpaceTree]:
    """`seen` gives the most rows and edges in some first observations, or nothing."""
    leaves = _with_tables(observations.leaves, options.entities or {})
    tree = observations.with_leaves(leaves)
    picked = _picked(tree, actions, parse_picks(options.picks), seen)
    for action, table in picked.items():
        if (mask := _mask_of(action, leaves, mask_key)) is not None and mask.axis is None:
            leaves[leaves.index(mask)] = _in_table(mask, table, is_raw=True)
    tree = observations.with_leaves(_with_hidden(leaves, options.critic_only, picked, mask_key))
    choosing = [x.treated(table=picked[x]) if x in picked else x for x in actions.leaves]
    return tree.resized(_capacities(tree, picked, options, seen)), actions.with_leaves(choosing)


def settings_of(observations: SpaceTree, actions: SpaceTree) -> dict[str, Any]:
    """The `entities` and `picks` that give these tables at any size, if there are any."""
    tables = [leaf for leaf in observations.leaves if leaf.axis]
    flags = {x.treatment.table: _key(x) for x in tables if x.treatment.part == "mask"}
    entities = {
        _key(leaf): flags.get(leaf.treatment.table, "none")
        for leaf in tables
        if leaf.treatment.part == "rows" and leaf.treatment.table not in observations.ragged_tables
    }
    picks = [f"{x.keys[0]}={x.treatment.table}".lstrip("=") for x in actions.leaves if x.axis]
    return {"entities": entities or None, "picks": ",".join(picks) or "none"} if tables else {}


def likely_tables(observations: SpaceTree, actions: SpaceTree) -> list[tuple[Leaf, dict[str, str]]]:
    """Boxes with as many rows as some flags or a Discrete has entries, each with its `entities`."""
    plain = [leaf for leaf in observations.leaves if not (leaf.axis or leaf.is_spatial)]
    is_binary = (
        x for x in plain if not x.is_categorical and (x.low == 0).all() and (x.high == 1).all()
    )
    flags = {leaf.size: _key(leaf) for leaf in is_binary if len(leaf.shape) == 1}
    counts = {int(leaf.choice_counts()[0]) for leaf in actions.leaves if leaf.kind == "Discrete"}
    return [
        (leaf, {_key(leaf): flags.get(leaf.shape[0], "none")})
        for leaf in plain
        if leaf.kind == "Box"
        and len(leaf.shape) == 2
        and leaf.shape[0] in {*flags, *counts} - {1, 2}
    ]


def room_for(rows: int, edges: int, margin: int = 1) -> tuple[int, int]:
    """The rows and edges to make room for, given the most that were seen at a reset."""
    wanted = max(2 * rows, _LEAST_ROWS), max(2 * edges, _EDGES_PER_ROW * max(rows, _LEAST_ROWS))
    rows, edges = (margin * -(-count // _LEAST_ROWS) * _LEAST_ROWS for count in wanted)
    return min(rows, MAX_ROWS), min(edges, MAX_EDGES)


def _key(leaf: Leaf) -> str:
    return leaf.keys[0] or WHOLE


def _under(name: str, leaves: Sequence[Leaf], setting: str) -> list[Leaf]:
    known = {key or WHOLE for leaf in leaves for key in leaf.keys[:-1] or [""]}
    if name not in known:
        advice = suggestion(name, known) or f" Its parts are {brief(sorted(known))}."
        raise SpaceError(f"{setting} names {brief(name)}, which the observation lacks.{advice}")
    return [leaf for leaf in leaves if name in leaf.keys or not leaf.path]


def _in_table(leaf: Leaf, table: str, **more: Any) -> Leaf:
    return leaf.treated(content="vector", height_axis=0, table=table, **more)


def _with_tables(given: Sequence[Leaf], entities: Mapping[str, Any]) -> list[Leaf]:
    """Keys that name the same flags are one table."""
    tables: dict[object, tuple[Leaf | None, list[Leaf]]] = {}
    for name, flags_name in entities.items():
        named = [] if flags_name in (None, "none") else _under(str(flags_name), given, "entities")
        flags = named[0] if named else None
        if flags and (len(named) > 1 or flags.is_categorical or flags.shape != (flags.size,)):
            raise SpaceError(
                f"entities takes {flags_name!r} for the flags of the real rows, but that is no "
                "MultiBinary or Box with one axis."
            )
        own = [leaf for leaf in _under(str(name), given, "entities") if leaf is not flags]
        tables.setdefault(flags or name, (flags, []))[1].extend(own)
    leaves = list(given)
    for flags, features in tables.values():
        if not features:
            raise SpaceError("entities names flags alone. Write it as {table: flags}.")
        first = min(features, key=given.index)
        for leaf in (*features, *([flags] if flags else [])):
            _require_row_axis(leaf, first, is_taken=leaves[given.index(leaf)].axis is not None)
            more = {"part": "mask", "is_raw": True} if leaf is flags else {}
            leaves[given.index(leaf)] = _in_table(leaf, _key(first), **more)
    return leaves


def _require_row_axis(leaf: Leaf, first: Leaf, *, is_taken: bool) -> None:
    if is_taken:
        raise SpaceError(
            f"entities names {leaf.name}, which is in a table already. A Sequence or a Graph needs "
            "no setting."
        )
    if not leaf.size or not leaf.shape or leaf.shape[:1] != first.shape[:1]:
        raise SpaceError(
            f"Each part of a table needs a first axis with an entry for each row, but {leaf.name} "
            f"has shape {leaf.shape}, and {first.name} has {first.shape}."
        )
    if leaf.shape[0] > MAX_ROWS:
        raise SpaceError(f"{leaf.name} has {leaf.shape[0]:,} rows, and the limit is {MAX_ROWS:,}.")
    if leaf.is_categorical and ((leaf.low != leaf.low[0]) | (leaf.high != leaf.high[0])).any():
        raise SpaceError(f"The rows of {leaf.name} differ in their options. Make them alike.")


def _picked(
    tree: SpaceTree, actions: SpaceTree, named: dict[str, str] | None, seen: Callable[[], Sizes]
) -> dict[Leaf, str]:
    """The table of each action that picks a row."""
    if named is None:
        return {x: table for x in actions.leaves if (table := _guessed(x, tree, actions, seen))}
    picked = {}
    for action_name, name in named.items():
        found = [x for x in actions.leaves if action_name in x.keys and x.kind == "Discrete"]
        tables = {leaf.treatment.table for leaf in _under(name, tree.leaves, "picks")}
        if len(found) != 1 or len(tables) != 1 or (table := tables.pop()) is None:
            raise SpaceError(
                f"picks must pair one Discrete of the action with one table, and {action_name!r} "
                f"with {name!r} does not. A table is a Sequence, a Graph or a key of entities."
            )
        rows, count = tree.sizes[table, False], int(found[0].choice_counts()[0])
        if table not in tree.ragged_tables and rows != count:
            raise SpaceError(f"{found[0].name} has {count} options, and {name!r} has {rows} rows.")
        picked[found[0]] = table
    return picked


def _guessed(
    action: Leaf, tree: SpaceTree, actions: SpaceTree, seen: Callable[[], Sizes]
) -> str | None:
    rows = {table: count for (table, is_edges), count in tree.sizes.items() if not is_edges}
    fixed = {table: count for table, count in rows.items() if table not in tree.ragged_tables}
    if action.kind != "Discrete":
        for table in (x for x in fixed if action.shape[:1] == (fixed[x],) and fixed[x] > 1):
            raise SpaceError(
                f"{action.name} has an entry for each row of {table!r}, but only a Discrete can "
                'refer to rows. If it has nothing to do with them, set picks="none".'
            )
        return None
    count = int(action.choice_counts()[0])
    fitting, is_sure = [table for table in fixed if fixed[table] == count], True
    if not fitting:
        longest = {table: seen().get((table, False), 0) for table in rows.keys() - fixed.keys()}
        fitting = [table for table in longest if longest[table] == count]
        is_sure = bool(fitting) or count > _MOST_MOVES
        fitting = fitting or [table for table in longest if longest[table] < count]
    if len(fitting) > 1 or (fitting and not is_sure):
        example = f"{action.keys[0]}={min(fitting)}".lstrip("=")
        raise SpaceError(
            f"It is unclear whether {action.name}, which is {action}, picks a row of "
            f'{" or ".join(map(repr, sorted(fitting)))}. Set picks="{example}" if it does, and '
            'picks="none" if no action picks a row.'
        )
    return fitting[0] if fitting else None


def _mask_of(action: Leaf, leaves: Sequence[Leaf], mask_key: str | None) -> Leaf | None:
    """The leaf under `mask_key` that narrows this pick. It is one more feature of the rows."""
    for leaf in (x for x in leaves if mask_key in x.keys[:-1]):
        below = leaf.path[leaf.keys[::-1].index(str(mask_key)) :]
        if below in ((), action.path):
            if leaf.shape != (action.choice_counts()[0],) and not leaf.axis:
                raise SpaceError(
                    f"{action.name} picks a row, so it needs a mask of its own with a flag for each, "
                    f"and {leaf.name} is {leaf}. Make the mask a Dict with the action's keys."
                )
            return leaf
    return None


def _with_hidden(
    given: list[Leaf], names: Sequence[str], picked: dict[Leaf, str], mask_key: str | None
) -> list[Leaf]:
    hidden = {leaf for name in names for leaf in _under(name, given, "critic_only")}
    rows = [x for x in given if x.axis and x.treatment.part == "rows" and x not in hidden]
    shown = {leaf.treatment.table for leaf in rows}
    for leaf in given:
        table, part = leaf.treatment.table, leaf.treatment.part
        if table is not None and table not in shown:
            hidden.add(leaf)
        is_needed = table in shown and part not in ("rows", "edges")
        is_picked = table in picked.values() and table not in shown
        if leaf in hidden and (is_needed or is_picked or mask_key in leaf.keys):
            raise SpaceError(f"critic_only hides {leaf.name}, which the policy needs to act.")
    if all(leaf in hidden or not leaf.size for leaf in given):
        raise SpaceError("critic_only leaves nothing of the observation for the policy.")
    return [leaf.treated(is_critic_only=True) if leaf in hidden else leaf for leaf in given]


def _capacities(
    tree: SpaceTree, picked: dict[Leaf, str], options: EntityOptions, seen: Callable[[], Sizes]
) -> Sizes:
    """A table that is picked from has a row for each option. The others share their sizes."""
    axes = [axis for axis in tree.sizes if axis[0] in tree.ragged_tables]
    sizes = {(table, False): int(x.choice_counts()[0]) for x, table in picked.items()}
    for action, table in picked.items():
        if not sizes[table, False] == action.choice_counts()[0] <= MAX_ROWS:
            raise SpaceError(
                f"{action.name} is {action}, but the actions that pick from {table!r} need one "
                f"number of options, of at most {MAX_ROWS:,}."
            )
    given = options.max_rows, options.max_edges
    usual = _UNSEEN_ROWS, _UNSEEN_ROWS * _EDGES_PER_ROW
    if any(axis not in sizes and not given[axis[1]] for axis in axes) and seen():
        rows, edges = (max(n * (x[1] == side) for x, n in seen().items()) for side in (False, True))
        usual = room_for(rows, edges, options.margin)
    return {axis: sizes.get(axis) or given[axis[1]] or usual[axis[1]] for axis in axes}
