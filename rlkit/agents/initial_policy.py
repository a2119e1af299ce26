"""Opens an `initial_policy`, and finds the settings under which a new agent acts as it does."""

import os
from collections.abc import Mapping
from typing import Any

from rlkit.config.fields import Config, sources_of
from rlkit.core import references
from rlkit.core.aliases import State
from rlkit.core.errors import ConfigError, TrustError, brief
from rlkit.policies.actor import Actor
from rlkit.policies.groups import GroupPolicies
from rlkit.policies.model_network import ModelNetwork
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.policy import Policy
from rlkit.runs.load_policy import load_policy
from rlkit.settings.networks import policy_role, users_models
from rlkit.spaces import EnvSpec
from rlkit.spaces.entities import settings_of


def actor_in(given: object, config: Config, models: Mapping[str, Any], trust: bool) -> Actor:
    if isinstance(folder := given, str | os.PathLike):
        try:
            given = load_policy(folder, trust=trust)
        except TrustError:  # Its model is code, which this agent may have been given too.
            names = users_models(config)
            if (role := policy_role(config)) not in names:
                raise
            builder = models[role] if callable(models[role]) else references.resolve(names[role])
            given = load_policy(folder, encoder=builder)
    if not isinstance(given, Policy | GroupPolicies):
        raise ConfigError(
            f"initial_policy must be a policy for an env, or its folder, not {brief(given)}."
        )
    return given.actor


def inherited_settings(actor: Actor | None, config: Config) -> State:
    """Those that decide what a network's outputs mean. A PettingZoo env's groups find their masks."""
    if not isinstance(actor, NetworkActor):
        return {}
    spec, squash = actor.spec, actor.network.squash
    if "squash_actions" in sources_of(config) and vars(config)["squash_actions"] != squash:
        raise ConfigError(f"initial_policy has squash_actions={squash}. Leave that setting out.")
    settings: State = {"squash_actions": squash, "preprocessing": spec.preprocessing}
    settings["binary_masks"] = spec.binary_masks
    settings |= settings_of(spec.observations.tree, spec.actions.tree)
    if (first := next(iter(actor.network.row_layers.values()), None)) is not None:
        settings["row_size"] = len(first.bias)
        if any(leaf.treatment.part == "edge_links" for leaf in spec.observations.tree.leaves):
            rounds = {name.partition("round_")[2] for name in actor.network.row_layers} - {""}
            settings["message_rounds"] = len(rounds)
    if "hidden_sizes" not in sources_of(config) and not isinstance(actor.network, ModelNetwork):
        name = "actor_hidden_sizes" if "actor_hidden_sizes" in vars(config) else "hidden_sizes"
        settings[name] = tuple(len(layer.bias) for layer in actor.network.hidden)
    if sources_of(config).keys().isdisjoint(("action_mask_from", "action_mask_key")):
        place, key = spec.mask_source or ("observation", spec.describe()["action_mask_key"])
        settings |= {"action_mask_from": place, "action_mask_key": key}
    return settings


def require_masks(actor: Actor, spec: object) -> None:
    """A masked network has never learned to avoid what its masks forbade."""
    has_lost_them = isinstance(spec, EnvSpec) and not spec.has_own_masks
    if isinstance(actor, NetworkActor) and actor.spec.has_own_masks and has_lost_them:
        raise ConfigError(
            "initial_policy was trained with action masks, and would take illegal actions "
            "without them. Leave action_mask_from and action_mask_key out."
        )
