"""`rlkit resume`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rlkit.cli import evaluate, options
from rlkit.cli.runs import RunFlags, stored_task, task_of
from rlkit.cli.terminal import say
from rlkit.cli.train import TrainingFlags
from rlkit.config import setting
from rlkit.errors import ConfigError, StorageError
from rlkit.loading import load_agent
from rlkit.training.locks import require_unlocked

_USAGE = "rlkit resume RUN [--steps=N | --iterations=N]"


@dataclasses.dataclass(frozen=True)
class Flags(RunFlags, TrainingFlags):
    steps: int | None = setting(
        None, "The new total of env steps. none keeps the run's.", at_least=1
    )
    iterations: int | None = setting(None, "The same for Deep CFR's iterations.", at_least=1)
    worker_timeout: float | None = setting(None, "In place of the run's own.", above=0)


def main(arguments: Sequence[str]) -> int:
    given, folder = options.read_with_run(arguments, Flags, _USAGE)
    flags = Flags(**given)
    require_unlocked(Path(folder))
    stored = stored_task(folder)
    if "algo" not in stored:
        raise StorageError(f"{folder} holds no run. Give the folder that --out named.")
    unit, other = ("iterations", "steps") if "game" in stored else ("steps", "iterations")
    if getattr(flags, other) is not None:
        raise ConfigError(f"This run counts --{unit}, not --{other}.")
    total = getattr(flags, unit) or stored.get(unit)
    if total is None and flags.seconds is None:
        raise ConfigError(f"This run had a time budget. Give --seconds, or a total with --{unit}.")
    source = task_of(folder, flags, is_game="game" in stored)
    placement = {
        name: getattr(flags, name) for name in ("workers", "ray_address", "worker_timeout")
    }
    with load_agent(folder, source, flags.trust, **placement) as agent:
        if total is not None and agent._position >= total:
            say(f"{folder} is already at {agent._position:,} {unit}. To go on, raise --{unit}.")
            return 0
        agent.train(until=total, seconds=flags.seconds, out=folder, progress=flags.progress)
        say(evaluate.summary(agent.policy, source))
    return 0
