"""Keeps what off-policy critics learn near 0 and of a usual size, and converts it back."""

import dataclasses

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.envs.rollout import Rollout
from rlkit.experience.off_policy.fixed_length import (
    FixedLength,
    discounted_steps,
    steps_left,
    usual_reward,
)
from rlkit.experience.off_policy.replay_buffer import ReplayBuffer
from rlkit.experience.off_policy.return_size import horizon, returns_from, usual_value
from rlkit.experience.off_policy.reward_scale import RewardScale, is_far_from_zero
from rlkit.experience.recorded.demonstrations import Demonstrations
from rlkit.networks.options import VALUE_LIMIT
from rlkit.settings.common import group_in
from rlkit.settings.off_policy import ActorCriticSettings, ReplaySettings

_LATEST_STEPS = 1000  # The fewest that give the usual reward.
_SAMPLED_RETURNS = 32  # For each batch.
LARGEST_RETURN = (
    0.6 * VALUE_LIMIT
)  # In a critic's units. A better policy needs the rest of its range.


class ValueUnits:
    """Takes a `level` out of each reward if all episodes have one `length`, and then rescales."""

    def __init__(
        self, buffer: ReplayBuffer, data: Demonstrations | None, envs: int, config: ReplaySettings
    ) -> None:
        self._buffer, self._data, self._envs, self._discount = buffer, data, envs, config.discount
        self._scale = None if config.normalize_rewards else RewardScale()
        self._has_range = group_in(config, ActorCriticSettings).conditioned_critic
        self._has_new_goals = config.hindsight_goals > 0
        self._largest = 0.0  # Of the returns less the offset, for a critic with a range.
        self.length, self.level, self.has_terminated = (
            FixedLength(np.zeros(envs, np.int64)),
            0.0,
            False,
        )
        self._fitted_length = 0  # As of the latest batch.
        if not config.normalize_rewards:
            self.length.rule_out()
        if data is not None:
            lengths, terminated = data.lengths(), data.terminated[data.steps]
            self.has_terminated = bool(terminated.any())
            self.length.add(lengths.repeat(lengths) - data.remaining[data.steps], terminated)

    def observe(self, rollout: Rollout) -> None:
        self.length.observe(rollout)
        self.has_terminated |= bool(rollout.transitions(rollout.terminated).any())

    def find_level(self) -> None:
        """The level follows the policy's rewards, so that Q stays near 0 as the policy improves."""
        if self.length.steps != self._fitted_length:
            self._fitted_length, self.level, self._scale = self.length.steps, 0.0, None
            self._largest = 0.0
        if self._fitted_length:
            store, rows = self._latest()
            self.level = usual_reward(rewards := store.take("rewards", rows))
            # TD3+BC weighs Q by its size, so offline a level that does no harm stays in.
            if store is self._data and not is_far_from_zero(self.level, rewards - self.level):
                self.level = 0.0

    def scaled(self, rewards: Array, discounts: Array, rng: np.random.Generator) -> Array:
        scale, has_range = self._scale, self._has_range
        if scale is None or (scale.is_outgrown(rewards, discounts) and not has_range):
            # Around the first policy's value, a range would have no room for that of a better one.
            is_endless = len(self._buffer) > 0 and not (self.has_terminated or has_range)
            shift = False if self._fitted_length else is_endless or None
            self._scale = RewardScale.fitted(rewards, discounts, shift)
            if self._scale and self._scale.offset:
                self._largest = 0.0
        if has_range:
            self._largest = max(self._largest, self._largest_return(rewards, discounts, rng))
        return self._current()(rewards, discounts)

    @property
    def unit(self) -> float:
        """Of the critics' values, in those of the rewards."""
        return self._current().unit

    def _current(self) -> RewardScale:
        scale = self._scale or RewardScale()
        unit = self._largest / LARGEST_RETURN
        return dataclasses.replace(scale, unit=unit) if unit else scale

    def _largest_return(self, rewards: Array, discounts: Array, rng: np.random.Generator) -> float:
        """Among those from a sample of the stored steps, and the rewards of this batch."""
        offset = self._scale.offset if self._scale else 0.0
        shifted = rewards - offset * (1 - discounts.astype(np.float64))
        largest, beyond = np.abs(shifted).max(), offset + usual_value(shifted, discounts)
        if self._has_new_goals:  # Their returns are in no store.
            return float(largest * discounted_steps(horizon(self._discount), self._discount))
        count = _SAMPLED_RETURNS * (1 if self._largest else 32)
        samples: list[tuple[ReplayBuffer | Demonstrations, Array]] = []
        if len(self._buffer):
            samples.append((self._buffer, self._buffer.draw(rng, (count,), recency=3)))
        if self._data is not None:
            samples.append((self._data, rng.choice(self._data.steps, count).astype(np.int64)))
        returns = [returns_from(*sample, self._discount, self.level, beyond) for sample in samples]
        return float(max(largest, np.abs(np.concatenate(returns) - offset).max()))

    def undone(self, value: float, vector: Array | None = None) -> float:
        """In the env's units: the value of the observation `vector`, or else of an average one."""
        scale = self._current()
        value = scale.offset + scale.unit * value
        if not self.level:
            return value
        left: Array | float = 1 + np.arange(self._fitted_length)
        if vector is not None:
            store, rows = self._latest()
            rows = rows[store.take("terminated", store.later(rows, store.steps_after(rows)))]
            if len(rows):
                seen = store.vectors("observations", rows).astype(np.float64)
                left = steps_left(vector, seen, 1 + store.steps_after(rows))
        return value + self.level * discounted_steps(left, self._discount)

    def undone_at_start(self, value: float) -> float:
        """The same for the value of an episode's first observation."""
        scale, steps = self._current(), discounted_steps(self._fitted_length, self._discount)
        return scale.offset + scale.unit * value + self.level * steps

    def _latest(self) -> tuple[ReplayBuffer | Demonstrations, Array]:
        """The rows of the last few episodes, or offline, some of all."""
        count = max(_LATEST_STEPS, self._fitted_length * max(self._envs, 10))
        if self._data is not None and not len(self._buffer):
            return self._data, self._data.steps[:count].astype(np.int64)
        return self._buffer, self._buffer.latest(count)

    def get_state(self) -> State:
        return {
            "has_terminated": self.has_terminated,
            "length": self.length.get_state(),
            "level": {"value": self.level, "length": self._fitted_length},
            "reward_scale": self._scale and dataclasses.asdict(self._scale),
            "largest_return": self._largest,
        }

    def set_state(self, state: State) -> None:
        self.has_terminated = bool(state.get("has_terminated", False))
        self._largest = float(state.get("largest_return", 0))
        self.length.set_state(state.get("length"))
        if level := state.get("level"):
            self.level, self._fitted_length = float(level["value"]), int(level["length"])
        if scale := state.get("reward_scale"):
            self._scale = RewardScale(float(scale["offset"]), float(scale["unit"]))
