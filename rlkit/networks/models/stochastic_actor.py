"""The actor of PPO, TRPO and BC."""

import math
from collections.abc import Mapping

import numpy as np

from rlkit.core.aliases import Array
from rlkit.networks.backend import Tensor, keras, tf
from rlkit.networks.models.distributions import ActionDistribution
from rlkit.networks.models.network import Network, observed
from rlkit.networks.models.weight_transfer import copy_weights
from rlkit.networks.variables import read
from rlkit.policies.network_actor import NetworkActor
from rlkit.spaces import ActionLayout


class StochasticActor(keras.Model):
    """A network for means and logits, and a learned standard deviation for each Box component."""

    def __init__(self, network: Network, layout: ActionLayout, initial_std: float) -> None:
        super().__init__(name="actor", dtype="float32")
        self.network, self._actions, self._initial_std = network, layout, initial_std
        self.build()

    def build(self, input_shape: object = None) -> None:
        start = keras.initializers.Constant(math.log(self._initial_std))
        boxes = self._actions.box_width
        self.log_std = self.add_weight((boxes,), start, name="log_std") if boxes else None

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        """Keras would list a packed network's slices."""
        return [
            *([] if self.log_std is None else [self.log_std]),
            *self.network.trainable_variables,
        ]

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        return self.trainable_variables if self.trainable else []

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        outputs = self.network(inputs)
        if self.log_std is None:
            return outputs
        log_std = tf.broadcast_to(self.log_std, (*outputs.shape[:-1], self._actions.box_width))
        return tf.concat([outputs, log_std], axis=-1)

    def distribution(self, batch: Mapping[str, Tensor]) -> ActionDistribution:
        parameters = self(observed(batch, state="actor_state"))
        return ActionDistribution(self._actions, parameters, batch.get("legal"))

    def std(self) -> Array:
        return np.exp(np.zeros(0, np.float32) if self.log_std is None else read(self.log_std))

    def start_from(self, actor: NetworkActor) -> None:
        copy_weights(actor.network, self.network)
        if self.log_std is not None and actor.std is not None:
            self.log_std.assign(np.log(actor.std))
