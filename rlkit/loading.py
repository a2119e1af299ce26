"""Opens saved policies and agents. TensorFlow is imported only where one needs it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlkit import storage
from rlkit.algorithms import agent_class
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
) -> Agent[Any, Any]:
    """Opens the agent in an agent or run folder, ready to train on.

    `env` is the env or game, as the constructor takes it. It may be left out if that was a
    registered name, or with `trust=True`, which lets the file name a module to import. `encoder` is
    as for `load_policy`.
    """
    path = _find(Path(folder), "checkpoint")
    checkpoint = storage.read_document(path, "checkpoint")
    with storage.reading(path / "checkpoint.json"):
        algorithm: Any = agent_class(checkpoint["algo"])
        task, config, seed = checkpoint["task"], checkpoint["config"], checkpoint["seed"]
        if env is None:
            source = GameSource if "game" in task else EnvSource
            env = source.from_description(task, trust=trust)
        is_users_encoder = config.get("encoder", "auto") not in ("auto", "flat")
        if is_users_encoder and encoder is None:
            encoder = _saved_builder(path.parent, trust)
    if encoder is not None and not is_users_encoder:
        raise ConfigError(f"The agent in {folder} has no encoder of yours. Leave encoder= out.")
    agent = algorithm(env, config, seed, **({"encoder": encoder} if encoder else {}))
    try:
        with storage.reading(path / "checkpoint.json"):
            agent._restore(checkpoint, path.parent)
    except BaseException:
        agent.close()
        raise
    return agent


def _saved_builder(agent_folder: Path, trust: bool) -> Callable[..., Any]:
    from rlkit.networks.saved_encoders import builder_for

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
        raise StorageError(f"The run in {folder} has no {kind}: it has not reached a checkpoint.")
    raise StorageError(
        f"{folder} holds no {kind}.json. Give the folder of a run or a saved {kind}."
    )
