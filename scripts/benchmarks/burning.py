"""An env for the scaling benchmark. Workers import it, so it is apart from the flags."""

import time
from typing import Any

import gymnasium


class Burning(gymnasium.Wrapper[Any, Any, Any, Any]):
    """CartPole that keeps a core busy for 1 ms at each step."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return self.env.step(action)
