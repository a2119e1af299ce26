"""Small envs whose observations have tables, sequences, graphs, or a part that only a critic may see."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.support.envs import box


class Largest(gymnasium.Env):
    """Pays for picking the row with the largest first number, three times an episode.

    `form` is "table", "sequence", "stacked" or "graph". With `has_box`, the action also has a Box.
    """

    def __init__(self, form="table", rows=5, has_box=False, picks=True):
        self.form, self.rows, self.has_box, self.picks = form, rows, has_box, picks
        row = box(-9, 9, (2,))
        parts = {
            "table": {"items": box(-9, 9, (rows, 2)), "real": spaces.MultiBinary(rows)},
            "sequence": {"items": spaces.Sequence(row)},
            "stacked": {"items": spaces.Sequence(row, stack=True)},
            "graph": {"items": spaces.Graph(row, box(-9, 9, (1,)))},
        }
        self.observation_space = spaces.Dict(parts[form] | {"time": box(0, 9)})
        choice = spaces.Discrete(rows)
        self.action_space = spaces.Dict(force=box(), row=choice) if has_box else choice
        self.action_space = self.action_space if picks else box()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        if self.picks:
            row = int(action["row"] if self.has_box else action)
            assert self.is_real[row]
            reward = float(self.items[row, 0] == self.items[self.is_real, 0].max())
        else:
            reward = -abs(float(action[0] - self.items[self.is_real, 0].max()))
        self.time += 1
        return self.observe(), reward, self.time == 3, False, {}

    def action_masks(self):
        return self.is_real

    def observe(self):
        rng, time = self.np_random, np.float32([self.time])
        count = rng.integers(2, self.rows + 1)
        self.items = rng.uniform(-1, 1, (self.rows if self.form == "table" else count, 2)).astype(
            "f"
        )
        self.is_real = rng.permutation(len(self.items)) < count
        if self.form == "table":
            return {"items": self.items, "real": self.is_real.astype(np.int8), "time": time}
        if self.form == "graph":
            links = rng.integers(count, size=(rng.integers(2 * count), 2))
            edges = rng.uniform(-1, 1, (len(links), 1)).astype("f")
            return {"items": spaces.GraphInstance(self.items, edges, links), "time": time}
        return {"items": self.items if self.form == "stacked" else tuple(self.items), "time": time}


def settings_for(form):
    return {"entities": {"items": "real"}} if form == "table" else {}


class Secret(gymnasium.Env):
    """One step, whose reward has a large part that only `secret` explains. `seen` is the best action."""

    def __init__(self, has_secret=True):
        self.has_secret, self.action_space = has_secret, box()
        self.observation_space = spaces.Dict(
            {"seen": box()} | ({"secret": box()} if has_secret else {})
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values = dict(
            zip(("seen", "secret"), self.np_random.uniform(-1, 1, (2, 1)).astype("f"), strict=True)
        )
        return {key: self.values[key] for key in self.observation_space}, {}

    def step(self, action):
        reward = 5 * self.values["secret"][0] - abs(action[0] - self.values["seen"][0])
        return (
            {key: self.values[key] for key in self.observation_space},
            float(reward),
            True,
            False,
            {},
        )
