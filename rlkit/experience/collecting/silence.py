"""Notices a task whose rewards say nothing at first, so that exploration can search for one that does."""

import dataclasses
import math

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.envs.rollout import Rollout

_FADING_STEPS = 20_000


def is_silent(rewards: Array, terminated: Array, actions: Array) -> bool:
    """Whether no episode terminated, and each reward is a constant less a cost of effort."""
    if terminated.any():
        return False
    effort = np.square(actions.clip(-1, 1)).sum(axis=1)
    causes = np.column_stack([np.ones(len(effort)), effort])
    rest = rewards - causes @ np.linalg.lstsq(causes, rewards, rcond=None)[0]
    return bool(np.all(np.abs(rest) <= 1e-5 * np.abs(rewards).max(initial=0)))


@dataclasses.dataclass
class Silence:
    was_silent: bool = False  # Whether the first iteration was.
    informed_steps: int = 0  # Env steps since the last iteration of that silence.

    def observe(self, *rollouts: Rollout) -> None:
        """Takes those of one iteration."""
        names = "rewards", "terminated", "actions"
        steps = (np.concatenate([x.transitions(vars(x)[name]) for x in rollouts]) for name in names)
        if not self.informed_steps and is_silent(*steps):
            self.was_silent = True
        else:
            self.informed_steps += sum(rollout.idle.size for rollout in rollouts)

    @property
    def lasts(self) -> bool:
        return self.was_silent and not self.informed_steps

    @property
    def fading(self) -> float:
        """Falls from 1 to 0, once the rewards have said something."""
        return math.exp(-self.informed_steps / _FADING_STEPS)

    def end(self) -> None:
        self.informed_steps = 100 * _FADING_STEPS

    def get_state(self) -> State:
        return dataclasses.asdict(self)

    def set_state(self, state: State) -> None:
        self.was_silent = bool(state["was_silent"])
        self.informed_steps = int(state["informed_steps"])
