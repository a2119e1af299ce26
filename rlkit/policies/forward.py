"""The structure of the built-in network, from which its NumPy, Keras and exported forms follow.

`network` is a `NumpyNetwork` or a Keras `Network`: their parts have the same names.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.core.array_ops import Ops
from rlkit.policies import entities


def gru(ops: Ops, projected: Any, recurrent: Any, state: Any) -> Any:
    split = 2 * state.shape[1]
    keep, reset = ops.gates(projected[:, :split] + recurrent[:, :split], 2)
    candidate = ops.tanh(projected[:, split:] + reset * recurrent[:, split:])
    return candidate + keep * (state - candidate)


def lstm(ops: Ops, projected: Any, recurrent: Any, state: Any) -> Any:
    size, total = state.shape[1] // 2, projected + recurrent
    admit, keep, _, emit = ops.gates(total, 4)
    cell = keep * state[:, size:] + admit * ops.tanh(total[:, 2 * size : 3 * size])
    return ops.concat([emit * ops.tanh(cell), cell])


class Cell(NamedTuple):
    """A kind of recurrent cell, with Keras's order of gates."""

    # Maps the dense products of the input and of the last output, and the state, to the next state.
    advance: Callable[[Ops, Any, Any, Any], Any]
    gates: int
    keep_gate: int  # The index of the gate that keeps the state.
    state_parts: int  # The first is the output.


CELLS = {
    "gru": Cell(gru, gates=3, keep_gate=0, state_parts=1),
    "lstm": Cell(lstm, gates=4, keep_gate=1, state_parts=2),
}


def dense_layers(ops: Ops, network: Any, layers: Sequence[Any], x: Any) -> Any:
    """Applies some of the network's dense layers in turn, each with its activation."""
    dense, activate, head = ops.dense, ops.activations[network.activation], network.head
    for layer in layers:
        x = dense(layer, x)
        if layer is not head:
            x = activate(x)
        elif network.squash:
            x = ops.squash(x)
    return x


def features(ops: Ops, network: Any, vector: Any, pixels: Any) -> Any:
    """The encoder's outputs. Without one, images are scaled and appended to the vector."""
    if network.encoder is not None:
        return ops.encode(network.encoder, vector, pixels)
    if network.pixel_scale is None:
        return vector
    return ops.concat([vector, ops.cast(pixels, np.float32) * network.pixel_scale])


def forward(
    ops: Ops,
    network: Any,
    vector: Any,
    pixels: Any,
    recur: Any = None,
    actions: Any = None,
    apply_layers: Callable[..., Any] = dense_layers,
) -> tuple[Any, Any]:
    """An optional encoder and tables, hidden layers, an optional recurrent layer, and a head.

    The head sees the last hidden layer beside the recurrent layer's output. `recur` maps the former
    to a hidden state for each row. Returns the outputs and those states, which are None without a
    recurrent layer.
    """
    if (inputs := network.inputs_read) is None:
        return forward_parts(ops, network, vector, pixels, (), recur, actions, apply_layers)[::2]
    tables = [entities.PackedRows(ops, table) for table in inputs.tables_in(ops, vector)]
    vector, pixels = inputs.plain(ops, vector, pixels)
    head, scores, states = forward_parts(
        ops, network, vector, pixels, tables, recur, actions, apply_layers
    )
    return inputs.with_scores(ops, head, scores) if scores else head, states


def forward_parts(
    ops: Ops,
    network: Any,
    vector: Any,
    pixels: Any,
    tables: Sequence[entities.Rows],
    recur: Any = None,
    actions: Any = None,
    apply_layers: Callable[..., Any] = dense_layers,
) -> tuple[Any, list[Any], Any]:
    """`forward` on inputs that are taken apart. It also returns the scores of each pick's rows."""
    x, inputs, picks_rows = features(ops, network, vector, pixels), network.inputs_read, False
    if tables:
        embedded, pooled = entities.embed(ops, network.row_layers, inputs, tables, x)
        x, picks_rows = ops.concat([x, *pooled]), "pick_0_score" in network.row_layers
        if network.takes_picks:
            actions = entities.picked(ops, inputs, tables, embedded, actions)
    if actions is not None:
        x = ops.concat([x, actions])
    if network.recurrent is None and not picks_rows:
        return apply_layers(ops, network, network.dense_layers, x), [], None
    x, states, scores = apply_layers(ops, network, network.hidden, x), None, []
    if network.recurrent is not None:
        states = recur(x)
        x = ops.concat([x, states[:, : network.recurrent.size]])
    if picks_rows:
        scores = entities.scores(ops, network.row_layers, inputs, tables, embedded, x)
    return apply_layers(ops, network, (network.head,), x), scores, states
