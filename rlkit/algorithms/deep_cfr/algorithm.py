"""Deep Counterfactual Regret Minimization (Brown et al. 2019, https://arxiv.org/abs/1811.00164).

An iteration takes each player in turn. It traverses the game with external sampling, everyone
playing by regret matching on their advantage network; adds the sampled advantages and strategies
to reservoirs, weighted by the iteration; and fits that player's advantage network. The policy is
one more network, fitted to the strategies, or with `single_deep_cfr` the past advantage networks.

Departures: the samples of an information state are merged into their weighted mean, whose target is
rescaled; traversals are sampled systematically; networks start from their last weights; rare states
are fitted more often than their weight would say; the learning rate decays in each fit; negative
advantages decay; late strategies weigh more; the strategy is fitted by cross-entropy. The preset
`deep_cfr_paper` undoes them all. A large game changes some defaults: see `defaults.py`.
"""

import functools
from typing import Any

import numpy as np

from rlkit.agents.agent import Agent
from rlkit.algorithms.deep_cfr.config import DeepCFRConfig
from rlkit.algorithms.deep_cfr.defaults import defaults_for
from rlkit.algorithms.deep_cfr.reservoirs.reservoir import Reservoir
from rlkit.algorithms.deep_cfr.sampling.baseline import Baseline
from rlkit.algorithms.deep_cfr.sampling.experience import Traversals
from rlkit.algorithms.deep_cfr.sampling.traversal import Plan
from rlkit.config.given import ConfigLike
from rlkit.config.schedules import value_at
from rlkit.core import seeding
from rlkit.core.aliases import Array
from rlkit.core.arithmetic import own_arithmetic
from rlkit.games.game_spec import player_column
from rlkit.games.loading import GameLike
from rlkit.games.protocol import GameState
from rlkit.learners.games import GameLearner
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.policies.strategies.mixture import MixtureStrategy, NetworkArchive
from rlkit.policies.strategies.strategy import (
    NetworkStrategy,
    Strategy,
    network_outputs,
    strategy_of,
)
from rlkit.tasks.task import Task

__all__ = ["DeepCFR", "DeepCFRConfig", "DeepCFRLearner"]


def scaled(advantages: Array, counts: Array) -> Array:
    """Magnifies small positive advantages, and limits the large negative ones that would drown them.

    Regret matching ignores both changes. They would bias the noisy mean of a row that few batches
    have `counts` towards, so there they fade out.
    """
    sizes = np.maximum(advantages, 0).sum(axis=-1) + 3 / counts
    return np.maximum(advantages / sizes[..., None], -4)


def sharpened(advantages: Array, counts: Array) -> Array:
    """Magnifies rows up to four times as their noise falls, which lowers their temperature."""
    return advantages * (1 + 3 * (counts - 1.0) / (counts + 20.0))[..., None]


