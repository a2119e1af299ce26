"""Proximal Policy Optimization (Schulman et al. 2017, https://arxiv.org/abs/1707.06347).

An iteration collects a rollout, and for several epochs of minibatches maximises

    mean(min(ratio * advantage, clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)).

Departures: unless `share_encoder` is set, the actor and the critic share no weights, and their
gradients are clipped apart; advantages, values and observations are normalised; the actor's
learning rate follows the measured KL divergence. docs/algorithms/defaults.md has the other departures.
"""

import statistics
from collections.abc import Callable
from typing import Any

from rlkit.agents.agent import Agent
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.core.aliases import Batch, State
from rlkit.core.errors import ConfigError
from rlkit.experience.on_policy.rollouts import Rollouts
from rlkit.learners.learner import Learner
from rlkit.learners.minibatches import Tensors, each_minibatch, minibatch_order, minimize_clipped
from rlkit.learners.on_policy import OnPolicyLearner
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.settings.limits import LimitSettings
from rlkit.settings.on_policy import AdaptiveSettings, OnPolicyConfig, SharingSettings
from rlkit.tasks.task import Task

_PAPERS_RATE = 3e-4
_MOST_RATE_FACTOR = 3  # A policy that is sure of its choices has no KL at any rate.


class PPOConfig(AdaptiveSettings, LimitSettings, SharingSettings, OnPolicyConfig):
    learning_rate: float | Schedule | None = setting(  # type: ignore[assignment]
        None,
        "Adam's step size, as a number or a schedule. With none, the actor's adapts to keep the "
        "logged kl near desired_kl.",
        above=0,
    )
    desired_kl: float = setting(
        0.018,
        "The KL divergence from the acting policy that the adaptive learning rate aims for.",
        above=0,
        needs="learning_rate=none decay_steps=none",
    )
    epochs: int = setting(6, "Passes over each rollout.", at_least=1)
    batch_size: int = setting(256, "Steps in a minibatch.", at_least=1)
    clip_range: float | Schedule = setting(
        0.2, "The probability ratio is clipped to 1 plus or minus this, or a schedule.", above=0
    )
    max_gradient_norm: float = setting(0.5, "Limit on each network's gradient norm.", above=0)
    shared_value_weight: float = setting(
        0.5,
        "With share_encoder, the weight of the value loss against the policy's.",
        above=0,
        needs="share_encoder",
    )
    target_kl: float | None = setting(
        None, "Ends an update early once a minibatch's KL exceeds 1.5 times this.", above=0
    )
    decay_steps: int | None = setting(
        None,
        "Env steps over which the learning rate falls linearly, from learning_rate or else 0.0003.",
        at_least=1,
    )
    decay_to: float = setting(
        0.1,
        "Fraction of the learning rate that is left after decay_steps.",
        at_least=0,
        at_most=1,
        needs="decay_steps",
    )

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        return super().search_space() | {
            "epochs": [3, 5, 10, 20],
            "batch_size": [64, 256],
            "clip_range": [0.1, 0.2, 0.3],
        }

    def check(self) -> None:
        # Stored runs have a schedule beside the first of these, which was once the default.
        is_decay_chosen = self.decay_steps and (self.decay_steps, self.decay_to) != (10**6, 0.1)
        if isinstance(self.learning_rate, Schedule) and is_decay_chosen:
            raise ConfigError("learning_rate is a schedule, so leave out decay_steps and decay_to.")

    @property
    def adapts_rate(self) -> bool:
        return self.learning_rate is None and not self.decay_steps


def adapted_factor(factor: float, kl: float, desired_kl: float) -> float:
    """Moves a multiplier of the learning rate gently, as one update's KL divergence is noisy."""
    change = min(max((desired_kl / max(kl, 1e-12)) ** 0.25, 0.5), 1.3)
    return min(factor * change, _MOST_RATE_FACTOR)


def clipped_surrogate(log_ratio: Tensor, advantages: Tensor, clip_range: Tensor) -> Tensors:
    """Returns the policy's loss and two diagnostics for each step, in the shape of the arguments."""
    ratio = tf.exp(log_ratio)
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return {
        "policy_loss": -tf.minimum(ratio * advantages, clipped * advantages),
        "kl": ratio - 1 - log_ratio,  # An unbiased estimate that is never negative.
        "clip_fraction": tf.cast(ratio != clipped, tf.float32),
    }


