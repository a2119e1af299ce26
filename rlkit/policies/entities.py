"""The layers that read tables and graphs. They have the same weights for every row.

Each row is embedded. In a graph, each round then adds what a
node's neighbours hold. The mean and the maximum over the rows go on to the hidden layers, and the last
of those helps to give each row a score, for an action that picks one. No output depends on the order
of the rows, or on the padding.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rlkit.core.array_ops import Ops
from rlkit.spaces.network_inputs import NetworkInputs, TableBatch

Layers = Mapping[str, Any]  # Dense ones, by the names that `layer_shapes` gives.


class Rows(Protocol):
    """A batch of one table. Values "of rows" and "of edges" lie as the implementation likes."""

    features: Any  # Of rows.
    counts: Any  # [batch, 1].
    edge_features: Any  # Or None.

    def spread(self, values: Any) -> Any:
        """Gives each row its example's values [batch, width]."""

    def sum(self, values: Any) -> Any: ...

    def max(self, values: Any) -> Any:
        """For values that are not negative."""

    def by_slot(self, scores: Any) -> Any:
        """Maps one number of each row to [batch, rows]."""

    def of_slots(self, numbers: Any) -> Any:
        """The inverse."""

    def degrees(self) -> Any: ...

    def at(self, end: int, values: Any) -> Any:
        """Gives each edge the values of the node at its start (0) or its end (1)."""

    def into(self, end: int, values: Any) -> Any:
        """Sums values of edges at the nodes there."""


