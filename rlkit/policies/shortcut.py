"""Acts on one plain observation in the fewest NumPy calls, which are all that it costs."""

from typing import Any

import numpy as np

from rlkit.numerics import all_finite
from rlkit.policies.flat import FlatPolicy
from rlkit.policies.forward import ACTIVATIONS


class Shortcut:
    """Gives the bits of `FlatPolicy.choose` and `decode`, without their batches and records.

    It returns None for whatever is unusual or wrong, and leaves that to them.
    """

    def __init__(self, flat: FlatPolicy) -> None:
        network, interface = flat.network, flat.interface
        is_simple = network.memory is None and network.encoder is None and interface.mask is None
        self._form = interface.observations.record_form if is_simple else None
        self._scaling, self._actions = flat.scaling, interface.actions
        self._hidden = [(layer.kernel, layer.bias) for layer in network.hidden]
        self._head, self._activation = network.head, network.activation
        self._squash = network.squash

    def act(self, observation: Any) -> Any:
        if (
            type(observation) is not np.ndarray
            or self._form is None
            or (observation.shape, observation.dtype) != self._form
            or not all_finite(observation)
        ):
            return None
        x, activate = self._scaling(observation), ACTIVATIONS[self._activation]
        for kernel, bias in self._hidden:
            x = activate(x.dot(kernel) + bias)
        x = x.dot(self._head.kernel) + self._head.bias
        if not all_finite(x):
            return None
        return self._actions.best_action(np.tanh(x) if self._squash else x)
