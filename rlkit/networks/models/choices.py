"""The discrete parts of an action, as one-hot codes for a critic."""

from rlkit.networks.backend import Tensor, tf
from rlkit.networks.models.distributions import ILLEGAL
from rlkit.spaces import ActionLayout


def one_hot_actions(layout: ActionLayout, actions: Tensor) -> Tensor:
    """Maps flat actions to [batch, Box components | a flag for each option]."""
    indices, parts = tf.cast(actions[:, layout.box_width :], tf.int32), []
    for group in layout.choice_groups:
        flags = tf.one_hot(indices[:, group.choices], group.options)
        parts.append(tf.reshape(flags, (actions.shape[0], -1)))
    return tf.concat([actions[:, : layout.box_width], *parts], axis=1)


class Choices:
    """Independent categorical distributions, from `logits` and `legal` of shape [batch, options]."""

    def __init__(self, layout: ActionLayout, logits: Tensor, legal: Tensor = None) -> None:
        self._layout, self._rows = layout, logits.shape[0]
        self._legal = tf.ones_like(logits, tf.bool) if legal is None else legal
        masked = self._grouped(tf.where(self._legal, logits, ILLEGAL))
        self._log_probs = [tf.nn.log_softmax(group) for group in masked]

    def entropy(self) -> Tensor:
        return -tf.add_n([tf.reduce_sum(tf.exp(p) * p, axis=(1, 2)) for p in self._log_probs])

    def largest_entropy(self) -> Tensor:
        counts = [tf.reduce_sum(x, axis=2) for x in self._grouped(tf.cast(self._legal, tf.float32))]
        return tf.add_n([tf.reduce_sum(tf.math.log(tf.maximum(n, 1)), axis=1) for n in counts])

    def sample(self, uniform: Tensor) -> Tensor:
        """Maps numbers from 0 to 1 [n, batch, choices] to one-hot codes [n, batch, options]."""
        parts = []
        for group, log_probs in zip(self._layout.choice_groups, self._log_probs, strict=True):
            sums = tf.cumsum(tf.exp(tf.stop_gradient(log_probs)), axis=2)
            is_passed = sums <= uniform[:, :, group.choices, None] * sums[:, :, -1:]
            indices = tf.reduce_sum(tf.cast(is_passed[..., :-1], tf.int32), axis=3)
            flags = tf.one_hot(indices, group.options)
            parts.append(tf.reshape(flags, (uniform.shape[0], self._rows, -1)))
        return tf.concat(parts, axis=2)

    def candidates(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Returns at most n codes, as `sample` does, and weights [n, batch] that sum to 1.

        The weighted sum of any values, less its own value from each, has the gradient of their
        expectation. That is exact for one choice of up to n options, and otherwise unbiased.
        """
        count, options = uniform.shape[0], self._layout.logit_width
        log_probs = tf.concat([tf.reshape(p, (self._rows, -1)) for p in self._log_probs], axis=1)
        if uniform.shape[2] == 1 and options <= count:
            codes = tf.tile(tf.eye(options)[:, None], (1, self._rows, 1))
            return codes, tf.transpose(tf.exp(log_probs))
        codes = self.sample(uniform)
        drawn = tf.reduce_sum(codes * log_probs, axis=2)
        # A baseline that includes a sample's own value shrinks the gradient by (n - 1) / n.
        return codes, 1 / count + (drawn - tf.stop_gradient(drawn)) / (count - 1)

    def _grouped(self, columns: Tensor) -> list[Tensor]:
        return [
            tf.reshape(columns[:, group.logits], (self._rows, group.count, group.options))
            for group in self._layout.choice_groups
        ]
