"""A policy from packed observations to flat actions, which is the form that training uses."""

import dataclasses
import functools

import numpy as np

from rlkit.errors import DivergenceError
from rlkit.numerics import all_finite
from rlkit.policies.forward import Forward
from rlkit.policies.normalizer import Scaling
from rlkit.spaces import ActionLayout, Interface
from rlkit.storage import Array


@dataclasses.dataclass(frozen=True, eq=False)
class FlatPolicy:
    """`std` has an entry for each Box component, and is None for a deterministic policy."""

    interface: Interface
    scaling: Scaling
    network: Forward
    std: Array | None = None

    @functools.cached_property
    def _noise_scale(self) -> Array:
        return np.concatenate([self.std, np.ones(self.interface.actions.logit_width, np.float32)])

    def row_by_row(self) -> "FlatPolicy":
        """Returns this policy in a form whose bits for a row do not depend on the other rows."""
        return dataclasses.replace(self, network=self.network.row_by_row())

    def choose(
        self, records: Array, state: Array, noise: Array | None = None
    ) -> tuple[Array, Array]:
        """Returns flat actions and next states: the mode, or a sample given `sampling_noise`."""
        vector, layout = records["vector"], self.interface.actions
        outputs, state = self.network(self.scaling(vector), records["pixels"], state)
        if not all_finite(outputs):
            raise DivergenceError(
                "The policy's outputs (logits or means) are NaN or infinite, so it has diverged. "
                "Lower the learning rate, or scale the observations."
            )
        if noise is not None and self.std is not None:
            outputs += noise * self._noise_scale
        legal, mask = None, self.interface.mask
        if mask is not None:
            legal = mask.legal(vector)
            mask.check(legal)
        return layout.best_choices(outputs, legal), state


def sampling_noise(layout: ActionLayout, rng: np.random.Generator, rows: int) -> Array:
    """Standard normal noise for means, and Gumbel noise for logits: its argmax is a sample."""
    noise = np.empty((rows, layout.output_width), np.float32)
    noise[:, : layout.box_width] = rng.standard_normal((rows, layout.box_width))
    noise[:, layout.box_width :] = rng.gumbel(size=(rows, layout.logit_width))
    return noise
