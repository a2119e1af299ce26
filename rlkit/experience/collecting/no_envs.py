"""Stands in for a collector, where an agent learns from recorded episodes and has no env."""

from rlkit.core.aliases import State
from rlkit.experience.collecting.joint_records import groups_of
from rlkit.spaces import EnvSpec


class NoEnvs:
    name, count, steps, has_several_agents = "The data set", 0, 0, False

    def __init__(self, spec: EnvSpec) -> None:
        self.spec, self.groups = spec, groups_of(spec)

    def get_state(self) -> State:
        return {"spaces": self.spec.describe()}

    def set_state(self, state: State) -> None:
        EnvSpec.from_description(state["spaces"]).check_same(self.spec, "The checkpoint")
