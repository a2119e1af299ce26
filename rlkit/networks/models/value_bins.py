"""A value as a distribution over bins, fitted by cross-entropy (https://arxiv.org/abs/2403.03950).

Unlike a squared error, that has a bounded gradient. Bins are rows, and examples are columns.
"""

import numpy as np

from rlkit.networks.backend import Tensor, tf
from rlkit.networks.models.dense_products import fenced
from rlkit.networks.options import VALUE_LIMIT

COUNT = 51
_CENTRES = np.linspace(-VALUE_LIMIT, VALUE_LIMIT, COUNT, dtype=np.float32)[:, None]
_STD = 0.75 * 2 * VALUE_LIMIT / (COUNT - 1)  # Any narrower, and the bins' mean would be biased.


def mean_of(logits: Tensor) -> Tensor:
    return tf.matmul(_CENTRES.T, _softmax(logits))[0]


def spread_over_bins(values: Tensor) -> Tensor:
    """Probabilities in a Gaussian around each of `values` [batch]."""
    values = fenced(tf.clip_by_value(values, -VALUE_LIMIT, VALUE_LIMIT))
    return fenced(_softmax(-0.5 * tf.square((_CENTRES - values) / _STD)))


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    @tf.custom_gradient
    def of(logits: Tensor) -> Tensor:
        loss = tf.reduce_logsumexp(logits, axis=0) - tf.reduce_sum(probabilities * logits, axis=0)
        return loss, lambda cotangent: cotangent * (_softmax(logits) - probabilities)

    return of(logits)


def _softmax(logits: Tensor) -> Tensor:
    weights = fenced(tf.exp(logits - tf.reduce_max(tf.stop_gradient(logits), axis=0)))
    return weights * fenced(1 / tf.reduce_sum(weights, axis=0))
