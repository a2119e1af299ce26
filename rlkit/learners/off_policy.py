"""What off-policy learners share: their networks, and the loop over a batch's gradient steps."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from rlkit.core import seeding
from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError
from rlkit.learners.learner import Learner
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.normalizer import Scaling
from rlkit.policies.policy import Policy
from rlkit.settings.off_policy import ActorCriticSettings


class OffPolicyLearner(Learner):
    """A learner for `Replay`. Its `build` makes a deterministic `actor`, a `NetworkWithTarget`."""

    network_roles: ClassVar[tuple[str, ...]] = ("actor", "critic")
    logged_values = ("q_mean",)
    _td_errors: Tensor = None

    def build(self) -> None:
        width, squash = self.spec.actions.width, self.config.squash_actions
        self.actor = self.with_target("actor", outputs=width, squash=squash, clips=not squash)

    def make_critic(self, index: int = 0) -> "nn.NetworkWithTarget":
        """Returns a Q function. Give twins different values of `index`."""
        config = self.config
        if not config.conditioned_critic:
            shape = {
                "actions": self.spec.actions.output_width,
                "normalize": config.normalize_critic,
            }
            return self.with_target("critic", index=index, outputs=1, **shape)
        if self.spec.has_tables:
            raise ConfigError("conditioned_critic cannot read a table, a Sequence or a Graph.")

        def make() -> "nn.ConditionedNetwork":
            layers, encoder = nn.Architecture(**self._layers("critic")), self.encoder_factory.make()
            network = nn.ConditionedNetwork("critic", layers, self.spec, encoder)
            network.initialize(seeding.stream(self.seed, "critic", index))
            return network

        optimizer_for = functools.partial(self.optimizer_for, "critic")
        return nn.ConditionedCritic(make, optimizer_for, config.target_rate)

    def make_policy(self, scaling: Scaling) -> Policy:
        return self.policy_from(self.actor.network, scaling)

    def averaged_variables(self) -> list[Tensor]:
        return (
            self.actor.trainable_variables if isinstance(self.config, ActorCriticSettings) else []
        )

    def each_step(
        self,
        batches: Mapping[str, Tensor],
        step: Callable[[dict[str, Tensor]], Mapping[str, Tensor]],
    ) -> dict[str, Tensor]:
        """Calls `step` with each gradient step's part of a batch, and averages what it returns.

        That is named scalars. For `prioritized_replay`, it also has "td_errors", of shape [batch].
        """
        config = self.config
        if config.prioritized_replay and self._td_errors is None:
            with tf.init_scope():
                self._td_errors = tf.Variable(tf.zeros((config.gradient_steps, config.batch_size)))
            self.unsaved_names.add("_td_errors")

        def indexed(index: Tensor) -> dict[str, Tensor]:
            results = dict(step({name: tf.gather(x, index) for name, x in batches.items()}))
            if config.prioritized_replay:
                if "td_errors" not in results:
                    raise self._without_td_errors()
                self._td_errors.scatter_nd_update([[index]], results["td_errors"][None])
            results.pop("td_errors", None)
            return results

        return nn.mean_over_steps(indexed, config.gradient_steps)

    def latest_td_errors(self) -> Array:
        if self._td_errors is None:
            raise self._without_td_errors()
        return self._td_errors.numpy()

    def _without_td_errors(self) -> ConfigError:
        return ConfigError(
            f"prioritized_replay needs TD errors, and {type(self).__name__} gives none. Loop with "
            'self.each_step, and return "td_errors" from the step.'
        )

    def compile_steps(
        self, step: Callable[[dict[str, Tensor]], Mapping[str, Tensor]]
    ) -> "nn.QuickCall":
        """Returns the train step that calls `step` for each gradient step of a batch."""
        return nn.QuickCall(self.compile, lambda batch: self.each_step(batch, step))

    def network_for(self, role: str, index: int = 0, **shape: Any) -> "nn.Network":
        return self.make_network(role, index=index, **self._layers(role) | shape)

    def _layers(self, role: str) -> dict[str, Any]:
        names = "hidden_sizes", "activation", "weight_init", "bias_init"
        return {name: self.config.value_for(role, name) for name in names}

    def optimizer_for(self, role: str, variables: Any) -> "nn.keras.Optimizer":
        kind = (self.config.value_for(role, name) for name in ("optimizer", "optimizer_options"))
        return self.make_optimizer(variables, self.config.key_for(role, "learning_rate"), *kind)

    def with_target(self, role: str, clips: bool = False, **shape: Any) -> "nn.NetworkWithTarget":
        make = functools.partial(self.network_for, role, **shape)
        optimizer_for = functools.partial(self.optimizer_for, role)
        return nn.NetworkWithTarget(make, optimizer_for, self.config.target_rate, clips)

    def start_from(self, actor: NetworkActor) -> None:
        self.actor.start_from(actor.network)

    def estimate(self, vector: Array, pixels: Array) -> float:
        """The least of the critics' values of the actor's action."""
        batch = {"vector": tf.constant(vector), "pixels": tf.constant(pixels)}
        actions = self.best_actions(batch)
        values = [float(critic(batch, actions)[0]) for critic in self.reward_critics()]
        return min(values) if values else super().estimate(vector, pixels)

    def reward_critics(self) -> list[Any]:
        return [x for x in self.attributes_of(nn.TrainedNetwork) if x.name == "critic"]

    def best_actions(self, batch: dict[str, Tensor]) -> Tensor:
        return self.actor(batch)
