"""Plays one episode with each of many policies that differ only in their weights."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rlkit.core import seeding
from rlkit.core.aliases import Array, Batch, Metrics
from rlkit.core.machine import Widths
from rlkit.envs.env_batch import EnvBatch
from rlkit.envs.recorder import Recorder
from rlkit.experience.collecting.action_log import box_metrics, box_sums
from rlkit.experience.experience import Acting
from rlkit.experience.on_envs import ENV_BYTES, OnEnvs
from rlkit.policies.network_actor import NetworkActor, network_actor
from rlkit.policies.normalizer import Normalizer
from rlkit.settings.common import group_in
from rlkit.settings.envs import SteppingSettings
from rlkit.settings.networks import NetworkSettings
from rlkit.settings.population import PopulationSettings


@dataclasses.dataclass
class Episode:
    observations: Normalizer  # Of those that were acted on.
    actions: Array  # Their sums, for the log.
    numbers: dict[str, float] = dataclasses.field(default_factory=dict)
    is_cut: bool = False


class Population(OnEnvs):
    """Tries random changes to the weights, with the settings of `ARSConfig`.

    An iteration gives one batch: `directions` [directions, weights], and the `returns` and
    `lengths` [directions, 2] of an episode along each direction and an episode against it.
    """

    config: PopulationSettings

    @property
    def normalizes(self) -> bool:
        return self.config.variant.startswith("V2")

    def build(self) -> None:
        self._steps = self._cut = 0
        self._actions = np.zeros((3, self.spec.actions.box_width))

    def batches(self, learner: Acting, iteration: int) -> Iterator[Batch]:
        config = self.config
        actor = network_actor(learner.actor_snapshot(self.normalizer.scaling()), "Population")
        weights = actor.network.weight_count(config.bias)
        rng = seeding.stream(self.seed, "directions", iteration)
        directions = rng.standard_normal((config.num_directions, weights), np.float32)
        # Members 2i and 2i + 1 go along and against direction i, from the same env seed.
        both_ways = np.stack([directions, -directions], axis=1).reshape(-1, weights)
        pairs = [0] * len(directions) if config.shared_seed else range(len(directions))
        seeds = [seeding.derived_seed(self.seed, "episode", iteration, pair) for pair in pairs]
        max_steps = max(round(learner.value_of("episode_fraction") * config.max_episode_steps), 1)
        player = _Player(actor, config.bias, self.normalizer.blank(), max_steps)
        episodes = self._play(
            player, learner.value_of("noise_std") * both_ways, np.repeat(seeds, 2)
        )
        totals = [(x.numbers["return_mean"], x.numbers["length_mean"]) for x in episodes]
        returns, lengths = np.array(totals).T
        self._steps, self._cut = int(lengths.sum()), sum(episode.is_cut for episode in episodes)
        self._actions = np.sum([episode.actions for episode in episodes], axis=0)
        yield {
            "directions": directions,
            "returns": returns.reshape(-1, 2),
            "lengths": lengths.reshape(-1, 2),
        }

    def report(self) -> tuple[int, Metrics]:
        metrics = self.collector.log.metrics() | box_metrics(self.spec.actions, self._actions)
        return self._steps, metrics | {"episodes_cut": self._cut}

    @classmethod
    def memory_needed(cls, config: PopulationSettings, widths: Widths) -> tuple[float, int]:
        hidden = group_in(config, NetworkSettings).hidden_sizes
        sizes = widths.vector + widths.pixels, *hidden, widths.outputs
        weights = sum(a * b for a, b in itertools.pairwise(sizes))
        envs = group_in(config, SteppingSettings).envs_to_open
        # A direction has two episodes, and five copies of the weights while it is played.
        directions = config.num_directions * (20 * weights + 1000)
        return envs * (ENV_BYTES + 4 * weights) + directions, envs

    def _play(self, player: "_Player", offsets: Array, seeds: Array) -> list[Episode]:
        """Member i adds `offsets[i]` to the weights, and plays from `seeds[i]` in env i % envs."""
        pool, slots = self.collector.pool, np.arange(len(seeds)) % self.collector.count
        groups = [np.flatnonzero((s.start <= slots) & (slots < s.stop)) for s in pool.shares]
        results = pool.run(
            lambda i: functools.partial(player.play, offsets[groups[i]], seeds[groups[i]].tolist())
        )
        played = [episode for result in results for episode in result]
        episodes = [played[index] for index in np.argsort(np.concatenate(groups))]
        for episode in episodes:  # In this order, whichever workers played them.
            self.normalizer.merge(episode.observations)
            self.collector.log.add_with_steps(episode.numbers)
        return episodes


@dataclasses.dataclass
class _Player:
    """Plays members in one worker's envs."""

    actor: NetworkActor
    shifts_biases: bool
    statistics: Normalizer  # Each episode gets one like it.
    max_steps: int

    def play(self, offsets: Array, seeds: Sequence[int], recorder: Recorder) -> list[Episode]:
        """Plays as many members at once as there are envs."""
        size = len(recorder.envs.observations)
        waves = (slice(first, first + size) for first in range(0, len(seeds), size))
        return [x for wave in waves for x in self._wave(recorder.envs, offsets[wave], seeds[wave])]

    def _wave(self, envs: EnvBatch, offsets: Array, seeds: Sequence[int]) -> list[Episode]:
        network, layout = self.actor.network.shifted(offsets, self.shifts_biases), envs.spec.actions
        episodes = [
            Episode(self.statistics.blank(), np.zeros((3, layout.box_width))) for _ in seeds
        ]

        def note(slot: int, vectors: Array, actions: Array) -> None:
            episodes[slot].actions += box_sums(layout, actions)
            if self.statistics.is_on:
                episodes[slot].observations.add(vectors)

        members = dataclasses.replace(self.actor, network=network)
        results = envs.play_out(members, seeds, self.max_steps, note)
        for episode, result in zip(episodes, results, strict=True):
            episode.numbers, episode.is_cut = result
        return episodes
