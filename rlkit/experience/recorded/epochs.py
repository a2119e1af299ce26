"""Passes over demonstrations, in blocks of minibatches. It takes no step in the env."""

from collections.abc import Iterator

import numpy as np

from rlkit.core import seeding
from rlkit.core.aliases import Array, Batch, Metrics, State
from rlkit.core.errors import ConfigError
from rlkit.core.machine import Widths
from rlkit.experience.experience import Acting
from rlkit.experience.on_envs import OnEnvs
from rlkit.policies.network_actor import network_actor
from rlkit.settings.cloning import EpochSettings
from rlkit.settings.common import group_in
from rlkit.settings.networks import RecurrentSettings
from rlkit.spaces.actions import BoxDecoder

_BLOCK_NUMBERS, _BLOCK_MINIBATCHES = 1 << 20, 64  # The most that one batch has.
# A range over so wide gives no scale to actions that span under this fraction of it.
_WIDE, _NARROW = 40, 0.25


class Epochs(OnEnvs):
    """An iteration goes once over the training episodes, and then over the held-out ones.

    A batch has the arrays of `Rollouts` that the actor needs, of shape [minibatches, sequences,
    length, ...], with `count` for the minibatches that are not padding, and `is_held_out`.
    Its `units` are the centre and the size of the actions in each Box component.
    """

    unit, takes_demonstrations = "iterations", True
    config: EpochSettings

    def build(self) -> None:
        if (data := self.demonstrations) is None:
            raise ConfigError("BC learns from recorded episodes. Give demonstrations.")
        config, self._data, self._cell = self.config, data, group_in(self.config, RecurrentSettings)
        lasts = np.flatnonzero(data.remaining < 0)
        firsts = np.r_[0, lasts[:-1] + 1]
        is_held = data.held_out(config.held_out_fraction, seeding.stream(self.seed, "held out"))
        longest = int(min(self._cell.sequence_length, max(lasts - firsts)))
        self._length = longest if self._cell.recurrent else 1
        self._training, self._held_out = (
            self._starts(firsts[own], lasts[own], self._length) for own in (~is_held, is_held)
        )
        rows = self._starts(firsts[~is_held], lasts[~is_held], 1)
        data.show_to(self.normalizer, rows)
        self._steps, self._units = len(rows), self._action_units(rows)

    def _action_units(self, rows: Array) -> Array:
        """The bounds serve as units, 0 and 1, unless there are none or they are far too wide."""
        layout, units = self.spec.actions, []
        for leaf, (columns, decoder) in zip(layout.tree.leaves, layout.decoders, strict=True):
            if isinstance(decoder, BoxDecoder):
                parts = self._data.actions[:, columns].T, leaf.bounded(), decoder.constants[0]
                for column, is_bounded, scale in zip(*parts, strict=True):
                    values = column[rows].astype(np.float64)
                    # Uniform actions then span -1 to 1. Constant ones are fitted in the env's units.
                    size = np.sqrt(3) * values.std() if np.ptp(values) else 1 / max(scale, 1)
                    fits = is_bounded and (2 * scale <= _WIDE or np.ptp(values) >= 2 * _NARROW)
                    units.append((0, 1) if fits else (values.mean(), size))
        return np.array(units, np.float32).reshape(-1, 2).T

    def batches(self, learner: Acting, iteration: int) -> Iterator[Batch]:
        config, spec = self.config, self.spec
        sequences = min(max(config.batch_size // self._length, 1), len(self._training))
        numbers = sequences * self._length * (spec.observations.width + spec.actions.output_width)
        shape = int(np.clip(_BLOCK_NUMBERS // numbers, 1, _BLOCK_MINIBATCHES)), sequences
        for starts in (self._training, self._held_out):
            states = self._first_states(learner, starts)
            order = seeding.stream(self.seed, "epoch", iteration).permutation(len(starts))
            for first in range(0, len(order), size := shape[0] * shape[1]):
                picked = np.resize(real := order[first : first + size], shape)
                batch = self._sequences(starts[picked])
                batch["weights"] *= (np.arange(size) < len(real)).reshape(*shape, 1)
                if self._cell.recurrent:
                    batch["actor_state"] = states[picked]
                    batch["starts"] = np.zeros(batch["weights"].shape, bool)
                count = np.array(-(-len(real) // sequences), np.int32)
                yield batch | {
                    "count": count,
                    "is_held_out": starts is self._held_out,
                    "units": self._units,
                }

    def report(self) -> tuple[int, Metrics]:
        return self._steps, {}

    def _starts(self, firsts: Array, lasts: Array, length: int) -> Array:
        """The first row of each sequence of these episodes."""
        kind = self._data.steps.dtype
        runs = (np.arange(*ends, length, dtype=kind) for ends in zip(firsts, lasts, strict=True))
        return np.concatenate([np.zeros(0, kind), *runs])

    def _sequences(self, starts: Array) -> dict[str, Array]:
        """A sequence that its episode's end cuts short repeats its last step, with weight 0."""
        data, offsets = self._data, np.arange(self._length)
        remaining = data.remaining[starts][..., None]
        records = data.records[rows := starts[..., None] + np.minimum(offsets, remaining)]
        batch = {
            "vector": self.normalizer.scaling()(records["vector"]),
            "actions": data.actions[rows],
            "weights": (offsets <= remaining).astype(np.float32),
            "pixels": records["pixels"] if self.spec.observations.pixel_width else None,
            "legal": self.spec.legal(records),
        }
        return {name: array for name, array in batch.items() if array is not None}

    def _first_states(self, learner: Acting, starts: Array) -> Array:
        """Runs the network through each episode, for the hidden state before each sequence."""
        states = np.zeros((len(starts), self._cell.hidden_width), np.float32)
        if not self._cell.recurrent:
            return states
        scaling, remaining = self.normalizer.scaling(), self._data.remaining
        network = network_actor(learner.actor_snapshot(scaling), "recurrent").network
        active = np.flatnonzero(remaining[starts - 1] < 0)  # Before row 0 comes the very last.
        size = max(_BLOCK_NUMBERS // (self._length * self.spec.observations.width), 1)
        while len(active := active[remaining[starts[active]] >= self._length]):
            for own in np.split(active, range(size, len(active), size)):
                records = self._data.records[starts[own] + np.arange(self._length)[:, None]]
                inputs = scaling(records["vector"]), records["pixels"], states[own]
                states[own + 1] = network.unroll(*inputs, np.zeros(records.shape, bool))[1][-1]
            active = active + 1
        return states

    @classmethod
    def memory_needed(cls, config: EpochSettings, widths: Widths) -> tuple[float, int]:
        return 0, 1  # A minibatch is never larger than the data, which is in RAM already.

    def get_state(self) -> State:
        return super().get_state() | {"demonstrations": self._data.get_state()}
