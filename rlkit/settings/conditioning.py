"""The defaults that DDPG, TD3 and SAC share, which depend on their kind of critic."""

from typing import Any

from rlkit.config.fields import Settings, sources_of
from rlkit.core.aliases import State
from rlkit.core.machine import Widths
from rlkit.settings.common import like
from rlkit.settings.networks import NetworkSettings
from rlkit.settings.off_policy import ActorCriticSettings, OffPolicyConfig, ReplaySettings

_BURSTS = 0.12  # For an action of one component.
_WARMUP_EPISODES, _LONGEST_WARMUP = 5, 5000


class ConditionedDefaults(metaclass=Settings):
    """For a plain critic, `defaults_for` puts those of `OffPolicyConfig` in their place."""

    conditioned_critic: bool = like(ActorCriticSettings, "conditioned_critic", True)
    hidden_sizes: tuple[int, ...] = like(NetworkSettings, "hidden_sizes", (128, 128))
    batch_size: int = like(ReplaySettings, "batch_size", 128)
    target_rate: float = like(ReplaySettings, "target_rate", 0.01)
    recency_exponent: float = like(ReplaySettings, "recency_exponent", 1.0)


class NoisyDefaults(ConditionedDefaults):
    """Adds those of DDPG and TD3, whose actor changes much from one iteration to the next."""

    policy_averaging: float = like(ActorCriticSettings, "policy_averaging", 0.05)
    noise_std: float = like(OffPolicyConfig, "noise_std", 0.2)


def defaults_for(config: Any, widths: Widths, episode_limit: int, **if_plain: Any) -> State:
    """`if_plain` has an algorithm's own defaults for plain critics."""
    usual = OffPolicyConfig()
    defaults: State = {"burst_fraction": round(_BURSTS / widths.actions, 4)}
    if not _is_conditioned(config, widths):
        names = NoisyDefaults.__dataclass_fields__
        return defaults | {name: vars(usual)[name] for name in names} | if_plain
    is_usual = config.hidden_sizes == ConditionedDefaults.hidden_sizes
    if is_usual and "hidden_sizes" not in sources_of(config):
        defaults["critic_hidden_sizes"] = (128, 128, 128)
    # After a single episode, a policy may never leave the corner in which that one stuck.
    warmup = min(max(_WARMUP_EPISODES * episode_limit, usual.warmup_steps), _LONGEST_WARMUP)
    # Unless an entropy holds it back, this critic drives a tanh to where it has no gradient.
    return defaults | {"warmup_steps": warmup, "squash_actions": False}


def _is_conditioned(config: Any, widths: Widths) -> bool:
    """Each critic would encode twice as many images, which is most of an update's time. So with tables."""
    if "conditioned_critic" in sources_of(config) or not config.conditioned_critic:
        return bool(config.conditioned_critic)
    is_linear = not config.value_for("critic", "hidden_sizes")
    return not (widths.pixels or widths.tables or is_linear or config.against_conditioning())
