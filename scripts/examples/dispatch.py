"""Dispatches jobs on parallel machines, with release times and setups. Times are in minutes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SETUP_MINUTES, FAMILIES = 20.0, 4

Observation = dict[str, Any]


class Dispatch(gymnasium.Env[Observation, int]):
    """The action gives a waiting job to the machine that is free first.

    A job's row has its duration, slack, weight, setup time, and wait until its release. `shop` has the
    jobs that are left, and their work for each machine. The reward is minus the weighted tardiness.
    """

    def __init__(self, fewest: int = 15, most: int = 30, machines: int = 3) -> None:
        self.fewest, self.slots, self.machines = fewest, most, machines
        self.observation_space = spaces.Dict(
            jobs=spaces.Box(-1e5, 1e5, (most, 5), np.float32),
            shop=spaces.Box(0, 1e5, (2,), np.float32),
            mask=spaces.MultiBinary(most),
        )
        self.action_space: spaces.Space[Any] = spaces.Discrete(most)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        count = int(rng.integers(self.fewest, self.slots + 1))
        durations = rng.uniform(10, 100, count)
        span = durations.sum() / self.machines
        releases = rng.uniform(0, 0.4 * span, count) * (rng.random(count) < 0.5)
        deadlines = releases + durations + rng.uniform(0, 0.8 * span, count)
        weights, families = rng.integers(1, 11, count), rng.integers(0, FAMILIES, count)
        jobs = np.zeros((5, self.slots))
        jobs[:, :count] = durations, releases, deadlines, weights, families
        self.durations, self.releases, self.deadlines, self.weights, self.families = jobs
        self.is_waiting = np.arange(self.slots) < count
        self.free_at, self.last_family = np.zeros(self.machines), -np.ones(self.machines)
        return self._observe(), {}

    def step(self, job: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        assert self.is_waiting[job], "That job is not waiting."
        machine = self.free_at.argmin()
        setup = SETUP_MINUTES * (self.families[job] != self.last_family[machine])
        end = max(self.free_at[machine], self.releases[job]) + setup + self.durations[job]
        self.free_at[machine], self.last_family[machine] = end, self.families[job]
        self.is_waiting[job] = False
        cost = float(self.weights[job] * max(end - self.deadlines[job], 0))
        return self._observe(), -cost, not self.is_waiting.any(), False, {}

    def action_masks(self) -> Any:
        return self.is_waiting

    def _observe(self) -> Observation:
        machine = self.free_at.argmin()
        now, jobs = self.free_at[machine], np.empty((self.slots, 5), np.float32)
        jobs[:, 0], jobs[:, 1] = self.durations, self.deadlines - now - self.durations
        jobs[:, 2] = self.weights
        jobs[:, 3] = SETUP_MINUTES * (self.families != self.last_family[machine])
        jobs[:, 4] = np.maximum(self.releases - now, 0)
        jobs[~self.is_waiting] = 0
        shop = np.array([self.is_waiting.sum(), jobs[:, 0].sum() / self.machines], np.float32)
        return {"jobs": jobs, "shop": shop, "mask": self.is_waiting.astype(np.int8)}


def rule(observation: Observation) -> int:
    """Apparent tardiness cost with setups and releases (ATCSR)."""
    waiting = np.flatnonzero(observation["mask"])
    duration, slack, weight, setup, wait = observation["jobs"][waiting].T
    usual = duration.mean()
    urgency = np.log(weight / duration) - np.maximum(slack, 0) / usual
    return int(waiting[np.argmax(urgency - setup / SETUP_MINUTES - wait / (0.3 * usual))])


def returns(act: Any, episodes: int = 100, **arguments: int) -> Any:
    """Of fixed instances, which every policy meets alike."""
    env, totals = Dispatch(**arguments), np.zeros(episodes)
    for episode in range(episodes):
        observation, is_over = env.reset(seed=10**6 + episode)[0], False
        while not is_over:
            observation, reward, is_over, _, _ = env.step(act(observation))
            totals[episode] += reward
    return totals