def advantage_loss(outputs: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    errors = tf.where(legal, outputs - targets, 0.0)
    return tf.reduce_mean(tf.reduce_sum(tf.square(errors), axis=1))


def cross_entropy_loss(logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    """Subtracts the targets' own entropy, so that a perfect fit gives 0."""
    log_probs = tf.nn.log_softmax(tf.where(legal, logits, -1e9))
    return tf.reduce_mean(
        tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * log_probs, axis=1)
    )


def squared_loss(logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    return advantage_loss(tf.nn.softmax(tf.where(legal, logits, -1e9)), targets, legal)


class DeepCFRLearner(GameLearner):
    config: DeepCFRConfig
    network_roles = ("advantage", "strategy")

    def build(self) -> None:
        from rlkit.algorithms.deep_cfr.regression import Regression  # It imports TensorFlow.

        config, players = self.config, range(self.spec.players)
        fitted = functools.partial(Regression, config=config, compile=self.compile)
        for_advantages = functools.partial(
            fitted,
            loss=advantage_loss,
            batch_size=config.batch_size,
            weight_decay=config.weight_decay,
        )
        is_warm = not config.reinitialize_advantage_networks
        self.advantages = [
            for_advantages(self._network("advantage"), is_warm=is_warm) for _ in players
        ]
        self.baselines = [
            for_advantages(self._baseline_network(), is_warm=True)
            for _ in (players if config.has_baseline else ())
        ]
        for name, regressions in (("advantages", self.advantages), ("baseline", self.baselines)):
            for player, regression in enumerate(regressions):
                regression.reinitialize(seeding.stream(self.seed, name, 0, player))
        self.archives = [
            NetworkArchive(
                config.max_stored_networks,
                rebuild=functools.partial(nn.with_saved_weights, fit.network.encoder),
            )
            for fit in self.advantages
        ]
        network = self._network("strategy", config.strategy_hidden_sizes, self.spec.marks)
        loss = squared_loss if config.strategy_loss == "squared" else cross_entropy_loss
        batch_size = config.strategy_batch_size or config.batch_size
        decay = config.strategy_weight_decay
        self.strategy = fitted(network, loss, batch_size=batch_size, weight_decay=decay)
        self.unsaved_names.add("strategy")  # Each policy is fitted from fresh weights.
        # By player. An iteration may be paused between two players, so the losses are state too.
        self.losses, self.units = np.full((2, len(players)), np.nan), np.ones(len(players))

    def plan(self, traverser: int) -> Plan:
        """How everyone plays in the traversals of `traverser`."""
        networks, spec = [fit.network.snapshot() for fit in self.advantages], self.spec
        temperature, baseline = self.value_of("temperature"), None

        def strategies(player: int, tensors: Array, legal: Array) -> Array:
            outputs = network_outputs(networks[player], spec.inputs(tensors))
            return strategy_of(outputs, legal, temperature)

        if self.baselines:
            network = self.baselines[traverser].network.snapshot()
            baseline = Baseline(network, spec.tensor_scale, spec.payoff_unit)
        return Plan(traverser, strategies, baseline)

    def update(self, batch: dict[str, Any]) -> dict[str, float]:
        player, iteration = batch["player"], self.iteration + 1
        if self.baselines and batch["histories"].size:
            self.losses[1, player] = self._fit_baseline(player, batch["histories"])
            batch["histories"].clear()  # So that it is not fitted again after a pause.
        if batch["reservoir"].size:  # A player may never act.
            self.losses[0, player] = self._fit_advantages(player, batch["reservoir"])
        if self.config.single_deep_cfr:
            network = self.advantages[player].network.snapshot()
            rng = seeding.stream(self.seed, "archive", iteration, player)
            self.archives[player].add(network, iteration**self.config.strategy_weight_power, rng)
        return {}

    def make_policy(self, reservoir: Reservoir) -> Strategy:
        spec, fit = self.spec, self.strategy
        if all(archive.networks for archive in self.archives):
            return MixtureStrategy(self.archives, spec.inputs)
        rng = seeding.stream(self.seed, "strategy", self.iteration)
        fit.reinitialize(rng)
        if reservoir.size:
            steps = self.config.strategy_steps or self._strategy_steps(reservoir.size)
            rate = value_at(self.config.learning_rate, 0)  # Fresh weights need the full rate.
            fit.fit_to(reservoir, self.fit_weights(reservoir), reservoir.means, steps, rate, rng)
        rows = reservoir.some_rows(max((1 << 24) // spec.width, 1000))
        column = player_column(*np.split(reservoir.inputs[rows], [spec.width], axis=1))
        return NetworkStrategy(
            fit.network.snapshot(), spec.inputs, spec.players, spec.marks, column
        )

    def current_policy(self) -> Strategy:
        """Regret matching on the latest advantage networks."""
        latest = [NetworkArchive(1, (fit.network.snapshot(),), (1.0,)) for fit in self.advantages]
        return MixtureStrategy(latest, self.spec.inputs)

    def fit_weights(self, reservoir: Reservoir) -> Array:
        # Flattening the weights of unmerged rows would change the means that they are fitted to.
        power = self.config.fit_weight_power if self.config.merge_samples else 1.0
        return reservoir.importance() if power == 1 else reservoir.importance() ** power

    def _strategy_steps(self, rows: int) -> int:
        steps = min(rows // 2, 32_768)
        if epochs := self.config.strategy_epochs:  # Or it would learn single samples by heart.
            steps = int(min(steps, epochs * rows / self.strategy.batch_size))
        return max(steps, 4096)

    def _fit_advantages(self, player: int, reservoir: Reservoir) -> float:
        config, regression = self.config, self.advantages[player]
        weights, rows = self.fit_weights(reservoir), reservoir.some_rows()
        rng = seeding.stream(self.seed, "advantages", self.iteration + 1, player)
        steps = min(max(reservoir.size // 64, 64), 1024)
        if config.reinitialize_advantage_networks:
            regression.reinitialize(rng)
            steps *= 8
        # Targets are in units of their root mean square, so that the payoffs' size is no matter.
        squares = np.square(reservoir.means(rows)).sum(axis=1)
        unit = float(np.sqrt(np.average(squares, weights=weights[rows]))) or 1.0

        def targets_of(rows: Array) -> Array:
            means = reservoir.means(rows) / unit
            if self.value_of("temperature"):
                return sharpened(means, reservoir.counts[rows])
            is_scaled = config.merge_samples and config.scale_advantages
            return scaled(means, reservoir.counts[rows]) if is_scaled else means

        steps, rate = config.advantage_steps or steps, self.value_of("learning_rate")
        loss = regression.fit_to(reservoir, weights, targets_of, steps, rate, rng)
        self.units[player] = unit
        return loss

    def _fit_baseline(self, player: int, histories: Reservoir) -> float:
        rng = seeding.stream(self.seed, "baseline", self.iteration + 1, player)
        steps, rate = self.config.baseline_steps, self.value_of("learning_rate")
        weights = np.sqrt(histories.importance())  # Rare histories get the largest corrections.
        return self.baselines[player].fit_to(histories, weights, histories.means, steps, rate, rng)

    def finish_iteration(self) -> dict[str, float]:
        return super().finish_iteration() | {
            f"{name}_loss_{player}": float(loss)
            for name, losses in zip(("advantage", "baseline"), self.losses, strict=True)
            for player, loss in enumerate(losses)
            if not np.isnan(loss)
        }

    def _network(
        self, name: str, sizes: tuple[int, ...] | None = None, marks: int = 0
    ) -> "nn.Network":
        return self.game_network(name, self._architecture(sizes), self.spec.actions, marks)

    def _baseline_network(self) -> "nn.Network":
        width = self.spec.players * (len(self.spec.tensor_scale) + 1)
        if "critic" in self.model_factories:
            return self.own_game_network("baseline", width, nn.Ports("critic", self.action_tree))
        return nn.Network("baseline", self._architecture(None), width, self.spec.actions)

    def _architecture(self, sizes: tuple[int, ...] | None) -> "nn.Architecture":
        return nn.Architecture(
            hidden_sizes=self.config.hidden_sizes if sizes is None else sizes,
            activation=self.config.activation,
            weight_init="orthogonal(1.4)",
            head_init="zeros",  # So that an untrained network plays uniformly.
        )


class DeepCFR(Agent[DeepCFRConfig, Strategy]):
    """Solves a game with Deep CFR. Its budgets count iterations.

    Args:
        game: Anything that `load_game` takes.
        encoder: "cards", or a function that builds a Keras model over the information-state tensor.
            The other arguments are `Agent`'s.

    Example:
        strategy = rlkit.DeepCFR("kuhn_poker").train(100).policy
    """

    config_class, learner_class, experience_class = DeepCFRConfig, DeepCFRLearner, Traversals

    def __init__(
        self,
        game: GameLike,
        config: ConfigLike = None,
        seed: int = 0,
        workers: int = 0,
        **keywords: Any,
    ) -> None:
        super().__init__(game, config, seed, workers, **keywords)

    def current_strategy(self, state: GameState) -> dict[int, float]:
        """Returns `{legal action: probability}` as the next traversals would play.

        Unlike `policy`, which is the average over all iterations, this need not converge.

        Args:
            state: A state of the game in which one player is to act.

        Example:
            print(solver.current_strategy(state))
        """
        temperature = self.learner.value_of("temperature")
        _, outputs, legal = self._outputs_in(state)
        (strategy,) = strategy_of(outputs, legal, temperature)
        return {action: float(strategy[action]) for action in np.flatnonzero(legal).tolist()}

    def advantages(self, state: GameState) -> dict[int, float]:
        """Returns `{legal action: advantage}` from the network of the player to act.

        An advantage is the mean gain of an action over past strategies, in the payoffs' units. With
        `scale_advantages`, only the signs and the ratios of the positive ones keep their meaning.
        With a `temperature`, those of an often visited state are up to four times too large.

        Args:
            state: A state of the game in which one player is to act.

        Example:
            print(solver.advantages(state))
        """
        player, (outputs,), legal = self._outputs_in(state)
        gains = outputs * self.learner.units[player]
        return {action: float(gains[action]) for action in np.flatnonzero(legal).tolist()}

    def _outputs_in(self, state: GameState) -> tuple[int, Array, Array]:
        """The player to act, and a batch of one: their network's outputs, and the legal flags."""
        learner = self.learner
        (player,), tensors, legal = learner.current_policy().read_states([state])
        network = learner.advantages[player].network.snapshot()
        with own_arithmetic():
            return player, network_outputs(network, learner.spec.inputs(tensors)), legal

    def defaults(self, task: Task, config: Any) -> dict[str, Any]:
        return super().defaults(task, config) | defaults_for(task.source.game, config)
