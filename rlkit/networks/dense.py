"""Keras's dense layer, with a backward pass that XLA runs faster on a CPU."""

from typing import Any

from rlkit.networks.backend import keras, tf, xla_ops


class Dense(keras.layers.Dense):
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if tf.__internal__.get_enclosing_xla_context() is None or self.units < 16:
            return super().call(inputs)
        outputs = _product(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(outputs + self.bias if self.use_bias else outputs)


@tf.custom_gradient
def _product(inputs: Any, kernel: Any) -> Any:
    def backward(cotangent: Any) -> tuple[Any, Any]:
        # XLA would fold the transposition into the product, and then use a slower routine.
        (flat,) = xla_ops.optimization_barrier(tf.reshape(tf.transpose(inputs), (-1,)))
        transposed = tf.reshape(flat, inputs.shape[::-1])
        return tf.matmul(cotangent, kernel, transpose_b=True), tf.matmul(transposed, cotangent)

    return tf.matmul(inputs, kernel), backward
