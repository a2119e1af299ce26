"""A snapshot of a built-in network's weights, which runs in NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.array_ops import ACTIVATIONS, NUMPY, Ops
from rlkit.policies.forward import CELLS, dense_layers, forward
from rlkit.spaces import EnvSpec
from rlkit.spaces.network_inputs import NetworkInputs

__all__ = ["ACTIVATIONS", "Dense", "Encoder", "NumpyNetwork", "Recurrent"]

_BLOCK_ROWS = 1024


class Encoder(Protocol):
    """What comes before the dense layers, such as a Keras model behind a NumPy call."""

    def __call__(self, vector: Array, pixels: Array) -> Array: ...

    def ops(self, vector: Any, pixels: Any, ops: Ops) -> Any:
        """The same on tensors, for an export."""

    def describe(self) -> State: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Dense:
    """Weights [in, out] and bias [out], or [n, in, out] and [n, out] for one set per row."""

    kernel: Array
    bias: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Recurrent:
    """The weights of a recurrent layer. `kind` is a key of `CELLS`."""

    kind: str
    from_input: Dense
    from_state: Dense

    @property
    def size(self) -> int:
        return self.from_state.kernel.shape[-2]

    def step(self, ops: Ops, state: Any, x: Any) -> Any:
        return self.advance(ops, ops.dense(self.from_input, x), state)

    def advance(self, ops: Ops, projected: Any, state: Any) -> Any:
        """Returns the next hidden state, given the product of the inputs with `from_input`."""
        recurrent = ops.dense(self.from_state, state[:, : self.size])
        return CELLS[self.kind].advance(ops, projected, recurrent, state)


@dataclasses.dataclass(frozen=True, eq=False)
class NumpyNetwork:
    """The parts that `forward` puts together."""

    hidden: tuple[Dense, ...]
    head: Dense
    activation: str
    squash: bool = False
    recurrent: Recurrent | None = None
    encoder: Encoder | None = None
    pixel_scale: Array | None = None
    inputs_read: NetworkInputs | None = None  # If it does not read the records as they are.
    row_layers: Mapping[str, Dense] = dataclasses.field(default_factory=dict)
    takes_picks: bool = False  # Whether its further inputs are actions that pick rows.
    dense_layers: tuple[Dense, ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dense_layers", (*self.hidden, self.head))

    @property
    def state_width(self) -> int:
        layer = self.recurrent
        return 0 if layer is None else layer.size * CELLS[layer.kind].state_parts

    @property
    def output_width(self) -> int:
        """For a network that picks no rows."""
        return self.head.bias.shape[-1]

    def __call__(
        self, vector: Any, pixels: Any, state: Any, ops: Ops = NUMPY, more: Any = None
    ) -> tuple[Any, Any]:
        """Maps a batch of inputs and hidden states to outputs and next states.

        `more` are further inputs, which go past any encoder.
        """
        if (layer := self.recurrent) is None:
            return forward(ops, self, vector, pixels, None, more)[0], state
        return forward(ops, self, vector, pixels, functools.partial(layer.step, ops, state), more)

    def fitted_to(self, spec: EnvSpec) -> Self:
        """The same weights, for a policy on spaces that differ in their numbers of rows."""
        return dataclasses.replace(self, inputs_read=spec.network_inputs())

    def unroll(
        self, vector: Array, pixels: Array, state: Array, ended: Array, more: Array | None = None
    ) -> tuple[Array, Array]:
        """Returns the outputs and the state after each step, for inputs of shape [steps, n, ...].

        The state is reset after each step where `ended` is set.
        """
        steps, count = ended.shape
        rows, layer = steps * count, self.recurrent
        states = np.empty((steps, count, self.state_width), np.float32)

        def recur(x: Array) -> Array:
            assert layer is not None
            projected = NUMPY.dense(layer.from_input, x).reshape(steps, count, -1)
            last, carry = state, ~ended[:, :, None]
            for step in range(steps):
                states[step] = layer.advance(NUMPY, projected[step], last)
                last = states[step] * carry[step]
            return states.reshape(rows, -1)

        inputs = vector.reshape(rows, -1), pixels.reshape(rows, -1)
        more = None if more is None else more.reshape(rows, -1)
        outputs, _ = forward(NUMPY, self, *inputs, recur, more, _in_blocks)
        return outputs.reshape(steps, count, -1), states

    def row_by_row(self) -> Self:
        """Multiplies each row apart. A matrix product's last bits depend on its number of rows."""
        return self.with_layers(lambda layer: Dense(layer.kernel[None], layer.bias))

    def with_layers(self, change: Callable[[Dense], Dense]) -> Self:
        """Returns a network with `change` applied to each `Dense`."""
        if layer := self.recurrent:
            layer = Recurrent(layer.kind, change(layer.from_input), change(layer.from_state))
        hidden, head = tuple(map(change, self.hidden)), change(self.head)
        rows = {name: change(own) for name, own in self.row_layers.items()}
        return dataclasses.replace(self, hidden=hidden, head=head, recurrent=layer, row_layers=rows)

    def with_log_std(self, log_std: Dense) -> Self:
        """Its outputs are then the means and logits, and after them the log standard deviations."""
        parts = zip(vars(self.head).values(), vars(log_std).values(), strict=True)
        head = Dense(*(np.concatenate(pair, axis=-1) for pair in parts))
        return dataclasses.replace(self, head=head, squash=False)

    def without_log_std(self, boxes: int) -> tuple[Self, Dense]:
        """Undoes `with_log_std`."""
        first = len(self.head.bias) - boxes
        kernels, biases = (np.split(x, [first], axis=-1) for x in vars(self.head).values())
        means, log_std = map(Dense, map(np.ascontiguousarray, kernels), biases)
        return dataclasses.replace(self, head=means), log_std

    def weight_count(self, with_biases: bool) -> int:
        """Of those that `shifted` moves."""
        layers = *self.dense_layers, *self.row_layers.values()
        return sum(x.kernel.size + with_biases * x.bias.size for x in layers)

    def shifted(self, offsets: Array, shift_biases: bool) -> "NumpyNetwork":
        """Returns a network whose row i has its dense layers' weights moved by `offsets[i]`.

        The offsets are flat, in the order of the layers: a kernel, then its bias.
        """
        layers = []
        for layer in (*self.dense_layers, *self.row_layers.values()):
            kernels, offsets = offsets[:, : layer.kernel.size], offsets[:, layer.kernel.size :]
            bias = layer.bias
            if shift_biases:
                bias, offsets = bias + offsets[:, : bias.size], offsets[:, bias.size :]
            layers.append(Dense(layer.kernel + kernels.reshape(-1, *layer.kernel.shape), bias))
        count = len(self.hidden)
        rows = dict(zip(self.row_layers, layers[count + 1 :], strict=True))
        moved = dataclasses.replace(
            self, hidden=tuple(layers[:count]), head=layers[count], row_layers=rows
        )
        if not rows:
            return moved
        # A batch of packed rows has no axis for the members, so each member plays by itself.
        each = (functools.partial(_of_member, index) for index in range(len(offsets)))
        return Members.of(self, [*map(moved.with_layers, each)])

    def describe(self) -> State:
        rows = {name: vars(layer) for name, layer in self.row_layers.items()}
        return ({"row_layers": rows} if rows else {}) | {
            "encoder": self.encoder and self.encoder.describe(),
            "pixel_scale": self.pixel_scale,
            "hidden": [vars(layer) for layer in self.hidden],
            "activation": self.activation,
            "memory": self.recurrent and dataclasses.asdict(self.recurrent),
            "head": vars(self.head),
            "squash": self.squash,
        }

    @classmethod
    def from_description(cls, description: State, encoder: Encoder | None = None) -> Self:
        if layer := description["memory"]:
            weights = (Dense(**layer[name]) for name in ("from_input", "from_state"))
            layer = Recurrent(layer["kind"], *weights)
        return cls(
            hidden=tuple(Dense(**layer) for layer in description["hidden"]),
            head=Dense(**description["head"]),
            activation=description["activation"],
            squash=description["squash"],
            recurrent=layer,
            encoder=encoder,
            pixel_scale=description["pixel_scale"],
            row_layers={n: Dense(**x) for n, x in description.get("row_layers", {}).items()},
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Members(NumpyNetwork):
    """Gives each row of a batch to a network of its own."""

    members: Sequence[NumpyNetwork] = ()

    @classmethod
    def of(cls, first: NumpyNetwork, members: Sequence[NumpyNetwork]) -> Self:
        return cls((), first.head, first.activation, members=members)

    def __call__(
        self, vector: Any, pixels: Any, state: Any, ops: Ops = NUMPY, more: Any = None
    ) -> tuple[Any, Any]:
        rows = zip(self.members, vector[:, None], pixels[:, None], strict=True)
        return np.concatenate([member(x, image, state)[0] for member, x, image in rows]), state


def _of_member(index: int, layer: Dense) -> Dense:
    return Dense(layer.kernel[index], layer.bias[index] if layer.bias.ndim > 1 else layer.bias)


def _in_blocks(ops: Ops, network: NumpyNetwork, layers: Sequence[Dense], x: Array) -> Array:
    """The activations of a whole rollout would take much RAM, and miss the processor's cache."""
    blocks = np.split(x, range(_BLOCK_ROWS, len(x), _BLOCK_ROWS))
    return np.concatenate([dense_layers(ops, network, layers, block) for block in blocks])
