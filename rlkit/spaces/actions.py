"""Decodes flat actions into members of the action space."""

import itertools
from typing import Any

import numpy as np

from rlkit.errors import DivergenceError
from rlkit.numerics import all_finite
from rlkit.spaces.tree import Leaf, SpaceTree
from rlkit.storage import Array


class ActionLayout:
    """Where each leaf of an action lies in a flat row.

    A row has the Box components first, in units where -1 and 1 are the bounds. Then comes one
    index, counted from 0, for each component of Discrete, MultiDiscrete and MultiBinary: a
    "choice". A network gives one output for each Box component, then one logit for each option of
    each choice.
    """

    def __init__(self, tree: SpaceTree) -> None:
        self.tree = tree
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
            self.choice_groups.append(ChoiceGroup(count, options, choice, logit))
            choice, logit = choice + count, logit + count * options

        self._decoders = [
            (columns, _BoxDecoder(leaf) if leaf.kind == "Box" else _ChoiceDecoder(leaf))
            for leaf, columns in zip(tree.leaves, self.columns, strict=True)
        ]

    def best_choices(self, outputs: Array, legal: Array | None) -> Array:
        """Turns a network's outputs into flat rows: each choice takes its largest legal logit."""
        boxes = self.box_width
        if boxes == self.width:
            return outputs
        logits = (
            outputs[:, boxes:] if legal is None else np.where(legal, outputs[:, boxes:], -np.inf)
        )
        rows = np.empty((len(outputs), self.width), np.float32)
        rows[:, :boxes] = outputs[:, :boxes]
        choices = rows[:, boxes:]
        for group in self.choice_groups:
            options = logits[:, group.logits].reshape(len(rows), group.count, group.options)
            choices[:, group.choices] = options.argmax(axis=2)
        return rows

    def decode_batch(self, rows: Array) -> Any:
        """Returns the actions nested as Gymnasium's vector envs take them."""
        return self.tree.nest(self._decode_leaves(rows))

    def decode(self, rows: Array) -> list[Any]:
        """Returns one member of the action space for each row."""
        # Iterating would turn a Box of shape () into a scalar, which that Box does not contain.
        leaves = [
            [values[i, ...] for i in range(len(rows))]
            if values.ndim == 1 and leaf.kind != "Discrete"
            else list(values)
            for leaf, values in zip(self.tree.leaves, self._decode_leaves(rows), strict=True)
        ]
        if self.tree.nesting == 0:
            return leaves[0]
        return [self.tree.nest(values) for values in zip(*leaves, strict=True)]

    def _decode_leaves(self, rows: Array) -> list[Array]:
        if not all_finite(rows):
            raise DivergenceError("An action is NaN or infinite: the policy has diverged.")
        return [decode(rows[:, columns]) for columns, decode in self._decoders]


class ChoiceGroup:
    """`count` choices of `options` options each, and their places among all choices and logits."""

    def __init__(self, count: int, options: int, first_choice: int, first_logit: int) -> None:
        self.count = count
        self.options = options
        self.choices = slice(first_choice, first_choice + count)
        self.logits = slice(first_logit, first_logit + count * options)


class _BoxDecoder:
    """Rescales, rounds and clips in float64, then casts.

    The limits are exact in the leaf's dtype and casting is monotonic, so the cast cannot leave
    them. A component without two bounds keeps unit scale, around the allowed value nearest to 0.
    """

    def __init__(self, leaf: Leaf) -> None:
        self._shape, self._dtype = leaf.shape, leaf.dtype
        self._rounds = leaf.dtype.kind != "f"
        low, high = leaf.low.ravel().astype(np.float64), leaf.high.ravel().astype(np.float64)
        if self._rounds:
            # Beyond 2**53, the float nearest to a bound can lie outside it.
            low = np.where(np.abs(low) > 2**53, np.nextafter(low, high), low)
            high = np.where(np.abs(high) > 2**53, np.nextafter(high, low), high)
        else:
            largest = float(np.finfo(leaf.dtype).max)
            low, high = np.maximum(low, -largest), np.minimum(high, largest)
        # Half a step more on each side gives every whole number an equal share of [-1, 1].
        half_width = high / 2 - low / 2 + (0.5 if self._rounds else 0.0)
        self._scale = np.where(leaf.bounded(), half_width, 1.0)
        self._centre = np.where(leaf.bounded(), low / 2 + high / 2, np.clip(0.0, low, high))
        self._low, self._high = low, high

    def __call__(self, rows: Array) -> Array:
        values = rows * self._scale
        values += self._centre
        if self._rounds:
            values = np.rint(values)
        values = np.minimum(np.maximum(values, self._low), self._high)
        return values.astype(self._dtype).reshape(len(rows), *self._shape)


class _ChoiceDecoder:
    def __init__(self, leaf: Leaf) -> None:
        self._shape, self._dtype = leaf.shape, leaf.dtype
        self._start = leaf.low.ravel().astype(np.int64)
        self._counts = leaf.choice_counts().astype(np.uint64)
        self._name = leaf.name

    def __call__(self, rows: Array) -> Array:
        indices = rows.astype(np.int64)
        # As unsigned numbers, negative indices are too large as well.
        if np.count_nonzero(indices.view(np.uint64) >= self._counts):
            raise DivergenceError(f"The policy chose an option that {self._name} does not have.")
        return (indices + self._start).astype(self._dtype).reshape(len(rows), *self._shape)
