"""Measures how large the stored returns are, for a critic whose values have a fixed range."""

import math

import numpy as np

from rlkit.core.aliases import Array
from rlkit.experience.off_policy.replay_buffer import ReplayBuffer
from rlkit.experience.recorded.demonstrations import Demonstrations

_LONGEST = 1000  # Rewards that a return sums before it takes the usual value.


def horizon(discount: float) -> int:
    """The steps that make up nearly all of a return."""
    return min(math.ceil(3 / (1 - discount)), _LONGEST) if discount < 1 else _LONGEST


def usual_value(rewards: Array, discounts: Array) -> float:
    """The one value for all observations whose mean TD error in a batch is 0."""
    return float(rewards.mean() / max(1 - discounts.mean(dtype=np.float64), 1 / _LONGEST))


def returns_from(
    store: ReplayBuffer | Demonstrations, rows: Array, discount: float, level: float, beyond: float
) -> Array:
    """Sums the rewards less `level`. `beyond` is the value of what follows the last stored step."""
    steps = np.arange(horizon(discount))
    last = np.minimum(store.steps_after(rows), steps[-1])
    later = store.later(rows[:, None], np.minimum(steps, last[:, None]))
    sums = ((store.take("rewards", later) - level) * (steps <= last[:, None])) @ discount**steps
    return sums + beyond * discount ** (last + 1.0) * ~store.take("terminated", later[:, -1])
