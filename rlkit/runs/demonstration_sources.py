"""Opens what a user gives as `demonstrations`: episodes, a table, a Minari set, or a run's replay."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.core.aliases import State
from rlkit.core.errors import ConfigError, brief
from rlkit.experience.off_policy.replay_buffer import ReplayBuffer
from rlkit.experience.recorded import minari_sets, tables
from rlkit.experience.recorded.demonstrations import Demonstrations
from rlkit.experience.recorded.episode_reading import FORM, clip_actions, packed_episodes
from rlkit.runs import run_folder
from rlkit.runs.checkpoints import Checkpoints
from rlkit.runs.migrations import experience_in
from rlkit.spaces import EnvSpec
from rlkit.storage import documents


def opened(given: Any, spec: EnvSpec) -> Demonstrations:
    if isinstance(given, Demonstrations):
        given.require_fit(spec)
        return given
    if isinstance(given, str | os.PathLike):
        if (checkpoints := Checkpoints(Path(given, run_folder.CHECKPOINT))).exist():
            return _replay_of(checkpoints, spec)
        given = minari_sets.open_set(given, spec)
    if tables.is_table(given):
        trees = {"observations": spec.observations.tree, "actions": spec.actions.tree}
        given = tables.episodes_in(given, {x: isinstance(trees[x].nesting, dict) for x in trees})
    if not isinstance(given, Iterable):
        raise ConfigError(
            "demonstrations must be a list of episodes, a table of steps, a Minari data set, its id "
            f"or its folder, or an off-policy run's folder, not {brief(given)}. {FORM}"
        )
    if hasattr(given, "action_space"):
        EnvSpec.of(given).resized(spec.observations.tree.sizes).check_same(spec, "The data set")
    if hasattr(given, "iterate_episodes"):
        given = minari_sets.Episodes(given)
    data = packed_episodes(list(given) if isinstance(given, Iterator) else given, spec)
    clip_actions(spec.actions, data.actions, data.remaining)
    return data


def stored_in(checkpoint: State) -> Demonstrations | None:
    """A checkpoint has its own copy, so a run goes on even if the data set is gone."""
    if not (stored := (state := checkpoint.get("experience", {})).get("demonstrations")):
        return None
    return Demonstrations(**stored, spec=EnvSpec.from_description(state["spaces"]))


def spaces_of(given: Any) -> tuple[Any, Any] | None:
    """The observation space and the action space, if the demonstrations state them."""
    spec = given.spec if isinstance(given, Demonstrations) else None
    if isinstance(given, str | os.PathLike):
        if not (checkpoints := Checkpoints(Path(given, run_folder.CHECKPOINT))).exist():
            return minari_sets.stated_spaces(given)
        checkpoint = checkpoints.read()
        with documents.reading(checkpoints.path / "checkpoint.json"):
            spec = EnvSpec.from_description(experience_in(checkpoint)["spaces"])
    if spec is not None:
        return spec.observations.tree.to_space(), spec.actions.tree.to_space()
    spaces = getattr(given, "observation_space", None), getattr(given, "action_space", None)
    return None if any(space is None for space in spaces) else spaces


def _replay_of(checkpoints: Checkpoints, spec: EnvSpec) -> Demonstrations:
    checkpoint, home = checkpoints.read(), checkpoints.path.parent
    with documents.reading(checkpoints.path / "checkpoint.json"):
        config, state = checkpoint["config"], experience_in(checkpoint)
        steps = len(state["replay"]["rewards"]) if "replay" in state else 0
    if not steps:
        raise ConfigError(f"The run in {home} has no replay buffer, or an empty one.")
    theirs = EnvSpec.from_description(state["spaces"])
    theirs.check_same(spec, f"The run in {home}")
    rewards: Any = np.asarray(state["replay"]["rewards"]).dtype
    buffer = ReplayBuffer(theirs, config["replay_capacity"], config["num_envs"], rewards)
    buffer.set_state(state.pop("replay"))  # Frees it, before the next copy is made.
    (data := Demonstrations.of_replay(theirs, buffer)).require_fit(spec)
    return data
