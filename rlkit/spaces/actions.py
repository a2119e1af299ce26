"""Decodes flat actions into members of the action space."""

import dataclasses
import itertools
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete

from rlkit.core.aliases import Array
from rlkit.core.array_ops import NUMPY, Ops
from rlkit.core.errors import DivergenceError
from rlkit.core.numerics import all_finite
from rlkit.spaces.leaf import Leaf
from rlkit.spaces.tree import SpaceTree

_MAX_LISTED = 64  # A speed trick: so many members of a Discrete are looked up, not computed.


@dataclasses.dataclass(frozen=True)
class ChoiceGroup:
    """`count` choices of `options` options each, and their places among all choices and logits."""

    count: int
    options: int
    choices: slice
    logits: slice


class ActionLayout:
    """Where each leaf of an action lies in a flat row.

    A row has the Box components first, in units where -1 and 1 are the bounds. Then comes one
    index, counted from 0, for each component of Discrete, MultiDiscrete and MultiBinary: a
    "choice". A network gives one output for each Box component, then one logit for each option of
    each choice.
    """

    def __init__(self, tree: SpaceTree) -> None:
        self.tree = tree
        self.discrete_leaves = [leaf for leaf in tree.leaves if leaf.kind != "Box"]
        self.box_width = sum(leaf.size for leaf in tree.leaves if leaf.kind == "Box")
        self.columns: list[slice] = []
        option_counts: list[int] = []
        box_start = 0
        for leaf in tree.leaves:
            if leaf.kind == "Box":
                start, box_start = box_start, box_start + leaf.size
            else:
                start = self.box_width + len(option_counts)
                option_counts += leaf.choice_counts().tolist()
            self.columns.append(slice(start, start + leaf.size))
        self.width = self.box_width + len(option_counts)
        self.logit_width = sum(option_counts)
        self.output_width = self.box_width + self.logit_width

        # Neighbouring choices with equally many options are handled as one array.
        self.choice_groups: list[ChoiceGroup] = []
        choice = logit = 0
        for options, run in itertools.groupby(option_counts):
            count = len(list(run))
            choices, logits = slice(choice, choice + count), slice(logit, logit + count * options)
            self.choice_groups.append(ChoiceGroup(count, options, choices, logits))
            choice, logit = choices.stop, logits.stop

        self.decoders = [
            (columns, BoxDecoder(leaf) if leaf.kind == "Box" else ChoiceDecoder(leaf))
            for leaf, columns in zip(tree.leaves, self.columns, strict=True)
        ]

    @classmethod
    def of_choice(cls, options: int) -> Self:
        return cls(SpaceTree.of(Discrete(options), "action"))

    def best_choices(self, outputs: Any, legal: Any, ops: Ops = NUMPY) -> Any:
        """Turns a network's outputs into flat rows: each choice takes its largest legal logit."""
        boxes = self.box_width
        if boxes == self.width:
            return outputs
        logits = outputs[:, boxes:] if boxes else outputs
        if legal is not None:
            logits = ops.masked(logits, legal)
        if self.width == 1 and ops is NUMPY:  # Quicker, but ONNX opset 9 has no such slice.
            return ops.cast(ops.argmax(logits, 1)[:, None], np.float32)
        parts = [outputs[:, :boxes]] if boxes else []
        for group in self.choice_groups:
            options = ops.reshape(logits[:, group.logits], (-1, group.count, group.options))
            parts.append(ops.argmax(options, 2))
        return ops.concat([ops.cast(part, np.float32) for part in parts])

    def decode_batch(self, rows: Array) -> Any:
        """Returns the actions nested as Gymnasium's vector envs take them."""
        _require_finite(rows)
        return self.tree.nest([decode(rows[:, columns]) for columns, decode in self.decoders])

    def decode(self, rows: Array) -> list[Any]:
        """Returns one member of the action space for each row."""
        _require_finite(rows)
        if self.tree.nesting == 0:
            return self.decoders[0][1].each(rows)
        leaves = [decoder.each(rows[:, columns]) for columns, decoder in self.decoders]
        return [self.tree.nest(values) for values in zip(*leaves, strict=True)]

    def encode(self, leaves: list[Any], count: int) -> Array:
        """Undoes `decode_batch`, for `count` values of each leaf. A Box's may be out of bounds."""
        rows = np.empty((count, self.width), np.float32)
        parts = zip(self.tree.leaves, self.decoders, leaves, strict=True)
        for leaf, (columns, decoder), given in parts:
            values = leaf.as_array(given, (count,)).reshape(count, -1)
            if isinstance(decoder, ChoiceDecoder):
                leaf.require_member(values, leaf.low.ravel(), leaf.high.ravel())
                rows[:, columns] = values.astype(np.int64) - decoder.start
                continue
            # As the env would see them: a bound of 0.1 in float32 is not the float64 0.1.
            values = values if decoder.rounds else values.astype(leaf.dtype)
            leaf.require_member(values, -np.inf, np.inf)
            scale, centre, *_ = decoder.constants
            rows[:, columns] = (values - centre) / np.where(scale > 0, scale, 1)
        return rows

    def at_random(self, rng: np.random.Generator, rows: int, legal: Array | None) -> Array:
        """Flat rows that are uniform over the bounds, and over the legal options."""
        return self.best_choices(rng.uniform(-1, 1, (rows, self.output_width)), legal)

    def allowed_rows(self, legal: Array, rows: Array) -> Array:
        """Whether each flat action is legal, given a row of flags, one for each logit."""
        firsts = [range(x.logits.start, x.logits.stop, x.options) for x in self.choice_groups]
        logits = np.concatenate(firsts) + rows[:, self.box_width :].astype(np.int64)
        return np.logical_and.reduce(np.take_along_axis(legal, logits, axis=1), axis=1)


