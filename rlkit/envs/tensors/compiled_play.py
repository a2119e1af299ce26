"""A whole rollout as one compiled call: acting, masks, scaling, stepping, time limits and resets."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.core.aliases import Array
from rlkit.envs.tensors.copies import Copies, Episodes, chosen
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.policies.actor import Actor
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.numpy_network import Dense, NumpyNetwork
from rlkit.spaces import with_ops


class Played(NamedTuple):
    """Arrays of shape [steps, copies, ...]. `reached` is what a step led to, before any reset."""

    following: Array  # Records, as is `reached`.
    reached: Array
    hidden: Array
    actions: Array
    rewards: Array
    terminated: Array
    ended: Array
    signals: Array
    episodes: Episodes  # At the end.


def can_compile(actor: Actor | None) -> bool:
    """A Keras model holds its weights as constants, and a table's rows have no fixed number."""
    if type(actor) is not NetworkActor:
        return False
    network = actor.network
    return type(network) is NumpyNetwork and network.encoder is None and not network.row_layers


class CompiledPlay:
    """For actors of one structure. Their weights are arguments, so it compiles once."""

    def __init__(self, copies: Copies, signals: Sequence[str], *, stops_early: bool) -> None:
        """If it `stops_early`, it plays only until each copy has ended an episode."""
        self._copies, self._signals, self._stops_early = copies, signals, stops_early
        self._spec, self._real = copies.spec, copies.spec.record["vector"].base.type
        self._ops = nn.tensor_ops(real=self._real, dense=_dense)
        self._call = nn.Compiled(self._play, is_xla_optional=True, on_leaving_xla=self._warn)

    def __call__(
        self, actor: Any, episodes: Episodes, records: Array, hidden: Array, noise: Array
    ) -> Played | None:
        """Takes a step for each row of `noise`. Gives None if any number in them is not valid."""
        self._network, scaling = actor.network, actor.scaling
        weights = np.concatenate(_weights_of(actor.network), axis=None)
        limit = np.minimum(scaling.limit, np.finfo(np.float32).max)
        statistics = np.array([scaling.mean, scaling.scale, limit], self._real)
        noise = noise * (0 if actor.noise_scale is None else actor.noise_scale)
        arguments = weights, statistics, episodes, records["vector"], records["pixels"], hidden
        results = self._call(*arguments, noise.astype(np.float32))
        steps, numbers, pixels, episodes = tf.nest.map_structure(np.asarray, results)
        widths = [records["vector"].shape[1]] * 2 + [hidden.shape[1], self._spec.actions.width]
        *vectors, hidden, actions, outcomes, signals = np.split(
            numbers[:steps], np.cumsum([*widths, 4]), axis=2
        )
        rewards, terminated, ended, faults = np.moveaxis(outcomes, 2, 0)
        if faults.any():
            return None
        following, reached = np.empty((2, *rewards.shape), records.dtype)
        following["vector"], reached["vector"] = vectors
        following["pixels"], reached["pixels"] = np.split(pixels[:steps], 2, axis=2)
        floats = hidden.astype(np.float32), actions.astype(np.float32), rewards.astype(np.float64)
        flags = terminated > 0, ended > 0
        return Played(following, reached, *floats, *flags, signals.astype(np.float64), episodes)

    def _play(
        self,
        weights: Tensor,
        statistics: Tensor,
        episodes: Episodes,
        vector: Tensor,
        pixels: Tensor,
        hidden: Tensor,
        noise: Tensor,
    ) -> Any:
        copies, steps, real = self._copies, noise.shape[0], self._real
        network = _with_weights(self._network, weights)

        def body(step: Tensor, is_done: Tensor, now: Any, numbers: Any, images: Any) -> Any:
            episodes, vector, pixels, hidden = now
            outputs, hidden = network(_scaled(vector, statistics), pixels, hidden, self._ops)
            actions, legal = self._chosen(outputs + noise[step], vector)
            episodes, outcome = copies.step(episodes, self._decoded(actions))
            ended, new = outcome.terminated | outcome.truncated, copies.following(episodes)
            *reached, is_member = self._packed(episodes)
            *first, is_first_member = self._packed(new)
            following = chosen(ended, first, reached)
            checked = outputs, outcome.rewards[:, None], reached[0], following[0]
            finite = [tf.reduce_all(tf.math.is_finite(tf.cast(x, real)), axis=1) for x in checked]
            is_valid = tf.reduce_all([*finite, legal, is_member, is_first_member], axis=0)
            columns = [outcome.rewards, outcome.terminated, ended, ~is_valid]
            columns += [copies.signal(outcome, key) for key in self._signals]
            parts = following[0], reached[0], hidden, actions, *(x[:, None] for x in columns)
            numbers = numbers.write(step, tf.concat([tf.cast(x, real) for x in parts], axis=1))
            images = images.write(step, tf.concat([following[1], reached[1]], axis=1))
            now = chosen(ended, new, episodes), *following, chosen(ended, 0 * hidden, hidden)
            return step + 1, is_done | ended, now, numbers, images

        def goes_on(step: Tensor, is_done: Tensor, *_: Any) -> Tensor:
            return (step < steps) & ~tf.reduce_all(is_done) if self._stops_early else step < steps

        width = 2 * vector.shape[1] + hidden.shape[1] + self._spec.actions.width + 4
        logs = [
            tf.TensorArray(dtype, steps, element_shape=(copies.count, size))
            for dtype, size in ((real, width + len(self._signals)), (tf.uint8, 2 * pixels.shape[1]))
        ]
        start = tf.constant(0), tf.zeros(copies.count, tf.bool), (episodes, vector, pixels, hidden)
        done, _, now, numbers, images = tf.while_loop(goes_on, body, (*start, *logs))
        return done, numbers.stack(), images.stack(), now[0]

    def _chosen(self, outputs: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
        """Flat actions, and whether the masks left each choice an option."""
        layout, mask, count = self._spec.actions, self._spec.mask, self._copies.count
        legal: Tensor = mask and mask.of_flags(vector, self._ops)
        is_possible = tf.ones(count, tf.bool)
        for group in layout.choice_groups if mask else ():
            options = tf.reshape(legal[:, group.logits], (count, group.count, group.options))
            is_possible &= tf.reduce_all(tf.reduce_any(options, axis=2), axis=1)
        return layout.best_choices(outputs, legal, self._ops), is_possible

    def _decoded(self, actions: Tensor) -> Any:
        layout = self._spec.actions
        leaves = zip(layout.tree.leaves, layout.decoders, strict=True)
        return layout.tree.nest(
            [with_ops.decoded(self._ops, own, leaf, actions[:, at]) for leaf, (at, own) in leaves]
        )

    def _packed(self, episodes: Episodes) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of a record, and whether each category is one that its space has."""
        count, leaves = self._copies.count, self._spec.observations.tree.leaves
        fields = [tf.zeros((count, 0), self._real)], [tf.zeros((count, 0), tf.uint8)]
        is_member = tf.ones(count, tf.bool)
        for leaf, value in zip(leaves, self._copies.observe(episodes), strict=True):
            if leaf.size:
                fields[leaf.is_image].append(columns := with_ops.columns_of(self._ops, leaf, value))
            if leaf.size and leaf.is_categorical:
                is_member &= tf.reduce_sum(tf.cast(columns, tf.int32), axis=1) == leaf.size
        return self._ops.concat(fields[0]), self._ops.concat(fields[1]), is_member

    def _warn(self, error: Exception) -> None:
        found = re.search(r"No registered '(\w+)' OpKernel", str(error))
        cause = (
            f"the operation {found[1]}" if found else f"it ({str(error).strip().splitlines()[0]})"
        )
        warnings.warn(
            f"{self._copies.name} runs without XLA, and so more slowly: XLA cannot compile {cause}.",
            stacklevel=2,
        )


def _dense(layer: Dense, x: Tensor) -> Tensor:
    """In a population, each row has a kernel of its own."""
    if len(layer.kernel.shape) == 3:
        return tf.reduce_sum(x[:, :, None] * layer.kernel, axis=1) + layer.bias
    return tf.matmul(x, layer.kernel) + layer.bias


def _scaled(vector: Tensor, statistics: Tensor) -> Tensor:
    mean, scale, limit = tf.unstack(statistics)
    return tf.cast(tf.clip_by_value((vector - mean) * scale, -limit, limit), tf.float32)


def _weights_of(network: NumpyNetwork) -> list[Array]:
    """In the order of `with_layers`."""
    cell = network.recurrent
    layers = *((cell.from_input, cell.from_state) if cell else ()), *network.dense_layers
    return [np.asarray(x, np.float32) for layer in layers for x in (layer.kernel, layer.bias)]


def _with_weights(network: NumpyNetwork, weights: Tensor) -> NumpyNetwork:
    parts = iter(nn.unflatten(weights, _weights_of(network)))
    return network.with_layers(lambda _: Dense(next(parts), next(parts)))
