"""Finds the price of each cost at which the policy just keeps to its limit.

This is a PI controller on the Lagrange multiplier (Stooke et al. 2020, https://arxiv.org/abs/2007.03964).
It acts on the logarithm, in units of the rewards' and the cost's own spread, and measures an
excess in standard errors. So it needs no scale, and is quick where the cost is well known.
"""

from collections.abc import Mapping

import numpy as np

from rlkit.core.aliases import Array, Metrics, State
from rlkit.envs.rollout import Rollout
from rlkit.policies.normalizer import Moments
from rlkit.storage.documents import copy_into

_INTEGRAL_GAIN, _PROPORTIONAL_GAIN = 0.03, 0.15  # For an excess of one standard error.
_MOST_INTEGRAL, _MOST_PROPORTIONAL = 3, 10  # In standard errors.
_LOG_START = -1.0
_LOG_RANGE = -7.0, 5.0  # Beyond it, the cost or the reward counts for nothing.
_GAIN_STEPS = 2048  # The integral gain is for so many.
_EPISODES, _MOST_STEPS = 30, 10_000  # The recent means are over so many episodes, or else steps.
_LENGTH_STEPS = 50_000
_LEAST_ERROR, _MARGIN = 0.01, 0.01  # As fractions of the limit. It aims so far below that.


class Multipliers:
    """A rollout's first signals are the costs."""

    def __init__(self, limits: Mapping[str, float], gain: float = _PROPORTIONAL_GAIN) -> None:
        self._gain = gain
        self._keys, given = list(limits), np.array([*limits.values()], float)
        self._aims = given - _MARGIN * abs(given)
        self._least_errors = _LEAST_ERROR * abs(given) + 1e-100
        self._spreads = Moments(1 + len(limits))  # Of each step's reward and costs.
        self._integrals = np.full(len(limits), _LOG_START)
        self._proportionals = np.zeros(len(limits))
        self._means = np.zeros((2, len(limits)))  # Of recent episodes' sums and lengths.
        self._variances = np.zeros((2, len(limits)))
        self._episodes, self._usual_length = 0, 0.0

    def observe(self, rollout: Rollout, *, is_policy: bool = True) -> None:
        """Only the steps of the policy, and not those of a warm-up, move the multipliers."""
        costs = costs_in(rollout, len(self._keys))
        self._spreads.add(rollout.transitions(np.dstack([rollout.rewards, costs])))
        episodes = rollout.episodes[rollout.ended & ~rollout.idle]
        if is_policy and len(episodes):
            sums = np.array([[x[f"info_sum/{key}"] for key in self._keys] for x in episodes])
            self._follow(
                sums, np.outer([x["length_mean"] for x in episodes], np.ones(len(self._keys)))
            )

    def _follow(self, sums: Array, lengths: Array) -> None:
        """Takes the episodes that have just ended, as [episodes, costs]. Each counts alike."""
        count, usual = len(sums), self._usual_length or lengths.mean()
        self._episodes += count
        spans = min(_EPISODES, _MOST_STEPS / usual), _MOST_STEPS / usual, _LENGTH_STEPS / usual
        rate, spread_rate, length_rate = (min(count / min(self._episodes, x), 1) for x in spans)
        self._means += rate * (np.mean([sums, lengths], axis=1) - self._means)
        cost, length = self._means
        # Of the sums, and of what is left of them beside the lengths.
        squares = np.square([sums - cost, sums - lengths * cost / length]).mean(axis=1)
        self._variances += spread_rate * (squares - self._variances)
        self._usual_length = usual = float(usual + length_rate * (lengths.mean() - usual))

        # The integral takes the sums as they are, and so has no bias.
        share = min(count * usual / _GAIN_STEPS, 5)
        excess = (cost - self._aims) / self._error(self._variances[0], count / share)
        bound = _MOST_INTEGRAL * max(np.sqrt(rate / share), 1)
        change = _INTEGRAL_GAIN * share * excess.clip(-bound, bound)
        # A high price rises only linearly. The reward may be the better guide while the limit is far.
        change /= np.where(cost > self._aims, np.exp(np.maximum(self._integrals, 0)), 1)
        self._integrals = np.clip(self._integrals + change, *_LOG_RANGE)

        # The quick part goes by the cost of a step, which is free of the luck in episodes' lengths.
        error = self._error(self._variances[1], count / rate)
        excess = (cost / length * usual - self._aims) / error
        self._proportionals = self._gain * excess.clip(-_MOST_PROPORTIONAL, _MOST_PROPORTIONAL)

    def _error(self, variance: Array, episodes: float) -> Array:
        return np.maximum(np.sqrt(variance / episodes), self._least_errors)

    @property
    def values(self) -> Array:
        """In units of reward for each unit of cost."""
        spreads, means = self._spreads.std(), np.abs(self._spreads.mean)
        sizes = np.where(spreads > 0, spreads, np.where(means > 0, means, 1))
        return sizes[0] / sizes[1:] * np.exp(self._integrals + self._proportionals)

    def metrics(self) -> Metrics:
        return {
            f"multiplier/{key}": float(x) for key, x in zip(self._keys, self.values, strict=True)
        }

    def _arrays(self) -> dict[str, Array]:
        return {
            "integrals": self._integrals,
            "proportionals": self._proportionals,
            "means": self._means,
            "variances": self._variances,
        }

    def get_state(self) -> State:
        counts = {"episodes": self._episodes, "usual_length": self._usual_length}
        return self._arrays() | counts | {"keys": self._keys, "spreads": self._spreads.get_state()}

    def set_state(self, state: State | None) -> None:
        if state is None or list(state["keys"]) != self._keys:
            raise ValueError("it has critics for other costs")
        self._episodes, self._usual_length = int(state["episodes"]), float(state["usual_length"])
        self._spreads.set_state(state["spreads"])
        for name, array in self._arrays().items():
            copy_into(array, state[name])


def costs_in(rollout: Rollout, count: int) -> Array:
    """As [steps, envs, costs]. A step whose info lacks one has not cost it."""
    return np.nan_to_num(rollout.signals[..., :count])
