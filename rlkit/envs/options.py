"""The settings that say how to make an env, and what to read from it."""

import dataclasses
from typing import Any, Self

from rlkit.core.errors import ConfigError, EnvError
from rlkit.settings.common import group_in
from rlkit.settings.envs import MASK_PLACES as MASK_PLACES, SteppingSettings
from rlkit.settings.limits import signals_of
from rlkit.settings.networks import encoder_of, policy_role, users_models
from rlkit.spaces import EnvSpec
from rlkit.spaces.entities import UNTRAINED, EntityOptions
from rlkit.spaces.images import images_for

_USUAL_KEYS = {"info": "action_mask", "method": "action_masks"}


@dataclasses.dataclass(frozen=True)
class EnvOptions:
    """Each field but the last three is the setting of that name. A config may have any of them."""

    action_mask_key: str | None = None
    action_mask_from: str = "observation"
    images: str = "auto"
    binary_masks: str = "auto"
    info_keys: tuple[str, ...] = ()
    preprocessing: str | None = None
    seed_episodes: bool = True
    paired_envs: bool = False
    agent_groups: dict[str, Any] | None = None
    agent_identity: bool = False
    central_critic: bool = False
    tables: EntityOptions = dataclasses.field(default_factory=lambda: UNTRAINED)
    policy_spec: Any = None  # Of the policy to evaluate, which is read in its way.
    fixed_sample: bool = True  # Whether fixed policies sample their actions, as a learner does.

    @classmethod
    def of(cls, config: object) -> Self:
        given = {n: value for n, value in vars(config).items() if n in cls.__annotations__}
        encoder = users_models(config).get(policy_role(config), encoder_of(config))
        given["images"] = images_for(given.get("images", "auto"), encoder)
        stepping = group_in(config, SteppingSettings)
        given["info_keys"] = tuple(dict.fromkeys((*signals_of(config), *stepping.info_keys)))
        tables = {name: vars(config).get(name, x) for name, x in vars(EntityOptions()).items()}
        return cls(**given, tables=EntityOptions(**tables))

    @classmethod
    def to_evaluate(cls, spec: Any, samples: bool, info_keys: tuple[str, ...]) -> Self:
        options = cls(info_keys=info_keys, policy_spec=spec, fixed_sample=samples)
        if spec is None:
            return options
        return dataclasses.replace(
            options, preprocessing=spec.preprocessing, binary_masks=spec.binary_masks
        )

    def spec_for(self, env: Any, name: str) -> EnvSpec:
        """`env` is anything that has the spaces of one env."""
        for attribute in ("observation_space", "action_space"):
            if getattr(env, attribute, None) is None:
                raise EnvError(f"{name} has no {attribute}. Set it in __init__.")
        for setting in ("agent_groups", "agent_identity", "central_critic"):
            if getattr(self, setting):
                raise ConfigError(f"{setting} is for PettingZoo envs, and {name} has one agent.")
        if self.policy_spec is not None:
            return self.policy_spec.acting_in(env)
        key, place = self.action_mask_key, self.action_mask_from
        source = None if place == "observation" else (place, key or _USUAL_KEYS[place])
        others = source, self.preprocessing, self.binary_masks
        return EnvSpec.of(env, None if source else key, self.images, *others, options=self.tables)
