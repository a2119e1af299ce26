"""What a user's whole model takes besides the observation, and what it must give."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import ConfigError, SpaceError
from rlkit.networks.backend import Tensor, keras
from rlkit.networks.encoding.observation_encoder import flat_floats, input_name, is_tensor
from rlkit.spaces import ActionLayout, Leaf, SpaceTree


@dataclasses.dataclass(frozen=True)
class Ports:
    role: str  # "actor" or "critic".
    outputs: SpaceTree | None = None  # They are nested like this action. None is one value.
    actions: SpaceTree | None = None  # The second input of a Q function.
    more: int = 0  # Or the width of another second input.
    needs_more: bool = True  # Whether the model must use that.
    seats: int = 0  # With these, each has a model, and the second input says whose turn it is.
    takes_log_std: bool = False
    has_log_std: bool = False

    @property
    def width(self) -> int:
        return 1 if self.outputs is None else ActionLayout(self.outputs).output_width

    @property
    def log_std_width(self) -> int:
        return ActionLayout(self.outputs).box_width if self.outputs and self.has_log_std else 0

    @property
    def more_width(self) -> int:
        return ActionLayout(self.actions).output_width if self.actions else self.more or self.seats

    def with_outputs(self, outputs: SpaceTree) -> Self:
        return dataclasses.replace(self, outputs=outputs)

    def probe(self) -> dict[str, Array]:
        more = np.cos(np.arange(2 * self.more_width)).astype(np.float32).reshape(2, -1)
        return {"more": more} if more.size else {}

    def second_names(self) -> list[str]:
        leaves = self.actions.leaves if self.actions else ()
        return [f"action_{input_name(leaf)}".rstrip("_") for leaf in leaves] or ["state"]

    def second_parts(self, more: Any) -> list[Any]:
        """Takes Box components, then one-hot codes. A Box gets its own shape."""
        if self.actions is None:
            return [more]
        starts, parts = {True: 0, False: ActionLayout(self.actions).box_width}, []
        for leaf in self.actions.leaves:
            start, size = starts[is_box := leaf.kind == "Box"], _size(leaf)
            shape = leaf.shape if is_box and leaf.shape else (size,)
            parts.append(keras.ops.reshape(more[:, start : start + size], (-1, *shape)))
            starts[is_box] += size
        return parts

    def nest_second(self, parts: list[Any]) -> Any:
        return self.actions.nest(parts) if self.actions else parts[0]

    def by_leaf(self, given: Any) -> tuple[list[Tensor], list[Tensor]]:
        """Checks a model's outputs. Returns those of each leaf, and any log standard deviations."""
        if self.outputs is None:
            return [self._checked(given, "its value", 1, "one number")], []
        try:
            values = self.outputs.split(given)
        except SpaceError as error:
            raise ConfigError(
                f"The {self.role}'s outputs must be nested like the action. "
                + str(error).partition(", but is")[0].removesuffix(".")
                + "."
            ) from None
        firsts, log_stds = [], []
        for leaf, value in zip(self.outputs.leaves, values, strict=True):
            is_listed = isinstance(value, list | tuple) and all(map(is_tensor, value))
            if is_listed and leaf.kind == "Box" and len(value) == 2 and self.takes_log_std:
                value, log_std = value
                log_stds.append(self._checked(log_std, leaf.name, leaf.size, "a log_std each"))
            elif is_listed and leaf.kind == "MultiDiscrete":
                value = keras.ops.concatenate([*map(flat_floats, value)], axis=1)
            firsts.append(self._of_leaf(leaf, value))
        if len(log_stds) not in (0, sum(leaf.kind == "Box" for leaf in self.outputs.leaves)):
            raise ConfigError("The actor must give (mean, log_std) for every Box, or for none.")
        return firsts, log_stds

    def joined(self, firsts: list[Tensor], log_stds: list[Tensor]) -> Tensor:
        """Box components, then logits, then any log standard deviations."""
        leaves = self.outputs.leaves if self.outputs else ()
        order = sorted(range(len(leaves)), key=lambda index: leaves[index].kind != "Box") or [0]
        parts = [*(firsts[index] for index in order), *log_stds]
        return keras.ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def _of_leaf(self, leaf: Leaf, value: Any) -> Tensor:
        if leaf.kind == "Box":
            return self._checked(
                value, leaf.name, leaf.size, "a mean from -1 to 1 for each component"
            )
        if leaf.kind == "MultiBinary":
            if is_tensor(value) and math.prod(x or 0 for x in value.shape[1:]) == 2 * leaf.size:
                return flat_floats(value)
            ones = self._checked(value, leaf.name, leaf.size, "a logit for each component")
            return flat_floats(keras.ops.stack([ones * 0, ones], axis=2))
        if leaf.axis and is_tensor(value) and value.shape[1:] in ((None,), (None, 1)):
            return keras.ops.cast(value[:, :, 0] if len(value.shape) == 3 else value, "float32")
        each = "row" if leaf.axis else "option"
        return self._checked(value, leaf.name, _size(leaf), f"a number for each {each}")

    def _checked(self, value: Any, name: str, size: int, meaning: str) -> Tensor:
        shape = tuple(value.shape) if is_tensor(value) else None
        if not shape or None in shape[1:] or math.prod(shape[1:]) != size:
            found = f"shape {('batch', *shape[1:]) if shape else ()}".replace("'", "")
            found = f"a {type(value).__name__}" if shape is None else found
            raise ConfigError(
                f"For {name}, the {self.role} must give one tensor of shape (batch, {size}): "
                f"{meaning}. It gives {found}."
            )
        return flat_floats(value)

    def describe(self) -> State:
        return {n: x.describe() if isinstance(x, SpaceTree) else x for n, x in vars(self).items()}

    @classmethod
    def from_description(cls, description: State) -> Self:
        names = (name for name in ("outputs", "actions") if description[name])
        trees: State = {
            name: SpaceTree.from_description(description[name], "action") for name in names
        }
        return cls(**description | trees)


def _size(leaf: Leaf) -> int:
    return leaf.size if leaf.kind == "Box" else int(leaf.choice_counts().sum())
