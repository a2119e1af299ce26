"""A policy as a functional Keras model, which has only Keras's own layers and operations."""

from typing import Any

import numpy as np

from rlkit.core.array_ops import Ops
from rlkit.export.writing import graph_of
from rlkit.networks.backend import keras, require_usable_tensorflow
from rlkit.networks.tensor_ops import tensor_ops


def keras_model_of(policy: object) -> keras.Model:
    require_usable_tensorflow()
    graph = graph_of(policy)
    inputs = {
        name: keras.Input(port.shape, dtype=port.dtype.name, name=name)
        for name, port in graph.inputs.items()
    }
    outputs = graph(inputs, _symbolic_ops(graph.real))
    nested = graph.nested(inputs, are_inputs=True)
    for key, tensor in nested.items() if isinstance(nested, dict) else ():
        if isinstance(tensor, keras.KerasTensor):
            tensor.name = str(key)  # Or Keras would warn at each call.
    return keras.Model(nested, graph.nested(outputs, are_inputs=False), name="policy")


def _symbolic_ops(real: type) -> Ops:
    ops = keras.ops

    def cast(x: Any, dtype: Any) -> Any:
        return ops.cast(x, np.dtype(dtype).name)

    def concat(parts: list[Any]) -> Any:
        parts = [part for part in parts if part is not None and part.shape[-1] != 0]
        return ops.concatenate(parts, axis=-1) if len(parts) > 1 else next(iter(parts), None)

    def masked(logits: Any, legal: Any) -> Any:
        return ops.where(legal, logits, -1e30)

    return tensor_ops(
        real=real,
        numpy=ops,
        cast=cast,
        reshape=ops.reshape,
        concat=concat,
        nonzero_at=lambda x, columns: ops.not_equal(
            ops.take(cast(x, np.float32), columns, axis=1), 0
        ),
        columns=lambda x, columns: ops.take(x, columns, axis=-1),
        equal=ops.equal,
        minimum=ops.minimum,
        maximum=ops.maximum,
        mean=ops.mean,
        log1p=ops.log1p,
        round=ops.round,
        argmax=ops.argmax,
        masked=masked,
        softmax=ops.softmax,
        tanh=ops.tanh,
        squash=ops.tanh,
        gates=lambda x, count: ops.split(ops.sigmoid(x), count, axis=1),
        dense=_dense,
    )


def _dense(layer: Any, x: Any) -> Any:
    dense = keras.layers.Dense(len(layer.bias), kernel_initializer="zeros", dtype="float32")
    outputs = dense(x)
    dense.set_weights([layer.kernel, layer.bias])
    return outputs