class PackedRows:
    """Lists the real rows of all examples end to end, so that padding costs no arithmetic."""

    def __init__(self, ops: Ops, table: TableBatch) -> None:
        self._ops, (batch, self._slots, _) = ops, table.rows.shape
        self._size = batch * self._slots
        mask = np.ones((batch, self._slots, 1), np.float32) if table.mask is None else table.mask
        self._kept = ops.flatnonzero(is_real := mask != 0)
        self._examples = ops.segments(self._kept // self._slots, batch, True)
        self.features, self.edge_features = self._packed(table.rows, self._kept), None
        self.counts = ops.sum(ops.cast(is_real, np.float32), 1)
        if table.edge_links is None:
            return
        edges = ops.flatnonzero(table.edge_mask != 0)
        if table.edges is not None:
            self.edge_features = self._packed(table.edges, edges)
        places = ops.cumsum(ops.cast(ops.reshape(is_real, (-1,)), np.int64))
        links = ops.cast(self._packed(table.edge_links, edges), np.int64)
        owners, count = edges // table.edge_links.shape[1], ops.length(self._kept)
        beyond = owners // batch * (count + 1)  # `flatnonzero` may pad its result, past the end.
        ends = [
            ops.take(places, owners * self._slots + links[:, end]) - 1 + beyond for end in (0, 1)
        ]
        self._nodes = [ops.segments(nodes, count) for nodes in ends]

    def _packed(self, values: Any, kept: Any) -> Any:
        return self._ops.take(self._ops.reshape(values, (-1, values.shape[2])), kept)

    def spread(self, values: Any) -> Any:
        return self._examples.spread(values)

    def sum(self, values: Any) -> Any:
        return self._examples.sum(values)

    def max(self, values: Any) -> Any:
        return self._examples.max(values)

    def by_slot(self, scores: Any) -> Any:
        slots = self._ops.segments(self._kept, self._size, True)
        return self._ops.reshape(slots.sum(scores), (-1, self._slots))

    def of_slots(self, numbers: Any) -> Any:
        return self._packed(numbers[:, :, None], self._kept)

    def degrees(self) -> Any:
        ones = self.at(0, self.features[:, :1] * 0 + 1)
        return self.into(0, ones) + self.into(1, ones)

    def at(self, end: int, values: Any) -> Any:
        return self._nodes[end].spread(values)

    def into(self, end: int, values: Any) -> Any:
        return self._nodes[end].sum(values)


def layer_shapes(
    inputs: NetworkInputs, size: int, rounds: int, plain_width: int, context_width: int
) -> dict[str, tuple[int, int]]:
    """The inputs and units of each layer. `context_width` is 0 for a network that picks no rows."""
    shapes: dict[str, tuple[int, int]] = {}
    for index, table in enumerate(inputs.tables):
        is_graph = "edge_links" in table.widths
        own = {"row": (table.widths["rows"] + is_graph, size)}
        if plain_width and all(pick.table != index for pick in inputs.picks):
            own["rest"] = plain_width, size  # A pick's scores get it through their context.
        own |= {"edge": (table.widths["edges"], size)} if "edges" in table.widths else {}
        for number in range(rounds if is_graph else 1):
            own[f"round_{number}"] = (3 * size if is_graph else size), size
        shapes |= {f"table_{index}_{name}": shape for name, shape in own.items()}
    for index in range(len(inputs.picks) if context_width else 0):
        own = {"row": (size, size), "context": (context_width, size), "score": (size, 1)}
        shapes |= {f"pick_{index}_{name}": shape for name, shape in own.items()}
    return shapes


def pooled_width(inputs: NetworkInputs, size: int) -> int:
    return sum(2 * size + 1 + ("edge_links" in table.widths) for table in inputs.tables)


def embed(
    ops: Ops, layers: Layers, inputs: NetworkInputs, tables: Sequence[Rows], rest: Any
) -> tuple[list[Any], list[Any]]:
    """Returns each table's embedded rows, and arrays [batch, ...] that sum up the tables."""
    relu, embedded, pooled = ops.activations["relu"], [], []
    for index, (table, rows) in enumerate(zip(inputs.tables, tables, strict=True)):
        own = {n.removeprefix(f"table_{index}_"): layer for n, layer in layers.items()}
        is_graph, x, counts = "edge_links" in table.widths, _damped(ops, rows.features), rows.counts
        shares = 1 / ops.maximum(counts, np.float32(1))
        if is_graph:
            # In units of the mean degree, a graph of another density looks familiar.
            usual = ops.maximum(rows.sum(degrees := rows.degrees()) * shares, np.float32(1))
            unit = rows.spread(1 / usual)
            x = ops.concat([x, degrees * unit - 1])
            pooled.append(ops.log1p(usual) - 1)
        x = ops.dense(own["row"], x)
        x = relu(x + rows.spread(ops.dense(own["rest"], rest)) if "rest" in own else x)
        edges = ops.dense(own["edge"], rows.edge_features) if "edge" in own else None
        for layer in itertools.takewhile(bool, (own.get(f"round_{n}") for n in itertools.count())):
            if is_graph:
                sent = [rows.at(end, x) for end in (0, 1)]
                sent = sent if edges is None else [relu(message + edges) for message in sent]
                along, against = rows.into(1, sent[0]), rows.into(0, sent[1])
                x = ops.concat([x, (along + against) * unit, (along - against) * unit])
            x = relu(ops.dense(layer, x))
        embedded.append(x)
        pooled += [rows.sum(x) * shares, rows.max(x), ops.log1p(counts) / 2 - 1]
    return embedded, pooled


def _damped(ops: Ops, x: Any) -> Any:
    """Grows like a logarithm beyond 1. A larger instance has features that training never saw."""
    inner = ops.minimum(ops.maximum(x, np.float32(-1)), np.float32(1))
    return inner + inner * ops.log1p(inner * (x - inner))


def scores(
    ops: Ops,
    layers: Layers,
    inputs: NetworkInputs,
    tables: Sequence[Rows],
    embedded: Sequence[Any],
    context: Any,
) -> list[Any]:
    """For each pick, a number for each row, as [batch, rows]."""
    results = []
    for index, pick in enumerate(inputs.picks):
        row, given, score = (layers[f"pick_{index}_{name}"] for name in ("row", "context", "score"))
        rows = tables[pick.table]
        x = ops.dense(row, embedded[pick.table]) + rows.spread(ops.dense(given, context))
        results.append(rows.by_slot(ops.dense(score, ops.activations["relu"](x))))
    return results


def picked(
    ops: Ops, inputs: NetworkInputs, tables: Sequence[Rows], embedded: Sequence[Any], actions: Any
) -> Any:
    """Replaces the one-hot code of each pick among a critic's `actions` by the row that it picks."""
    parts, done = [], 0
    for table, _, columns in inputs.picks:
        rows = tables[table]
        chosen = rows.sum(embedded[table] * rows.of_slots(actions[:, columns]))
        parts += [actions[:, done : columns.start], chosen]
        done = columns.stop
    return ops.concat([*parts, actions[:, done:]])
