"""A ring buffer of transitions, which knows the episode of each."""

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import ConfigError
from rlkit.envs.rollout import Rollout
from rlkit.experience.multipliers import costs_in
from rlkit.experience.off_policy.frames import Frames
from rlkit.spaces import EnvSpec
from rlkit.storage.documents import copy_into

_OBSERVED = ("observations", "next_observations")
_RUNNING = np.iinfo(np.int64).max  # The end of an episode that is under way.


class ReplayBuffer:
    """Holds observations raw, and executed actions flat, with Box components from -1 to 1.

    A transition's place is `tick * envs + env`, where a tick is one step of all envs. So places grow
    in the order of adding, and the steps of an episode are `envs` places apart.
    """

    def __init__(
        self, spec: EnvSpec, capacity: int, envs: int, reward_type: type, costs: int = 0
    ) -> None:
        self._capacity, self._envs, self._record = capacity, envs, spec.record
        self._images, width = list[tuple[Frames, slice, slice]](), 0
        for leaf, pixels in spec.observations.placed_leaves():
            if leaf.is_image:
                frames = Frames(leaf)
                self._images.append((frames, pixels, slice(width, width := width + frames.count)))
        self._plain = [name for name in spec.record.names or () if name != "pixels"]
        record = spec.record
        if self._images:
            plain = [(name, record[name]) for name in self._plain]
            record = np.dtype([*plain, ("frames", np.int32, (width,))], align=True)
        fields = dict.fromkeys(_OBSERVED, record) | {
            "actions": np.dtype((np.float32, (spec.actions.width,))),
            "rewards": np.dtype(reward_type),
            "terminated": np.dtype(bool),
            "places": np.dtype(np.int64),
            "ends": np.dtype(np.int64),  # The place of the episode's last step.
        }
        fields |= {"costs": np.dtype((np.float32, (costs,)))} if costs else {}
        self._arrays = {name: np.zeros(capacity, dtype) for name, dtype in fields.items()}
        self._added = self._ticks = 0
        self._starts = np.arange(envs)  # The place at which each env's latest episode began.
        self._latest_frames = np.zeros((envs, width), np.int32)

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, rollout: Rollout) -> Array:
        """Returns the rows that were written."""
        first, envs = self._ticks * self._envs, self._envs
        places = np.arange(first, first + rollout.idle.size).reshape(rollout.idle.shape)
        count = len(rollout.transitions(places))
        rows = (self._added + np.arange(count)[-self._capacity :]) % self._capacity
        columns = {
            "observations": rollout.observations[:-1],
            "next_observations": rollout.next_observations(),
            "actions": rollout.actions,
            "rewards": rollout.rewards,
            "terminated": rollout.terminated,
            "places": places,
        }
        if "costs" in self._arrays:
            columns["costs"] = costs_in(rollout, self._arrays["costs"].shape[1])
        columns = {n: rollout.transitions(steps)[-self._capacity :] for n, steps in columns.items()}
        if self._images:
            columns |= self._with_frames(columns, columns["places"] % envs)
            self._release(rows[rows < len(self)])
        for name, values in (columns | {"ends": _RUNNING}).items():
            self._arrays[name][rows] = values
        self._added, self._ticks = self._added + count, self._ticks + len(places)
        for place in places[0, rollout.is_fresh].tolist():  # Its last episode may have been lost.
            self._end_episode(place - envs, place)
        for place, is_idle in zip(places[rollout.ended], rollout.idle[rollout.ended], strict=True):
            self._end_episode(place - envs * is_idle, place + envs)
        return rows

    def take(self, name: str, rows: Array) -> Array:
        """Returns the "actions", "rewards", "costs" or "terminated" of rows of any shape."""
        return self._arrays[name].take(rows, axis=0)

    def vectors(self, name: str, rows: Array) -> Array:
        """Returns the `vector` of "observations" or "next_observations", and reads no image."""
        return self.take(name, rows)["vector"]

    def observed(self, name: str, rows: Array) -> dict[str, Array]:
        """Returns those fields of "observations" or "next_observations" that the env has."""
        records = self.take(name, rows)
        fields = {name: records[name] for name in self._plain}
        if self._images:
            numbers = records["frames"].reshape(rows.size, -1)
            pixels = np.empty((rows.size, *self._record["pixels"].shape), np.uint8)
            for frames, columns, own in self._images:
                frames.read(numbers[:, own], pixels[:, columns])
            fields["pixels"] = pixels.reshape(*rows.shape, -1)
        return fields

    def steps_after(self, rows: Array) -> Array:
        """How many later steps of each row's episode the buffer holds."""
        last = np.minimum(self.take("ends", rows), self._ticks * self._envs - 1)
        return (last - self.take("places", rows)) // self._envs

    def later(self, rows: Array, steps: Array) -> Array:
        """The rows that are `steps` further on in their episodes, at most `steps_after`."""
        wanted = self.take("places", rows) + steps * self._envs
        found = (rows + steps * self._envs) % self._capacity
        if (missed := self.take("places", found) != wanted).any():  # Other envs were idle.
            found[missed] = self._rows_at(wanted[missed])
        return found

    def latest(self, count: int) -> Array:
        return np.arange(self._added - min(count, len(self)), self._added) % self._capacity

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], recency: float) -> Array:
        """Rows, each with a chance in proportion to its place from the oldest, to the power `recency`."""
        if not (recency and len(self)):
            return rng.integers(max(len(self), 1), size=shape)
        ages = (len(self) * (1 - rng.random(shape) ** (1 / (1 + recency)))).astype(np.int64)
        return (self._added - 1 - np.minimum(ages, len(self) - 1)) % self._capacity

    def by_episode(self) -> Array:
        """All rows, in an order in which the steps of each episode follow one another."""
        places = self._arrays["places"][: len(self)]
        return np.lexsort((places, places % self._envs))

    def _rows_at(self, wanted: Array) -> Array:
        places, oldest = self._arrays["places"][: len(self)], self._added % len(self)
        newer, older = places[:oldest], places[oldest:]
        return np.where(
            wanted > older[-1], newer.searchsorted(wanted), oldest + older.searchsorted(wanted)
        )

    def _end_episode(self, last: int, next_start: int) -> None:
        env = next_start % self._envs
        if len(self):
            oldest = self._arrays["places"][self._added % len(self)]
            held = np.arange(last, max(self._starts[env], oldest) - 1, -self._envs)
            self._arrays["ends"][self._rows_at(held)] = last
        self._starts[env] = next_start

    def _with_frames(self, columns: State, envs: Array) -> dict[str, Array]:
        """Stores the images of transitions, and returns their observations as they are kept."""
        kept: Array = np.zeros((len(envs), 2), self._arrays["observations"].dtype)
        for side, name in enumerate(_OBSERVED):
            for field in self._plain:
                kept[field][:, side] = columns[name][field]
        for env in np.unique(envs).tolist():
            rows, latest = np.flatnonzero(envs == env), self._latest_frames[env]
            for frames, pixels, own in self._images:
                pairs = np.stack([columns[name]["pixels"][rows, pixels] for name in _OBSERVED], 1)
                numbers = frames.add(pairs.reshape(2 * len(rows), -1), latest[own])
                kept["frames"][rows, :, own], latest[own] = (
                    numbers.reshape(len(rows), 2, -1),
                    numbers[-1],
                )
        return dict(zip(_OBSERVED, kept.T, strict=True))

    def _release(self, rows: Array) -> None:
        numbers = np.concatenate([self._arrays[name]["frames"][rows] for name in _OBSERVED])
        for frames, _, own in self._images:
            frames.release(numbers[:, own])

    def get_state(self) -> State:
        return {name: array[: len(self)] for name, array in self._arrays.items()} | {
            "added": self._added,
            "ticks": self._ticks,
            "starts": self._starts,
            "latest_frames": self._latest_frames,
            "images": [frames.get_state() for frames, *_ in self._images],
        }

    def set_state(self, state: State) -> int:
        """Returns by how many rows the transitions moved, as they do if a full buffer has grown."""
        self._added, held, moved = int(state["added"]), len(state["rewards"]), 0
        if held > self._capacity:
            raise ConfigError(
                f"replay_capacity is {self._capacity:,}, but the run's replay buffer holds {held:,} "
                "transitions. Give at least that."
            )
        if held < len(self):
            self._added, moved = held, -(self._added % held)
            rows = self._arrays.keys() & state.keys()
            state = state | {name: np.roll(state[name], moved, axis=0) for name in rows}
        if "places" in state:
            copy_into(self._latest_frames, state["latest_frames"])
            for (frames, *_), saved in zip(self._images, state["images"], strict=True):
                frames.set_state(saved)
        else:
            state = state | self._missing_from(state)
        self._ticks = int(state["ticks"])
        copy_into(self._starts, state["starts"])
        for name, array in self._arrays.items():
            copy_into(array[: len(self)], state[name])
        return moved

    def _missing_from(self, state: State) -> State:
        """Format 1 has whole images, and no episodes. So each of its steps counts as one."""
        places = np.roll(np.arange(self._added - len(self), self._added), self._added)
        starts = self._added * self._envs + np.arange(self._envs)
        missing = {"places": places, "ends": places, "ticks": self._added, "starts": starts}
        if not (self._images and len(self)):
            return missing | ({n: self._arrays[n][:0] for n in _OBSERVED} if self._images else {})
        blocks = [slice(start, start + 1024) for start in range(0, len(self), 1024)]
        parts = [
            self._with_frames({n: state[n][rows] for n in _OBSERVED}, places[rows] % self._envs)
            for rows in blocks
        ]
        return missing | {name: np.concatenate([x[name] for x in parts]) for name in _OBSERVED}
