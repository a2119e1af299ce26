"""Generalised advantage estimation (Schulman et al. 2016)."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import DivergenceError
from rlkit.core.numerics import all_finite
from rlkit.envs.rollout import Rollout
from rlkit.experience.on_policy.horizon import Horizon
from rlkit.policies.normalizer import Moments
from rlkit.policies.numpy_network import NumpyNetwork
from rlkit.settings.on_policy import OnPolicyConfig
from rlkit.storage.documents import copy_into

_UNITS_RATE, _LUCK_RATE = 0.1, 0.05
# Partners also share the critic's errors. Below this, where half the variance goes, that is most of it.
_LEAST_LUCK = 0.7


def generalized_advantages(
    rewards: Array, values: Array, next_values: Array, ended: Array, discount: float, decay: float
) -> Array:
    """Returns advantages. All arrays have shape [steps, envs], and `decay` is the paper's lambda.

    `next_values` is the value of what followed each step: 0 after a termination, and that of the
    final observation after a time limit. Either way, the trace stops where an episode `ended`.
    """
    advantages = rewards + discount * next_values - values
    carry = discount * decay * ~ended
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += carry[step] * advantages[step + 1]
    return advantages


def discounted_sums(rewards: Array, ended: Array, discount: float, running: Array) -> Array:
    """Returns each step's discounted sum of its episode's rewards so far, and updates `running`."""
    sums = np.empty_like(rewards)
    continues = ~ended
    for step in range(len(rewards)):
        sums[step] = running * discount + rewards[step]
        np.multiply(sums[step], continues[step], out=running)
    return sums


def explained_variance(values: Array, returns: Array) -> float:
    variance = returns.var() if returns.size else 0
    return float(1 - (returns - values).var() / variance) if variance > 0 else 0.0


@dataclasses.dataclass
class SharedLuck:
    """Envs 2i and 2i + 1 meet the same chance outcomes, such as prices, but explore independently.

    So a partner's advantage is a baseline that adds no bias.
    """

    slope: float = 0.0  # Of advantages on the partners', as a running mean.

    def taken_from(self, advantages: Array, counts: Array) -> Array:
        """`counts` flags the real steps."""
        centred = (advantages - advantages[counts].mean()) * counts
        partners, paired = np.zeros_like(centred), np.arange(centred.shape[1] // 2 * 2)
        partners[:, paired] = centred[:, paired ^ 1]
        power = np.square(partners).sum()
        slope = float(np.clip((centred * partners).sum() / power, 0, 1)) if power else 0.0
        self.slope += _LUCK_RATE * (slope - self.slope)
        return advantages - self.slope * partners if self.slope > _LEAST_LUCK else advantages


@dataclasses.dataclass
class CriticUnits:
    """A value is `level + spread * output`, so that a critic's outputs stay near 0 and of size 1."""

    level: float = 0.0
    spread: float = 1.0
    count: int = 0  # Of the rollouts that it has followed.

    def follow(self, values: Array, returns: Array) -> None:
        """The level takes the mean error at once, which a critic would learn slowly."""
        self.count += 1
        rate = max(1 / self.count, _UNITS_RATE)
        self.level += float((returns - values).mean() + rate * (values.mean() - self.level))
        variance = (1 - rate) * self.spread**2 + rate * float(returns.var())
        self.spread = max(math.sqrt(variance), 1e-6 * abs(self.level)) or self.spread


class Valuer:
    """Runs one critic over rollouts. It keeps that critic's hidden state, and its units."""

    def __init__(self, config: OnPolicyConfig, columns: int, horizon: Horizon) -> None:
        self._config, self._horizon = config, horizon
        self.units, self.luck = CriticUnits(), SharedLuck()
        self._critic_state = self._first_state = np.zeros(
            (columns, config.hidden_width), np.float32
        )
        self._running_returns, self._return_moments = np.zeros(columns), Moments(1)

    def in_reward_units(self, output: float) -> float:
        return (self.units.level + self.units.spread * output) / self._scale

    @property
    def unit(self) -> float:
        """Of its advantages, in those of the rewards."""
        return self.units.spread / self._scale

    def begin(self, rollout: Rollout, rewards: Array) -> None:
        """Takes note of a new rollout, which may then be valued any number of times."""
        self._first_state = self._critic_state * ~rollout.is_fresh[:, None]
        if self._config.normalize_rewards:
            self._follow_returns(rollout, rewards)

    def estimate(
        self,
        rollout: Rollout,
        rewards: Array,
        critic: NumpyNetwork,
        inputs: tuple[Array, Array, Array | None],
        value_of: Callable[[Array, Array], Array],
    ) -> tuple[Array, Array, Array]:
        """Returns each step's value and advantage in the critic's units, and its state before it.

        `critic` takes the steps' `inputs`, and `value_of` any other records with their states.
        """
        (vector, pixels, more), units, horizon = inputs, self.units, self._horizon
        outputs, after = critic.unroll(vector, pixels, self._first_state, rollout.ended, more)
        values = outputs[:, :, 0]
        next_values = np.vstack([values[1:], value_of(rollout.observations[-1], after[-1])])
        timed_out = rollout.ended & ~rollout.terminated
        if timed_out.any():
            finals = rollout.final_observations[timed_out[rollout.ended]]
            next_values[timed_out] = value_of(finals, after[timed_out])
        if not (all_finite(values) and all_finite(next_values)):
            raise DivergenceError(
                "The value function is NaN or infinite, so it has diverged. Lower learning_rate."
            )
        states = np.concatenate([self._first_state[None], after])
        taken = (~rollout.idle * np.arange(1, len(states))[:, None]).max(axis=0)
        self._critic_state = states[taken, np.arange(len(taken))]  # After the last real step.
        if normalizes := self._config.normalize_values:
            values, next_values = units.level + units.spread * np.array(
                [values, next_values], float
            )
        next_values[rollout.terminated] = 0
        rates = horizon.discount, horizon.gae_lambda
        advantages = generalized_advantages(
            rewards * self._scale, values, next_values, rollout.ended, *rates
        )
        if normalizes and not rollout.idle.all():
            units.follow(rollout.transitions(values), rollout.transitions(values + advantages))
            values, advantages = (values - units.level) / units.spread, advantages / units.spread
        return values, advantages, states[:-1]

    @property
    def _scale(self) -> float:
        """What multiplies the rewards."""
        is_on = self._config.normalize_rewards
        return float(self._return_moments.inverse_std()[0]) if is_on else 1.0

    def _follow_returns(self, rollout: Rollout, rewards: Array) -> None:
        self._running_returns[rollout.is_fresh] = 0
        sums = discounted_sums(
            rewards, rollout.ended, self._horizon.discount, self._running_returns
        )
        sums = rollout.transitions(sums)
        # With each sum and its negative, the standard deviation is the sums' root mean square,
        # which stays sensible when all returns are large and alike.
        self._return_moments.add(np.concatenate([sums, -sums]).reshape(-1, 1))

    def get_state(self) -> State:
        return {
            "critic_state": self._critic_state,
            "running_returns": self._running_returns,
            "return_moments": self._return_moments.get_state(),
            "units": dataclasses.asdict(self.units),
            "shared_luck": self.luck.slope,
        }

    def set_state(self, state: State) -> None:
        copy_into(self._critic_state, state["critic_state"])
        copy_into(self._running_returns, state["running_returns"])
        self._return_moments.set_state(state["return_moments"])
        self.units = CriticUnits(**state.get("units", {}))
        self.luck = SharedLuck(float(state.get("shared_luck", 0)))
