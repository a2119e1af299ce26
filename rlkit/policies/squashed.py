"""A policy whose Box actions are the tanh of a Gaussian, whose spread depends on the observation."""

import dataclasses
import functools
from typing import Self

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.policies.distribution import Distribution
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.normalizer import Scaling
from rlkit.policies.numpy_network import Dense, NumpyNetwork
from rlkit.spaces import EnvSpec
from rlkit.spaces.actions import BoxDecoder

LOG_STD_RANGE = -10.0, 2.0
LARGEST_ACTION = 0.999  # At the mean, of a network that is not squashed.
_INSIDE = 1 - 1e-7  # float32 rounds a tanh beyond this to 1.


@dataclasses.dataclass(frozen=True, eq=False)
class SquashedActor(NetworkActor):
    """`network` gives the action at the mean, as a deterministic one. `log_std` is a second head."""

    log_std: Dense = dataclasses.field(kw_only=True)

    @classmethod
    def of(cls, spec: EnvSpec, scaling: Scaling, network: NumpyNetwork, squash: bool) -> Self:
        """`network` also gives the log standard deviations. Without `squash`, its means are actions."""
        network, log_std = network.without_log_std(spec.actions.box_width)
        return cls(spec, scaling, dataclasses.replace(network, squash=squash), log_std=log_std)

    @functools.cached_property
    def _gaussian(self) -> NetworkActor:
        return NetworkActor(self.spec, self.scaling, self.network.with_log_std(self.log_std))

    def noise(self, rng: np.random.Generator, rows: int) -> Array:
        layout = self.spec.actions
        normal = rng.standard_normal((rows, layout.box_width))
        return np.hstack([normal, rng.gumbel(size=(rows, layout.logit_width))])

    def row_by_row(self) -> Self:
        log_std = Dense(self.log_std.kernel[None], self.log_std.bias)
        return dataclasses.replace(self, network=self.network.row_by_row(), log_std=log_std)

    def choose(
        self, records: Array, state: Array, noise: Array | None = None, allowed: Array | None = None
    ) -> tuple[Array, Array]:
        if noise is None:
            return super().choose(records, state, None, allowed)
        means, logits, stds = self._parameters(records, state)
        boxes = np.tanh(means + stds * noise[:, : (width := means.shape[1])])
        if not logits.size:
            return boxes, state
        outputs = np.hstack([boxes, logits + noise[:, width:]])
        return self.spec.actions.best_choices(outputs, self.legal(records, allowed)), state

    def distribution(self, records: Array, state: Array, allowed: Array | None) -> Distribution:
        (*outputs, stds), legal = self._parameters(records, state), self.legal(records, allowed)
        return _Squashed(self.spec.actions, np.hstack(outputs), legal, stds[0])

    def describe(self) -> State:
        return super().describe() | {"log_std": vars(self.log_std)}

    def _parameters(self, records: Array, state: Array) -> tuple[Array, Array, Array]:
        """The means, the logits and the standard deviations."""
        outputs, layout = self._gaussian.outputs(records, state)[0], self.spec.actions
        boxes, width = layout.box_width, layout.output_width
        (low, high), means = LOG_STD_RANGE, outputs[:, :boxes]
        if not self.network.squash:
            means = np.arctanh(means.clip(-LARGEST_ACTION, LARGEST_ACTION))
        stds = np.exp(np.minimum(np.maximum(outputs[:, width:], low), high))
        return means, outputs[:, boxes:width], stds


class _Squashed(Distribution):
    def log_density(self, decoder: BoxDecoder, columns: slice, values: Array) -> float:
        scale, centre, low, high = decoder.constants
        if ((values < low) | (values > high)).any():
            return -np.inf
        varies = scale > 0
        squashed = np.clip((values - centre)[varies] / scale[varies], -_INSIDE, _INSIDE)
        unsquashed = centre.copy()
        unsquashed[varies] += scale[varies] * np.arctanh(squashed)
        return super().log_density(decoder, columns, unsquashed) - np.log1p(-(squashed**2)).sum()