class PPOLearner(OnPolicyLearner):
    config: PPOConfig
    extra_losses: Callable[[Tensors, "nn.ActionDistribution", Tensor], Tensors]  # The agent's.
    _rate_factor = 1.0  # Of the actor's adaptive learning rate.

    def build(self) -> None:
        super().build()
        actor, *critics = self._variables()
        of_critics = [variable for own in critics for variable in own]
        self.optimizer = self.make_optimizer(actor + of_critics)
        self.follow("critic_learning_rate", nn.with_own_rate(self.optimizer, of_critics))
        self._train_step = self.compile(self._update)
        self._logged: list[Tensors] = []  # In this iteration.

    def make_network(self, *arguments: Any, **keywords: Any) -> "nn.Network":
        return nn.packed(super().make_network(*arguments, **keywords))

    def update(self, batch: Batch) -> Tensors:
        epochs, is_last = self.next_round(self.config.epochs)
        if epochs:
            order = minibatch_order(batch, self.config.batch_size, epochs, self.rng("minibatches"))
            self._logged.append({n: float(x) for n, x in self._train_step(batch, order).items()})
        if not is_last:
            return {}
        logged, self._logged = self._logged, []
        metrics = {name: statistics.fmean(row[name] for row in logged) for name in logged[0]}
        metrics["gradient_steps"] *= len(logged)
        metrics["learning_rate"] = self.value_of("learning_rate")
        if self.config.adapts_rate:
            self._rate_factor = adapted_factor(
                self._rate_factor, metrics["kl"], self.config.desired_kl
            )
        return metrics

    def _variables(self) -> list[list[Tensor]]:
        """The actor's, and each critic's. A shared encoder's count as the actor's."""
        actor, critics = (
            self.actor.trainable_variables,
            (self.critic, *self.signal_critics.values()),
        )
        shared = set(map(id, actor))
        return [
            actor,
            *([x for x in c.trainable_variables if id(x) not in shared] for c in critics),
        ]

    def _update(self, batch: Tensors, order: Tensor) -> Tensors:
        config = self.config
        if (parameters := batch.get("acting_parameters")) is None:
            acting = self.distribution(batch)
        else:
            acting = nn.ActionDistribution(self.spec.actions, parameters, batch.get("legal"))
        batch = batch | {"old_log_probs": acting.log_prob(batch["actions"])}
        limits = config.max_gradient_norm, config.target_kl and 1.5 * config.target_kl

        def step(rows: Tensors) -> Tensors:
            return minimize_clipped(
                self.optimizer, self._variables(), lambda: self._losses(rows), *limits
            )

        steps_before = tf.identity(self.optimizer.iterations.value)
        metrics = each_minibatch(batch, order, step)
        return metrics | {"gradient_steps": self.optimizer.iterations.value - steps_before}

    def _losses(self, rows: Tensors) -> tuple[Tensor, Tensors]:
        value_weight = 1.0
        if self.config.share_encoder:
            rows = rows | {"features": self.critic.encode(rows)}
            value_weight = self.config.shared_value_weight
        distribution, weights = self.distribution(rows), rows["weights"]
        # Padding is zeroed here, as its ratio may overflow, and inf * 0 is NaN.
        log_ratio = (distribution.log_prob(rows["actions"]) - rows["old_log_probs"]) * tf.sign(
            weights
        )
        terms = clipped_surrogate(log_ratio, rows["advantages"], self.current("clip_range"))
        terms["entropy"], values = distribution.entropy(), self.values(rows)
        terms["value_loss"] = tf.square(values - rows["returns"])
        means = {name: nn.weighted_mean(term, weights) for name, term in terms.items()}
        means |= (of_signals := self.signal_losses(rows))
        loss = means["policy_loss"] + value_weight * sum(of_signals.values(), means["value_loss"])
        if self.config.entropy_bonus:
            loss -= self.current("entropy_bonus") * means["entropy"]
        for name, term in self.extra_losses(rows, distribution, values).items():
            term = tf.cast(term, tf.float32)
            if name in (*means, "stop") or term.shape not in ((), weights.shape):
                raise ConfigError(
                    f"extra_losses gave {name!r}, of shape {term.shape}. A term needs a name that "
                    f"PPO does not log, and must be a scalar or have the shape {weights.shape}."
                )
            means[name] = nn.weighted_mean(term, weights) if term.shape.rank else term
            loss += means[name]
        return loss, means

    def value_of(self, name: str) -> float:
        config, rate = self.config, self.config.learning_rate
        if name not in ("learning_rate", "critic_learning_rate"):
            return super().value_of(name)
        if config.adapts_rate and name == "critic_learning_rate":
            return self.critic_rate()
        if config.adapts_rate:
            return self._rate_factor * (_PAPERS_RATE if self.encoder_factory.is_used else 1e-3)
        if isinstance(rate, Schedule):
            return super().value_of("learning_rate")
        decayed = min(self.schedule_position / config.decay_steps, 1.0) if config.decay_steps else 0
        return (rate or _PAPERS_RATE) * (1 - decayed * (1 - config.decay_to))


class PPO(Agent[PPOConfig, Any]):
    """Trains with PPO on an env with any action space, or on a game. It takes `Agent`'s arguments.

    Example:
        ```python
        policy = rlkit.PPO("CartPole-v1", epochs=5).train(100_000).policy
        ```
    """

    config_class, learner_class, experience_class = PPOConfig, PPOLearner, Rollouts

    main_settings = (
        "num_envs rollout_steps learning_rate discount epochs batch_size entropy_bonus "
        "hidden_sizes recurrent entities cost_limits evaluate_every"
    )

    def defaults(self, task: Task, config: PPOConfig) -> State:
        # Where rewards are rare, steps of a fixed KL would follow noise until no choice is left.
        bonus = {} if task.widths.boxes else {"entropy_bonus": 0.01}
        return bonus | config.defaults_for(task.widths) | super().defaults(task, config)

    def extra_losses(
        self, batch: Tensors, distribution: "nn.ActionDistribution", values: Tensor
    ) -> Tensors:
        """Override this to return further terms of the loss by name. Each is also logged.

        It runs inside the compiled train step. A term is a scalar, or has a value for each step
        like `values`, and is then averaged.

        Args:
            batch: A minibatch of tensors, as `Rollouts` describes, with `old_log_probs` added.
            distribution: The policy there. Its `parameters` are means, logits, then log standard deviations.
            values: The critic's estimates, of shape [sequences, length].
        """
        return {}

    def make_learner(self, spec: object, seed: int) -> Learner:
        learner: Any = super().make_learner(spec, seed)
        learner.extra_losses = self.extra_losses
        return learner
