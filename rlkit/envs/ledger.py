"""What every kind of env keeps of its copies, and the checks of what they give."""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import EnvError, SpaceError, brief, suggestion
from rlkit.core.numerics import all_finite
from rlkit.envs.options import EnvOptions
from rlkit.spaces import EnvSpec
from rlkit.spaces.masks import KindsSeen
from rlkit.spaces.observations import RowError, each_row


class Ledger:
    """The latest observation and the episode so far, of the env in each numbered slot.

    `observations[slot]` is a packed copy. After an episode's last step it is the final observation,
    until the next episode is started. A fault names the env and the step.
    """

    def __init__(self, spec: EnvSpec, name: str, share: slice, options: EnvOptions) -> None:
        """`share` says which of all the agent's envs these are."""
        self.spec, self.name, self.first = spec, name, share.start
        self.info_keys, self._seeds_episodes = options.info_keys, options.seed_episodes
        count = share.stop - share.start
        self.observations = np.zeros(count, spec.record)
        self.lengths, self.returns = np.zeros(count, int), np.zeros(count)
        self.reports: list[dict[str, float]] = [{} for _ in range(count)]  # Numbers from `info`.
        # The latest step's number for each of `info_keys`, or NaN where it had none.
        self.signals = np.full((count, len(self.info_keys)), np.nan)
        self.is_running, self._is_seeded = [False] * count, [False] * count
        self.mask_kinds = KindsSeen()
        self.mask_place, self.mask_key = spec.mask_source or ("", "")

    def begin(self, slots: Iterable[int]) -> None:
        """Starts the totals of new episodes."""
        for slot in slots:
            self.lengths[slot], self.returns[slot] = 0, 0.0
            self.reports[slot] = {f"info_sum/{key}": 0.0 for key in self.info_keys}
            self.is_running[slot] = True

    def seed_for(self, slot: int, seed: int) -> int | None:
        """With `seed_episodes` off, an env gets only its first seed."""
        was_seeded, self._is_seeded[slot] = self._is_seeded[slot], not self._seeds_episodes
        return None if was_seeded else seed

    def episode(self, slot: int) -> dict[str, float]:
        """The numbers of a slot's latest episode, under the names that their means are logged by."""
        totals = {"return_mean": float(self.returns[slot]), "length_mean": int(self.lengths[slot])}
        return totals | self.reports[slot]

    def write(self, slots: Array, batch: Any) -> None:
        """Packs the observations of ascending slots. Follow it with `check`."""
        try:
            self._write_rows(slots, batch)
        except RowError as error:
            raise self.fault(error.row, error) from None
        except SpaceError as error:
            raise EnvError(f"In {self.name}: {error}") from None

    def add_step(self, slots: Array | slice, rewards: Array) -> None:
        self.lengths[slots] += 1
        if not all_finite(rewards):
            first = np.isfinite(rewards).argmin()
            self.as_reward(np.arange(len(self.lengths))[slots][first], rewards[first])
        self.returns[slots] += rewards

    def add_rollout(self, rewards: Array, ended: Array, signals: Array) -> Array:
        """Takes many steps at once, as [steps, envs]. Returns the numbers of each episode that ended.

        `signals` has a column for each of `info_keys`, and a last one for success.
        """
        sums = [f"info_sum/{key}" for key in self.info_keys]
        so_far = np.column_stack(
            [self.returns, self.lengths, *([own[name] for own in self.reports] for name in sums)]
        )
        steps = np.array(
            [rewards, np.ones_like(rewards), *np.nan_to_num(np.moveaxis(signals, 2, 0)[:-1])]
        )
        running, (slots, lasts) = steps.cumsum(axis=1), ended.T.nonzero()
        totals = so_far[slots] + running[:, lasts, slots].T
        carried, is_later = so_far + running[:, -1].T, slots[1:] == slots[:-1]
        is_latest = np.append(~is_later, True)[: len(slots)]
        carried[slots[is_latest]] -= totals[is_latest]
        totals[1:][is_later] -= totals[:-1][is_later]
        self.returns[...], self.lengths[...] = carried[:, 0], carried[:, 1]
        if sums:
            self.reports = [dict(zip(sums, own, strict=True)) for own in carried[:, 2:].tolist()]
        episodes, names = np.empty(ended.shape, object), ["return_mean", "length_mean", *sums]
        names += [*(f"info/{key}" for key in self.info_keys), "success_rate"]
        episodes[lasts, slots] = [
            {name: x for name, x in zip(names, numbers, strict=True) if not math.isnan(x)}
            for numbers in np.hstack([totals, signals[lasts, slots]]).tolist()
        ]
        return episodes

    def totals(self) -> State:
        """Of the episodes under way."""
        sums = {
            key: np.array([own[f"info_sum/{key}"] for own in self.reports])
            for key in self.info_keys
        }
        return {"returns": self.returns.copy(), "lengths": self.lengths.copy(), "sums": sums}

    def adopt_totals(self, totals: State) -> None:
        self.begin(range(len(self.lengths)))
        self.returns[...], self.lengths[...] = totals["returns"], totals["lengths"]
        for key in totals["sums"].keys() & self.info_keys:
            for report, total in zip(self.reports, totals["sums"][key].tolist(), strict=True):
                report[f"info_sum/{key}"] = total

    def as_reward(self, slot: int, reward: Any) -> float:
        if (number := as_number(reward)) is None:
            raise self.fault(slot, f"the reward should be one number, not {brief(reward)}.")
        if not math.isfinite(number):
            value = "NaN" if math.isnan(number) else number
            raise self.fault(slot, f"the reward should be finite, but is {value}.")
        return number

    def read_info(self, slot: int, info: Any, has_ended: bool, *, counts: bool = True) -> None:
        """The numbers of an `info` that `counts` add to the step's signals and the episode's sums."""
        report, info = self.reports[slot], info if isinstance(info, Mapping) else {}
        for column, key in enumerate(self.info_keys):
            if (value := info.get(key)) is None:
                continue
            if (number := as_number(value)) is None:
                cause = f"info_keys has {key!r}, which is {brief(value)}, not a number."
                raise EnvError(f"In {self.place(slot)}: {cause}")
            if math.isfinite(number):
                report[f"info/{key}"] = number
                if counts:
                    report[f"info_sum/{key}"] += number
                    so_far = self.signals[slot, column]
                    self.signals[slot, column] = number if math.isnan(so_far) else so_far + number
        if has_ended:
            report |= _final_numbers(info) if info else {}
            self.is_running[slot] = False

    def mask_in(self, slot: int, info: Any) -> Any:
        key = self.mask_key
        if not isinstance(info, Mapping) or key not in info:
            hint = suggestion(key, map(str, info or ()))
            raise self.fault(slot, f"info has no {key!r} to read the action mask from.{hint}")
        return info[key]

    def write_mask(self, slot: int, read: Callable[[], Any], *, is_final: bool = False) -> None:
        """Takes a mask from beside the observation.

        A value after a time limit needs the final one, but no env owes that, so `read` may fail.
        """
        reader, legal = self.spec.given_mask, self.observations["legal"]
        if is_final:
            legal[slot] = True
            with contextlib.suppress(Exception):
                legal[slot] = reader.legal(read())
            return
        try:
            legal[slot] = reader.legal(read(), self.mask_kinds)
        except SpaceError as error:
            raise self.fault(slot, error) from None

    def check(self, slots: Sequence[int] | Array, ended: Container[int] = ()) -> None:
        """Raises for a NaN, or a mask that allows nothing. A final observation's mask may."""
        spec, vectors, kinds = self.spec, self._vectors, self.mask_kinds
        if spec.mask is None and all_finite(vectors):
            return
        try:
            spec.check_vectors(vectors, [slot for slot in slots if slot not in ended], kinds)
        except SpaceError:
            try:
                each_row(slots, lambda i: spec.check_vectors(vectors[i], i not in ended, kinds))
            except RowError as error:
                raise self.fault(error.row, error) from None

    def place(self, slot: int) -> str:
        step = self.lengths[slot]
        moment = f"at step {step} of its episode" if step else "at reset"
        return f"{self.name} (env {self.first + slot}) {moment}"

    def fault(self, slot: int, cause: object) -> EnvError:
        return EnvError(f"In {self.place(slot)}: {cause} Fix the env; `rlkit check` can help.")

    @functools.cached_property
    def _vectors(self) -> Array:
        return self.observations["vector"]

    @functools.cached_property
    def _write_rows(self) -> Callable[[Array, Any], None]:
        return self.spec.observations.batch_writer(self.observations)


def as_number(value: Any) -> float | None:
    if isinstance(value, float | int | np.floating):
        return float(value)
    with contextlib.suppress(ValueError):
        if (array := np.asarray(value)).size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    return None


def _final_numbers(info: Mapping[str, Any]) -> dict[str, float]:
    """What the last `info` of an episode says about it, by Gymnasium's conventions."""
    found = {"success_rate": info.get("is_success")}
    if isinstance(episode := info.get("episode"), Mapping):
        found |= {"true_return_mean": episode.get("r"), "true_length_mean": episode.get("l")}
    numbers = {name: as_number(value) for name, value in found.items()}
    return {name: x for name, x in numbers.items() if x is not None and math.isfinite(x)}
