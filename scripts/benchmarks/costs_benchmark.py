"""Measures where the time and the RAM of training go, on one core, for docs/benchmarks.md.

    python -m scripts.benchmarks.costs_benchmark xla | arithmetic | checks | start

`arithmetic` needs the atari extra.
"""

import functools
import math
import os
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from absl import app

import rlkit
from rlkit.core.arithmetic import repeatable_arithmetic
from rlkit.envs.vector import VectorBatch
from scripts.benchmarks.measuring import CORE, chosen_part, isolated, print_row, resident_gigabytes
from scripts.benchmarks.speed_cases import PONG_DQN, PONG_PPO, PPO, TRPO, VECTOR
from scripts.benchmarks.speed_trainers import made


class Still(gymnasium.Env[Any, Any]):
    """Always shows the same observation."""

    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, space: gymnasium.Space[Any]) -> None:
        self.observation_space, self._observation = space, space.sample()

    def reset(self, **_: Any) -> Any:
        return self._observation, {}

    def step(self, action: Any) -> Any:
        return self._observation, float(action), False, False, {}


def _networks() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each kind of network, with an observation space and PPO's settings for it."""
    import keras

    def encoder(layer_of: Callable[[], Any]) -> dict[str, Any]:
        return {"encoder": lambda x: keras.Model(x, layer_of()(x))}

    layers, box = keras.layers, gymnasium.spaces.Box
    series = box(-1, 1, (16, 8))
    return {
        "Dense": (box(-1, 1, (32,)), encoder(lambda: layers.Dense(64, "relu"))),
        "Embedding": (
            box(0, 999, (8,), np.int64),
            encoder(lambda: layers.Embedding(1000, 16)) | {"images": "raw"},
        ),
        "Attention": (series, encoder(lambda: lambda x: layers.MultiHeadAttention(2, 16)(x, x))),
        "Keras's LSTM": (series, encoder(lambda: layers.LSTM(32))),
        "Conv1D": (series, encoder(lambda: layers.Conv1D(16, 3, activation="relu"))),
        "Built-in, a board": (box(0, 1, (10, 10, 4), bool), {}),
        "Built-in, pixels": (box(0, 255, (4, 84, 84), np.uint8), {}),
    }


def xla() -> None:
    """Milliseconds for each gradient step of PPO with a batch of 64: without XLA, and with it."""
    settings = {"num_envs": 4, "rollout_steps": 32, "epochs": 2, "batch_size": 64}
    for name, (space, own) in _networks().items():
        updates = []
        for is_on in (False, True):
            with mock.patch("rlkit.networks.encoders.suits_xla", return_value=is_on):
                agent = rlkit.PPO(functools.partial(Still, space), settings, **own)
            with mock.patch.object(agent.learner, "update", wraps=agent.learner.update) as update:
                agent.train(1, progress=False)
            updates.append(functools.partial(agent.learner.update, *update.call_args.args))
        turns: list[list[float]] = []
        while np.sum(turns) < 1:
            turns.append([timeit.timeit(update, number=1) for update in updates])
        print_row(name, *(f"{seconds / 4 * 1e3:.2f}" for seconds in np.median(turns, axis=0)))


def _peak_flops() -> float:
    matrix = np.ones((2048, 2048), np.float32)
    with repeatable_arithmetic():  # BLAS started its threads before this process was pinned.
        seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=3))
    return 2 * len(matrix) ** 3 / seconds


def arithmetic() -> None:
    """The operations that the Nature network needs, for each second, over a large product's."""
    import keras

    from scripts.examples.nature import encoder

    layers = [x for x in encoder(keras.Input((4, 84, 84))).layers if x.weights]
    flops = [2 * math.prod(x.kernel.shape) * math.prod(x.output.shape[1:-1]) for x in layers]
    forward = sum(flops)
    fit = 3 * forward - flops[0]  # The image needs no gradient.
    samples = PONG_DQN["batch_size"] * PONG_DQN["updates_per_step"]
    for algo, settings, needed in (
        (rlkit.PPO, PONG_PPO, forward + PONG_PPO["epochs"] * fit),
        (rlkit.DQN, PONG_DQN, forward + samples * (forward + fit)),
    ):
        with algo(functools.partial(made, "ALE/Pong-v5"), settings) as agent:
            agent.train(100, progress=False)
            update = _Stopwatch(agent.learner.update)
            with mock.patch.object(agent.learner, "update", update):
                steps, started = agent.steps, time.perf_counter()
                agent.train(seconds=8, progress=False)
            seconds, work = time.perf_counter() - started, (agent.steps - steps) * needed
        peak, updating = _peak_flops(), work * (1 - forward / needed) / update.seconds
        shares = (f"{rate / peak:.0%}" for rate in (work / seconds, updating))
        print_row(algo.__name__, f"{needed / 1e6:.0f} MFLOP", f"{peak / 1e9:.0f} GFLOP/s", *shares)


class _Stopwatch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.seconds = function, 0.0

    def __call__(self, *arguments: Any) -> Any:
        started = time.perf_counter()
        result = self._function(*arguments)
        self.seconds += time.perf_counter() - started
        return result


def checks() -> None:
    """The share of training that rlkit spends around a vector env's step: checks, copies, counts."""
    for settings in (PPO, {name: x for name, x in VECTOR.items() if name != "is_vector"}):
        env: Any = gymnasium.make_vec("CartPole-v1", settings["num_envs"])
        inner, outer = _Stopwatch(env.step), _Stopwatch(VectorBatch.step)
        env.step, shares = inner, []
        with (
            mock.patch.object(VectorBatch, "step", functools.partialmethod(outer)),
            rlkit.PPO(env, settings) as agent,
        ):
            agent.train(1, progress=False)
            for _ in range(5):
                inner.seconds, outer.seconds, started = 0, 0, time.perf_counter()
                agent.train(seconds=1, progress=False)
                shares.append((outer.seconds - inner.seconds) / (time.perf_counter() - started))
        print_row(f"{env.num_envs} envs", f"{statistics.median(shares):.1%}")


def _first_steps(algo: str, settings: dict[str, Any]) -> list[str]:
    marks = [time.perf_counter()]
    import rlkit.networks.backend

    marks.append(time.perf_counter())
    imported = resident_gigabytes()[1]
    agent = getattr(rlkit, algo)("CartPole-v1", settings)
    for steps in (0, 1, 50_000):
        agent.train(steps, progress=False)
        marks.append(time.perf_counter())
    added = 1e3 * (resident_gigabytes()[1] - imported)
    return [*(f"{seconds:.1f}" for seconds in np.diff(marks)), f"{added:.0f} MB"]


def start() -> None:
    """Seconds to import, build, compile, and take 50,000 steps. Then the peak over the import's."""
    for algo, settings in (("TRPO", TRPO), ("PPO", PPO)):
        print_row(algo, *isolated(functools.partial(_first_steps, algo, settings)).value)


def main(argv: list[str]) -> None:
    part = chosen_part(argv, {part.__name__: part for part in (xla, arithmetic, checks, start)})
    os.sched_setaffinity(0, {CORE.value})
    part()


if __name__ == "__main__":
    app.run(main)
