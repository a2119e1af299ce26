"""The distribution over flat actions: independent Gaussians and categoricals."""

import math

from rlkit.networks.backend import Tensor, tf
from rlkit.spaces import ActionLayout

ILLEGAL = -1e9  # With -inf, entropy and gradients would be NaN.
_LOG_2_PI = math.log(2 * math.pi)


class ActionDistribution:
    """`parameters` is [..., means | logits | log standard deviations].

    `legal` is [..., logits]. Log-probability, entropy and KL are summed over the components.
    """

    def __init__(self, layout: ActionLayout, parameters: Tensor, legal: Tensor = None) -> None:
        self._layout, self._legal = layout, legal
        self.parameters = parameters
        self._mean, logits, self._log_std = self._split(parameters)
        if legal is not None:
            logits = tf.where(legal, logits, ILLEGAL)
        self._log_probs = [tf.nn.log_softmax(group) for group in self._grouped(logits)]

    def with_parameters(self, parameters: Tensor) -> "ActionDistribution":
        return ActionDistribution(self._layout, parameters, self._legal)

    def log_prob(self, actions: Tensor) -> Tensor:
        boxes = self._layout.box_width
        standard = (actions[..., :boxes] - self._mean) * tf.exp(-self._log_std)
        choices = tf.cast(actions[..., boxes:], tf.int32)
        groups = zip(self._layout.choice_groups, self._log_probs, strict=True)
        return self._total(
            -0.5 * (tf.square(standard) + _LOG_2_PI) - self._log_std,
            [tf.one_hot(choices[..., group.choices], group.options) * p for group, p in groups],
        )

    def entropy(self) -> Tensor:
        return self._total(
            self._log_std + 0.5 * (_LOG_2_PI + 1), [-tf.exp(p) * p for p in self._log_probs]
        )

    def kl(self, other: "ActionDistribution") -> Tensor:
        """KL(self || other)."""
        log_ratio = self._log_std - other._log_std
        shift = (self._mean - other._mean) * tf.exp(-other._log_std)
        return self._total(
            0.5 * (tf.math.expm1(2 * log_ratio) + tf.square(shift)) - log_ratio,
            [tf.exp(p) * (p - q) for p, q in zip(self._log_probs, other._log_probs, strict=True)],
        )

    def fisher_product(self, tangent: Tensor) -> Tensor:
        """Multiplies a change of `parameters` by the Fisher matrix, which has a closed form."""
        mean, logits, log_std = self._split(tangent)
        parts = [mean * tf.exp(-2 * self._log_std)]
        for change, log_probs in zip(self._grouped(logits), self._log_probs, strict=True):
            probs = tf.exp(log_probs)
            product = probs * (change - tf.reduce_sum(probs * change, axis=-1, keepdims=True))
            parts.append(tf.reshape(product, (*tangent.shape[:-1], -1)))
        return tf.concat([*parts, 2 * log_std], axis=-1)

    def _split(self, parameters: Tensor) -> list[Tensor]:
        boxes = self._layout.box_width
        return tf.split(parameters, [boxes, self._layout.logit_width, boxes], axis=-1)

    def _grouped(self, logits: Tensor) -> list[Tensor]:
        return [
            tf.reshape(logits[..., group.logits], (*logits.shape[:-1], group.count, group.options))
            for group in self._layout.choice_groups
        ]

    def _total(self, box_terms: Tensor, choice_terms: list[Tensor]) -> Tensor:
        sums = [tf.reduce_sum(terms, axis=(-2, -1)) for terms in choice_terms]
        if self._layout.box_width:
            sums.append(tf.reduce_sum(box_terms, axis=-1))
        return tf.add_n(sums)
