"""One array of a space, and how networks take it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from gymnasium import spaces as gym_spaces

from rlkit.core.aliases import Array
from rlkit.core.errors import SpaceError, brief

Key: TypeAlias = str | int
Kind: TypeAlias = Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary"]
Content: TypeAlias = Literal["vector", "pixels", "planes", "codes"]
Part: TypeAlias = Literal["rows", "mask", "edges", "edge_mask", "edge_links"]

# Envs often write "no bound" as the largest float32.
_HUGE = 1e30


@dataclasses.dataclass(frozen=True)
class Treatment:
    """How networks take a leaf. An image's width is the axis after its height.

    `pixels` are downsampled, `planes` keep their resolution, and `codes` are categories. A leaf of
    a `table` has an entry for each of its rows or edges, on its first axis. An action with a
    `table` picks one of its rows.
    """

    content: Content = "vector"
    height_axis: int = 0
    is_raw: bool = False  # Neither normalised nor scaled.
    table: str | None = None
    part: Part = "rows"
    is_critic_only: bool = False

    def __post_init__(self) -> None:
        if self.content not in get_args(Content):
            raise ValueError(f"{brief(self.content)} is not a kind of image")

    def describe(self) -> dict[str, Any]:
        """Stored studies hold a digest of this, so the last three fields come only where they count."""
        fields, usual = dataclasses.asdict(self), Treatment()
        rare = ("table", "part", "is_critic_only")
        return {n: x for n, x in fields.items() if n not in rare or x != getattr(usual, n)}


def path_name(role: str, path: Sequence[Key]) -> str:
    return role + "".join(f"[{key!r}]" for key in path)


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space. Bounds are inclusive, and have the leaf's shape and dtype."""

    role: str
    path: tuple[Key, ...]
    kind: Kind
    low: Array
    high: Array
    treatment: Treatment = dataclasses.field(default_factory=Treatment)

    @property
    def name(self) -> str:
        return path_name(self.role, self.path)

    @property
    def keys(self) -> list[str]:
        """Its path as in "arm/camera", then those of the parts around it. The last is ""."""
        return ["/".join(map(str, self.path[:depth])) for depth in range(len(self.path), -1, -1)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.low.dtype

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("Discrete", "MultiDiscrete")

    @property
    def is_spatial(self) -> bool:
        """Whether the built-in encoder convolves it."""
        return self.treatment.content != "vector"

    @property
    def is_image(self) -> bool:
        """Whether it is spatial and made of bytes or flags, and so is stored among the `pixels`."""
        is_bytes = self.kind == "Box" and self.dtype in (np.uint8, bool)
        return self.is_spatial and (is_bytes or self.kind == "MultiBinary")

    @functools.cached_property
    def blank(self) -> Array:
        """Its member that is nearest to 0."""
        return np.asarray(np.minimum(np.maximum(self.low, self.dtype.type(0)), self.high))

    @functools.cached_property
    def axis(self) -> tuple[str, bool] | None:
        """What its first axis counts: the key of a table, and whether it is that table's edges."""
        table, part = self.treatment.table, self.treatment.part
        return None if table is None else (table, part.startswith("edge"))

    def treated(self, **changes: Any) -> "Leaf":
        return dataclasses.replace(self, treatment=dataclasses.replace(self.treatment, **changes))

    def with_rows(self, count: int) -> "Leaf":
        """For a leaf of a table, or an action that picks a row."""
        if not self.shape:
            return dataclasses.replace(self, high=np.array(int(self.low) + count - 1, self.dtype))
        if count == self.shape[0]:
            return self
        ends = self.low.min(axis=0), self.high.max(axis=0)
        low, high = (np.repeat(np.asarray(end)[None], count, axis=0) for end in ends)
        return dataclasses.replace(self, low=low, high=high)

    @property
    def flat_width(self) -> int:
        """Its columns in a flat observation or a mask: one for each option, or else each component."""
        return int(self.choice_counts().sum()) if self.is_categorical else self.size

    def choice_counts(self) -> Array:
        """The number of values of each component of a leaf that is not a Box."""
        return self.high.ravel().astype(np.int64) - self.low.ravel().astype(np.int64) + 1

    def bounded(self) -> Array:
        """Whether each component has two real bounds, not infinities or its dtype's limits."""
        low, high = self.low.ravel().astype(np.float64), self.high.ravel().astype(np.float64)
        wide_integer = self.dtype.kind in "iu" and self.dtype.itemsize >= 4
        limit = 0.999 * np.iinfo(self.dtype).max if wide_integer else _HUGE
        return (low > -limit) & (high < limit)

    def as_array(self, value: Any, batch: tuple[int, ...] = ()) -> Array:
        """Checks that `value` is numeric and has this leaf's shape."""
        try:
            array = np.asarray(value)
        except (ValueError, TypeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise SpaceError(f"{self.name} should be numbers in {self}, but is {brief(value)}.")
        if array.shape != batch + self.shape:
            raise SpaceError(
                f"{self.name} should have shape {batch + self.shape} for {self}, "
                f"but has shape {array.shape}."
            )
        return array

    def require_member(self, array: Array, low: Any, high: Any) -> None:
        """Raises unless all values are from `low` to `high`, and whole where the dtype is."""
        is_valid = (low <= array) & (array <= high)
        if array.dtype.kind == "f":
            is_valid &= np.isfinite(array) & (self.dtype.kind == "f" or array == np.rint(array))
        if not is_valid.all():
            value = array[~is_valid].flat[0]
            raise SpaceError(
                f"{self.name} should be in {self}, but holds {'NaN' if value != value else value}."
            )

    def to_space(self) -> gym_spaces.Space[Any]:
        if self.kind == "Box":
            return gym_spaces.Box(self.low, self.high, dtype=self.dtype.type)
        if self.kind == "MultiBinary":
            return gym_spaces.MultiBinary(self.shape)
        counts = self.choice_counts().reshape(self.shape)
        if self.kind == "Discrete":
            return gym_spaces.Discrete(int(counts), start=int(self.low), dtype=self.dtype.type)
        return gym_spaces.MultiDiscrete(counts, self.dtype.type, start=self.low)

    def __str__(self) -> str:
        if self.kind == "MultiBinary":
            return f"MultiBinary({self.shape})"
        if self.kind == "Box":
            return f"Box({_summary(self.low)}, {_summary(self.high)}, {self.shape}, {self.dtype})"
        sizes = brief(self.choice_counts().reshape(self.shape).tolist())
        start = f", start={_summary(self.low)}" if self.low.any() else ""
        return f"{self.kind}({sizes}{start})"


def _summary(bounds: Array) -> str:
    if not bounds.size:
        return "[]"
    low, high = float(bounds.min()), float(bounds.max())
    return f"{low:g}" if low == high else f"{low:g}..{high:g}"
