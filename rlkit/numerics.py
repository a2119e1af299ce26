"""Checks for NaN and infinity that are cheap enough for every step."""

import math
from collections.abc import Mapping

import numpy as np

from rlkit.errors import DivergenceError
from rlkit.storage import Array


def all_finite(values: Array) -> bool:
    # On small arrays a dot product takes a third of the time of isfinite().all(). It can
    # overflow on finite values, so only its "yes" is final.
    return math.isfinite(np.vdot(values, values)) or bool(np.isfinite(values).all())


def require_finite(quantities: Mapping[str, float]) -> None:
    for name, value in quantities.items():
        if not math.isfinite(value):
            raise DivergenceError(
                f"{name} is {'NaN' if math.isnan(value) else value}, so training has diverged. "
                "Lower the learning rate, or scale the rewards and observations."
            )
