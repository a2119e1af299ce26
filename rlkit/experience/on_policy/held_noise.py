"""Exploration that lasts: early in a run, some envs keep their noise for several steps.

Each action still follows the policy. But its advantage also credits it with the effect of the next
actions' noise, which is a bias, so the holds fade.
"""

import numpy as np

from rlkit.core.aliases import Array
from rlkit.experience.collecting.silence import Silence

_SEARCHING_HOLD = 20  # Steps, in a task whose rewards have been silent.
_HOLDS_PER_SPAN = 50


def held(noise: Array, mean_steps: float, rng: np.random.Generator) -> Array:
    """Takes [steps, envs, width]. About half of the envs repeat each draw for a random time.

    The others go on as they are, since some tasks need a new action at each step.
    """
    steps, envs = noise.shape[:2]
    chance = np.where(rng.random(envs) < 0.5, 1 / mean_steps, 1)
    is_new = rng.random((steps, envs)) < chance
    drawn_at = np.maximum.accumulate(np.arange(steps)[:, None] * is_new)
    return noise[drawn_at, np.arange(envs)]


def mean_hold(silence: Silence, span: float) -> float:
    """The steps for which noise is held. `span` is the horizon's."""
    longest = _SEARCHING_HOLD if silence.was_silent else max(span / _HOLDS_PER_SPAN, 1)
    return round(1 + (longest - 1) * silence.fading, 2)
