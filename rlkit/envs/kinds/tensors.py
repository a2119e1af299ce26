"""A batch of the copies of a `TensorEnv`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import ConfigError, SpaceError
from rlkit.envs.calls import Call, Read
from rlkit.envs.env_batch import EnvRequest, NoteSteps
from rlkit.envs.kinds.arrays import ArrayBatch
from rlkit.envs.rollout import Rollout
from rlkit.envs.tensors.compiled_play import CompiledPlay, Played, can_compile
from rlkit.envs.tensors.copies import Copies
from rlkit.envs.tensors.single_steps import SingleSteps
from rlkit.envs.tensors.tensor_env import TensorEnv
from rlkit.networks.lazy import nn, tf
from rlkit.policies.actor import Actor, Explorer

_SUCCESS = "is_success"
_MOST_NUMBERS = (
    1 << 25
)  # In the record of whole episodes, beyond which they are played step by step.


class TensorBatch(ArrayBatch):
    """Whatever it cannot compile as a whole, it plays step by step, as any batch of arrays does.

    So does a compiled rollout that meets a NaN, to name the copy and the step.
    """

    can_replay = can_share = False
    has_stateless_instances = True

    def __init__(self, request: EnvRequest) -> None:
        super().__init__(request)
        nn.require_usable_tensorflow()
        if self.spec.mask_source:
            raise ConfigError(
                f"{self.name} is a TensorEnv, so its masks go in the observation. Leave "
                "action_mask_from out, and name them with action_mask_key."
            )
        if self.spec.observations.tree.ragged_tables:
            raise SpaceError(
                f"{self.name} is a TensorEnv, whose shapes are fixed. In place of a Sequence or a "
                "Graph, give a padded table and name it in entities."
            )
        self._copies = Copies(request.env, self.name, self.spec, len(self.lengths))
        self.outermost = self._single = SingleSteps(self._copies)
        self._forget_traces()

    @staticmethod
    def takes(env: Any) -> bool:
        return isinstance(env, TensorEnv)

    def collect(
        self, explorer: Explorer, noise: Array, state: Array, next_seed: Callable[[int], int]
    ) -> Rollout:
        is_fresh, played = self.lengths == 0, None
        if type(explorer) is Explorer and can_compile(explorer.actor):
            state = state * ~is_fresh[:, None]
            now = self._single.episodes, self.observations, state
            played = self._rollouts(explorer.actor, *now, noise)
        if played is None:
            return super().collect(explorer, noise, state, next_seed)
        hidden = played.hidden
        hidden[:-1] *= ~played.ended[:-1, :, None]
        observations = np.empty((len(noise) + 1, len(state)), self.spec.record)
        observations[0], observations[1:] = self.observations, played.following
        self.observations[...], self._single.episodes = observations[-1], played.episodes
        signals = _finite_or_nan(played.signals)
        return Rollout(
            observations,
            np.concatenate([state[None], hidden]),
            played.actions,
            played.rewards,
            played.ended,
            played.terminated,
            idle=np.zeros_like(played.ended),
            episodes=self.ledger.add_rollout(played.rewards, played.ended, signals),
            signals=signals[..., :-1],
            final_observations=played.reached[played.ended],
            is_fresh=is_fresh,
        )

    def play_out(
        self, actor: Actor, seeds: Sequence[int], max_steps: int, note: NoteSteps
    ) -> list[tuple[dict[str, float], bool]]:
        count, limit = len(self.lengths), self._copies.env.max_episode_steps or max_steps
        # Few lengths are compiled, although a schedule may change `max_steps` in each iteration.
        steps = min(limit, 1 << (max_steps - 1).bit_length())
        is_small = steps * count * self.spec.observations.width <= _MOST_NUMBERS
        played = None
        if len(seeds) == count and is_small and can_compile(actor):
            self.reset(dict(enumerate(seeds)))
            if steps not in self._wholes:
                self._wholes[steps] = CompiledPlay(self._copies, self._signals, stops_early=True)
            noise = np.zeros((steps, count, self.spec.actions.output_width), np.float32)
            now = self._single.episodes, self.observations, np.zeros((count, 0), np.float32)
            played = self._wholes[steps](actor, *now, noise)
        if played is None:
            return super().play_out(actor, seeds, max_steps, note)
        return self._first_episodes(played, max_steps, note)

    def _first_episodes(
        self, played: Played, max_steps: int, note: NoteSteps
    ) -> list[tuple[dict[str, float], bool]]:
        ended = played.ended[:max_steps].copy()
        is_cut, steps = (~np.asarray(ended.any(axis=0))).tolist(), len(ended)
        ended[-1] = True
        lasts = ended.argmax(axis=0)
        ended = np.arange(steps)[:, None] == lasts
        signals = _finite_or_nan(played.signals[:steps])
        episodes, results = self.ledger.add_rollout(played.rewards[:steps], ended, signals), []
        seen = np.concatenate([self.observations["vector"][None], played.following["vector"]])
        for slot, last in enumerate(lasts.tolist()):
            note(slot, seen[: last + 1, slot], played.actions[: last + 1, slot])
            results.append((episodes[last, slot], is_cut[slot]))
        return results

    def saved(self) -> State:
        return {"episodes": tf.nest.flatten(self._single.episodes)} | self.ledger.totals()

    def restore(self, saved: State) -> bool:
        like, arrays = tf.nest.flatten(self._single.episodes), saved["episodes"]
        if [(x.shape, x.dtype) for x in like] != [(x.shape, x.dtype) for x in arrays]:
            return False
        self._single.episodes = tf.nest.pack_sequence_as(self._single.episodes, arrays)
        self.ledger.adopt_totals(saved)
        return True

    def apply_to_all(self, call: Call) -> list[Any]:
        return [call.on(self._copies.env, self.name)] * len(self.lengths)

    def call(self, call: Call) -> list[Any]:
        if not isinstance(call, Read):
            self._forget_traces()
        return super().call(call)

    def catch_up(
        self, calls: Sequence[Call], slot: int | None = None, before: float = math.inf
    ) -> None:
        super().catch_up(calls, slot, before)
        if calls:
            self._forget_traces()

    def close(self) -> None:
        self._forget_traces()
        super().close()

    @property
    def _signals(self) -> tuple[str, ...]:
        return (*self.ledger.info_keys, _SUCCESS)

    def _forget_traces(self) -> None:
        """A trace holds the env's Python attributes as they were."""
        self._single.forget_traces()
        self._rollouts = CompiledPlay(self._copies, self._signals, stops_early=False)
        self._wholes: dict[int, CompiledPlay] = {}


def _finite_or_nan(signals: Array) -> Array:
    return np.where(np.isfinite(signals), signals, np.nan)
