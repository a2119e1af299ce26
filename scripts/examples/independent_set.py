"""Builds a large independent set of a random graph, one node at a time."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class IndependentSet(gymnasium.Env[spaces.GraphInstance, int]):
    """Each node that is picked pays 1, and leaves the graph with its neighbours.

    Any two nodes are joined with the chance `density`. Nodes have no features but a constant.
    """

    def __init__(self, fewest: int = 20, most: int = 40, density: float = 0.15) -> None:
        self.fewest, self.most, self.density = fewest, most, density
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (1,)), spaces.Discrete(1))
        self.action_space: spaces.Space[Any] = spaces.Discrete(most)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[spaces.GraphInstance, dict[str, Any]]:
        super().reset(seed=seed)
        count = int(self.np_random.integers(self.fewest, self.most + 1))
        self.joined = np.triu(self.np_random.random((count, count)) < self.density, 1)
        return self._observe(), {}

    def step(self, node: int) -> tuple[spaces.GraphInstance, float, bool, bool, dict[str, Any]]:
        stays = ~(self.joined[node] | self.joined[:, node])
        stays[node] = False
        self.joined = self.joined[stays][:, stays]
        return self._observe(), 1.0, not stays.any(), False, {}

    def _observe(self) -> spaces.GraphInstance:
        links = np.argwhere(self.joined)
        nodes = np.ones((len(self.joined), 1), np.float32)
        return spaces.GraphInstance(nodes, np.zeros(len(links), np.int64), links)


def least_degree(graph: Any) -> int:
    return int(np.bincount(np.ravel(graph.edge_links), minlength=len(graph.nodes)).argmin())
