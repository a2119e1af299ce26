"""Explores into a store of transitions, and draws batches from it whenever an update is due."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from rlkit.config.fields import Source, sources_of
from rlkit.core import seeding
from rlkit.core.aliases import Array, Batch, Metrics, State
from rlkit.core.errors import ConfigError, SpaceError
from rlkit.core.machine import Widths
from rlkit.envs.rollout import Rollout
from rlkit.experience.collecting.action_log import box_metrics, box_sums
from rlkit.experience.collecting.bursts import Bursts, burst_width
from rlkit.experience.collecting.collector import Collector
from rlkit.experience.collecting.explorers import ActionNoise, Sampling
from rlkit.experience.collecting.silence import Silence
from rlkit.experience.experience import Acting, Estimate
from rlkit.experience.off_policy.transitions import Transitions
from rlkit.experience.on_envs import ENV_BYTES, OnEnvs
from rlkit.experience.recorded.demonstrations import Demonstrations
from rlkit.policies.actor import Actor, Explorer
from rlkit.settings.common import group_in
from rlkit.settings.envs import SteppingSettings
from rlkit.settings.off_policy import ActorCriticSettings, OffPolicyConfig, ReplaySettings
from rlkit.spaces import ActionLayout
from rlkit.spaces.actions import algorithms_for
from rlkit.storage.documents import copy_into

_WIDE_RANGE = 40  # Of a Box component. A wider one is seldom useful throughout.


class Replaying(Acting, Protocol):
    def latest_td_errors(self) -> Array: ...

    def held_out_value(self, starts: Batch) -> float:
        """Only with a `held_out_fraction`: the mean value that those episodes give the policy."""


class Replay(OnEnvs):
    """Off-policy experience in bounded Boxes, with the settings of `OffPolicyConfig`.

    Each `steps_per_update` env steps give a batch of shape [gradient steps, batch size, ...]:
    `actions` in units of -1 to 1, `rewards` summed over `n_step`, `discounts` (0 after a
    termination), and the networks' inputs `vector` and `pixels`, with `next_vector` and
    `next_pixels` for the step after. `prioritized_replay` adds importance `weights`.
    """

    takes_demonstrations = True
    config: ReplaySettings

    def __init__(
        self,
        collector: Collector,
        config: ReplaySettings,
        seed: int,
        demonstrations: Demonstrations | None = None,
        *,
        explorer: Sampling | None = None,
        offline: bool = False,
        held_out_fraction: float = 0.0,
    ) -> None:
        """By default it explores with the config's noise. `offline`, it counts gradient steps."""
        super().__init__(collector, config, seed, demonstrations)
        self._explorer, self._is_offline = explorer or _noise_of(config), offline
        self._held_out_fraction, self._estimates = held_out_fraction, dict[str, float]()

    @classmethod
    def memory_needed(cls, config: ReplaySettings, widths: Widths) -> tuple[float, int]:
        envs = group_in(config, SteppingSettings).num_envs
        row = 8 * widths.vector + 4 * widths.actions + 21 + 16 * config.prioritized_replay
        # A batch is kept as it is drawn, scaled, and as the train step's argument.
        drawn = 3 * config.steps_per_update * config.updates_per_step * config.batch_size
        held = config.replay_capacity * (row + widths.new_pixels)
        passing = (drawn + envs) * (row + 2 * widths.pixels + 8 * config.n_step)
        return envs * ENV_BYTES + held + passing, config.batch_size

    def build(self) -> None:
        layout = self.spec.actions
        if problem := self._explorer.misfit(layout):
            others = algorithms_for(layout)
            raise SpaceError(f"{self.algorithm} {problem}. {others} take this action space.")
        if self._is_offline and self.demonstrations is None:
            raise ConfigError(
                "With offline, it learns from recorded episodes. Give demonstrations."
            )
        if not self.collector.count and (self.config.hindsight_goals or not self._is_offline):
            raise ConfigError(
                "hindsight_goals needs an env, for its compute_reward."
                if self._is_offline
                else f"{self.algorithm} needs an env here. From demonstrations alone, BC learns, and "
                "so do TD3 and DQN with offline=True."
            )
        if isinstance(self.config, OffPolicyConfig) and not self._is_offline:
            _warn_of_wide_actions(layout, self.config)
        self._bursts = group_in(self.config, ActorCriticSettings).burst_fraction
        width = self._explorer.state_width(self.spec) + burst_width(self.spec) * (self._bursts > 0)
        self._noise, self._silence = np.zeros((self.collector.count, width)), Silence()
        if self.demonstrations is not None or self.config.hindsight_goals:
            self._silence.end()  # Those bring rewards of their own.
        self.store = Transitions(self.collector, self.config, self.normalizer, self.demonstrations)
        if self._held_out_fraction:
            self.store.hold_out(self._held_out_fraction, seeding.stream(self.seed, "held out"))
        # Blocks of gradient steps. With collect_ahead, they wait for the next env steps.
        self._owed = 0
        self._rollouts: list[Rollout] = []  # This iteration's, without their observations.

    def batches(self, learner: Replaying, iteration: int) -> Iterator[Batch]:
        config, collector, self._updates = self.config, self.collector, 0
        due = functools.partial(self._due, learner, seeding.stream(self.seed, "replay", iteration))
        if self._is_offline:
            self._owed = math.ceil(config.rollout_steps / config.gradient_steps)
            yield from due()
            if starts := self.store.held_out_starts():
                value = self.store.units.undone_at_start(learner.held_out_value(starts))
                self._estimates = {"held_out_value": value}
            return
        streams = [
            seeding.stream(self.seed, "actions", iteration, n) for n in range(collector.count)
        ]
        remaining = config.rollout_steps
        while remaining:
            due_before, is_warmup = self._updates_due(), collector.steps < config.warmup_steps
            blocks = 0 if is_warmup else due_before + 1
            goal = config.warmup_steps + blocks * config.steps_per_update
            steps = min(remaining, math.ceil((goal - collector.steps) / collector.count))
            actor = None if is_warmup else learner.actor_snapshot(self.normalizer.scaling())
            explore = functools.partial(self._explore, steps, actor, streams)
            self.store.add((yield from self.overlap.of(due(), explore)))
            remaining -= steps
            self._owed = self._updates_due() - due_before
            if not config.collect_ahead:
                yield from due()

    def report(self) -> tuple[int, Metrics]:
        if self._is_offline:
            metrics = {"updates": self._updates} | self._estimates
            return self._updates * self.config.gradient_steps, metrics
        steps, metrics = super().report()
        layout, rollouts, self._rollouts = self.spec.actions, self._rollouts, []
        taken = np.concatenate([rollout.transitions(rollout.actions) for rollout in rollouts])
        metrics |= box_metrics(layout, box_sums(layout, taken))
        if self.store.costs is not None:
            metrics |= self.store.costs.multipliers.metrics()
        if self._bursts:
            metrics["reward_search"] = self._search()
            self._silence.observe(*rollouts)
        return steps, metrics | {"updates": self._updates}

    def start_from(self, actor: Actor) -> None:
        super().start_from(actor)
        self._silence.end()  # A trained policy has no need to search.

    def value(self, observation: object, estimate: Estimate) -> float:
        vector = self.spec.observations.pack([observation])["vector"]
        return self.store.units.undone(super().value(observation, estimate), vector)

    def in_reward_units(self, value: float) -> float:
        return self.store.units.undone(value)

    def _due(self, learner: Replaying, rng: np.random.Generator) -> Iterator[Batch]:
        owed, self._owed = self._owed, 0
        for _ in range(owed):
            self._updates += 1
            rows, batch = self.store.sample(rng, only_demonstrations=self._is_offline)
            yield batch
            if self.store.priorities is not None:
                self.store.priorities.update(rows, learner.latest_td_errors()[:, : rows.shape[1]])

    def _updates_due(self) -> int:
        steps = max(self.collector.steps - self.config.warmup_steps, 0)
        return steps // self.config.steps_per_update

    def _explore(
        self, steps: int, actor: Actor | None, streams: list[np.random.Generator]
    ) -> Rollout:
        is_alone, position = self.collector.count == 1, self.collector.steps
        actor = actor if is_alone or actor is None else actor.row_by_row()
        explorer: Explorer = dataclasses.replace(
            self._explorer, actor=actor, position=position, is_alone=is_alone
        )
        if self._bursts:
            explorer = Bursts(explorer, self.spec, self._bursts, self._search(), actor=actor)
        draws = np.stack([explorer.draws(self.spec, rng, steps) for rng in streams], axis=1)
        rollout = self.collector.collect(explorer, draws, self._noise)
        self._noise = rollout.states[-1]
        unseen = dict.fromkeys(("observations", "final_observations", "states"), np.zeros(0))
        self._rollouts.append(dataclasses.replace(rollout, **unseen))
        return rollout

    def _search(self) -> float:
        return self._silence.was_silent * self._silence.fading

    def get_state(self) -> State:
        own = {"noise": {"value": self._noise}, "owed": self._owed}
        own |= {"silence": self._silence.get_state()}
        return super().get_state() | self.store.get_state() | own

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.store.set_state(state)
        self._owed = int(state.get("owed", 0))
        if "silence" in state:
            self._silence.set_state(state["silence"])
        # A resume may turn the bursts on or off, whose state comes last.
        saved, own = state["noise"]["value"], self._explorer.state_width(self.spec)
        kept = self._noise.shape[1] if saved.shape == self._noise.shape else own
        copy_into(self._noise[:, :kept], saved[:, :kept])


def _noise_of(config: ReplaySettings) -> ActionNoise:
    if not isinstance(config, OffPolicyConfig):
        raise ConfigError(f"Replay needs an OffPolicyConfig, and not a {type(config).__name__}.")
    return ActionNoise(config.noise_std, config.noise_reversion if config.noise == "ou" else 1.0)


def _warn_of_wide_actions(layout: ActionLayout, config: OffPolicyConfig) -> None:
    is_usual = config.noise_std in (OffPolicyConfig.noise_std, type(config).noise_std)
    is_chosen = sources_of(config).get("noise_std", Source.STORED) is not Source.STORED
    for leaf in layout.tree.leaves if is_usual and not is_chosen else ():
        if (width := np.max(leaf.high.astype(np.float64) - leaf.low, initial=0)) > _WIDE_RANGE:
            warnings.warn(
                f"{leaf.name} is {leaf}, so the default noise_std explores in steps of about "
                f"{config.noise_std * width / 2:g}, and the warm-up over the whole range. If only a "
                "small part of it is useful, narrow the Box. Set noise_std to silence this.",
                stacklevel=5,
            )
