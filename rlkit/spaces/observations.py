"""Validates observations and packs them into records of fixed width."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from rlkit.core.aliases import Array
from rlkit.core.array_ops import Ops
from rlkit.core.errors import SpaceError, brief
from rlkit.core.numerics import all_finite
from rlkit.spaces.leaf import Leaf
from rlkit.spaces.tree import SpaceTree

_FEW_FLAGS = 256  # Python checks so many sooner than NumPy does.


class RowError(SpaceError):
    """A fault in one `row` of a batch, which is an env or a step."""

    def __init__(self, cause: str, row: int) -> None:
        super().__init__(cause)
        self.row = row


def each_row(rows: Iterable[int], do: Callable[[int], object]) -> None:
    """The slow way through a batch, which says in which row a fault is."""
    for row in rows:
        try:
            do(row)
        except SpaceError as error:
            raise RowError(str(error), row) from None


class ObservationLayout:
    """Where each leaf of an observation goes.

    An observation is stored as one NumPy record with two fields. `pixels` holds the images of bytes
    or flags as they came. `vector` holds all else: Boxes and MultiBinary raveled, Discrete and
    MultiDiscrete one-hot. `columns[i]` is the slice of leaf `i` in its field.
    """

    def __init__(self, tree: SpaceTree) -> None:
        self.tree = tree
        self.columns: list[slice] = []
        self.vector_width = self.pixel_width = 0
        for leaf in tree.leaves:
            if leaf.is_image:
                self.columns.append(slice(self.pixel_width, self.pixel_width + leaf.size))
                self.pixel_width += leaf.size
            else:
                width = leaf.flat_width
                self.columns.append(slice(self.vector_width, self.vector_width + width))
                self.vector_width += width
        self.width = self.vector_width + self.pixel_width

        self.is_continuous = np.zeros(self.vector_width, bool)
        self.pixel_scale = np.zeros(self.pixel_width, np.float32)
        for leaf, columns in self.placed_leaves():
            if leaf.is_image:
                self.pixel_scale[columns] = pixel_scale_of(leaf)
            elif leaf.kind == "Box" and leaf.dtype != bool and not leaf.treatment.is_raw:
                # Statistics for each cell would give one pattern another meaning in each place.
                self.is_continuous[columns] = not (leaf.is_spatial and leaf.bounded().all())

        # Rounding to float32 before centring would lose a small spread around a large value.
        box_dtypes = [leaf.dtype for leaf in tree.leaves if leaf.kind == "Box"]
        precision = np.result_type(np.float32, *box_dtypes)
        self.record = np.dtype(
            [("vector", precision, (self.vector_width,)), ("pixels", "u1", (self.pixel_width,))],
            align=True,
        )
        self._writers = [_LeafWriter(leaf, columns) for leaf, columns in self.placed_leaves()]
        only = tree.leaves[0]
        is_plain = tree.nesting == 0 and only.kind == "Box" and len(only.shape) == 1
        self.plain_form = (only.shape, only.dtype) if is_plain else None

    @classmethod
    def of_vector(cls, width: int) -> Self:
        return cls(SpaceTree.of(Box(-np.inf, np.inf, (width,), np.float32), "observation"))

    def placed_leaves(self) -> list[tuple[Leaf, slice]]:
        return list(zip(self.tree.leaves, self.columns, strict=True))

    def writer(self, records: Array) -> Callable[[Any, Any], None]:
        """Returns `write(row, observation)`, which copies. Follow it with `check_finite`."""
        vector, targets = records["vector"], list[Any]()
        shape, dtype = self.plain_form or (None, None)

        def write(row: Any, observation: Any) -> None:
            if (
                type(observation) is np.ndarray
                and observation.shape == shape
                and observation.dtype == dtype
            ):
                vector[row] = observation
                return
            if not targets:
                targets.extend(x.bound_to(records) for x in self._writers)
            for write_leaf, value in zip(targets, self.tree.split(observation), strict=True):
                write_leaf(row, value, ())

        return write

    def batch_writer(self, records: Array) -> Callable[[Array, Any], None]:
        """The same for ascending rows and a batch. A fault in one of them is a `RowError`."""
        write, targets = self.writer(records), [x.bound_to(records) for x in self._writers]
        split = functools.partial(self.tree.split, is_batch=True)

        def write_rows(rows: Array, batch: Any) -> None:
            at = slice(None) if len(rows) == len(records) else rows  # A slice is quicker.
            try:
                for write_leaf, values in zip(targets, split(batch), strict=True):
                    if type(values) is not np.ndarray:
                        raise SpaceError  # It may be a list of observations.
                    write_leaf(at, values, rows.shape)
            except SpaceError:
                if (count := len(listed := self.unbatch(batch))) != len(rows):
                    raise SpaceError(f"gave {count} observations for {len(rows)} rows.") from None
                by_row = dict(zip(rows.tolist(), listed, strict=True))
                each_row(by_row, lambda row: write(row, by_row[row]))

        return write_rows

    def check_finite(self, vector: Array) -> None:
        """Raises for NaN or infinity in the `vector` field of one record or many."""
        if all_finite(vector):
            return
        position = tuple(np.argwhere(~np.isfinite(vector))[0])
        for leaf, columns in self.placed_leaves():
            if not leaf.is_image and columns.start <= position[-1] < columns.stop:
                index = [int(i) for i in np.unravel_index(position[-1] - columns.start, leaf.shape)]
                value = "NaN" if np.isnan(vector[position]) else vector[position]
                where = f" at index {index}" if index else ""
                raise SpaceError(f"{leaf.name} should be finite, but holds {value}{where}.")

    def pack(self, observations: list[Any]) -> Array:
        """Returns one validated record for each observation."""
        records = np.empty(len(observations), self.record)
        write = self.writer(records)
        for row, observation in enumerate(observations):
            write(row, observation)
        self.check_finite(records["vector"])
        return records

    def unbatch(self, batch: Any) -> list[Any]:
        """Lists the observations of a list, or of a batch as Gymnasium's vector envs nest it."""
        try:
            return self.tree.members(batch) if self.tree.is_by_leaf(batch) else list(batch)
        except SpaceError:
            raise
        except (TypeError, ValueError):
            raise SpaceError(
                "Expected a list of observations, or a batch in which each leaf has the same "
                f"first dimension, but got {brief(batch)}. For one observation, call act()."
            ) from None

    def feature_shape(self, index: int) -> tuple[int, ...]:
        """The shape in which an encoder sees a leaf: its own, or its one-hot width."""
        leaf, columns = self.tree.leaves[index], self.columns[index]
        width = columns.stop - columns.start
        if leaf.is_categorical and leaf.axis:
            return leaf.shape[0], width // leaf.shape[0]
        return (width,) if leaf.is_categorical or not leaf.shape else leaf.shape

    def leaves_in(self, ops: Ops, vector: Any, pixels: Any) -> list[Any]:
        """Each leaf of a batch, in its `feature_shape`."""
        return [
            ops.reshape((pixels if leaf.is_image else vector)[:, at], (-1, *self.feature_shape(i)))
            if leaf.size
            else ops.zeros(pixels if vector is None else vector, leaf.shape)
            for i, (leaf, at) in enumerate(self.placed_leaves())
        ]


