"""The setting that bounds costs, and the keys of `info` that get a critic."""

from typing import Any

from rlkit.config.fields import Rule, Settings, checked, setting
from rlkit.settings.common import group_in
from rlkit.settings.envs import SteppingSettings


def _check_limits(limits: dict[Any, Any]) -> None:
    for key, limit in limits.items():
        checked("Each key of cost_limits", key, str, Rule())
        checked(f"In cost_limits, {key}", limit, float, Rule())


class LimitSettings(metaclass=Settings):
    cost_limits: dict[str, float] | None = setting(
        None,
        'For keys of info, the most that each may sum to in an episode, on average, as in {"cost": 2}.',
        parse=_check_limits,
    )


def limits_of(config: object) -> dict[str, float]:
    """By sorted keys, so that their order in a file changes nothing."""
    return dict(sorted((group_in(config, LimitSettings).cost_limits or {}).items()))


def signals_of(config: object) -> tuple[str, ...]:
    """The costs, and then any signals of the config's own."""
    return tuple(dict.fromkeys((*limits_of(config), *group_in(config, SteppingSettings).signals)))
