"""A table's rows where they lie, padding included, in operations that every runtime has."""

from typing import Any

from rlkit.networks.backend import keras
from rlkit.spaces.network_inputs import TableBatch


class PaddedRows:
    """The `Rows` of an export, for any number of them. It takes Keras's symbolic tensors too."""

    def __init__(self, table: TableBatch) -> None:
        # LiteRT's converter would fold a product with 0 into a constant of no rows.
        ops, ones = keras.ops, _flags(keras.ops.abs(table.rows[:, :, :1]) + 1)
        self.features, self.edge_features = table.rows, table.edges
        self.is_real = ones if table.mask is None else _flags(table.mask)
        self.counts = ops.sum(self.is_real, axis=1)
        if table.edge_links is not None:
            numbers = ops.transpose(ops.cumsum(ones, axis=1) - 1, (0, 2, 1))
            # For each end of an edge, a flag at its node: [batch, edges, rows].
            self._ends = [
                (1 - _flags(table.edge_links[:, :, end : end + 1] - numbers))
                * _flags(table.edge_mask)
                for end in (0, 1)
            ]

    def spread(self, values: Any) -> Any:
        return keras.ops.expand_dims(values, 1)

    def sum(self, values: Any) -> Any:
        return keras.ops.sum(values * self.is_real, axis=1)

    def max(self, values: Any) -> Any:
        return keras.ops.max(values * self.is_real, axis=1)

    def by_slot(self, scores: Any) -> Any:
        return keras.ops.sum(scores, axis=2)

    def of_slots(self, numbers: Any) -> Any:
        return keras.ops.expand_dims(numbers, 2)

    def degrees(self) -> Any:
        ones = self.at(0, self.is_real)
        return self.into(0, ones) + self.into(1, ones)

    def at(self, end: int, values: Any) -> Any:
        return keras.ops.matmul(self._ends[end], values)

    def into(self, end: int, values: Any) -> Any:
        return keras.ops.matmul(keras.ops.transpose(self._ends[end], (0, 2, 1)), values)


def _flags(values: Any) -> Any:
    return keras.ops.cast(keras.ops.abs(values) > 0, "float32")