def part_of_kind(layout: ActionLayout, *, is_box: bool) -> str | None:
    """Describes the first part of an action that is a Box, or that is none."""
    parts = (leaf for leaf in layout.tree.leaves if (leaf.kind == "Box") == is_box)
    return next((f"{leaf.name} is {leaf}" for leaf in parts), None)


def unbounded_part(layout: ActionLayout) -> str | None:
    """Describes the first Box of an action that lacks a bound, if there is one."""
    for leaf in layout.tree.leaves:
        if leaf.kind == "Box" and not leaf.bounded().all():
            index = np.argwhere(~leaf.bounded().reshape(leaf.shape))[0].tolist()
            return f"component {index} of {leaf.name} is not bounded on both sides"
    return None


def algorithms_for(layout: ActionLayout) -> str:
    """Lists the built-in algorithms that take these actions."""
    names = ["TRPO", "PPO", "ARS"]
    if not unbounded_part(layout):
        names += ["SAC"] if layout.logit_width else ["DDPG", "TD3", "SAC"]
    names += [] if layout.box_width else ["DQN"]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _require_finite(rows: Array) -> None:
    if not all_finite(rows):
        raise DivergenceError("An action is NaN or infinite: the policy has diverged.")


def _listed(values: Array) -> list[Array]:
    # Iterating would turn a Box of shape () into a scalar, which that Box does not contain.
    return [values[row, ...] for row in range(len(values))]


def to_bounds(
    ops: Ops, x: Any, scale: Any, centre: Any, low: Any, high: Any, rounds: bool = False
) -> Any:
    """Maps Box components from units of -1 to 1 into their bounds."""
    x = x * scale + centre
    return ops.minimum(ops.maximum(ops.round(x) if rounds else x, low), high)


class BoxDecoder:
    """Rescales, rounds and clips in float64, then casts.

    The limits are exact in the leaf's dtype and casting is monotonic, so the cast cannot leave
    them. A component without two bounds keeps unit scale, around the allowed value nearest to 0.
    """

    def __init__(self, leaf: Leaf) -> None:
        self._shape, self._dtype = leaf.shape, leaf.dtype
        self.rounds = leaf.dtype.kind != "f"
        low, high = leaf.low.ravel().astype(np.float64), leaf.high.ravel().astype(np.float64)
        if self.rounds:
            # Beyond 2**53, the float nearest to a bound can lie outside it.
            low = np.where(np.abs(low) > 2**53, np.nextafter(low, high), low)
            high = np.where(np.abs(high) > 2**53, np.nextafter(high, low), high)
        else:
            largest = float(np.finfo(leaf.dtype).max)
            low, high = np.maximum(low, -largest), np.minimum(high, largest)
        # Half a step more on each side gives every whole number an equal part of [-1, 1].
        half_width = high / 2 - low / 2 + (0.5 if self.rounds else 0.0)
        scale = np.where(leaf.bounded(), half_width, 1.0)
        centre = np.where(leaf.bounded(), low / 2 + high / 2, np.clip(0.0, low, high))
        self.constants = scale, centre, low, high

    def __call__(self, rows: Array) -> Array:
        scale, centre, low, high = self.constants
        values = to_bounds(NUMPY, rows.astype(np.float64), scale, centre, low, high, self.rounds)
        return values.astype(self._dtype).reshape(len(rows), *self._shape)

    def each(self, rows: Array) -> list[Any]:
        return _listed(self(rows))


class ChoiceDecoder:
    def __init__(self, leaf: Leaf) -> None:
        self._shape, self._dtype = leaf.shape, leaf.dtype
        self.start = leaf.low.ravel().astype(np.int64)
        self._counts = leaf.choice_counts().astype(np.uint64)
        self._name, self._is_discrete = leaf.name, leaf.kind == "Discrete"
        # NumPy's scalars cannot be changed, so one object can serve each time.
        options = range(min(int(self._counts[0]), _MAX_LISTED) if self._is_discrete else 0)
        self._members = {float(i): leaf.dtype.type(self.start[0] + i) for i in options}

    def __call__(self, rows: Array) -> Array:
        indices = rows.astype(np.int64)
        # As unsigned numbers, negative indices are too large as well.
        if np.count_nonzero(indices.view(np.uint64) >= self._counts):
            raise DivergenceError(f"The policy chose an option that {self._name} does not have.")
        return (indices + self.start).astype(self._dtype).reshape(len(rows), *self._shape)

    def each(self, rows: Array) -> list[Any]:
        if not self._is_discrete:
            return _listed(self(rows))
        try:
            return [self._members[index] for index in rows.ravel().tolist()]
        except KeyError:
            return list(self(rows))
