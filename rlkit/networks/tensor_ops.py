"""TensorFlow's side of `core/array_ops.py`, in operations that ONNX and LiteRT also have."""

from typing import Any

import numpy as np

from rlkit.core.array_ops import ACTIVATIONS, Ops
from rlkit.networks.backend import Tensor, keras, tf

_LENGTHS = 64


def _concat(parts: list[Tensor | None]) -> Tensor | None:
    """The runtimes handle tensors of width 0 badly, so an export has None in their place."""
    given = [part for part in parts if part is not None]
    given = [part for part in given if part.shape[-1] != 0] or given[:1]
    return tf.concat(given, axis=len(given[0].shape) - 1) if given else None


def _masked(logits: Tensor, legal: Tensor) -> Tensor:
    """Uses arithmetic, as the runtimes' selection operations differ in what they take."""
    legal = tf.cast(legal, tf.float32)
    return logits * legal + (legal - 1) * 1e30


def _flatnonzero(flags: Tensor) -> Tensor:
    """Ends in the index past the end, repeated up to one of few lengths: oneDNN compiles for each."""
    found = tf.where(flat := tf.reshape(flags, (-1,)))[:, 0]
    unit = max(flat.shape[0] // _LENGTHS, 1)
    return tf.pad(found, [[0, unit - tf.size(found) % unit]], constant_values=flat.shape[0])


def _take(x: Tensor, rows: Tensor) -> Tensor:
    """An index past the end gives the last row."""
    return tf.gather(x, tf.minimum(rows, tf.shape(x, tf.int64)[0] - 1))


class _Segments:
    """Rows whose id is past the end count for nothing. Its gradients are quicker than TensorFlow's."""

    def __init__(self, ids: Tensor, count: Tensor, is_sorted: bool = False) -> None:
        self._ids, self._count, self._is_sorted = tf.minimum(ids, count), count, is_sorted

    def sum(self, values: Tensor) -> Tensor:
        return self._sum(values)[:-1]

    def spread(self, values: Tensor) -> Tensor:
        return self._spread(tf.pad(values, [[0, 1], [0, 0]]))

    def max(self, values: Tensor) -> Tensor:
        @tf.custom_gradient
        def largest(values: Tensor) -> Tensor:
            found = tf.math.segment_max(values, self._ids)

            def gradient(change: Tensor) -> Tensor:
                is_largest = tf.cast(values == self._spread(found), tf.float32)
                return is_largest * self._spread(change / tf.maximum(self._sum(is_largest), 1))

            return found, gradient

        return tf.ensure_shape(largest(values), (self._count + 1, values.shape[1]))[:-1]

    def _sum(self, values: Tensor) -> Tensor:
        @tf.custom_gradient
        def sums(values: Tensor) -> Tensor:
            if not self._is_sorted:
                return tf.math.unsorted_segment_sum(
                    values, self._ids, self._count + 1
                ), self._spread
            shape = self._count + 1, values.shape[1]
            return tf.ensure_shape(tf.math.segment_sum(values, self._ids), shape), self._spread

        return sums(values)

    def _spread(self, values: Tensor) -> Tensor:
        return tf.custom_gradient(lambda x: (tf.gather(x, self._ids), self._sum))(values)


def tensor_ops(**changes: Any) -> Ops:
    """Returns the namespace, with `changes` in place of the entries of those names."""
    ops: Ops = Ops(
        real=np.float32,
        numpy=tf.experimental.numpy,
        cast=tf.cast,
        reshape=tf.reshape,
        concat=_concat,
        nonzero_at=lambda x, columns: tf.gather(tf.cast(x, tf.float32), columns, axis=1) != 0,
        minimum=tf.minimum,
        maximum=tf.maximum,
        mean=tf.reduce_mean,
        sum=tf.reduce_sum,
        round=tf.round,
        argmax=tf.argmax,
        masked=_masked,
        softmax=tf.nn.softmax,
        tanh=tf.tanh,
        squash=tf.tanh,
        gates=lambda x, count: [tf.sigmoid(part) for part in tf.split(x, count, axis=1)],
        activations={name: keras.activations.get(name) for name in ACTIVATIONS},
        dense=lambda layer, x: tf.matmul(x, layer.kernel) + layer.bias,
        encode=lambda encoder, vector, pixels, *more: encoder.ops(vector, pixels, ops, *more),
        zeros=lambda batch, shape: tf.zeros((tf.shape(batch)[0], *shape)),
        log1p=lambda x: tf.math.log(x + 1),
        flatnonzero=_flatnonzero,
        length=lambda x: tf.shape(x, tf.int64)[0],
        take=_take,
        columns=lambda x, columns: tf.gather(x, columns, axis=len(x.shape) - 1),
        equal=tf.equal,
        cumsum=tf.cumsum,
        segments=_Segments,
    )
    vars(ops).update(changes)
    return ops
