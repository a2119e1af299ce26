"""Ways to explore for off-policy algorithms, in units where a Box's bounds are -1 and 1."""

import dataclasses
import functools
import math

import numpy as np

from rlkit.config.schedules import Schedule, value_at
from rlkit.core.aliases import Array
from rlkit.policies.actor import Actor, Explorer
from rlkit.policies.shortcut import Shortcut
from rlkit.spaces import ActionLayout, EnvSpec
from rlkit.spaces.actions import part_of_kind, unbounded_part

_NO_STATE = np.zeros((0, 0), np.float32)
_LOW, _HIGH = np.array(-1.0), np.array(1.0)  # Quicker than scalars.


class Sampling(Explorer):
    """Samples from a stochastic actor in bounded Boxes."""

    def misfit(self, layout: ActionLayout) -> str | None:
        """Says why it cannot explore these actions, if it cannot."""
        problem = part_of_kind(layout, is_box=False) or unbounded_part(layout)
        return problem and f"acts only in bounded Boxes, but {problem}"

    @functools.cached_property
    def greedy(self) -> Actor | Shortcut | None:
        """One env is never split among workers, so it may take the quicker way."""
        return Shortcut(self.actor) if self.actor and self.is_alone else self.actor


@dataclasses.dataclass(frozen=True)
class PolicySampling(Sampling):
    """Also takes discrete actions, which are uniform over the legal ones in the warm-up."""

    spec: EnvSpec

    def misfit(self, layout: ActionLayout) -> str | None:
        problem = unbounded_part(layout)
        return problem and f"takes only Boxes that are bounded, but {problem}"

    def draws(self, spec: EnvSpec, rng: np.random.Generator, steps: int) -> Array:
        if self.actor is None:
            return rng.uniform(-1, 1, (steps, spec.actions.output_width))
        return super().draws(spec, rng, steps)

    def choose(
        self, records: Array, state: Array, draws: Array, restarted: list[int]
    ) -> tuple[Array, Array]:
        if self.actor is None:
            return self.spec.actions.best_choices(draws, self.spec.legal(records)), state
        return self.actor.choose(records, state, draws)


@dataclasses.dataclass(frozen=True)
class ActionNoise(Sampling):
    """Adds an Ornstein-Uhlenbeck process to each component, of standard deviation `std`.

    Each step forgets the fraction `reversion` of the last value, so 1 gives independent Gaussians.
    """

    std: float
    reversion: float

    def state_width(self, spec: EnvSpec) -> int:
        return spec.actions.width

    def draws(self, spec: EnvSpec, rng: np.random.Generator, steps: int) -> Array:
        if self.actor is None:
            return super().draws(spec, rng, steps)
        return rng.standard_normal((steps, spec.actions.width))

    def advance(self, last: Array, normal: Array, restarted: list[int]) -> Array:
        """Returns the next noise from standard normal draws. A new episode starts it anew."""
        kept = 1 - self.reversion
        if not kept:
            return self.std * normal
        noise = kept * last + self.std * math.sqrt(1 - kept**2) * normal
        for slot in restarted:
            noise[slot] = self.std * normal[slot]
        return noise

    def choose(
        self, records: Array, state: Array, draws: Array, restarted: list[int]
    ) -> tuple[Array, Array]:
        if self.greedy is None:
            return draws, state
        noise = self.advance(state, draws, restarted)
        actions = self.greedy.choose(records, _NO_STATE)[0] + noise
        return np.maximum(np.minimum(actions, _HIGH), _LOW), noise


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy(Sampling):
    """Takes a uniform legal action with the chance `epsilon`, and always in the warm-up."""

    spec: EnvSpec
    epsilon: float | Schedule

    def misfit(self, layout: ActionLayout) -> str | None:
        box = part_of_kind(layout, is_box=True)
        return box and f"takes only discrete actions, but {box}"

    def draws(self, spec: EnvSpec, rng: np.random.Generator, steps: int) -> Array:
        """A number that is negative if the step explores, and then a score for each option."""
        draws = rng.random((steps, 1 + spec.actions.logit_width))
        draws[:, 0] -= 1 if self.actor is None else value_at(self.epsilon, self.position)
        return draws

    def choose(
        self, records: Array, state: Array, draws: Array, restarted: list[int]
    ) -> tuple[Array, Array]:
        explores, greedy = draws[:, :1] < 0, self.greedy
        if greedy and not (count := np.count_nonzero(explores)):
            return greedy.choose(records, state)
        actions = self.spec.actions.best_choices(draws[:, 1:], self.spec.legal(records))
        if greedy and count < len(records):
            actions = np.where(explores, actions, greedy.choose(records, state)[0])
        return actions, state
