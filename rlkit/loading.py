"""Opens saved policies and agents. TensorFlow is imported only where one needs it."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlkit import references, storage
from rlkit.algorithms import agent_class
from rlkit.config_files import RUN_KEYS
from rlkit.errors import ConfigError, StorageError
from rlkit.experience.sources import EnvSource
from rlkit.games.loading import GameSource
from rlkit.policies.mixture import MixtureStrategy
from rlkit.policies.policy import Policy
from rlkit.policies.strategy import NetworkStrategy
from rlkit.spaces import Interface
from rlkit.storage import PathLike, State
from rlkit.training import run_folder
from rlkit.training.agent import Agent
from rlkit.training.checkpoints import Checkpoints


def load_policy(
    folder: PathLike, *, trust: bool = False, encoder: Callable[..., Any] | None = None
) -> Any:
    """Opens the policy in a policy, agent or run folder: a `Policy`, or a game's `Strategy`.

    An encoder that is not made of stock Keras layers needs its function again as `encoder`, or
    `trust=True`, which lets the file name code to import and run.
    """
    path = _find(Path(folder), "policy")
    content = storage.read_document(path, "policy")
    with storage.reading(path / "policy.json"):
        saved_encoder = content["network"]["encoder"] if content["plays"] == "env" else None
        if saved_encoder is None and encoder is not None:
            raise ConfigError(f"The policy in {folder} has no encoder. Leave encoder= out.")
        if content["plays"] == "game":
            kind = NetworkStrategy if "network" in content else MixtureStrategy
            return kind._from_description(content)
        if saved_encoder is None:
            return Policy._from_description(content, None)

        from rlkit.networks.saved_encoders import builder_for, load_encoder

        layout = Interface.from_description(content).observations
        builder = encoder or builder_for(saved_encoder, layout, trust=trust)
        return Policy._from_description(content, load_encoder(saved_encoder, layout, builder))


def load_agent(
    folder: PathLike,
    env: Any = None,
    trust: bool = False,
    *,
    encoder: Callable[..., Any] | None = None,
    workers: int = 0,
    ray_address: str | None = None,
    worker_timeout: float | None = None,
) -> Agent[Any, Any]:
    """Opens the agent in an agent or run folder, ready to train on.

    `env` is the env or game, as the constructor takes it. It may be left out if that was a
    registered name, or with `trust=True`, which lets the file name a module to import. `encoder` is
    as for `load_policy`. The last three arguments change no result, so they may differ from the run's.
    """
    origin, checkpoint = _read_checkpoint(Path(folder))
    path = origin.path / "checkpoint.json"
    with storage.reading(path):
        algorithm: Any = agent_class(checkpoint["algo"])
        task, config, seed = checkpoint["task"], dict(checkpoint["config"]), checkpoint["seed"]
        if origin.iteration is not None:
            _check_sizes(config, checkpoint["parts"])
        if env is None:
            source = GameSource if "game" in task else EnvSource
            env = source.from_description(task, trust=trust)
        is_users_encoder = config.get("encoder", "auto") not in ("auto", "flat")
        if is_users_encoder and encoder is None:
            encoder = _saved_builder(origin.path.parent, config["encoder"], trust)
    if encoder is not None and not is_users_encoder:
        raise ConfigError(f"The agent in {folder} has no encoder of yours. Leave encoder= out.")
    given = {"encoder": encoder, "ray_address": ray_address, "worker_timeout": worker_timeout}
    agent = algorithm(
        env, config, seed, workers, **{k: v for k, v in given.items() if v is not None}
    )
    try:
        with storage.reading(path):
            agent._restore(checkpoint, origin)
    except BaseException:
        agent.close()
        raise
    return agent


def _read_checkpoint(folder: Path) -> tuple[Checkpoints, State]:
    origin = Checkpoints(folder.resolve() / run_folder.CHECKPOINT)
    if origin.exist() or not run_folder.is_unstarted(folder):
        origin = Checkpoints(_find(folder, "checkpoint").resolve())
        return origin, origin.read()
    # The run was stopped before its first checkpoint, which its settings alone determine.
    settings = run_folder.read_settings(folder)
    if not settings:
        raise StorageError(f"The run in {folder} was stopped as it began. Start it again.")
    config = {name: value for name, value in settings.items() if name not in RUN_KEYS}
    return origin, settings | {"task": settings, "config": config}


def _check_sizes(config: State, parts: State) -> None:
    """Holds the config to the stored arrays, before anything is built from it."""
    stored = sum(values.size for values in parts["variables"]["values"])
    for role in ("actor", "critic"):
        own = config.get(f"{role}_hidden_sizes")
        sizes = [1, *(config["hidden_sizes"] if own is None else own), 1]
        memory = config["recurrent_size"] ** 2 if config.get("recurrent") else 0
        if memory + sum(a * b for a, b in itertools.pairwise(sizes)) > stored:
            raise ValueError("its config describes larger networks than it holds")
    if "collector" in parts and config["num_envs"] != len(parts["collector"]["lengths"]):
        raise ValueError("its config has another number of envs than it holds")


def _saved_builder(agent_folder: Path, name: str, trust: bool) -> Callable[..., Any]:
    from rlkit.networks.saved_encoders import builder_for

    if trust and ":" in name and not storage.holds(agent_folder / run_folder.POLICY, "policy"):
        return references.resolve(name)
    content: State = storage.read_document(_find(agent_folder, "policy"), "policy")
    layout = Interface.from_description(content).observations
    return builder_for(content["network"]["encoder"], layout, trust=trust)


def _find(folder: Path, kind: str) -> Path:
    for path in (folder, folder / kind):
        if storage.holds(path, kind):
            return path
    if not folder.is_dir():
        raise StorageError(
            f"There is no folder {folder}. Give the folder of a run or a saved {kind}."
        )
    if run_folder.holds_run(folder):
        raise StorageError(f"The run in {folder} has no {kind}.")
    raise StorageError(
        f"{folder} holds no {kind}.json. Give the folder of a run or a saved {kind}."
    )
