"""What a network reads of an observation that has tables, or leaves that only critics see."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlkit.core.aliases import Array
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.spaces.actions import ActionLayout
from rlkit.spaces.leaf import Part
from rlkit.spaces.observations import ObservationLayout


class TableBatch(NamedTuple):
    """A batch of one table. Each part has the shape [batch, rows or edges, width], or is None."""

    rows: Any
    mask: Any = None
    edges: Any = None
    edge_mask: Any = None
    edge_links: Any = None


@dataclasses.dataclass
class Table:
    """For each part, the indices of its leaves in the observation, and its width in one row."""

    key: str
    leaves: dict[Part, list[int]] = dataclasses.field(default_factory=dict)
    widths: dict[Part, int] = dataclasses.field(default_factory=dict)


class Pick(NamedTuple):
    table: int
    leaf: int  # Of the action.
    columns: slice  # Of its logits among the outputs.


class NetworkInputs:
    """`layout` has the leaves that are read as they are, or is None. `tables` has the others."""

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        *,
        is_critic: bool = False,
        keeps_tables: bool = False,
    ) -> None:
        """With `keeps_tables`, their leaves are in `layout` too, for a model that reads them itself."""
        self._whole, tables, plain = observations, dict[str, Table](), []
        self._runs: dict[bool, list[slice]] = {False: [], True: []}
        for index, (leaf, columns) in enumerate(observations.placed_leaves()):
            if leaf.treatment.is_critic_only and not is_critic:
                continue
            if leaf.axis is None or keeps_tables:
                plain.append(leaf)
                self._runs[leaf.is_image].append(columns)
                continue
            if leaf.treatment.part == "edges" and (leaf.low == leaf.high).all():
                continue  # Gymnasium gives a Graph no links unless its edges have a space.
            table, part = tables.setdefault(leaf.axis[0], Table(leaf.axis[0])), leaf.treatment.part
            table.leaves.setdefault(part, []).append(index)
            width = (columns.stop - columns.start) // leaf.shape[0]
            table.widths[part] = table.widths.get(part, 0) + width
        self.tables, self.layout = list(tables.values()), None
        if any(leaf.size for leaf in plain):
            self.layout = ObservationLayout(observations.tree.only(plain))
        self.picks, start = list[Pick](), actions.box_width
        for index, leaf in enumerate(actions.tree.leaves):
            count = 0 if leaf.kind == "Box" else int(leaf.choice_counts().sum())
            if leaf.axis and leaf.axis[0] in tables:
                place = list(tables).index(leaf.axis[0])
                self.picks.append(Pick(place, index, slice(start, start + count)))
            start += count
        # A head has one output for each pick, and each row's score is added to that.
        self.saved_outputs = sum(x.columns.stop - x.columns.start - 1 for x in self.picks)

    def plain(self, ops: Ops, vector: Any, pixels: Any) -> tuple[Any, Any]:
        """The `vector` and `pixels` of `layout`."""
        return _joined(ops, vector, self._runs[False]), _joined(ops, pixels, self._runs[True])

    def of_columns(self, values: Array) -> Array:
        """Takes a value for each column of the whole `vector`, and keeps those of `layout`."""
        return self.plain(NUMPY, values[None], None)[0][0]

    def tables_in(self, ops: Ops, vector: Any) -> list[TableBatch]:
        def rows_of(index: int) -> Any:
            columns, count = self._whole.columns[index], self._whole.tree.leaves[index].shape[0]
            width = (columns.stop - columns.start) // count
            return ops.reshape(vector[:, columns], (-1, count, width))

        return [self.table_of(ops, table, rows_of) for table in self.tables]

    @staticmethod
    def table_of(ops: Ops, table: Table, rows_of: Any) -> TableBatch:
        """`rows_of` maps the index of a leaf to its values [batch, rows, width]."""
        parts = {part: [*map(rows_of, leaves)] for part, leaves in table.leaves.items()}
        return TableBatch(**{part: ops.concat(own) for part, own in parts.items()})

    def with_scores(self, ops: Ops, head: Any, scores: Sequence[Any]) -> Any:
        """Puts each pick's scores [batch, rows] in the place of its one output of the head."""
        parts, done, saved = [], 0, 0
        for pick, own in zip(self.picks, scores, strict=True):
            place = pick.columns.start - saved
            parts += [head[:, done:place], own + head[:, place : place + 1]]
            done, saved = place + 1, saved + pick.columns.stop - pick.columns.start - 1
        return ops.concat([*parts, head[:, done:]]) if parts else head


def _joined(ops: Ops, array: Any, runs: list[slice]) -> Any:
    if array is None:
        return None
    return ops.concat([array[:, run] for run in runs or [slice(0)]])
