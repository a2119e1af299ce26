"""The base of every algorithm, with the one training loop."""

import abc
import dataclasses
import time
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from rlkit import storage
from rlkit.config import Config, Rule, checked, count
from rlkit.errors import ConfigError, DivergenceError, Error
from rlkit.numerics import require_finite
from rlkit.storage import PathLike, State, Stateful
from rlkit.training import run_folder
from rlkit.training.interrupts import deferred_interrupts
from rlkit.training.progress import Budget, show_progress
from rlkit.training.run_folder import RunFolder

Metrics: TypeAlias = dict[str, float]


class Savable(Protocol):
    def save(self, folder: PathLike) -> None: ...


ConfigT = TypeVar("ConfigT", bound=Config)
PolicyT = TypeVar("PolicyT", bound=Savable)


@dataclasses.dataclass(frozen=True)
class Result(Generic[PolicyT]):
    """The policy after a call of `train`, and a dict of metrics for each of its iterations."""

    policy: PolicyT
    metrics: list[Metrics] = dataclasses.field(repr=False)


class Agent(abc.ABC, Generic[ConfigT, PolicyT]):
    """An algorithm supplies `_iterate`, `_make_policy` and `_stateful_parts`.

    The loop logs, checkpoints and stops between iterations, and none of that changes the training.
    """

    _algo: ClassVar[str]
    _config_class: ClassVar[type[Config]]
    _budget_unit: ClassVar[str] = "steps"

    def __init__(self, config: ConfigT, seed: int, workers: int, task: State) -> None:
        """`task` says, in JSON values, which env or game this is."""
        if count("workers", workers):
            raise ConfigError("workers must be 0: this version trains in one process.")
        self._config, self._seed, self._task = config, count("seed", seed), task
        self._iteration = self._steps = 0
        self._seconds = 0.0
        self._policy: PolicyT | None = None
        self._run_path: Path | None = None
        self._is_closed = False

    @abc.abstractmethod
    def _iterate(self) -> tuple[int, Metrics]:
        """Runs one iteration, and returns the steps that it took and its logged numbers."""

    @abc.abstractmethod
    def _make_policy(self) -> PolicyT:
        """Returns a snapshot of the policy, and changes no training state."""

    @abc.abstractmethod
    def _stateful_parts(self) -> dict[str, Stateful]:
        """Names all that an iteration changes."""

    def _evaluate(self) -> Metrics:
        """Returns more numbers to log after an iteration, and changes no training state."""
        return {}

    def _release(self) -> None:
        """Closes the envs."""

    @property
    def config(self) -> ConfigT:
        return self._config

    @property
    def steps(self) -> int:
        """Env steps taken so far. For a game, nodes touched."""
        return self._steps

    @property
    def iteration(self) -> int:
        """Iterations finished so far."""
        return self._iteration

    @property
    def policy(self) -> PolicyT:
        """An immutable snapshot, which further training does not change."""
        if self._policy is None:
            self._policy = self._make_policy()
        return self._policy

    def train(
        self,
        amount: int | None = None,
        /,
        *,
        until: int | None = None,
        seconds: float | None = None,
        out: PathLike | None = None,
        progress: bool = True,
    ) -> Result[PolicyT]:
        """Trains for `amount` more steps, `until` a total, or for `seconds`, in whole iterations.

        Deep CFR counts iterations in place of steps. With a count and `seconds`, the first that
        runs out ends the training. Nothing is written unless `out` names a run folder.
        """
        if self._is_closed:
            raise Error("This agent is closed. Make a new one, or use rlkit.load_agent.")
        budget = self._budget(amount, until, seconds)
        run = None if out is None else self._open_run(Path(out), budget)
        history: list[Metrics] = []
        last_checkpoint = time.monotonic()
        with deferred_interrupts() as interrupt:
            with show_progress(budget, type(self).__name__, progress) as report:
                while not (budget.is_spent(self._position) or interrupt.is_pending):
                    history.append(self._logged_iteration())
                    report(self._position, history[-1])
                    if run is not None:
                        self._run_path = run.path
                        run.append(history[-1])
                        if time.monotonic() - last_checkpoint >= self._config.checkpoint_seconds:
                            self.save(run.path)
                            last_checkpoint = time.monotonic()
            if run is not None and history:
                self.save(run.path)
        return Result(self.policy, history)

    def save(self, folder: PathLike) -> None:
        """Writes all that training needs, for `rlkit.load_agent`, and the policy beside it."""
        path = Path(folder)
        if path.resolve() != self._run_path:
            run_folder.refuse_to_overwrite(path)
        checkpoint = {
            "algo": self._algo,
            "seed": self._seed,
            "task": self._task,
            "config": dataclasses.asdict(self._config),
            "iteration": self._iteration,
            "steps": self._steps,
            "seconds": self._seconds,
            "parts": {name: part.get_state() for name, part in self._stateful_parts().items()},
        }
        storage.write_document(path / run_folder.CHECKPOINT, "checkpoint", checkpoint)
        self.policy.save(path / run_folder.POLICY)

    def close(self) -> None:
        """Closes the envs that the agent made. Its policy stays usable."""
        self._is_closed = True
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _restore(self, checkpoint: State, folder: Path) -> None:
        for name, part in self._stateful_parts().items():
            part.set_state(checkpoint["parts"][name])
        self._iteration, self._steps = int(checkpoint["iteration"]), int(checkpoint["steps"])
        self._seconds = float(checkpoint["seconds"])
        if run_folder.holds_run(folder):
            self._run_path = folder.resolve()

    @property
    def _position(self) -> int:
        return self._steps if self._budget_unit == "steps" else self._iteration

    def _budget(self, amount: int | None, until: int | None, seconds: float | None) -> Budget:
        unit = self._budget_unit
        if amount is not None and until is not None:
            raise ConfigError(f"Give train() either more {unit} or until=, not both.")
        if amount is None and until is None and seconds is None:
            raise ConfigError(f"train() needs a budget: a number of {unit}, until= or seconds=.")
        if amount is not None:
            until = self._position + count(unit, amount)
        return Budget(
            unit,
            start=self._position,
            stop=None if until is None else count("until", until),
            seconds=checked("seconds", seconds, float | None, Rule(above=0)),
        )

    def _open_run(self, path: Path, budget: Budget) -> RunFolder:
        settings = {"algo": self._algo, **self._task, "seed": self._seed, budget.unit: budget.stop}
        settings |= dataclasses.asdict(self._config)
        continues_from = self._iteration if path.resolve() == self._run_path else None
        return RunFolder(path, settings, continues_from)

    def _logged_iteration(self) -> Metrics:
        started = time.perf_counter()
        try:
            # Overflow surfaces as an error that names the quantity, so NumPy need not warn first.
            with np.errstate(over="ignore", invalid="ignore"):
                steps, metrics = self._iterate()
            require_finite(metrics)
        except DivergenceError as error:
            raise DivergenceError(f"In iteration {self._iteration + 1}: {error}") from None
        finally:
            self._policy = None
        elapsed = time.perf_counter() - started
        self._iteration, self._steps = self._iteration + 1, self._steps + steps
        self._seconds += elapsed
        return {
            "iteration": self._iteration,
            "steps": self._steps,
            **metrics,
            **self._evaluate(),
            "seconds": self._seconds,
            "steps_per_second": steps / elapsed,
        }
