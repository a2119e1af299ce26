"""Exploration that lasts: at random times, a component of the action keeps a random value.

Noise that is new at each step cancels itself, and never fills a battery or swings a car up a hill.
This is after Dabney et al. 2021 (https://arxiv.org/abs/2006.01782).
"""

import dataclasses

import numpy as np

from rlkit.core.aliases import Array
from rlkit.policies.actor import Explorer
from rlkit.spaces import EnvSpec

_STEPS = 3.5  # The mean length of a burst.
_SEARCHING_STEPS, _SEARCHING_FRACTION = 20, 0.5
_WHOLE = -1  # In place of a component's index.


def burst_width(spec: EnvSpec) -> int:
    """A burst is its steps to go, its component, and random outputs that give its action."""
    return 2 + spec.actions.output_width


@dataclasses.dataclass(frozen=True)
class Bursts(Explorer):
    """Overrides `inner` in a `fraction` of the steps. Its state and draws follow those of `inner`.

    As `search` goes from 0 to 1, bursts get longer and more frequent, and take the whole action.
    """

    inner: Explorer
    spec: EnvSpec
    fraction: float
    search: float

    def draws(self, spec: EnvSpec, rng: np.random.Generator, steps: int) -> Array:
        """Each step has a burst, which is mostly of length 0."""
        length = _STEPS + self.search * (_SEARCHING_STEPS - _STEPS)
        fraction = self.fraction + self.search * max(_SEARCHING_FRACTION - self.fraction, 0)
        starts = rng.random(steps) < fraction / (fraction + (1 - fraction) * length)
        bursts = rng.uniform(-1, 1, (steps, burst_width(spec)))
        bursts[:, 0] = starts * rng.geometric(1 / length, steps)
        bursts[:, 1] = rng.integers(spec.actions.width, size=steps)
        bursts[rng.random(steps) < self.search, 1] = _WHOLE
        return np.hstack([self.inner.draws(spec, rng, steps), bursts])

    def choose(
        self, records: Array, state: Array, draws: Array, restarted: list[int]
    ) -> tuple[Array, Array]:
        layout, own = self.spec.actions, -burst_width(self.spec)
        actions, inner = self.inner.choose(records, state[:, :own], draws[:, :own], restarted)
        goes_on = state[:, own] > 1
        goes_on[restarted] = False
        bursts = np.where(goes_on[:, None], state[:, own:], draws[:, own:])
        bursts[:, 0] -= goes_on
        if bursts[:, 0].any():
            component = bursts[:, 1:2]
            is_held = (component == _WHOLE) | (component == np.arange(layout.width))
            held = layout.best_choices(bursts[:, 2:], self.spec.legal(records))
            actions = np.where(is_held & (bursts[:, :1] > 0), held, actions)
        return actions, np.hstack([inner, bursts])