def pixel_scale_of(leaf: Leaf) -> float:
    """The factor that a leaf's values get on their way to a network, unless they are normalised."""
    return 1 / max(int(leaf.high.max()), 1) if leaf.is_image and not leaf.treatment.is_raw else 1.0


def one_hot_offsets(leaf: Leaf) -> Array:
    """What to add to each component of a categorical leaf, to get the place of its 1."""
    counts = leaf.choice_counts()
    return np.cumsum(counts) - counts - leaf.low.ravel().astype(np.int64)


class _LeafWriter:
    """Checks and stores the values of one leaf: of one observation, or of a `batch` of that shape."""

    def __init__(self, leaf: Leaf, columns: slice) -> None:
        self._leaf, self._columns = leaf, columns
        self._field = "pixels" if leaf.is_image else "vector"
        self._is_one_hot = leaf.is_categorical
        if self._is_one_hot:
            self._offsets = one_hot_offsets(leaf)
            self._single = range(0) if leaf.shape else range(int(leaf.low), int(leaf.high) + 1)
        self._is_ranged = leaf.is_image or leaf.kind == "MultiBinary"
        self._largest = 255 if leaf.kind == "Box" and leaf.dtype == np.uint8 else 1
        self._fitting = (np.dtype(bool), leaf.dtype) if leaf.kind == "Box" else (np.dtype(bool),)

    def bound_to(self, records: Array) -> Callable[[Any, Any, tuple[int, ...]], None]:
        """Returns `write(rows, value, batch)`."""
        target = records[self._field][..., self._columns]
        if self._is_one_hot:
            return functools.partial(self._write_one_hot, target)
        return functools.partial(self._write, target.reshape(*records.shape, *self._leaf.shape))

    def _write(self, target: Array, rows: Any, value: Any, batch: tuple[int, ...]) -> None:
        array = self._leaf.as_array(value, batch)
        if self._is_ranged and array.dtype not in self._fitting:
            is_few = array.size <= _FEW_FLAGS
            if not (is_few and set(array.ravel().tolist()) <= {0, 1}):
                self._leaf.require_member(array, 0, self._largest)
        target[rows] = array

    def _write_one_hot(self, target: Array, rows: Any, value: Any, batch: tuple[int, ...]) -> None:
        leaf = self._leaf
        target[rows] = 0
        if isinstance(value, int | np.integer) and int(value) in self._single:
            target[rows][int(value) - self._single[0]] = 1
            return
        array = leaf.as_array(value, batch)
        leaf.require_member(array, leaf.low, leaf.high)
        ones = self._offsets + array.reshape(*batch, -1).astype(np.int64)
        if batch:
            target[np.arange(len(target))[rows, None], ones] = 1
        else:
            target[rows][ones] = 1
