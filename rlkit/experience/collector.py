"""Runs episodes back to back in each env, and records their steps."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit import seeding
from rlkit.config import Config, setting
from rlkit.config_files import ConfigT
from rlkit.errors import ConfigError
from rlkit.experience.slots import EnvSlots, episode_metrics
from rlkit.experience.sources import EnvSource
from rlkit.policies.normalizer import Normalizer
from rlkit.spaces import Interface
from rlkit.storage import Array, State, copy_into

_MAX_REPLAYED_STEPS = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectorConfig(Config):
    num_envs: int = setting(8, "Copies of the env that step together.", at_least=1)
    rollout_steps: int = setting(256, "Steps of each env in one iteration.", at_least=1)
    discount: float = setting(0.99, "Weight of a reward one step later.", at_least=0, at_most=1)
    normalize_observations: bool = setting(
        True, "Centre and scale Box observations by their running statistics."
    )


def fitted_to_source(config: ConfigT, source: EnvSource, overrides: Mapping[str, Any]) -> ConfigT:
    """For an env instance, sets `num_envs` to 1, and keeps the size of a default iteration."""
    values, defaults = vars(config), vars(type(config)())
    if not source.is_borrowed or values["num_envs"] == 1:
        return config

    def is_default(name: str) -> bool:
        return name in values and name not in overrides and values[name] == defaults[name]

    if not is_default("num_envs"):
        raise ConfigError(
            f"num_envs is {values['num_envs']}, but an env instance is one env. "
            "Pass an id, or a function that returns a new env."
        )
    changes: dict[str, Any] = {"num_envs": 1}
    if is_default("rollout_steps"):
        changes["rollout_steps"] = values["rollout_steps"] * values["num_envs"]
    return dataclasses.replace(config, **changes)


@dataclasses.dataclass(frozen=True)
class Rollout:
    """Steps of shape [steps, envs]. No transition crosses a reset."""

    observations: Array  # One more than there are steps. After an end: the new episode's first.
    actions: Array
    rewards: Array
    ended: Array
    terminated: Array
    final_observations: Array  # One for each step that `ended`, in row-major order.

    def next_observations(self) -> Array:
        following = self.observations[1:].copy()
        following[self.ended] = self.final_observations
        return following


class Collector:
    """The envs, their episodes under way, and the statistics of their observations."""

    def __init__(
        self, source: EnvSource, config: CollectorConfig, seed: int, mask_key: str | None = None
    ) -> None:
        self._slots = EnvSlots(source, config.num_envs, mask_key)
        self.interface = self._slots.interface
        self.normalizer = Normalizer(
            self.interface.normalizable_columns() & config.normalize_observations
        )
        self.steps = 0
        self._seed = seed
        self._episode_numbers = [0] * config.num_envs
        self._episode_actions: list[list[Array]] = [[] for _ in range(config.num_envs)]
        self._finished_returns: list[float] = []
        self._finished_lengths: list[int] = []
        self._is_started = False
        self._fingerprint: object = None

    def collect(self, steps: int, choose: Callable[[int, Array, list[int]], Array]) -> Rollout:
        """Takes `steps` steps in each env.

        `choose(step, observations, restarted_slots)` returns a flat action for each env.
        """
        slots, decode = self._slots, self.interface.actions.decode
        self._prepare_envs()
        every_slot = range(len(slots))
        observations = np.empty((steps + 1, len(slots)), slots.observations.dtype)
        actions = np.empty((steps, len(slots), self.interface.actions.width), np.float32)
        rewards = np.empty((steps, len(slots)))
        ended, terminated = np.zeros((2, steps, len(slots)), bool)
        finals = []
        restarted = [slot for slot in every_slot if not slots.lengths[slot]]
        self._is_started = False  # If a step raises, the next call starts new episodes.
        for step in range(steps):
            observations[step] = slots.observations
            actions[step] = choose(step, slots.observations, restarted)
            outcome = slots.step(every_slot, decode(actions[step]))
            rewards[step] = outcome.rewards
            restarted = list(outcome.ended)
            for slot in restarted:
                ended[step, slot], terminated[step, slot] = True, outcome.ended[slot]
                finals.append(slots.observations[slot].tobytes())
                self._finished_returns.append(slots.returns[slot])
                self._finished_lengths.append(slots.lengths[slot])
                self._start_episode(slot)
        observations[steps] = slots.observations
        self._is_started = True
        self._remember(actions)
        self._fingerprint = self._borrowed_fingerprint()
        self.steps += steps * len(slots)
        final_observations = np.frombuffer(b"".join(finals), observations.dtype)
        return Rollout(observations, actions, rewards, ended, terminated, final_observations)

    def take_metrics(self) -> dict[str, float]:
        """Reports the episodes that ended since the last call."""
        metrics = episode_metrics(self._finished_returns, self._finished_lengths)
        self._finished_returns, self._finished_lengths = [], []
        return metrics

    def close(self) -> None:
        self._slots.close()

    def _prepare_envs(self) -> None:
        if not self._is_started:
            for slot in range(len(self._slots)):
                self._start_episode(slot)
        elif self._fingerprint != self._borrowed_fingerprint():
            # The owner has used the env since, most likely to evaluate.
            self._restore_episodes(self._slots.observations.copy(), list(self._slots.lengths))

    def _borrowed_fingerprint(self) -> object:
        if not self._slots.source.is_borrowed:
            return None
        return repr(self._slots.envs[0].unwrapped.np_random.bit_generator.state)

    def _start_episode(self, slot: int) -> None:
        self._episode_numbers[slot] += 1
        self._episode_actions[slot] = []
        self._reset(slot)

    def _reset(self, slot: int) -> None:
        seed = seeding.derived_seed(self._seed, "episode", slot, self._episode_numbers[slot])
        self._slots.reset(slot, seed)

    def _remember(self, actions: Array) -> None:
        """Keeps the actions of each episode under way. Envs cannot be saved, only replayed."""
        for slot, length in enumerate(self._slots.lengths):
            if length > _MAX_REPLAYED_STEPS:
                self._episode_actions[slot] = []
            elif length:
                self._episode_actions[slot].append(actions[-length:, slot].copy())

    def _actions_so_far(self, slot: int) -> Array:
        none = np.empty((0, self.interface.actions.width), np.float32)
        return np.concatenate([none, *self._episode_actions[slot]])

    def _restore_episodes(self, observations: Array, lengths: list[int]) -> None:
        lost = [
            slot
            for slot in range(len(self._slots))
            if not self._replay(slot, observations[slot], lengths[slot])
        ]
        for slot in lost:
            self._start_episode(slot)
        self._fingerprint = self._borrowed_fingerprint()
        if lost:
            warnings.warn(
                f"Training continues inexactly: {len(lost)} episode(s) of {self._slots.source.name} "
                f"start afresh. They were over {_MAX_REPLAYED_STEPS} steps long, or the env does "
                "not repeat itself for the same seed and actions.",
                stacklevel=2,
            )

    def _replay(self, slot: int, observation: Array, length: int) -> bool:
        actions = self._actions_so_far(slot)
        if len(actions) != length:
            return False
        self._reset(slot)
        mask, current = self.interface.mask, self._slots.observations[slot : slot + 1]
        for action in actions:
            # An env that does not repeat itself may now forbid the recorded action.
            if mask is not None and not mask.allows(current["vector"][0], action):
                return False
            if self._slots.step([slot], self.interface.actions.decode(action[None])).ended:
                return False
        return bool(current[0] == observation)

    def get_state(self) -> State:
        return {
            "spaces": self.interface.describe(),
            "steps": self.steps,
            "normalizer": self.normalizer.get_state(),
            "is_started": self._is_started,
            "episode_numbers": list(self._episode_numbers),
            "lengths": list(self._slots.lengths),
            "observations": self._slots.observations,
            "actions": [self._actions_so_far(slot) for slot in range(len(self._slots))],
        }

    def set_state(self, state: State) -> None:
        Interface.from_description(state["spaces"]).check_same(self.interface, "The checkpoint")
        self.steps = int(state["steps"])
        self.normalizer.set_state(state["normalizer"])
        self._is_started = bool(state["is_started"])
        self._episode_numbers = [int(number) for number in state["episode_numbers"]]
        self._episode_actions = [[actions] for actions in state["actions"]]
        copy_into(self._slots.observations, state["observations"])
        if self._is_started:
            self._restore_episodes(state["observations"], state["lengths"])
