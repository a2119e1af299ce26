"""A dense layer with batch normalisation (https://arxiv.org/abs/1502.03167) and unit-length weights.

Examples are columns here, as XLA then takes their statistics in a tenth of a product's time.
"""

from typing import Any

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.models.dense_products import fenced

EPSILON, MOMENTUM = 1e-3, 0.99


def unit_rows(kernel: Tensor) -> Tensor:
    kernel = fenced(tf.convert_to_tensor(kernel))
    return kernel * fenced(tf.math.rsqrt(_row_sums(tf.square(kernel)) + 1e-12))


class UnitDense(keras.Layer):
    """Each unit's weights are a row, which an optimiser scales back to length 1 after its step.

    Under normalisation, weights would otherwise grow, and each step would change the layer less.
    """

    def __init__(self, units: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.units = units

    def build(self, input_shape: tuple[int, Any]) -> None:
        shape = self.units, input_shape[0]
        self.kernel = self.add_weight(shape, "zeros", constraint=unit_rows, name="kernel")
        self.bias = self.add_weight((self.units, 1), "zeros", name="bias")

    def call(self, columns: Tensor) -> Tensor:
        return tf.matmul(self.kernel.value, columns) + self.bias.value


class NormalizedDense(UnitDense):
    keeps_statistics = True  # A target network has no use for them.

    def build(self, input_shape: tuple[int, Any]) -> None:
        super().build(input_shape)
        shape = self.units, 1
        self.gain = self.add_weight(shape, "ones", name="gain")
        self.mean = self.add_weight(shape, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape, "ones", trainable=False, name="variance")

    def call(self, columns: Tensor, training: bool = False) -> Tensor:
        """In training it takes the batch's statistics, and otherwise their moving averages."""
        sums, gain, bias = tf.matmul(self.kernel.value, columns), self.gain.value, self.bias.value
        if not training:
            return _rescaled(sums, gain, bias, self.mean.value, self.variance.value)
        normalized, *moments = batch_normalized(sums, *map(tf.convert_to_tensor, (gain, bias)))
        if self.keeps_statistics:
            for average, moment in zip((self.mean, self.variance), moments, strict=True):
                average.assign(moment + MOMENTUM * (average.value - moment))
        return normalized


def batch_normalized(sums: Tensor, gain: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Takes [units, batch] and two of [units, 1]. Also returns each unit's mean and variance."""
    fixed, count = tf.stop_gradient(sums), sums.shape[1]
    mean = _row_sums(fixed) / count
    variance = tf.maximum(_row_sums(tf.square(fixed)) / count - tf.square(mean), 0)

    @tf.custom_gradient
    def normalized(sums: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        def backward(cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """It includes the paths through the statistics, in three passes over the batch."""
            of_bias, inverse = _row_sums(cotangent), tf.math.rsqrt(variance + EPSILON)
            of_gain = (_row_sums(cotangent * sums) - mean * of_bias) * inverse
            scale = fenced(gain * inverse)
            slope = fenced(-scale * inverse * of_gain / count)
            shift = fenced(-scale * of_bias / count - slope * mean)
            return fenced(scale * cotangent + slope * sums + shift), of_gain, of_bias

        return _rescaled(sums, gain, bias, mean, variance), backward

    return normalized(sums, gain, bias), mean, variance


def _rescaled(sums: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    scale = fenced(gain * tf.math.rsqrt(variance + EPSILON))
    return sums * scale + fenced(bias - mean * scale)


def _row_sums(matrix: Tensor) -> Tensor:
    return tf.reduce_sum(matrix, axis=1, keepdims=True)
