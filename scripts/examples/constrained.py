"""A small random MDP with a cost, whose best policy within a limit a linear program gives."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class ConstrainedMDP(gymnasium.Env[int, int]):
    """Actions that pay more tend to cost more. Each step ends the episode with the chance `stop`."""

    def __init__(
        self, instance: int = 0, states: int = 6, actions: int = 3, stop: float = 0.05
    ) -> None:
        rng = np.random.default_rng(instance)
        self.moves = rng.dirichlet(np.full(states, 0.5), (states, actions))
        self.costs = rng.random((states, actions))
        self.rewards = 0.6 * self.costs + 0.4 * rng.random((states, actions))
        self.stop, self._thresholds = stop, self.moves.cumsum(axis=2)[..., :-1]
        self.observation_space: spaces.Space[Any] = spaces.Discrete(states)
        self.action_space: spaces.Space[Any] = spaces.Discrete(actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        pair = self.state, action
        self.state = int(self._thresholds[pair].searchsorted(self.np_random.random()))
        has_ended = self.np_random.random() < self.stop
        return (
            self.state,
            float(self.rewards[pair]),
            has_ended,
            False,
            {"cost": float(self.costs[pair])},
        )

    def sums_of(self, probabilities: Any) -> tuple[float, float]:
        """The exact expected return and cost of a policy, given as [states, actions]."""
        moves = (1 - self.stop) * np.einsum("sa,sat->ts", probabilities, self.moves)
        visits = (
            np.linalg.solve(np.eye(len(moves)) - moves, np.eye(len(moves))[0])[:, None]
            * probabilities
        )
        return float(np.sum(visits * self.rewards)), float(np.sum(visits * self.costs))

    def best_return(self, limit: float) -> float:
        """Solves for the expected visits of each state and action. It needs SciPy."""
        from scipy.optimize import linprog

        states, actions = self.costs.shape
        flow = (
            np.eye(states).repeat(actions, axis=1)
            - (1 - self.stop) * self.moves.reshape(-1, states).T
        )
        costs, start = self.costs.reshape(1, -1), np.eye(states)[0]
        return -float(linprog(-self.rewards.ravel(), costs, [limit], flow, start).fun)
