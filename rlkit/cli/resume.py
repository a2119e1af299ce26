"""`rlkit resume`."""

import dataclasses
from collections.abc import Sequence

from rlkit.cli import evaluate, options
from rlkit.cli.runs import RunFlags, stored_task, task_of
from rlkit.cli.terminal import say
from rlkit.cli.train import train_and_report
from rlkit.config import setting
from rlkit.errors import ConfigError, StorageError
from rlkit.loading import load_agent

_USAGE = "rlkit resume RUN [--steps=N | --iterations=N]"


@dataclasses.dataclass(frozen=True)
class Flags(RunFlags):
    steps: int | None = setting(
        None, "The new total of env steps. none keeps the run's.", at_least=1
    )
    iterations: int | None = setting(None, "The same for Deep CFR's iterations.", at_least=1)
    progress: bool = setting(True, "Shows the progress.")


def main(arguments: Sequence[str]) -> int:
    given, folder = options.read_with_run(arguments, Flags, _USAGE)
    flags = Flags(**given)
    stored = stored_task(folder)
    if "algo" not in stored:
        raise StorageError(f"{folder} holds no run. Give the folder that --out named.")
    unit, other = ("iterations", "steps") if "game" in stored else ("steps", "iterations")
    if getattr(flags, other) is not None:
        raise ConfigError(f"This run counts --{unit}, not --{other}.")
    total = getattr(flags, unit) or stored.get(unit)
    if total is None:
        raise ConfigError(f"This run had a time budget. Give its new total with --{unit}.")
    source = task_of(folder, flags, is_game="game" in stored)
    with load_agent(folder, source, flags.trust) as agent:
        if agent._position >= total:
            say(f"{folder} is already at {agent._position:,} {unit}. To go on, raise --{unit}.")
            return 0
        train_and_report(agent, total, None, folder, flags.progress)
        say(evaluate.summary(agent.policy, source))
    return 0
