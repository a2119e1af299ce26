"""An agent's learners: one for each group of agents that share a policy. One agent is one group."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from rlkit.config.fields import reject_unknown
from rlkit.core import seeding
from rlkit.core.aliases import Batch, Metrics, State
from rlkit.core.numerics import finite_floats
from rlkit.experience.on_policy.group_batches import named_for
from rlkit.learners.learner import Learner
from rlkit.policies.actor import Actor
from rlkit.policies.groups import GroupPolicies, actor_for
from rlkit.policies.network_actor import network_actor
from rlkit.spaces.groups import Group, JointSpec


class GroupLearners:
    """In a PettingZoo env this is `agent.learner`, and `[name]` gives the learner of a group."""

    def __init__(self, spec: object, seed: int, make: Callable[[Any, int], Learner]) -> None:
        """`make` takes a spec and a seed."""
        self._groups: Sequence[Group] = ()
        self.by_group: list[Learner] = []
        if isinstance(spec, JointSpec):
            self._groups = spec.groups
            for index, group in enumerate(spec.groups):
                own = copy.copy(group.spec)
                own.critic_width = spec.state_width
                self.by_group.append(make(own, seeding.derived_seed(seed, "group", index)))
        else:
            self.by_group.append(make(spec, seed))

    @property
    def as_one(self) -> "Learner | GroupLearners":
        """What the user and the experience see."""
        return self if self._groups else self.by_group[0]

    def __getitem__(self, name: str) -> Learner:
        names = [group.name for group in self._groups]
        reject_unknown([name], names, "group")
        return self.by_group[names.index(name)]

    def update(self, batch: Batch) -> Metrics:
        index = batch.pop("group", 0)
        return finite_floats(named_for(self._groups, index, self.by_group[index].update(batch)))

    def make_policy(self, statistics: Sequence[object]) -> Any:
        """One group that has no identities gives an ordinary policy."""
        policies = [
            x.averaged_policy(own) for x, own in zip(self.by_group, statistics, strict=True)
        ]
        is_plain = len(policies) == 1 and not any(group.identities for group in self._groups)
        return policies[0] if is_plain else GroupPolicies(self._groups, policies)

    def start_from(self, actor: Actor) -> None:
        actors = [actor_for(group, actor) for group in self._groups]
        actors = actors or [actor.fitted_to(self.by_group[0].spec)]
        for learner, own in zip(self.by_group, actors, strict=True):
            learner.start_from(network_actor(own, "initial_policy"))

    def get_state(self) -> State:
        states = [learner.named_state().get_state() for learner in self.by_group]
        return {"groups": states} if self._groups else states[0]

    def set_state(self, state: State) -> None:
        for learner, saved in zip(self.by_group, state.get("groups", [state]), strict=True):
            learner.named_state().set_state(saved)
