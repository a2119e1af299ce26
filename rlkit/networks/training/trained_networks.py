"""The actors and critics of off-policy algorithms: Keras models with an optimiser and a target."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.models.network import Network, features_of, observed
from rlkit.networks.models.optimized_model import OptimizedModel
from rlkit.networks.models.own_network import OwnNetwork
from rlkit.networks.models.packed_network import packed
from rlkit.networks.models.weight_transfer import copy_weights
from rlkit.networks.training.train_steps import minimize
from rlkit.policies.numpy_network import NumpyNetwork

OptimizerFor: TypeAlias = Callable[[Sequence[keras.Variable]], keras.Optimizer]


def weighted(losses: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """The mean of `losses` [batch], times the importance weights of prioritised replay."""
    return tf.reduce_mean(losses * batch["weights"] if "weights" in batch else losses)


@tf.custom_gradient
def _clipped(actions: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Clips to -1 and 1. Beyond those, only a gradient that leads back in passes."""

    def gradient(upstream: Tensor) -> Tensor:
        return tf.where((tf.abs(actions) > 1) & (upstream * actions < 0), 0.0, upstream)

    return tf.clip_by_value(actions, -1.0, 1.0), gradient


class TrainedNetwork(OptimizedModel):
    """An actor or a critic: a Keras model with its optimiser. With `clips`, its outputs are clipped."""

    def __init__(self, network: Network, optimizer_for: OptimizerFor, clips: bool = False) -> None:
        super().__init__(packed(network))
        self.optimizer, self._clips = optimizer_for(self.trainable_variables), clips

    def call(self, batch: Mapping[str, Tensor], actions: Tensor | None = None) -> Tensor:
        """Returns the outputs for a batch's observations, or a critic's Q of `actions`."""
        return self._outputs(self.network, observed(batch), actions)

    def of_each(self, batch: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """Returns a critic's Q [n, batch] of `actions` [n, batch, width]. It encodes only once."""
        inputs = observed(batch)
        network = self.network
        if network.encoder is not None and not (
            network.inputs_read or isinstance(network, OwnNetwork)
        ):
            inputs = {"vector": inputs["vector"], "features": features_of(self.network, inputs)}
        return tf.map_fn(lambda own: self(inputs, own), actions)  # One large batch is far slower.

    def minimize(self, loss_of: Callable[[], Tensor]) -> Tensor:
        """Takes one gradient step on `loss_of()`, and returns that loss."""
        return minimize(self.optimizer, self.trainable_variables, loss_of)

    def start_from(self, source: NumpyNetwork) -> None:
        for part in self.parts().values():
            if isinstance(part, Network | OwnNetwork):
                copy_weights(source, part)

    def _outputs(self, network: Network, inputs: dict[str, Tensor], actions: Tensor) -> Tensor:
        if actions is not None:
            return network(inputs | {"actions": actions})[:, 0]
        return _clipped(network(inputs)) if self._clips else network(inputs)


class WithTarget:
    """Gives a `TrainedNetwork` a second network as `target`, which follows the first."""

    network: keras.Model
    optimizer: keras.Optimizer
    target: keras.Model

    def add_target(self, target: keras.Model, rate: float) -> None:
        target.set_weights(self.network.get_weights())  # Their encoders start apart.
        self._target_rate = rate
        # Keras would count the weights of an ordinary attribute among this model's own.
        object.__setattr__(self, "target", packed(target, is_frozen=True))

    def parts(self) -> dict[str, keras.Model | keras.Optimizer]:
        return {"network": self.network, "optimizer": self.optimizer, "target": self.target}

    def update_target(self) -> None:
        """Moves the target network towards the network, by `target_rate`."""
        pairs = zip(self.target.trainable_variables, self.network.trainable_variables, strict=True)
        for mine, theirs in pairs:
            mine.assign(mine + self._target_rate * (theirs - mine))


class NetworkWithTarget(WithTarget, TrainedNetwork):
    """An actor or a critic: a Keras model with its optimiser, and another one as `target`."""

    def __init__(
        self, make: Callable[[], Network], optimizer_for: OptimizerFor, rate: float, clips: bool
    ) -> None:
        super().__init__(make(), optimizer_for, clips)
        self.add_target(make(), rate)

    def next(self, batch: Mapping[str, Tensor], actions: Tensor = None) -> Tensor:
        """Returns the same from the target network, in the observations that followed."""
        return self._outputs(self.target, observed(batch, "next_"), actions)

    def fit(
        self, batch: Mapping[str, Tensor], targets: Tensor, next_actions: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Moves a critic towards `targets`. Returns its squared error, and the errors [batch].

        A conditioned critic also takes the `next_actions` that the targets came from.
        """
        errors = []

        def loss() -> Tensor:
            errors.append(self(batch, batch["actions"]) - targets)
            return weighted(tf.square(errors[0]), batch)

        return self.minimize(loss), errors[0]


def fit_twins(
    critics: list[NetworkWithTarget],
    batch: Mapping[str, Tensor],
    targets: Tensor,
    next_actions: Tensor,
) -> dict[str, Tensor]:
    """Fits each critic to `targets` [batch], and returns what `each_step` takes."""
    losses, errors = zip(*(x.fit(batch, targets, next_actions) for x in critics), strict=True)
    return {
        "critic_loss": tf.reduce_mean(losses),
        "q_mean": tf.reduce_mean(targets),
        "td_errors": tf.add_n([tf.abs(x) for x in errors]) / len(errors),
    }


def after_every(count: int, critic: NetworkWithTarget, action: Callable[[], None]) -> None:
    """In a train step, calls `action` after every `count` steps of a critic."""
    if count == 1:
        action()
    else:
        tf.cond(critic.optimizer.iterations.value % count == 0, action, lambda: None)
