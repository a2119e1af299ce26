"""A speed trick: calls a train step with the least work in Python, for small networks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.networks.backend import Tensor, tf
from rlkit.networks.training.train_steps import Compiled
from rlkit.networks.variables import unflatten

_MAX_JOINED = 65_536  # Numbers in one array. To copy more costs more than an argument does.


class QuickCall:
    """Calls a step that maps a dict of arrays, whose shapes never vary, to a dict of scalars.

    A `tf.function` spends time on each argument and result. So small arrays go in as one vector,
    and the results come out as one.
    """

    def __init__(
        self,
        compile: Callable[[Any], Compiled],
        step: Callable[[dict[str, Tensor]], dict[str, Tensor]],
    ) -> None:
        self._step, self._on_vectors = step, compile(self._call_on_vectors)
        self._joined: dict[str, Array] = {}
        self._result_names: list[str] = []

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        if tf.config.functions_run_eagerly():
            return self._step({name: tf.constant(array) for name, array in arrays.items()})
        small = {n: a for n, a in arrays.items() if a.dtype == np.float32 and a.size <= _MAX_JOINED}
        joined = np.concatenate([np.zeros(0, np.float32), *small.values()], axis=None)
        apart = {name: array for name, array in arrays.items() if name not in small}
        self._joined = small
        results = self._on_vectors(joined, apart)
        return dict(zip(self._result_names, results.numpy().tolist(), strict=True))

    def _call_on_vectors(self, vector: Tensor, apart: dict[str, Tensor]) -> Tensor:
        parts = unflatten(vector, list(self._joined.values())) if self._joined else []
        results = self._step(dict(zip(self._joined, parts, strict=True)) | apart)
        self._result_names = list(results)
        return tf.stack(list(results.values()))
