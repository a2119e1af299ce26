"""Adds values and advantages to a rollout, and cuts it into the sequences of a batch."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlkit.core.aliases import Array, Batch, Metrics, State
from rlkit.envs.rollout import Rollout
from rlkit.experience.collecting.action_log import box_metrics, box_sums
from rlkit.experience.multipliers import Multipliers
from rlkit.experience.on_policy.advantages import Valuer, explained_variance
from rlkit.experience.on_policy.horizon import Horizon
from rlkit.policies.actor import Actor
from rlkit.policies.network_actor import network_actor
from rlkit.policies.normalizer import Scaling
from rlkit.policies.numpy_network import NumpyNetwork
from rlkit.settings.common import group_in
from rlkit.settings.limits import limits_of, signals_of
from rlkit.settings.on_policy import OnPolicyConfig, SharingSettings
from rlkit.spaces import ActionLayout

_SIZE_BITS = 4  # So a batch has one of eight sizes between two powers of two.


class Snapshot(NamedTuple):
    """One group's networks as they acted. The reward's critic comes before those of the signals."""

    actor: Actor
    scaling: Scaling
    critics: list[NumpyNetwork]


def with_usual_size(batch: Batch, least_unit: int = 1) -> Batch:
    """Drops sequences of padding, and adds a few again: XLA compiles a step for each new size."""
    kept = np.flatnonzero(batch["weights"].any(axis=1))
    unit = max(1 << max(len(kept).bit_length() - _SIZE_BITS, 0), least_unit)
    rows = np.pad(kept, (0, -len(kept) % unit), "edge")
    batch = {name: array[rows] for name, array in batch.items()}
    batch["weights"][len(kept) :] = 0
    return batch


class Batcher:
    """Keeps what lasts between rollouts, for each of their `columns`. `Rollouts` describes a batch."""

    def __init__(
        self, config: OnPolicyConfig, columns: int, actions: ActionLayout, is_paired: bool = False
    ) -> None:
        self._config, self._sharing = config, group_in(config, SharingSettings)
        self._length = min(config.sequence_length, config.rollout_steps) if config.recurrent else 1
        self._actions, self._is_paired = actions, is_paired
        self.horizon = Horizon(actions.width, config.discount, config.gae_lambda)
        self.valuers = [Valuer(config, columns, self.horizon) for _ in (None, *signals_of(config))]
        self._multipliers = Multipliers(limits) if (limits := limits_of(config)) else None
        self.metrics: Metrics = {}
        self._acting: Array | None = None

    def begin(self, rollout: Rollout) -> None:
        """Takes note of a new rollout, before any batch is made of it."""
        horizon, actions, self._acting = self.horizon, self._actions, None
        horizon.observe(rollout)
        for valuer, rewards in zip(self.valuers, self._paid(rollout), strict=True):
            valuer.begin(rollout, rewards)
        self.metrics = {"discount": horizon.discount} if self._config.discount is None else {}
        self.metrics |= (
            {"gae_lambda": horizon.gae_lambda} if self._config.gae_lambda is None else {}
        )
        if self._multipliers is not None:
            self._multipliers.observe(rollout)
            self.metrics |= self._multipliers.metrics()
        self.metrics |= box_metrics(
            actions, box_sums(actions, rollout.transitions(rollout.actions))
        )

    def batch(
        self,
        rollout: Rollout,
        snapshot: Snapshot,
        more_of: Callable[[Array], Array | None] = lambda records: None,
    ) -> Batch:
        """`more_of` gives the inputs that only the critics have."""
        config, starts, observations = self._config, rollout.starts(), rollout.observations[:-1]
        actor, scaling, critics = snapshot
        inputs = vector, pixels = scaling(observations["vector"]), observations["pixels"]
        if self._sharing.share_encoder:  # One pass of the encoder then serves all.
            inputs = _by_step(critics[0].encoder, vector, pixels), pixels[..., :0]
        steps = {
            "vector": vector,
            "actions": rollout.actions,
            "weights": (~rollout.idle).astype(np.float32),
            "pixels": pixels if pixels.size else None,
            "legal": actor.spec.legal(observations),
            "critic_inputs": (more := more_of(observations)),
            "starts": starts if config.recurrent else None,
        }
        first_states, metrics = {"actor_state": rollout.states[:-1]}, {}
        gains: list[Array] = []  # Each critic's advantages.
        suffixes = "", *(f"/{key}" for key in signals_of(config))
        for suffix, valuer, critic, rewards in zip(
            suffixes, self.valuers, critics, self._paid(rollout), strict=True
        ):

            def value_of(records: Array, state: Array, critic: NumpyNetwork = critic) -> Array:
                observed = scaling(records["vector"]), records["pixels"]
                return critic(*observed, state, more=more_of(records))[0][:, 0]

            values, advantages, first_states[f"critic_state{suffix}"] = valuer.estimate(
                rollout, rewards, self._on_steps(critic), (*inputs, more), value_of
            )
            returns = advantages + values
            if self._is_paired and not rollout.idle.all():
                advantages = valuer.luck.taken_from(advantages, ~rollout.idle)
                metrics[f"shared_luck{suffix}"] = valuer.luck.slope
            gains.append(advantages)
            steps[f"advantages{suffix}"] = advantages.astype(np.float32)
            steps[f"returns{suffix}"] = returns.astype(np.float32)
            values, returns = rollout.transitions(values), rollout.transitions(returns)
            mean = valuer.in_reward_units(float(values.mean())) if values.size else 0.0
            metrics[f"value_mean{suffix}"] = mean
            metrics[f"explained_variance{suffix}"] = explained_variance(values, returns)
        steps["advantages"] = _standardized(self._less_costs(gains), rollout).astype(np.float32)
        self.metrics = metrics | self.metrics  # Those from before the critic saw this rollout stay.
        is_needed = self._sharing.share_encoder or self._sharing.collect_ahead or config.rounds > 1
        if is_needed and self._acting is None:  # Later, a shared encoder has changed.
            states = rollout.states[:-1] * ~starts[..., None]
            self._acting = self._parameters(actor, *inputs, states)
        steps["acting_parameters"] = self._acting
        batch = {name: self._as_sequences(x) for name, x in steps.items() if x is not None}
        if config.recurrent:
            batch |= {name: self._as_sequences(x)[:, 0] for name, x in first_states.items()}
        return batch

    def _less_costs(self, advantages: list[Array]) -> Array:
        if self._multipliers is None:
            return advantages[0]
        prices = zip([1, *-self._multipliers.values], self.valuers, advantages, strict=False)
        return np.sum([price * valuer.unit * own for price, valuer, own in prices], axis=0)

    def _paid(self, rollout: Rollout) -> list[Array]:
        """The rewards, and each signal."""
        signals = np.nan_to_num(rollout.signals.T[: len(signals_of(self._config))])
        return [rollout.rewards, *(signal.T for signal in signals)]

    def _on_steps(self, network: NumpyNetwork) -> NumpyNetwork:
        return (
            dataclasses.replace(network, encoder=None) if self._sharing.share_encoder else network
        )

    def _parameters(self, actor: Actor, *inputs: Array) -> Array:
        """The means, logits and log standard deviations that acted."""
        acting = network_actor(actor, "share_encoder, collect_ahead or recompute_advantages")
        network = self._on_steps(acting.network)
        outputs = _by_step(lambda *given: network(*given)[0], *inputs)
        log_stds = np.tile(
            np.log(() if acting.std is None else acting.std), (*outputs.shape[:-1], 1)
        )
        return np.concatenate([outputs, log_stds], axis=-1, dtype=np.float32)

    def _as_sequences(self, steps: Array) -> Array:
        """Rearranges [steps, envs, ...] as [sequences, length, ...]."""
        missing = -len(steps) % self._length
        if missing:
            steps = np.concatenate([steps, np.zeros((missing, *steps.shape[1:]), steps.dtype)])
        chunks = steps.reshape(len(steps) // self._length, self._length, *steps.shape[1:])
        sequences = len(chunks) * steps.shape[1]
        return chunks.swapaxes(1, 2).reshape(sequences, self._length, *steps.shape[2:])

    def get_state(self) -> State:
        reward, *signals = (valuer.get_state() for valuer in self.valuers)
        limits = {"multipliers": self._multipliers.get_state()} if self._multipliers else {}
        return reward | limits | {"signals": signals, "horizon": self.horizon.get_state()}

    def set_state(self, state: State) -> None:
        if self._multipliers is not None:
            self._multipliers.set_state(state.get("multipliers"))
        for valuer, saved in zip(self.valuers, (state, *state.get("signals", ())), strict=True):
            valuer.set_state(saved)
        self.horizon.set_state(state.get("horizon", {}))


def _by_step(function: Callable[..., Array] | None, *inputs: Array) -> Array:
    """Applies a function of rows to arrays of shape [steps, envs, width]."""
    assert function is not None
    steps, envs = inputs[0].shape[:2]
    return function(*(x.reshape(steps * envs, -1) for x in inputs)).reshape(steps, envs, -1)


def _standardized(advantages: Array, rollout: Rollout) -> Array:
    samples = rollout.transitions(advantages)
    if samples.size <= 1:
        return np.sign(advantages)  # Centring would erase the only sample.
    return (advantages - samples.mean()) / (samples.std() + 1e-8)
