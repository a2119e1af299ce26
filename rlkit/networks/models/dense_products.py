"""A speed trick: dense layers, with their products arranged as XLA runs them fastest on a CPU.

XLA has a quick routine only for a left operand that is not transposed. A layer that learns needs a
transposed copy of its inputs, or else of its kernel if examples are kept as columns. The smaller
is copied. A frozen layer needs neither.
"""

from collections.abc import Sequence

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.internals.xla import barrier, has_barrier
from rlkit.networks.models.rms_norm import AfterNormalizing

ENABLED = True
_NARROW = 16  # With fewer units, the cotangent is copied in place of the inputs.
_FEW_TERMS = 4  # A sum of no more terms is quicker written out, as it fuses with the activation.


def apply_layers(layers: Sequence[keras.layers.Dense], rows: Tensor) -> Tensor:
    """The same as calling each of these built layers in turn."""
    if not _is_arranged():
        for layer in layers:
            rows = layer(rows)
        return rows
    as_columns = bool(layers) and all(
        layer.trainable
        and rows.shape[0] > max(layer.kernel.shape)
        and not isinstance(layer.activation, AfterNormalizing)
        for layer in layers
    )
    x = _operand_transposed(rows) if as_columns else rows
    for layer in layers:
        kernel = tf.convert_to_tensor(layer.kernel)
        x = _product_of_columns(x, kernel) if as_columns else _product_of_rows(x, kernel)
        if layer.use_bias:
            bias = tf.convert_to_tensor(layer.bias)
            x = _added_to_columns(x, bias) if as_columns else x + bias
        x = layer.activation(x)
    return _result_transposed(x) if as_columns else x


def product(rows: Tensor, kernel: Tensor) -> Tensor:
    return _product_of_rows(rows, kernel) if _is_arranged() else rows @ kernel


def transposed(matrix: Tensor) -> Tensor:
    """For the left operand of a product."""
    return _operand_transposed(matrix) if _is_arranged() else tf.transpose(matrix)


def gates(x: Tensor, count: int) -> list[Tensor]:
    """The sigmoid of `count` blocks of columns. Merged with the cell, XLA would not vectorise it."""
    opened = barrier(0.5 * tf.tanh(0.5 * x) + 0.5) if _is_arranged() else tf.sigmoid(x)
    return tf.split(opened, count, axis=1)


def fenced(array: Tensor) -> Tensor:
    """The same numbers. XLA makes them once, and not again within each loop that reads them."""
    return barrier(array) if _is_arranged() else array


def _is_arranged() -> bool:
    return ENABLED and has_barrier()


@tf.custom_gradient
def _product_of_rows(rows: Tensor, kernel: Tensor) -> Tensor:
    fan_in, units = kernel.shape

    def backward(cotangent: Tensor) -> tuple[Tensor, Tensor]:
        if 1 < units <= _FEW_TERMS:
            by_unit = _operand_transposed(kernel)
            of_rows = tf.add_n([cotangent[:, i, None] * by_unit[i] for i in range(units)])
        else:
            of_rows = tf.matmul(cotangent, kernel, transpose_b=True)
        if units == 1:
            return of_rows, tf.matmul(rows, cotangent, transpose_a=True)
        if units < _NARROW:
            return of_rows, _result_transposed(tf.matmul(_operand_transposed(cotangent), rows))
        return of_rows, tf.matmul(_operand_transposed(rows), cotangent)

    if 0 < fan_in <= _FEW_TERMS:
        return tf.add_n([rows[:, i, None] * kernel[i] for i in range(fan_in)]), backward
    return tf.matmul(rows, kernel), backward


@tf.custom_gradient
def _product_of_columns(columns: Tensor, kernel: Tensor) -> Tensor:
    fan_in, units = kernel.shape

    def backward(cotangent: Tensor) -> tuple[Tensor, Tensor]:
        if units == 1:  # Or XLA would compute the cotangent again for each input.
            cotangent = barrier(cotangent)
        if fan_in < _NARROW <= units:  # The right operand is copied, so it should be the small one.
            of_kernel = _result_transposed(tf.matmul(cotangent, columns, transpose_b=True))
        else:
            of_kernel = tf.matmul(columns, cotangent, transpose_b=True)
        if 1 < units <= _FEW_TERMS:
            return tf.add_n([kernel[:, i, None] * cotangent[i] for i in range(units)]), of_kernel
        return tf.matmul(kernel, cotangent), of_kernel

    if 0 < fan_in <= _FEW_TERMS:
        return tf.add_n([kernel[i, :, None] * columns[i] for i in range(fan_in)]), backward
    return tf.matmul(_operand_transposed(kernel), columns), backward


@tf.custom_gradient
def _added_to_columns(columns: Tensor, bias: Tensor) -> Tensor:
    """The gradient sums by a product with ones, which is quicker than XLA's reduction."""
    ones = barrier(tf.ones(columns.shape[1]))
    return columns + bias[:, None], lambda cotangent: (cotangent, tf.linalg.matvec(cotangent, ones))


@tf.custom_gradient
def _operand_transposed(matrix: Tensor) -> Tensor:
    """A transposition that XLA does not fold into the product that follows."""
    transposed = tf.transpose(matrix)
    kept = transposed if 1 in matrix.shape else barrier(transposed)
    return kept, lambda cotangent: _result_transposed(cotangent)


@tf.custom_gradient
def _result_transposed(matrix: Tensor) -> Tensor:
    """A transposition that XLA does not fold into the product before it."""
    kept = matrix if 1 in matrix.shape else barrier(matrix)
    return tf.transpose(kept), lambda cotangent: _operand_transposed(cotangent)
