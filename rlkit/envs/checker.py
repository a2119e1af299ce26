"""Steps an env at random and reports all its faults, where training would stop at the first."""

import abc
import copy
import json
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.utils import env_checker

from rlkit.core import seeding
from rlkit.core.aliases import Array
from rlkit.core.arithmetic import own_arithmetic
from rlkit.core.errors import EnvError, SpaceError, brief
from rlkit.envs.env_batch import EnvBatch
from rlkit.envs.kinds.env_list import RESET_FORM, STEP_FORM, EnvList, is_reset_result
from rlkit.envs.ledger import as_number
from rlkit.envs.loop import Steps, run_envs
from rlkit.envs.wrappers import score_note, unsaved_statistics
from rlkit.spaces import Leaf
from rlkit.spaces.entities import likely_tables

_REPEATED_STEPS = 200
_LARGE, _SMALL = 1000.0, 1e-3


class Checker(abc.ABC):
    """Plays slot 0 at random, and then repeats the opening. It stands in for the batch in the loop.

    `errors` break the env's contract, and `warnings` are what rlkit can train on. Each has the first
    finding of a kind, for each subject.
    """

    def __init__(self, envs: EnvBatch, seed: int) -> None:
        self.envs, self._seed = envs, seed
        self.errors, self.warnings = dict[tuple[str, str], str](), dict[tuple[str, str], str]()
        self.steps = self.episodes = self._episode = self._length = self._results = 0
        self._opening: list[dict[str, Any]] = []
        self._repeats = True

    @property
    def moment(self) -> str:
        step = f"step {self._length}" if self._length else "the reset"
        return f"at {step} of episode {self._episode}"

    @abc.abstractmethod
    def random_action(self, rng: np.random.Generator) -> Array:
        """A batch of one flat action that is legal."""

    @abc.abstractmethod
    def examine(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """Notes the faults of the latest result, and returns a copy of its parts by name."""

    @abc.abstractmethod
    def note_difference(self, name: str, found: str) -> None:
        """A part has not repeated."""

    @abc.abstractmethod
    def conclude(self, is_whole: bool) -> None:
        """Judges the totals. Play `is_whole` if nothing was raised."""

    def run(self, steps: int) -> None:
        def count(step: int, result: Steps) -> None:
            self.steps, self.episodes = step + 1, self.episodes + len(result.ended)

        try:
            self._play(steps, count)
            self._play(min(steps, _REPEATED_STEPS))
        except EnvError as error:  # From the batch, which stops at its first fault.
            self.error("env", "raised", str(error).partition(" Fix the env;")[0])
        except Exception as error:  # The env is the user's code, and may raise anything.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f" ({frame.filename}, line {frame.lineno})" * (frame.filename != __file__)
            self.error("env", "raised", f"The env failed {self.moment}: {error!r}{where}.")
        self.conclude(("env", "raised") not in self.errors)

    def reset(self, seeds: Mapping[int, int]) -> None:
        self._episode, self._length = self._episode + 1, 0
        self.reset_env(seeds[0])
        self._take({})

    start_next = reset

    def step(self, slots: list[int], actions: Any) -> Steps:
        self._length += 1
        reward, terminated, truncated = self.step_env(actions)
        self._take({"reward": reward, "terminated": terminated, "truncated": truncated})
        return Steps([], {0: bool(terminated)} if terminated or truncated else {})

    def reset_env(self, seed: int) -> None:
        self.envs.reset({0: seed})

    def step_env(self, actions: Any) -> tuple[Any, Any, Any]:
        result = self.envs.step([0], actions)
        return result.rewards[0], result.ended.get(0) is True, result.ended.get(0) is False

    def error(self, subject: str, kind: str, text: str) -> None:
        self.errors.setdefault((subject, kind), text)

    def warn(self, subject: str, kind: str, text: str) -> None:
        self.warnings.setdefault((subject, kind), text)

    def _play(self, steps: int, observe: Callable[[int, Steps], None] | None = None) -> None:
        rng, self._episode, self._results = seeding.stream(self._seed, "check"), 0, 0

        def act(step: int, _: list[int]) -> Any:
            return self.envs.decode(self.random_action(rng)) if self._repeats else None

        def next_seed(_: int) -> int:
            return seeding.derived_seed(self._seed, "check", self._episode)

        run_envs(self, [0], steps, act, observe, first_seeds={0: next_seed(0)}, next_seed=next_seed)

    def _take(self, outcome: dict[str, Any]) -> None:
        """A result of the opening is kept, or compared if it has been seen before."""
        with own_arithmetic():
            seen = self.examine(outcome)
        if self._results == len(self._opening) <= _REPEATED_STEPS:
            self._opening.append(seen)
        elif self._results < len(self._opening) and self._repeats:
            for name, expected in self._opening[self._results].items():
                if not _same(expected, seen.get(name)):
                    self._repeats = False
                    found = f"{name} does not repeat for the same seed and actions, {self.moment}."
                    self.note_difference(name, found)
        self._results += 1


class OneAgentChecker(Checker):
    """It steps an ordinary env itself, so that one fault does not hide the others."""

    def __init__(self, envs: EnvBatch, seed: int) -> None:
        super().__init__(envs, seed)
        self._spec, self._leaves = envs.spec, envs.spec.observations.tree.leaves
        self._env = envs.outermost if isinstance(envs, EnvList) else None
        self._observation: Any = None
        self._info: Any = {}
        self._last_arrays: dict[str, Array] = {}
        self._largest: dict[str, float] = {}

    def reset_env(self, seed: int) -> None:
        if self._env is None:
            super().reset_env(seed)
            return
        result = self._env.reset(seed=seed)
        if not is_reset_result(result):
            raise TypeError(f"{RESET_FORM}, not {brief(result)}")
        self._observation, self._info = result

    def step_env(self, actions: Any) -> tuple[Any, Any, Any]:
        if self._env is None:
            return super().step_env(actions)
        result = self._env.step(actions[0])
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise TypeError(STEP_FORM)
        self._observation, reward, terminated, truncated, self._info = result
        return reward, terminated, truncated

    def random_action(self, rng: np.random.Generator) -> Array:
        envs, spec = self.envs, self._spec
        if isinstance(envs, EnvList):
            envs.read_mask(0, self._info)
        legal = given = envs.observations["legal"][:1] if spec.mask_source else None
        if spec.mask is not None:
            try:
                vector = spec.observations.pack([self._observation])["vector"]
                legal = spec.mask.of_flags(vector) & (True if given is None else given)
                spec.mask.checked(vector, envs.ledger.mask_kinds)
            except SpaceError as error:
                if legal is not None:  # Otherwise the observation's fault is reported already.
                    self.error("mask", "empty", f"{error} Seen {self.moment}.")
        return spec.actions.at_random(rng, 1, legal)

    def examine(self, outcome: dict[str, Any]) -> dict[str, Any]:
        if self._env is None:
            self._observation = copy.deepcopy(self.envs.raw_observation(0))
        if outcome:
            self._examine_reward(outcome["reward"])
        try:
            values = self._spec.observations.tree.split(self._observation)
        except SpaceError as error:
            self.error("observation", "nesting", f"{error} Seen {self.moment}.")
            return outcome
        parts = {}
        for leaf, value in zip(self._leaves, values, strict=True):
            self._examine_leaf(leaf, value)
            parts[leaf.name] = value
        return copy.deepcopy(parts | outcome)

    def note_difference(self, name: str, found: str) -> None:
        # A wrapper may have its own spec, or none.
        specs = () if self._env is None else (self._env.spec, self._env.unwrapped.spec)
        if not self.envs.takes_seeds:
            self.warn("env", "seed", f"{found} An EnvPool is seeded only when it is made.")
        elif any(getattr(spec, "nondeterministic", False) for spec in specs):
            effect = "The env is registered as nondeterministic, so no run on it repeats exactly."
            self.warn("env", "seed", f"{found} {effect}")
        else:
            advice = "Call super().reset(seed=seed), draw from self.np_random, and reset all state."
            self.error(name, "seed", f"{found} {advice}")

    def conclude(self, is_whole: bool) -> None:
        envs = self.envs
        if is_whole:
            self._judge_totals()
        if not self.errors and self._env is not None:
            self._ask_gymnasium(self._env.unwrapped)
        if flaw := unsaved_statistics(envs.outermost, envs.name):
            self.error("env", "statistics", flaw)
        for caution in filter(None, [envs.caution, score_note(envs.outermost)]):
            self.warn("env", caution, caution)
        if self._spec.mask is None:
            self._look_for_masks()
        for leaf, flags in likely_tables(self._spec.observations.tree, self._spec.actions.tree):
            self.warn(
                leaf.name,
                "entities",
                f"{leaf.name} looks like a table with a row for each of several things. If their order "
                f"means nothing, train with entities={json.dumps(flags)}, which learns far sooner.",
            )

    def _look_for_masks(self) -> None:
        signs = {
            "info": isinstance(self._info, Mapping) and "action_mask" in self._info,
            "method": self._env is not None and hasattr(self._env.unwrapped, "action_masks"),
        }
        for place, is_there in signs.items():
            if is_there and not self._spec.mask_source:
                advice = f"To use them, pass --action_mask_from={place}, here and to train."
                self.warn("env", "mask", f"The env seems to have action masks. {advice}")
        for leaf in self._leaves:
            if "mask" in (key := leaf.keys[0]).lower():
                ways = f"--action_mask_key={key}, or in Python action_mask_key={key!r}"
                advice = f"To use it, pass {ways}, here and to train."
                self.warn(leaf.name, "mask", f"{leaf.name} looks like an action mask. {advice}")

    def _examine_leaf(self, leaf: Leaf, value: Any) -> None:
        name, moment = leaf.name, self.moment
        try:
            array = leaf.as_array(value)
        except SpaceError as error:
            self.error(name, "shape", f"{error} Seen {moment}.")
            return
        finite = array[np.isfinite(array)]
        if finite.size < array.size:
            self.error(name, "nan", f"{name} holds {_nan_or_inf(array)} {moment}.")
        # Rounding to the declared dtype first keeps a float64 0.1 inside a float32 bound of 0.1.
        rounded = array.astype(leaf.dtype) if leaf.dtype.kind == "f" else array
        outside = (rounded < leaf.low) | (rounded > leaf.high)
        if leaf.dtype.kind != "f":
            outside |= np.floor(array.astype(float)) != array
        if (outside := outside & np.isfinite(array)).any():
            found = f"{name} holds {array[outside].flat[0]} {moment}, outside its space {leaf}."
            self.error(name, "outside", f"{found} Fix the value, or widen the space.")
        is_typed = isinstance(value, np.ndarray | np.generic)
        if is_typed and not np.can_cast(array.dtype, leaf.dtype) and leaf.kind != "MultiBinary":
            found = f"{name} has dtype {array.dtype}, but its space has {leaf.dtype}."
            self.warn(name, "dtype", f"{found} rlkit converts it.")
        if isinstance(value, np.ndarray):
            last = self._last_arrays.get(name)
            if last is not None and np.shares_memory(value, last):
                found = f"{name} reuses the array of the last observation."
                self.warn(name, "reuse", f"{found} rlkit copies it, but other code may not.")
            self._last_arrays[name] = value
        if leaf.kind == "Box" and not leaf.is_image:
            self._note_size(name, float(np.abs(finite.astype(float)).max(initial=0)))

    def _examine_reward(self, reward: Any) -> None:
        if (number := as_number(reward)) is None:
            found = f"The reward should be one number, but is {brief(reward)} {self.moment}."
            self.error("reward", "shape", found)
        elif not np.isfinite(number):
            self.error("reward", "nan", f"The reward is {_nan_or_inf(number)} {self.moment}.")
        else:
            self._note_size("reward", abs(number))

    def _note_size(self, name: str, size: float) -> None:
        self._largest[name] = max(self._largest.get(name, 0.0), size)

    def _judge_totals(self) -> None:
        if not self.episodes:
            self.warn(
                "env",
                "endless",
                f"No episode ended in {self.steps:,} steps. If episodes never end, training logs only "
                "reward_per_step, and evaluation and ARS cut them. Consider gymnasium.wrappers.TimeLimit.",
            )
        for name, size in self._largest.items():
            if name == "reward" and not size:
                found = "Every reward was 0, so random play finds nothing to learn from."
                self.warn(name, "scale", found)
            elif size > _LARGE or 0 < size < _SMALL:
                does = "rescales rewards" if name == "reward" else "normalises it"
                effect = f"rlkit {does}, but a scale near 1 learns better, above all if it drifts."
                self.warn(name, "scale", f"The scale of {name} is {size:.3g}. {effect}")
        for leaf in self._spec.actions.tree.leaves:
            if leaf.kind == "Box" and not leaf.bounded().all():
                found = f"{leaf.name} is not bounded, so it is explored on a scale of 1."
                self.warn(leaf.name, "scale", f"{found} Declare its real range.")

    def _ask_gymnasium(self, env: Any) -> None:
        """Runs those of Gymnasium's checks that take no action, as its actions ignore masks."""
        for check in (env_checker.check_seed_deprecation, env_checker.check_reset_options):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                try:
                    check(env)
                except Exception as error:
                    self.warn("env", check.__name__, f"Gymnasium's checker: {error}")
            for warning in caught:
                self.warn("env", check.__name__, f"Gymnasium's checker: {warning.message}")


def _nan_or_inf(array: Array | float) -> str:
    return "NaN" if np.isnan(array).any() else "inf"


def _same(first: Any, second: Any) -> bool:
    try:
        return np.array_equal(first, second, equal_nan=True)
    except TypeError:  # Not numbers, which is reported as such.
        return True
