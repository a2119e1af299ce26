"""AlphaZero (Silver et al. 2018, https://arxiv.org/abs/1712.01815), with Gumbel search.

An iteration plays whole games, with a search before each move that the network guides. The search gives a
better policy than the network's, and a value. On minibatches of the latest positions, it minimises

    KL(searched policy || policy) + (value - target) ** 2.

Departures: Gumbel search (Danihelka et al. 2022) improves the policy with few simulations; a value's target
mixes the later searches' values with the payoff; each player has a value; chance nodes are sampled, and their
luck is taken out of the targets; a few moves are uniform; the network is an MLP, and the result has an
average of its latest weights.
"""

import math
from collections.abc import Sequence
from typing import Any

from rlkit.agents.agent import Agent
from rlkit.config.fields import Config
from rlkit.config.given import ConfigLike
from rlkit.config.schedules import Schedule
from rlkit.core import seeding
from rlkit.core.aliases import Batch, State
from rlkit.experience.search_play import SearchPlay
from rlkit.games.game_spec import LARGE_HISTORIES
from rlkit.games.loading import GameLike
from rlkit.learners.games import GameLearner
from rlkit.learners.minibatches import Tensors
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.policies.strategies.counts import COUNTS_SOURCE
from rlkit.policies.strategies.strategy import NetworkStrategy, Strategy
from rlkit.settings import common
from rlkit.settings.networks import GameInputSettings, NetworkSettings
from rlkit.settings.search_play import SearchPlaySettings

_WEIGHT_DECAY = 0.1


class AlphaZeroConfig(SearchPlaySettings, NetworkSettings, GameInputSettings, Config):
    hidden_sizes: tuple[int, ...] = (256, 256, 256)
    activation: str = "relu"
    learning_rate: float | Schedule = Schedule("exponential(2e-3, 5e-4, 1e6)")
    policy_averaging: float = common.policy_averaging(0.05)

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        return {
            "learning_rate": {"low": 3e-4, "high": 3e-3, "log": True},
            "simulations": [8, 16, 32],
            "replay_ratio": [4, 8, 16],
            "td_lambda": [0.5, 0.8, 0.95],
        }


def policy_loss(logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    log_probs = tf.nn.log_softmax(tf.where(legal, logits, -1e9))
    return tf.reduce_mean(
        tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * log_probs, axis=1)
    )


class AlphaZeroLearner(GameLearner):
    config: AlphaZeroConfig

    def build(self) -> None:
        spec, config = self.spec, self.config
        layers = nn.Architecture(
            hidden_sizes=config.hidden_sizes,
            activation=config.activation,
            weight_init=f"orthogonal({math.sqrt(2)})",
            head_init="zeros",  # So that the first searches follow the payoffs alone.
        )
        self.actor = self.game_network("actor", layers, spec.actions + spec.players, spec.marks)
        self.actor.initialize(seeding.stream(self.seed, "actor"))
        options = "adam", {"weight_decay": _WEIGHT_DECAY}
        self.optimizer = self.make_optimizer(
            self.actor.trainable_variables, "learning_rate", *options
        )
        self._train_step = self.compile(self._update)

    def update(self, batch: Batch) -> Tensors:
        return self._train_step(batch)

    def make_policy(self, statistics: None) -> NetworkStrategy:
        spec, network = self.spec, self.actor.snapshot()
        return NetworkStrategy(
            network, spec.inputs, spec.players, spec.marks, None, spec.payoff_unit
        )

    def strategy_snapshot(self) -> NetworkStrategy:
        return self.make_policy(None)

    def averaged_variables(self) -> Sequence[Tensor]:
        return self.actor.trainable_variables if self.config.policy_averaging else ()

    def _update(self, batch: Tensors) -> Tensors:
        def step(index: Tensor) -> Tensors:
            rows, losses = {name: tf.gather(array, index) for name, array in batch.items()}, {}

            def loss() -> Tensor:
                outputs = self.actor({"vector": rows["vector"], "actions": rows["marks"]})
                logits, values = tf.split(outputs, [self.spec.actions, self.spec.players], axis=1)
                losses["policy_loss"] = policy_loss(logits, rows["policies"], rows["legal"])
                losses["value_loss"] = tf.reduce_mean(tf.square(values - rows["values"]))
                return losses["policy_loss"] + losses["value_loss"]

            nn.minimize(self.optimizer, self.actor.trainable_variables, loss)
            return losses

        return nn.mean_over_steps(step, batch["legal"].shape[0])


class AlphaZero(Agent[AlphaZeroConfig, Strategy]):
    """Learns a game with nothing hidden, by self-play with search. Its budgets count decisions.

    It takes `DeepCFR`'s arguments. Its policy plays from the network alone, and `with_search` makes it
    far stronger.

    Example:
        ```python
        bot = rlkit.AlphaZero("openspiel:connect_four").train(seconds=600).policy.with_search(200)
        ```
    """

    config_class, learner_class, experience_class = AlphaZeroConfig, AlphaZeroLearner, SearchPlay

    main_settings = (
        "simulations rollout_steps learning_rate hidden_sizes encoder replay_ratio window "
        "evaluate_every"
    )

    def __init__(
        self,
        game: GameLike,
        config: ConfigLike = None,
        seed: int = 0,
        workers: int = 0,
        **keywords: Any,
    ) -> None:
        super().__init__(game, config, seed, workers, **keywords)

    def defaults(self, task: Any, config: AlphaZeroConfig) -> State:
        """A smaller game's evaluations are exact, and may take longer than its training."""
        rated = {"evaluate_every": 10} if task.size > LARGE_HISTORIES else {}
        counts = {"encoder": COUNTS_SOURCE} if config.encoder == "auto" and task.spec.counts else {}
        return rated | super().defaults(task, config) | counts
