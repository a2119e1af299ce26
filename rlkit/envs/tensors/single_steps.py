"""Gives a `TensorEnv` the interface of `ArrayEnvs`, for whatever acts in Python."""

from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.envs.tensors.copies import Copies, Episodes, chosen
from rlkit.networks.lazy import Tensor, nn, tf


class SingleSteps:
    """It holds the copies' `episodes`. One step is too little work to be worth XLA's compiling."""

    def __init__(self, copies: Copies) -> None:
        self._copies, self.unwrapped = copies, copies.env
        self.episodes: Episodes = _arrays(copies.begin(tf.zeros(copies.count, tf.uint64)))
        self.forget_traces()

    def forget_traces(self) -> None:
        self._reset, self._step = (nn.Compiled(x, xla=False) for x in (self._begin, self._advance))

    def reset(self, rows: Array, seeds: Array) -> Any:
        return self._run(self._reset, rows, seeds.astype(np.uint64))

    def step(self, rows: Array, actions: Any) -> tuple[Any, ...]:
        observations, outcome = self._run(self._step, rows, actions)
        return observations, *outcome

    def _run(self, function: Any, rows: Array, given: Any) -> Any:
        """The other copies get the first row's argument, and their results are dropped."""
        is_active, places = np.zeros(self._copies.count, bool), np.zeros(self._copies.count, int)
        is_active[rows], places[rows] = True, np.arange(len(rows))
        arguments = self.episodes, is_active, tf.nest.map_structure(lambda x: x[places], given)
        self.episodes, results = _arrays(function(*arguments))
        return tf.nest.map_structure(lambda x: x[rows] if np.ndim(x) else x, results)

    def _begin(self, episodes: Episodes, is_active: Tensor, keys: Tensor) -> Any:
        episodes = chosen(is_active, self._copies.begin(keys), episodes)
        return episodes, self._observed(episodes)

    def _advance(self, episodes: Episodes, is_active: Tensor, actions: Any) -> Any:
        after, outcome = self._copies.step(episodes, actions)
        return chosen(is_active, after, episodes), (self._observed(after), outcome)

    def _observed(self, episodes: Episodes) -> Any:
        return self._copies.spec.observations.tree.nest(self._copies.observe(episodes))


def _arrays(nest: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), nest)
