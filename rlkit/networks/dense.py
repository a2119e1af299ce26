"""Applies dense layers, with their products arranged as XLA runs them fastest on a CPU.

XLA has a quick routine only for a left operand that is not transposed. A layer that learns needs a
transposed copy of its inputs, or else of its kernel if examples are kept as columns. The smaller
is copied.
"""

from collections.abc import Sequence
from typing import Any

from rlkit.networks.backend import tf, xla_ops

_NARROW = 16  # With fewer units, the quick routine does not repay a copy of the inputs.


def apply_layers(layers: Sequence[Any], rows: Any) -> Any:
    """The same as calling each of these built `keras.layers.Dense` in turn."""
    if tf.__internal__.get_enclosing_xla_context() is None:
        for layer in layers:
            rows = layer(rows)
        return rows
    as_columns = bool(layers) and all(rows.shape[0] > max(layer.kernel.shape) for layer in layers)
    x = _operand_transposed(rows) if as_columns else rows
    for layer in layers:
        kernel = tf.convert_to_tensor(layer.kernel)
        if as_columns:
            x = _product_of_columns(x, kernel)
        else:
            x = tf.matmul(x, kernel) if layer.units < _NARROW else _product_of_rows(x, kernel)
        if layer.use_bias:
            x += tf.expand_dims(layer.bias, int(as_columns))
        x = layer.activation(x)
    return _result_transposed(x) if as_columns else x


@tf.custom_gradient
def _product_of_rows(rows: Any, kernel: Any) -> Any:
    def backward(cotangent: Any) -> tuple[Any, Any]:
        of_rows = tf.matmul(cotangent, kernel, transpose_b=True)
        return of_rows, tf.matmul(_operand_transposed(rows), cotangent)

    return tf.matmul(rows, kernel), backward


@tf.custom_gradient
def _product_of_columns(columns: Any, kernel: Any) -> Any:
    def backward(cotangent: Any) -> tuple[Any, Any]:
        of_kernel = tf.matmul(columns, cotangent, transpose_b=True)
        return tf.matmul(kernel, cotangent), of_kernel

    return tf.matmul(_operand_transposed(kernel), columns), backward


@tf.custom_gradient
def _operand_transposed(matrix: Any) -> Any:
    """A transposition that XLA does not fold into the product that follows."""
    return _fenced(tf.transpose(matrix)), lambda cotangent: _result_transposed(cotangent)


@tf.custom_gradient
def _result_transposed(matrix: Any) -> Any:
    """A transposition that XLA does not fold into the product before it."""
    return tf.transpose(_fenced(matrix)), lambda cotangent: _operand_transposed(cotangent)


def _fenced(matrix: Any) -> Any:
    if 1 in matrix.shape:
        return matrix
    (flat,) = xla_ops.optimization_barrier(tf.reshape(matrix, (-1,)))
    return tf.reshape(flat, matrix.shape)
