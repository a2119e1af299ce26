"""Exploration noise for deterministic policies, in units where the action's bounds are -1 and 1."""

import math

import numpy as np

from rlkit.storage import Array, State, copy_into


class ActionNoise:
    """An Ornstein-Uhlenbeck process for each env and component, with stationary deviation `std`.

    Each step forgets the share `reversion` of the last value, so 1 gives independent Gaussians.
    """

    def __init__(self, shape: tuple[int, int], std: float, reversion: float) -> None:
        self._std, self._kept = std, 1 - reversion
        self._fresh_std = std * math.sqrt(1 - self._kept**2)
        self._value = np.zeros(shape)

    def advance(self, normal: Array, restarted: list[int]) -> Array:
        """Returns the next noise from standard normal draws. A new episode starts it anew."""
        self._value = self._kept * self._value + self._fresh_std * normal
        for slot in restarted:
            self._value[slot] = self._std * normal[slot]
        return self._value

    def get_state(self) -> State:
        return {"value": self._value}

    def set_state(self, state: State) -> None:
        copy_into(self._value, state["value"])
