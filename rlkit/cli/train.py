"""`rlkit train`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlkit.algorithms import CLASS_NAMES, agent_class
from rlkit.cli import evaluate, options
from rlkit.cli.terminal import say
from rlkit.config import checked, reject_unknown, rule_of, setting
from rlkit.config_files import RUN_KEYS, read_config_file
from rlkit.errors import ConfigError
from rlkit.experience.sources import EnvSource
from rlkit.games.loading import GameSource
from rlkit.training import run_folder
from rlkit.training.agent import Agent

_DEFAULT_BUDGETS = {"steps": 100_000, "iterations": 100}


@dataclasses.dataclass(frozen=True)
class TrainingFlags:
    """Those that `rlkit resume` takes too."""

    seconds: float | None = setting(None, "A limit on the training time.", above=0)
    workers: int = setting(
        0, "Processes that step envs or traverse the game. They change no result.", at_least=0
    )
    ray_address: str | None = setting(None, "A running Ray cluster, to put the workers on.")
    progress: bool = setting(True, "Shows the progress.")


@dataclasses.dataclass(frozen=True)
class Flags(TrainingFlags):
    algo: str | None = setting(None, f"The algorithm: {', '.join(CLASS_NAMES)}.")
    env: str | None = setting(None, "A Gymnasium id, or package.module:factory.")
    game: str | None = setting(
        None, "kuhn_poker, leduc_poker, openspiel:<game string>, or package.module:factory."
    )
    env_kwargs: dict[str, Any] | None = setting(None, "Arguments of the env or game, as JSON.")
    config: str | None = setting(
        None, "A TOML file, a run's config.json, or a preset. Flags beat it."
    )
    steps: int | None = setting(None, "Env steps to train for. none is 100,000.", at_least=1)
    iterations: int | None = setting(None, "Iterations of Deep CFR. none is 100.", at_least=1)
    seed: int = setting(0, "The same seed gives the same run.", at_least=0)
    out: str | None = setting(None, "A new folder for the run. Without it, nothing is saved.")


_FIELDS = dataclasses.fields(Flags)


def main(arguments: Sequence[str]) -> int:
    given, _ = options.parse(arguments, _FIELDS, known_only=True)
    flags = _with_config_file(given)
    if options.wants_help(arguments):
        return _say_help(flags.algo)
    if flags.algo is None:
        raise ConfigError(f"Choose an algorithm with --algo: {', '.join(CLASS_NAMES)}.")
    if flags.out is not None:
        run_folder.refuse_to_overwrite(Path(flags.out))
    algorithm: Any = agent_class(flags.algo)
    settings = dataclasses.fields(algorithm._config_class)
    given, rest = options.parse(arguments, (*_FIELDS, *settings))
    options.no_positionals(rest)
    overrides = {field.name: given[field.name] for field in settings if field.name in given}

    source, budget = _task(flags, algorithm)
    overrides["ray_address"] = flags.ray_address
    with algorithm(source, flags.config, flags.seed, flags.workers, **overrides) as agent:
        agent.train(until=budget, seconds=flags.seconds, out=flags.out, progress=flags.progress)
        say(evaluate.summary(agent.policy, source))
    say(f"The run is in {flags.out}." if flags.out else "Nothing was saved: --out keeps a run.")
    return 0


def _with_config_file(given: dict[str, Any]) -> Flags:
    path = given.get("config")
    values = {} if path is None else read_config_file(path)
    from_file = {
        field.name: checked(
            f"In {path}: {field.name}", values[field.name], field.type, rule_of(field)
        )
        for field in _FIELDS
        if field.name in RUN_KEYS and field.name in values
    }
    if "algo" not in given | from_file:
        # A misspelt "algo" would otherwise be reported as a missing flag.
        reject_unknown(
            (key for key in values if key.lower().startswith("alg")), ["algo"], f"key of {path}"
        )
    if any(given.get(name, values.get(name)) != values.get(name) for name in ("env", "game")):
        from_file.pop("env_kwargs", None)  # They were meant for another env.
    return Flags(**(from_file | given))


def _task(
    flags: Flags, algorithm: type[Agent[Any, Any]]
) -> tuple[EnvSource | GameSource, int | None]:
    """Returns the env or game, and the budget."""
    unit, name = algorithm._budget_unit, algorithm.__name__
    wanted, refused = ("env", "game") if unit == "steps" else ("game", "env")
    other_unit = "iterations" if unit == "steps" else "steps"
    if getattr(flags, refused) is not None:
        raise ConfigError(f"{name} takes --{wanted}, not --{refused}.")
    if getattr(flags, other_unit) is not None:
        raise ConfigError(f"{name} counts --{unit}, not --{other_unit}.")
    if getattr(flags, wanted) is None:
        example = "CartPole-v1" if wanted == "env" else "kuhn_poker"
        raise ConfigError(f"{name} needs --{wanted}, such as --{wanted}={example}.")
    source = (EnvSource if wanted == "env" else GameSource)(
        getattr(flags, wanted), flags.env_kwargs
    )
    return source, getattr(flags, unit) or (None if flags.seconds else _DEFAULT_BUDGETS[unit])


def _say_help(algo: str | None) -> int:
    options.say_flags("Usage: rlkit train --algo=ALGO --env=ENV [flags] [--flagfile=FILE]", _FIELDS)
    if algo is None:
        say("`rlkit train --algo=ALGO --help` lists that algorithm's flags too.")
        return 0
    algorithm = agent_class(algo)
    settings = sorted(dataclasses.fields(algorithm._config_class), key=lambda field: field.name)
    options.say_flags(f"Flags of {algorithm.__name__}, with their defaults:", settings)
    return 0
