"""Plays one episode with each of many policies that differ only in their weights."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from rlkit.experience.slots import EnvSlots
from rlkit.policies.flat import FlatPolicy
from rlkit.storage import Array

_BLOCK_STEPS = 256  # Observations are handed over in blocks, so memory does not grow with the cap.


@dataclasses.dataclass(frozen=True)
class Episodes:
    returns: Array
    lengths: Array
    cut: int  # How many reached the cap.


def play_population(
    slots: EnvSlots,
    policy_of: Callable[[Array], FlatPolicy],
    seeds: Sequence[int],
    max_steps: int,
    observe: Callable[[Array], None],
) -> Episodes:
    """Plays an episode from each seed, as many at once as there are envs.

    `policy_of(members)` returns a policy whose row i acts with the weights of `members[i]`.
    `observe` receives each observation that was acted on, once.
    """
    returns, lengths, cut = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64), 0
    decode = slots.interface.actions.decode
    no_state = np.zeros((0, 0), np.float32)
    for first in range(0, len(seeds), len(slots)):
        wave = slice(first, min(first + len(slots), len(seeds)))
        playing = list(range(wave.stop - first))
        for slot in playing:
            slots.reset(slot, seeds[first + slot])
        seen: list[bytes] = []
        policy = None
        for step in range(1, max_steps + 1):
            if policy is None:
                rows = np.array(playing)
                policy = policy_of(first + rows)
            records = slots.observations.take(rows)
            seen.append(records.tobytes())
            ended = slots.step(playing, decode(policy.choose(records, no_state)[0])).ended
            if ended:
                playing, policy = [slot for slot in playing if slot not in ended], None
            if not playing or step == max_steps or len(seen) == _BLOCK_STEPS:
                observe(np.frombuffer(b"".join(seen), records.dtype))
                seen = []
            if not playing:
                break
        cut += len(playing)
        returns[wave] = slots.returns[: wave.stop - first]
        lengths[wave] = slots.lengths[: wave.stop - first]
    return Episodes(returns, lengths, cut)
