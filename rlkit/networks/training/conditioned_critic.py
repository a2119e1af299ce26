"""Trains a `ConditionedNetwork` through the methods of any other critic."""

from collections.abc import Callable, Mapping

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.models import value_bins
from rlkit.networks.models.network import observed
from rlkit.networks.training.trained_networks import (
    OptimizerFor,
    TrainedNetwork,
    WithTarget,
    weighted,
)


class ConditionedCritic(WithTarget, TrainedNetwork):
    """The network and its target both get a step's inputs and the next ones as one batch.

    So both normalise by the statistics of the same examples, although the actor's next actions are
    unlike the recorded ones. Anything else that asks for Q gets the averaged statistics.
    """

    def __init__(
        self, make: Callable[[], keras.Model], optimizer_for: OptimizerFor, rate: float
    ) -> None:
        super().__init__(make(), optimizer_for)
        self.add_target(make(), rate)
        for layer in self.target.hidden:
            layer.keeps_statistics = False

    def call(self, batch: Mapping[str, Tensor], actions: Tensor = None) -> Tensor:
        inputs = observed(batch) | {"actions": actions}
        return value_bins.mean_of(self.network(inputs, training=False))

    def next(self, batch: Mapping[str, Tensor], actions: Tensor = None) -> Tensor:
        logits = self.target(_joined(batch, actions), training=True)
        return value_bins.mean_of(logits[:, actions.shape[0] :])

    def fit(
        self, batch: Mapping[str, Tensor], targets: Tensor, next_actions: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        inputs = _joined(batch, batch["actions"] if next_actions is None else next_actions)
        wanted, logits = value_bins.spread_over_bins(targets), []

        def loss() -> Tensor:
            logits.append(self.network(inputs, training=True)[:, : targets.shape[0]])
            return weighted(value_bins.cross_entropy(logits[0], wanted), batch)

        self.minimize(loss)
        errors = value_bins.mean_of(logits[0]) - targets
        return weighted(tf.square(errors), batch), errors


def _joined(batch: Mapping[str, Tensor], next_actions: Tensor) -> dict[str, Tensor]:
    now = observed(batch) | {"actions": batch["actions"]}
    then = observed(batch, "next_") | {"actions": next_actions}
    return {name: tf.concat([now[name], then[name]], axis=0) for name in now}
