"""What on-policy algorithms share: a stochastic actor and value functions."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rlkit.core.aliases import Array, Metrics
from rlkit.core.errors import ConfigError
from rlkit.core.machine import Widths
from rlkit.learners.learner import Learner
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.normalizer import Scaling
from rlkit.policies.numpy_network import NumpyNetwork
from rlkit.policies.policy import Policy
from rlkit.settings.common import group_in
from rlkit.settings.limits import signals_of
from rlkit.settings.on_policy import SharingSettings

_WARMUP_STEPS = 20_000
_SETTLING_STEPS = 200_000  # At first the policy changes fast, and the critic must keep up.


def orthogonal_network(
    learner: Learner, role: str, outputs: int, head_gain: float, **more: Any
) -> "nn.Network":
    config = learner.config
    return learner.make_network(
        role,
        outputs,
        **more,
        hidden_sizes=config.value_for(role, "hidden_sizes"),
        activation=config.value_for(role, "activation"),
        recurrent=config.recurrent,
        recurrent_size=config.recurrent_size,
        weight_init=f"orthogonal({math.sqrt(2)})",
        head_init=f"orthogonal({head_gain})",
    )


def stochastic_actor(learner: Learner, usual_std: float = 0.3) -> "nn.StochasticActor":
    """A small head starts the policy near uniform, whatever the observations' scale."""
    layout, config = learner.spec.actions, learner.config
    network = orthogonal_network(
        learner, "actor", layout.output_width, 0.01, squash=config.squash_actions
    )
    return nn.StochasticActor(network, layout, config.initial_std or usual_std)


class OnPolicyLearner(Learner):
    """A learner for `Rollouts`. Its `build` makes the Keras models `actor` and `critic`.

    `signal_critics` has one more for each of the config's `signals`.
    """

    network_roles: ClassVar[tuple[str, ...]] = ("actor", "critic")
    epochs_setting: ClassVar[str] = "epochs"
    _starts_cloned = False
    _updates = 0  # In this iteration.
    _held: list[Array] | None = None  # The actor's weights, while only the critic learns.

    def build(self) -> None:
        self.actor = stochastic_actor(self, self.usual_std())
        self.critic = self._new_critic(None)
        self.signal_critics = {
            key: self._new_critic(n) for n, key in enumerate(signals_of(self.config))
        }
        self._hold_actor()

    def distribution(self, batch: Mapping[str, Tensor]) -> "nn.ActionDistribution":
        """Returns the actor's distribution, with `log_prob(actions)`, `entropy()` and `kl(other)`."""
        return self.actor.distribution(batch)

    def values(self, batch: Mapping[str, Tensor], signal: str | None = None) -> Tensor:
        """Returns the critic's estimates of `batch["returns"]`, or of a signal's returns."""
        more = {"actions": batch["critic_inputs"]} if "critic_inputs" in batch else {}
        state = f"critic_state/{signal}" if signal else "critic_state"
        return self._critic_of(signal)(nn.observed(batch, state=state) | more)[..., 0]

    def signal_losses(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The mean squared error of each signal's critic, by the name to log it under."""
        errors = {x: self.values(batch, x) - batch[f"returns/{x}"] for x in self.signal_critics}
        return {
            f"value_loss/{key}": nn.weighted_mean(tf.square(error), batch["weights"])
            for key, error in errors.items()
        }

    def make_policy(self, scaling: Scaling) -> Policy:
        return self.policy_from(self.actor.network, scaling, self.actor.std())

    def averaged_variables(self) -> list[Tensor]:
        return self.actor.trainable_variables

    def next_round(self, epochs: int) -> tuple[int, bool]:
        """Returns this update's part of the iteration's `epochs`, and whether it is the last."""
        rounds, self._updates = self.config.rounds, self._updates + 1
        done = (self._updates - 1) % rounds
        return len(range(done, epochs, rounds)), done == rounds - 1

    def usual_std(self) -> float:
        """The noise of many components adds up, and would keep a robot from finding its feet."""
        return min(max(0.6 / math.sqrt(self.spec.actions.box_width or 1), 0.3), 0.45)

    def widen_noise(self) -> None:
        """Lets Box actions reach their whole range, unless the user has chosen their noise."""
        if (log_std := self.actor.log_std) is not None and self.config.initial_std is None:
            log_std.assign(np.maximum(nn.read(log_std), 0))

    def critic_rate(self) -> float:
        """For a config that leaves the learning rate open. An encoder's deep layers need a low one."""
        if self.encoder_factory.is_used:
            return 3e-4
        return 1e-3 * (1 + math.exp(-self.schedule_position / _SETTLING_STEPS))

    def critic_snapshot(self, signal: str | None = None) -> NumpyNetwork:
        return self._critic_of(signal).snapshot()

    @classmethod
    def memory_needed(cls, config: Any, widths: Widths, rows: int) -> float:
        sequences = rows / (config.sequence_length if config.recurrent else 1)
        indices = 12 * sequences * vars(config).get(cls.epochs_setting, 1)
        return super().memory_needed(config, widths, rows) + indices

    def start_from(self, actor: NetworkActor) -> None:
        self.actor.start_from(actor)
        self._starts_cloned = actor.is_cloned
        self._hold_actor()

    def estimate(self, vector: Array, pixels: Array) -> float:
        state = np.zeros((1, self.critic.state_width), np.float32)
        return self.critic_snapshot()(vector, pixels, state)[0].item()

    def begin_iteration(self, iteration: int, position: int) -> None:
        super().begin_iteration(iteration, position)
        self._updates = 0
        self._hold_actor()

    def finish_iteration(self) -> Metrics:
        if self._held is None:
            return super().finish_iteration()
        self.actor.set_weights(self._held)
        return super().finish_iteration() | {"critic_warmup": 1.0}

    def _critic_of(self, signal: str | None) -> "nn.Network":
        return self.signal_critics[signal] if signal else self.critic

    def _new_critic(self, index: int | None) -> "nn.Network":
        more = {"actions": self.spec.critic_width, "index": index}
        if group_in(self.config, SharingSettings).share_encoder:
            if self.config.actor or self.spec.has_tables or self.spec.has_hidden:
                raise ConfigError(
                    "share_encoder cannot go with your own actor, tables or critic_only."
                )
            if self.actor.network.encoder is None:
                raise ConfigError(
                    "share_encoder needs an encoder, and this observation has no image. Give "
                    "encoder=, or leave share_encoder out."
                )
            more["encoder"] = self.actor.network.encoder
        # A board's rewards are often rare. Until the first, a random critic's errors would be the
        # advantages, and the policy would follow them and stop exploring. With a discount near 1,
        # those errors last long in any task.
        gain = 0.0 if self.encoder_factory.reads_boards or self.config.normalize_values else 1.0
        return orthogonal_network(self, "critic", 1, gain, **more)

    def _hold_actor(self) -> None:
        """A new critic's errors would pass for advantages, and ruin a policy that is already good.

        The actor's update is made and undone, so that its optimiser learns the gradients' size.
        """
        steps = self.config.critic_warmup_steps
        steps = _WARMUP_STEPS * self._starts_cloned if steps is None else steps
        self._held = self.actor.get_weights() if self.schedule_position < steps else None
