"""MinAtar's games as Gymnasium envs. It needs the package minatar."""

from typing import Any

import gymnasium


def minatar(game: str = "breakout") -> Any:
    """Has the game's own actions alone, and sticky actions. It has no time limit of its own."""
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 1000)
