"""The store of off-policy experience: a replay buffer, demonstrations, and how to draw from both."""

import math
from typing import Any

import numpy as np

from rlkit.config.schedules import value_at
from rlkit.core.aliases import Array, Batch, State
from rlkit.core.errors import ConfigError
from rlkit.envs.goals import require_rewards
from rlkit.envs.rollout import Rollout
from rlkit.experience.collecting.collector import Collector
from rlkit.experience.off_policy.costs import Costs
from rlkit.experience.off_policy.hindsight import Hindsight
from rlkit.experience.off_policy.priorities import Priorities
from rlkit.experience.off_policy.replay_buffer import ReplayBuffer
from rlkit.experience.off_policy.value_units import ValueUnits
from rlkit.experience.recorded.demonstrations import Demonstrations
from rlkit.policies.normalizer import Normalizer
from rlkit.settings.limits import limits_of
from rlkit.settings.off_policy import ReplaySettings

_MOST_STARTS = 1024


def n_step_returns(
    rewards: Array, terminated: Array, held: Array, discount: float
) -> tuple[Array, Array, Array]:
    """Takes steps [..., n], of which the first and `held` more are of one episode.

    Returns the discounted sum up to the first termination, the discount of the value that follows
    it, and the index of its last step.
    """
    steps = np.arange(rewards.shape[-1])
    last = np.minimum(np.where(terminated, steps, steps[-1]).min(axis=-1), held)
    returns = (rewards * (steps <= last[..., None])) @ discount**steps
    has_ended = np.take_along_axis(terminated, last[..., None], -1)[..., 0]
    return returns, (discount ** (steps + 1)).astype(np.float32)[last] * ~has_ended, last


def _side_by_side(parts: Any) -> Any:
    """Joins arrays of shape [gradient steps, rows, ...], or dicts of them."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], dict):
        return {name: _side_by_side([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts, axis=1)


class Transitions:
    """Demonstrations are kept beside the buffer, where no later step overwrites them."""

    def __init__(
        self,
        collector: Collector,
        config: ReplaySettings,
        normalizer: Normalizer,
        data: Demonstrations | None,
    ) -> None:
        self._collector, self._config, self._normalizer = collector, config, normalizer
        spec, envs = collector.spec, collector.count
        # A small spread around a large offset needs the wider type.
        reward_type = np.float64 if config.normalize_rewards else np.float32
        if (limits := limits_of(config)) and (data is not None or config.hindsight_goals):
            raise ConfigError(
                "cost_limits cannot go with demonstrations or hindsight_goals, which hold no costs."
            )
        self.buffer = ReplayBuffer(spec, config.replay_capacity, envs, reward_type, len(limits))
        self.costs = Costs(limits, envs, config.discount) if limits else None
        self.priorities = self._hindsight = None
        if config.prioritized_replay:
            self.priorities = Priorities(config.replay_capacity, config.priority_exponent)
        if config.hindsight_goals:
            self._hindsight = Hindsight(spec.observations, config.hindsight_goals, collector.ask)
            collector.pool.run(lambda _: require_rewards)
        self._data = data and _usable(data, needs_every_next=self._hindsight is not None)
        self.units = ValueUnits(self.buffer, self._data, envs, config)
        self._shown = self._held_out = np.zeros(0, int)  # Rows of the demonstrations.
        if self._data is not None:
            self._shown = self._data.steps
            self._data.show_to(normalizer, self._shown)

    def add(self, rollout: Rollout) -> None:
        self._normalizer.observe(records := rollout.transitions(rollout.observations[:-1]))
        rows = self.buffer.add(rollout)
        self.units.observe(rollout)
        if self.costs is not None:
            self.costs.observe(rollout, is_policy=self._collector.steps > self._config.warmup_steps)
        if self.priorities is not None:
            self.priorities.add(rows)
        if self._hindsight is not None:
            self._hindsight.observe(rollout)
            self._normalizer.add(self._hindsight.as_if_achieved(records["vector"]))

    def sample(
        self, rng: np.random.Generator, *, only_demonstrations: bool = False
    ) -> tuple[Array, Batch]:
        """Returns the rows that were drawn from the buffer, and a batch that begins with them."""
        config, batch, size = self._config, {}, self._config.batch_size
        # Neither kind is rounded away.
        shown = min(math.ceil(config.demonstration_fraction * size), size - 1) if self._data else 0
        shown = size if only_demonstrations else shown
        shape = config.gradient_steps, size - shown
        self.units.find_level()
        if self.priorities is None:
            rows = self.buffer.draw(rng, shape, config.recency_exponent)
        else:
            rows = self.priorities.draw(rng, shape)
            exponent = value_at(config.importance_exponent, self._collector.steps)
            weights = self.priorities.weights(rows, exponent)
            # Demonstrations are drawn evenly, and keep their fraction of the loss.
            batch["weights"] = np.pad(weights, ((0, 0), (0, shown)), "mean") if shown else weights
        n_step = config.n_step
        if config.n_step_needs_termination and not self.units.has_terminated:
            n_step = 1
        parts = [self._transitions(self.buffer, rows, n_step, rng)] if rows.size else []
        if self._data is not None and shown:
            drawn = rng.choice(self._shown, (config.gradient_steps, shown)).astype(np.int64)
            parts.append(self._transitions(self._data, drawn, n_step, rng))
        batch |= self._batch(parts, rng)
        if self.costs is not None:
            batch |= self.costs.batch(self._cost_sums(rows, n_step), self.units.unit)
        if self._data is not None and len(self._held_out):
            drawn = rng.choice(self._held_out, (config.gradient_steps, size)).astype(np.int64)
            held_out = self._batch([self._transitions(self._data, drawn, 1, rng)], rng)
            batch |= {f"held_out_{name}": values for name, values in held_out.items()}
        return rows, batch

    def hold_out(self, fraction: float, rng: np.random.Generator) -> None:
        """From now on, these episodes of the demonstrations have a part of each batch to themselves."""
        if (data := self._data) is not None:
            lengths = data.lengths()
            is_held = np.repeat(data.held_out(fraction, rng), lengths)
            self._shown, self._held_out = data.steps[~is_held], data.steps[is_held]

    def held_out_starts(self) -> Batch:
        """The networks' inputs at the start of the held-out episodes, if there are any."""
        if self._data is None or not len(rows := self._held_out):
            return {}
        firsts = rows[self._data.remaining[rows - 1] < 0]  # Before row 0 comes the very last.
        return self._inputs(self._data.observed("observations", firsts[:_MOST_STARTS]))

    def _batch(self, parts: list[tuple[Any, ...]], rng: np.random.Generator) -> Batch:
        before, actions, rewards, discounts, after = map(_side_by_side, zip(*parts, strict=True))
        rewards = self.units.scaled(rewards, discounts, rng)
        batch = {"actions": actions, "rewards": rewards, "discounts": discounts}
        return (
            batch | self._inputs(before) | {f"next_{n}": x for n, x in self._inputs(after).items()}
        )

    def _cost_sums(self, rows: Array, n_step: int) -> Array:
        """Over the same steps as the rewards."""
        buffer, held = self.buffer, self.buffer.steps_after(rows)
        steps = buffer.later(rows[..., None], np.minimum(np.arange(n_step), held[..., None]))
        costs, terminated = (
            np.moveaxis(buffer.take("costs", steps), -1, 0),
            buffer.take("terminated", steps),
        )
        return np.moveaxis(n_step_returns(costs, terminated, held, self._config.discount)[0], 0, -1)

    def _inputs(self, fields: dict[str, Array]) -> Batch:
        if (legal := self._collector.spec.legal(fields)) is not None:
            fields["legal"] = legal
        return fields | {"vector": self._normalizer.scaling()(fields["vector"])}

    def _transitions(
        self,
        buffer: ReplayBuffer | Demonstrations,
        rows: Array,
        n_step: int,
        rng: np.random.Generator,
    ) -> tuple[Any, ...]:
        """Returns observations, actions, returns over `n_step`, discounts, and what followed."""
        config, hindsight, steps = self._config, self._hindsight, rows[..., None]
        if n_step > 1:
            held = buffer.steps_after(rows)
            steps = buffer.later(steps, np.minimum(np.arange(n_step), held[..., None]))
        rewards, terminated = buffer.take("rewards", steps), buffer.take("terminated", steps)
        if hindsight is not None:
            chosen, goals = hindsight.relabel(buffer, rows, rng)
            if len(goals):
                rewards[chosen], ends = hindsight.outcomes(
                    buffer, steps[chosen], goals, is_timed=self.units.length.steps > 0
                )
                if (ends != terminated[chosen]).any():
                    self.units.length.rule_out()
                terminated[chosen] = ends
        rewards -= self.units.level
        if n_step > 1:
            returns, discounts, last = n_step_returns(rewards, terminated, held, config.discount)
            lasts = np.take_along_axis(steps, last[..., None], -1)[..., 0]
        else:
            returns, lasts = rewards[..., 0], rows
            discounts = np.float32(config.discount) * ~terminated[..., 0]
        before = buffer.observed("observations", rows)
        after = buffer.observed("next_observations", lasts)
        if hindsight is not None:
            for fields in (before, after):
                hindsight.set_goals(fields["vector"], chosen, goals)
        return before, buffer.take("actions", rows), returns, discounts, after

    def get_state(self) -> State:
        return self.units.get_state() | {
            "replay": self.buffer.get_state(),
            "priorities": self.priorities and self.priorities.get_state(),
            "demonstrations": self._data and self._data.get_state(),
            "hindsight": self._hindsight and self._hindsight.get_state(),
            "costs": self.costs and self.costs.get_state(),
        }

    def set_state(self, state: State) -> None:
        if self.costs is not None:
            self.costs.set_state(state.get("costs") or {})
        moved = self.buffer.set_state(state["replay"])
        self.units.set_state(state)
        if self._hindsight is not None and (learned := state.get("hindsight")):
            self._hindsight.set_state(learned)
        if self.priorities is not None:
            self.priorities.set_state(state.get("priorities"), len(self.buffer), moved)


def _usable(data: Demonstrations, *, needs_every_next: bool) -> Demonstrations:
    if not len(data.rewards):
        raise ConfigError(
            "To learn values from demonstrations, each episode needs rewards and terminations. BC "
            "needs neither."
        )
    if not len((data := data.whole_transitions(needs_every_next=needs_every_next)).steps):
        raise ConfigError(
            "No step of the demonstrations has its next observation. Add the one that each "
            "episode's last step returned."
        )
    return data
